"""Scoring a model on tasks and suites, once or as it trains."""

import dataclasses
import logging
import os
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lmjax.api.loading import load
from lmjax.api.model import Model, model_name, require_count
from lmjax.config.plugins import Plugins
from lmjax.config.schema import Serving
from lmjax.config.settings import as_paths, flatten
from lmjax.files import as_path, expanded
from lmjax.interface import UserError
from lmjax.study.tables import Table
from lmjax.tasks.catalog import SUITES, TaskNames, as_names, find_tasks, is_suite
from lmjax.tasks.evaluation import Trial, choose_method, family_of, require_possible
from lmjax.tasks.folder import claimed, save_result
from lmjax.tasks.results import Average, Scores, TaskResult, suite_average
from lmjax.tasks.splits import SPLIT_NAMES, Missing, Splits
from lmjax.tasks.task import Task
from lmjax.text.reading import Paths
from lmjax.text.records import table_reading

if TYPE_CHECKING:
    from lmjax.training.job import Job
    from lmjax.training.origins import Origin

log = logging.getLogger(__name__)

Chosen = dict[str, tuple[Task, bool]]  # each task, and whether it was named itself and so may not be skipped


@dataclasses.dataclass(frozen=True)
class Results:
    """What `lmjax.benchmark` returns. `results[name]` is a task's `TaskResult`."""

    model: str
    split: str
    tasks: list[TaskResult]
    averages: list[Average]
    skipped: dict[str, str]  # each task's reason

    def __getitem__(self, name: str) -> TaskResult:
        return {each.task: each for each in self.tasks}[name]

    def table(self) -> Table:
        def row(name: str, scores: Scores, method: str = "", gap: str = "") -> list[str]:
            figures = [
                f"{key} {each.shown(key)}" if len(scores.metrics) > 1 else key for key, each in scores.metrics.items()
            ]
            score = scores.score.shown() if scores.score else ""
            return [
                name,
                f"{scores.examples:,}",
                score,
                ", ".join(figures) or "no labels",
                method,
                gap and f"partial: {gap}",
            ]

        rows = []
        for each in self.tasks:
            rows.append(row(each.task, each, each.method, each.partial))
            rows += [row(f"{each.task}/{name}", part) for name, part in each.parts.items()]
        rows += [
            [e.suite, "", e.score.shown(), "average", "", e.partial and f"partial: {e.partial}"] for e in self.averages
        ]
        header = ["Task", "Examples", "Score", "Metrics", "Method", "Note"]
        return Table(header, rows, "In percent, but for perplexity, ± a standard error.").without_empty_columns()

    def __str__(self) -> str:
        return self.table().text()


def _chosen(names: TaskNames) -> Chosen:
    chosen: Chosen = {}
    for name in as_names(names):
        for task in find_tasks(name):
            earlier, was_named = chosen.get(task.name, (task, False))
            if earlier != task or not task.name:
                raise UserError(f"Each task needs a name of its own, and {task.name!r} is not one.")
            chosen[task.name] = task, was_named or not is_suite(name)
    if not chosen:
        raise UserError("Name the tasks or suites with --tasks.")
    return chosen


def _skipping(chosen: Chosen, prepare: Callable[[Task], Trial]) -> tuple[dict[str, Trial], dict[str, str]]:
    """Each task's trial; or, for a suite's task that cannot be run, the reason."""
    trials, skipped = {}, {}
    for name, (task, is_named) in chosen.items():
        try:
            trials[name] = prepare(task)
        except Missing as error:
            if is_named:
                raise
            skipped[name] = str(error)
            log.warning("Left out: %s", error)
    return trials, skipped


def _averages(chosen: Chosen, results: Mapping[str, TaskResult]) -> list[Average]:
    counts = Counter(task.suite for task, _ in chosen.values() if task.suite in SUITES)
    found = (suite_average(suite, SUITES[suite], results) for suite, count in counts.items() if count > 1)
    return list(filter(None, found))


