"""The public entry points. Each command is a thin call of one of these, with the same words."""

import dataclasses
import math
import numbers
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, overload

from lmjax.config.plugins import Plugins, supply_parts
from lmjax.config.schema import Holdout, ParallelConfig, Precision
from lmjax.config.settings import Settings, as_paths, checked, flatten, gather, group
from lmjax.data.boundaries import Boundaries
from lmjax.data.holdout import split
from lmjax.decoding.filters import Filters
from lmjax.decoding.generation import Candidate, Decoder, Generation
from lmjax.evaluation.perplexity import Evaluation, evaluate
from lmjax.evaluation.sentences import Score, score_sentences
from lmjax.files import as_path
from lmjax.interface import UserError
from lmjax.models.footprint import place_for_inference
from lmjax.models.gpt import count_params, param_shapes, param_specs
from lmjax.models.stepper import GptStepper
from lmjax.parallel import hosts
from lmjax.parallel.devices import local_hardware, prepare_process
from lmjax.parallel.spread import Spread
from lmjax.runs.checkpoints import choose_checkpoint, split_name
from lmjax.runs.folder import Run, configure
from lmjax.runs.metrics import Row, read_metrics
from lmjax.text.formats import normalize
from lmjax.text.reading import Paths, read_documents
from lmjax.text.records import Reading
from lmjax.text.shards import Prepared
from lmjax.text.sources import short_name
from lmjax.text.tokenizer_files import load_tokenizer
from lmjax.training.scoring import gpt_scorer

MAX_BEAMS = 4096


def _require(name: str, value: int, low: int, high: float = math.inf) -> None:
    if not (isinstance(value, numbers.Integral) and low <= value <= high):
        wanted = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise UserError(f"--{name} must be a whole number {wanted}, not {value!r}.")


def _texts(texts: str | Sequence[str]) -> list[str]:
    return [normalize(text) for text in ([texts] if isinstance(texts, str) else texts)]


class Model:
    """One checkpoint of a run, ready to use. `load` and `train` make one."""

    def __init__(self, name: str, plugin: Plugins, precision: Precision, parallel: ParallelConfig) -> None:
        prepare_process()
        hosts.join(parallel)
        folder, which = split_name(name)
        self.run = Run.open(folder)
        self.checkpoint = choose_checkpoint(folder, which)
        self.tokenizer = load_tokenizer(folder)
        settings = self.run.settings | supply_parts(self.run.model_settings, plugin)
        self.config = configure(settings, self.tokenizer.vocab_size, precision)
        self.boundaries = Boundaries.of(self.tokenizer, self.run.text_kind)

        model = self.config.model
        self.spread = spread = Spread.of(*place_for_inference(model, parallel, local_hardware()).shape)
        with hosts.explained_failures():
            self.params = self.checkpoint.restore(
                "weights", spread.placed(param_shapes(model), param_specs(model, spread.mesh))
            )
        self.scorer = gpt_scorer(model, self.params, self.boundaries.start, spread)
        # The decoding loops branch on all rows at once, so they use the mesh even where pmap would do.
        self.stepper = GptStepper(
            self.params, dataclasses.replace(model, mesh=spread.mesh if spread.mesh.size > 1 else None)
        )
        self._decoder = Decoder(self.stepper, self.tokenizer, self.boundaries, spread.batch_shards)

    def __repr__(self) -> str:
        return f"<lmjax.Model {self.run.path}@{self.checkpoint.step}, {self.parameters:,} parameters>"

    @property
    def parameters(self) -> int:
        return count_params(self.params)

    def metrics(self) -> list[Row]:
        """The rows of the run's `metrics.jsonl`."""
        return read_metrics(self.run.path)

    @hosts.explained_failures()
    def eval(
        self,
        data: Paths,
        *,
        stride: int | None = None,
        holdout: Holdout | None = None,
        encoding: str = "utf-8",
        text_field: str = "text",
        strict: bool = False,
    ) -> Evaluation:
        """Perplexity on the files named or, with `holdout`, on the part of them that training holds out.

        Of prepared shards, the held-out documents are scored.
        """
        config, how = self.config, Reading(encoding, text_field, strict)
        paths, shards = as_paths(data), [each for each in map(Prepared.find, as_paths(data)) if each]
        for prepared in shards:
            if prepared.tokenizer.unknown_id is not None:  # others give back their text, for any model to score
                prepared.require_tokenizer(self.tokenizer, str(self.run.path))
        if not holdout or len(shards) == len(paths):
            return evaluate(self.scorer, self.tokenizer, read_documents(paths, how, "valid"), stride)
        if config.valid or config.stream or config.shuffle or checked("holdout", holdout) != config.holdout:
            used = "--valid" if config.valid else "--stream" if config.stream else f"--holdout {config.holdout}"
            used = "prepared shards" if config.shuffle else used
            raise UserError(f"This run was trained with {used}, so --holdout {holdout} would score its training text.")
        corpora = [[path] for path in paths] if config.mix else [list(paths)]
        documents = [document for each in corpora for document in split(read_documents(each, how), holdout)[1]]
        if not documents:
            raise UserError("The text is too short to hold any out. Leave out --holdout.")
        return evaluate(self.scorer, self.tokenizer, documents, stride)

    @overload
    def score(self, text: str, *, end: bool = True, per_token: bool = False) -> Score: ...  # type: ignore[overload-overlap]
    @overload
    def score(self, text: Sequence[str], *, end: bool = True, per_token: bool = False) -> list[Score]: ...
    def score(self, text: str | Sequence[str], *, end: bool = True, per_token: bool = False) -> Score | list[Score]:
        """The log-probability of a sentence, or of each in a list: after the start token, through the end token."""
        edge = self.boundaries.sentence
        scorer = dataclasses.replace(self.scorer, start_id=edge)
        with hosts.explained_failures():
            scores = score_sentences(scorer, self.tokenizer, _texts(text), edge if end else None, per_token)
        return scores[0] if isinstance(text, str) else scores

    @hosts.explained_failures()
    def predict(self, text: str, *, top: int = 10) -> list[Candidate]:
        """The likeliest tokens after `text`."""
        _require("top", top, 1)
        if not isinstance(text, str):
            raise UserError("predict takes one text at a time.")
        if "[MASK]" in text:
            raise UserError("A GPT cannot fill [MASK]: it predicts only what comes next. Give the text before the gap.")
        return self._decoder.predict(normalize(text), top)

    @hosts.explained_failures()
    def generate(
        self,
        prompt: str | Sequence[str] = "",
        *,
        max_new_tokens: int = 200,
        temperature: float = 1.0,
        top_k: int = 0,
        top_p: float = 1.0,
        min_p: float = 0.0,
        repetition_penalty: float = 1.0,
        beams: int = 1,
        length_penalty: float = 1.0,
        samples: int = 1,
        seed: int | None = None,
        on_text: Callable[[str], object] | None = None,
    ) -> list[Generation]:
        """`samples` continuations of each prompt in turn: random draws or, with `beams`, the n best.

        `on_text` is called with each new piece of a single sample as it is made.
        """
        filters = Filters(temperature, top_k, top_p, min_p, repetition_penalty).checked()
        _require("max-new-tokens", max_new_tokens, 1, 2**30)
        _require("beams", beams, 1, MAX_BEAMS)
        if not -4 <= length_penalty <= 4:
            raise UserError(f"--length-penalty must be from -4 to 4, not {length_penalty}.")
        _require("samples", samples, 1, beams if beams > 1 else math.inf)
        _require("seed", seed or 0, 0)
        prompts = _texts(prompt)
        if on_text and (beams > 1 or len(prompts) * samples > 1):
            raise UserError("on_text streams one sample of one prompt, without beams.")
        if beams == 1:
            repeated = [each for each in prompts for _ in range(samples)]
            return list(self._decoder.sample(repeated, filters, max_new_tokens, seed, on_text))
        if filters not in (Filters(), Filters(temperature=0.0)):
            raise UserError("--beams searches the model's own probabilities. Leave out the temperature and filters.")
        return list(self._decoder.search(prompts, beams, length_penalty, max_new_tokens, samples))


