"""Rows straight from raw files: a window of documents at a time is read, tokenized and shuffled.

A window follows from where it starts, so a cursor is that place alone, and no shuffle buffer is saved or lost.
"""

import bisect
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from lmjax.data.batches import Rows, TextStream, TokenStream
from lmjax.data.boundaries import Boundaries
from lmjax.data.order import Numbers, rows_per_epoch
from lmjax.interface import UserError
from lmjax.text.formats import read_records, to_document
from lmjax.text.records import Losses, Reading
from lmjax.text.sources import Source
from lmjax.text.tokenizers import Tokenizer

# In characters. Windows grow from the first size to the second, so that training starts at once.
FIRST_WINDOW = 2**22
FULL_WINDOW = 2**25
FILES_A_READER = 8  # with fewer, uneven files would make uneven shares, so readers take records in turn instead
EMPTY_EPOCHS = 20


class Place(NamedTuple):
    epoch: int = 0
    file: int = 0  # in this epoch's order
    record: int = 0  # the number of the last one taken


class RawStream(TextStream):
    is_indexed = False

    def __init__(
        self,
        sources: Sequence[Source],
        how: Reading,
        held_out: Collection[str],
        tokenizer: Tokenizer,
        boundaries: Boundaries,
        estimated_tokens: int,
    ) -> None:
        self._sources, self._how, self._held_out = sources, how, frozenset(held_out)
        self._tokenizer, self._boundaries, self._tokens = tokenizer, boundaries, estimated_tokens
        self._reader, self._readers = 0, 1
        self._starts = [(0, Place())]  # the first row and place of each window found so far
        self._windows: dict[int, Future[TokenStream]] = {}
        self._pool = ThreadPoolExecutor(1)
        self._open: tuple[Place, Iterator[tuple[str, Place]]] | None = None
        self._losses = Losses(how.strict)
        self._is_closed = False

    def __len__(self) -> int:
        return self._tokens

    def assign(self, reader: int, readers: int) -> None:
        self._reader, self._readers = reader, readers

    def cursor(self, number: int) -> Any:
        return self._starts[self._window_of(number)]

    def seek(self, cursor: Any) -> None:
        self._starts = [(cursor[0], Place(*cursor[1]))]

    def close(self) -> None:
        self._is_closed = True
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _epoch(self, seed: int, start: Place) -> Iterator[tuple[str, Place]]:
        """This reader's documents from `start` to the end of its epoch, each with the place after it."""
        order = np.random.default_rng([seed, start.epoch]).permutation(len(self._sources))
        by_file = len(order) >= FILES_A_READER * self._readers
        losses = Losses(self._how.strict) if start.epoch else self._losses  # once is enough to hear of them
        for file in range(start.file, len(order)):
            if by_file and file % self._readers != self._reader:
                continue
            source = self._sources[order[file]]
            for record in read_records(source, self._how, losses):
                if self._is_closed:
                    return
                place = Place(start.epoch, file, record.number)
                if place > start and (by_file or (file + record.number) % self._readers == self._reader):
                    text = to_document(record, source, self._how, losses)
                    if text.strip() and text not in self._held_out:
                        yield text, place

    def _gather(self, seed: int, start: Place, characters: int) -> tuple[list[str], Place]:
        """A window's documents, and where the next starts. No window spans two epochs."""
        for _ in range(EMPTY_EPOCHS):
            reading = self._open[1] if self._open and self._open[0] == start else self._epoch(seed, start)
            documents = []
            for text, place in reading:
                documents.append(text)
                characters -= len(text)
                if characters <= 0:
                    self._open = place, reading
                    return documents, place
            self._open, start = None, Place(start.epoch + 1)
            if documents:
                return documents, start
        raise UserError(f"{self._sources[0]} has too few documents to stream to {self._readers} host(s). Give more.")

    def _load(self, index: int, seed: int, context: int) -> TokenStream:
        first_row, start = self._starts[index]
        documents, following = self._gather(seed, start, min(FULL_WINDOW, FIRST_WINDOW + 4 * first_row * context))
        self._losses.report()
        self._losses.clear()
        order = np.random.default_rng([seed, *start]).permutation(len(documents))
        encoded = self._tokenizer.encode_documents([documents[each] for each in order])
        repeats = -(-context // sum(map(len, encoded)))  # an epoch's last window may be shorter than a row
        window = TokenStream([*encoded] * repeats, self._boundaries)
        if index + 1 == len(self._starts):
            self._starts.append((first_row + rows_per_epoch(len(window), context), following))
        return window

    def _window_of(self, number: int) -> int:
        return bisect.bisect(self._starts, number, key=lambda start: start[0]) - 1

    def rows(self, seed: int, numbers: Numbers, context: int) -> Rows:
        parts = []
        while len(numbers):
            index = self._window_of(int(numbers[0]))
            # The one thread takes them in order, so the next finds its start.
            self._windows = {
                each: self._windows.get(each) or self._pool.submit(self._load, each, seed, context)
                for each in (index, index + 1)
            }
            window, first_row = self._windows[index].result(), self._starts[index][0]
            inside = numbers < self._starts[index + 1][0]
            parts.append(window.rows(seed + first_row, numbers[inside] - first_row, context))
            numbers = numbers[~inside]
        return Rows(*map(np.concatenate, zip(*parts, strict=True)))
