"""The tokenizer interface, and the byte and character tokenizers."""

import abc
import functools
import hashlib
import json
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from lmjax.files import as_path, write_record
from lmjax.interface import Tokens, UserError
from lmjax.ragged import Ragged

FORMAT_VERSION = 1
END_NAME = "</s>"
OUTSIDE = -1
SLICE = 2**22  # characters handled at once, which bounds scratch memory


class Tokenizer(abc.ABC):
    """Text to token ids and back. `end_id` marks a document's edge; no text spells it but a word model's newline."""

    kind: str
    end_id: int
    newline_id: int
    unknown_id: int | None = None  # for what the tokens cannot spell
    pieces: list[bytes]  # what each id spells
    special_ids: Mapping[str, int] = {}  # by name; see marks.py
    start_id: int | None = None  # of a published model
    starts_prompts = True  # whether a prompt is read after the start token

    @classmethod
    @abc.abstractmethod
    def train(cls, documents: Sequence[str], vocab_size: int | None) -> Self: ...

    @abc.abstractmethod
    def encode(self, text: str) -> Tokens: ...

    @abc.abstractmethod
    def fields(self) -> dict[str, Any]:
        """The constructor's arguments, as JSON."""

    @property
    def vocab_size(self) -> int:
        return len(self.pieces)

    @functools.cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256(json.dumps([self.kind, self.fields()]).encode()).hexdigest()

    def encode_each(self, texts: Sequence[str]) -> Sequence[Tokens]:
        return [self.encode(text) for text in texts]

    def encode_documents(self, documents: Sequence[str]) -> Sequence[Tokens]:
        """For texts that are whole, unlike a prompt, which may stop in the middle of a line."""
        return self.encode_each(documents)

    def spell(self, ids: Iterable[int], after: int | None = None) -> bytes:
        """The UTF-8 of `ids`, where they follow the token `after`."""
        return b"".join(self.pieces[token] for token in ids)

    def decode(self, ids: Iterable[int]) -> str:
        ids = list(ids)
        if ids and not 0 <= min(ids) <= max(ids) < self.vocab_size:
            raise UserError(f"This tokenizer's ids are from 0 to {self.vocab_size - 1}; got {min(ids)} to {max(ids)}.")
        return self.spell(ids).decode(errors="replace")  # a model may emit bytes that are not UTF-8

    def token_name(self, token: int) -> str:
        if token == self.end_id:
            return END_NAME
        names = (name for name, each in self.special_ids.items() if each == token)
        return self.pieces[token].decode(errors="backslashreplace") or next(names, "")

    def whole_words(self) -> dict[str, int]:
        """The tokens that begin a word, by what they spell: with subwords, those that start with a space."""
        special = {self.end_id, self.unknown_id, *self.special_ids.values()}
        texts = {
            token: piece.decode(errors="replace") for token, piece in enumerate(self.pieces) if token not in special
        }
        words = {token: text for token, text in texts.items() if len(text.split()) == 1 and "\ufffd" not in text}
        spaced = {token: text for token, text in words.items() if text.startswith(" ")}
        found: dict[str, int] = {}
        for token, text in (spaced or words).items():
            found.setdefault(text.strip(), token)
        return {word: token for word, token in found.items() if word.isprintable() and not word.startswith("[unused")}

    def encode_counting(self, documents: Sequence[str]) -> tuple[Ragged, int]:
        """As `encode_documents`, but with OUTSIDE for a word that the tokens cannot spell; and the number of words."""
        words = sum(len(line.split()) for document in documents for line in document.split("\n"))
        return Ragged.of(self.encode_documents(documents)), words

    def record(self) -> dict[str, Any]:
        return {"kind": self.kind, "fields": self.fields()}

    def save(self, path: str | os.PathLike[str]) -> None:
        write_record(as_path(path), "tokenizer", FORMAT_VERSION, self.record())


def _code_points(text: str) -> NDArray[np.uint32]:
    return np.frombuffer(text.encode("utf-32-le"), np.uint32)


def characters_by_frequency(documents: Iterable[str]) -> str:
    text = "".join(documents)
    counts = np.zeros(sys.maxunicode + 1, np.int64)
    for start in range(0, len(text), SLICE):
        found = np.bincount(_code_points(text[start : start + SLICE]))
        counts[: len(found)] += found
    present = np.flatnonzero(counts)
    return "".join(map(chr, present[np.argsort(-counts[present], kind="stable")]))


def require_room(kind: str, vocab_size: int | None, smallest: int) -> None:
    if vocab_size is not None and vocab_size < smallest:
        raise UserError(f"--vocab-size {vocab_size} is too small: the {kind} tokenizer needs {smallest} or more.")


class ByteTokenizer(Tokenizer):
    """Ids 0 to 255 are the bytes of UTF-8."""

    kind = "byte"
    end_id = 256
    newline_id = ord("\n")

    def __init__(self) -> None:
        self.pieces = [bytes([byte]) for byte in range(256)] + [b""]

    @classmethod
    def train(cls, documents: Sequence[str], vocab_size: int | None) -> Self:
        require_room(cls.kind, vocab_size, cls.end_id + 1)
        return cls()

    def encode(self, text: str) -> Tokens:
        return np.frombuffer(text.encode(), np.uint8).astype(np.int32)

    def fields(self) -> dict[str, Any]:
        return {}


class CharTokenizer(ByteTokenizer):
    """One id for each character seen in training; any other character is spelled in bytes."""

    kind = "char"
    default_size = 16_384

    def __init__(self, characters: str = "") -> None:
        super().__init__()
        self.characters = characters  # beyond ASCII, whose characters are their own bytes
        self._ids = np.full(sys.maxunicode + 1, -1, np.int32)
        self._ids[:128] = np.arange(128)
        self._ids[_code_points(characters)] = len(self.pieces) + np.arange(len(characters))
        self.pieces += [character.encode() for character in characters]

    @classmethod
    def train(cls, documents: Sequence[str], vocab_size: int | None) -> Self:
        require_room(cls.kind, vocab_size, cls.end_id + 1)
        wide = [character for character in characters_by_frequency(documents) if not character.isascii()]
        return cls("".join(wide[: (vocab_size or cls.default_size) - cls.end_id - 1]))

    def encode(self, text: str) -> Tokens:
        if text.isascii():
            return super().encode(text)
        if len(text) > SLICE:
            return np.concatenate([self.encode(text[at : at + SLICE]) for at in range(0, len(text), SLICE)])
        # Put each known character's id on its first byte and drop its other bytes.
        spelled = super().encode(text)
        is_first = spelled & 0xC0 != 0x80
        ids = self._ids[_code_points(text)][np.cumsum(is_first) - 1]
        return np.where(ids < 0, spelled, ids)[is_first | (ids < 0)]

    def fields(self) -> dict[str, Any]:
        return {"characters": self.characters}
