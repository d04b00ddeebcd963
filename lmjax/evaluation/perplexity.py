"""Perplexity, with its denominators."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lmjax.evaluation.windows import resolve_stride
from lmjax.interface import Scorer, Tokens, pieces_of
from lmjax.text.reading import as_lines
from lmjax.text.tokenizers import OUTSIDE, Tokenizer

POLICIES = {False: "reads across lines, restarts at each document", True: "a sentence a line, its end scored"}


@dataclass(frozen=True)
class Evaluation:
    documents: int
    tokens: int
    words: int  # split on whitespace
    characters: int
    bytes: int
    oov: int  # words that a word tokenizer scored as <unk>
    impossible: int  # tokens of probability 0, which make every figure infinite
    nll: float  # total nats
    loss: float  # nats a token
    perplexity: float  # infinite also past the range of a float, as for a word of Chinese
    perplexity_without_oov: float
    word_perplexity: float
    bits_per_char: float
    bits_per_byte: float
    policy: str
    window: int
    stride: int


def perplexity(loss: float) -> float:
    return math.exp(loss) if loss < math.log(sys.float_info.max) else math.inf


def total_nll(scorer: Scorer, documents: Sequence[Tokens], stride: int | None = None) -> float:
    return -math.fsum(scores.sum() for scores in scorer.log_probs(documents, stride))


def joined(parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def as_read(scorer: Scorer, documents: Sequence[str]) -> Sequence[str]:
    return list(map(as_lines, documents)) if scorer.by_line else documents


def evaluate(scorer: Scorer, tokenizer: Tokenizer, documents: Sequence[str], stride: int | None = None) -> Evaluation:
    stride, documents = resolve_stride(stride, scorer.window), as_read(scorer, documents)
    encoded, words = tokenizer.encode_counting(documents)
    ids = joined(encoded)
    outside = np.flatnonzero(ids == OUTSIDE)
    ids[outside] = tokenizer.unknown_id or 0
    scores = joined(scorer.log_probs(pieces_of(ids, map(len, encoded)), stride))
    nll, tokens = -float(scores.sum()), len(ids)
    impossible = int(np.isinf(scores).sum()) if nll == math.inf else 0
    scores[outside] = 0
    characters = sum(map(len, documents))
    size = sum(len(document) if document.isascii() else len(document.encode()) for document in documents)
    return Evaluation(
        documents=len(documents),
        tokens=tokens,
        words=words,
        characters=characters,
        bytes=size,
        oov=len(outside),
        impossible=impossible,
        nll=nll,
        loss=nll / tokens,
        perplexity=perplexity(nll / tokens),
        perplexity_without_oov=perplexity(-float(scores.sum()) / (tokens - len(outside))),
        word_perplexity=perplexity(nll / words),
        bits_per_char=nll / math.log(2) / characters,
        bits_per_byte=nll / math.log(2) / size,
        policy=POLICIES[scorer.by_line],
        window=scorer.window,
        stride=stride,
    )
