"""lmjax mix"""

from typing import Annotated

import tyro

import lmjax
from lmjax.cli.common import Encoding, Json, Plugins, Strict, TextField, option, parse, print_json, print_table


def command(
    models: Annotated[tuple[str, ...], tyro.conf.Positional, option("Models with one vocabulary.", "MODEL ...")],
    out: Annotated[str, option("The file to write; it is a MODEL itself.", "FILE")],
    valid: Annotated[tuple[str, ...], option("Held-out text to fit the weights on. Default: none.", "PATH ...")] = (),
    weights: Annotated[tuple[float, ...], option("One a model and cache. Default: fitted.", "WEIGHT ...")] = (),
    cache: Annotated[tuple[int, ...], option("Add a cache of the last N tokens. Default: none.", "N ...")] = (),
    plugin: Plugins = (),
    encoding: Encoding = "utf-8",
    text_field: TextField = "text",
    strict: Strict = False,
    json: Json = False,
) -> None:
    """Mix models by a weighted sum of their probabilities."""
    mixture = lmjax.mix(**{name: value for name, value in locals().items() if name != "json"})
    names = [*models, *(f"cache of {size}" for size in cache)]
    if json:
        print_json({"file": out, "members": names, "weights": mixture.weights})
    else:
        print_table(["member", "weight"], zip(names, (f"{weight:.4f}" for weight in mixture.weights), strict=True))


def run(arguments: list[str]) -> None:
    parse(command, "mix", arguments)
