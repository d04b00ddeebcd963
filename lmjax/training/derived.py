"""A run that starts from another model's weights and brings its own stream: fine-tuning, and captions."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

from lmjax.config.plugins import Plugins, import_parts, supply_parts
from lmjax.config.schema import ModelConfig, TrainConfig
from lmjax.config.settings import Settings, flag
from lmjax.data.batches import Stream
from lmjax.data.boundaries import Boundaries
from lmjax.interface import UserError
from lmjax.models.networks import param_shapes, param_specs
from lmjax.parallel import devices
from lmjax.runs.checkpoints import list_checkpoints
from lmjax.runs.folder import Run, configure, holds_run
from lmjax.text.marks import marks_of, with_marks
from lmjax.text.tokenizer_files import FILE_NAME, load_tokenizer
from lmjax.text.tokenizers import Tokenizer
from lmjax.training.job import Job
from lmjax.training.origins import Origin, open_origin
from lmjax.training.planning import place
from lmjax.training.setup import environment, model_facts, settled

J = TypeVar("J", bound=Job)

RECIPE = {"optimizer.name": "adamw", "optimizer.beta2": 0.999, "optimizer.weight_decay": 0.01, "model.dropout": 0.1}
RECIPE |= {"optimizer.warmup": 0.06, "optimizer.decay": 0.94}
ALLOWED = ("init", "data", "steps", "batch", "seed", "precision", "accumulate", "eval_every", "keep")


def _require_same(existing: Run, asked: Settings, data: dict[str, Any]) -> None:
    existing.require_same(asked, data["sha256"])
    for group, ours in json.loads(json.dumps(data)).items():
        theirs = existing.data.get(group, {})
        for name in [name for name in ours if theirs.get(name) != ours[name]] if isinstance(ours, dict) else ():
            raise UserError(
                f"{existing.path} holds another run: its {name.replace('_', ' ')} is {theirs.get(name)!s:.60}, not "
                f"{ours[name]!s:.60}. Choose a new --out, or repeat the first command to resume."
            )


def parent_params(job: Job) -> Any:
    """In the parent's own shapes."""
    assert job.parent
    model, spread = job.config.model, job.driver.spread
    theirs = configure(job.parent.model_settings, model.vocab_size, model.precision).model
    return job.parent.restore(theirs, spread.placed(param_shapes(theirs), param_specs(theirs, spread.mesh)))


@dataclass(frozen=True)
class Start:
    """New or resumed. Nothing here writes to disk."""

    out: Path
    asked: Settings
    data: dict[str, Any]  # for the record. A run resumes only if its `sha256` and its dictionaries are the same
    existing: Run | None
    parent: Origin | None
    tokenizer: Tokenizer
    fixed: Settings  # whatever a recipe says

    @classmethod
    def open(cls, out: Path, asked: Settings, data: dict[str, Any], plugins: Plugins) -> Self:
        """`asked["init"]` names the model."""
        for key in asked:
            if key not in ALLOWED and not key.startswith(("optimizer.", "parallel.", "model.dropout", "model.remat")):
                raise UserError(f"{flag(key)} is a setting of lmjax train alone.")
        existing, parent = Run.open(out) if holds_run(out) else None, None
        has_started = bool(existing and list_checkpoints(out))
        with suppress(*[UserError] * has_started):  # then the parent may have gone, but not have changed
            parent = open_origin(asked["init"], plugins)
        data = data | ({"parent": {"starting_point": parent.identity}} if parent else {})
        if existing:
            _require_same(existing, asked, data)
        fixed = (supply_parts(existing.settings, plugins) if existing else {}) | import_parts(asked, plugins)
        tokenizer = parent.tokenizer if parent else load_tokenizer(out / FILE_NAME)
        return cls(out, asked, data, existing, parent, tokenizer, fixed)

    @property
    def family(self) -> str:
        return str((self.parent.model_settings if self.parent else self.fixed).get("model.family", "transformer"))

    @property
    def marked_tokenizer(self) -> Tokenizer:
        return with_marks(self.tokenizer, self.family)

    @property
    def shards(self) -> int:
        """Of which a step's rows must be a multiple."""
        given = self.asked.get("parallel.data", 0) * self.asked.get("parallel.fsdp", 1)
        return int((given or devices.local_hardware().devices) * self.asked.get("accumulate", 1))

    def config(self, recipe: Settings) -> TrainConfig:
        tokenizer, inherited = self.marked_tokenizer, self.parent.model_settings if self.parent else {}
        settings = inherited | RECIPE | recipe | {"tokenizer": tokenizer.kind} | self.fixed
        precision = settings.get("precision") or devices.training_precision()
        return configure(settings, tokenizer.vocab_size, precision, marks_of(tokenizer, self.family, False))

    def model(self, recipe: Settings) -> ModelConfig:
        return self.config(recipe | {"batch": self.shards}).model

    def job(self, kind: type[J], recipe: Settings, stream: Stream) -> Job:
        tokenizer, hardware = self.marked_tokenizer, devices.local_hardware()
        config, memory = place(self.config(recipe), self.asked, hardware)
        facts = self.data | {"train_tokens": len(stream)}, model_facts(config, tokenizer), environment(config)
        run = self.existing or Run(self.out, self.asked, {}, "sentences", *facts)
        boundaries = Boundaries.of(tokenizer, "sentences")
        return settled(kind(run, config, tokenizer, boundaries, stream, [], self.parent, hardware, memory))
