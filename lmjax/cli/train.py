"""lmjax train"""

from typing import Annotated

import lmjax
from lmjax.cli.options import (
    Plugins,
    Quiet,
    option,
)
from lmjax.cli.printing import print_fields
from lmjax.cli.settings import parse_settings

OPTIONS = [
    ("out", Annotated[str | None, option("The run folder. Default: runs/NAME, after the data.", "RUN")], None),
    ("plugin", Plugins, ()),
    ("quiet", Quiet, False),
]


def run(arguments: list[str]) -> None:
    options = parse_settings(
        "train", "Train a network on your text. The same command again resumes.", OPTIONS, arguments
    )
    as_json = options.pop("json")
    model = lmjax.train(**options)
    from lmjax.evaluation.perplexity import perplexity

    loss = model.checkpoint.valid_loss
    result = {
        "run": str(model.run.path),
        "parameters": model.parameters,
        "steps": model.config.steps,
        "best_step": model.checkpoint.step,
        "valid_loss": loss,
        "valid_perplexity": None if loss is None or not model.config.model.is_causal else perplexity(loss),
    }
    print_fields(result, as_json)
