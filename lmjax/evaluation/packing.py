"""Running a model over texts of unequal length, several to a row, in batches of few shapes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lmjax.data.packed import fill_rows
from lmjax.interface import Tokens, bucket

PACKED_WIDTH = 128  # wide enough to fill well, and narrow enough for attention to cost little
ATTENTION_PARITY = 1000  # the width at which it costs about as much as all the rest


def plan_rows(lengths: Sequence[int], window: int) -> Iterator[tuple[int, list[list[int]]]]:
    """Widths, each with its rows. Only long items get wide rows, and short ones fill their gaps."""
    narrowest, waiting = min(PACKED_WIDTH, bucket(sum(lengths))), list(range(len(lengths)))
    while waiting:
        sizes = [lengths[index] for index in waiting]
        needed, plans = bucket(max(sizes), narrowest), []
        for width in dict.fromkeys(min(each, window) for each in (needed, 2 * needed)):
            rows = [row for row in fill_rows(sizes, width) if needed == narrowest or sizes[row[0]] > needed // 2]
            cost = len(rows) * width * (1 + width / ATTENTION_PARITY) / sum(sizes[each] for row in rows for each in row)
            plans.append((cost, width, [[waiting[each] for each in row] for row in rows]))
        _, width, rows = min(plans)
        yield width, rows
        waiting = sorted(set(waiting).difference(*rows))


def rows_a_batch(rows: int, width: int, batch_tokens: int, shards: int) -> int:
    return shards * max(1, min(batch_tokens // width, bucket(-(-rows // shards), smallest=1)))


@dataclass(frozen=True)
class Packer:
    """An item has a row a token, and a column for each thing that the model is told of it, such as its id."""

    run: Callable[[Tokens, Tokens | None], ArrayLike]  # from [rows, time, columns] and segments, to [rows, time, ...]
    window: int
    batch_tokens: int  # on each shard
    shards: int = 1  # the rows of a batch are divided among this many

    def in_rows(
        self, items: Sequence[Tokens], rows: Sequence[Sequence[int]], width: int, with_segments: bool
    ) -> Iterator[tuple[int, NDArray[Any]]]:
        """Each item's index and results. Padding is segment 0."""
        count = rows_a_batch(len(rows), width, self.batch_tokens, self.shards)
        for first in range(0, len(rows), count):
            inputs, segments = np.zeros((count, width, items[0].shape[1]), np.int32), np.zeros((count, width), np.int32)
            places = []
            for row, members in enumerate(rows[first : first + count]):
                end = 0
                for number, index in enumerate(members, start=1):
                    place = row, slice(end, end := end + len(items[index]))
                    inputs[place], segments[place] = items[index], number
                    places.append((index, place))
            results = np.asarray(self.run(inputs, segments if with_segments else None))
            yield from ((index, results[place]) for index, place in places)

    def packed(self, items: Sequence[Tokens]) -> Iterator[tuple[int, NDArray[Any]]]:
        """In no set order. No item is longer than the window."""
        for width, rows in plan_rows(list(map(len, items)), self.window):
            yield from self.in_rows(items, rows, width, True)
