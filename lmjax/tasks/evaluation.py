"""One task on one model, by whichever method suits them both."""

import dataclasses
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from lmjax.interface import UserError
from lmjax.tasks import zero_shot
from lmjax.tasks.labelling import with_head
from lmjax.tasks.metrics import Pairs, require_metrics
from lmjax.tasks.own import report_unseen, with_labels
from lmjax.tasks.results import TaskResult, task_result
from lmjax.tasks.splits import SPLIT_NAMES, Missing, Parts, Splits
from lmjax.tasks.task import Example, Prediction, Task, digest_of


class Method(NamedTuple):
    name: str
    predict: Callable[[Sequence[Example]], list[Prediction]]


def family_of(model: Any) -> str:
    """`bert`, `t5` or, for all that predict the next token, `causal`."""
    config = getattr(getattr(model, "config", None), "model", None)
    return config.family if config and not config.is_causal else "causal"


def _as_head_has_it(head: Task, task: Task, name: str) -> Task:
    """The task, with its labels in the head's order."""
    own = {label.casefold(): label for label in task.labels}
    labels = [own.get(label.casefold(), label) for label in head.labels]
    if len(labels) == len(own) and all(re.fullmatch(r"LABEL_\d+", each) for each in labels):
        labels = list(task.labels)
    is_strict = task.suite and task.kind != "tagging"  # elsewhere a label that the head lacks is reported
    is_foreign = not set(task.labels) <= set(labels) if is_strict else set(labels).isdisjoint(task.labels)
    if head.kind != task.kind or (task.name and task.labels and is_foreign):
        has = ", ".join(head.labels[:5]) or head.kind
        raise Missing(f"The head of {name} ({has}) does not fit {task.name}. Train a new one with --finetune.")
    return dataclasses.replace(task, labels=labels, scale=head.scale, answers=(), targets=())


def require_possible(family: str, task: Task, is_network: bool) -> None:
    kinds = {
        "causal": ("classification", "choice", "completion", "preference"),
        "bert": ("preference",),
        "t5": (),
    }[family]
    if not (
        task.kind in kinds or (task.is_trainable and family != "causal") or (task.kind == "retrieval" and is_network)
    ):
        needed = "BERT or T5" if task.is_trainable else "a network" if task.kind == "retrieval" else "a causal model"
        raise Missing(f"{task.name} is a {task.kind} task, which needs {needed}.")


def choose_method(
    model: Any, task: Task, shots: Sequence[Example] = (), layer: int | None = None, losses: bool = False
) -> Method:
    family = family_of(model)
    require_possible(family, task, hasattr(model, "depth"))
    if task.kind == "retrieval":
        return Method("nearest vector", lambda examples: zero_shot.by_similarity(model, examples, layer))
    if task.kind == "preference":
        name = "pseudo-likelihood" if family == "bert" else "likelihood"
        return Method(name, lambda examples: zero_shot.by_preference(model, task, examples, family == "bert"))
    if family == "causal":
        return Method(f"{len(shots)}-shot", lambda examples: zero_shot.by_likelihood(model, task, examples, shots))
    if family == "bert" and not model.task:
        raise Missing(f"{model.name} has no head for {task.name}. See lmjax finetune.")
    fitted = _as_head_has_it(model.task, task, model.name) if family == "bert" else task
    if family == "t5" and model.task and (model.task.name, model.task.kind) == (task.name, task.kind):
        fitted = dataclasses.replace(task, labels=model.task.labels, scale=model.task.scale)
    fitted = dataclasses.replace(fitted, max_length=task.max_length or (model.task and model.task.max_length))

    def predict(examples: Sequence[Example]) -> list[Prediction]:
        report_unseen(fitted, examples, fitted.labels, task.name or "The validation data")
        return with_head(model, fitted, examples, losses)

    return Method("its head" if family == "bert" else "text to text", predict)


@dataclass(frozen=True)
class Trial:
    """A task with its examples read, so that a mistake in them shows before any work."""

    task: Task
    parts: Parts
    partial: str = ""
    shots: Sequence[Example] = ()

    @classmethod
    def read(
        cls,
        task: Task,
        splits: Splits,
        split: str = "validation",
        limit: int | None = None,
        shots: int = 0,
        seed: int = 0,
    ) -> "Trial":
        if not (task.fields or task.choices) or (task.kind in ("choice", "preference")) != bool(task.choices):
            raise UserError(f"The task {task.name} needs fields and, only if it has choices, their fields.")
        whole = splits.parts(task, split)
        parts = {name: examples[:limit] for name, examples in whole.items()}
        count, size = (sum(map(len, each.values())) for each in (parts, whole))
        size = max(size, task.size * (SPLIT_NAMES.get(split, split) not in ("test", "train")))
        gaps = [f"{len(whole)} of {len(task.parts)} parts"] * (len(whole) < len(task.parts))
        gaps += [f"{count:,} of {size:,} examples"] * (count < size)
        solved: list[Example] = []
        if shots and task.kind in ("classification", "choice"):
            if split == "train" or shots > len(training := splits.training(task)):
                raise UserError(
                    f"--shots {shots} needs that many training examples of {task.name}, apart from those scored."
                )
            solved = [training[each] for each in np.random.default_rng(seed).permutation(len(training))[:shots]]
        task = with_labels(task, [*solved, *(each for examples in whole.values() for each in examples)], fewest=1)
        require_metrics(task)
        return cls(task, parts, ", ".join(gaps), solved)

    @property
    def digest(self) -> str:
        return digest_of([*self.shots, *(each for examples in self.parts.values() for each in examples)])

    def run(self, method: Method) -> tuple[TaskResult, dict[str, Pairs]]:
        def paired(examples: Sequence[Example]) -> Pairs:
            return list(zip(examples, method.predict(examples), strict=True))

        if self.task.kind == "retrieval":
            pairs = {name: paired(examples) for name, examples in self.parts.items()}
        else:  # together, so that they fill the same batches
            joined = iter(paired([each for examples in self.parts.values() for each in examples]))
            pairs = {name: [next(joined) for _ in examples] for name, examples in self.parts.items()}
        return task_result(self.task, pairs, method.name, self.partial), pairs


def mean_loss(pairs: dict[str, Pairs]) -> float | None:
    losses = [said.loss for own in pairs.values() for _, said in own if said.loss is not None]
    return fmean(losses) if losses else None
