"""N-gram models: training, saving and using one."""

import functools
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from lmjax.api.model import Model, require_count
from lmjax.data.boundaries import Boundaries
from lmjax.evaluation.perplexity import Evaluation, Totals, summarize, totals
from lmjax.evaluation.sentences import Score
from lmjax.files import expanded, require_new
from lmjax.interface import Stepper, Tokens, UserError, suggestion
from lmjax.ngram import binary
from lmjax.ngram.binary import Stored
from lmjax.ngram.counting import Counts, count_ngrams
from lmjax.ngram.estimation import estimate
from lmjax.ngram.room import Room, explained_memory
from lmjax.ngram.smoothers import SMOOTHERS, TUNED, Smoother
from lmjax.ngram.text import Vocabulary, read_training_text, read_tuning_text, split_lines
from lmjax.ngram.trie import MAX_ORDER
from lmjax.ngram.tuning import HeldOutCounts
from lmjax.ragged import parts_of
from lmjax.text.reading import Passage, Paths, line_blocks
from lmjax.text.records import Reading
from lmjax.text.sources import Source
from lmjax.text.tokenizers import Tokenizer
from lmjax.text.words import WordTokenizer
from lmjax.threads import in_threads

log = logging.getLogger(__name__)

CHARACTERS_A_TASK = 2**20
SENTENCES_A_TASK = 8000


def _is_arpa_name(path: Path) -> bool:
    return Source(str(path)).suffix in (".arpa", ".lm")


def _holds_model(path: Path) -> bool:
    start = b""
    with suppress(Exception), Source(str(path)).open() as file:
        start = file.read(2**20)
    return start.startswith(binary.MAGIC) or (_is_arpa_name(path) and b"\\data\\" in start)


def _require_writable(path: Path) -> None:
    require_new(path, "an n-gram model", _holds_model)
    if Source(str(path)).compression not in ((None, "gzip") if _is_arpa_name(path) else (None,)):
        raise UserError(f"--out {path}: only ARPA is written packed, and only as .arpa.gz or .lm.gz. Change the name.")


class NgramModel(Model):
    def __init__(self, stored: Stored, name: str = "") -> None:
        self._stored, self.tokenizer = stored, stored.tokenizer
        self._call(name)
        self.scorer = self.sentence_scorer = self.trie = stored.trie
        self.boundaries = Boundaries(self.trie.boundary, self.trie.boundary, self.trie.boundary)

    def __repr__(self) -> str:
        return f"<lmjax.NgramModel {self.name}, order {self.order}, {sum(self.trie.sizes):,} n-grams>"

    @property
    def order(self) -> int:
        return self.trie.window

    @property
    def details(self) -> dict[str, Any]:
        """How it was made, unless it came from an ARPA file; and its size."""
        sizes = {"order": self.order, "vocab_size": self.tokenizer.vocab_size, "ngrams": list(self.trie.sizes)}
        return sizes | self._stored.details

    @property
    def parameters(self) -> int:
        return len(self.trie.log_probs_stored) + len(self.trie.backoffs)

    @functools.cached_property
    def stepper(self) -> Stepper:
        from lmjax.decoding.steppers import HostStepper

        return HostStepper(self.trie.next_log_probs, self.order - 1, self.tokenizer.vocab_size)

    def next_log_probs(self, prompt: Tokens) -> NDArray[np.float64]:
        return self.trie.next_log_probs(np.append(np.int32(self.trie.boundary), prompt))

    def _evaluate(self, passages: Iterable[Passage], stride: int | None) -> Evaluation:
        """Lines stand alone, so text of any length goes through in blocks that stay in the cache, on all cores."""

        def block_totals(block: tuple[str, int]) -> Totals:
            return totals(self.trie, self.tokenizer, block[:1])._replace(documents=block[1])

        return summarize(in_threads(block_totals, line_blocks(passages, CHARACTERS_A_TASK)), self.trie, stride)

    def _in_parts(self, score: Callable[[Sequence[str]], list[Score]], texts: Sequence[str]) -> Iterator[list[Score]]:
        return in_threads(score, parts_of(texts, SENTENCES_A_TASK))

    def save(self, path: str | os.PathLike[str]) -> None:
        """As ARPA if the name ends in `.arpa` or `.lm`, with or without `.gz`; else in lmjax's own format."""
        _require_writable(file := expanded(path))
        if _is_arpa_name(file):
            from lmjax.ngram.arpa_writing import write_arpa

            write_arpa(file, self._stored)
        else:
            binary.write_binary(file, self._stored)
        self._call(str(file))


