"""Scores by part, by task and by suite, each with its standard error."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from lmjax.runs.metrics import BENCHMARK_PREFIX, ERROR_PREFIX
from lmjax.tasks.metrics import Estimate, Pairs, estimate
from lmjax.tasks.task import Task


@dataclass(frozen=True)
class Figure:
    """A fraction, but for perplexity."""

    value: float
    error: float

    def shown(self, metric: str = "") -> str:
        scale = 1 if metric == "perplexity" else 100
        return f"{self.value * scale:.2f}" + f" ± {self.error * scale:.2f}" * math.isfinite(self.error)


def mean_of_independent(figures: Sequence[Figure]) -> Figure:
    return Figure(fmean(each.value for each in figures), math.hypot(*(each.error for each in figures)) / len(figures))


def _mean(estimates: Sequence[Estimate], are_translations: bool) -> Figure:
    """An example is left out of all its translations at once, as its errors in them go together."""
    if are_translations and len({len(each.without_each) for each in estimates}) == 1:
        estimates = [_joint(estimates)]
    return mean_of_independent([Figure(each.value, each.error) for each in estimates])


def _joint(estimates: Sequence[Estimate]) -> Estimate:
    return Estimate(fmean(each.value for each in estimates), np.mean([each.without_each for each in estimates], 0))


@dataclass(frozen=True)
class Scores:
    examples: int
    metrics: dict[str, Figure]  # none if the examples have no labels
    score: Figure | None  # the mean of the official ones


@dataclass(frozen=True)
class TaskResult(Scores):
    """Its figures are means over its parts."""

    task: str
    method: str
    partial: str  # what is missing, if anything
    parts: dict[str, Scores]

    def logged(self) -> dict[str, float]:
        """As fields of a row of `metrics.jsonl`."""
        task = (self.task or "valid") + "-partial" * bool(self.partial)
        fields = ((f"{task}/{name}", each) for name, each in self.metrics.items())
        both = (
            pair
            for key, each in fields
            for pair in ((BENCHMARK_PREFIX + key, each.value), (ERROR_PREFIX + key, each.error))
        )
        return {key: value for key, value in both if math.isfinite(value)}


def _scores(task: Task, parts: Sequence[Pairs]) -> Scores:
    count = sum(map(len, parts))
    if any(pairs[0][0].label is None for pairs in parts):
        return Scores(count, {}, None)
    found = [{name: estimate(task, name, pairs) for name in (*task.scored_by, *task.also)} for pairs in parts]
    are_translations = task.suite == "xtreme" and task.kind in ("classification", "spans")
    score = _mean([_joint([each[name] for name in task.scored_by]) for each in found], are_translations)
    return Scores(count, {name: _mean([each[name] for each in found], are_translations) for name in found[0]}, score)


def task_result(task: Task, parts: Mapping[str, Pairs], method: str, partial: str = "") -> TaskResult:
    shown: dict[str, Any] = dict(parts)
    if task.by:
        shown = {}
        for pair in (pair for pairs in parts.values() for pair in pairs):
            shown.setdefault(pair[0].record[task.by], []).append(pair)
    own = {name: _scores(task, [pairs]) for name, pairs in sorted(shown.items()) if name}
    return TaskResult(
        **vars(_scores(task, list(parts.values()))), task=task.name, method=method, partial=partial, parts=own
    )


@dataclass(frozen=True)
class Average:
    suite: str
    score: Figure
    partial: str


def suite_average(suite: str, tasks: Sequence[Task], results: Mapping[str, TaskResult]) -> Average | None:
    """Of the tasks' scores. XTREME first averages those of one kind."""
    groups: dict[str, list[Figure]] = {}
    scored = [(task, result) for task in tasks if (result := results.get(task.name)) and result.score]
    for task, result in scored:
        groups.setdefault(task.kind if suite == "xtreme" else task.name, []).append(result.score)  # type: ignore[arg-type]
    gaps = [f"{len(scored)} of {len(tasks)} tasks"] * (len(scored) < len(tasks))
    gaps += [f"part of {', '.join(names)}"] if (names := [each.task for _, each in scored if each.partial]) else []
    means = list(map(mean_of_independent, groups.values()))
    return Average(suite, mean_of_independent(means), "; ".join(gaps)) if means else None
