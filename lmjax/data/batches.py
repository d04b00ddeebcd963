"""A batch as a function of (data, seed, step)."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lmjax.data.boundaries import Boundaries
from lmjax.data.order import Numbers, Order, rows_per_epoch
from lmjax.interface import Tokens


class Batch(NamedTuple):
    """NumPy arrays on the host, JAX arrays in a step."""

    inputs: Any  # [rows, time]
    targets: Any  # [rows, time]
    weights: Any  # [rows, time], how much each target counts in the loss
    segments: Any  # [rows, time], one number a document; None when no row can hold two
    rows: Any  # [rows], each row's index in the whole batch, however that is split up
    extra: Any = None  # arrays of an objective's own, each leading with the row


class Rows(NamedTuple):
    inputs: Tokens
    targets: Tokens
    is_first: NDArray[np.bool_]  # of its document


class Stream(abc.ABC):
    is_indexed = True  # if not, each host has a stream of its own, and the run saves their cursors
    lanes = 0  # if set to the batch size, rows are not shuffled but read on, for a model that carries state

    @abc.abstractmethod
    def __len__(self) -> int:
        """Tokens in an epoch."""

    @abc.abstractmethod
    def batch(self, seed: int, step: int, size: int, context: int, rows: Tokens | None = None) -> Batch:
        """A batch of `size` rows, or only `rows` of it, which are in rising order."""

    def rows_per_epoch(self, context: int) -> int:
        return rows_per_epoch(len(self), context)

    def assign(self, reader: int, readers: int) -> None:  # noqa: B027 (nothing to do where there is an index)
        """Say which of the hosts that read different rows this one is."""

    def cursor(self, number: int) -> Any:  # noqa: B027
        """As JSON, what `seek` needs to reach the row `number` without reading all before it."""

    def seek(self, cursor: Any) -> None:  # noqa: B027
        pass

    def close(self) -> None:  # noqa: B027
        """Stop reading ahead."""


class TextStream(Stream):
    """Documents end to end, read in numbered rows that know where each document begins."""

    is_packed = True  # whether a row can hold two documents

    @abc.abstractmethod
    def rows(self, seed: int, numbers: Numbers, context: int) -> Rows:
        """`numbers` rise, and go on from one epoch into the next."""

    def batch(self, seed: int, step: int, size: int, context: int, rows: Tokens | None = None) -> Batch:
        rows = np.arange(size, dtype=np.int32) if rows is None else rows
        numbers = step * size + rows.astype(np.int64) if self.is_indexed else step * len(rows) + np.arange(len(rows))
        inputs, targets, is_first = self.rows(seed, numbers, context)
        segments = np.cumsum(is_first, axis=1, dtype=np.int32) if self.is_packed else None
        return Batch(inputs, targets, np.ones(inputs.shape, np.float32), segments, rows)


class TokenStream(TextStream):
    """Tokens in memory."""

    def __init__(self, documents: Sequence[Tokens], boundaries: Boundaries, unknown_id: int | None = None) -> None:
        stop = boundaries.stop
        closed = [each if stop is None or each[-1] == stop else np.append(each, np.int32(stop)) for each in documents]
        self.tokens = np.concatenate(closed)
        self._is_first = np.zeros(len(self.tokens), bool)
        self._is_first[np.cumsum([0] + [len(document) for document in closed[:-1]])] = True
        self.is_packed = len(documents) > 1
        self._start_id = boundaries.start
        # A model that never saw <unk> would give new words next to no probability. Words seen once are the best guide
        # to where those appear, so every other epoch reads each as <unk>.
        self._alternate = self.tokens
        if unknown_id is not None and unknown_id not in self.tokens:
            self._alternate = np.where(np.bincount(self.tokens)[self.tokens] == 1, np.int32(unknown_id), self.tokens)

    def __len__(self) -> int:
        return len(self.tokens)

    def rows(self, seed: int, numbers: Numbers, context: int) -> Rows:
        order = Order(len(self), context, seed, numbers)
        index = order.row_starts(self.lanes)[:, None] + np.arange(context)
        is_first = self._is_first[index]

        def read(index: Numbers) -> Tokens:
            if self._alternate is self.tokens:
                return self.tokens[index]
            return np.where((index + order.epochs[:, None]) % 2, self._alternate[index], self.tokens[index])

        return Rows(np.where(is_first, np.int32(self._start_id), read(index - 1)), read(index), is_first)
