"""Objectives: what a model is shown, and how it is scored."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, UInt32

from lmjax.config.schema import ModelConfig
from lmjax.data.batches import Batch
from lmjax.models.gpt import forward


@struct.dataclass
class Tally:
    """Summed loss and token count, so that shards and micro-batches add up exactly."""

    total: Float[Array, ""]
    count: Float[Array, ""]


class Causal:
    """Predict each next token. Subclass it for an objective of your own."""

    def __init__(self, config: ModelConfig) -> None:
        self.config = config

    def examples(self, batch: Batch, random: Callable[[int], np.random.Generator]) -> Batch:
        """Rewrite this host's rows of plain text. `random(row)` depends on the seed, the step and the row alone."""
        return batch

    def initial_carry(self, rows: int) -> Any:
        """State that each row hands to the next step, as a pytree of arrays that lead with the row."""
        return None

    def loss(self, params: Any, carry: Any, batch: Batch, seeds: UInt32[Array, " rows"]) -> tuple[Tally, Any]:
        hidden, head = forward(self.config, params, batch.inputs, batch.segments, seeds)
        return Tally(head.summed_loss(hidden, batch.targets, batch.weights), jnp.sum(batch.weights)), carry


OBJECTIVES = {"causal": Causal}
