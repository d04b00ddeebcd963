"""A scorer for any model that reads a fixed window: every token is scored exactly once."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lmjax.interface import Tokens, UserError, bucket, default_stride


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
    score_rows: Callable[[Tokens, Tokens], ArrayLike]  # right-padded inputs and targets to log-probabilities
    window: int
    start_id: int
    batch_tokens: int  # on each shard
    shards: int = 1  # the rows of a batch are divided among this many
    by_line: bool = False

    def log_probs(self, documents: Sequence[Tokens], stride: int | None = None) -> list[NDArray[np.float64]]:
        stride = resolve_stride(stride, self.window)
        by_width: dict[int, list[Window]] = defaultdict(list)
        for index, document in enumerate(documents):
            # By document, so that a long text's short last window needs no program of its own.
            by_width[min(bucket(len(document)), self.window)] += _windows(index, len(document), self.window, stride)

        started = [np.append(np.int32(self.start_id), document) for document in documents]
        results = [np.zeros(len(document)) for document in documents]
        for width, windows in by_width.items():
            needed = bucket(-(-len(windows) // self.shards), smallest=4)
            rows = self.shards * max(1, min(self.batch_tokens // width, needed))
            for first in range(0, len(windows), rows):
                group = windows[first : first + rows]
                tokens = np.zeros((rows, width + 1), np.int32)
                for row, (index, start, _, end) in zip(tokens, group, strict=False):
                    row[: end + 1 - start] = started[index][start : end + 1]
                scores = np.asarray(self.score_rows(tokens[:, :-1], tokens[:, 1:]))
                for row, (index, start, scored_from, end) in zip(scores, group, strict=False):
                    if row.ndim > results[index].ndim:
                        results[index] = np.zeros((len(documents[index]), *row.shape[1:]), row.dtype)
                    results[index][scored_from:end] = row[scored_from - start : end - start]
        return results
