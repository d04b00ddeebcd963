"""What came of each run, read from run and sweep folders alone. Imports no JAX."""

import json
import math
import os
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, NamedTuple

from lmjax.config.plugins import with_names
from lmjax.config.settings import FIELDS, Settings
from lmjax.files import as_path, read_record, require_like
from lmjax.interface import UserError
from lmjax.runs.folder import RECORD_NAME, Run, divergence
from lmjax.runs.metrics import BENCHMARK_PREFIX, ERROR_PREFIX, Row, read_metrics

SWEEP_NAME = "sweep.json"
SWEEP_VERSION = 1
WORSE_THAN_UNTRAINED = 1.05

State = Literal["finished", "diverged", "failed", "unfinished"]


class Score(NamedTuple):
    """A run's loss on a text, with what is needed to compare it."""

    nll: float
    tokens: int
    bytes: int
    oov: int
    text: str  # a hash


@dataclass(frozen=True)
class Outcome:
    seed: int
    state: State
    reason: str = ""
    run: Run | None = None
    rows: Sequence[Row] = field(default=(), repr=False)
    score: Score | None = None  # of a finished run's best checkpoint
    benchmarks: dict[str, tuple[float, float | None]] = field(default_factory=dict)  # there, with standard errors


@dataclass(frozen=True)
class Variant:
    """Runs that differ only in their seed."""

    name: str
    outcomes: list[Outcome]
    rates: Sequence[Any] = ()  # each that tuning tried, with its validation loss

    @property
    def run(self) -> Run | None:
        return next((each.run for each in self.outcomes if each.run), None)

    @property
    def scores(self) -> dict[int, Score]:
        return {each.seed: each.score for each in self.outcomes if each.score}


def failure_text(error: Exception) -> str:
    if isinstance(error, UserError):
        return str(error)
    frame, cause = traceback.extract_tb(error.__traceback__)[-1], str(error).partition("\n")[0]
    return f"{type(error).__name__}: {cause:.300} ({Path(frame.filename).name}, line {frame.lineno})"


def validation_score(run: Run, row: Row) -> Score:
    """Over all the held-out text, whatever a mixture's weights are."""
    parts = run.data["valid"]
    losses = [row[f"valid_loss/{each['name']}" if len(parts) > 1 else "valid_loss"] for each in parts]
    nll = sum(loss * each["tokens"] for loss, each in zip(losses, parts, strict=True))
    tokens, size, oov = (sum(each[name] for each in parts) for name in ("tokens", "bytes", "oov"))
    return Score(nll, tokens, size, oov, " ".join(sorted(each["sha256"] for each in parts)))


def read_outcome(path: Path) -> Outcome:
    run, rows = Run.open(path), read_metrics(path)
    seed, steps = run.settings["seed"], run.settings["steps"]
    if symptom := divergence(path):
        return Outcome(seed, "diverged", symptom, run, rows)
    if not rows or rows[-1]["step"] < steps:
        return Outcome(seed, "unfinished", f"at step {rows[-1]['step'] if rows else 0:,} of {steps:,}", run, rows)
    # Training goes on through a blow-up that stays finite, in case it recovers.
    last = fmean(row["loss"] for row in rows[-max(1, len(rows) // 10) :])
    if last > WORSE_THAN_UNTRAINED * max(rows[0]["loss"], math.log(run.model["vocab_size"])):
        return Outcome(seed, "diverged", f"it ended at a loss of {last:.3g}, worse than untrained", run, rows)
    evaluated = [row for row in rows if "valid_loss" in row]
    if not evaluated:
        return Outcome(seed, "failed", "it has no validation loss", run, rows)
    best = evaluated[-1] if "task" in run.data else min(evaluated, key=lambda row: row["valid_loss"])
    figures = {
        name: (value, best.get(ERROR_PREFIX + name))
        for key, value in best.items()
        if (name := key.removeprefix(BENCHMARK_PREFIX)) != key
    }
    return Outcome(seed, "finished", "", run, rows, validation_score(run, best), figures)


def decisive(settings: Settings) -> Settings:
    """The settings that bear on a run's result. Its text is compared by content instead."""
    kept = ("precision", "eval_every")
    return {
        key: value
        for key, value in with_names(settings).items()
        if not FIELDS[key].metadata["may_change"] or key in kept
    }


def _recipe(run: Run) -> str:
    # With --minutes, the steps and the evaluations follow the clock.
    ignored = {"seed", *(("steps", "eval_every") if "minutes" in run.settings else ())}
    settings = {key: value for key, value in decisive(run.settings).items() if key not in ignored}
    return json.dumps([settings, run.data["sha256"], run.model], sort_keys=True)


def _swept(folder: Path) -> list[Variant]:
    def outcome(entry: dict[str, Any]) -> Outcome:
        require_like(entry, {"seed": int})
        if entry["error"]:
            return Outcome(entry["seed"], "failed", str(entry["error"]))
        if entry["folder"] and (folder / entry["folder"] / RECORD_NAME).exists():
            return read_outcome(folder / entry["folder"])
        return Outcome(entry["seed"], "unfinished", "not started")

    def variant(name: str, entry: dict[str, Any]) -> Variant:
        rates = [(float(rate), None if loss is None else float(loss)) for rate, loss in entry["rates"]]
        return Variant(name, list(map(outcome, entry["runs"])), rates)

    with read_record(folder / SWEEP_NAME, "sweep", SWEEP_VERSION) as record:
        return [variant(*each) for each in record["variants"].items()]


def _run_folders(path: Path) -> list[Path]:
    if (path / RECORD_NAME).exists() or not path.is_dir():
        return [path]
    return sorted(each for each in path.iterdir() if (each / RECORD_NAME).exists()) or [path]


def read_variants(paths: Sequence[str]) -> list[Variant]:
    """A sweep has its own variants. Other runs with one recipe are the seeds of a variant, named after the first."""
    found: list[tuple[Path, Variant]] = []
    by_recipe: dict[str, list[Variant]] = {}
    seen: set[str] = set()

    def is_new(path: Path) -> bool:
        place = os.path.realpath(path)
        return place not in seen and not seen.add(place)  # type: ignore[func-returns-value]

    for given in map(as_path, paths):
        if (given / SWEEP_NAME).exists():
            found += [(given / each.name, each) for each in _swept(given)] if is_new(given) else []
            continue
        for path in filter(is_new, _run_folders(given)):
            outcome = read_outcome(path)
            assert outcome.run
            alike = by_recipe.setdefault(_recipe(outcome.run), [])
            variant = next((each for each in alike if all(o.seed != outcome.seed for o in each.outcomes)), None)
            if not variant:
                alike.append(variant := Variant(Path(os.path.abspath(path)).name, []))  # noqa: PTH100 (keeps a link's name)
                found.append((path, variant))
            variant.outcomes.append(outcome)
    names = [variant.name for _, variant in found]
    return [
        Variant(str(path), each.outcomes, each.rates) if names.count(each.name) > 1 else each for path, each in found
    ]
