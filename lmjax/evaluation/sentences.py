"""Log-probabilities of single sentences."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lmjax.interface import Scorer
from lmjax.text.tokenizers import Tokenizer


@dataclass(frozen=True)
class TokenScore:
    token: str
    logprob: float
    surprisal: float  # bits


@dataclass(frozen=True)
class Score:
    text: str
    logprob: float  # nats
    tokens: int
    per_token: list[TokenScore] | None


def score_sentences(
    scorer: Scorer, tokenizer: Tokenizer, sentences: Sequence[str], end_id: int | None, per_token: bool
) -> list[Score]:
    encoded = tokenizer.encode_each(sentences)
    if end_id is not None:
        encoded = [np.append(ids, np.int32(end_id)) for ids in encoded]
    scores = []
    for text, ids, nats in zip(sentences, encoded, scorer.log_probs(encoded), strict=True):
        parts = None
        if per_token:
            parts = list(map(TokenScore, map(tokenizer.token_name, ids), nats.tolist(), (nats / -np.log(2)).tolist()))
        scores.append(Score(text, float(nats.sum()), len(ids), parts))
    return scores
