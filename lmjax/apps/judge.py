"""A language model's opinion of texts that may be in a form it never saw, or have words that it does not know."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from lmjax.ragged import Ragged

if TYPE_CHECKING:
    from lmjax.api.model import Model

# Where training had <unk> for many rare words, one of them gets only a share of its probability.
RARE_WORD_NATS = math.log(10_000)
SAMPLE = 24  # texts


def _capitalised(text: str) -> str:
    return re.sub(r"\bi\b", "I", text.capitalize())


FORMS: dict[str, Callable[[str], str]] = {
    "as-is": str,
    "lower": str.lower,
    "capitalised": _capitalised,
    "sentence": lambda text: _capitalised(text) + "." * text[-1:].isalnum(),
}


def unknown_words(model: Model, texts: Sequence[str]) -> NDArray[np.float64]:
    if (unknown := model.tokenizer.unknown_id) is None:
        return np.zeros(len(texts))
    encoded = Ragged.of(model.tokenizer.encode_each(texts))
    return np.array(encoded.with_values((encoded.flat == unknown).astype(float)).sums())


def unknown_word_nats(model: Model, texts: Sequence[str]) -> NDArray[np.float64]:
    """What the model's own log-probabilities leave out."""
    is_shared = getattr(model.tokenizer, "text_had_unknown", False) or hasattr(model, "params")
    return RARE_WORD_NATS * is_shared * unknown_words(model, texts)


def sentence_log_probs(model: Model, texts: Sequence[str]) -> NDArray[np.float64]:
    # A published model's end token closes a document, and says little about a sentence.
    distinct, has_end = list(dict.fromkeys(texts)), model.tokenizer.start_id is None
    nats = np.array([each.logprob for each in model.score(distinct, end=has_end)]) - unknown_word_nats(model, distinct)
    return np.array(list(map(dict(zip(distinct, nats.tolist(), strict=True)).get, texts)))


def choose_form(model: Model, texts: Sequence[str]) -> str:
    """Texts all in one case take the form with the fewest unknown words, and then the likeliest."""
    joined = " ".join(texts)
    if not (joined.isupper() or joined.islower()):
        return "as-is"
    sample = texts[:: max(1, len(texts) // SAMPLE)]

    def misfit(name: str) -> tuple[float, float]:
        formed = list(map(FORMS[name], sample))
        return unknown_words(model, formed).sum(), -sum(each.logprob for each in model.score(formed))

    return min(FORMS, key=misfit)
