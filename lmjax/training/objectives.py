"""Objectives: what a model is shown, and how it is scored. BERT's and T5's are in denoising.py."""

import abc
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, UInt32

from lmjax.config.schema import ModelConfig
from lmjax.data.batches import Batch
from lmjax.models.ends import output_scale
from lmjax.models.lstm import LSTM, zero_state
from lmjax.models.networks import forward

Random = Callable[[int], np.random.Generator]


@struct.dataclass
class Tally:
    """Summed loss and token count, so that shards and micro-batches add up exactly."""

    total: Float[Array, ""]
    count: Float[Array, ""]


def steering(term: Array) -> Array:
    """Zero, with the term's gradient: the loss that is logged stays a likelihood."""
    return term - jax.lax.stop_gradient(term)


class Objective(abc.ABC):
    families: tuple[str, ...]  # that it can train
    rows_together = 1  # neighbours that `examples` must be given on one host

    def __init__(self, config: ModelConfig) -> None:
        self.config = config

    def examples(self, batch: Batch, random: Random) -> Batch:
        """Rewrite this host's rows of plain text. `random(row)` depends on the seed, the step and the row alone."""
        return batch

    def initial_carry(self, rows: int) -> Any:
        """State that each row hands to the next step, as a pytree of arrays that lead with the row."""
        return None

    @abc.abstractmethod
    def loss(self, params: Any, carry: Any, batch: Batch, seeds: UInt32[Array, " rows"]) -> tuple[Tally, Any]: ...


class Causal(Objective):
    """Predict each next token. Subclass it for an objective of your own."""

    families = ("transformer", "lstm")

    def initial_carry(self, rows: int) -> Any:
        return zero_state(self.config, rows) if self.config.family == "lstm" else None

    def loss(self, params: Any, carry: Any, batch: Batch, seeds: UInt32[Array, " rows"]) -> tuple[Tally, Any]:
        if self.config.family == "lstm":
            outputs: Any = LSTM(self.config).apply({"params": params}, batch.inputs, batch.segments, seeds, carry)
            hidden, head, carry = outputs
        else:
            hidden, head = forward(self.config, params, batch.inputs, batch.segments, seeds)
        total = head.summed_loss(hidden, batch.targets, batch.weights)
        if self.config.activation_penalty or self.config.change_penalty:
            total += steering(self._penalty(hidden / output_scale(self.config), batch))
        return Tally(total, jnp.sum(batch.weights)), carry

    def _penalty(self, hidden: Array, batch: Batch) -> Array:
        size, change = jnp.mean(hidden**2, -1), jnp.mean(jnp.diff(hidden, axis=1) ** 2, -1)
        if batch.segments is not None:
            change *= jnp.diff(batch.segments) == 0
        sums = jnp.sum(size * batch.weights), jnp.sum(change * batch.weights[:, 1:])
        return self.config.activation_penalty * sums[0] + self.config.change_penalty * sums[1]
