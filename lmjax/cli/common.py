"""What the commands share: parsing, and printing results."""

import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated, Any

import tyro

from lmjax.files import json_line
from lmjax.interface import UserError, suggestion
from lmjax.study.tables import Table


def option(help: str, metavar: str | None = None) -> Any:
    # The parser would add "(default: None)" to a help that already says what happens.
    hint = "" if "Default:" in help else None
    return tyro.conf.arg(help=help, metavar=metavar, help_behavior_hint=hint)


MODEL_HELP = (
    "A run folder, RUN@latest or RUN@STEP; a Hugging Face name or folder; an n-gram or ARPA file; or a mixture."
)
ModelName = Annotated[str, tyro.conf.Positional, option(MODEL_HELP, "MODEL")]
Plugins = Annotated[
    tuple[str, ...], option("Modules or .py files that hold the run's own parts. Default: none.", "MODULE ...")
]
Json = Annotated[bool, tyro.conf.FlagCreatePairsOff, option("Print JSON.")]
Quiet = Annotated[bool, tyro.conf.FlagCreatePairsOff, option("Show no progress.")]
Baseline = Annotated[str | None, option("A variant, or previous for the row above. Default: the first.", "NAME")]
Samples = Annotated[bool, option("Show a sample of each variant.")]
Encoding = Annotated[str, option("Text encoding of the files.")]
TextField = Annotated[str, option("The field or column that holds a record's text.")]
Strict = Annotated[bool, tyro.conf.FlagCreatePairsOff, option("Stop at a damaged record instead of reporting it.")]
Delimiter = Annotated[str | None, option("Between a table's fields: a character, or tab. Default: by its header.")]
SkipRows = Annotated[int, option("Lines to skip at the top of a table.")]
Files = tuple[str, ...]
Data = Annotated[tuple[str, ...], option("Files, folders, globs, URLs or hf:NAME[:CONFIG[:SPLIT]].", "PATH ...")]
LIST_FLAGS = (
    "--data",
    "--valid",
    "--plugin",
    "--prompt",
    "--mix",
    "--exclude",
    "--test",
    "--tune",
    "--variant",
    "--vary",
    "--tasks",
    "--similarity",
    "--lexicon",
    "--benchmark",
    "--benchmark-data",
    "--choice-field",
)


def _join_repeats(arguments: list[str]) -> list[str]:
    """Read `--data a --data b` as `--data a b`; the parser would keep only the last."""
    groups: list[list[str]] = [[]]
    current = groups[0]
    for argument in arguments:
        flag, equals, value = argument.partition("=")
        earlier = next((group for group in groups[1:] if group[0].partition("=")[0] == flag in LIST_FLAGS), None)
        if earlier:
            earlier[:1] = earlier[0].split("=", 1)
            current = earlier
            current += [value] if equals else []
        elif argument.startswith("--"):
            groups.append(current := [argument])
        else:
            current.append(argument)
    return [argument for group in groups for argument in group]


def parse(command: Callable[..., Any], name: str, arguments: list[str]) -> Any:
    return tyro.cli(command, prog=f"lmjax {name}", args=_join_repeats(arguments), config=(tyro.conf.DisallowNone,))


def choose_action(command: str, actions: Mapping[str, Any], arguments: list[str], usage_tail: str = "") -> str:
    name = arguments[0] if arguments else "--help"
    if name in ("-h", "--help"):
        print(f"usage: lmjax {command} ACTION [OPTIONS]{usage_tail}\n\nactions:")
        print("\n".join(f"  {each:<9}{action.__doc__}" for each, action in actions.items()))
        sys.exit(0)
    if name not in actions:
        raise UserError(f"Unknown action {name} for lmjax {command}. {suggestion(name, actions)}")
    return name


def argument_text(argument: str) -> str:
    """Arguments are UTF-8 whatever the locale says."""
    try:
        return os.fsencode(argument).decode()
    except UnicodeError as error:
        raise UserError(f"The argument {argument!r} is not UTF-8 text. Set the terminal to UTF-8.") from error


def print_json(record: Any) -> None:
    print(json_line(record), end="")


def print_fields(fields: dict[str, Any]) -> None:
    fields = {name: value for name, value in fields.items() if value is not None}
    width = max(map(len, fields)) + 2
    for name, value in fields.items():
        print(f"{name.replace('_', ' '):<{width}}{f'{value:.7g}' if isinstance(value, float) else value}")


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(Table(header, [list(map(str, row)) for row in rows]).text())
