"""`hf:NAME[:CONFIG[:SPLIT]]`: a Hugging Face data set, streamed by `datasets`."""

import functools
from typing import Any

from lmjax.interface import UserError, from_extra


def is_dataset(path: str) -> bool:
    return path.startswith("hf:") and not path.startswith("hf://")  # the second is a URL of one file


@functools.lru_cache(maxsize=16)
def open_dataset(path: str) -> Any:
    name, *rest = path.removeprefix("hf:").split(":")
    if not name or len(rest) > 2:
        raise UserError(f"{path} is not of the form hf:NAME[:CONFIG[:SPLIT]], as hf:allenai/c4:en:train is.")
    config, split = [*rest, "", ""][:2]
    datasets = from_extra("datasets", "hub", path)
    datasets.disable_progress_bars()
    return datasets.load_dataset(name, config or None, split=split or "train", streaming=True)
