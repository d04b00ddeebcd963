"""lmjax mix"""

from typing import Annotated

import tyro

import lmjax
from lmjax.cli.options import (
    Encoding,
    Json,
    Plugins,
    Strict,
    TextField,
    Words,
    option,
)
from lmjax.cli.parsing import passed_on
from lmjax.cli.printing import print_json, print_table


def command(
    models: Annotated[Words, tyro.conf.Positional, option("Models with one vocabulary.", "MODEL ...")],
    out: Annotated[str, option("The file to write; it is a MODEL itself.", "FILE")],
    valid: Annotated[Words, option("Held-out text to fit the weights on. Default: none.", "PATH ...")] = (),
    weights: Annotated[tuple[float, ...], option("One a model and cache. Default: fitted.", "WEIGHT ...")] = (),
    cache: Annotated[tuple[int, ...], option("Add a cache of the last N tokens. Default: none.", "N ...")] = (),
    plugin: Plugins = (),
    encoding: Encoding = "utf-8",
    text_field: TextField = "text",
    strict: Strict = False,
    json: Json = False,
) -> None:
    """Mix models by a weighted sum of their probabilities."""
    mixture = lmjax.mix(**passed_on(locals()))
    names = [*models, *(f"cache of {size}" for size in cache)]
    if json:
        print_json({"file": out, "members": names, "weights": mixture.weights})
    else:
        print_table(["member", "weight"], zip(names, (f"{weight:.4f}" for weight in mixture.weights), strict=True))
