"""lmjax predict"""

from typing import Annotated, Any

import tyro

import lmjax
from lmjax.cli.common import Json, ModelName, Plugins, argument_text, option, parse, print_json
from lmjax.cli.flags import EVERY_DEVICE, Parallel
from lmjax.config.schema import Serving


def command(
    model: ModelName,
    text: Annotated[str, tyro.conf.Positional, option("The text so far.", "TEXT")],
    top: Annotated[int, option("How many tokens to list.")] = 10,
    precision: Serving = "float32",
    plugin: Plugins = (),
    parallel: Parallel = EVERY_DEVICE,
    json: Json = False,
) -> None:
    """List the likeliest next tokens or, with BERT and T5, the likeliest fillers of each [MASK]."""
    found: Any = lmjax.load(model, plugin=plugin, precision=precision, parallel=vars(parallel)).predict(
        argument_text(text), top=top
    )
    for position, candidates in enumerate(found if isinstance(found[0], list) else [found]):
        if json:
            print_json({"candidates": candidates})
        else:
            print("\n" * bool(position) + "\n".join(f"{each.probability:.4f}  {each.token!r}" for each in candidates))


def run(arguments: list[str]) -> None:
    parse(command, "predict", arguments)
