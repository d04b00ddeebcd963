"""A batch as a function of (data, seed, step)."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lmjax.data.boundaries import Boundaries
from lmjax.interface import Tokens


class Batch(NamedTuple):
    """NumPy arrays on the host, JAX arrays in a step."""

    inputs: Any  # [rows, time]
    targets: Any  # [rows, time]
    weights: Any  # [rows, time], how much each target counts in the loss
    segments: Any  # [rows, time], one number a document; None when no row can hold two
    rows: Any  # [rows], each row's index in the whole batch, however that is split up


def _rows_per_epoch(tokens: int, context: int) -> int:
    return -(-tokens // context) + 1


@functools.lru_cache(maxsize=8)
def _epoch_starts(tokens: int, context: int, seed: int, epoch: int) -> NDArray[np.int64]:
    """Rows that tile the stream from a random offset, shuffled. The two at the ends overlap their neighbours."""
    random = np.random.default_rng([seed, epoch])
    starts = context * random.permutation(_rows_per_epoch(tokens, context)) - random.integers(context)
    return starts.clip(0, tokens - context)


class TokenStream:
    """Documents end to end, read in rows that know where each document begins."""

    def __init__(self, documents: Sequence[Tokens], boundaries: Boundaries, unknown_id: int | None = None) -> None:
        stop = boundaries.stop
        closed = [each if stop is None or each[-1] == stop else np.append(each, np.int32(stop)) for each in documents]
        self.tokens = np.concatenate(closed)
        self._is_first = np.zeros(len(self.tokens), bool)
        self._is_first[np.cumsum([0] + [len(document) for document in closed[:-1]])] = True
        self._packed = len(documents) > 1
        self._start_id = boundaries.start
        # A model that never saw <unk> would give new words next to no probability. Words seen once are the best guide
        # to where those appear, so every other epoch reads each as <unk>.
        self._alternate = self.tokens
        if unknown_id is not None and unknown_id not in self.tokens:
            self._alternate = np.where(np.bincount(self.tokens)[self.tokens] == 1, np.int32(unknown_id), self.tokens)

    def __len__(self) -> int:
        return len(self.tokens)

    def batch(self, seed: int, step: int, size: int, context: int, rows: Tokens | None = None) -> Batch:
        """A batch of `size` rows, or only `rows` of it, which are in rising order."""
        rows = np.arange(size, dtype=np.int32) if rows is None else rows
        epochs, places = np.divmod(step * size + rows.astype(np.int64), _rows_per_epoch(len(self), context))
        starts = np.concatenate(
            [_epoch_starts(len(self), context, seed, int(each))[places[epochs == each]] for each in np.unique(epochs)]
        )
        index = starts[:, None] + np.arange(context)
        is_first = self._is_first[index]

        def read(index: NDArray[np.int64]) -> Tokens:
            if self._alternate is self.tokens:
                return self.tokens[index]
            return np.where((index + epochs[:, None]) % 2, self._alternate[index], self.tokens[index])

        return Batch(
            inputs=np.where(is_first, np.int32(self._start_id), read(index - 1)),
            targets=read(index),
            weights=np.ones(index.shape, np.float32),
            segments=np.cumsum(is_first, axis=1, dtype=np.int32) if self._packed else None,
            rows=rows,
        )
