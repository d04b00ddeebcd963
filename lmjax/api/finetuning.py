"""Fine-tuning an encoder or T5 on a task."""

import dataclasses
import math
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from lmjax.api.model import Model, model_name, require_count
from lmjax.api.networks import NetworkModel
from lmjax.api.runs import as_model, run_and_load
from lmjax.config.plugins import Plugins
from lmjax.config.schema import HeadKind, ParallelConfig
from lmjax.config.settings import Settings, as_paths, flatten, group
from lmjax.files import as_path, expanded
from lmjax.interface import UserError
from lmjax.parallel import hosts
from lmjax.parallel.devices import prepare_process
from lmjax.tasks.catalog import find_tasks
from lmjax.tasks.evaluation import Trial, choose_method, mean_loss
from lmjax.tasks.examples import read_examples
from lmjax.tasks.finetuning import Amounts, finetuning_job
from lmjax.tasks.metrics import require_metrics
from lmjax.tasks.own import hold_out, infer_task, report_overlap, with_labels
from lmjax.tasks.splits import Missing, Splits
from lmjax.tasks.task import Example, Task
from lmjax.text.reading import Paths
from lmjax.text.records import Reading, table_reading
from lmjax.text.sources import Source, find_sources, short_name
from lmjax.training.job import Job
from lmjax.training.origins import Origin


def _sources(paths: Sequence[str]) -> list[Source]:
    return [each for path in paths for each in find_sources(path)]


def _examples(
    task: Task, data: Sequence[str], valid: Sequence[str], how: Reading
) -> tuple[Task, list[Example], list[Example]]:
    """The task with its labels, and its training and validation examples."""
    checking: list[Example] = []
    if task.name and all(expanded(each).is_dir() for each in data):
        training = (splits := Splits(data, how)).training(task)
        # A task that is trained in English is watched in English.
        own = dataclasses.replace(task, parts={"en": task.parts["en"]}) if "en" in task.parts else task
        with suppress(Missing):
            checking = [] if valid else [each for part in splits.parts(own, "validation").values() for each in part]
    else:
        training = read_examples(task, _sources(data), how, True)
    task = with_labels(task, training)
    if valid:
        checking = read_examples(task, _sources(valid), how, True)
    elif not checking or checking[0].label is None:
        training, checking = hold_out(task, training)
    require_metrics(task)
    report_overlap(task, training, checking)
    return task, training, checking


def train_on(
    out: Path,
    asked: Settings,
    task: Task,
    data: Sequence[str],
    valid: Sequence[str],
    how: Reading,
    amounts: Amounts,
    plugin: Plugins,
    quiet: bool,
) -> NetworkModel:
    require_count("batch", amounts.batch, 1)
    if amounts.epochs is not None and (not 0 < amounts.epochs < math.inf or "steps" in asked):
        raise UserError("--epochs must be above 0, and takes the place of --steps.")
    if not task.is_trainable:
        raise UserError(f"{task.name} has nothing to train on. Score it with lmjax benchmark.")
    prepare_process()
    hosts.join(ParallelConfig(**group(asked, "parallel")))

    def make_job() -> Job:
        with hosts.together():
            labelled, training, checking = _examples(task, data, valid, how)
        job = finetuning_job(out, asked, labelled, training, checking, amounts, plugin)
        trial = Trial(Task.stored(job.run.data["task"], out), {"": checking})

        def probe(origin: Origin) -> dict[str, float]:
            model = as_model(origin.name, origin, "float32", job.config.parallel)
            result, pairs = trial.run(choose_method(model, trial.task, losses=True))
            return ({} if (loss := mean_loss(pairs)) is None else {"valid_loss": loss}) | result.logged()

        return dataclasses.replace(job, probe=probe)

    return run_and_load(make_job, quiet)


def finetune(
    model: Model | str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    task: str | os.PathLike[str] | Task | None = None,
    data: Paths = (),
    valid: Paths = (),
    kind: HeadKind | None = None,
    text_field: str | Sequence[str] = (),
    label_field: str | None = None,
    choice_field: str | Sequence[str] = (),
    epochs: float | None = None,
    batch: int = 32,
    max_length: int | None = None,
    dropout: float | None = None,
    encoding: str = "utf-8",
    delimiter: str | None = None,
    skip_rows: int = 0,
    strict: bool = False,
    plugin: Plugins = (),
    quiet: bool = False,
    **settings: Any,
) -> NetworkModel:
    """Train BERT or T5 on a `task` or on the labelled files `data`, or resume, and return the last checkpoint.

    With a task, `data` may be a folder in its official layout.
    `settings` are the other flags, such as `seed=1, optimizer={"learning_rate": 3e-5}`.
    """
    name, paths, how = model_name(model), as_paths(data), table_reading(encoding, delimiter, skip_rows, strict)
    fields, choices = as_paths(text_field), as_paths(choice_field)
    if task:
        if len(found := find_tasks(task)) > 1:
            raise UserError(f"{task} is a suite. Name one of its tasks, or use lmjax benchmark.")
        if kind or fields or label_field or choices:
            raise UserError("A --task names its own fields and kind. Leave those out, or leave out --task.")
        chosen = found[0]
    elif paths:
        if not (sources := _sources(paths)):
            raise UserError(f"{paths[0]} holds no file.")
        chosen = infer_task(sources[0], how, kind, fields, label_field, choices)
    else:
        raise UserError("Give a --task, or a labelled file with --data.")
    folder = as_path(out) if out else Path("runs", f"{Path(name).resolve().name}-{chosen.name or short_name(paths[0])}")
    asked = flatten({**settings, "model.dropout": dropout, "init": name, "data": paths or [chosen.name]})
    chosen = dataclasses.replace(chosen, max_length=max_length or chosen.max_length)
    return train_on(folder, asked, chosen, paths, as_paths(valid), how, Amounts(batch, epochs), plugin, quiet)
