"""Sweeps and reports. A report imports JAX only to sample, or to score new text."""

import dataclasses
import functools
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from lmjax.api.loading import load
from lmjax.config.plugins import Plugins, import_parts
from lmjax.config.schema import ParallelConfig
from lmjax.config.settings import as_paths, group, layered, read_toml, to_config
from lmjax.files import as_path
from lmjax.interface import UserError
from lmjax.runs.folder import masking
from lmjax.study.comparison import choose_unit, compare
from lmjax.study.curves import mean_curves
from lmjax.study.outcomes import Outcome, Score, Variant, failure_text, read_variants
from lmjax.study.reports import Report
from lmjax.study.variants import Design
from lmjax.text.reading import Paths
from lmjax.text.sources import public_name, short_name

SAMPLE_TOKENS = 200
SAMPLE_TEMPERATURE = 0.8
MOST_SAMPLES = 20


def _rescored(variant: Variant, data: Paths, plugins: Plugins, reading: dict[str, Any]) -> Variant:
    def rescore(outcome: Outcome) -> Outcome:
        if not (outcome.run and outcome.score):
            return outcome
        if warning := outcome.run.changed_code(plugins):
            raise UserError(f"{warning} Restore it, or train again.")
        model: Any = load(outcome.run.path, plugin=plugins)
        found = vars(model.eval(data, target_field=model.config.target_field, **reading))
        score = Score(
            found["nll"],
            found["tokens"],
            found.get("bytes", 0),
            found.get("oov", 0),
            masking(model.config, model.tokenizer),
        )
        return dataclasses.replace(outcome, score=score)

    return dataclasses.replace(variant, outcomes=list(map(rescore, variant.outcomes)))


def _samples(variants: Sequence[Variant], prompt: str, plugins: Plugins) -> tuple[dict[str, str], list[str]]:
    """From each variant's first finished run, all with the same draws; and why any has none."""
    samples, remarks = {}, []
    for variant in variants[:MOST_SAMPLES]:
        for run in [each.run for each in variant.outcomes if each.run and each.score][:1]:
            if not to_config(run.settings).model.is_causal:
                continue
            try:
                if warning := run.changed_code(plugins):
                    raise UserError(warning)
                model = load(run.path, plugin=plugins)
                (made,) = model.generate(prompt, max_new_tokens=SAMPLE_TOKENS, temperature=SAMPLE_TEMPERATURE, seed=0)
                samples[variant.name] = made.prompt + made.text
            except Exception as error:  # a plug-in may raise anything
                remarks.append(f"No sample of {variant.name}. {failure_text(error)}")
    return samples, remarks + [f"Only the first {MOST_SAMPLES} variants have samples."] * (len(variants) > MOST_SAMPLES)


def _remarks(variants: Sequence[Variant], data: Sequence[str]) -> Iterator[str]:
    runs = [each.run for variant in variants for each in variant.outcomes if each.run]
    for key, what in (
        ("code_sha256", "versions of lmjax's code"),
        ("jax", "versions of JAX"),
        ("hardware", "hardware"),
    ):
        if len({run.environment[key] for run in runs}) > 1:
            yield f"These runs were started on different {what}."
    owners: dict[Path, str] = {}
    for variant in variants:
        if variant.run and (first := owners.setdefault(variant.run.path, variant.name)) != variant.name:
            yield f"The settings and code of {variant.name} are those of {first}, so they share their runs."
    for key, use in (("data", "trained"), ("valid", "validated")):
        used = {os.path.realpath(path) for run in runs for path in run.settings.get(key, ())}
        yield from (
            f"These runs were {use} on {path}, so it is no test." for path in data if os.path.realpath(path) in used
        )


def _report(
    variants: Sequence[Variant], data: Paths, baseline: str | None, prompt: str | None, plugins: Plugins
) -> Report:
    unit, names = choose_unit(variants), list(map(public_name, as_paths(data)))
    results = compare(variants, unit, baseline)
    samples, remarks = ({}, []) if prompt is None else _samples(variants, prompt, plugins)
    size = max((score.bytes for variant in variants for score in variant.scores.values()), default=0)
    text = (", ".join(names) or "the validation text") + f" ({size:,} bytes)" * bool(size)
    return Report(unit, text, results, samples, [*remarks, *_remarks(variants, names)], mean_curves(variants, unit))


def report(
    runs: Paths,
    out: str | os.PathLike[str] | None = None,
    *,
    data: Paths = (),
    baseline: str | None = None,
    samples: bool = True,
    prompt: str = "",
    plugin: Plugins = (),
    encoding: str = "utf-8",
    text_field: str = "text",
) -> Report:
    """Compare sweeps and runs, on their validation text or on `data`, and write every format to the folder `out`.

    `baseline` is a variant's name, or "previous" for the row above. By default it is the first.
    """
    if not (variants := read_variants(as_paths(runs))):
        raise UserError("Name the sweep or the runs to report on.")
    if data:
        variants = [
            _rescored(each, data, plugin, {"encoding": encoding, "text_field": text_field}) for each in variants
        ]
    made = _report(variants, data, baseline, prompt if samples else None, plugin)
    if out:
        made.save(out)
    return made


def sweep(
    data: Paths | None = None,
    out: str | os.PathLike[str] | None = None,
    *,
    variants: Mapping[str, Mapping[str, Any]] | None = None,
    grid: Mapping[str, Any] | None = None,
    random: int | None = None,
    seeds: int | None = None,
    tune_rate: bool | None = None,
    tokens: float | None = None,
    flops: float | None = None,
    baseline: str | None = None,
    samples: bool = True,
    preset: str | None = None,
    config: str | os.PathLike[str] | None = None,
    plugin: Plugins = (),
    quiet: bool = False,
    **settings: Any,
) -> Report:
    """Train each variant with each of `seeds` seeds (3) in the folder `out`, and compare them. The same call resumes.

    `settings` are the base, as for `train`. `variants` maps names to changes from it. `grid` maps settings to lists of
    values, all of whose combinations are run, or `random` of them. `tokens` or `flops` is a budget in place of steps.
    """
    from lmjax.api.benchmarks import with_benchmarks
    from lmjax.parallel import hosts
    from lmjax.parallel.devices import prepare_process
    from lmjax.study.sweeps import Sweep
    from lmjax.training.progress import Reporter

    from_file = read_toml(config)
    given = {"variants": variants, "grid": grid, "random": random, "seeds": seeds, "tune_rate": tune_rate}
    budgets = {"tokens": tokens, "flops": flops} | {key: settings.get(key) for key in ("steps", "minutes")}
    design = Design.of(from_file.pop("sweep", {}), given | budgets)
    base = layered(preset, from_file, {"data": data, **settings})
    asked = {name: import_parts(each, plugin) for name, each in design.expand(base).items()}
    compare([Variant(name, []) for name in asked], "", baseline)  # a wrong name is refused before the work
    parts = [part for each in asked.values() for part in each.values() if callable(part)]
    folder = as_path(out) if out else Path("sweeps", short_name(base["data"][0]) if "data" in base else "demo")

    prepare_process()
    hosts.join(ParallelConfig(**group(base, "parallel")))
    running = Sweep(folder, design, plugin, Reporter(quiet or not hosts.is_lead(), is_brief=True), with_benchmarks)
    with running.holding_folder(), hosts.explained_failures():
        running.run(asked)
        found = read_variants([str(folder)])
        made = _report(found, (), baseline, "" if samples else None, parts)
        hosts.on_lead(functools.partial(made.save, folder))
    return made
