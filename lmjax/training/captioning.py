"""Training a GPT to describe pictures: a row is one picture's captions, each after the picture's tokens."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import NDArray

from lmjax.config.schema import IMAGE_TOKENS, ModelConfig
from lmjax.data.batches import Batch
from lmjax.data.packed import laid_out
from lmjax.interface import Tokens, UserError
from lmjax.models.gpt import with_images
from lmjax.models.networks import forward
from lmjax.training.objectives import Objective, Random, Tally

Row = tuple[NDArray[np.float32], Sequence[Tokens]]  # features, and captions through their end tokens

PLACES = -1 - np.arange(IMAGE_TOKENS, dtype=np.int32)  # until it is known which row of a device this is


def caption_size(caption: Tokens) -> int:
    return IMAGE_TOKENS + len(caption) - 1


def caption_batch(width: int, rows: Sequence[Sequence[Row]]) -> Batch:
    """As a packed stream gives them: here, one item to a row."""
    texts = [[np.append(PLACES, each) for each in captions] for ((_, captions),) in rows]
    (inputs, segments), (targets, _) = (
        laid_out([[e[side] for e in row] for row in texts], width) for side in (slice(-1), slice(1, None))
    )
    weights = ((segments > 0) & (targets >= 0)).astype(np.float32)
    return Batch(inputs, targets.clip(0), weights, segments, None, {"features": np.stack([row[0][0] for row in rows])})


def _outputs(config: ModelConfig, params: Any, batch: Batch, seeds: Array | None) -> Any:
    own = config.vocab_size + IMAGE_TOKENS * jnp.arange(len(batch.inputs))[:, None] - 1 - batch.inputs
    tokens = jnp.where(batch.inputs < 0, own, batch.inputs)
    return forward(config, with_images(params, batch.extra["features"]), tokens, batch.segments, seeds)


def caption_log_probs(config: ModelConfig, params: Any, batch: Batch) -> Float[Array, "rows time"]:
    hidden, head = _outputs(config, params, batch, None)
    return head.log_probs(hidden, batch.targets) * batch.weights


class Captions(Objective):
    families = ("transformer",)

    def examples(self, batch: Batch, random: Random) -> Batch:
        if not batch.extra:
            raise UserError("--objective captions needs pictures. Use lmjax caption train.")
        return batch

    def loss(self, params: Any, carry: Any, batch: Batch, seeds: Array) -> tuple[Tally, Any]:
        hidden, head = _outputs(self.config, params, batch, seeds)
        return Tally(head.summed_loss(hidden, batch.targets, batch.weights), jnp.sum(batch.weights)), carry
