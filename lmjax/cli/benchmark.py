"""lmjax benchmark"""

from typing import Annotated

import lmjax
from lmjax.cli.finetune import USUAL_OPTIMIZER, Batch, Epochs, MaxLength, Optimizer
from lmjax.cli.options import Delimiter, Encoding, Json, ModelName, Plugins, Quiet, SkipRows, Strict, Words, option
from lmjax.cli.parsing import passed_on
from lmjax.cli.printing import print_json
from lmjax.cli.settings import EVERY_DEVICE, Parallel
from lmjax.config.schema import Serving
from lmjax.tasks.catalog import SUITES, TASKS


def command(
    model: ModelName,
    tasks: Annotated[Words, option(f"TOML files, or any of {', '.join([*SUITES, *TASKS])}.", "NAME ...")],
    data: Annotated[
        Words, option("Folders in the official layouts, or one task's file. Default: the hub.", "PATH ...")
    ] = (),
    out: Annotated[str | None, option("For scores, predictions and runs. Default: benchmarks/MODEL.", "DIR")] = None,
    split: Annotated[str, option("validation, test, or another file's name in the task's folder.")] = "validation",
    shots: Annotated[int, option("Solved training examples that a causal model reads first.")] = 0,
    limit: Annotated[int | None, option("Score only the first so many examples of each part. Default: all.")] = None,
    layer: Annotated[int | None, option("Blocks read for retrieval. Default: two thirds.")] = None,
    finetune: Annotated[bool | None, option("Train on each task first. Default: an encoder with no head.")] = None,
    epochs: Epochs = None,
    batch: Batch = 32,
    max_length: MaxLength = None,
    seed: Annotated[int, option("Of fine-tuning, and of the choice of shots.")] = 0,
    optimizer: Optimizer = USUAL_OPTIMIZER,
    encoding: Encoding = "utf-8",
    delimiter: Delimiter = None,
    skip_rows: SkipRows = 0,
    strict: Strict = False,
    precision: Serving = "float32",
    plugin: Plugins = (),
    parallel: Parallel = EVERY_DEVICE,
    quiet: Quiet = False,
    json: Json = False,
) -> None:
    """Score a model on tasks and suites, with standard errors, and save each prediction."""
    (print_json if json else print)(lmjax.benchmark(**passed_on(locals())))
