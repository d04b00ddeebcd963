"""Which tokens begin and end a text, for a given training corpus."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from lmjax.data.holdout import MANY_DOCUMENTS
from lmjax.text.tokenizers import Tokenizer


def is_running_text(documents: Sequence[str]) -> bool:
    """A few long texts, as opposed to many records: too few edges for a model to learn a document token."""
    return len(documents) < MANY_DOCUMENTS and sum(text.count("\n") for text in documents) > len(documents)


@dataclass(frozen=True)
class Boundaries:
    edge: int  # read before a text's first token, and scored after a sentence's last
    stop: int | None  # closes each training document and ends generation; running text has none

    @classmethod
    def of(cls, tokenizer: Tokenizer, running_text: bool) -> Self:
        return cls(tokenizer.newline_id, None) if running_text else cls(tokenizer.end_id, tokenizer.end_id)
