"""From what the user asked for to a job that is ready to run, new or resumed. Nothing here writes to disk."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax

from lmjax.config.plugins import Plugin, import_parts, supply_parts
from lmjax.config.schema import ModelConfig, TrainConfig
from lmjax.config.settings import Settings, flatten, to_config
from lmjax.data import holdout
from lmjax.data.batches import TokenStream
from lmjax.data.boundaries import Boundaries, is_running_text
from lmjax.interface import UserError
from lmjax.models.gpt import param_shapes
from lmjax.parallel import devices
from lmjax.runs.checkpoints import Checkpoint, choose_checkpoint, list_checkpoints, split_name
from lmjax.runs.folder import Run, configure, fingerprint, holds_run, software_versions
from lmjax.text.demo import demo_text
from lmjax.text.reading import read_documents
from lmjax.text.sources import public_name
from lmjax.text.tokenizer_files import FILE_NAME, load_tokenizer, make_tokenizer
from lmjax.text.tokenizers import Tokenizer
from lmjax.training import recipe
from lmjax.training.job import Job

MIN_TRAINING_TOKENS = 64
TEXT_SETTINGS = {"data", "valid", "holdout", "encoding", "text_field"}


def _machine() -> recipe.Machine:
    if devices.on_cpu():
        per_core = 150e9 if devices.has_native_bfloat16() else 60e9
        # Small models stop gaining from more cores.
        return recipe.Machine(per_core * min(devices.cpu_cores(), 8), 180, 4096, 2**24)
    memory = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 2**33)
    return recipe.Machine(40e12 if devices.has_native_bfloat16() else 3e12, 600, 16_384, memory / 200)


def _read_text(asked: Settings) -> tuple[list[str], list[str]]:
    config = TrainConfig(**{key: asked[key] for key in asked.keys() & TEXT_SETTINGS})
    how = config.encoding, config.text_field
    documents = read_documents(config.data, *how) if config.data else [demo_text()]
    if config.valid:
        return documents, read_documents(config.valid, *how)
    return holdout.split(documents, config.holdout)


def _inherit(asked: Settings, plugins: Plugin | Sequence[Plugin]) -> tuple[Settings, Checkpoint]:
    """The model and tokenizer of the run named by --init."""
    folder, which = split_name(asked["init"])
    run = Run.open(folder)
    parent = run.settings
    for key in ("tokenizer", "vocab_size"):
        if asked.get(key, parent.get(key)) != parent.get(key):
            raise UserError(f"--init keeps the tokenizer of {folder}. Leave out --tokenizer and --vocab-size.")
    kept = {key: value for key, value in run.model_settings.items() if key not in asked}
    kept.pop("model.dropout", None)  # follows from the new data
    return supply_parts(kept, plugins) | {"tokenizer": parent["tokenizer"]}, choose_checkpoint(folder, which)


def _initial_params(parent: Checkpoint, model: ModelConfig, plugins: Plugin | Sequence[Plugin]) -> Any:
    settings = supply_parts(Run.open(parent.run).model_settings, plugins)
    shapes = param_shapes(model)
    if shapes != param_shapes(dataclasses.replace(to_config(settings).model, vocab_size=model.vocab_size)):
        raise UserError(f"--init {parent.run} has weights of another shape. Leave out the --model flags that differ.")
    return parent.restore("weights", shapes)


def _too_short(paths: Sequence[str], detail: str) -> UserError:
    return UserError(f"{', '.join(map(public_name, paths))} is too short to train on: {detail}. Give more text.")


def prepare_job(out: Path, asked: Settings, plugins: Plugin | Sequence[Plugin]) -> Job:
    existing = Run.open(out) if holds_run(out) else None
    train, valid = _read_text(asked)
    if not train or not valid:
        raise _too_short(asked.get("data", ()), "nothing is left to hold out")
    digest = fingerprint(train, valid)
    settings, parent = import_parts(asked), None
    if existing:
        existing.require_same(asked, digest)
    has_started = bool(existing and list_checkpoints(out))
    if "init" in asked and not has_started:
        inherited, parent = _inherit(asked, plugins)
        settings |= inherited
    if existing:
        frozen = {key: value for key, value in existing.settings.items() if key not in settings}
        settings |= supply_parts(frozen, plugins)
    settings = recipe.choose_tokenizer(settings, sum(map(len, train)), _machine())

    tokenizer: Tokenizer
    if has_started or parent:
        tokenizer = load_tokenizer((parent.run if parent else out) / FILE_NAME)
    else:
        tokenizer = make_tokenizer(settings["tokenizer"], train, settings.get("vocab_size"))
    running_text = is_running_text(train)
    boundaries = Boundaries.of(tokenizer, running_text)
    stream, valid_tokens = TokenStream(tokenizer.encode_documents(train), boundaries), tokenizer.encode_documents(valid)
    needed = max(MIN_TRAINING_TOKENS, settings.get("model.context", 0))
    if len(stream) < needed:
        raise _too_short(asked.get("data", ()), f"it has {len(stream)} training tokens, and this model needs {needed}")

    counts = {"train_tokens": len(stream), "valid_tokens": sum(map(len, valid_tokens))}
    if not existing:
        settings = recipe.choose(settings, len(stream), tokenizer.vocab_size, _machine())
    config = configure(settings, tokenizer, settings.get("precision") or devices.training_precision())
    environment = {"hardware": devices.describe_hardware(), "precision": config.model.precision, **software_versions()}
    run = existing or Run(out, asked, {}, running_text, {"sha256": digest, **counts}, environment)
    params = _initial_params(parent, config.model, plugins) if parent else None
    job = Job(run, config, tokenizer, boundaries, stream, valid_tokens, params)
    return job if existing else _freeze(job)


def _freeze(job: Job) -> Job:
    """Make the last automatic choices, those that need the model, and put them all in the record."""
    config, asked = job.config, job.run.asked
    if config.minutes:
        config = dataclasses.replace(config, steps=job.driver.steps_in(60 * config.minutes))
    if "eval_every" not in asked:
        interval = recipe.evaluation_interval(config.steps, config.tokens_per_step, job.run.data["valid_tokens"])
        config = dataclasses.replace(config, eval_every=interval)
    return dataclasses.replace(job, config=config, run=dataclasses.replace(job.run, settings=flatten(config)))
