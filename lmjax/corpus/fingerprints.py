"""Hashes of a text's words and word sequences, for near-duplicates and for overlap with evaluation sets."""

from collections.abc import Sequence
from typing import NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lmjax.kernels import kernel

Hashes: TypeAlias = NDArray[np.uint64]
Offsets: TypeAlias = NDArray[np.int64]

SHINGLE_WORDS = 5
# Two documents share a band with probability 1 - (1 - J ** 8) ** 14 at Jaccard similarity J: 0.05 at 0.5, 0.92 at 0.8.
BANDS = 14
BAND_ROWS = 8
OVERLAP_WORDS = 13  # as in GPT-3's study of contamination
FEWEST_OVERLAP_WORDS = 8
_PRIME = np.uint64(0x9E3779B97F4A7C15)


@kernel
def _extended(state: np.uint64, value: np.uint64) -> np.uint64:
    state = (state ^ value) * _PRIME
    return state ^ (state >> np.uint64(32))


@kernel
def _word_hashes(text: NDArray[np.uint8], ends: Offsets) -> tuple[Hashes, Offsets]:
    """Words are runs of letters and digits; a CJK character is a word by itself."""
    hashes = np.empty(len(text) // 2 + len(ends), np.uint64)
    offsets = np.zeros(len(ends) + 1, np.int64)
    count = at = 0
    for document, end in enumerate(ends):
        state, in_word = _PRIME, False
        while at < end:
            byte = text[at]
            size = 1 if byte < 0xC0 else 2 if byte < 0xE0 else 3 if byte < 0xF0 else 4
            # 0xC2 and 0xE2 lead the no-break space, typographic quotes, dashes and symbols.
            is_letter = 97 <= byte <= 122 or 48 <= byte <= 57 or (byte > 0xC2 and byte != 0xE2)
            # The CJK and full-width stops and brackets.
            if byte == 0xE3 or byte == 0xEF:
                second, third = text[at + 1], text[at + 2]
                is_letter = second != 0x80 if byte == 0xE3 else second != 0xBC or 0x90 <= third <= 0x99 or third > 0xA0
            if in_word and (not is_letter or byte > 0xE2):
                hashes[count], count = state, count + 1
                state, in_word = _PRIME, False
            if is_letter:
                for each in range(at, at + size):
                    state = _extended(state, np.uint64(text[each]))
                in_word = True
            at += size
            if in_word and (byte > 0xE2 or at == end):
                hashes[count], count = state, count + 1
                state, in_word = _PRIME, False
        offsets[document + 1] = count
    return hashes[:count], offsets


@kernel
def _sequences(words: Hashes, length: int) -> Hashes:
    """The hash of the `length` words from each place on."""
    hashes = np.zeros(max(0, len(words) - length + 1), np.uint64)
    for back in range(length):
        for start in range(len(hashes)):
            hashes[start] = _extended(hashes[start], words[start + back])
    return hashes


@kernel
def _bands(words: Hashes, offsets: Offsets, factors: NDArray[np.uint32], terms: NDArray[np.uint32]) -> Hashes:
    bands = np.empty((len(offsets) - 1, BANDS), np.uint64)
    least = np.empty(len(factors), np.uint32)
    for document in range(len(bands)):
        own = words[offsets[document] : offsets[document + 1]]
        least[:] = 0xFFFFFFFF
        for shingle in _sequences(own, min(SHINGLE_WORDS, len(own))):
            value = np.uint32(shingle)
            for row in range(len(least)):
                least[row] = min(least[row], np.uint32(value * factors[row] + terms[row]))
        for band in range(BANDS):
            state = np.uint64(band)
            for row in range(band * BAND_ROWS, (band + 1) * BAND_ROWS):
                state = _extended(state * _PRIME, np.uint64(least[row]))
            bands[document, band] = state
    return bands


class Words(NamedTuple):
    """The words of many documents, without case or punctuation."""

    hashes: Hashes
    offsets: Offsets

    @classmethod
    def of(cls, documents: Sequence[str]) -> Self:
        encoded = [document.lower().encode() for document in documents]
        ends = np.cumsum([len(each) for each in encoded], dtype=np.int64)
        return cls(*_word_hashes(np.frombuffer(b"".join(encoded), np.uint8), ends))

    @property
    def counts(self) -> Offsets:
        return np.diff(self.offsets)

    def minhash_bands(self) -> Hashes:
        # Made by hashing, as a random generator's output may change between versions of NumPy.
        factors, terms = (
            _sequences(np.arange(2 * BANDS * BAND_ROWS + 2, dtype=np.uint64), 3).astype(np.uint32).reshape(2, -1)
        )
        return _bands(self.hashes, self.offsets, factors | np.uint32(1), terms)

    def sequences(self, length: int) -> tuple[Hashes, Offsets]:
        """Every run of `length` words inside a document, and that document's index."""
        hashes = _sequences(self.hashes, length)
        owners = np.repeat(np.arange(len(self.counts)), self.counts)
        inside = owners[: len(hashes)] == owners[length - 1 :]
        return hashes[inside], owners[: len(hashes)][inside]


def evaluation_table(documents: Sequence[str]) -> tuple[Hashes, list[int], int]:
    """Sorted hashes of what may not be trained on, their lengths in words, and how many documents were too short."""
    words = Words.of(documents)
    wanted = np.minimum(words.counts, OVERLAP_WORDS)
    lengths = np.unique(wanted[wanted >= FEWEST_OVERLAP_WORDS]).tolist()
    parts = [hashes[wanted[owners] == length] for length in lengths for hashes, owners in [words.sequences(length)]]
    return np.unique(np.concatenate([words.hashes[:0], *parts])), lengths, int((wanted < FEWEST_OVERLAP_WORDS).sum())


def overlapping(words: Words, table: Hashes, lengths: Sequence[int]) -> NDArray[np.bool_]:
    found = np.zeros(len(words.counts), bool)
    # Most sequences are turned away by their top bits, which is far quicker than a search.
    shift = 64 - min(28, len(table).bit_length() + 4)
    may_be_there = np.zeros(1 << (64 - shift), bool)
    may_be_there[table >> shift] = True
    for length in lengths:
        hashes, owners = words.sequences(length)
        suspects = np.flatnonzero(may_be_there[hashes >> shift])
        nearest = table[np.searchsorted(table, hashes[suspects]).clip(max=len(table) - 1)]
        found[owners[suspects[nearest == hashes[suspects]]]] = True
    return found
