"""A fine-tuning job for the shared training loop."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from lmjax.config.plugins import Plugins
from lmjax.config.schema import ModelConfig
from lmjax.config.settings import Settings
from lmjax.data.packed import PackedStream, encoder_batch, target_width, translation_batch
from lmjax.evaluation.packing import PACKED_WIDTH
from lmjax.interface import UserError
from lmjax.models import bert
from lmjax.runs.checkpoints import CheckpointWriter
from lmjax.tasks import encoders, text_to_text
from lmjax.tasks.own import label_counts
from lmjax.tasks.task import Example, Task, digest_of
from lmjax.training.derived import Start, parent_params
from lmjax.training.job import Job
from lmjax.training.step import State

EPOCHS, MOST_EPOCHS, FEWEST_STEPS = 3, 20, 100
MOST_EVALUATIONS = 5


class Amounts(NamedTuple):
    """What a fine-tuning counts in examples, where `train` counts rows."""

    batch: int
    epochs: float | None


@dataclass(frozen=True)
class FinetuningJob(Job):
    def first_state(self) -> State:
        """The parent's weights under a new head, which keeps whatever of an old one fits it."""
        parent, model, params = self.parent, self.config.model, parent_params(self)
        assert parent
        if model.family == "bert":
            old = params.get("task_head") or params.get("sentence_head") or {}
            key = jax.random.key(self.config.seed)
            head = nn.unbox(jax.jit(bert.task_head(model).init)(key, jnp.zeros((1, 1, model.width)))["params"])
            is_same = all(
                list((parent.task or {}).get(each, ())) == list(self.run.data["task"][each])
                for each in ("kind", "labels")
            )
            head = jax.device_get(head) | {
                name: old[name] for name in head.keys() & old.keys() if is_same or name == "pooler"
            }
            params = {name: each for name, each in params.items() if not name.endswith("_head")} | {"task_head": head}
        return self.driver.first_state(params)

    def save(self, writer: CheckpointWriter, state: State, valid_loss: float | None) -> None:
        """With no loss, so that the run means its last checkpoint: the loss rises while the accuracy still does."""
        super().save(writer, state, None)


def _learning_rate(model: ModelConfig) -> float:
    """The papers' rates at their sizes, and more for narrower models."""
    rate, width = (3e-4, 512) if model.family == "t5" else (2e-5, 768)
    return float(f"{min(2e-3, rate * (width / model.width) ** 1.5):.2g}")


def _head_settings(task: Task, family: str) -> Settings:
    if family == "t5":
        return {"objective": "pairs"}
    classes = {"regression": 1, "choice": 1, "spans": 2}.get(task.kind, len(task.labels))
    head = {"task_head": task.kind, "classes": classes, "word_head": False, "sentence_head": False}
    return {"objective": "labels"} | {f"model.{name}": value for name, value in head.items()}


def _stream(
    items: Sequence[Any], model: ModelConfig, tokens: float, rows: int | None, shards: int
) -> tuple[PackedStream, int, int]:
    """Steps of about so many `tokens`; with their rows, and the rows' width."""
    is_t5 = model.family == "t5"
    longest = max(len(each.source if is_t5 else each) for each in items)
    rows = rows or shards * math.ceil(max(tokens // max(PACKED_WIDTH, longest), tokens / model.context) / shards)
    room = min(model.context, math.ceil(tokens / rows))
    width = min(model.context, 8 * math.ceil(max(longest, room) / 8))
    if not is_t5:
        return PackedStream(items, list(map(len, items)), room, functools.partial(encoder_batch, width)), rows, width
    targets = 8 * math.ceil(target_width(items, width) / 8)
    lay_out = functools.partial(translation_batch, width, targets, model.marks.first)
    return PackedStream(items, [each.size(width, targets) for each in items], room, lay_out), rows, width


def _fitted(task: Task, examples: Sequence[Example]) -> Task:
    if unknown := label_counts(task, examples).keys() - set(task.labels):
        raise UserError(
            f"The training data has the label {min(unknown)!r:.60}, and {task.name} has only {', '.join(task.labels)}."
        )
    if task.kind != "regression":
        return task
    values = [each.label for each in examples]
    return dataclasses.replace(task, scale=(fmean(values), pstdev(values) or 1.0))


def _introduction(job: Job, task: Task, training: int, valid: int) -> str:
    batch = min(training, job.run.data["amounts"]["batch"])
    config, labels = job.config, f", labels {', '.join(task.labels[:8])}{', ...' * (len(task.labels) > 8)}"
    return (
        f"Task:   {task.name or task.kind}: {task.kind} from {', '.join(task.fields)}{labels * bool(task.labels)}\n"
        f"Data:   {training:,} training and {valid:,} validation examples\n"
        f"Recipe: {config.steps:,} steps of about {batch} examples, in {config.batch} rows of "
        f"{config.row_tokens} tokens, at a rate of {config.optimizer.learning_rate:g}\n"
        f"Run:    {job.run.path}, on {job.hardware.name}, {config.model.precision}, {job.driver.spread}"
    )


def finetuning_job(
    out: Path,
    asked: Settings,
    task: Task,
    training: Sequence[Example],
    valid: Sequence[Example],
    amounts: Amounts,
    plugins: Plugins,
) -> Job:
    task = _fitted(task, training)
    facts = {"name": "", "tokens": len(valid), "bytes": 0, "oov": 0, "sha256": digest_of(valid)}
    data = {
        "sha256": digest_of([*training, *valid]),
        "valid": [facts],
        "task": task.record(),
        "amounts": amounts._asdict(),
    }
    start = Start.open(out, asked, data, plugins)
    if (family := start.family) not in ("bert", "t5"):
        raise UserError(
            f"{asked['init']} predicts the next token, and finetune takes BERT or T5. See benchmark --shots."
        )
    recipe = _head_settings(task, family)
    model = start.model(recipe)
    frame = encoders.framing(start.marked_tokenizer, model, task.max_length)
    if not (items := (text_to_text if family == "t5" else encoders).training_items(task, frame, training)):
        raise UserError("No training example is left.")
    size = sum(len(each.source if family == "t5" else each) for each in items) / len(training)
    stream, rows, width = _stream(
        items, model, min(amounts.batch, len(training)) * size, start.fixed.get("batch"), start.shards
    )
    an_epoch = stream.rows_for(1) / rows
    epochs = amounts.epochs or min(MOST_EPOCHS, max(EPOCHS, FEWEST_STEPS / an_epoch))
    steps = start.fixed.get("steps") or math.ceil(stream.rows_for(epochs) / rows)
    recipe |= {"batch": rows, "row_length": width, "steps": steps, "optimizer.learning_rate": _learning_rate(model)}
    recipe["eval_every"] = math.ceil(steps / min(MOST_EVALUATIONS, max(1, round(steps / an_epoch))))
    job = start.job(FinetuningJob, recipe, stream)
    return dataclasses.replace(job, introduction=_introduction(job, task, len(training), len(valid)))
