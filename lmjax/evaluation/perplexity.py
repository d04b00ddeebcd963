"""Perplexity, with its denominators."""

import math
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lmjax.evaluation.windows import resolve_stride
from lmjax.interface import Scorer, Tokens
from lmjax.ragged import Ragged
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


def as_read(scorer: Scorer, documents: Sequence[str]) -> Sequence[str]:
    return list(map(as_lines, documents)) if scorer.by_line else documents


class Totals(NamedTuple):
    """What adds up over the parts of a text."""

    documents: int
    tokens: int
    words: int
    characters: int
    bytes: int
    oov: int
    impossible: int
    nll: float
    known_nll: float


def totals(scorer: Scorer, tokenizer: Tokenizer, documents: Sequence[str], stride: int | None = None) -> Totals:
    documents = as_read(scorer, documents)
    encoded, words = tokenizer.encode_counting(documents)
    outside = np.flatnonzero(encoded.flat == OUTSIDE)
    encoded.flat[outside] = tokenizer.unknown_id or 0
    scores = Ragged.of(scorer.log_probs(encoded, stride)).flat
    nll = -float(scores.sum())
    impossible = int(np.isinf(scores).sum()) if nll == math.inf else 0
    scores[outside] = 0
    size = sum(len(document) if document.isascii() else len(document.encode()) for document in documents)
    counts = len(documents), len(scores), words, sum(map(len, documents)), size, len(outside), impossible
    return Totals(*counts, nll, -float(scores.sum()))


def summarize(parts: Iterable[Totals], scorer: Scorer, stride: int | None = None) -> Evaluation:
    stride = resolve_stride(stride, scorer.window)
    whole = Totals(*map(sum, zip(*parts, strict=True)))
    return Evaluation(
        **{name: value for name, value in whole._asdict().items() if name != "known_nll"},
        loss=whole.nll / whole.tokens,
        perplexity=perplexity(whole.nll / whole.tokens),
        perplexity_without_oov=perplexity(whole.known_nll / (whole.tokens - whole.oov)),
        word_perplexity=perplexity(whole.nll / whole.words),
        bits_per_char=whole.nll / math.log(2) / whole.characters,
        bits_per_byte=whole.nll / math.log(2) / whole.bytes,
        policy=POLICIES[scorer.by_line],
        window=scorer.window,
        stride=stride,
    )


def evaluate(scorer: Scorer, tokenizer: Tokenizer, documents: Sequence[str], stride: int | None = None) -> Evaluation:
    return summarize([totals(scorer, tokenizer, documents, resolve_stride(stride, scorer.window))], scorer, stride)
