"""A weighted sum of scorers' probabilities, its weights by EM, and a cache of the text so far."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lmjax.interface import Scorer, Tokens
from lmjax.ragged import Ragged

EM_ROUNDS = 1000
EM_TOLERANCE = 1e-7
LEAST_WEIGHT = 1e-9  # so that no member's tokens become impossible on other text


def fit_weights(log_probs: NDArray[np.float64]) -> NDArray[np.float64]:
    """The weights under which the tokens, the columns, are likeliest. Each row is a member's."""
    possible = log_probs[:, np.isfinite(log_probs).any(0)]
    probs, weights = np.exp(possible - possible.max(0)), np.full(len(log_probs), 1 / len(log_probs))
    for _ in range(EM_ROUNDS if probs.size else 0):
        previous = weights
        weights = np.maximum(weights * (probs @ (1 / (weights @ probs))) / probs.shape[1], LEAST_WEIGHT)
        if np.abs(weights - previous).max() < EM_TOLERANCE:
            break
    return weights / weights.sum()


def mixed(log_probs: NDArray[np.float64], weights: Sequence[float]) -> NDArray[np.float64]:
    with np.errstate(divide="ignore"):
        return np.logaddexp.reduce(log_probs + np.log(weights)[:, None])


@dataclass(frozen=True)
class MixtureScorer:
    members: Sequence[Scorer]
    renumberings: Sequence[Tokens]  # each member's id for each of the mixture's
    weights: Sequence[float]

    @property
    def window(self) -> int:
        return max(member.window for member in self.members)

    @property
    def by_line(self) -> bool:
        return any(member.by_line for member in self.members)

    def each_log_probs(self, documents: Sequence[Tokens], stride: int | None = None) -> NDArray[np.float64]:
        """A row a member. One with a shorter window slides by the same share of it."""
        rows, tokens = [], Ragged.of(documents)
        for member, ids in zip(self.members, self.renumberings, strict=True):
            own_stride = stride and max(1, stride * member.window // self.window)
            rows.append(Ragged.of(member.log_probs(tokens.with_values(ids[tokens.flat]), own_stride)).flat)
        return np.array(rows)

    def log_probs(self, documents: Sequence[Tokens], stride: int | None = None) -> Ragged:
        return Ragged.of(documents).with_values(mixed(self.each_log_probs(documents, stride), self.weights))


@dataclass(frozen=True)
class Cache:
    """A token is as likely as it is frequent among the last `size`, across lines. The start token is one of them."""

    size: int
    start_id: int
    vocab_size: int
    window = 1  # it needs no stride
    by_line = False

    def log_probs(self, documents: Sequence[Tokens], stride: int | None = None) -> Ragged:
        started = Ragged.of(documents).with_token(self.start_id)
        tokens, places = started.flat, np.arange(len(started.flat))
        held = np.minimum(places - np.repeat(started.starts, started.lengths), self.size)
        # Sorted by token and then place, a token's earlier occurrences lie just before it.
        keys = np.sort(tokens.astype(np.int64) << 32 | places)
        at, counts = keys & (2**32 - 1), np.empty(len(tokens))
        counts[at] = places - np.searchsorted(keys, keys - held[at])
        with np.errstate(divide="ignore"):
            return started.with_values(np.log(counts / np.maximum(held, 1))).without_firsts()

    def next_log_probs(self, history: Tokens) -> NDArray[np.float64]:
        held = history[-self.size :]
        with np.errstate(divide="ignore"):
            return np.log(np.bincount(held, minlength=self.vocab_size) / len(held))
