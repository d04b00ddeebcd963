"""Labelled examples as a stream: in random order, several to a row, with next to no padding."""

from __future__ import annotations

import bisect
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from lmjax.data.batches import Batch, Stream
from lmjax.data.order import shuffled_items
from lmjax.interface import Tokens

POOL = 64  # items that may jump the queue to fill a row

# The columns of an encoder's item, which has a row a token.
ID, TYPE, OPENS, IS_SCORED, TARGET = range(5)


class Translation(NamedTuple):
    """T5's item. The targets share their source, which is encoded once."""

    source: Tokens
    targets: Sequence[Tokens]

    def size(self, width: int, target_width: int) -> int:
        """Its share of a row, on whichever side that is larger."""
        return max(len(self.source), -(-sum(map(len, self.targets)) * width // target_width))


def target_width(items: Sequence[Translation], width: int) -> int:
    """Room for the targets of a row's worth of sources, with a quarter to spare."""
    sizes = [sum(map(len, each.targets)) for each in items]
    return max(*sizes, round(1.25 * width * sum(sizes) / sum(len(each.source) for each in items)))


def laid_out(rows: Sequence[Sequence[Tokens]], width: int, columns: tuple[int, ...] = ()) -> tuple[Tokens, Tokens]:
    """Each row's parts end to end, and which part each token is of, from 1."""
    table, numbers = np.zeros((len(rows), width, *columns), np.int32), np.zeros((len(rows), width), np.int32)
    for row, parts in enumerate(rows):
        end = 0
        for number, part in enumerate(parts, start=1):
            place = row, slice(end, end := end + len(part))
            table[place], numbers[place] = part, number
    return table, numbers


def encoder_batch(width: int, rows: Sequence[Sequence[Tokens]]) -> Batch:
    table, items = laid_out(rows, width, (TARGET + 1,))
    texts = np.cumsum(table[..., OPENS], 1, dtype=np.int32) * (items > 0)
    extra = {"types": table[..., TYPE], "items": items}
    return Batch(table[..., ID], table[..., TARGET], table[..., IS_SCORED].astype(np.float32), texts, None, extra)


def translation_batch(width: int, room: int, start_id: int, rows: Sequence[Sequence[Translation]]) -> Batch:
    """`room` is the targets' width."""

    def by_target(column: Callable[[int, Tokens], Any]) -> tuple[Tokens, Tokens]:
        parts = [[column(n, each) for n, item in enumerate(row, start=1) for each in item.targets] for row in rows]
        return laid_out(parts, room)

    source, is_real = laid_out([[item.source for item in row] for row in rows], width)
    targets, segments = by_target(lambda _, target: target)
    inputs = np.where(np.diff(segments, prepend=0) != 0, np.int32(start_id), np.roll(targets, 1, 1))
    reads, _ = by_target(lambda number, target: np.full(len(target), number))
    extra = {"source": source, "is_real": is_real, "reads": reads}
    return Batch(inputs, targets, (segments > 0).astype(np.float32), segments, None, extra)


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


def _fullest(sizes: Sequence[int], room: int) -> list[int]:
    """The places of the sizes that fill the room best, early ones first. Bit n of a set says that n can be reached."""
    reached = [1]
    for size in sizes:
        if reached[-1] >> room:
            break
        reached.append((reached[-1] | reached[-1] << size) & ((2 << room) - 1))
    chosen, left = [], reached[-1].bit_length() - 1
    for place in reversed(range(len(reached) - 1)):
        if not reached[place] >> left & 1:
            chosen.append(place)
            left -= sizes[place]
    return chosen


def packed_rows(sizes: Sequence[int], room: int, seed: int) -> Iterator[list[int]]:
    """Endless rows of items. Each opens with the one that has waited longest, even if that alone is over `room`."""
    count = len(sizes)
    pool: list[int] = []
    epochs = (shuffled_items(count, seed, np.arange(first, first + count)) for first in itertools.count(0, count))
    order = itertools.chain.from_iterable(each.tolist() for each in epochs)
    while True:
        pool += itertools.islice(order, min(POOL, count) - len(pool))
        first = pool.pop(0)
        yield [first, *map(pool.pop, _fullest([sizes[each] for each in pool], max(0, room - sizes[first])))]


class PackedStream(Stream):
    """A step has a fixed number of rows, and so about the same number of examples, from one compiled program."""

    def __init__(self, items: Sequence[Any], sizes: Sequence[int], room: int, lay_out: Callable[..., Batch]) -> None:
        self._items, self._sizes, self._room, self._lay_out = items, sizes, room, lay_out
        self._made: dict[int, tuple[Iterator[list[int]], list[list[int]]]] = {}  # by seed

    def __len__(self) -> int:
        return sum(self._sizes)

    def _first_rows(self, seed: int, count: int) -> list[list[int]]:
        more, rows = self._made.setdefault(seed, (packed_rows(self._sizes, self._room, seed), []))
        rows += itertools.islice(more, max(0, count - len(rows)))
        return rows

    def rows_for(self, epochs: float) -> int:
        """Counted in one fixed order, so that runs with different seeds have the same length."""
        taken = itertools.accumulate(map(len, packed_rows(self._sizes, self._room, 0)))
        return next(rows for rows, items in enumerate(taken, start=1) if items >= epochs * len(self._items))

    def batch(self, seed: int, step: int, size: int, context: int, rows: Tokens | None = None) -> Batch:
        rows = np.arange(size, dtype=np.int32) if rows is None else rows
        made = self._first_rows(seed, (step + 1) * size)
        members = [[self._items[each] for each in made[step * size + row]] for row in rows.tolist()]
        return self._lay_out(members)._replace(rows=rows)
