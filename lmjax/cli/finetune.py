"""lmjax finetune"""

import dataclasses
from typing import Annotated

import lmjax
from lmjax.cli.options import (
    Delimiter,
    Encoding,
    Json,
    ModelName,
    Plugins,
    Quiet,
    SkipRows,
    Strict,
    Words,
    option,
)
from lmjax.cli.parsing import passed_on
from lmjax.cli.printing import print_fields
from lmjax.cli.settings import EVERY_DEVICE, Parallel
from lmjax.config.schema import HeadKind, Precision

Epochs = Annotated[float | None, option("Passes over the examples. Default: 3, or up to 20 to make 100 steps.")]
Batch = Annotated[int, option("Examples in a step, on average.")]
MaxLength = Annotated[int | None, option("Tokens of one example. Default: the model's context.")]


@dataclasses.dataclass(frozen=True)
class Optimizer:
    """AdamW, with a linear rise and fall."""

    learning_rate: Annotated[
        float | None, option("Default: 2e-5 for BERT-base and 3e-4 for T5-small, more if narrower.")
    ] = None
    weight_decay: Annotated[float | None, option("Default: 0.01.")] = None
    warmup: Annotated[float | None, option("Share of the steps. Default: 0.06.")] = None


USUAL_OPTIMIZER = Optimizer()


def command(
    model: ModelName,
    task: Annotated[
        str | None, option("A built-in task, or a TOML file. Default: what --data implies.", "NAME")
    ] = None,
    data: Annotated[Words, option("Labelled files, or the task's folder. Default: the hub.", "PATH ...")] = (),
    valid: Annotated[Words, option("Validation examples. Default: the task's, or a tenth.", "PATH ...")] = (),
    out: Annotated[str | None, option("The run folder. Default: runs/MODEL-TASK.", "RUN")] = None,
    kind: Annotated[HeadKind | None, option("Default: by the fields and the labels.")] = None,
    text_field: Annotated[Words, option("One or two columns. Default: text, or a usual pair.", "NAME ...")] = (),
    label_field: Annotated[str | None, option("Default: label, tags, answers or score.", "NAME")] = None,
    choice_field: Annotated[Words, option("Columns that hold the choices. Default: choices.", "NAME ...")] = (),
    epochs: Epochs = None,
    steps: Annotated[int | None, option("In place of --epochs. Default: none.")] = None,
    batch: Batch = 32,
    max_length: MaxLength = None,
    seed: int = 0,
    dropout: Annotated[float | None, option("Default: 0.1.")] = None,
    eval_every: Annotated[int | None, option("Steps between evaluations. Default: about an epoch.")] = None,
    precision: Annotated[Precision | None, option("Operands of matrix products. Default: by hardware.")] = None,
    optimizer: Optimizer = USUAL_OPTIMIZER,
    encoding: Encoding = "utf-8",
    delimiter: Delimiter = None,
    skip_rows: SkipRows = 0,
    strict: Strict = False,
    plugin: Plugins = (),
    parallel: Parallel = EVERY_DEVICE,
    quiet: Quiet = False,
    json: Json = False,
) -> None:
    """Train BERT or T5 on a task. The same command again resumes, and lmjax predict applies the result."""
    tuned = lmjax.finetune(**passed_on(locals()))
    from lmjax.runs.metrics import BENCHMARK_PREFIX, ERROR_PREFIX

    last, result = tuned.metrics()[-1], {"run": str(tuned.run.path), "steps": tuned.config.steps}
    result["valid_loss"] = last.get("valid_loss")
    for prefix, ending in ((BENCHMARK_PREFIX, ""), (ERROR_PREFIX, "_error")):
        result |= {key.rpartition("/")[2] + ending: value for key, value in last.items() if key.startswith(prefix)}
    print_fields(result, json)
