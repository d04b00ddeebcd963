"""From a task's records to its examples. What cannot be used is counted and reported."""

import ast
import functools
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from lmjax.interface import UserError
from lmjax.tasks import layouts
from lmjax.tasks.choices import readings, settled
from lmjax.tasks.task import ROW, SLOT, Example, Record, Task
from lmjax.text.formats import normalize
from lmjax.text.records import Losses, Reading
from lmjax.text.rows import Shape, read_rows
from lmjax.text.sources import Source

TABLE_ADVICE = "Name the columns with --text-field and --label-field, or see --delimiter and --skip-rows."


class Unusable(Exception):
    """What is wrong with one record, as the rest of a sentence."""


class _NoField(Unusable):
    pass


def _text(value: Any) -> str:
    if isinstance(value, dict | list):
        raise Unusable("has a list or an object where a text should be")
    is_whole = isinstance(value, float) and value.is_integer()
    return "" if value is None or value != value else normalize(str(int(value) if is_whole else value))


def number(value: Any) -> float:
    """A decimal comma is read as a point, unless it could part thousands."""
    text = unicodedata.normalize("NFKC", _text(value)).strip()
    if grouped := re.fullmatch(r"[-+]?\d{1,3}([,. '])\d{3}(?:\1\d{3})*(?!\1)[,.]\d+", text):
        text = text.replace(grouped[1], "")
    elif re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", text):
        raise UserError(f"The comma in the label {text} may mark thousands or decimals. Write a point, or nothing.")
    try:
        if math.isfinite(found := float(text.replace(",", "."))):
            return found
    except ValueError:
        pass
    raise Unusable("has a label that is not a number")


@functools.lru_cache(maxsize=16)
def _by_case(labels: Sequence[str]) -> dict[str, str]:
    return {each.casefold(): each for each in labels} | {each: each for each in labels}


def label_name(task: Task, value: Any) -> str | None:
    """As the task spells it. A declared task's labels may be given by number."""
    text, known = _text(value).strip(), _by_case(task.labels)
    if found := known.get(text) or known.get(text.casefold()):
        return found
    if task.name and task.labels:
        index = getattr(value, "number", int(text) if re.fullmatch(r"-1|\d{1,9}", text) else None)
        if text == "-" or index == -1:  # how the suites mark an example with no label
            return None
        if index is not None and index < len(task.labels) and not any(map(str.isdecimal, task.labels)):
            return task.labels[index]
    return text or None


def _answers(value: Any, passage: Any) -> tuple[list[str] | None, int]:
    """Their texts, and about where the first begins."""
    if isinstance(value, dict):
        starts = value.get("answer_start", 0)
        value = [{"text": each, "answer_start": _listed(starts)[0]} for each in _listed(value["text"])]
    entries = [each if isinstance(each, dict) else {"text": each} for each in _listed(value)]
    texts = [text for each in entries if (text := _text(each["text"]).strip())]
    return texts or None, len(normalize(str(passage)[: int(entries[0].get("answer_start", 0))])) if texts else 0


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _words(value: Any) -> list[Any]:
    return list(value) if isinstance(value := _unquoted(value), list | tuple) else _text(value).split()


def _unquoted(value: Any) -> Any:
    """pandas saves a list in a table as Python spells it."""
    if isinstance(value, str) and re.fullmatch(r"""\[(['"].*['"]|[\d, ]+)\]""", value, re.DOTALL):
        with suppress(ValueError, SyntaxError, MemoryError, RecursionError):
            return ast.literal_eval(value) if "," in value or " " not in value else value
    return value


def wanted_fields(task: Task) -> list[str]:
    templates = " ".join([task.prompt, task.source, task.option])
    slots = [each for each in SLOT.findall(templates) if each != "choice"]
    return list(dict.fromkeys(filter(None, [*task.fields, *task.choices, task.group, task.by, *slots])))


