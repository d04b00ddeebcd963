"""The continuous cache of Grave et al. (2017): what came next in similar states is likely to come next again."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lmjax.interface import Tokens

BLOCK = 256  # tokens scored at once


def cache_log_probs(
    states: NDArray[Any], tokens: Tokens, size: int, sharpness: float, vocab_size: int
) -> NDArray[np.float64]:
    """Each of the last `size` tokens counts by exp(sharpness x the cosine between its state and the present one)."""
    units = states / (np.linalg.norm(states, axis=1, keepdims=True) + 1e-12)
    probs = np.empty(len(tokens))
    for first in range(0, len(tokens), BLOCK):
        now, held = slice(first, first + BLOCK), slice(max(0, first - size), first + BLOCK)
        places = np.arange(held.start, min(len(tokens), held.stop))
        ages = places[first - held.start :, None] - places
        weights = np.exp(sharpness * (units[now] @ units[held].T - 1)) * ((ages > 0) & (ages <= size))
        matching, total = np.sum(weights, 1, where=tokens[now, None] == tokens[held]), weights.sum(1)
        probs[now] = np.divide(matching, total, out=np.full(len(total), 1 / vocab_size), where=total > 0)
    with np.errstate(divide="ignore"):
        return np.log(probs)


@dataclass(frozen=True)
class NeuralCache:
    """A scorer, for a mixture with the model whose states it reads."""

    hidden_states: Callable[[Sequence[Tokens], int | None], Sequence[NDArray[Any]]]
    window: int
    vocab_size: int
    size: int
    sharpness: float
    by_line = False

    def log_probs(self, documents: Sequence[Tokens], stride: int | None = None) -> list[NDArray[np.float64]]:
        pairs = zip(self.hidden_states(documents, stride), documents, strict=True)
        return [cache_log_probs(*pair, self.size, self.sharpness, self.vocab_size) for pair in pairs]
