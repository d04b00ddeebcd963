"""Where stored weights come from: a run's checkpoint, or a published model."""

from typing import TYPE_CHECKING, Any, TypeAlias

from lmjax.config.plugins import Plugins
from lmjax.config.schema import ModelConfig
from lmjax.hub.importing import Published
from lmjax.text.model_files import ModelFiles
from lmjax.text.tokenizer_files import load_tokenizer

if TYPE_CHECKING:
    from lmjax.runs.checkpoints import Checkpoint


class SavedRun:
    def __init__(self, name: str, plugins: Plugins) -> None:
        # Imported here, so that a published model does not wait for Orbax.
        from lmjax.runs.checkpoints import choose_checkpoint, split_name
        from lmjax.runs.folder import Run

        folder, which = split_name(name)
        self.name, self.run = str(folder), Run.open(folder)
        self.checkpoint: Checkpoint = choose_checkpoint(folder, which)
        self.tokenizer = load_tokenizer(folder)
        self.model_settings = self.run.with_parts(plugins)
        self.identity: Any = [self.checkpoint.step, self.checkpoint.valid_loss]

    def restore(self, model: ModelConfig, wanted: Any) -> Any:
        return self.checkpoint.restore("weights", wanted)


Origin: TypeAlias = SavedRun | Published


def open_origin(name: str, plugins: Plugins) -> Origin:
    files = ModelFiles.find(name)
    return Published(files) if files else SavedRun(name, plugins)
