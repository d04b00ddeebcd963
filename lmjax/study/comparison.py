"""Variants side by side: means over seeds, paired differences, and the settings that differ. Imports no JAX."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any, Self

from scipy.special import stdtrit

from lmjax.config.settings import FIELDS, to_config
from lmjax.interface import UserError, suggestion
from lmjax.runs.folder import Run
from lmjax.study.outcomes import Outcome, Score, Variant, decisive
from lmjax.study.variants import shown

CONFIDENCE = 0.95
PREVIOUS = "previous"
NATS, BITS, TARGET_NATS = "nats a token", "bits a byte", "nats a target token"
TASK_LOSS = "the task's own units"


@dataclass(frozen=True)
class Difference:
    """A variant's loss less its baseline's, seed by seed. One pair has no interval."""

    baseline: str
    mean: float
    low: float | None
    high: float | None
    n: int

    @classmethod
    def paired(cls, baseline: str, differences: Sequence[float]) -> Self:
        mean, n = fmean(differences), len(differences)
        if n == 1:
            return cls(baseline, mean, None, None, n)
        half = float(stdtrit(n - 1, (1 + CONFIDENCE) / 2)) * stdev(differences) / math.sqrt(n)
        return cls(baseline, mean, mean - half, mean + half, n)


@dataclass(frozen=True)
class RunResult:
    seed: int
    state: str
    reason: str
    loss: float | None
    seconds: float | None  # of training steps
    folder: str | None


@dataclass(frozen=True)
class Result:
    """One variant. Its mean and standard deviation are over the `n` runs that finished."""

    name: str
    settings: dict[str, str]  # those in which any two variants differ
    parameters: int | None
    tokens: int | None  # trained on, by one run
    flops: float | None
    oov: int
    n: int
    mean: float | None
    deviation: float | None
    difference: Difference | None
    runs: list[RunResult]
    rates: Sequence[Any]
    benchmarks: dict[str, "Benchmarked"]  # by TASK/METRIC


@dataclass(frozen=True)
class Benchmarked:
    mean: float  # over seeds
    error: float | None  # of one run, from its examples
    deviation: float | None  # over seeds


def _benchmarks(variant: Variant) -> dict[str, Benchmarked]:
    found = {}
    for name in dict.fromkeys(name for each in variant.outcomes for name in each.benchmarks):
        values, errors = zip(
            *(each.benchmarks[name] for each in variant.outcomes if name in each.benchmarks), strict=True
        )
        deviation = stdev(values) if len(values) > 1 else None
        found[name] = Benchmarked(fmean(values), None if None in errors else fmean(errors), deviation)
    return found


def in_unit(score: Score, unit: str) -> float:
    return score.nll / score.tokens if unit != BITS else score.nll / math.log(2) / score.bytes


def choose_unit(variants: Sequence[Variant]) -> str:
    """Also refuses runs that were scored on different text."""
    texts = {score.text: variant.name for variant in variants for score in variant.scores.values()}
    if len(texts) > 1:
        raise UserError(
            f"{' and '.join(list(texts.values())[:2])} were validated on different text or masks, so their losses "
            "cannot be compared. Train them with one --valid, or name text that none has seen with lmjax report --data."
        )
    tokenizers = {each.run.model["tokenizer"] for each in variants if each.run}
    if any("task" in each.run.data for each in variants if each.run):
        return TASK_LOSS
    if any(not to_config(each.run.settings).model.is_causal for each in variants if each.run):
        return TARGET_NATS
    return BITS if len(tokenizers) > 1 else NATS


def _described(run: Run) -> dict[str, str]:
    """Hashes stand in where equal names hide a difference."""
    settings = decisive(run.settings)
    settings |= {key: run.asked[key] for key in ("accumulate", "model.remat") if key in run.asked}
    settings.pop("seed")
    settings.pop("eval_every")
    described = {key: shown(key, value) for key, value in settings.items()}
    described |= {"precision": run.environment["precision"], "data": shown("data", run.settings.get("data", "demo"))}
    hashes = {"data": run.data["sha256"], "tokenizer": run.model["tokenizer"], **run.model["code"]}
    return described | {f"{key}#": digest[:6] for key, digest in hashes.items()}


def _differing(variants: Sequence[Variant]) -> dict[str, dict[str, str]]:
    described = {each.name: _described(each.run) for each in variants if each.run}
    differing: dict[str, dict[str, str]] = {each.name: {} for each in variants}
    for key in FIELDS:
        pairs = {name: (each.get(key, "none"), each.get(f"{key}#", "")) for name, each in described.items()}
        if len({digest if key == "data" else (value, digest) for value, digest in pairs.values()}) > 1:
            for name, (value, digest) in pairs.items():
                # A tokenizer's hash follows from its vocabulary size and the text.
                is_ambiguous = key != "tokenizer" and any(
                    pair[0] == value and pair[1] != digest for pair in pairs.values()
                )
                differing[name][key] = f"{value} #{digest}" if is_ambiguous else value
    return differing


def _run_result(outcome: Outcome, unit: str) -> RunResult:
    loss = outcome.score and in_unit(outcome.score, unit)
    seconds = outcome.rows[-1]["seconds"] if outcome.rows else None
    return RunResult(
        outcome.seed, outcome.state, outcome.reason, loss, seconds, str(outcome.run.path) if outcome.run else None
    )


def _difference(variant: Variant, baseline: Variant, unit: str) -> Difference | None:
    own, theirs = variant.scores, baseline.scores
    if variant is baseline or not (seeds := sorted(own.keys() & theirs.keys())):
        return None
    assert variant.run and baseline.run
    # A word that was scored as <unk> cost less than spelling it would.
    if variant.run.model["tokenizer"] != baseline.run.model["tokenizer"] and (
        own[seeds[0]].oov or theirs[seeds[0]].oov
    ):
        return None
    return Difference.paired(baseline.name, [in_unit(own[seed], unit) - in_unit(theirs[seed], unit) for seed in seeds])


def compare(variants: Sequence[Variant], unit: str, baseline: str | None) -> list[Result]:
    """`baseline` is a variant's name or PREVIOUS; by default it is the first."""
    by_name = {each.name: each for each in variants}
    if baseline not in (None, PREVIOUS, *by_name):
        raise UserError(f"--baseline {baseline} is not a variant. {suggestion(str(baseline), [*by_name, PREVIOUS])}")
    settings, results = _differing(variants), []
    for index, variant in enumerate(variants):
        against = by_name.get(baseline or "") or variants[max(0, index - 1) if baseline else 0]
        losses = [in_unit(score, unit) for score in variant.scores.values()]
        runs = [each.run for each in variant.outcomes if each.run]
        tokens = (
            round(fmean(run.settings["steps"] * to_config(run.settings).tokens_per_step for run in runs))
            if runs
            else None
        )
        results.append(
            Result(
                variant.name,
                settings[variant.name],
                runs[0].model["parameters"] if runs else None,
                tokens,
                tokens and float(tokens * runs[0].model["flops_per_token"]),
                max((score.oov for score in variant.scores.values()), default=0),
                len(losses),
                fmean(losses) if losses else None,
                stdev(losses) if len(losses) > 1 else None,
                _difference(variant, against, unit),
                [_run_result(each, unit) for each in variant.outcomes],
                variant.rates,
                _benchmarks(variant),
            )
        )
    return results
