"""Many short arrays kept as one, so that a million sentences cost no million NumPy calls."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

T = TypeVar("T")


def parts_of(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[first : first + size] for first in range(0, len(items), size))


class Ragged(Sequence[NDArray[Any]]):
    def __init__(self, flat: NDArray[Any], lengths: ArrayLike) -> None:
        self.flat, self.lengths = flat, np.asarray(lengths, np.int64)

    @classmethod
    def of(cls, parts: Sequence[NDArray[Any]]) -> "Ragged":
        if isinstance(parts, Ragged):
            return parts
        flat = parts[0] if len(parts) == 1 else np.concatenate(parts) if parts else np.zeros(0, np.int32)
        return cls(flat, list(map(len, parts)))

    @functools.cached_property
    def starts(self) -> NDArray[np.int64]:
        return self.lengths.cumsum() - self.lengths

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: Any) -> Any:
        return self.flat[self.starts[index] :][: self.lengths[index]]

    def __iter__(self) -> Iterator[NDArray[Any]]:
        edges = itertools.accumulate(self.lengths.tolist(), initial=0)
        return (self.flat[start:end] for start, end in itertools.pairwise(edges))

    def with_values(self, flat: NDArray[Any]) -> Self:
        return type(self)(flat, self.lengths)

    def only(self, is_kept: NDArray[np.bool_]) -> Self:
        return type(self)(self.flat[np.repeat(is_kept, self.lengths)], self.lengths[is_kept])

    def _others(self, places: NDArray[np.int64], size: int) -> NDArray[np.bool_]:
        mask = np.ones(size, bool)
        mask[places] = False
        return mask

    def with_token(self, token: int, at_end: bool = False) -> Self:
        """Before each part, or after it."""
        grown = type(self)(np.empty(len(self.flat) + len(self), np.int32), self.lengths + 1)
        if len(self) == 1:
            grown.flat[-at_end], grown.flat[not at_end :][: len(self.flat)] = token, self.flat
        else:
            places = grown.starts + self.lengths * at_end
            grown.flat[places], grown.flat[self._others(places, len(grown.flat))] = token, self.flat
        return grown

    def without_firsts(self) -> Self:
        flat = self.flat[1:] if len(self) == 1 else self.flat[self._others(self.starts, len(self.flat))]
        return type(self)(flat, self.lengths - 1)

    def sums(self) -> list[float]:
        if len(self) == 1:
            return [float(self.flat.sum())]
        sums, filled = np.zeros(len(self)), self.lengths > 0
        sums[filled] = np.add.reduceat(self.flat, self.starts[filled])
        return sums.tolist()