def check_smoothing(name: str) -> None:
    if name not in SMOOTHERS:
        raise UserError(f"Unknown --smoothing {name}. {suggestion(str(name), SMOOTHERS)}")


@dataclass(frozen=True)
class Counted:
    """A text's counts, from which any smoother makes a model of any order up to theirs."""

    tokenizer: Tokenizer
    counts: Counts
    tuning: tuple[Counts, Tokens] | None  # counts that have not seen the text beside them

    @classmethod
    def of(
        cls, data: Paths, how: Reading, wanted: Vocabulary, order: int, smoothings: Sequence[str], valid: Paths = ()
    ) -> Self:
        require_count("order", order, 1, MAX_ORDER)
        require_count("min-count", wanted.min_count, 1)
        tokenizer, tokens = read_training_text(data, how, wanted, Room(order))
        if isinstance(tokenizer, WordTokenizer) and ("<s>" in tokenizer.words or "</s>" in tokenizer.words):
            log.warning("The text has <s> or </s> other than as a pair around a line; those count as ordinary words.")

        def count(text: Tokens, halves: bool) -> Counts:
            (room := Room(order)).for_text(len(text), are_words=False)
            return count_ngrams(text, tokenizer.vocab_size, tokenizer.newline_id, order, halves, room.for_order)

        counts = count(tokens, "deleted" in smoothings)
        unigrams = counts.levels[0].counts
        if tokenizer.unknown_id and 2 * int(unigrams[tokenizer.unknown_id]) > len(tokens) - int(unigrams[0]):
            log.warning(
                "Most of the training words are outside the vocabulary, which flatters the perplexity. Check it."
            )
        if not set(smoothings) & set(TUNED):
            if valid:
                log.warning("--valid is not used: only %s are tuned.", " and ".join(TUNED))
            return cls(tokenizer, counts, None)
        if valid:
            return cls(tokenizer, counts, (counts, read_tuning_text(valid, how, tokenizer)))
        rest, held_out = split_lines(tokens, tokenizer.newline_id)
        return cls(tokenizer, counts, (count(rest, False), held_out))

    def model(self, smoothing: str, order: int, prune: Sequence[int] = (), closed: bool = False) -> NgramModel:
        tuning = self.tuning if smoothing in TUNED else None
        smoother = Smoother(
            smoothing, self.counts.up_to(order), tuning and HeldOutCounts.of(tuning[0].up_to(order), tuning[1])
        )
        thresholds = [*prune, *[prune[-1] if prune else 0] * order][:order]
        unknown = self.tokenizer.unknown_id
        if closed and (unknown is None or self.counts.levels[0].counts[unknown]):
            raise UserError("--closed needs a word model whose training text has no unknown words.")
        trie = estimate(smoother, thresholds, unknown if closed else None)
        smoother.report()
        details = {"smoothing": smoothing, "tokens": int(self.counts.levels[0].counts.sum()), **smoother.settings}
        details |= {name: value for name, value in (("fallback_orders", smoother.fallbacks), ("prune", prune)) if value}
        return NgramModel(Stored(trie, self.tokenizer, details))


@explained_memory()
def train_ngram(
    data: Paths,
    out: str | os.PathLike[str] | None = None,
    *,
    order: int = 5,
    smoothing: str = "kneser-ney",
    valid: Paths = (),
    prune: Sequence[int] = (),
    tokenizer: str | os.PathLike[str] = "word",
    vocab_size: int | None = None,
    min_count: int = 1,
    vocab: str | os.PathLike[str] | None = None,
    closed: bool = False,
    encoding: str = "utf-8",
    text_field: str = "text",
    strict: bool = False,
) -> NgramModel:
    """Estimate an n-gram model from text with a sentence a line and, if `out` is given, save it there."""
    check_smoothing(smoothing)
    require_count("order", order, 1, MAX_ORDER)
    prune = np.atleast_1d(prune).tolist()
    for threshold in prune:
        require_count("prune", threshold, 0, 2**32)
    if prune and (prune != sorted(prune) or prune[0] or len(prune) > order):
        raise UserError(
            "--prune takes a count for each order, which starts at 0 and never falls, as in 0 0 1. "
            "--min-count leaves out rare words."
        )
    if out is not None:
        _require_writable(expanded(out))
        if _is_arpa_name(Path(out)):
            from lmjax.ngram.arpa_writing import require_expressible

            require_expressible(smoothing)
    wanted = Vocabulary(str(tokenizer), vocab_size, min_count, str(vocab) if vocab else None)
    how = Reading(encoding, text_field, strict)
    model = Counted.of(data, how, wanted, order, [smoothing], valid).model(smoothing, order, prune, closed)
    if out is not None:
        model.save(out)
    return model
