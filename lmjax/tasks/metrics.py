"""Metrics as functions of sums over examples, so that one jackknife gives each its standard error."""

import re
import string
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lmjax.interface import UserError, suggestion
from lmjax.tasks.task import Example, Prediction, Task

Numbers = NDArray[np.float64]
Pairs = Sequence[tuple[Example, Prediction]]

NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
PREFIX = re.compile("(?i)^[BIESLU]-")


def _ratio(above: Any, below: Any) -> Any:
    return above / np.where(below == 0, np.inf, below)


class Metric(NamedTuple):
    kinds: tuple[str, ...]
    counts: Callable[[Task, Pairs], Any]  # a row an example
    value: Callable[[Numbers], Any] = lambda sums: _ratio(sums[0], sums[1])  # from the columns' sums
    of_group: Callable[[Numbers], Numbers] = lambda sums: sums


def _right(task: Task, pairs: Pairs) -> ArrayLike:
    if task.kind == "tagging":
        return [(sum(map(str.__eq__, each.label, said.label)), len(each.label)) for each, said in pairs]
    return [(said.choice in each.label if each.choices else said.label == each.label, 1) for each, said in pairs]


def _preferred(task: Task, pairs: Pairs) -> ArrayLike:
    """A tie counts half."""
    return [(0.5 if said.choice is None else said.choice == 0, 1) for _, said in pairs]


def _by_class(task: Task, pairs: Pairs) -> ArrayLike:
    """For each class: whether it is true, whether it is predicted, and whether both."""
    names = dict.fromkeys([*task.labels, *(name for each, said in pairs for name in (each.label, said.label))])
    index = {name: place for place, name in enumerate(names)}
    true, predicted = np.array([(index[each.label], index[said.label]) for each, said in pairs]).T
    true, predicted = (each[:, None] == np.arange(len(names)) for each in (true, predicted))
    return np.concatenate([true, predicted, true & predicted], 1)


def _class_f1(sums: Numbers) -> Numbers:
    true, predicted, both = np.split(sums, 3)
    return _ratio(2 * both, true + predicted)


def _macro_f1(sums: Numbers) -> Any:
    """Over the classes that occur, as scikit-learn has it."""
    true, predicted, _ = np.split(sums, 3)
    return _ratio(_class_f1(sums).sum(0), (true + predicted > 0).sum(0))


def _matthews(sums: Numbers) -> Any:
    true, predicted, both = np.split(sums, 3)
    count = true.sum(0)
    spreads = (count**2 - (true**2).sum(0)) * (count**2 - (predicted**2).sum(0))
    return _ratio(both.sum(0) * count - (true * predicted).sum(0), np.sqrt(spreads))


def _moments(pairs: Pairs, is_ranked: bool) -> ArrayLike:
    from scipy.stats import rankdata

    values = np.array([(each.label, said.label) for each, said in pairs], float)
    values = rankdata(values, axis=0) if is_ranked else values
    x, y = (values - np.median(values, 0)).T
    return np.stack([np.ones_like(x), x, y, x * x, y * y, x * y], 1)


def _correlation(sums: Numbers) -> Any:
    count, x, y, xx, yy, xy = sums
    return _ratio(count * xy - x * y, np.sqrt(np.maximum(0, (count * xx - x * x) * (count * yy - y * y))))


def chunks(tags: Sequence[str]) -> set[tuple[str, int, int]]:
    """Runs of one type, cut where a prefix opens or closes one.

    XTREME gives bare parts of speech to seqeval, which takes the S of SYM and SCONJ for a prefix.
    """
    found, start = set(), 0
    kinds = [None if tag in ("O", "o", "") else PREFIX.sub("", tag) for tag in tags]
    marks = [tag[:1].upper() if PREFIX.match(tag) else "S" * tag.startswith("S") for tag in tags]
    for end in range(1, len(tags) + 1):
        if (
            end == len(tags)
            or marks[end] in ("B", "S", "U")
            or marks[end - 1] in ("E", "S", "L", "U")
            or kinds[end] != kinds[start]
        ):
            found |= {(kind, start, end)} if (kind := kinds[start]) is not None else set()
            start = end
    return found


