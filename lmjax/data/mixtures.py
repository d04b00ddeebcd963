"""Several corpora in fixed shares. Any row's corpus, and its number there, take constant time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lmjax.data.batches import Rows, TextStream
from lmjax.data.order import Numbers

PERIOD = 2**16  # rows; each corpus has at least one


class Mixture(TextStream):
    def __init__(self, streams: Sequence[TextStream], shares: Sequence[float]) -> None:
        self._streams = streams
        self.is_packed = any(stream.is_packed for stream in streams)
        self.is_indexed = all(stream.is_indexed for stream in streams)
        # Each corpus's rows are evenly spaced, so every batch has the shares to within a row or so.
        self._quotas = np.maximum(1, np.round(np.multiply(shares, PERIOD))).astype(np.int64)
        corpora = np.repeat(np.arange(len(streams)), self._quotas)
        ranks = np.concatenate([np.arange(quota) for quota in self._quotas])
        pattern = np.argsort((ranks + 0.5) / self._quotas[corpora], kind="stable")
        self._corpora, self._ranks = corpora[pattern], ranks[pattern]

    def __len__(self) -> int:
        return sum(map(len, self._streams))

    def rows(self, seed: int, numbers: Numbers, context: int) -> Rows:
        periods, places = np.divmod(numbers, len(self._corpora))
        corpora = self._corpora[places]
        own_numbers = periods * self._quotas[corpora] + self._ranks[places]
        rows = Rows(*(np.empty((len(numbers), context), kind) for kind in (np.int32, np.int32, bool)))
        for corpus in np.unique(corpora):
            chosen = corpora == corpus
            for whole, part in zip(rows, self._streams[corpus].rows(seed, own_numbers[chosen], context), strict=True):
                whole[chosen] = part
        return rows

    def assign(self, reader: int, readers: int) -> None:
        for stream in self._streams:
            stream.assign(reader, readers)

    def cursor(self, number: int) -> Any:
        periods, place = divmod(number, len(self._corpora))
        taken = periods * self._quotas + np.bincount(self._corpora[:place], minlength=len(self._streams))
        return [stream.cursor(count) for stream, count in zip(self._streams, taken.tolist(), strict=True)]

    def seek(self, cursor: Any) -> None:
        for stream, own in zip(self._streams, cursor, strict=True):
            stream.seek(own)

    def close(self) -> None:
        for stream in self._streams:
            stream.close()
