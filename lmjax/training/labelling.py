"""The objective of fine-tuning an encoder. Its batches come from data/packed.py."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from lmjax.data.batches import Batch
from lmjax.interface import UserError
from lmjax.models import bert
from lmjax.models.attention import HIDDEN
from lmjax.training.objectives import Objective, Random, Tally

Logits = Float[Array, "batch time classes"]


def _classes(logits: Logits, batch: Batch) -> tuple[Array, Array]:
    return optax.softmax_cross_entropy_with_integer_labels(logits, batch.targets), batch.weights


def _values(logits: Logits, batch: Batch) -> tuple[Array, Array]:
    """The targets are the bits of floats."""
    return (logits[..., 0] - jax.lax.bitcast_convert_type(batch.targets, jnp.float32)) ** 2, batch.weights


def _pointers(logits: Logits, batch: Batch) -> tuple[Array, Array]:
    """Each output picks one of an item's scored tokens: a choice, or an end of a span. A target has a bit for each."""
    items, outputs = batch.extra["items"], logits.shape[-1]
    is_rival = (items[:, :, None] == items[:, None, :]) & (batch.weights[:, None, :] > 0)
    totals = jax.nn.logsumexp(jnp.where(is_rival[..., None], logits[:, None], HIDDEN), 2)
    is_right = batch.targets[..., None] >> jnp.arange(outputs) & 1
    return jnp.where(is_right, totals - logits, 0), is_right / outputs


LOSSES = {
    "classification": _classes,
    "tagging": _classes,
    "regression": _values,
    "choice": _pointers,
    "spans": _pointers,
}


class Labels(Objective):
    families = ("bert",)

    def examples(self, batch: Batch, random: Random) -> Batch:
        if not batch.extra:
            raise UserError("--objective labels needs labelled examples. Use lmjax finetune.")
        return batch

    def loss(self, params: Any, carry: Any, batch: Batch, seeds: Array) -> tuple[Tally, Any]:
        logits = bert.task_logits(self.config, params, batch.inputs, batch.segments, batch.extra["types"], seeds)
        losses, weights = LOSSES[str(self.config.task_head)](logits, batch)
        return Tally(jnp.sum(losses * weights), jnp.sum(weights)), carry
