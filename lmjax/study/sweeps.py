"""Running a sweep. All its runs share one process, and so those that differ in seed or rate share a compiled step."""

import hashlib
import json
import math
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from lmjax.config.plugins import Plugins
from lmjax.config.settings import Settings, flatten
from lmjax.evaluation.searching import downhill
from lmjax.files import holds_record, locked, read_record, write_record
from lmjax.interface import UserError
from lmjax.parallel import hosts
from lmjax.runs.checkpoints import list_checkpoints
from lmjax.runs.folder import divergence, holds_run
from lmjax.study.outcomes import SWEEP_NAME, SWEEP_VERSION, Outcome, decisive, failure_text, read_outcome
from lmjax.study.variants import AMOUNTS, Design
from lmjax.training.job import Job
from lmjax.training.loop import Diverged, interruption, run_job
from lmjax.training.progress import Reporter
from lmjax.training.setup import draft_job, prepare_job

RATE = "optimizer.learning_rate"
RUNS_NAME = "runs"
# What the hardware would choose anew for each variant, so that more than one thing changed at a time.
SHARED = ("tokenizer", "vocab_size", "model.layers", "model.width", "model.context", "row_length", "batch", "steps")
NOMINAL_STEPS = 1000  # until a budget in other units has been turned into steps


def _digest(*facts: Any) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:12]


class _Planned:
    """A variant with every choice made. It keeps no text, as a sweep may have many variants."""

    def __init__(self, job: Job) -> None:
        self.settings = job.run.asked | job.run.settings
        self.valid_text = sorted(each["sha256"] for each in job.run.data["valid"])
        # These change only the time taken, and that is what a sweep over them is for.
        self._placement = {key: value for key, value in job.run.asked.items() if key in ("accumulate", "model.remat")}
        parent = job.parent and job.parent.identity
        self._contents = job.run.data["sha256"], job.run.model["tokenizer"], job.run.model["code"], parent

    def identity(self, seed: int, rate: float) -> str:
        """The same for runs that would give the same result."""
        return _digest(decisive(self.settings) | {"seed": seed, RATE: rate}, self._placement, self._contents)


