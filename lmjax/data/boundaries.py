"""Which tokens begin and end a text, for a given training corpus."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self, TypeAlias

import numpy as np

from lmjax.data.holdout import MANY_DOCUMENTS
from lmjax.interface import Tokens
from lmjax.text.tokenizers import Tokenizer

TextKind: TypeAlias = Literal["running", "documents", "sentences"]


def record_kind(documents: int, newlines: int) -> TextKind:
    return "sentences" if newlines <= documents else "documents"


def text_kind(documents: Sequence[str], may_run: bool = True) -> TextKind:
    """Running text is a few long documents: too few edges for a model to learn a document token."""
    kind = record_kind(len(documents), sum(text.count("\n") for text in documents))
    return "running" if may_run and kind == "documents" and len(documents) < MANY_DOCUMENTS else kind


@dataclass(frozen=True)
class Boundaries:
    start: int  # read before a document's or a prompt's first token
    stop: int | None  # closes each training document and ends generation; running text has none
    sentence: int  # read before a sentence and scored after it
    starts_prompts: bool = True  # if not, only an empty prompt is given the start token
    is_source: bool = False  # a prompt is translated, not continued, and so is closed by the stop token

    @classmethod
    def of(cls, tokenizer: Tokenizer, kind: TextKind) -> Self:
        newline, end = tokenizer.newline_id, tokenizer.end_id
        if tokenizer.start_id is not None:
            return cls(tokenizer.start_id, end, end, tokenizer.starts_prompts)
        return (
            cls(newline, None, newline) if kind == "running" else cls(end, end, end if kind == "sentences" else newline)
        )

    @property
    def opening(self) -> int:
        """What a sentence is read after."""
        return self.start if self.sentence == self.stop else self.sentence

    def prompt(self, ids: Tokens) -> Tokens:
        if self.is_source:
            return np.append(ids, np.int32(self.sentence))
        return np.append(np.int32(self.start), ids) if self.starts_prompts or not len(ids) else ids
