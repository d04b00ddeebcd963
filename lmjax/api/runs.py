"""Neural models: training a run, and using one of its checkpoints."""

import dataclasses
import logging
import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lmjax.api.model import Model
from lmjax.config.plugins import Plugins
from lmjax.config.schema import Holdout, ParallelConfig, Precision
from lmjax.config.settings import checked, flatten, gather, group
from lmjax.data.boundaries import Boundaries
from lmjax.data.holdout import split
from lmjax.decoding.prompts import read_prompts
from lmjax.files import as_path
from lmjax.interface import Stepper, Tokens, UserError
from lmjax.models.footprint import place_for_inference
from lmjax.models.lstm import LstmStepper
from lmjax.models.networks import count_params, param_shapes, param_specs
from lmjax.models.stepper import GptStepper
from lmjax.parallel import hosts
from lmjax.parallel.devices import local_hardware, prepare_process
from lmjax.parallel.spread import Spread
from lmjax.runs.checkpoints import choose_checkpoint, split_name
from lmjax.runs.folder import Run, configure
from lmjax.runs.metrics import Row, read_metrics
from lmjax.text.reading import Paths, read_documents
from lmjax.text.records import Reading
from lmjax.text.sources import short_name
from lmjax.text.tokenizer_files import load_tokenizer
from lmjax.training.scoring import network_scorer


class RunModel(Model):
    """One checkpoint of a run."""

    def __init__(self, name: str, plugin: Plugins, precision: Precision, parallel: ParallelConfig) -> None:
        prepare_process()
        hosts.join(parallel)
        folder, which = split_name(name)
        self.run = Run.open(folder)
        self.checkpoint = choose_checkpoint(folder, which)
        self.tokenizer = load_tokenizer(folder)
        settings = self.run.settings | self.run.with_parts(plugin)
        if warning := self.run.changed_code(plugin):
            logging.getLogger(__name__).warning(warning)
        self.config = configure(settings, self.tokenizer.vocab_size, precision)
        self.boundaries = Boundaries.of(self.tokenizer, self.run.text_kind)

        model = self.config.model
        self.spread = spread = Spread.of(*place_for_inference(model, parallel, local_hardware()).shape)
        with hosts.explained_failures():
            self.params = self.checkpoint.restore(
                "weights", spread.placed(param_shapes(model), param_specs(model, spread.mesh))
            )
        self._call(name)
        self._shards = spread.batch_shards
        self.scorer = network_scorer(model, self.params, self.boundaries.start, spread)
        self.sentence_scorer = dataclasses.replace(self.scorer, start_id=self.boundaries.sentence)

    def __repr__(self) -> str:
        return f"<lmjax.RunModel {self.run.path}@{self.checkpoint.step}, {self.parameters:,} parameters>"

    @property
    def parameters(self) -> int:
        return count_params(self.params)

    def metrics(self) -> list[Row]:
        """The rows of the run's `metrics.jsonl`."""
        return read_metrics(self.run.path)

    @property
    def stepper(self) -> Stepper:
        if self.config.model.family == "lstm":
            return LstmStepper(self.params, self.config.model)
        # The decoding loops branch on all rows at once, so they use the mesh even where pmap would do.
        mesh = self.spread.mesh if self.spread.mesh.size > 1 else None
        return GptStepper(self.params, dataclasses.replace(self.config.model, mesh=mesh))

    def next_log_probs(self, prompt: Tokens) -> NDArray[np.float64]:
        logits, _ = read_prompts(self.stepper, [np.append(np.int32(self.boundaries.start), prompt)], 0)
        exact = hosts.fetch(logits)[0].astype(np.float64)
        return np.asarray(exact - np.logaddexp.reduce(exact))

    def hidden_states(self, documents: Sequence[Tokens], stride: int | None = None) -> Sequence[NDArray[Any]]:
        """For each token, the last hidden state before it: the one that it is predicted from."""
        scorer = network_scorer(self.config.model, self.params, self.boundaries.start, self.spread, hidden=True)
        return scorer.log_probs(documents, stride)

    def from_lead(self, read: Callable[[], list[str]]) -> list[str]:
        with hosts.together():
            lines = read() if hosts.is_lead() else []
        return hosts.gathered(lines)[0]

    def _failures(self) -> AbstractContextManager[Any]:
        return hosts.explained_failures()

    def _held_out(self, paths: Sequence[str], how: Reading, holdout: Holdout) -> list[str]:
        config = self.config
        if config.valid or config.stream or config.shuffle or checked("holdout", holdout) != config.holdout:
            used = "--valid" if config.valid else "--stream" if config.stream else f"--holdout {config.holdout}"
            used = "prepared shards" if config.shuffle else used
            raise UserError(f"This run was trained with {used}, so --holdout {holdout} would score its training text.")
        corpora = [[path] for path in paths] if config.mix else [list(paths)]
        documents = [document for each in corpora for document in split(read_documents(each, how), holdout)[1]]
        if not documents:
            raise UserError("The text is too short to hold any out. Leave out --holdout.")
        return documents


def train(
    data: Paths | None = None,
    out: str | os.PathLike[str] | None = None,
    *,
    preset: str | None = None,
    config: str | os.PathLike[str] | None = None,
    plugin: Plugins = (),
    quiet: bool = False,
    **settings: Any,
) -> RunModel:
    """Train a GPT in the run folder `out`, or resume it, and return its best checkpoint.

    `settings` are the flags of `lmjax train`, such as `steps=500, model={"layers": 2}`.
    """
    # Imported here, so that loading a model does not wait for Optax.
    from lmjax.training.loop import run_job
    from lmjax.training.progress import Reporter
    from lmjax.training.setup import prepare_job

    asked = gather(preset, config, {"data": data, **settings})
    prepare_process()
    hosts.join(ParallelConfig(**group(asked, "parallel")))
    folder = as_path(out) if out else Path("runs", short_name(asked["data"][0]) if "data" in asked else "demo")
    reporter = Reporter(quiet or not hosts.is_lead())
    with hosts.explained_failures():
        job = prepare_job(folder, asked, plugin)
        run_job(job, reporter)
    parts = [part for part in flatten(job.config).values() if callable(part)]
    model = RunModel(str(folder), parts, "float32", job.config.parallel)
    if not quiet:
        # This also leaves the sampler in the compile cache, so that the first `generate` starts at once.
        reporter.say(f"Sample: {model.generate(max_new_tokens=60, temperature=0.8, seed=0)[0].text!r}")
    return model
