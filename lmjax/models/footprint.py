"""A model's FLOPs, the meshes that it can be split over, and its bytes on each."""

import dataclasses
import itertools
import math
import re
from typing import Any

import jax
from flax.traverse_util import flatten_dict
from jax.sharding import AbstractMesh, NamedSharding

from lmjax.config.schema import MASKED_SHARE, SPAN_TOKENS, ModelConfig, ParallelConfig
from lmjax.interface import UserError
from lmjax.models.networks import param_shapes, param_specs
from lmjax.parallel.chips import Hardware
from lmjax.parallel.mesh import MESH_AXES

MAX_TENSOR = 8  # past a host's fast links it no longer pays
FLOP_CONVENTION = "6 x matrix parameters + 12 x layers x width x context a token; recomputation is not counted"


def flops_per_token(model: ModelConfig, row_tokens: int | None = None) -> int:
    """PaLM's convention for model FLOPs utilisation: see FLOP_CONVENTION.

    BERT's heads and T5's decoder count for the share of a row that they work on in pre-training.
    """
    share = {"bert": MASKED_SHARE * model.word_head, "t5": MASKED_SHARE * (1 + 1 / SPAN_TOKENS)}.get(model.family, 1)
    matrices = share * model.vocab_size * model.width
    for path, x in flatten_dict(param_shapes(model), sep="/").items():
        is_partly_used = path.startswith(("word_head", "decoder")) and not re.search("cross/(key|value)", path)
        matrices += (
            x.size * path.endswith("kernel") * (share if is_partly_used else not path.startswith("sentence_head"))
        )
    layers = (
        (model.encoder_layers or model.layers) + model.layers * share * (1 + share)
        if model.family == "t5"
        else model.layers
    )
    attention = 12 * layers * model.heads * model.head_width * (row_tokens or model.context) * (model.family != "lstm")
    return round(6 * matrices + attention)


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
