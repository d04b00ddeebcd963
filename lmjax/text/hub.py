"""`hf:NAME[:CONFIG[:SPLIT]]`: a Hugging Face data set, streamed by `datasets`."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lmjax.interface import UserError, from_extra


def is_dataset(path: str) -> bool:
    return path.startswith("hf:") and not path.startswith("hf://")  # the second is a URL of one file


def local_files(paths: Sequence[str]) -> list[Path]:
    """Those of the data sets that are folders here."""
    folders = [Path(path.split(":")[1]).absolute() for path in paths if is_dataset(path)]
    return sorted(file for folder in folders for file in folder.rglob("*") if file.is_file())


@functools.lru_cache(maxsize=16)
def open_dataset(path: str) -> Any:
    name, *rest = path.removeprefix("hf:").split(":")
    if not name or len(rest) > 2:
        raise UserError(f"{path} is not of the form hf:NAME[:CONFIG[:SPLIT]], as hf:allenai/c4:en:train is.")
    config, split = [*rest, "", ""][:2]
    datasets = from_extra("datasets", "hub", path)
    datasets.disable_progress_bars()
    return datasets.load_dataset(name, config or None, split=split or "train", streaming=True)
