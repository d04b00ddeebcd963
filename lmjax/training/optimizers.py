"""Optimizers and schedules. An optimizer is a function from its config and a schedule to an Optax transformation."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from lmjax.config.plugins import build
from lmjax.config.schema import OptimizerConfig


def schedule(config: OptimizerConfig, peak: ArrayLike, steps: ArrayLike) -> optax.Schedule:
    """Written out because Optax's schedules need their length when tracing, and here runs of any length share code."""

    def rate(step: Any) -> ArrayLike:
        warmup = config.warmup * steps
        rise = jnp.minimum(1, (step + 1) / (warmup + 1))
        if config.schedule == "cosine":
            fall = (1 + jnp.cos(jnp.pi * jnp.maximum(0, step - warmup) / jnp.maximum(1, steps - warmup))) / 2
        else:
            fall = jnp.minimum(1, (steps - step) / jnp.maximum(1, config.decay * steps))
        return peak * rise * (config.final_rate + (1 - config.final_rate) * fall)

    return rate


def _is_matrix(params: Any) -> Any:
    # Scanned blocks stack every parameter along one more axis.
    return jax.tree.map_with_path(lambda path, x: x.ndim - (path[0].key == "blocks") >= 2, params)


def _block_matrices(params: Any) -> Any:
    """Optax would give Muon the embeddings too, and leave out scanned kernels."""

    def axes(path: Any, is_matrix: bool) -> optax.contrib.MuonDimensionNumbers | None:
        return optax.contrib.MuonDimensionNumbers(-2, -1) if is_matrix and path[0].key.startswith("block") else None

    return jax.tree.map_with_path(axes, _is_matrix(params))


def muon(config: OptimizerConfig, rate: optax.Schedule) -> optax.GradientTransformation:
    """Muon on the blocks' matrices, which alone are decayed; AdamW on the rest."""
    return optax.contrib.muon(
        rate,
        ns_steps=4,
        preconditioning="aol",  # does the work of the fifth Newton-Schulz step
        beta=config.momentum,
        weight_decay=config.weight_decay,
        adam_learning_rate=lambda step: config.adam_rate_factor * rate(step),
        adam_b1=min(config.momentum, 0.8),
        adam_b2=config.beta2,
        muon_weight_dimension_numbers=_block_matrices,
    )


def adamw(config: OptimizerConfig, rate: optax.Schedule) -> optax.GradientTransformation:
    return optax.adamw(rate, config.momentum, config.beta2, weight_decay=config.weight_decay, mask=_is_matrix)


def sgd(config: OptimizerConfig, rate: optax.Schedule) -> optax.GradientTransformation:
    decay = optax.add_decayed_weights(config.weight_decay, _is_matrix)
    return optax.chain(optax.trace(config.momentum), decay, optax.scale_by_learning_rate(rate))


OPTIMIZERS: dict[str, Callable[..., optax.GradientTransformation]] = {"muon": muon, "adamw": adamw, "sgd": sgd}


def make_optimizer(config: OptimizerConfig, peak: ArrayLike, steps: ArrayLike) -> optax.GradientTransformation:
    optimizer = build(config.name, OPTIMIZERS, config)(schedule(config, peak, steps))
    return optax.chain(optax.clip_by_global_norm(config.clip), optimizer) if config.clip else optimizer
