"""lmjax report"""

from typing import Annotated, Literal

import tyro

import lmjax
from lmjax.cli.options import (
    Baseline,
    Encoding,
    Json,
    Plugins,
    Samples,
    TextField,
    Words,
    option,
)
from lmjax.cli.parsing import argument_text, passed_on
from lmjax.cli.printing import print_json


def command(
    runs: Annotated[Words, tyro.conf.Positional, option("Sweeps, runs, or folders of runs.", "RUN ...")],
    out: Annotated[str | None, option("Write every format to this folder. Default: none.", "DIR")] = None,
    format: Annotated[Literal["text", "markdown", "latex", "csv", "html"], option("What to print.")] = "text",
    data: Annotated[Words, option("Text to score. Default: each run's validation text.", "PATH ...")] = (),
    baseline: Baseline = None,
    samples: Samples = True,
    prompt: Annotated[str, option("What the samples continue. Default: nothing.", "TEXT")] = "",
    encoding: Encoding = "utf-8",
    text_field: TextField = "text",
    plugin: Plugins = (),
    json: Json = False,
) -> None:
    """Compare runs: means over seeds, paired differences with intervals, curves and samples."""
    prompt = argument_text(prompt)
    report = lmjax.report(**passed_on(locals(), "format"))
    if json:
        print_json(report.record())
    else:
        print(f"{report}\n" if format == "text" else getattr(report, format)(), end="")
