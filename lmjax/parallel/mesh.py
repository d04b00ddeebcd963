"""Logical axis names, mapped to the mesh in one place. With no mesh, every function here does nothing."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import Array

Axes: TypeAlias = Sequence[str | None]  # a logical name for each of an array's leading axes
MaybeMesh: TypeAlias = Any  # a Mesh, an AbstractMesh, or None

MESH_AXES = ("data", "fsdp", "tensor")
RULES: dict[str | None, tuple[str, ...]] = {
    # Activations. Between blocks each tensor shard keeps a part of the sequence, and scores that part at the end.
    "batch": ("data", "fsdp"),
    "time": ("tensor",),
    "heads": ("tensor",),
    # Both weights and activations.
    "features": ("tensor",),
    # Weights. Tables are split along their width, because few vocabularies divide evenly.
    "width": ("fsdp",),
    "table_width": ("tensor", "fsdp"),
    "layers": (),
    None: (),
}


def shard_count(mesh: MaybeMesh, name: str | None) -> int:
    return 1 if mesh is None else math.prod(mesh.shape[axis] for axis in RULES[name])


def spec(mesh: MaybeMesh, shape: Sequence[int], axes: Axes) -> PartitionSpec:
    """An axis that does not divide, such as a single prompt's batch, stays whole."""
    divided = (size % shard_count(mesh, name) == 0 and RULES[name] for size, name in zip(shape, axes, strict=False))
    return PartitionSpec(*(mesh_axes or None for mesh_axes in divided))


def shard(x: Array, mesh: MaybeMesh, *axes: str | None) -> Array:
    return x if mesh is None else jax.lax.with_sharding_constraint(x, NamedSharding(mesh, spec(mesh, x.shape, axes)))


def per_shard(function: Callable[..., Array], mesh: MaybeMesh, *arguments: tuple[Any, Axes], like: int) -> Array:
    """Run `function` on each device's own part of its arguments; the result is split as argument `like` is.

    For kernels that the compiler cannot split, and loops whose chunks should be a device's own.
    """
    values = [value for value, _ in arguments]
    if mesh is None:
        return function(*values)
    specs = tuple(jax.tree.map(lambda x, axes=axes: spec(mesh, x.shape, axes), value) for value, axes in arguments)
    return jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=specs[like], check_vma=False)(*values)
