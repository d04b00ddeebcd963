"""Source and target texts as a stream. They are packed into rows once, so that a row is found by its number."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lmjax.data.batches import Batch, Stream
from lmjax.data.order import shuffled_items
from lmjax.data.packed import Translation, fill_rows, target_width, translation_batch
from lmjax.interface import Tokens


class PairStream(Stream):
    def __init__(self, pairs: Sequence[tuple[Tokens, Tokens]], width: int, start_id: int) -> None:
        self.width, self._start_id = width, start_id
        items = [Translation(source, [target]) for source, target in pairs]
        self._room = min(width, target_width(items, width))
        sizes = [each.size(width, self._room) for each in items]
        self._rows = [[items[at] for at in row] for row in fill_rows(sizes, width)]

    def __len__(self) -> int:
        return len(self._rows) * self.width

    def rows_per_epoch(self, context: int) -> int:
        return len(self._rows)

    def batch(self, seed: int, step: int, size: int, context: int, rows: Tokens | None = None) -> Batch:
        rows = np.arange(size, dtype=np.int32) if rows is None else rows
        chosen = shuffled_items(len(self._rows), seed, step * size + rows.astype(np.int64))
        members = [self._rows[each] for each in chosen.tolist()]
        return translation_batch(self.width, self._room, self._start_id, members)._replace(rows=rows)
