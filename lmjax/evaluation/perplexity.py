"""Perplexity, with its denominators."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from lmjax.evaluation.windows import resolve_stride
from lmjax.interface import Scorer, Tokens
from lmjax.text.tokenizers import Tokenizer

POLICY = "reads across lines, restarts at each document"


@dataclass(frozen=True)
class Evaluation:
    documents: int
    tokens: int
    words: int  # split on whitespace
    characters: int
    bytes: int
    oov: int  # words that a word tokenizer scored as <unk>
    nll: float  # total nats
    loss: float  # nats a token
    perplexity: float | None  # None past the range of a float, as for a word of Chinese
    word_perplexity: float | None
    bits_per_char: float
    bits_per_byte: float
    policy: str
    window: int
    stride: int


def perplexity(loss: float) -> float | None:
    return math.exp(loss) if loss < math.log(sys.float_info.max) else None


def total_nll(scorer: Scorer, documents: Sequence[Tokens], stride: int | None = None) -> float:
    return -math.fsum(scores.sum() for scores in scorer.log_probs(documents, stride))


def evaluate(scorer: Scorer, tokenizer: Tokenizer, documents: Sequence[str], stride: int | None = None) -> Evaluation:
    stride = resolve_stride(stride, scorer.window)
    encoded = tokenizer.encode_documents(documents)
    nll, tokens = total_nll(scorer, encoded, stride), sum(map(len, encoded))
    words = sum(len(line.split()) for document in documents for line in document.split("\n"))
    characters, size = sum(map(len, documents)), sum(len(document.encode()) for document in documents)
    return Evaluation(
        documents=len(documents),
        tokens=tokens,
        words=words,
        characters=characters,
        bytes=size,
        oov=sum(map(tokenizer.count_unknown, documents)),
        nll=nll,
        loss=nll / tokens,
        perplexity=perplexity(nll / tokens),
        word_perplexity=perplexity(nll / words),
        bits_per_char=nll / math.log(2) / characters,
        bits_per_byte=nll / math.log(2) / size,
        policy=POLICY,
        window=scorer.window,
        stride=stride,
    )