def load(
    model: str | os.PathLike[str],
    *,
    plugin: Plugins = (),
    precision: Precision = "float32",
    parallel: ParallelConfig | Mapping[str, Any] | None = None,
) -> Model:
    """Open `RUN` at its best checkpoint, `RUN@latest` or `RUN@STEP`. A run's plug-ins must be named in `plugin`."""
    return Model(str(model), plugin, checked("precision", precision), _parallel(flatten({"parallel": parallel})))


def _parallel(settings: Settings) -> ParallelConfig:
    return ParallelConfig(**group(settings, "parallel"))


def train(
    data: Paths | None = None,
    out: str | os.PathLike[str] | None = None,
    *,
    preset: str | None = None,
    config: str | os.PathLike[str] | None = None,
    plugin: Plugins = (),
    quiet: bool = False,
    **settings: Any,
) -> Model:
    """Train a GPT in the run folder `out`, or resume it, and return its best checkpoint.

    `settings` are the flags of `lmjax train`, such as `steps=500, model={"layers": 2}`.
    """
    # Imported here, so that loading a model does not wait for Optax.
    from lmjax.training.loop import run_job
    from lmjax.training.progress import Reporter
    from lmjax.training.setup import prepare_job

    asked = gather(preset, config, {"data": data, **settings})
    prepare_process()
    hosts.join(_parallel(asked))
    folder = as_path(out) if out else Path("runs", short_name(asked["data"][0]) if "data" in asked else "demo")
    reporter = Reporter(quiet or not hosts.is_lead())
    with hosts.explained_failures():
        job = prepare_job(folder, asked, plugin)
        run_job(job, reporter)
    parts = [part for part in flatten(job.config).values() if callable(part)]
    model = load(folder, plugin=parts, parallel=job.config.parallel)
    if not quiet:
        # This also leaves the sampler in the compile cache, so that the first `generate` starts at once.
        reporter.say(f"Sample: {model.generate(max_new_tokens=60, temperature=0.8, seed=0)[0].text!r}")
    return model
