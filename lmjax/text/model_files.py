"""The files of a published model: a folder here, or a name on the Hugging Face hub. No code or pickle is fetched."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from lmjax.files import expanded
from lmjax.interface import UserError

CONFIG_NAME = "config.json"
HUB_NAME = re.compile(r"(?P<repository>(\w[\w.-]*/)?\w[\w.-]*)(@(?P<revision>[\w./-]+))?", re.ASCII)
LOCAL_SUFFIXES = (".arpa", ".gz", ".json", ".ngram", ".lm", ".bin", ".txt")


@dataclass(frozen=True)
class ModelFiles:
    name: str
    folder: Path | None = None  # None for a name on the hub

    @classmethod
    def find(cls, name: str) -> Self | None:
        """None for whatever is, or looks meant to be, something else here: a mistyped path is not sent to the hub."""
        path = expanded(name)
        if (path / CONFIG_NAME).is_file():
            return cls(name, path)
        found = HUB_NAME.fullmatch(name)
        if not found or name.lower().endswith(LOCAL_SUFFIXES):
            return None
        top = found["repository"].partition("/")[0]
        return None if top in ("runs", "sweeps") or Path(top).exists() or path.exists() else cls(name)

    def path(self, file: str) -> Path | None:
        """None if the model has no such file. What has been downloaded is used without asking the hub again."""
        if self.folder:
            return self.folder / file if (self.folder / file).is_file() else None
        import huggingface_hub
        from huggingface_hub import errors

        repository, _, revision = self.name.partition("@")
        try:
            if cached := huggingface_hub.try_to_load_from_cache(repository, file, revision=revision or None):
                return Path(cached) if isinstance(cached, str) else None
            return Path(huggingface_hub.hf_hub_download(repository, file, revision=revision or None))
        except errors.RemoteEntryNotFoundError:
            return None
        except Exception as error:  # the hub's client raises those of its HTTP library too
            status = getattr(getattr(error.__cause__ or error, "response", None), "status_code", None)
            if status == 404 and file != CONFIG_NAME:  # a mirror does not say that only the file is missing
                return None
            if status in (401, 403, 404) or isinstance(
                error, errors.RepositoryNotFoundError | errors.HFValidationError
            ):
                raise UserError(
                    f"{self.name} does not exist here, and the Hugging Face hub has no such model that you may read. "
                    "Check the name; for a private or gated model, log in with hf auth login."
                ) from error
            raise UserError(
                f"{self.name} does not exist here, and its {file} could not be downloaded from the Hugging Face hub "
                f"({type(error).__name__}). Check the name and the network, or give a folder that holds the model."
            ) from error

    def has_only(self, file: str, instead_of: str) -> bool:
        """Whether the first has been downloaded and the second has not, so that the hub need not be asked for that."""
        if self.folder:
            return False
        from huggingface_hub import try_to_load_from_cache

        repository, _, revision = self.name.partition("@")
        first, second = (
            try_to_load_from_cache(repository, each, revision=revision or None) for each in (file, instead_of)
        )
        return isinstance(first, str) and not isinstance(second, str)

    def record(self, file: str) -> dict[str, Any] | None:
        if not (path := self.path(file)):
            return None
        try:
            return dict(json.loads(path.read_bytes()).items())
        except (OSError, ValueError, AttributeError, RecursionError) as error:
            raise UserError(f"{path} is damaged: it is not a JSON object ({error}). Download it again.") from error

    def config(self) -> dict[str, Any]:
        if (config := self.record(CONFIG_NAME)) is None:
            raise UserError(f"{self.name} has no {CONFIG_NAME}, so it is not a model in transformers' layout.")
        return config
