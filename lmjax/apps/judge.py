"""A language model's opinion of texts that may be in a form it never saw, or have words that it does not know."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from lmjax.ragged import Ragged

if TYPE_CHECKING:
    from lmjax.api.model import Model

NATS_A_LETTER = 2.0  # of spelling a word out
IMPOSSIBLE = -1e4  # nats, in place of minus infinity
SAMPLE = 24  # texts


def _capitalised(text: str) -> str:
    return re.sub(r"\bi\b", "I", text.capitalize())


FORMS: dict[str, Callable[[str], str]] = {
    "as-is": str,
    "lower": str.lower,
    "capitalised": _capitalised,
    "sentence": lambda text: _capitalised(text) + "." * text[-1:].isalnum(),
}


def unknown_word_nats(model: Model, texts: Sequence[str]) -> NDArray[np.float64]:
    """<unk> stands for every other word, so one of them costs its spelling too."""
    if (unknown := model.tokenizer.unknown_id) is None or not any(texts):
        return np.zeros(len(texts))
    words = list(set(itertools.chain.from_iterable(map(str.split, texts))))
    encoded = Ragged.of(model.tokenizer.encode_each(words))
    is_unknown = encoded.with_values((encoded.flat == unknown).astype(int)).sums()
    sizes = {word: len(word) + 1 for word in itertools.compress(words, is_unknown)}
    letters = [sum(map(sizes.get, text.split(), itertools.repeat(0))) for text in texts]
    return NATS_A_LETTER * np.array(letters, float)


def floored(scores: Sequence[Any]) -> NDArray[np.float64]:
    return np.maximum([each.logprob for each in scores], IMPOSSIBLE)


def sentence_log_probs(model: Model, texts: Sequence[str]) -> NDArray[np.float64]:
    # A published model's end token closes a document, and says little about a sentence.
    distinct, has_end = list(dict.fromkeys(texts)), model.tokenizer.start_id is None
    nats = floored(model.score(distinct, end=has_end)) - unknown_word_nats(model, distinct)
    return np.array(list(map(dict(zip(distinct, nats.tolist(), strict=True)).get, texts)))


def choose_form(model: Model, texts: Sequence[str]) -> str:
    """Texts all in one case take the form with the fewest unknown words, and then the likeliest."""
    joined = " ".join(texts)
    if not (joined.isupper() or joined.islower()):
        return "as-is"
    sample = texts[:: max(1, len(texts) // SAMPLE)]

    def misfit(name: str) -> tuple[float, float]:
        formed = list(map(FORMS[name], sample))
        return unknown_word_nats(model, formed).sum(), -floored(model.score(formed)).sum()

    return min(FORMS, key=misfit)
