"""Shuffling by index: where any row of any epoch starts, in constant time and memory."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Numbers: TypeAlias = NDArray[np.int64]
Keys: TypeAlias = NDArray[np.uint64]

ROUNDS = 3


def _mixed(key: Keys, value: ArrayLike) -> Keys:
    """SplitMix64's output function."""
    bits: Any = key + (np.atleast_1d(value).astype(np.uint64) + 1) * 0x9E3779B97F4A7C15
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return bits ^ (bits >> 31)


def permuted(places: Numbers, sizes: ArrayLike, keys: Keys) -> Numbers:
    """Each place's image under the permutation of `range(size)` that its key picks.

    A Feistel network permutes a grid a little larger than `size`; an image outside the range goes round again.
    """
    limits = np.broadcast_to(sizes, places.shape).astype(np.uint64)
    width = np.sqrt(limits).astype(np.uint64) + 1
    row, column = np.divmod(places.astype(np.uint64), width)
    height = limits // width + 1
    for turn in range(ROUNDS):
        row = (row + _mixed(keys + 2 * turn, column) % height) % height
        column = (column + _mixed(keys + (2 * turn + 1), row) % width) % width
    images = (row * width + column).astype(np.int64)
    if (outside := images >= limits).any():
        images[outside] = permuted(images[outside], limits[outside], keys[outside])
    return images


def shuffled_items(count: int, seed: int, numbers: Numbers) -> Numbers:
    """Each epoch has every one of `count` items once."""
    epochs, places = np.divmod(numbers, count)
    return permuted(places, count, _mixed(_mixed(np.zeros(1, np.uint64), seed), epochs))


def rows_per_epoch(tokens: int, context: int) -> int:
    return -(-tokens // context) + 1


class Order:
    """Rows that tile the tokens from a random offset, a new one each epoch. The two at the ends overlap others."""

    def __init__(self, tokens: int, context: int, seed: int, numbers: Numbers) -> None:
        self._tokens, self._context, self._numbers = tokens, context, numbers
        self._rows = rows_per_epoch(tokens, context)
        self.epochs, self._places = np.divmod(numbers, self._rows)
        self._keys = _mixed(_mixed(np.zeros(1, np.uint64), seed), self.epochs)

    def shuffled(self) -> Numbers:
        return permuted(self._places, self._rows, self._keys)

    def shuffled_by_block(self, block_rows: int, group_blocks: int) -> Numbers:
        """Blocks in random order, then the rows of each group of them. The last block, which is short, stays last."""
        group_rows = block_rows * group_blocks
        groups, within = np.divmod(self._places, group_rows)
        sizes = np.minimum(group_rows, self._rows - groups * group_rows)
        blocks, rows = np.divmod(groups * group_rows + permuted(within, sizes, _mixed(self._keys, groups)), block_rows)
        full = blocks < self._rows // block_rows
        blocks[full] = permuted(blocks[full], self._rows // block_rows, self._keys[full])
        return blocks * block_rows + rows

    def in_lanes(self, lanes: int) -> Numbers:
        """Starts at which each row of a batch of `lanes` reads on from where it stopped the step before."""
        steps, lane = np.divmod(self._numbers, lanes)
        length = self._tokens // lanes
        return (lane * length + steps % max(1, length // self._context) * self._context).clip(
            0, self._tokens - self._context
        )

    def row_starts(self, lanes: int) -> Numbers:
        return self.in_lanes(lanes) if lanes else self.starts(self.shuffled())

    def starts(self, rows: Numbers) -> Numbers:
        offsets = (self._keys % self._context).astype(np.int64)
        return (rows * self._context - offsets).clip(0, self._tokens - self._context)
