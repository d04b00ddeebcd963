"""Running a model over texts of unequal length, several to a row, in batches of few shapes."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lmjax.interface import Tokens, bucket

PACKED_WIDTH = 128  # wide enough to fill well, and narrow enough for attention to cost little


def fill_rows(lengths: Sequence[int], width: int) -> list[list[int]]:
    """The items of each row: again and again, the longest that still fits."""
    waiting: dict[int, list[int]] = defaultdict(list)
    for index in reversed(range(len(lengths))):
        waiting[lengths[index]].append(index)
    sizes, rows = sorted(waiting), []
    while sizes:
        row, room = [], width
        while (place := bisect.bisect(sizes, room) - 1) >= 0:
            size = sizes[place]
            row.append(waiting[size].pop())
            room -= size
            if not waiting[size]:
                del sizes[place]
        rows.append(row)
    return rows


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
        count = self.shards * max(1, min(self.batch_tokens // width, bucket(-(-len(rows) // self.shards), smallest=1)))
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
        narrowest = min(PACKED_WIDTH, bucket(sum(map(len, items))))
        by_width: dict[int, list[int]] = defaultdict(list)
        for index, item in enumerate(items):
            by_width[min(bucket(len(item), narrowest), self.window)].append(index)
        for width, indices in by_width.items():
            rows = fill_rows([len(items[index]) for index in indices], width)
            yield from self.in_rows(items, [[indices[each] for each in row] for row in rows], width, True)
