"""A scorer for any model that reads a fixed window: every token is scored exactly once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lmjax.evaluation.packing import Packer
from lmjax.interface import Tokens, UserError, default_stride
from lmjax.ragged import Ragged


class Window(NamedTuple):
    document: int
    start: int
    scored_from: int  # earlier tokens are context only
    end: int


def resolve_stride(stride: int | None, window: int) -> int:
    if stride is not None and not 1 <= stride <= window:
        raise UserError(f"--stride must be from 1 to the model's window of {window} tokens, not {stride}.")
    return stride or default_stride(window)


def _windows(document: int, length: int, window: int, stride: int) -> Iterator[Window]:
    start = done = 0
    while done < length:
        end = min(start + window, length)
        yield Window(document, start, done, end)
        start, done = start + stride, end


@dataclass(frozen=True)
class WindowedScorer:
    packer: Packer  # its items' columns are the inputs and the targets, and its results their log-probabilities
    start_id: int
    by_line: bool = False

    @property
    def window(self) -> int:
        return self.packer.window

    def log_probs(self, documents: Sequence[Tokens], stride: int | None = None) -> list[NDArray[np.float64]]:
        stride, started = resolve_stride(stride, self.window), Ragged.of(documents).with_token(self.start_id)
        pairs = np.stack([started.flat, np.roll(started.flat, -1)], 1)
        results = [np.zeros(len(document)) for document in documents]
        for is_long in (False, True):
            chosen = np.flatnonzero((started.lengths - 1 > self.window) == is_long).tolist()
            windows = [each for index in chosen for each in _windows(index, len(results[index]), self.window, stride)]
            items = [pairs[started.starts[index] :][start:end] for index, start, _, end in windows]
            # A long text's windows are full, so they go without segments, which accelerators' kernels take badly.
            alone = [[number] for number in range(len(items))]
            for number, scores in (
                self.packer.in_rows(items, alone, self.window, False) if is_long else self.packer.packed(items)
            ):
                index, start, scored_from, end = windows[number]
                if scores.ndim > results[index].ndim:
                    results[index] = np.zeros((len(results[index]), *scores.shape[1:]), scores.dtype)
                results[index][scored_from:end] = scores[scored_from - start :]
        return results