def benchmark(
    model: Model | str | os.PathLike[str],
    tasks: TaskNames,
    out: str | os.PathLike[str] | None = None,
    *,
    data: Paths = (),
    split: str = "validation",
    shots: int = 0,
    limit: int | None = None,
    layer: int | None = None,
    finetune: bool | None = None,
    epochs: float | None = None,
    batch: int = 32,
    max_length: int | None = None,
    seed: int = 0,
    optimizer: Mapping[str, Any] | None = None,
    encoding: str = "utf-8",
    delimiter: str | None = None,
    skip_rows: int = 0,
    strict: bool = False,
    precision: Serving = "float32",
    plugin: Plugins = (),
    parallel: Mapping[str, Any] | None = None,
    quiet: bool = False,
) -> Results:
    """Score a model on tasks and suites, and save each example's prediction in the folder `out`.

    `data` are folders in the official layouts; by default the data comes from the hub. An encoder with no head is
    first fine-tuned on each task, as is any BERT or T5 with `finetune`.
    """
    for name, value, least in (("shots", shots, 0), ("limit", 1 if limit is None else limit, 1), ("seed", seed, 0)):
        require_count(name, value, least)
    chosen, split = _chosen(tasks), SPLIT_NAMES.get(split, split)
    how = table_reading(encoding, delimiter, skip_rows, strict)
    splits = Splits(as_paths(data), how)
    if not split.replace("_", "").replace("-", "").isalnum() or (splits.are_files and len(chosen) > 1):
        raise UserError("--split is a plain name, and a file as --data goes with one task.")
    loaded: Any = load(model, plugin=plugin, precision=precision, parallel=parallel)
    family = family_of(loaded)
    if (shots and family != "causal") or (finetune and family == "causal"):
        raise UserError("--shots is for causal models, and --finetune for BERT and T5.")
    trains = family == "bert" and not loaded.task if finetune is None else finetune
    if layer is not None:
        require_count("layer", layer, 1, getattr(loaded, "depth", 1))
    if (family == "causal" and max_length) or (not trains and (epochs or any((optimizer or {}).values()))):
        raise UserError("--max-length is for BERT and T5, and --epochs and --optimizer are for fine-tuning.")

    def prepare(task: Task) -> Trial:
        require_possible(family, task, hasattr(loaded, "depth"))
        task = dataclasses.replace(task, max_length=max_length or task.max_length)
        trial = Trial.read(task, splits, split, limit, shots, seed)
        splits.require(task, "train") if trains and task.is_trainable else choose_method(loaded, trial.task)
        return trial

    def finetuned(name: str, task: Task) -> Model:
        from lmjax.api.finetuning import train_on
        from lmjax.tasks.finetuning import Amounts

        asked = flatten({"init": model_name(loaded), "seed": seed, "optimizer": optimizer, "parallel": parallel})
        run = folder / "runs" / (name + f"-seed{seed}" * bool(seed))
        task = dataclasses.replace(task, labels=chosen[name][0].labels)
        folders = [each for each in splits.data if expanded(each).is_dir()]
        return train_on(run, asked, task, folders, (), how, Amounts(batch, epochs), plugin, quiet)

    def score(name: str, trial: Trial) -> TaskResult:
        is_trained = trains and trial.task.is_trainable
        method = choose_method(finetuned(name, trial.task) if is_trained else loaded, trial.task, trial.shots, layer)
        result, pairs = trial.run(method._replace(name="fine-tuned") if is_trained else method)
        options = {"shots": len(trial.shots), "limit": limit, "seed": seed, "length": max_length}
        options["layer"] = layer if trial.task.kind == "retrieval" else None
        words = [name, split, *(f"{key}{value}" for key, value in options.items() if value)]
        words += ["finetuned"] * is_trained + [precision] * (precision != "float32")
        saved = loaded.from_lead(lambda: save_result(folder, words, trial.digest, result, pairs))
        if not quiet:
            log.info("Saved %s", saved)
        return result

    trials, skipped = _skipping(chosen, prepare)
    if not trials:
        raise UserError(f"No task can be scored. {next(iter(skipped.values()))}")
    folder = as_path(out) if out else Path("benchmarks", Path(loaded.location or "model").name)
    with ExitStack() as held:
        loaded.from_lead(lambda: held.enter_context(claimed(folder, loaded.location, loaded.identity)))
        results = {name: score(name, trial) for name, trial in trials.items()}
    return Results(loaded.name, split, list(results.values()), _averages(chosen, results), skipped)


def with_benchmarks(job: "Job") -> "Job":
    """The job, scoring the tasks that its --benchmark names at each evaluation."""
    from lmjax.api.runs import as_model

    config = job.config
    family = "causal" if config.model.is_causal else config.model.family

    def prepare(task: Task) -> Trial:
        require_possible(family, task, True)
        if family == "bert" and task.is_trainable:
            raise Missing(f"{task.name} needs a head, which BERT does not have while it is pre-trained.")
        return Trial.read(task, Splits(config.benchmark_data, table_reading()), limit=config.benchmark_limit)

    trials = _skipping(_chosen(config.benchmark), prepare)[0].values() if config.benchmark else ()

    def probe(origin: "Origin") -> dict[str, float]:
        model = as_model(origin.name, origin, "float32", config.parallel)
        found = (trial.run(choose_method(model, trial.task))[0] for trial in trials)
        return {key: value for each in found for key, value in each.logged().items()}

    return dataclasses.replace(job, probe=probe) if trials else job
