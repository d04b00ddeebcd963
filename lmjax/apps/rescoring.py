"""Choosing from n-best lists by the first pass's score, a language model's, and a bonus for each word."""

import abc
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein

from lmjax.apps.nbest import Utterance
from lmjax.interface import from_extra
from lmjax.ragged import Ragged
from lmjax.threads import in_threads

Numbers = NDArray[np.float64]

USUAL_WEIGHT = 0.3
RELATIVE_WEIGHTS = np.geomspace(0.01, 30, 45)  # the model's spread within a list, over the first pass's
RELATIVE_BONUSES = np.linspace(-1, 2.5, 29)  # of what a word costs on average


class Lists:
    """All hypotheses end to end."""

    def __init__(self, utterances: Sequence[Utterance], model_scores: Numbers) -> None:
        self.utterances, self.model = utterances, model_scores
        self.first_pass = Ragged.of([np.array(each.scores) for each in utterances])
        self.texts = [text for each in utterances for text in each.texts]
        self.owners = np.repeat(np.arange(len(utterances)), self.first_pass.lengths)
        self.words = np.array([text.count(" ") + bool(text) for text in self.texts], float)

    @property
    def nats_a_word(self) -> float:
        return float(-self.model.sum() / max(1, self.words.sum()))

    def best(self, scores: Numbers) -> NDArray[np.int64]:
        """Each list's first highest."""
        highest = np.flatnonzero(scores == np.maximum.reduceat(scores, self.first_pass.starts)[self.owners])
        return (
            highest if len(highest) == len(self.utterances) else highest[np.diff(self.owners[highest], prepend=-1) > 0]
        )

    def totals(self, weight: float, length_bonus: float) -> Numbers:
        return np.asarray(self.first_pass.flat + weight * self.model + length_bonus * self.words)

    def spread(self, scores: Numbers) -> float:
        means = np.bincount(self.owners, scores) / self.first_pass.lengths
        return float(np.abs(scores - means[self.owners]).mean())


class Measure(abc.ABC):
    def __init__(self, lists: Lists) -> None:
        self.texts = lists.texts
        self.references = [str(each.reference) for each in lists.utterances for _ in each.texts]

    @abc.abstractmethod
    def goodness(self, chosen: NDArray[np.int64]) -> float: ...

    @abc.abstractmethod
    def figures(self, chosen: NDArray[np.int64]) -> dict[str, float]: ...

    @abc.abstractmethod
    def of_each(self) -> Numbers:
        """What the oracle picks by."""


class WordErrors(Measure):
    def __init__(self, lists: Lists) -> None:
        super().__init__(lists)
        counts = []
        for each in lists.utterances:
            reference = str(each.reference).split()
            counts += [(Levenshtein.distance(reference, text.split()), len(reference)) for text in each.texts]
        self._errors, self._words = np.array(counts, float).T.copy()

    def goodness(self, chosen: NDArray[np.int64]) -> float:
        return float(-self._errors[chosen].sum() / max(1, self._words[chosen].sum()))

    def figures(self, chosen: NDArray[np.int64]) -> dict[str, float]:
        return {"wer": abs(self.goodness(chosen))}

    def of_each(self) -> Numbers:
        return np.asarray(-self._errors)


class Bleu(Measure):
    def __init__(self, lists: Lists) -> None:
        super().__init__(lists)
        self._sacrebleu: Any = from_extra("sacrebleu", "bleu", "--metric bleu")
        each = map(
            self._sacrebleu.BLEU(effective_order=True).sentence_score, self.texts, zip(self.references, strict=True)
        )
        self._counts = np.array([[one.score, one.sys_len, one.ref_len, *one.counts, *one.totals] for one in each])

    def goodness(self, chosen: NDArray[np.int64]) -> float:
        _, length, reference_length, *counts = self._counts[chosen].sum(0).astype(int).tolist()
        return float(self._sacrebleu.BLEU.compute_bleu(counts[:4], counts[4:], length, reference_length, "exp").score)

    def figures(self, chosen: NDArray[np.int64]) -> dict[str, float]:
        texts, references = ([side[each] for each in chosen] for side in (self.texts, self.references))
        return {"bleu": self.goodness(chosen), "chrf": self._sacrebleu.corpus_chrf(texts, [references]).score}

    def of_each(self) -> Numbers:
        return self._counts[:, 0]


MEASURES: dict[str, type[Measure]] = {"wer": WordErrors, "bleu": Bleu}


class Weights(NamedTuple):
    weight: float
    length_bonus: float


def tuned(lists: Lists, measure: Measure) -> Weights:
    """The middle of a grid's best region, which carries over better than its best point; or, if better, nothing."""
    from scipy.ndimage import uniform_filter

    scale = (lists.spread(lists.first_pass.flat) or 1) / (lists.spread(lists.model) or 1)
    grid = [
        [Weights(w, w * b * lists.nats_a_word) for b in RELATIVE_BONUSES.tolist()]
        for w in (RELATIVE_WEIGHTS * scale).tolist()
    ]

    def goodness(row: Sequence[Weights]) -> list[float]:
        return [measure.goodness(lists.best(lists.totals(*each))) for each in row]

    found = np.array(list(in_threads(goodness, grid)))
    row, column = np.unravel_index(uniform_filter(found, 3, mode="nearest").argmax(), found.shape)
    return (
        grid[row][column]
        if found[row, column] > measure.goodness(lists.best(lists.first_pass.flat))
        else Weights(0.0, 0.0)
    )


def compare(lists: Lists, measure: Measure, weights: Weights) -> dict[str, float]:
    stages = {"_before": lists.first_pass.flat, "": lists.totals(*weights), "_oracle": measure.of_each()}
    found = {ending: measure.figures(lists.best(scores)) for ending, scores in stages.items()}
    return {name + ending: found[ending][name] for name in found[""] for ending in stages}
