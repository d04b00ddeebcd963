"""Fitting a smoother's free numbers to held-out text."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from lmjax.interface import Tokens
from lmjax.ngram.counting import Counts
from lmjax.ngram.trie import ABSENT, find_children, read_only

MAX_TOKENS = 500_000  # more would not move a handful of numbers
EM_ROUNDS = 200
EM_TOLERANCE = 1e-6
LEAST_SHARE = 1e-6


class HeldOutCounts(NamedTuple):
    """For each order and held-out token: how often training saw its n-gram, and that n-gram's context."""

    seen: NDArray[np.float64]
    contexts: NDArray[np.float64]
    longest: NDArray[np.int64]  # the index of the highest order that fits in the token's line
    vocab_size: int

    @classmethod
    def of(cls, counts: Counts, text: Tokens) -> Self:
        """`text` starts with the boundary."""
        text = text[: MAX_TOKENS + 1]
        nodes, occurrences = text.astype(np.int64), counts.levels[0].counts[text]
        seen, contexts = [occurrences[1:]], [np.full(len(text) - 1, counts.levels[0].counts.sum())]
        for order, level in enumerate(counts.levels[1:], start=2):
            contexts.append(np.where((text[:-1] == counts.boundary) & (order > 2), 0, occurrences[:-1]))
            found = find_children(read_only(level.firsts), read_only(level.words), nodes[:-1], text[1:])
            nodes = np.append(ABSENT, found)
            occurrences = np.append(level.counts, 0)[nodes]
            seen.append(occurrences[1:])
        places = np.arange(len(text) - 1)
        in_line = places - np.maximum.accumulate(np.where(text[:-1] == counts.boundary, places, 0))
        longest = np.minimum(in_line + 1, len(counts.levels) - 1)
        return cls(np.array(seen, float), np.array(contexts, float), longest, counts.vocab_size)

    def best_alpha(self) -> float:
        seen, contexts = (each[self.longest, np.arange(len(self.longest))] for each in (self.seen, self.contexts))
        low, high = -9.0, 2.0
        for _ in range(8):
            grid = np.linspace(low, high, 9)
            fits = [np.log((seen + alpha) / (contexts + alpha * self.vocab_size)).sum() for alpha in 10**grid]
            best = int(np.argmax(fits))
            low, high = grid[max(0, best - 1)], grid[min(8, best + 1)]
        return float(10 ** grid[best])

    def best_shares(self) -> NDArray[np.float64]:
        """By EM: the share that each order keeps of what those above leave, where it has seen the context."""
        is_known, estimates = self.contexts > 0, self.seen / np.maximum(self.contexts, 1)
        shares = np.full(len(self.seen), 0.5)
        for _ in range(EM_ROUNDS):
            kept = shares[:, None] * is_known
            left = np.cumprod(1 - kept[::-1], axis=0)[::-1]
            parts = kept * estimates * np.vstack([left[1:], np.ones_like(left[:1])])
            reached = np.cumsum(parts, axis=0) + left[0] / self.vocab_size
            own, passed_on = (parts / reached[-1]).sum(1), (is_known * reached / reached[-1]).sum(1)
            previous, shares = shares, np.clip(own / np.maximum(passed_on, 1e-300), LEAST_SHARE, 1 - LEAST_SHARE)
            if np.abs(shares - previous).max() < EM_TOLERANCE:
                break
        return shares
