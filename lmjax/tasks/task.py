"""A task as a declaration, its examples, and what a model says of one."""

import dataclasses
import hashlib
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self, TypeAlias, get_args

from lmjax.config.schema import HeadKind
from lmjax.interface import Candidate, UserError, suggestion

Kind: TypeAlias = Literal[HeadKind, "completion", "preference", "retrieval"]
Record: TypeAlias = dict[str, Any]

METRICS_BY_KIND = {
    "classification": ("accuracy",),
    "regression": ("pearson", "spearman"),
    "choice": ("accuracy",),
    "tagging": ("span_f1",),
    "spans": ("answer_f1", "exact_match"),
    "completion": ("accuracy",),
    "preference": ("preferred",),
    "retrieval": ("accuracy",),
}
SLOT = re.compile(r"\{([^{}]+)\}")
ROW = "#row"  # the key of an example's place in its file
UNSTORED = ("files", "hub", "parts", "size", "columns", "renames", "expand", "suite")


def fill(template: str, values: Mapping[str, Any]) -> str:
    """Only names in braces are replaced, once: neither a text nor a stranger's run can reach any further."""
    return SLOT.sub(lambda slot: str(values.get(slot[1], slot[0])), template)


def _is_like(value: Any, name: str, default: Any) -> bool:
    if isinstance(value, Mapping):
        return name in ("files", "hub", "parts", "renames") and all(isinstance(each, str) for each in value.values())
    if isinstance(value, list | tuple):
        return isinstance(default, tuple) or name == "parts"
    is_number = isinstance(default, int | float) or name == "max_length"
    return (
        isinstance(value, int | type(default or 0.0))
        if is_number
        else isinstance(value, str) and name not in ("renames", "parts", "scale")
    )


@dataclass(frozen=True)
class Task:
    """See docs/tasks.md. Templates name a record's fields in braces."""

    name: str
    kind: Kind = "classification"
    fields: Sequence[str] = ()  # the one or two texts that an encoder reads
    label: str = "label"
    labels: Sequence[str] = ()  # in the order in which files number them; the second of two is the positive one
    choices: Sequence[str] = ()  # the fields that hold them, or the one that holds their list
    option: str = "{choice}"  # a choice as an encoder or a causal model reads it
    metrics: Sequence[str] = ()  # whose mean is the task's score
    also: Sequence[str] = ()  # metrics shown beside those
    group: str = ""  # a field: examples that share it stand or fall together
    shared_only: bool = False  # BERT judges a pair of sentences by the tokens that both have
    by: str = ""  # a field: its values are scored apart

    prompt: str = ""  # for causal models
    answers: Sequence[str] = ()  # what follows it, for each label
    source: str = ""  # for T5
    targets: Sequence[str] = ()  # what T5 writes, for each label or choice
    step: float = 0.0  # to which T5's numbers are rounded

    files: Mapping[str, str] = field(default_factory=dict)  # by split; "*" for any other. With {split} and {part}
    hub: Mapping[str, str] = field(default_factory=dict)  # the same, as NAME:CONFIG:SPLIT
    parts: Mapping[str, str] = field(default_factory=dict)  # languages or subsets, each with its {alias}
    size: int = 0  # examples in the whole validation set, so that less of it is called partial
    columns: Sequence[str] = ()  # of files with no header
    renames: Mapping[str, str] = field(default_factory=dict)  # from a file's field to the task's
    expand: Callable[[Record], Iterable[Record]] | None = None  # from a stored record to its examples' records
    suite: str = ""

    # Set by fine-tuning.
    scale: tuple[float, float] = (0.0, 1.0)  # a regression head's numbers are in these units: a mean and a deviation
    max_length: int | None = None

    def __post_init__(self) -> None:
        if self.kind not in METRICS_BY_KIND:
            raise UserError(f"Unknown kind of task {self.kind!r}. {suggestion(str(self.kind), METRICS_BY_KIND)}")
        for name in ("fields", "labels", "choices", "metrics", "also", "answers", "targets", "columns"):
            value = getattr(self, name)
            object.__setattr__(self, name, tuple(map(str, [value] if isinstance(value, str) else value)))
        for name in ("files", "hub"):
            if isinstance(value := getattr(self, name), str):
                object.__setattr__(self, name, {"*": value})
        if not isinstance(self.parts, Mapping):
            object.__setattr__(self, "parts", {each: each for each in self.parts})
        if not re.fullmatch(r"([\w+][\w.+-]*)?", self.name):
            raise UserError(f"The task name {self.name!r} goes into file names. Use letters, digits, - and _.")
        if self.fields and len(self.fields) != {"spans": 2, "retrieval": 2, "tagging": 1}.get(
            self.kind, len(self.fields)
        ):
            raise UserError(
                f"A {self.kind} task reads {'one text' if self.kind == 'tagging' else 'two texts'}. See its fields."
            )
        if len(self.fields) > 2 and self.kind != "choice":
            raise UserError(f"A task reads one or two texts, not {', '.join(self.fields)}.")
        if self.labels and any(len(each) not in (0, len(self.labels)) for each in (self.answers, self.targets)):
            raise UserError(f"The task {self.name} needs as many answers, or targets, as labels.")

    @property
    def is_trainable(self) -> bool:
        return self.kind in get_args(HeadKind)

    @property
    def scored_by(self) -> Sequence[str]:
        return self.metrics or METRICS_BY_KIND[self.kind]

    def record(self) -> Record:
        return {name: value for name, value in vars(self).items() if name not in UNSTORED}

    @classmethod
    def stored(cls, record: Mapping[str, Any], origin: object) -> Self:
        known = {each.name for each in dataclasses.fields(cls)} - {"expand"}
        if unknown := sorted(record.keys() - known):
            raise UserError(f"{origin}: a task has no key {unknown[0]}. {suggestion(unknown[0], known)}")
        for each in dataclasses.fields(cls):
            if (value := record.get(each.name)) is not None and not _is_like(value, each.name, each.default):
                raise UserError(f"{origin}: the task's {each.name} has the wrong type, {type(value).__name__}.")
        try:
            return cls(**record)
        except (TypeError, ValueError) as error:
            raise UserError(f"{origin}: a key of the task is missing, or has the wrong type ({error}).") from error


class Example(NamedTuple):
    """By kind, `label` is a name, a number, the right choices' indices, tags, or the right answers. None if unknown."""

    texts: tuple[Any, ...]  # in tagging, one list of words
    label: Any
    choices: tuple[str, ...]
    record: Record

    def options(self, task: Task) -> list[str]:
        return [fill(task.option, self.record | {"choice": each}) for each in self.choices]


def digest_of(examples: Iterable[Example]) -> str:
    return hashlib.sha256(json.dumps([each[:3] for each in examples]).encode()).hexdigest()


@dataclass
class Prediction:
    label: Any  # a name, a number, the choice's text, a tag for each word, or the answer
    candidates: list[Candidate] | None = None  # labels or choices, likeliest first
    choice: int | None = None  # its index
    words: list[str] | None = None  # that were tagged
    texts: list[str] | None = None  # that were read, in any other task
    row: int | None = None  # in a file, from 1, without its header and its blank lines
    id: Any = None  # from a field of that name
    loss: float | None = None  # nats of the right label; for an encoder's regression, the scaled error squared

    def record(self) -> Record:
        return {name: value for name, value in vars(self).items() if value is not None}
