"""From what the user asked for to a job that is ready to run, new or resumed. Nothing here writes to disk."""

import dataclasses
import logging
from pathlib import Path
from typing import Any

import jax

from lmjax.config.code_digest import code_digests
from lmjax.config.plugins import Plugins, import_parts, supply_parts, with_names
from lmjax.config.schema import ModelConfig, TrainConfig
from lmjax.config.settings import Settings, flag, flatten
from lmjax.data.boundaries import Boundaries
from lmjax.data.pairs import PairStream
from lmjax.interface import UserError
from lmjax.models.footprint import flops_per_token
from lmjax.models.networks import count_params, param_shapes
from lmjax.parallel import devices, hosts
from lmjax.runs.checkpoints import list_checkpoints
from lmjax.runs.folder import Run, configure, holds_run, masking, software_versions
from lmjax.text.marks import marks_of, with_marks
from lmjax.text.tokenizer_files import FILE_NAME, load_tokenizer, make_tokenizer
from lmjax.text.tokenizers import Tokenizer
from lmjax.training import recipe
from lmjax.training.corpora import TrainingText
from lmjax.training.job import Job
from lmjax.training.origins import Origin, SavedRun, open_origin
from lmjax.training.pair_corpora import TrainingPairs
from lmjax.training.planning import memory_warning, place

DATA_CHOICES = {"stream", "shuffle"}
READING_SETTINGS = {"data", "valid", "holdout", "encoding", "text_field", "strict"}
TEXT_SETTINGS = READING_SETTINGS | DATA_CHOICES | {"mix", "target_field"}
HOST_SETTINGS = READING_SETTINGS | {"parallel.host", "parallel.coordinator", "tokenizer", "init"}


def _is_for_one_start(key: str) -> bool:
    """Settings that follow the hardware of the moment, and so are not frozen in the record."""
    return key in ("accumulate", "model.remat", "profile") or key.startswith("parallel.")


def _inherit(asked: Settings, parent: Origin) -> Settings:
    """The model and tokenizer of what --init names."""
    own = parent.run.settings if isinstance(parent, SavedRun) else {"tokenizer": parent.tokenizer.kind}
    for key in ("tokenizer", "vocab_size"):
        if asked.get(key, own.get(key)) != own.get(key):
            raise UserError(f"--init keeps the tokenizer of {parent.name}. Leave out --tokenizer and --vocab-size.")
    kept = {key: value for key, value in parent.model_settings.items() if key not in asked}
    kept.pop("model.dropout", None)  # follows from the new data
    return kept | {"tokenizer": own["tokenizer"]}


def _require_same_shapes(parent: Origin, model: ModelConfig) -> None:
    if param_shapes(model) != param_shapes(configure(parent.model_settings, model.vocab_size, model.precision).model):
        raise UserError(f"--init {parent.name} has weights of another shape. Leave out the --model flags that differ.")


def _require_agreement(job: Job) -> None:
    """Hosts that differ would wait for each other forever or, worse, train on."""
    settings = {key: value for key, value in with_names(flatten(job.config)).items() if key not in HOST_SETTINGS}
    steps = [checkpoint.step for checkpoint in list_checkpoints(job.run.path)]
    facts = {flag(key): value for key, value in settings.items()} | {
        "the text": job.run.data["sha256"],
        "the tokenizer": job.tokenizer.fingerprint,
        "the checkpoints in --out, which must be shared storage": steps,
    }
    everyone = hosts.gathered(facts)
    if differences := [name for name in everyone[0] if any(each.get(name) != everyone[0][name] for each in everyone)]:
        raise UserError(f"The hosts differ in {', '.join(differences)}. Give them all the same command and data.")


def model_facts(config: TrainConfig, tokenizer: Tokenizer) -> dict[str, Any]:
    return {
        "parameters": count_params(param_shapes(config.model)),
        "flops_per_token": flops_per_token(config.model, config.row_tokens),
        "vocab_size": tokenizer.vocab_size,
        "tokenizer": tokenizer.fingerprint,
        "code": code_digests(flatten(config)),
    }


def environment(config: TrainConfig) -> dict[str, str]:
    return {"hardware": devices.describe_hardware(), "precision": config.model.precision, **software_versions()}


def _open_text(asked: Settings, existing: Run | None) -> TrainingText | TrainingPairs:
    earlier = {key: existing.settings[key] for key in existing.settings.keys() & DATA_CHOICES} if existing else {}
    reading = TrainConfig(**{key: value for key, value in (earlier | asked).items() if key in TEXT_SETTINGS})
    return TrainingPairs(reading, asked.get("row_length")) if reading.target_field else TrainingText(reading)


def _resumed(existing: Run, asked: Settings, digest: str) -> Run:
    existing.require_same(asked, digest)
    # Remembered, or the next start would fall back to the first --keep and delete checkpoints.
    changed = {key: asked[key] for key in asked.keys() & {"keep", "eval_every"}}
    return dataclasses.replace(existing, settings=existing.settings | changed)


