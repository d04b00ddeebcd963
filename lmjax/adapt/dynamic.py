"""Dynamic evaluation, after Krause et al. (2018): score a few tokens, then take a gradient step on them."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int
from numpy.typing import NDArray

from lmjax.config.schema import ModelConfig
from lmjax.interface import Tokens
from lmjax.models.lstm import scoring_window
from lmjax.models.networks import forward
from lmjax.parallel.devices import compiled

SEGMENT = 32  # tokens a step
MOST_CONTEXT = 128  # read again at each step
SEGMENTS_A_CALL = 64
REMEMBERED_TEXTS = 3


class Pace(NamedTuple):
    rate: float  # times the scorer's
    damping: float  # of a tensor's typical gradient, added to each weight's own
    forgetting: float  # the share of the way back to the trained weights, each step


# Which words are about changes with each topic; how they are used hardly does. Fitted on PTB's validation text.
TABLES = ("embedding", "head", "head_bias")
TABLE_PACE = Pace(1.0, 0.33, 0.008)
BODY_PACE = Pace(0.167, 1.0, 0.004)


class Learner(NamedTuple):
    params: Any
    squares: Any  # the mean of each weight's squared gradients so far
    steps: Array


def _learn(
    config: ModelConfig,
    segment: int,
    trained: Any,
    learner: Learner,
    rate: Array,
    rows: Int[Array, "slots time"],
    firsts: Array,
    count: Array,
) -> tuple[Learner, Float[Array, "slots segment"]]:
    def nats(params: Any, row: Array, first: Array) -> tuple[Array, Array]:
        hidden, head = forward(config, params, row[None, :-1])
        own, targets = (jax.lax.dynamic_slice_in_dim(x, first, segment) for x in (hidden[0], row[1:]))
        losses = optax.softmax_cross_entropy_with_integer_labels(head.logits(own), targets)
        return losses.mean(), losses

    def move(path: Any, weight: Array, gradient: Array, square: Array, start: Array) -> Array:
        pace = TABLE_PACE if path[0].key in TABLES else BODY_PACE
        size = jnp.sqrt(square) + pace.damping * jnp.sqrt(square.mean()) + 1e-12
        # In proportion to the tensor's weights, so that one rate suits them all.
        step = rate * pace.rate * jnp.sqrt(jnp.mean(start**2)) * gradient / size
        return weight - step + pace.forgetting * (start - weight)

    def one(slot: Array, carried: tuple[Learner, Array]) -> tuple[Learner, Array]:
        (params, squares, steps), scores = carried
        gradients, losses = jax.grad(nats, has_aux=True)(params, rows[slot], firsts[slot])
        squares = jax.tree.map(lambda mean, g: mean + (g * g - mean) / (steps + 1), squares, gradients)
        params = jax.tree.map_with_path(move, params, gradients, squares, trained)
        return Learner(params, squares, steps + 1), scores.at[slot].set(-losses)

    return jax.lax.fori_loop(0, count, one, (learner, jnp.zeros((len(rows), segment))))


learn = compiled(_learn, static_argnums=(0, 1))


@dataclass(frozen=True)
class DynamicScorer:
    """Each document starts from the trained weights."""

    config: ModelConfig
    params: Any
    start_id: int
    rate: float
    by_line = False
    _known: dict[bytes, list[NDArray[np.float64]]] = field(default_factory=dict)

    @property
    def window(self) -> int:
        return min(scoring_window(self.config), MOST_CONTEXT)

    def _document(self, tokens: Tokens) -> NDArray[np.float64]:
        segment = max(1, min(SEGMENT, self.window // 2))
        # What follows a segment in its row cannot reach it, and only the last segment has padding, with none after it.
        padded = np.concatenate([[self.start_id], tokens, np.zeros(self.window, int)]).astype(np.int32)
        learner, scores = Learner(self.params, optax.tree.zeros_like(self.params), jnp.zeros(())), [np.zeros(0)]
        for call in range(0, len(tokens), segment * SEGMENTS_A_CALL):
            firsts = np.minimum(call + segment * np.arange(SEGMENTS_A_CALL), len(tokens) - 1)
            starts = np.maximum(0, firsts + segment - self.window)
            rows, count = padded[starts[:, None] + np.arange(self.window + 1)], -(-(len(tokens) - call) // segment)
            places = (firsts - starts).astype(np.int32)
            learner, found = learn(
                self.config, segment, self.params, learner, self.rate, rows, places, min(count, SEGMENTS_A_CALL)
            )
            scores.append(np.asarray(found, np.float64).ravel())
        return np.concatenate(scores)[: len(tokens)]

    def log_probs(self, documents: Sequence[Tokens], stride: int | None = None) -> list[NDArray[np.float64]]:
        if (key := b"|".join(hashlib.sha256(each.tobytes()).digest() for each in documents)) not in self._known:
            self._known[key] = list(map(self._document, documents))
            for stale in list(self._known)[:-REMEMBERED_TEXTS]:
                del self._known[stale]
        return [each.copy() for each in self._known[key]]
