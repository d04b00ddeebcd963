"""Tasks on an encoder: examples as items with targets, and its head's logits as predictions."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax

from lmjax.data.packed import IS_SCORED, OPENS, TARGET
from lmjax.evaluation.encoding import central_spans
from lmjax.interface import Candidate, Tokens, UserError
from lmjax.tasks.task import Example, Prediction, Task
from lmjax.text.alignment import token_spans
from lmjax.text.marks import Marks
from lmjax.text.tokenizers import Tokenizer

if TYPE_CHECKING:
    from lmjax.api.denoisers import BertModel

log = logging.getLogger(__name__)

Logits = NDArray[np.float64]

LONGEST_ANSWER = 30  # tokens of a published tokenizer; lmjax's own may be characters
STARTS, ENDS = 1, 2  # bits of a span's target


class Frame(NamedTuple):
    """What turns text into a model's input."""

    tokenizer: Tokenizer
    marks: Marks
    limit: int  # tokens in one text or pair, marks included
    context: int

    def encoded(self, texts: Sequence[str]) -> dict[str, Tokens]:
        distinct = list(dict.fromkeys(texts))
        return dict(zip(distinct, self.tokenizer.encode_each(distinct), strict=True))


def report_cut(cut: int, count: int, limit: int) -> None:
    if cut:
        log.warning(
            "%d of %d examples are over %d tokens: the longest text's end is cut. See --max-length.", cut, count, limit
        )


def ranked(names: Sequence[str], log_probs: Logits, right: Sequence[int] | None, is_choice: bool) -> Prediction:
    order = np.argsort(-log_probs, kind="stable").tolist()
    candidates = [Candidate(names[each], float(np.exp(log_probs[each]))) for each in order]
    loss = -float(np.logaddexp.reduce(log_probs[list(right)])) if right else None
    return Prediction(names[order[0]], candidates, order[0] if is_choice else None, loss=loss)


def right_indices(task: Task, example: Example) -> Sequence[int] | None:
    return (
        example.label
        if example.choices
        else [task.labels.index(example.label)]
        if example.label in task.labels
        else None
    )


def _item(framed: Tokens) -> Tokens:
    item = np.pad(framed, [(0, 0), (0, TARGET - 1)])
    item[0, OPENS] = 1
    return item


