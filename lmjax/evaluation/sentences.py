"""Log-probabilities of single sentences."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lmjax.evaluation.perplexity import joined
from lmjax.interface import Scorer, Tokens, pieces_of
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
    if not sentences:
        return []
    encoded = tokenizer.encode_each(sentences)
    lengths = [len(ids) + (end_id is not None) for ids in encoded]
    if end_id is not None:
        end = np.array([end_id], np.int32)
        encoded = pieces_of(np.concatenate([part for ids in encoded for part in (ids, end)]), lengths)
    scores = scorer.log_probs(encoded)
    owners = np.repeat(np.arange(len(lengths)), lengths)
    totals = np.bincount(owners, joined(scores), len(lengths)).astype(float).tolist()

    def parts(ids: Tokens, nats: NDArray[np.float64]) -> list[TokenScore]:
        return list(map(TokenScore, map(tokenizer.token_name, ids), nats.tolist(), (nats / -np.log(2)).tolist()))

    details = map(parts, encoded, scores) if per_token else itertools.repeat(None)
    return list(map(Score, sentences, totals, lengths, details))