class Sweep:
    """Every host makes the same calls. The lead alone writes."""

    def __init__(
        self, out: Path, design: Design, plugins: Plugins, reporter: Reporter, equip: Callable[[Job], Job]
    ) -> None:
        """`equip` gives a job what it scores beside its validation text."""
        self._equip = equip
        self._out, self._design, self._plugins, self._reporter = out, design, plugins, reporter
        self._chosen: dict[str, Any] = {}  # by hardware or by the clock, and kept so that a resumed sweep is the same
        self._variants: dict[str, Any] = {}

    @contextmanager
    def holding_folder(self) -> Iterator[None]:
        with ExitStack() as held:
            with hosts.together():
                is_resumed = holds_record(self._out, SWEEP_NAME, "sweep")
            hosts.on_lead(lambda: held.enter_context(locked(self._out)))
            if is_resumed:
                with read_record(self._out / SWEEP_NAME, "sweep", SWEEP_VERSION) as record:
                    self._chosen = dict(record["chosen"])
            yield

    def _save(self) -> None:
        fields = {"variants": self._variants, "chosen": self._chosen}
        hosts.on_lead(lambda: write_record(self._out / SWEEP_NAME, "sweep", SWEEP_VERSION, fields))

    @contextmanager
    def _job(self, asked: Settings, make: Any = prepare_job) -> Iterator[Job]:
        """A job to ask about, not to run."""
        settings = {key: value for key, value in asked.items() if key not in AMOUNTS}
        job = make(self._out / RUNS_NAME / "draft", settings, self._plugins)
        with closing(job.stream):
            yield job

    def _shared(self, baseline: Settings) -> Settings:
        with self._job(baseline, draft_job) as job:
            chosen = {key: value for key, value in flatten(job.config).items() if key in SHARED and key not in baseline}
            asked = decisive(job.run.asked) | {"seed": 0}
            return self._chosen.setdefault(_digest(asked, job.run.data["sha256"]), chosen)

    def _steps(self, asked: Settings) -> int:
        """What the variant's budget buys. Minutes are timed once, so that all its seeds take as many steps."""
        minutes = asked.get("minutes")
        nominal = {key: value for key, value in asked.items() if key != "minutes"} | {"steps": NOMINAL_STEPS}
        with self._job(nominal) as job:
            if not minutes:
                tokens = asked.get("tokens") or asked["flops"] / job.run.model["flops_per_token"]
                return max(1, round(tokens / job.config.tokens_per_step))
            if (key := _digest(minutes, _Planned(job).identity(0, 0))) not in self._chosen:
                self._chosen[key] = job.driver.steps_in(60 * minutes)
            return int(self._chosen[key])

    def _plan(self, asked: Settings, shared: Settings) -> _Planned:
        inherited = {key: value for key, value in shared.items() if key != "vocab_size" or "tokenizer" not in asked}
        if "init" in asked:  # which brings its own tokenizer and sizes
            inherited = {key: value for key, value in shared.items() if key in ("batch", "steps")}
        settings = inherited | asked
        if budgets := asked.keys() & {"minutes", *AMOUNTS}:
            steps = self._steps(settings)
            settings = {key: value for key, value in settings.items() if key not in budgets} | {"steps": steps}
        with self._job(settings) as job:
            return _Planned(job)

    def _folder(self, name: str, planned: _Planned, seed: int, rate: float) -> Path:
        """Found by its hash, so that a renamed variant, or two that are the same, train once."""
        identity, runs = planned.identity(seed, rate), self._out / RUNS_NAME
        existing = [each.name for each in runs.iterdir() if each.name.endswith(identity)] if runs.exists() else []
        words = re.findall(r"[A-Za-z0-9]+(?:\.[0-9]+)?", name)
        fresh = "-".join([*"-".join(words)[:48].split(), f"seed{seed}", identity])
        return runs / hosts.gathered(min(existing, default=fresh))[0]

    def _train(self, folder: Path, settings: Settings, label: str) -> Outcome:
        saved = list_checkpoints(folder) if holds_run(folder) else []
        is_over = bool(saved and saved[-1].step >= settings["steps"]) or bool(divergence(folder))
        if not hosts.gathered(is_over)[0]:
            self._reporter.say(f"Training {label}.")
            try:
                if number := run_job(self._equip(prepare_job(folder, settings, self._plugins)), self._reporter):
                    raise interruption(number)
            except Diverged as error:
                self._reporter.say(error.summary)
        return read_outcome(folder)

    def _attempt(self, name: str, planned: _Planned, entry: dict[str, Any], rate: float) -> Outcome:
        seed = entry["seed"]
        folder = self._folder(name, planned, seed, rate)
        entry |= {"folder": f"{RUNS_NAME}/{folder.name}", "error": None}
        self._save()
        try:
            with hosts.explained_failures():
                label = f"{name}, seed {seed}" + f", rate {rate:g}" * self._design.tune_rate
                return self._train(folder, planned.settings | {"seed": seed, RATE: rate}, label)
        except Exception as error:  # a plug-in may raise anything
            entry["error"] = self._failure(name, error)
            self._save()
            return Outcome(seed, "failed")

    def _failure(self, name: str, error: Exception) -> str:
        message = failure_text(error)
        self._reporter.say(f"{name} failed: {message}")
        return message

    def _tuned_rate(self, name: str, planned: _Planned) -> float:
        record = self._variants[name]

        def loss(rate: float) -> float:
            outcome = self._attempt(name, planned, record["runs"][0], rate)
            found = outcome.score and outcome.score.nll / outcome.score.tokens
            record["rates"].append([rate, found])
            # A failure is not the rate's doing, so the search ends there.
            return found or (math.inf if outcome.state == "diverged" else math.nan)

        self._chosen[key := planned.identity(record["runs"][0]["seed"], -1)] = downhill(
            loss, planned.settings[RATE], 2.0
        )
        return float(self._chosen[key])

    def _list_earlier_runs(self, name: str, planned: _Planned) -> None:
        """So that a report on an interrupted sweep has them."""
        runs = self._variants[name]["runs"]
        tuned = (
            self._chosen.get(planned.identity(runs[0]["seed"], -1))
            if self._design.tune_rate
            else planned.settings[RATE]
        )
        if tuned is None:
            return
        for entry in runs:
            entry["folder"] = f"{RUNS_NAME}/{self._folder(name, planned, entry['seed'], tuned).name}"

    def run(self, variants: dict[str, Settings]) -> None:
        first_seed = next(iter(variants.values())).get("seed", 0)
        seeds = range(first_seed, first_seed + self._design.seeds)
        plans: dict[str, _Planned] = {}
        shared: Settings | None = None
        for name, asked in variants.items():
            runs: list[Any] = [{"seed": seed, "folder": None, "error": None} for seed in seeds]
            self._variants[name] = {"runs": runs, "rates": []}
            try:
                shared = self._shared(asked) if shared is None else shared
                plans[name] = self._plan(asked, shared)
                if plans[name].valid_text != next(iter(plans.values())).valid_text:
                    raise UserError("Its validation text is not the baseline's. Give all the variants one --valid.")
                self._list_earlier_runs(name, plans[name])
            except UserError as error:
                raise UserError(f"Variant {name}: {error}") from error
            except Exception as error:
                message = self._failure(name, error)
                self._variants[name]["runs"] = [entry | {"error": message} for entry in runs]
        self._reporter.say(
            f"{len(variants)} variant(s) x {len(seeds)} seed(s), in {self._out}. Finished runs are reused."
        )
        for name, planned in plans.items():
            rate = self._tuned_rate(name, planned) if self._design.tune_rate else planned.settings[RATE]
            for entry in self._variants[name]["runs"]:
                self._attempt(name, planned, entry, rate)
        self._save()
