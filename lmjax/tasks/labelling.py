"""A fine-tuned model on new text."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

from lmjax.interface import UserError
from lmjax.tasks import encoders, text_to_text
from lmjax.tasks.catalog import TASKS
from lmjax.tasks.examples import Unusable, read_examples, renamed, to_example, wanted_fields
from lmjax.tasks.task import ROW, Example, Prediction, Task
from lmjax.text.formats import SUFFIXES
from lmjax.text.reading import read_lines
from lmjax.text.records import Reading
from lmjax.text.rows import CONLL_SUFFIXES
from lmjax.text.sources import find_sources

# For a published head, which does not say what it reads.
USUAL_FIELDS = {"spans": ("question", "context"), "tagging": ("tokens",)}


def with_head(model: Any, task: Task, examples: Sequence[Example], losses: bool = False) -> list[Prediction]:
    if model.config.model.family == "t5":
        return text_to_text.predict(model, task, examples, losses)
    return encoders.predict(model, task, examples)


def _with_fields(task: Task, count: int, named: Sequence[str] = ()) -> Task:
    if task.name in TASKS and TASKS[task.name].suite:  # its official files are read as they were in training
        own = TASKS[task.name]
        task = dataclasses.replace(task, expand=own.expand, renames=own.renames, columns=own.columns, suite=own.suite)
    if named:
        if task.fields and len(named) != len(task.fields):
            raise UserError(f"This model reads {len(task.fields)} text(s): {', '.join(task.fields)}.")
        renames = dict(zip(named, task.fields, strict=False))
        return dataclasses.replace(task, fields=task.fields or named, renames={**task.renames, **renames})
    fields = task.fields or USUAL_FIELDS.get(task.kind) or (("text",) if count < 2 else ("text1", "text2"))
    return dataclasses.replace(task, fields=fields, choices=task.choices or ["choices"] * (task.kind == "choice"))


def _example(task: Task, given: Any, number: int) -> Example:
    """A text, a tuple of the task's texts followed by any choices, or a record."""
    is_words = task.kind == "tagging" and isinstance(given, list)
    texts = [given] if isinstance(given, str | Mapping) or is_words else list(given)
    task = _with_fields(task, 1 if task.kind == "choice" else len(texts))
    task = dataclasses.replace(task, label="")
    count, record = len(task.fields), given
    if not isinstance(given, Mapping):
        if len(texts) != count if task.kind != "choice" else len(texts) < count + 2:
            then = ", and then two or more choices" * (task.kind == "choice")
            raise UserError(
                f"This model reads {count} text(s): {', '.join(task.fields)}{then}. Input {number} has {len(texts)}."
            )
        task = dataclasses.replace(task, choices=["choices"] * (task.kind == "choice"), group="", by="", prompt="")
        record = dict(zip(task.fields, texts, strict=False)) | {"choices": texts[count:]}
    elif task.expand and not given.keys() >= set(task.fields):
        try:
            record = next(iter(task.expand(dict(given))))
        except (KeyError, TypeError, IndexError, StopIteration) as error:
            raise UserError(f"Input {number} is not laid out as {task.name} is ({error!r:.60}).") from error
    try:
        return to_example(task, record, wanted_fields(dataclasses.replace(task, group="", by="", prompt="")))
    except Unusable as fault:
        raise UserError(f"Input {number} {fault}. This model reads {', '.join(wanted_fields(task))}.") from None


def file_inputs(task: Task, path: str | os.PathLike[str], how: Reading, fields: Sequence[str] = ()) -> list[Example]:
    """A table's records or, of any other file, its lines, with tabs between their texts."""
    sources = [] if (name := os.fspath(path)) == "-" else find_sources(name)
    if sources and all(each.suffix in (*SUFFIXES, *CONLL_SUFFIXES) or each.shard is not None for each in sources):
        return read_examples(dataclasses.replace(_with_fields(task, 1, fields), label=""), sources, how, False)
    is_single = len(task.fields) == 1 and task.kind != "choice"
    lines = enumerate(read_lines(name, how), start=1)
    return [_example(task, line if is_single else tuple(line.split("\t")), number) for number, line in lines]


def label_inputs(
    model: Any, task: Task, inputs: Any, top: int, how: Reading, fields: Sequence[str] = ()
) -> list[Prediction]:
    if is_file := isinstance(inputs, str | os.PathLike):
        examples = file_inputs(task, inputs, how, fields)
    else:
        renames = _with_fields(task, 1, fields).renames if fields else {}
        inputs = (renamed(each, renames) if isinstance(each, Mapping) else each for each in inputs)
        examples = [_example(task, each, number) for number, each in enumerate(inputs, start=1)]
    predictions = with_head(model, task, examples) if examples else []
    for number, (each, example) in enumerate(zip(predictions, examples, strict=True), start=1):
        each.row, each.id = example.record.get(ROW, number) if is_file else None, example.record.get("id")
        each.candidates, each.loss = each.candidates and each.candidates[:top], None
        each.texts = None if each.words else list(example.texts)
    return predictions