def to_example(task: Task, stored: Mapping[str, Any], wanted: Sequence[str]) -> Example:
    by_case = {str(name).lower(): value for name, value in stored.items()} | dict(stored)
    if missing := [name for name in wanted if name not in by_case and name.lower() not in by_case]:
        raise _NoField(f"has no field {missing[0]!r}")
    raw = {name: by_case.get(name, by_case.get(name.lower())) for name in (*wanted, task.label)}
    raw |= {name: _unquoted(raw[name]) for name in task.choices if len(task.choices) == 1}
    record: Record = {name: by_case[name] for name in ("idx", "id") if isinstance(by_case.get(name), str | int | dict)}
    record |= {name: _text(value) for name in wanted if not isinstance(value := raw[name], list | tuple)}
    value = raw[task.label]
    label: Any
    choices = tuple(text for name in task.choices for each in _listed(raw[name]) if (text := _text(each).strip()))
    if task.kind == "tagging":
        words = list(map(_text, _words(raw[task.fields[0]])))
        tags = [label_name(task, each) for each in _words(value)]
        if not words or (tags and (len(tags) != len(words) or None in tags)):
            raise Unusable("does not have a tag for each word" if words else "has no words")
        return Example((words,), tags or None, (), record)
    texts = tuple(_text(raw[name]) for name in task.fields)
    if task.kind in ("choice", "preference"):
        given = [_text(each).strip() for name in task.choices for each in _listed(raw[name])]
        if len(choices) < 2 - (task.kind == "choice" and bool(task.name)) or tuple(given[: len(choices)]) != choices:
            raise Unusable("has an empty choice, or fewer than two")
        rights = [each for each in _listed(value) if _text(each).strip() and task.kind == "choice"]
        label = readings(rights, [_text(each).strip() for each in rights], choices, task.choices)  # settled by file
        label = (0,) if task.kind == "preference" else label if task.label else None
    elif task.kind == "spans":
        label, record["answer_start"] = _answers(value, raw[task.fields[1]])
    elif task.kind == "regression":
        label = number(value) if _text(value).strip() else None
    elif task.kind == "completion":
        label = _text(value) or None  # whose whitespace the model must predict too
    elif task.kind == "retrieval":
        label = texts[1]
    else:
        label = label_name(task, value)
    if not task.suite and task.kind in ("classification", "regression"):
        texts = tuple(map(str.strip, texts))
    # The suites have a few pairs with one text empty, and count them.
    if not ((any if task.suite else all)(map(str.strip, texts)) or choices):
        raise Unusable("has no text")
    return Example(texts, label, choices, record)


def renamed(row: Mapping[str, Any], renames: Mapping[str, str]) -> Record:
    names = {theirs.lower(): ours for theirs, ours in renames.items()}
    moved = {names[name.lower()]: value for name, value in row.items() if name.lower() in names} if names else {}
    return {**row, **moved}


def stored_records(task: Task, source: Source, how: Reading, losses: Losses) -> Iterator[tuple[int, Record]]:
    is_official = bool(task.suite) and source.suffix in (".tsv", ".txt") and not how.delimiter
    is_conll = task.kind == "tagging" and source.suffix != ".csv"
    shape = Shape([*task.fields, *task.choices, task.label, *task.renames], task.columns, is_official, is_conll)
    if task.columns:  # the label alone does not make a header of a row whose text is "label"
        shape = shape._replace(wanted=task.fields)
    for place, row in read_rows(source, how, shape, losses):
        row = renamed(row, task.renames)
        try:
            expand = task.expand or (layouts.squad if task.kind == "spans" else lambda record: [record])
            yield from [(place, each) for each in expand(row)]
        except (KeyError, TypeError, IndexError, AttributeError, ValueError) as error:
            losses.damaged(
                source, place, f"is not laid out as {task.name or 'SQuAD'} is ({error!r:.60}), and was skipped"
            )


def examples_of(
    task: Task, records: Iterable[tuple[int, Record]], source: object, losses: Losses
) -> Iterator[tuple[int, Example]]:
    wanted, count = wanted_fields(task), 0
    for count, (place, record) in enumerate(records, start=1):
        try:
            (example := to_example(task, record, wanted)).record.setdefault(ROW, place)
            yield place, example
        except Unusable as fault:
            if isinstance(fault, _NoField) and count == 1 and str(getattr(source, "suffix", "")) != ".jsonl":
                listed = ", ".join(f"{name:.40}" for name in list(record)[:30])
                raise UserError(f"{source} {fault}. Its fields are {listed}. {TABLE_ADVICE}") from None
            losses.damaged(source, place, f"{fault}, and was skipped")
        except (KeyError, TypeError, ValueError, IndexError):
            losses.damaged(source, place, "has answers in a form that is not known, and was skipped")
        except UserError as error:
            raise UserError(f"{source}, record {place}: {error}") from None


def read_examples(
    task: Task, sources: Sequence[Source], how: Reading, is_labelled: bool | None = None
) -> list[Example]:
    """With `is_labelled` unset, either all have labels or, as in a suite's test file, none has."""
    losses = Losses(how.strict)
    found = [
        (source, place, example)
        for source in sources
        for place, example in examples_of(task, stored_records(task, source, how, losses), source, losses)
    ]
    if task.kind == "choice" and task.label:
        labels = settled([example.label for _, _, example in found], sources[0])
        found = [(own[0], own[1], own[2]._replace(label=label)) for own, label in zip(found, labels, strict=True)]
    if is_labelled is None:
        is_labelled = any(example.label is not None for _, _, example in found)
    kept = []
    for source, place, example in found:
        if is_labelled and example.label is None:
            losses.damaged(source, place, f"has no {task.label!r}, and was skipped")
        else:
            kept.append(example)
    if not kept:
        causes = ["{file}: record {record} {fault}.".format(**each) for each in losses.entries.values()]
        names = ", ".join(map(str, sources[:3]))
        raise UserError(f"Found no examples in {names}. {f'{causes[0]} {TABLE_ADVICE}' if causes else 'It is empty.'}")
    losses.report()
    return kept
