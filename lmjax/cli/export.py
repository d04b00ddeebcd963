"""lmjax export"""

from typing import Annotated

import lmjax
from lmjax.cli.common import Json, ModelName, Plugins, option, parse, print_fields, print_json


def command(
    model: ModelName,
    out: Annotated[str, option("A new or empty folder.", "DIR")],
    plugin: Plugins = (),
    json: Json = False,
) -> None:
    """Write a network and its tokenizer as a folder that transformers loads."""
    (print_json if json else print_fields)({"model_type": lmjax.load(model, plugin=plugin).export(out), "folder": out})


def run(arguments: list[str]) -> None:
    parse(command, "export", arguments)
