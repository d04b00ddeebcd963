"""Tasks on T5. Labels and choices are ranked by likelihood; numbers, tags and answers are generated."""

from __future__ import annotations

import logging
import math
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import log_softmax

from lmjax.data.packed import Translation
from lmjax.interface import Tokens, UserError
from lmjax.tasks.encoders import Frame, frame_of, ranked, report_cut, right_indices
from lmjax.tasks.task import SLOT, Example, Prediction, Task, fill
from lmjax.text.marks import MASK_TEXT

if TYPE_CHECKING:
    from lmjax.api.denoisers import T5Model

WORDS_AT_ONCE = 24  # in tagging
NEW_TOKENS = {"regression": 16, "spans": 128, "tagging": 1024}


def source_template(task: Task) -> str:
    """By default as in T5's own training: the task's name, then the fields in the order of their names."""
    if task.kind == "spans" and not task.source:
        return f"question: {{{task.fields[0]}}} context: {{{task.fields[1]}}}"
    names = sorted([*task.fields, *["choices"] * (task.kind == "choice")])
    return task.source or " ".join([task.name, *(f"{name.lower()}: {{{name}}}" for name in names)]).strip()


def _sources(task: Task, frame: Frame, examples: Sequence[Example]) -> list[str]:
    template = source_template(task)
    slots = SLOT.findall(template)
    records = [
        each.record | {"choices": ", ".join(each.choices)} | dict(zip(task.fields, each.texts, strict=False))
        for each in examples
    ]
    # A gap's mark in the user's text is text.
    records = [
        {name: str(each.get(name, "")).replace(MASK_TEXT, MASK_TEXT.lower()) for name in slots} for each in records
    ]
    waiting, cut = range(len(records)), 0
    while True:
        lengths = map(len, frame.tokenizer.encode_each([fill(template, records[index]) for index in waiting]))
        over = {index: length for index, length in zip(waiting, lengths, strict=True) if length >= frame.limit}
        if not over:
            break
        waiting, cut = list(over), max(cut, len(over))  # type: ignore[assignment]
        for index, length in over.items():
            name, text = max(records[index].items(), key=lambda pair: len(pair[1]), default=("", ""))
            if not text:
                raise UserError(f"The prompt of {task.name or 'this task'} alone is over {frame.limit} tokens.")
            excess = math.ceil(len(fill(template, records[index])) * (1 - (frame.limit - 1) / length))
            records[index][name] = text[: max(len(text) // 2, len(text) - excess)]
    report_cut(cut, len(records), frame.limit)
    return [fill(template, each) for each in records]


def _pieces(task: Task, frame: Frame, example: Example) -> list[Example]:
    """A sentence to tag in parts whose tags fit the output; any other example whole."""
    if task.kind != "tagging":
        return [example]
    words = [" ".join(word.replace("|", "/").split()) for word in example.texts[0]]
    spare = max(map(len, frame.encoded([f" = {each} |" for each in task.labels]).values()))
    starts, size = [0], 0
    for place, ids in enumerate(frame.tokenizer.encode_each([f" {word}" for word in words])):
        size += len(ids) + spare
        if place > starts[-1] and (size >= frame.limit or place - starts[-1] == WORDS_AT_ONCE):
            starts, size = [*starts, place], len(ids) + spare
    parts = map(slice, starts, [*starts[1:], None])
    return [
        Example((" | ".join(words[each]),), example.label and example.label[each], (), example.record) for each in parts
    ]


def _target(task: Task, example: Example) -> str:
    if task.kind == "tagging":
        return " | ".join(
            f"{word} = {tag}" for word, tag in zip(example.texts[0].split(" | "), example.label, strict=True)
        )
    if task.kind == "regression":
        value = round(example.label / task.step) * task.step if task.step else float(f"{example.label:.3g}")
        return f"{value:.1f}" if round(value, 1) == round(value, 9) else f"{value:g}"
    if task.kind == "spans":
        return str(example.label[0])
    return _options(task, example)[(right_indices(task, example) or [0])[0]]


def _options(task: Task, example: Example) -> Sequence[str]:
    return task.targets or example.choices or task.labels


def _translations(frame: Frame, sources: Sequence[str], targets: Sequence[Sequence[str]]) -> list[Translation]:
    ids = frame.encoded([*sources, *(text for each in targets for text in each)])

    def closed(text: str) -> Tokens:
        return np.append(ids[text][: frame.limit - 1], np.int32(frame.marks.last))

    return [Translation(closed(source), list(map(closed, own))) for source, own in zip(sources, targets, strict=True)]


def _require_distinct(task: Task, frame: Frame) -> None:
    names = task.targets or task.labels
    if len({each.tobytes() for each in frame.encoded(names).values()}) < len(names):
        raise UserError("This model's tokenizer cannot tell some of the labels apart. Rename them in plain letters.")


def training_items(task: Task, frame: Frame, examples: Sequence[Example]) -> list[Translation]:
    _require_distinct(task, frame)
    pieces = [piece for each in examples for piece in _pieces(task, frame, each)]
    return _translations(frame, _sources(task, frame, pieces), [[_target(task, each)] for each in pieces])


def _parsed(task: Task, frame: Frame, example: Example, said: Sequence[tuple[Example, str]]) -> Prediction | None:
    """None if the text is not of the form asked for."""
    if task.kind == "spans":
        return Prediction(said[0][1].strip())
    if task.kind == "regression":
        with suppress(ValueError):
            return Prediction(value) if math.isfinite(value := float(said[0][1])) else None
        return None
    spelled = {frame.tokenizer.decode(ids.tolist()).strip(): name for name, ids in frame.encoded(task.labels).items()}
    tags = []
    for piece, text in said:
        own = [spelled.get(each.rpartition("=")[2].strip(), "") for each in text.split("|")]
        count = piece.texts[0].count(" | ") + 1
        tags += [*own, *[""] * count][:count]
    return Prediction(tags, words=example.texts[0])


def _generated(model: T5Model, task: Task, frame: Frame, examples: Sequence[Example], losses: bool) -> list[Prediction]:
    groups = [_pieces(task, frame, each) for each in examples]
    pieces = [piece for group in groups for piece in group]
    sources = _sources(task, frame, pieces)
    made = model.generate(list(dict.fromkeys(sources)), max_new_tokens=min(NEW_TOKENS[task.kind], frame.limit))
    said = iter(zip(pieces, map({each.prompt: each.text for each in made}.__getitem__, sources), strict=True))
    parsed = [
        _parsed(task, frame, each, [next(said) for _ in group]) for each, group in zip(examples, groups, strict=True)
    ]
    if unread := sum(each is None or (task.kind == "tagging" and "" in each.label) for each in parsed):
        taken = "an empty tag" if task.kind == "tagging" else f"{task.scale[0]:g}"
        logging.getLogger(__name__).warning(
            "%d of %d answers are not of the form asked for, and count as %s.", unread, len(parsed), taken
        )
    predictions = [each or Prediction(task.scale[0]) for each in parsed]
    if losses:
        found = iter(model.after_sources(_translations(frame, sources, [[_target(task, each)] for each in pieces])))
        for each, group in zip(predictions, groups, strict=True):
            each.loss = -float(np.concatenate([next(found)[0] for _ in group])[:, 0].mean())
    return predictions


def predict(model: T5Model, task: Task, examples: Sequence[Example], losses: bool = False) -> list[Prediction]:
    frame = frame_of(model, task.max_length)
    _require_distinct(task, frame)
    if task.kind in NEW_TOKENS:
        return _generated(model, task, frame, examples, losses)
    items = _translations(frame, _sources(task, frame, examples), [_options(task, each) for each in examples])
    return [
        ranked(
            each.choices or task.labels,
            log_softmax([one[:, 0].sum() for one in own]),
            right_indices(task, each),
            bool(each.choices),
        )
        for each, own in zip(examples, model.after_sources(items), strict=True)
    ]
