"""Scoring a model on tasks and suites, once or as it trains."""

import dataclasses
import functools
import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lmjax.api.loading import load
from lmjax.api.model import Model, model_name, require_count
from lmjax.config.plugins import Plugins
from lmjax.config.schema import Serving
from lmjax.config.settings import as_paths, flatten
from lmjax.files import as_path, holds_record, json_line, locked, read_record, write_record, write_whole
from lmjax.interface import UserError
from lmjax.study.tables import Table
from lmjax.tasks.catalog import SUITES, TaskNames, as_names, find_tasks, is_suite
from lmjax.tasks.evaluation import Trial, choose_method, family_of, require_possible
from lmjax.tasks.metrics import Pairs
from lmjax.tasks.results import Average, Scores, TaskResult, suite_average
from lmjax.tasks.splits import SPLIT_NAMES, Missing, Splits
from lmjax.tasks.task import Task
from lmjax.text.reading import Paths
from lmjax.text.records import table_reading

if TYPE_CHECKING:
    from lmjax.training.job import Job
    from lmjax.training.origins import Origin

log = logging.getLogger(__name__)

RECORD_NAME, FORMAT_VERSION = "benchmark.json", 1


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


def _chosen(names: TaskNames) -> dict[str, tuple[Task, bool]]:
    """Each task, and whether it was named itself and so may not be skipped."""
    chosen: dict[str, tuple[Task, bool]] = {}
    for name in as_names(names):
        for task in find_tasks(name):
            earlier, was_named = chosen.get(task.name, (task, False))
            if earlier != task or not task.name:
                raise UserError(f"Each task needs a name of its own, and {task.name!r} is not one.")
            chosen[task.name] = task, was_named or not is_suite(name)
    if not chosen:
        raise UserError("Name the tasks or suites with --tasks.")
    return chosen


def _prediction_lines(pairs: Mapping[str, Pairs]) -> bytes:
    def line(part: str, index: int, example: Any, said: Any) -> str:
        own = {name: example.record[name] for name in ("idx", "id") if name in example.record}
        asked = {"texts": example.texts} | ({"choices": example.choices} if example.choices else {})
        return json_line({"part": part, "index": index, **own, **asked, "reference": example.label, **said.record()})

    return "".join(line(part, index, *pair) for part, own in pairs.items() for index, pair in enumerate(own)).encode()


def _claim(folder: Path, model: Model, held: ExitStack) -> None:
    """A folder holds one model's results, so that another's cannot overwrite them."""
    if holds_record(folder, RECORD_NAME, "benchmark"):
        with read_record(folder / RECORD_NAME, "benchmark", FORMAT_VERSION) as record:
            if (record["model"], record["identity"]) != (model.location, model.identity):
                when = " as it was before" * (record["model"] == model.location)
                raise UserError(f"{folder} holds the results of {record['model']}{when}. Choose a new --out.")
    held.enter_context(locked(folder))
    write_record(
        folder / RECORD_NAME, "benchmark", FORMAT_VERSION, {"model": model.location, "identity": model.identity}
    )


def _save(folder: Path, words: Sequence[str], digest: str, result: TaskResult, pairs: Mapping[str, Pairs]) -> str:
    """Results on other examples keep their files."""
    stem = ".".join(words)
    if (earlier := folder / f"{stem}.json").exists() and digest.encode() not in earlier.read_bytes():
        stem += f".{digest[:8]}"
    write_whole(folder / f"{stem}.jsonl", _prediction_lines(pairs))
    write_whole(folder / f"{stem}.json", json_line(vars(result) | {"examples_sha256": digest}).encode())
    return f"{folder / stem}.jsonl"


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
    chosen, how, split = (
        _chosen(tasks),
        table_reading(encoding, delimiter, skip_rows, strict),
        SPLIT_NAMES.get(split, split),
    )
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
    trials, skipped = {}, {}
    for name, (task, is_named) in chosen.items():
        try:
            require_possible(family, task, hasattr(loaded, "depth"))
            task = dataclasses.replace(task, max_length=max_length or task.max_length)
            trial = Trial.read(task, splits, split, limit, shots, seed)
            splits.require(task, "train") if trains and task.is_trainable else choose_method(loaded, trial.task)
            trials[name] = trial
        except Missing as error:
            if is_named:
                raise
            skipped[name] = str(error)
            log.warning("Left out: %s", error)
    if not trials:
        raise UserError(f"No task can be scored. {next(iter(skipped.values()))}")

    folder = as_path(out) if out else Path("benchmarks", Path(loaded.location or "model").name)
    results: dict[str, TaskResult] = {}
    with ExitStack() as held:
        loaded.from_lead(lambda: _claim(folder, loaded, held))
        for name, trial in trials.items():
            scored, is_trained = loaded, trains and trial.task.is_trainable
            if is_trained:
                from lmjax.api.finetuning import train_on
                from lmjax.tasks.finetuning import Amounts

                asked = flatten(
                    {"init": model_name(loaded), "seed": seed, "optimizer": optimizer, "parallel": parallel}
                )
                run = folder / "runs" / (name + f"-seed{seed}" * bool(seed))
                task = dataclasses.replace(trial.task, labels=chosen[name][0].labels)
                folders = [each for each in splits.data if Path(each).expanduser().is_dir()]
                scored = train_on(run, asked, task, folders, (), how, Amounts(batch, epochs), plugin, quiet)
            method = choose_method(scored, trial.task, trial.shots, layer)
            results[name], pairs = trial.run(method._replace(name="fine-tuned") if is_trained else method)
            options = {"shots": len(trial.shots), "limit": limit, "seed": seed, "length": max_length}
            options["layer"] = layer if trial.task.kind == "retrieval" else None
            words = [name, split, *(f"{key}{value}" for key, value in options.items() if value)]
            words += ["finetuned"] * is_trained + [precision] * (precision != "float32")
            saved = loaded.from_lead(functools.partial(_save, folder, words, trial.digest, results[name], pairs))
            if not quiet:
                log.info("Saved %s", saved)
    suites = dict.fromkeys(task.suite for task, is_named in chosen.values() if task.suite in SUITES)
    counted = [each for each in suites if sum(task.suite == each for task, _ in chosen.values()) > 1]
    averages = [average for each in counted if (average := suite_average(each, SUITES[each], results))]
    return Results(loaded.name, split, list(results.values()), averages, skipped)


def with_benchmarks(job: "Job") -> "Job":
    """The job, scoring the tasks that its --benchmark names at each evaluation."""
    from lmjax.api.runs import as_model

    config, trials = job.config, []
    family = "causal" if config.model.is_causal else config.model.family
    for task, is_named in _chosen(config.benchmark).values() if config.benchmark else ():
        try:
            require_possible(family, task, True)
            if family == "bert" and task.is_trainable:
                raise Missing(f"{task.name} needs a head, which BERT does not have while it is pre-trained.")
            trials.append(
                Trial.read(task, Splits(config.benchmark_data, table_reading()), limit=config.benchmark_limit)
            )
        except Missing as error:
            if is_named:
                raise
            log.warning("Left out: %s", error)

    def probe(origin: "Origin") -> dict[str, float]:
        model = as_model(origin.name, origin, "float32", config.parallel)
        found = (trial.run(choose_method(model, trial.task))[0] for trial in trials)
        return {key: value for each in found for key, value in each.logged().items()}

    return dataclasses.replace(job, probe=probe) if trials else job