def _chunk_counts(task: Task, pairs: Pairs) -> ArrayLike:
    sets = ((chunks(each.label), chunks(said.label)) for each, said in pairs)
    return [(2 * len(true & predicted), len(true) + len(predicted)) for true, predicted in sets]


def answer_words(text: str) -> list[str]:
    """As SQuAD 1.1 compares answers: in lower case, with no ASCII punctuation and no English articles."""
    return re.sub(r"\b(?:an?|the)\b", " ", text.lower().translate(NO_PUNCTUATION)).split()


def _word_f1(true: list[str], said: list[str]) -> float:
    return 2 * (Counter(true) & Counter(said)).total() / max(1, len(true) + len(said))


def _best_answer(compare: Callable[[list[str], list[str]], float]) -> Metric:
    def counts(task: Task, pairs: Pairs) -> ArrayLike:
        rights = ([each.choices[index] for index in each.label] if each.choices else each.label for each, _ in pairs)
        said = (answer_words(each.label) for _, each in pairs)
        return [
            (max(compare(answer_words(one), own) for one in true), 1) for true, own in zip(rights, said, strict=True)
        ]

    return Metric(("spans", "choice"), counts)


def _all_right(sums: Numbers) -> Numbers:
    return np.stack([sums[:, 0] == sums[:, 1], np.ones(len(sums))], 1)


CLASSES, NUMBERS = ("classification",), ("regression",)
METRICS = {
    "accuracy": Metric((*CLASSES, "choice", "tagging", "completion", "retrieval"), _right),
    "all_right": Metric((*CLASSES, "choice", "tagging"), _right, of_group=_all_right),
    "f1": Metric(CLASSES, _by_class, lambda sums: _class_f1(sums)[1]),
    "macro_f1": Metric(CLASSES, _by_class, _macro_f1),
    "matthews": Metric(CLASSES, _by_class, _matthews),
    "pearson": Metric(NUMBERS, lambda _, pairs: _moments(pairs, False), _correlation),
    "spearman": Metric(NUMBERS, lambda _, pairs: _moments(pairs, True), _correlation),
    "span_f1": Metric(("tagging",), _chunk_counts),
    "answer_f1": _best_answer(_word_f1),
    "exact_match": _best_answer(list.__eq__),
    "preferred": Metric(("preference",), _preferred),
    "perplexity": Metric(
        ("completion",), lambda _, pairs: [(said.loss, 1) for _, said in pairs], lambda sums: np.exp(_ratio(*sums))
    ),
}


def require_metrics(task: Task) -> None:
    if "f1" in (*task.scored_by, *task.also) and len(task.labels) > 2:
        raise UserError(f"f1 is for two labels, and {task.name} has {len(task.labels)}. Use macro_f1.")
    fitting = [name for name, metric in METRICS.items() if task.kind in metric.kinds]
    for name in (*task.scored_by, *task.also):
        if name not in fitting:
            raise UserError(f"A {task.kind} task has no metric {name}. {suggestion(name, fitting)}")


class Estimate(NamedTuple):
    value: float
    without_each: Numbers  # the value with one example, or group, left out

    @property
    def error(self) -> float:
        """Of a mean, this is the usual standard error."""
        count = len(self.without_each)
        return float(np.sqrt((count - 1) * self.without_each.var())) if count > 1 else float("nan")


def estimate(task: Task, name: str, pairs: Pairs) -> Estimate:
    metric = METRICS[name]
    counts = np.asarray(metric.counts(task, pairs), float)
    if task.group:
        groups = np.unique([each.record[task.group] for each, _ in pairs], return_inverse=True)[1]
        counts = np.stack([np.bincount(groups, column) for column in counts.T], 1)
    counts = metric.of_group(counts)
    total = counts.sum(0)
    with np.errstate(over="ignore", invalid="ignore"):
        return Estimate(float(metric.value(total)), metric.value((total - counts).T))
