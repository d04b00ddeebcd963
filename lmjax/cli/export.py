"""lmjax export"""

from typing import Annotated

import lmjax
from lmjax.cli.options import (
    Json,
    ModelName,
    Plugins,
    option,
)
from lmjax.cli.printing import print_fields


def command(
    model: ModelName,
    out: Annotated[str, option("A new or empty folder.", "DIR")],
    plugin: Plugins = (),
    json: Json = False,
) -> None:
    """Write a network and its tokenizer as a folder that transformers loads."""
    print_fields({"model_type": lmjax.load(model, plugin=plugin).export(out), "folder": out}, json)
