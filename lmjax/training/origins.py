"""Where weights come from: a run's checkpoint, a published model, or a run under way."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from lmjax.config.plugins import Plugins
from lmjax.config.schema import ModelConfig
from lmjax.config.settings import Settings
from lmjax.hub.importing import Published
from lmjax.runs.folder import Run
from lmjax.runs.metrics import read_metrics
from lmjax.text.model_files import ModelFiles
from lmjax.text.tokenizer_files import load_tokenizer
from lmjax.text.tokenizers import Tokenizer

if TYPE_CHECKING:
    from lmjax.runs.checkpoints import Checkpoint


class SavedRun:
    def __init__(self, name: str, plugins: Plugins) -> None:
        # Imported here, so that a published model does not wait for Orbax.
        from lmjax.runs.checkpoints import choose_checkpoint, split_name

        folder, which = split_name(name)
        self.name, self.run = str(folder), Run.open(folder)
        self.checkpoint: Checkpoint = choose_checkpoint(folder, which)
        self.tokenizer = load_tokenizer(folder)
        self.model_settings = self.run.with_parts(plugins)
        self.task: dict[str, Any] | None = self.run.data.get("task")  # that it was fine-tuned on
        self.identity: Any = [self.checkpoint.step, self.checkpoint.valid_loss]
        if self.checkpoint.valid_loss is None:
            self.identity.append([row["loss"] for row in read_metrics(folder) if row["step"] == self.checkpoint.step])

    def restore(self, model: ModelConfig, wanted: Any) -> Any:
        return self.checkpoint.restore("weights", wanted)


@dataclass
class InTraining:
    """A run's weights as they are now."""

    run: Run
    tokenizer: Tokenizer
    model_settings: Settings
    params: Any
    identity = None

    @property
    def name(self) -> str:
        return str(self.run.path)

    @property
    def task(self) -> dict[str, Any] | None:
        return self.run.data.get("task")

    def restore(self, model: ModelConfig, wanted: Any) -> Any:
        return self.params


Origin: TypeAlias = SavedRun | Published | InTraining


def open_origin(name: str, plugins: Plugins) -> Origin:
    files = ModelFiles.find(name)
    return Published(files) if files else SavedRun(name, plugins)
