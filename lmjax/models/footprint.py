"""A model's FLOPs, the meshes that it can be split over, and its bytes on each."""

import dataclasses
import itertools
import math
from typing import Any

import jax
from jax.sharding import AbstractMesh, NamedSharding

from lmjax.config.schema import ModelConfig, ParallelConfig
from lmjax.interface import UserError
from lmjax.models.networks import count_params, param_shapes, param_specs
from lmjax.parallel.chips import Hardware
from lmjax.parallel.mesh import MESH_AXES

MAX_TENSOR = 8  # past a host's fast links it no longer pays
FLOP_CONVENTION = "6 x matrix parameters + 12 x layers x width x context a token; recomputation is not counted"


def flops_per_token(model: ModelConfig) -> int:
    """PaLM's convention for model FLOPs utilisation: see FLOP_CONVENTION."""
    leaves = jax.tree.leaves_with_path(param_shapes(model))
    matrices = count_params([x for path, x in leaves if path[-1].key == "kernel"]) + model.vocab_size * model.width
    return 6 * matrices + 12 * model.layers * model.width * model.context * (model.family != "lstm")


def abstract_mesh(parallel: ParallelConfig) -> AbstractMesh:
    return AbstractMesh(parallel.shape, MESH_AXES)


def bytes_a_device(shapes: Any, specs: Any, mesh: AbstractMesh) -> int:
    def size(x: Any, spec: Any) -> int:
        return math.prod(NamedSharding(mesh, spec).shard_shape(x.shape)) * x.dtype.itemsize

    return sum(jax.tree.leaves(jax.tree.map(size, shapes, specs)))


def divisors(number: int) -> list[int]:
    return [each for each in range(1, number + 1) if number % each == 0]


def _misfit(model: ModelConfig, parallel: ParallelConfig) -> str | None:
    _, fsdp, tensor = parallel.shape
    if model.family == "lstm" and fsdp * tensor > 1:
        return "An LSTM runs whole on each device. Leave out --parallel.fsdp and --parallel.tensor."
    for name, size in (("heads", model.heads), ("kv-heads", model.kv_heads), ("mlp-width", model.mlp_width)):
        if size and size % tensor:
            return f"--parallel.tensor {tensor} must divide --model.{name} {size}."
    if model.width % fsdp:
        return f"--parallel.fsdp {fsdp} must divide --model.width {model.width}."
    return None


def candidate_meshes(model: ModelConfig, asked: ParallelConfig, devices: int) -> list[ParallelConfig]:
    """Every mesh that agrees with what was asked, those that talk least first."""
    hosts = jax.process_count()
    given = {name: size for name in MESH_AXES if (size := getattr(asked, name))}
    product = math.prod(given.values())
    if "data" in given and hosts == 1 and product <= devices:
        meshes = [asked]  # naming the data axis may leave devices unused
    elif devices % product or ("data" in given and product != devices):
        flags = " x ".join(f"--parallel.{name} {size}" for name, size in given.items())
        raise UserError(
            f"{flags} does not fit the {devices} device(s) on {hosts} host(s): the axes must multiply to that."
        )
    else:
        tensors = [asked.tensor] if asked.tensor else [each for each in divisors(devices) if each <= MAX_TENSOR]
        shapes = itertools.product(tensors, [asked.fsdp] if asked.fsdp else divisors(devices))
        meshes = [
            dataclasses.replace(asked, data=devices // (fsdp * tensor), fsdp=fsdp, tensor=tensor)
            for tensor, fsdp in shapes
            if devices % (fsdp * tensor) == 0
        ]
    if not (fitting := [mesh for mesh in meshes if not _misfit(model, mesh)]):
        raise UserError(_misfit(model, meshes[0]))
    return fitting


def place_for_inference(model: ModelConfig, asked: ParallelConfig, hardware: Hardware) -> ParallelConfig:
    """The mesh that talks least among those where the weights leave half the memory free."""

    def weight_bytes(parallel: ParallelConfig) -> int:
        return bytes_a_device(param_shapes(model), param_specs(model, abstract_mesh(parallel)), abstract_mesh(parallel))

    # Tensor before FSDP, which would gather all the weights for each new token.
    meshes = sorted(candidate_meshes(model, asked, hardware.devices), key=lambda mesh: mesh.shape[1:])
    return next((mesh for mesh in meshes if weight_bytes(mesh) <= hardware.memory / 2), min(meshes, key=weight_bytes))
