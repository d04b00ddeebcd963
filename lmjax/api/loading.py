"""Opening a model of any kind. Only a network imports JAX."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lmjax.api.model import Model
from lmjax.config.plugins import Plugins
from lmjax.config.schema import ParallelConfig, Serving
from lmjax.config.settings import checked, flatten, group
from lmjax.files import expanded, is_remote
from lmjax.interface import UserError
from lmjax.text.model_files import ModelFiles
from lmjax.text.records import NotText
from lmjax.text.sources import Source

if TYPE_CHECKING:
    from lmjax.api.ngrams import NgramModel

MIXTURE_MARK = b'"lmjax mixture"'
KINDS = "Give a run folder, a Hugging Face name or folder, an n-gram model in ARPA or lmjax's own format, or a mixture."


def is_mixture(path: Path) -> bool:
    with path.open("rb") as file:
        return MIXTURE_MARK in file.read(64)


def load_ngram(path: Path, encoding: str = "utf-8") -> "NgramModel":
    from lmjax.api.ngrams import NgramModel
    from lmjax.ngram import binary

    source = Source(str(path))
    with source.failures():
        with source.open() as file:
            start = file.read(len(binary.MAGIC))
        if start == binary.MAGIC:
            if source.compression:
                raise UserError(f"{path} is packed, and an n-gram model in lmjax's format is not read so. Unpack it.")
            return NgramModel(binary.read_binary(path), str(path))
    from lmjax.ngram.arpa_reading import NotArpa, read_arpa

    try:
        return NgramModel(read_arpa(source, encoding), str(path))
    except (NotArpa, NotText) as error:
        hint = " KenLM's own binary format cannot be read; give its ARPA file." if start.startswith(b"mmap lm") else ""
        raise UserError(f"{path} is not a model. {KINDS}{hint}") from error
    except UserError as error:
        if "--encoding" in str(error):
            raise UserError(
                f"{path} is not {encoding} text. If it is ARPA, use lmjax ngram convert --encoding."
            ) from error
        raise


def load(
    model: Model | str | os.PathLike[str],
    *,
    plugin: Plugins = (),
    precision: Serving = "float32",
    parallel: ParallelConfig | Mapping[str, Any] | None = None,
) -> Model:
    """Open an n-gram file, a mixture, a Hugging Face name or folder, or a run.

    `RUN` is its best checkpoint; `RUN@latest` and `RUN@STEP` name others. A run's plug-ins must be named in `plugin`.
    A model that is open already is returned as it is.
    """
    if isinstance(model, Model):
        return model
    name, precision = str(model), checked("precision", precision, Serving)
    placement = ParallelConfig(**group(flatten({"parallel": parallel}), "parallel"))
    path = expanded(name)
    with Source(name).failures():
        if is_file := not is_remote(name) and path.is_file():
            is_mixed = is_mixture(path)
        elif not is_remote(name) and "@" not in name and not path.exists() and not ModelFiles.find(name):
            raise UserError(f"{name} does not exist. {KINDS}")
    if not is_file:
        from lmjax.api.runs import load_network

        return load_network(name, plugin, precision, placement)
    if is_mixed:
        from lmjax.api.mixtures import MixtureModel

        return MixtureModel.open(
            path, lambda member: load(member, plugin=plugin, precision=precision, parallel=parallel)
        )
    return load_ngram(path)
