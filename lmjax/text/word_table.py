"""Splitting long texts into words and numbering them, compiled. A word is known by a 64-bit hash, as in KenLM."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lmjax.interface import Tokens
from lmjax.kernels import kernel
from lmjax.threads import in_threads

Bytes: TypeAlias = NDArray[np.uint8]
Keys: TypeAlias = NDArray[np.uint64]
Offsets: TypeAlias = NDArray[np.int64]

PART_BYTES = 2**21
LINE_END = 1  # its key; 0 marks a free slot, and words have odd keys from 3 up
MISSING = -1
_PRIME = np.uint64(0x9E3779B97F4A7C15)

# What a byte may be: 0 part of a word, 1 a space, 2 the start of a space beyond ASCII.
ARPA_SPACES = np.zeros(256, np.uint8)
ARPA_SPACES[list(b" \t\n")] = 1
PYTHON_SPACES = ARPA_SPACES.copy()
PYTHON_SPACES[[code for code in range(128) if chr(code).isspace()]] = 1
PYTHON_SPACES[[0xC2, 0xE1, 0xE2, 0xE3]] = 2


@kernel
def _wide_space(text: Bytes, at: int) -> int:
    """The bytes of the space that starts here, or 0."""
    if text[at] == 0xC2:
        return 2 if text[at + 1] in (0x85, 0xA0) else 0
    code = (text[at] & 15) << 12 | (text[at + 1] & 63) << 6 | text[at + 2] & 63
    return 3 if 0x2000 <= code <= 0x200A or code in (0x1680, 0x2028, 0x2029, 0x202F, 0x205F, 0x3000) else 0


@kernel
def _split(text: Bytes, ends: Offsets, kinds: Bytes) -> tuple[Keys, Offsets, Offsets]:
    keys, spans = np.empty(len(text), np.uint64), np.empty((len(text), 2), np.int64)
    marks = np.empty(len(ends), np.int64)
    count = at = 0
    for index, end in enumerate(ends):
        line_start = count
        while at < end:
            start, state, space = at, _PRIME, 0
            while at < end:
                byte = text[np.uint64(at)]
                if kinds[byte]:
                    space = 1 if kinds[byte] == 1 else _wide_space(text, at)
                    if space:
                        break
                state = (((state << np.uint64(23)) | (state >> np.uint64(41))) ^ np.uint64(byte)) * _PRIME
                at += 1
            if at > start:
                keys[count], spans[count, 0], spans[count, 1] = state | np.uint64(3), start, at
                count += 1
            if space and text[at] == 10 and count > line_start:
                keys[count], spans[count, 0], spans[count, 1] = LINE_END, at, at + 1
                line_start = count = count + 1
            at += space
        marks[index] = count
    return keys[:count], spans[:count], marks


@kernel
def _look_up(slots: Keys, keys: Keys, next_id: int) -> tuple[Tokens, Offsets]:
    """Ids, and where new words first appear. They are numbered from `next_id`, unless that is MISSING."""
    ids, firsts = np.empty(len(keys), np.int32), np.empty(len(keys), np.int64)
    mask, added = np.uint64(len(slots) - 1), 0
    for index, key in enumerate(keys):
        slot = (key >> np.uint64(32)) & mask
        while slots[slot, 0] != key and slots[slot, 0]:
            slot = (slot + np.uint64(1)) & mask
        if not slots[slot, 0] and next_id != MISSING:
            slots[slot, 0], slots[slot, 1] = key, next_id + added
            firsts[added] = index
            added += 1
        ids[index] = np.int32(slots[slot, 1]) if slots[slot, 0] else MISSING
    return ids, firsts[:added]


class Split(NamedTuple):
    """The words of a text, and an end for each line that has any."""

    keys: Keys
    spans: Offsets  # [words, 2], in bytes
    marks: Offsets  # how many keys come before each of the `ends`


def split_words(text: bytes | memoryview, ends: Sequence[int] | Offsets = (), kinds: Bytes = PYTHON_SPACES) -> Split:
    return Split(*_split(np.frombuffer(text, np.uint8), np.append(np.asarray(ends, np.int64), len(text)), kinds))


def _cuts(text: bytes) -> list[int]:
    """Places after a newline, about a part apart."""
    cuts = [0]
    while cuts[-1] < len(text):
        cuts.append(text.find(b"\n", cuts[-1] + PART_BYTES) + 1 or len(text))
    return cuts


class WordTable:
    """Numbers words in the order in which they are added. A line's end is number 0."""

    def __init__(self, words: Sequence[str] = ()) -> None:
        self.words = ["\n"]
        self._keys = [np.array([LINE_END], np.uint64)]
        self._slots = np.zeros((0, 2), np.uint64)
        if words:
            self.words += words
            self._keys.append(split_words(" ".join(words).encode(), kinds=ARPA_SPACES).keys.copy())
        self._make_room(0)

    def _make_room(self, new_words: int) -> None:
        if len(self._slots) < (needed := 2 * (len(self.words) + new_words)):
            self._slots = np.zeros((1 << needed.bit_length(), 2), np.uint64)
            _look_up(self._slots, np.concatenate(self._keys), 0)

    def find(self, keys: Keys) -> Tokens:
        return _look_up(self._slots, keys, MISSING)[0]

    def add(self, text: bytes) -> list[Tokens]:
        """The text's ids, in parts."""
        cuts, parts, whole = _cuts(text), [], memoryview(text)
        splits = in_threads(split_words, (whole[start:end] for start, end in itertools.pairwise(cuts)))
        for start, (keys, spans, _) in zip(cuts, splits, strict=False):
            for first in range(0, len(keys), 2**16):  # so that the table need not be much larger than its words
                self._make_room(2**16)
                ids, new = _look_up(self._slots, keys[first : first + 2**16], len(self.words))
                self.words += [text[low:high].decode() for low, high in (spans[first + new] + start).tolist()]
                self._keys.append(keys[first + new])
                parts.append(ids)
        return parts

    def encode(self, texts: Sequence[bytes]) -> tuple[Tokens, Offsets]:
        """All their ids, and how many each has."""
        text, ends = b"".join(texts), np.cumsum(np.fromiter(map(len, texts), np.int64, len(texts)))
        cuts, whole = _cuts(text), memoryview(text)
        firsts = np.append(0, np.searchsorted(ends, cuts[1:], "right"))

        def encode_part(part: int) -> tuple[Tokens, Offsets]:
            start, end = cuts[part : part + 2]
            keys, _, marks = split_words(whole[start:end], ends[firsts[part] : firsts[part + 1]] - start)
            return self.find(keys), marks[:-1]

        parts, marks = zip(*in_threads(encode_part, range(len(cuts) - 1)), strict=True)
        before = np.cumsum([0, *map(len, parts)])
        edges = np.concatenate([own + count for own, count in zip(marks, before, strict=False)])
        return np.concatenate(parts), np.diff(edges, prepend=0)