def _new_tokenizer(
    text: TrainingText | TrainingPairs, settings: Settings, machine: recipe.Machine
) -> tuple[Tokenizer, Settings]:
    if isinstance(text, TrainingText) and text.prepared:
        tokenizer = text.own_tokenizer(settings.get("tokenizer"), settings.get("vocab_size"))
        return tokenizer, {"tokenizer": tokenizer.kind} | settings
    chosen = recipe.choose_tokenizer(settings, text.characters, machine)
    return make_tokenizer(chosen["tokenizer"], text.sample, chosen.get("vocab_size"), text.choices["stream"]), chosen


def _load_job(out: Path, asked: Settings, plugins: Plugins) -> Job:
    hardware = devices.local_hardware()
    machine = recipe.Machine.of(hardware)
    existing = Run.open(out) if holds_run(out) else None
    text = _open_text(asked, existing)
    has_pairs = isinstance(text, TrainingPairs)
    settings, parent = import_parts(asked, plugins) | text.choices, None
    existing = existing and _resumed(existing, asked, text.digest)
    has_started = bool(existing and list_checkpoints(out))
    if "init" in asked and not has_started:
        parent = open_origin(asked["init"], plugins)
        settings |= _inherit(asked, parent)
    if existing:
        settings |= supply_parts({key: each for key, each in existing.settings.items() if key not in settings}, plugins)

    if has_started or parent:
        tokenizer = parent.tokenizer if parent else load_tokenizer(out / FILE_NAME)
        text.require_tokenizer(tokenizer, parent.name if parent else str(out))
    else:
        tokenizer, settings = _new_tokenizer(text, settings, machine)
    family = settings.get("model.family", "transformer")
    if has_pairs and family != "t5":
        raise UserError("--target-field trains T5. Add --preset t5-tiny, or --init with a T5 model.")
    tokenizer, is_pretrained = with_marks(tokenizer, family), bool(parent) and tokenizer.kind == "published"
    boundaries = Boundaries.of(tokenizer, text.kind)
    # A published model's rows are chosen to suit the text, however long its context is.
    row = settings.get("row_length") or (0 if is_pretrained and not has_pairs else settings.get("model.context", 0))
    stream, valid, shortest = text.tokenized(tokenizer, boundaries, row)
    if isinstance(stream, PairStream):
        settings = {
            "row_length": stream.width,
            "model.context": max(128, stream.width),
            "objective": "pairs",
        } | settings

    if not existing:
        settings = recipe.choose(settings, len(stream), tokenizer.vocab_size, machine, shortest, is_pretrained)
    precision = settings.get("precision") or devices.training_precision()
    config = configure(settings, tokenizer.vocab_size, precision, marks_of(tokenizer, family))
    if isinstance(config.objective, str) and (config.objective == "pairs") != has_pairs:
        raise UserError("--objective pairs and --target-field go together.")
    if parent:
        _require_same_shapes(parent, config.model)
    config, memory = place(config, asked, hardware)
    facts = [each.facts(tokenizer, masking(config, tokenizer)) for each in valid]
    data = {"sha256": text.digest, "train_tokens": len(stream), "valid": facts}
    run = existing or Run(out, asked, {}, text.kind, data, model_facts(config, tokenizer), environment(config))
    return Job(run, config, tokenizer, boundaries, stream, valid, parent, hardware, memory)


def draft_job(out: Path, asked: Settings, plugins: Plugins) -> Job:
    """With the choices that need no timing."""
    with hosts.together():
        job = _load_job(out, asked, plugins)
    return job


def prepare_job(out: Path, asked: Settings, plugins: Plugins) -> Job:
    return settled(draft_job(out, asked, plugins))


def settled(job: Job) -> Job:
    if jax.process_count() > 1:
        _require_agreement(job)
    if hosts.is_lead() and (warning := memory_warning(job.memory, job.hardware)):
        logging.getLogger(__name__).warning(warning)
    return job if job.run.settings else _freeze(job)


def _freeze(job: Job) -> Job:
    """Make the last automatic choices, those that need the model, and put them all in the record."""
    config, asked = job.config, job.run.asked
    if config.minutes:
        config = dataclasses.replace(config, steps=job.driver.steps_in(60 * config.minutes))
    if "eval_every" not in asked and job.valid:
        interval = recipe.evaluation_interval(
            config.steps, config.tokens_per_step, sum(each.tokens for each in job.valid)
        )
        config = dataclasses.replace(config, eval_every=interval)
    frozen = {key: value for key, value in flatten(config).items() if not _is_for_one_start(key)}
    return dataclasses.replace(job, config=config, run=dataclasses.replace(job.run, settings=frozen))
