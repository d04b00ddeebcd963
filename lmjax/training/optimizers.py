"""Optimizers and schedules. An optimizer is a function from its config and a schedule to an Optax transformation."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike
from jaxtyping import Array

from lmjax.config.plugins import build
from lmjax.config.schema import OptimizerConfig
from lmjax.parallel.devices import on_cpu

SMALL_MATRIX = 2**22  # entries


def schedule(config: OptimizerConfig, peak: ArrayLike, steps: ArrayLike) -> optax.Schedule:
    """Written out because Optax's schedules need their length when tracing, and here runs of any length share code."""

    def rate(step: Any) -> ArrayLike:
        warmup = config.warmup * steps
        rise = jnp.minimum(1, (step + 1) / (warmup + 1))
        if config.schedule == "stairs":
            first = jnp.round((1 - config.decay) * steps).astype(jnp.int32)
            falls = jnp.floor((step - first + 0.5) * config.stairs / jnp.maximum(1, steps - first)) + 1
            return peak * rise * config.final_rate ** (falls.clip(0, config.stairs) / config.stairs)
        if config.schedule == "cosine":
            fall = (1 + jnp.cos(jnp.pi * jnp.maximum(0, step - warmup) / jnp.maximum(1, steps - warmup))) / 2
        else:
            fall = jnp.minimum(1, (steps - step) / jnp.maximum(1, config.decay * steps))
        return peak * rise * (config.final_rate + (1 - config.final_rate) * fall)

    return rate


def _is_matrix(params: Any) -> Any:
    # Scanned blocks stack every parameter along one more axis.
    return jax.tree.map_with_path(lambda path, x: x.ndim - any(each.key == "blocks" for each in path) >= 2, params)


def _labels(params: Any) -> Any:
    """Optax's own rule would give Muon the embeddings too, and leave out scanned kernels."""

    def label(path: Any, is_matrix: bool) -> str:
        return "muon" if is_matrix and any(each.key.startswith("block") for each in path[:2]) else "adam"

    return jax.tree.map_with_path(label, _is_matrix(params))


@jax.jit
def _orthogonalize(update: Array) -> Array:
    """Scanned layers are taken one at a time: on a mesh, the products gather what they work on."""
    if update.ndim > 2:
        return jax.lax.map(_orthogonalize, update)
    # No momentum here, so no state. The preconditioning does the work of the fifth Newton-Schulz step.
    axes = optax.contrib.MuonDimensionNumbers()
    inner = optax.contrib.scale_by_muon(
        ns_steps=4, beta=0, nesterov=False, preconditioning="aol", weight_dimension_numbers=axes
    )
    unit = update / (jnp.linalg.norm(update) + 1e-12)
    return inner.update(unit, inner.init(unit))[0] * max(1, update.shape[1] / update.shape[0]) ** 0.5


def _orthogonalize_all(updates: Any, _: Any) -> Any:
    """An accelerator takes small matrices of one shape together, as one alone would not keep it busy."""
    leaves, tree = jax.tree.flatten(updates)
    groups: dict[Any, list[int]] = {}
    for place, leaf in enumerate(leaves):
        is_alone = on_cpu() or leaf.ndim > 2 or leaf.size > SMALL_MATRIX
        groups.setdefault(place if is_alone else leaf.shape, []).append(place)
    for places in groups.values():
        alike = [leaves[each] for each in places]
        done = jax.vmap(_orthogonalize)(jnp.stack(alike)) if len(alike) > 1 else [_orthogonalize(*alike)]
        for place, each in zip(places, done, strict=True):
            leaves[place] = each
    return jax.tree.unflatten(tree, leaves)


def muon(config: OptimizerConfig, rate: optax.Schedule) -> optax.GradientTransformation:
    """Muon on the blocks' matrices, and AdamW on the rest."""
    matrices = optax.chain(
        optax.trace(config.momentum, nesterov=True),
        optax.stateless(_orthogonalize_all),
        optax.add_decayed_weights(config.weight_decay),
        optax.scale_by_learning_rate(rate),
    )
    rest = optax.chain(
        optax.scale_by_adam(min(config.momentum, 0.8), config.beta2, nesterov=True),
        optax.add_decayed_weights(config.table_decay, _is_matrix),
        optax.scale_by_learning_rate(lambda step: config.adam_rate_factor * rate(step)),
    )
    return optax.partition({"muon": matrices, "adam": rest}, _labels)


def adamw(config: OptimizerConfig, rate: optax.Schedule) -> optax.GradientTransformation:
    return optax.adamw(rate, config.momentum, config.beta2, weight_decay=config.weight_decay, mask=_is_matrix)


def sgd(config: OptimizerConfig, rate: optax.Schedule) -> optax.GradientTransformation:
    decay = optax.add_decayed_weights(config.weight_decay, _is_matrix)
    return optax.chain(
        optax.trace(config.momentum) if config.momentum else optax.identity(), decay, optax.scale_by_learning_rate(rate)
    )


OPTIMIZERS: dict[str, Callable[..., optax.GradientTransformation]] = {"muon": muon, "adamw": adamw, "sgd": sgd}


def make_optimizer(config: OptimizerConfig, peak: ArrayLike, steps: ArrayLike) -> optax.GradientTransformation:
    optimizer = build(config.name, OPTIMIZERS, config)(schedule(config, peak, steps))
    return optax.chain(optax.clip_by_global_norm(config.clip), optimizer) if config.clip else optimizer
