"""lmjax predict"""

from typing import Annotated

import tyro

import lmjax
from lmjax.cli.common import Json, ModelName, Plugins, argument_text, option, parse, print_json
from lmjax.cli.flags import EVERY_DEVICE, Parallel
from lmjax.config.schema import Precision


def command(
    model: ModelName,
    text: Annotated[str, tyro.conf.Positional, option("The text so far.", "TEXT")],
    top: Annotated[int, option("How many tokens to list.")] = 10,
    precision: Precision = "float32",
    plugin: Plugins = (),
    parallel: Parallel = EVERY_DEVICE,
    json: Json = False,
) -> None:
    """List the likeliest next tokens with their probabilities."""
    candidates = lmjax.load(model, plugin=plugin, precision=precision, parallel=vars(parallel)).predict(
        argument_text(text), top=top
    )
    if json:
        print_json({"candidates": candidates})
    else:
        print("\n".join(f"{candidate.probability:.4f}  {candidate.token!r}" for candidate in candidates))


def run(arguments: list[str]) -> None:
    parse(command, "predict", arguments)