class _Texts:
    """Classification and regression, which read a whole text or pair at its first token."""

    def __init__(self, task: Task, frame: Frame, examples: Sequence[Example]) -> None:
        self.task, self.frame, self.examples = task, frame, examples
        self.items = self._items()  # of each example

    def _framed(self, groups: Sequence[Sequence[Sequence[str]]], limit: int) -> list[list[Tokens]]:
        """Each example's texts or pairs. As in transformers, the longer of two gives way first."""
        marks, ids = self.frame.marks, self.frame.encoded([text for group in groups for each in group for text in each])
        made: list[list[Tokens]] = []
        cut = set()
        for number, group in enumerate(groups):
            made.append([])
            for texts in group:
                parts, room = [ids[each] for each in texts], limit - 2 - len(marks.between) * (len(texts) - 1)
                if sum(map(len, parts)) > room:
                    cut.add(number)
                    short = int(len(parts) == 2 and len(parts[1]) < len(parts[0]))
                    kept = min(len(parts[short]), room // len(parts))
                    parts = [each[: kept if place == short else room - kept] for place, each in enumerate(parts)]
                made[-1].append(_item(marks.framed(*parts)))
                made[-1][-1][0, IS_SCORED] = 1
        report_cut(len(cut), len(groups), limit)
        return made

    def _items(self) -> list[list[Tokens]]:
        return self._framed([[each.texts] for each in self.examples], self.frame.limit)

    def training(self) -> Iterator[Tokens]:
        mean, deviation = self.task.scale
        for example, (item,) in zip(self.examples, self.items, strict=True):
            if self.task.kind == "regression":
                item[0, TARGET] = np.float32((example.label - mean) / deviation).view(np.int32)
            else:
                item[0, TARGET] = self.task.labels.index(example.label)
            yield item

    def predict(self, number: int, logits: Sequence[Logits]) -> Prediction:
        example, first = self.examples[number], logits[0][0]
        if self.task.kind == "classification":
            return ranked(self.task.labels, log_softmax(first), right_indices(self.task, example), False)
        mean, deviation = self.task.scale
        value = float(first[0]) * deviation + mean
        return Prediction(value, loss=None if example.label is None else ((value - example.label) / deviation) ** 2)


class _Choices(_Texts):
    def _items(self) -> list[list[Tokens]]:
        groups = [[(" ".join(each.texts), option) for option in each.options(self.task)] for each in self.examples]
        return self._framed(groups, min(self.frame.limit, self.frame.context // 2))

    def training(self) -> Iterator[Tokens]:
        """A right choice and the wrong ones, in as many items as it takes for each to fit a row."""
        for example, items in zip(self.examples, self.items, strict=True):
            rights = [items[index] for index in example.label]
            wrongs = [item for index, item in enumerate(items) if index not in example.label]
            count = self.frame.context // max(map(len, items)) - 1
            for first, right in zip(range(0, len(wrongs), count), itertools.cycle(rights)):
                joined = np.concatenate([right, *wrongs[first : first + count]])
                joined[0, TARGET] = 1
                yield joined

    def predict(self, number: int, logits: Sequence[Logits]) -> Prediction:
        example = self.examples[number]
        return ranked(example.choices, log_softmax([each[0, 0] for each in logits]), example.label, True)


class _Tags(_Texts):
    """A word is tagged at its first token. A long sentence is read in windows."""

    def _items(self) -> list[list[Tokens]]:
        marks, ids = self.frame.marks, self.frame.encoded([f" {w}" for each in self.examples for w in each.texts[0]])
        made: list[list[Tokens]] = []
        unspelled = np.array(marks.masks[:1], np.int32)
        for example in self.examples:
            words = [each if len(each := ids[f" {word}"]) else unspelled for word in example.texts[0]]
            tokens, lengths = np.concatenate(words), np.array(list(map(len, words)))
            is_first = np.zeros(len(tokens), bool)
            is_first[lengths.cumsum() - lengths] = True
            made.append([])
            for span in central_spans(len(tokens), self.frame.limit - 2):
                made[-1].append(item := _item(marks.framed(tokens[span.seen])))
                item[1:-1][span.own, IS_SCORED] = is_first[span.kept]
        return made

    def training(self) -> Iterator[Tokens]:
        index = {name: place for place, name in enumerate(self.task.labels)}
        for example, items in zip(self.examples, self.items, strict=True):
            tags = iter(example.label)
            for item in items:
                places = np.flatnonzero(item[:, IS_SCORED])
                item[places, TARGET] = [index[next(tags)] for _ in places]
                yield item

    def predict(self, number: int, logits: Sequence[Logits]) -> Prediction:
        example, labels = self.examples[number], self.task.labels
        kept = [each[item[:, IS_SCORED] > 0] for each, item in zip(logits, self.items[number], strict=True)]
        log_probs = log_softmax(np.concatenate(kept), 1)
        known = [
            row[labels.index(tag)] for row, tag in zip(log_probs, example.label or (), strict=False) if tag in labels
        ]
        loss = -float(np.mean(known)) if known else None
        return Prediction([labels[each] for each in log_probs.argmax(1)], words=example.texts[0], loss=loss)


class _Spans(_Texts):
    """A long passage is read in overlapping windows. One without the answer points at its first token."""

    def _items(self) -> list[list[Tokens]]:
        tokenizer, marks, limit, _ = self.frame
        ids = self.frame.encoded([text for each in self.examples for text in each.texts])
        self._spans = {text: token_spans(tokenizer, text, ids[text]) for text in {e.texts[1] for e in self.examples}}
        self._windows: list[list[tuple[int, slice]]] = []  # where each item's passage begins, and its tokens
        made, most = [], (limit - 4) // 2
        for example in self.examples:
            question, passage = ids[example.texts[0]][:most], ids[example.texts[1]]
            before = 1 + len(question) + len(marks.between)
            seen = [each.seen for each in central_spans(len(passage), limit - before - 1)] or [slice(0, 0)]
            self._windows.append([(before, each) for each in seen])
            made.append([_item(marks.framed(question, passage[each])) for each in seen])
            for item in made[-1]:
                item[0, IS_SCORED] = item[before:-1, IS_SCORED] = 1
        report_cut(sum(len(ids[each.texts[0]]) > most for each in self.examples), len(made), limit)
        return made

    def _targets(self, number: int) -> list[tuple[int, int]] | None:
        """The answer's first and last place in each item. None if the passage does not have it."""
        example = self.examples[number]
        passage, answer, near = example.texts[1], (example.label or [""])[0], example.record["answer_start"]
        found = [at for at in (passage.find(answer, near), passage.rfind(answer, 0, near + len(answer))) if at >= 0]
        if not (answer and found):
            return None
        start, spans = min(found, key=lambda at: abs(at - near)), self._spans[passage]
        inside = np.flatnonzero((spans[:, 1] > np.maximum(start, spans[:, 0])) & (spans[:, 0] < start + len(answer)))
        if not len(inside):
            return None
        first, last = inside[[0, -1]].tolist()
        return [
            (first - seen.start + before, last - seen.start + before)
            if seen.start <= first <= last < seen.stop
            else (0, 0)
            for before, seen in self._windows[number]
        ]

    def training(self) -> Iterator[Tokens]:
        targets = list(map(self._targets, range(len(self.examples))))
        if lost := sum(each is None or set(each) == {(0, 0)} for each in targets):
            log.warning(
                "%d of %d answers are not in their passage, or in no one window, and are left out.", lost, len(targets)
            )
        for items, places in zip(self.items, targets, strict=True):
            for item, (first, last) in zip(items, places, strict=True) if places and set(places) != {(0, 0)} else ():
                item[first, TARGET] |= STARTS
                item[last, TARGET] |= ENDS
                yield item

    def predict(self, number: int, logits: Sequence[Logits]) -> Prediction:
        passage, best, losses = self.examples[number].texts[1], (-np.inf, 0, 0), []
        longest = LONGEST_ANSWER * (5 if self.frame.tokenizer.kind in ("char", "byte") else 1)
        for each, (before, seen) in zip(logits, self._windows[number], strict=True):
            (starts, ends), spans = each[before:-1].T, self._spans[passage][seen]
            sums = starts[:, None] + ends
            sums[~(np.tri(len(sums), k=longest - 1, dtype=bool) & ~np.tri(len(sums), k=-1, dtype=bool))] = -np.inf
            if sums.size:
                first, last = np.unravel_index(sums.argmax(), sums.shape)
                best = max(best, (sums[first, last], spans[first, 0], spans[last, 1]))
        for each, item, places in zip(logits, self.items[number], self._targets(number) or (), strict=False):
            losses.append(-log_softmax(np.where(item[:, IS_SCORED, None], each, -np.inf), 0)[places, (0, 1)].mean())
        return Prediction(passage[best[1] : best[2]].strip(), loss=float(np.mean(losses)) if losses else None)


KINDS: dict[str, type[_Texts]] = {"choice": _Choices, "tagging": _Tags, "spans": _Spans}


def frame_of(model: Any, max_length: int | None) -> Frame:
    return framing(model.tokenizer, model.config.model, max_length)


def framing(tokenizer: Tokenizer, config: Any, max_length: int | None) -> Frame:
    if max_length is not None and not 16 <= max_length <= config.context:
        raise UserError(f"--max-length must be from 16 to the model's context, {config.context}.")
    return Frame(tokenizer, config.marks, max_length or config.context, config.context)


def training_items(task: Task, frame: Frame, examples: Sequence[Example]) -> list[Tokens]:
    return list(KINDS.get(task.kind, _Texts)(task, frame, examples).training())


def predict(model: BertModel, task: Task, examples: Sequence[Example]) -> list[Prediction]:
    """`task` has its labels in the order of the model's head."""
    reader = KINDS.get(task.kind, _Texts)(task, frame_of(model, task.max_length), examples)
    logits = iter(model.task_logits([item[:, :OPENS] for items in reader.items for item in items]))
    return [reader.predict(number, [next(logits) for _ in items]) for number, items in enumerate(reader.items)]
