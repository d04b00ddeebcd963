"""Tasks with no training: by a causal model's likelihood, by BERT's pseudo-likelihood, or by nearest vectors."""

from __future__ import annotations

import difflib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import log_softmax

from lmjax.tasks.encoders import ranked, right_indices
from lmjax.tasks.task import Example, Prediction, Task, fill

if TYPE_CHECKING:
    from lmjax.api.model import Model

TIE = 1e-6  # nats
RETRIEVAL_DEPTH = 2 / 3  # XTREME's choice for multilingual BERT: 8 of 12 blocks
QUERIES_AT_ONCE = 1024


def _prompt(task: Task, example: Example) -> str:
    if task.prompt:
        return fill(task.prompt, example.record)
    if task.kind != "classification":
        return " ".join(example.texts)
    return (
        "".join(f"{name}: {text}\n" for name, text in zip(task.fields, example.texts, strict=True)) + f"{task.label}:"
    )


def _answers(task: Task, example: Example) -> list[str]:
    own = [example.label] if task.kind == "completion" else example.options(task) or task.answers or task.labels
    return [f" {each}" for each in own]


def by_likelihood(model: Model, task: Task, examples: Sequence[Example], shots: Sequence[Example]) -> list[Prediction]:
    """Every example follows the same `shots`, which are then read once for many."""
    solved = "".join(f"{_prompt(task, e)}{_answers(task, e)[(right_indices(task, e) or [0])[0]]}\n\n" for e in shots)
    answers = [_answers(task, each) for each in examples]
    pairs = [
        (solved + _prompt(task, each), answer) for each, own in zip(examples, answers, strict=True) for answer in own
    ]
    found = iter(model.score_continuations(pairs, greedy=task.kind == "completion"))
    if task.kind == "completion":
        return [
            Prediction(each.label if own.is_greedy else "", loss=-own.logprob)
            for each, own in zip(examples, found, strict=True)
        ]
    return [
        ranked(
            each.choices or task.labels,
            log_softmax([next(found).logprob for _ in own]),
            right_indices(task, each),
            bool(each.choices),
        )
        for each, own in zip(examples, answers, strict=True)
    ]


def _shared_only(first: Any, second: Any) -> list[float]:
    """CrowS-Pairs' score for a masked model: of the tokens that both sentences have, given those that differ."""
    ours, theirs = ([each.token for each in score.per_token] for score in (first, second))
    blocks = difflib.SequenceMatcher(None, ours, theirs).get_matching_blocks()
    return [
        sum(each.logprob for block in blocks for each in score.per_token[block[side] :][: block.size])
        for side, score in enumerate((first, second))
    ]


def by_preference(model: Model, task: Task, examples: Sequence[Example], is_masked: bool) -> list[Prediction]:
    """Which of two whole sentences is likelier."""
    texts = [text for each in examples for text in each.choices[:2]]
    scores: Any = model.score(texts, end=False, per_token=is_masked)
    totals: Any = np.reshape([each.logprob for each in scores], (-1, 2))
    if is_masked and task.shared_only:
        totals = list(map(_shared_only, scores[::2], scores[1::2]))
    predictions = [
        ranked(each.choices, log_softmax(own), None, True) for each, own in zip(examples, totals, strict=True)
    ]
    for each, (first, second) in zip(predictions, totals, strict=True):
        if first == second or abs(first - second) < TIE:
            each.label, each.choice = "", None
    return predictions


def by_similarity(model: Any, examples: Sequence[Example], layer: int | None) -> list[Prediction]:
    """For each first text, the nearest of all the second ones, by the cosine of their mean states."""
    if layer is None and hasattr(model, "depth") and model.config.model.family != "lstm":
        layer = max(1, round(model.depth * RETRIEVAL_DEPTH))
    texts = [each.texts[side] for side in (0, 1) for each in examples]
    queries, targets = np.split(model.embed(texts, normalize=True, layer=layer), 2)
    predictions = []
    for first in range(0, len(queries), QUERIES_AT_ONCE):
        nearest = (queries[first : first + QUERIES_AT_ONCE] @ targets.T).argmax(1).tolist()
        predictions += [Prediction(examples[each].texts[1], choice=each) for each in nearest]
    return predictions
