"""The word tokenizer."""

import functools
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from lmjax.interface import Tokens
from lmjax.ragged import Ragged
from lmjax.text.tokenizers import OUTSIDE, Tokenizer

if TYPE_CHECKING:
    from lmjax.text.word_table import WordTable

# From how many characters the compiled table pays: once Numba is loaded, and before.
COMPILED_FROM = 2**14
IMPORTED_FROM = 2**23


class WordTokenizer(Tokenizer):
    """Words split on whitespace. Each line that is not blank ends in the end token."""

    kind = "word"
    default_size = 50_000
    end_id = newline_id = 0
    unknown_id: int = 1
    unknown_word = "<unk>"

    def __init__(self, words: list[str], text_had_unknown: bool) -> None:
        self.words = words
        self.text_had_unknown = text_had_unknown  # if so, a literal <unk> is an ordinary word, as in Penn Treebank

    @classmethod
    def train(cls, documents: Sequence[str], vocab_size: int | None, min_count: int = 1) -> Self:
        counts = Counter(word for document in documents for line in document.split("\n") for word in line.split())
        min_count = 1 if cls.unknown_word in counts else min_count  # such a text has had its rare words replaced
        return cls.from_counts(list(counts), list(counts.values()), vocab_size or cls.default_size, min_count)

    @classmethod
    def from_counts(cls, words: list[str], counts: ArrayLike, vocab_size: int | None, min_count: int = 1) -> Self:
        counts = np.asarray(counts)
        ranks = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts >= min_count)].tolist()
        ranked = [word for rank in ranks if (word := words[rank]) != cls.unknown_word]
        return cls(ranked[: vocab_size - 2] if vocab_size else ranked, cls.unknown_word in words)

    @property
    def vocab_size(self) -> int:
        return len(self.words) + 2 + len(self.special_ids)

    @functools.cached_property
    def pieces(self) -> list[bytes]:  # type: ignore[override]
        return [word.encode() for word in ("\n", self.unknown_word, *self.words)]

    @functools.cached_property
    def _ids(self) -> dict[str, int]:
        ids = dict(zip(self.words, range(2, len(self.words) + 2), strict=True))
        return ids | {self.unknown_word: self.unknown_id}

    @functools.cached_property
    def _table(self) -> "WordTable":
        from lmjax.text.word_table import WordTable

        return WordTable([self.unknown_word, *self.words])

    def _encode_all(self, texts: Sequence[str], missing: int) -> Sequence[Tokens]:
        if sum(map(len, texts)) >= (COMPILED_FROM if "numba" in sys.modules else IMPORTED_FROM):
            ids, lengths = self._table.encode(list(map(str.encode, texts)))
            ids[ids < 0] = missing
            return Ragged(ids, lengths)
        find, encoded = self._ids.get, []
        for text in texts:
            own: list[int] = []
            *whole_lines, rest = text.split("\n")
            for line in whole_lines:
                if words := line.split():
                    own += [find(word, missing) for word in words]
                    own.append(self.end_id)
            encoded.append(np.array(own + [find(word, missing) for word in rest.split()], np.int32))
        return encoded

    def encode(self, text: str) -> Tokens:
        return self._encode_all([text], self.unknown_id)[0]

    def encode_each(self, texts: Sequence[str]) -> Sequence[Tokens]:
        return self._encode_all(texts, self.unknown_id)

    def encode_documents(self, documents: Sequence[str]) -> Sequence[Tokens]:
        return self._encode_all(_closed(documents), self.unknown_id)

    def encode_counting(self, documents: Sequence[str]) -> tuple[Ragged, int]:
        encoded = Ragged.of(self._encode_all(_closed(documents), OUTSIDE))
        ids = encoded.flat
        if not self.text_had_unknown:
            ids[ids == self.unknown_id] = OUTSIDE
        return encoded, int(np.count_nonzero(ids != self.end_id))

    def spell(self, ids: Iterable[int], after: int | None = None) -> bytes:
        parts = []
        for token in ids:
            spaced = token != self.end_id and after not in (None, self.end_id)
            parts.append(b" " + self.pieces[token] if spaced else self.pieces[token])
            after = token
        return b"".join(parts)

    def fields(self) -> dict[str, Any]:
        return {"words": self.words, "text_had_unknown": self.text_had_unknown}


def _closed(documents: Sequence[str]) -> list[str]:
    return [document if document.endswith("\n") else document + "\n" for document in documents]
