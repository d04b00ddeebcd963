"""lmjax sweep"""

import sys
from collections.abc import Sequence
from typing import Annotated, Any

import lmjax
from lmjax.cli.options import (
    Baseline,
    Plugins,
    Quiet,
    Samples,
    Switch,
    Words,
    option,
)
from lmjax.cli.parsing import argument_text
from lmjax.cli.printing import print_json
from lmjax.cli.settings import parse_settings
from lmjax.interface import UserError

DOC = "Train variants of a recipe with several seeds, and compare them. The same command again resumes."
OPTIONS = [
    ("out", Annotated[str | None, option("The sweep's folder. Default: sweeps/NAME, after the data.", "DIR")], None),
    (
        "variant",
        Annotated[
            Words, option("Named changes; the first is the baseline. Default: none.", "NAME[:KEY=VALUE,...] ...")
        ],
        (),
    ),
    (
        "vary",
        Annotated[Words, option("A grid of settings, or ranges as KEY=LOW..HIGH. Default: none.", "KEY=VALUE,... ...")],
        (),
    ),
    ("random", Annotated[int | None, option("Draw this many points from --vary. Default: the whole grid.", "N")], None),
    ("seeds", Annotated[int | None, option("Runs a variant, from --seed on. Default: 3.", "N")], None),
    ("tune_rate", Annotated[Switch, option("Tune each variant's rate first.")], False),
    ("tokens", Annotated[float | None, option("A budget in place of --steps. Default: none.")], None),
    ("flops", Annotated[float | None, option("Likewise, in floating-point operations. Default: none.")], None),
    ("baseline", Baseline, None),
    ("samples", Samples, True),
    ("plugin", Plugins, ()),
    ("quiet", Quiet, False),
]


def _pairs(words: Sequence[str], mark: str, flag: str, example: str, needs_value: bool = True) -> dict[str, str]:
    pairs = {}
    for word in words:
        key, _, value = (each.strip() for each in word.partition(mark))
        if not key or (needs_value and not value):
            raise UserError(f"{flag} cannot read {word!r}. Write it as in {example}.")
        if key in pairs:
            raise UserError(f"{flag} has {key} twice.")
        pairs[key] = value
    return pairs


def _variants(words: Sequence[str]) -> dict[str, Any]:
    example = "--variant plain wide:model.width=256,model.heads=8"
    named = _pairs(list(map(argument_text, words)), ":", "--variant", example, needs_value=False)
    for name in (name for name, changes in named.items() if "=" in name and not changes):
        raise UserError(f"--variant {name} needs a name and a colon first, as in {example}.")
    return {
        name: _pairs(changes.split(",") if changes else [], "=", "--variant", example)
        for name, changes in named.items()
    }


def _grid(words: Sequence[str]) -> dict[str, Any]:
    axes = _pairs(words, "=", "--vary", "--vary model.positions=rotary,alibi")
    return {
        key: text if ".." in text and "," not in text else list(map(str.strip, text.split(",")))
        for key, text in axes.items()
    }


def run(arguments: list[str]) -> None:
    options = parse_settings("sweep", DOC, OPTIONS, arguments)
    as_json = options.pop("json")
    design = {
        "variants": _variants(options.pop("variant")),
        "grid": _grid(options.pop("vary")),
        "tune_rate": options.pop("tune_rate"),
    }
    report = lmjax.sweep(**options, **{name: value for name, value in design.items() if value})
    print_json(report.record()) if as_json else print(report)
    if any(each.state == "failed" for result in report.results for each in result.runs):
        sys.stdout.flush()
        sys.exit(1)
