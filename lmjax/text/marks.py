"""The tokens that BERT and T5 put around and into a text, and where its words and sentences begin."""

from __future__ import annotations

import copy
import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lmjax.interface import Tokens, UserError
from lmjax.text.tokenizers import Tokenizer

MASK_TEXT = "[MASK]"
SENTINELS = [f"<extra_id_{number}>" for number in range(100)]
NAMES = {"pad": ("[PAD]", "<pad>"), "first": ("[CLS]", "<s>"), "last": ("[SEP]", "</s>"), "mask": (MASK_TEXT, "<mask>")}
ADDED = {"bert": [names[0] for names in NAMES.values()], "t5": ["<pad>", "[SEP]", *SENTINELS]}

# Bits of a token's `edges`, and the pieces that have them. Chinese and Japanese characters are each a word.
OPENS_WORD, CLOSES_WORD, CLOSES_SENTENCE = 1, 2, 4
EDGES = {
    OPENS_WORD: re.compile(rb"\A([^\w\x80-\xff]|[\xe3-\xe9]|\Z)"),
    CLOSES_WORD: re.compile(rb"(\A|[^\w \x80-\xff])\Z"),
    CLOSES_SENTENCE: re.compile(rb"([.!?]|\xe3\x80\x82)\Z"),
}


class Marks(NamedTuple):
    pad: int
    first: int  # opens BERT's text, and T5's output
    last: int  # closes each text
    between: tuple[int, ...]  # the two texts of a pair
    masks: tuple[int, ...]  # BERT's one, or T5's in order
    edges: bytes  # of each token

    def framed(self, text: Tokens, second: Tokens | None = None) -> NDArray[np.int32]:
        """As BERT reads a text or a pair: a row a token, of its id and its type."""
        parts: list[Any] = [[self.first], text, *([] if second is None else [self.between, second]), [self.last]]
        ids = np.concatenate(parts)
        return np.stack([ids, np.arange(len(ids)) >= len(text) + 2], 1).astype(np.int32)

    def word_starts(self, tokens: Tokens) -> NDArray[np.bool_]:
        edges = np.frombuffer(self.edges, np.uint8)[tokens]
        return (edges & OPENS_WORD | np.append(CLOSES_WORD, edges[:-1]) & CLOSES_WORD) > 0

    def sentence_starts(self, tokens: Tokens) -> NDArray[np.bool_]:
        return np.append(0, np.frombuffer(self.edges, np.uint8)[tokens[:-1]]) & CLOSES_SENTENCE > 0


def with_marks(tokenizer: Tokenizer, family: str) -> Tokenizer:
    """The same tokenizer, with ids after its own for the marks that the family needs. No text spells them."""
    if family not in ADDED or tokenizer.special_ids:
        return tokenizer
    marked = copy.copy(tokenizer)
    marked.special_ids = {name: tokenizer.vocab_size + index for index, name in enumerate(ADDED[family])}
    marked.pieces = tokenizer.pieces + [name.encode() * (name in SENTINELS) for name in ADDED[family]]
    return marked


def marks_of(tokenizer: Tokenizer, family: str, with_edges: bool = True) -> Marks | None:
    if family not in ADDED:
        return None
    ids = tokenizer.special_ids

    def find(*names: str) -> int:
        if found := [ids[name] for name in names if name in ids]:
            return found[0]
        raise UserError(f"A {family} model needs a tokenizer with the token {' or '.join(names)}, and this has none.")

    def edges_of(piece: bytes) -> int:
        return sum(bit for bit, pattern in EDGES.items() if pattern.search(piece)) | OPENS_WORD * (
            tokenizer.kind == "word"
        )

    pad, last = find(*NAMES["pad"]), find(*NAMES["last"])
    if family == "t5":
        return Marks(
            pad, pad, last, (), (find(SENTINELS[0]), *(ids[name] for name in SENTINELS[1:] if name in ids)), b""
        )
    between = (last,) if "[SEP]" in ids else (last, last)  # as RoBERTa has it
    edges = bytes(map(edges_of, tokenizer.pieces)) if with_edges else b""
    return Marks(pad, find(*NAMES["first"]), last, between, (find(*NAMES["mask"]),), edges)


def encode_with_masks(tokenizer: Tokenizer, text: str, masks: tuple[int, ...]) -> Tokens:
    """Each [MASK] becomes the next of `masks`, or the only one. A mask takes the space before it, as a subword does."""
    *before, last = text.split(MASK_TEXT)
    if len(masks) > 1 and len(before) > len(masks):
        raise UserError(f"This model fills at most {len(masks)} of {MASK_TEXT} in a text.")
    spelled = tokenizer.kind in ("char", "byte")
    *parts, tail = tokenizer.encode_each([*(each if spelled else each.removesuffix(" ") for each in before), last])
    masked = (np.append(part, masks[index % len(masks)]) for index, part in enumerate(parts))
    return np.concatenate([*masked, tail]).astype(np.int32)
