"""Log-probabilities of single sentences."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lmjax.interface import Scorer, Tokens
from lmjax.ragged import Ragged
from lmjax.text.reading import unmarked
from lmjax.text.tokenizers import Tokenizer


@dataclass(frozen=True)
class TokenScore:
    token: str
    logprob: float
    surprisal: float  # bits


@dataclass  # freezing would make each take as long as an n-gram takes to score it
class Score:
    text: str
    logprob: float  # nats
    tokens: int
    per_token: list[TokenScore] | None


def score_sentences(
    scorer: Scorer, tokenizer: Tokenizer, sentences: Sequence[str], end_id: int | None, per_token: bool
) -> list[Score]:
    if not sentences:
        return []
    # A line as a file gives it has its end already.
    lines = sentences if end_id is None else [text.removesuffix("\n") for text in sentences]
    if scorer.by_line:
        lines = [unmarked(text) if "</s>" in text else text for text in lines]
    encoded = Ragged.of(tokenizer.encode_each(lines))
    encoded = encoded if end_id is None else encoded.with_token(end_id, at_end=True)
    return as_scores(tokenizer, sentences, encoded, Ragged.of(scorer.log_probs(encoded)), per_token)


def as_scores(
    tokenizer: Tokenizer, sentences: Sequence[str], encoded: Ragged, scores: Ragged, per_token: bool
) -> list[Score]:
    def parts(ids: Tokens, nats: NDArray[np.float64]) -> list[TokenScore]:
        return list(map(TokenScore, map(tokenizer.token_name, ids), nats.tolist(), (nats / -np.log(2)).tolist()))

    details = map(parts, encoded, scores) if per_token else itertools.repeat(None)
    return list(map(Score, sentences, scores.sums(), encoded.lengths.tolist(), details))
