"""lmjax launch local | slurm | tpu"""

import dataclasses
import sys
from typing import Annotated, Any

import tyro

from lmjax.cli.options import (
    Switch,
    option,
)
from lmjax.cli.parsing import choose_action, parse
from lmjax.study.launching import Local, Tpu, launch
from lmjax.study.slurm import Slurm

LAUNCHERS: dict[str, Any] = {"local": Local, "slurm": Slurm, "tpu": Tpu}
DryRun = Annotated[Switch, option("Print what would run, and run nothing.")]


def run(arguments: list[str]) -> None:
    cut = arguments.index("--") if "--" in arguments else len(arguments)
    name = choose_action("launch", LAUNCHERS, arguments[:cut], " -- COMMAND ...")
    doc = f"{LAUNCHERS[name].__doc__} The command follows --, as in: -- lmjax train --data my.txt"
    fields = [("on", Annotated[LAUNCHERS[name], tyro.conf.arg(name="")]), ("dry_run", DryRun, False)]
    flags = dataclasses.make_dataclass(name, fields, namespace={"__doc__": doc})  # type: ignore[arg-type]
    options = parse(flags, f"launch {name}", arguments[1:cut])
    sys.exit(launch(arguments[cut + 1 :], options.on, dry_run=options.dry_run))
