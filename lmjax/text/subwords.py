"""BPE and unigram tokenizers from sentencepiece, set up to keep every character as it is."""

import base64
import io
import itertools
import re
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from lmjax.interface import Tokens
from lmjax.ragged import Ragged, parts_of
from lmjax.text.tokenizers import Tokenizer, characters_by_frequency, require_room

SPACE_MARK = "▁"  # sentencepiece's spelling of a space; the real character has to go as bytes
RESERVED = 256 + 4  # the bytes; the unknown and end tokens, the newline and the space
TRAINING_CHARACTERS = 10_000_000
# Pieces hold no newline and no inner space, so cutting there changes no token. Short spans keep training fast
# and let encoding use all cores.
SPAN = re.compile(r"[^\n]{1,1000}(?=[ \n]|\Z)|[^\n]{1,1000}")
CHUNK_CHARACTERS = 4096
CHUNK = re.compile(rf"{SPACE_MARK}|[^{SPACE_MARK}]{{1,{CHUNK_CHARACTERS}}}[^{SPACE_MARK}\n]*")


def _training_spans(documents: Sequence[str], vocab_size: int) -> list[str]:
    """Evenly spaced spans, less the characters too rare for the vocabulary, which will be spelled in bytes."""
    every = 1 + sum(map(len, documents)) // TRAINING_CHARACTERS
    spans = itertools.chain.from_iterable(map(SPAN.findall, documents))
    # Distinct spans only: long repeats make the unigram trainer's search quadratic.
    sample = "\n".join(dict.fromkeys(itertools.islice(spans, 0, None, every)))
    rare = characters_by_frequency([sample])[(vocab_size - RESERVED) * 3 // 4 :]
    return [span for span in sample.translate(dict.fromkeys(map(ord, rare + SPACE_MARK), "\n")).split("\n") if span]


class SubwordTokenizer(Tokenizer):
    default_size = 4096

    def __init__(self, model: str) -> None:
        import sentencepiece

        self.model = model  # sentencepiece's model file, in base 64
        self._processor = processor = sentencepiece.SentencePieceProcessor(model_proto=base64.b64decode(model))
        self.end_id = processor.eos_id()
        self.newline_id = processor.piece_to_id("\n")
        self._space_mark_ids = [processor.piece_to_id(f"<0x{byte:02X}>") for byte in SPACE_MARK.encode()]
        self.pieces = [self._piece(token) for token in range(len(processor))]

    def _piece(self, token: int) -> bytes:
        piece = self._processor.id_to_piece(token)
        if token in (self.end_id, self._processor.unk_id()):
            return b""
        return bytes.fromhex(piece[3:5]) if self._processor.is_byte(token) else piece.replace(SPACE_MARK, " ").encode()

    @classmethod
    def train(cls, documents: Sequence[str], vocab_size: int | None) -> Self:
        import sentencepiece

        require_room(cls.kind, vocab_size, RESERVED + 40)
        # An alphabet of thousands needs room for merges on top.
        size = vocab_size or max(cls.default_size, min(32_768, 2 * len(characters_by_frequency(documents))))
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            # The last span makes sure that a space is a piece, whatever the text.
            sentence_iterator=iter([*_training_spans(documents, size), "a a"]),
            model_writer=model,
            model_type=cls.kind,
            vocab_size=size,
            hard_vocab_limit=False,
            character_coverage=1.0,
            byte_fallback=True,
            normalization_rule_name="identity",
            add_dummy_prefix=False,
            remove_extra_whitespaces=False,
            allow_whitespace_only_pieces=True,
            user_defined_symbols=["\n"],
            bos_id=-1,
            eos_id=1,
            num_threads=4,  # fixed, because the unigram trainer's sums depend on it
            minloglevel=2,
        )
        return cls(base64.b64encode(model.getvalue()).decode())

    def encode_each(self, texts: Sequence[str]) -> Ragged:
        chunked = [
            [text] if len(text) <= CHUNK_CHARACTERS and SPACE_MARK not in text else CHUNK.findall(text)
            for text in texts
        ]
        parts, lengths = [np.zeros(0, np.int32)], [0]
        for group in parts_of(list(itertools.chain.from_iterable(chunked)), 1024):
            pairs = zip(group, self._processor.encode(group), strict=True)
            encoded = [self._space_mark_ids if chunk == SPACE_MARK else ids for chunk, ids in pairs]
            parts.append(np.fromiter(itertools.chain.from_iterable(encoded), np.int32))
            lengths += map(len, encoded)
        ends = np.cumsum(lengths)[np.cumsum([0, *map(len, chunked)])]
        return Ragged(np.concatenate(parts), np.diff(ends))

    def encode(self, text: str) -> Tokens:
        return self.encode_each([text])[0]

    def scored_pieces(self) -> list[tuple[str, float]]:
        """As sentencepiece names them."""
        return [
            (self._processor.id_to_piece(token), self._processor.get_score(token))
            for token in range(len(self._processor))
        ]

    def fields(self) -> dict[str, Any]:
        return {"model": self.model}


class BpeTokenizer(SubwordTokenizer):
    kind = "bpe"


class UnigramTokenizer(SubwordTokenizer):
    kind = "unigram"
