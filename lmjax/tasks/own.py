"""The task that a user's own labelled file implies."""

import dataclasses
import logging
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from lmjax.data.holdout import split_by_hash
from lmjax.interface import UserError
from lmjax.tasks.examples import TABLE_ADVICE, Unusable, number
from lmjax.tasks.metrics import PREFIX
from lmjax.tasks.task import Example, Task
from lmjax.text.records import Losses, Reading
from lmjax.text.rows import Shape, read_rows
from lmjax.text.sources import Source

USUAL_TEXTS = [
    ("question", "context"),
    ("premise", "hypothesis"),
    ("sentence1", "sentence2"),
    ("text1", "text2"),
    *((name,) for name in ("tokens", "text", "sentence", "question")),
]
USUAL_LABELS = ("label", "labels", "tags", "ner_tags", "pos_tags", "answers", "answer", "score")
NUMBERS_SHARE = 0.9
MOST_CLASSES = 10_000


def _is_measure(values: Sequence[Any]) -> bool:
    """Nearly all are numbers, and not all of those whole. The others, such as NA, are then reported."""
    given, numbers = [each for each in values if each not in (None, "")], []
    for each in given:
        with suppress(Unusable):
            numbers.append(number(each))
    if all(map(float.is_integer, numbers)):
        return False
    if len(given) / 2 <= len(numbers) < NUMBERS_SHARE * len(given):
        raise UserError(f"{len(numbers)} of {len(given)} labels are numbers. Give --kind regression or classification.")
    return len(numbers) >= NUMBERS_SHARE * len(given)


def infer_task(
    source: Source, how: Reading, kind: str | None, fields: Sequence[str], label: str | None, choices: Sequence[str]
) -> Task:
    """Whatever was not given follows from the fields' names and the labels' form."""
    wanted = [label] if label else USUAL_LABELS
    shape = Shape([*wanted, *fields], is_conll=kind == "tagging" and source.suffix != ".csv")
    rows = [row for _, row in read_rows(source, how, shape, Losses())]
    if not rows:
        raise UserError(f"Found no records in {source}. {TABLE_ADVICE}")
    if isinstance(rows[0].get("data"), list):
        return Task("", "spans", ("question", "context"), "answers")
    names = {name.lower(): name for row in rows for name in row}
    label = next((name for name in wanted if name.lower() in names), None)
    fields = fields or next((each for each in USUAL_TEXTS if names.keys() >= set(each)), ())
    if not label or not fields or not names.keys() >= {each.lower() for each in fields}:
        listed = ", ".join(f"{name:.40}" for name in list(names.values())[:30])
        raise UserError(
            f"{source} has no field for the {'text' if label else 'label'}. Its fields are {listed}. {TABLE_ADVICE}"
        )
    if label.lower() in map(str.lower, fields):
        raise UserError(f"The field {label} cannot be both a text and the label.")
    values = [row.get(names[label.lower()]) for row in rows]
    choices = choices or ["choices"] * ("choices" in names)
    if not kind:
        is_list = any(isinstance(each, list) for each in values) or (
            label.lower().endswith("tags") and "tokens" in fields
        )
        is_answer = label.lower().startswith("answer") and len(fields) == 2
        kind = "choice" if choices else "spans" if is_answer else "tagging" if is_list else None
        kind = kind or ("regression" if _is_measure(values) else "classification")
    needed = {"tagging": 1, "spans": 2}.get(kind, len(fields))
    if len(fields) != needed or (kind == "choice" and not choices):
        raise UserError(f"--kind {kind} needs {'--choice-field' if kind == 'choice' else f'{needed} of --text-field'}.")
    also = {"tagging": ["accuracy"], "classification": ["macro_f1"]}.get(kind, [])
    return Task("", kind, fields, label, choices=choices if kind == "choice" else (), also=also)  # type: ignore[arg-type]


def label_counts(task: Task, examples: Sequence[Example]) -> Counter[str]:
    if task.kind == "tagging":
        return Counter(tag for each in examples for tag in each.label or ())
    return Counter(each.label for each in examples if each.label is not None and task.kind == "classification")


def with_labels(task: Task, examples: Sequence[Example], fewest: int = 2) -> Task:
    """A task that declares no labels has those of its examples."""
    counts = label_counts(task, examples)
    if task.labels or not counts:
        return task
    if not fewest <= len(counts) <= MOST_CLASSES:
        raise UserError(
            f"The field {task.label!r} has {len(counts):,} label(s), such as {next(iter(counts))!r:.60}, and a task "
            f"needs from 2 to {MOST_CLASSES:,}. See --label-field, or --kind regression."
        )
    if alike := [
        name for name, count in Counter(re.sub(r"\.0+$", "", each.casefold()) for each in counts).items() if count > 1
    ]:
        logging.getLogger(__name__).warning(
            "Labels that differ only in case or in a final .0, as of %r, are different classes.", alike[0]
        )
    if task.kind == "tagging" and not task.metrics and not any(map(PREFIX.match, counts)):  # so there are no chunks
        task = dataclasses.replace(task, metrics=["accuracy"], also=[])
    return dataclasses.replace(task, labels=sorted(counts))


def report_unseen(task: Task, examples: Sequence[Example], known: Sequence[str], name: str) -> None:
    if unseen := {label: count for label, count in label_counts(task, examples).items() if label not in known}:
        listed = ", ".join(f"{label!r:.40} ({count})" for label, count in list(unseen.items())[:5])
        logging.getLogger(__name__).warning(
            "%s has labels that the model never learned, and so gets wrong: %s.", name, listed
        )


def _content(task: Task, example: Example) -> str:
    return repr(example.texts[1] if task.kind == "spans" else (example.texts, example.choices))


def report_overlap(task: Task, training: Sequence[Example], valid: Sequence[Example]) -> None:
    seen = {_content(task, each) for each in training}
    if shared := sum(_content(task, each) in seen for each in valid):
        logging.getLogger(__name__).warning("%d of %d validation examples are trained on too.", shared, len(valid))


def hold_out(task: Task, examples: Sequence[Example]) -> tuple[list[Example], list[Example]]:
    """A tenth, by content, so that no text, or no passage, is on both sides."""
    keys = [each.record[task.group] if task.group else _content(task, each) for each in examples]
    held = set(split_by_hash(keys)[1])
    sides = [
        [each for each, key in zip(examples, keys, strict=True) if (key in held) == side] for side in (False, True)
    ]
    if not all(sides):
        raise UserError("There are too few different examples to hold any out. Give more, or give --valid.")
    return sides[0], sides[1]
