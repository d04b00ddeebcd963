"""Rows from prepared shards of any size: one read a row from a disk, one request a block from a server."""

import bisect
import functools
import itertools
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from lmjax.data.batches import Rows, TextStream
from lmjax.data.order import Numbers, Order, rows_per_epoch
from lmjax.text.shards import Prepared

BLOCK_TOKENS = 2**19
GROUP_BLOCKS = 64  # shuffled together
CACHED_GROUPS = 3  # the last, this one and the next
DOWNLOADS = 8


class ShardStream(TextStream):
    def __init__(self, prepared: Prepared) -> None:
        self._shards, self._type = prepared.shards["train"], prepared.token_type
        self._end_id = prepared.tokenizer.end_id
        self._offsets = [0, *itertools.accumulate(shard.size for shard in self._shards)]

    def __len__(self) -> int:
        return self._offsets[-1] // self._type.itemsize

    def _read(self, first: int, last: int) -> bytes:
        """The tokens from `first` up to `last`, after the one before them. A document ends before the very first."""
        width = self._type.itemsize
        start, end = max(0, first - 1) * width, last * width
        content = b"" if first else b"\xff" * width
        while start < end:
            index = bisect.bisect(self._offsets, start) - 1
            offset, stop = self._offsets[index], min(end, self._offsets[index + 1])
            content += self._shards[index].read(start - offset, stop - offset)
            start = stop
        return content

    def _windows(self, seed: int, numbers: Numbers, context: int) -> list[bytes]:
        order = Order(len(self), context, seed, numbers)
        starts, width = order.row_starts(self.lanes).tolist(), self._type.itemsize
        for start in starts:
            index = bisect.bisect(self._offsets, start * width) - 1
            offset = start * width - self._offsets[index]
            self._shards[index].read_soon(max(0, offset - width), offset + context * width)
        return [self._read(start, start + context) for start in starts]

    def rows(self, seed: int, numbers: Numbers, context: int) -> Rows:
        stored = np.frombuffer(b"".join(self._windows(seed, numbers, context)), self._type).reshape(-1, context + 1)
        tokens, is_end = stored.astype(np.int32), stored == np.iinfo(self._type).max
        tokens[is_end] = self._end_id
        return Rows(tokens[:, :-1], tokens[:, 1:], is_end[:, :-1])


class BlockStream(ShardStream):
    def __init__(self, prepared: Prepared) -> None:
        super().__init__(prepared)
        self._pool = ThreadPoolExecutor(DOWNLOADS)
        self._block = functools.lru_cache(CACHED_GROUPS * GROUP_BLOCKS)(self._fetch)

    def _fetch(self, block: int, block_rows: int, context: int) -> tuple[int, Future[bytes]]:
        """Where a block starts, and its tokens, with a margin for any epoch's offset."""
        first = max(0, min((block * block_rows - 1) * context, len(self) - context))
        return first, self._pool.submit(self._read, first, min(len(self), (block + 1) * block_rows * context))

    def _windows(self, seed: int, numbers: Numbers, context: int) -> list[bytes]:
        block_rows, width = max(1, BLOCK_TOKENS // context), self._type.itemsize

        def request(numbers: Numbers) -> list[tuple[int, int, Future[bytes]]]:
            order = Order(len(self), context, seed, numbers)
            rows = order.shuffled_by_block(block_rows, GROUP_BLOCKS)
            places = zip(order.starts(rows).tolist(), (rows // block_rows).tolist(), strict=True)
            return [(start, *self._block(block, block_rows, context)) for start, block in places]

        needed = request(numbers)
        request(numbers + min(block_rows * GROUP_BLOCKS, rows_per_epoch(len(self), context)) // 2)
        return [
            block.result()[(start - first) * width : (start - first + context + 1) * width]
            for start, first, block in needed
        ]

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
