"""The two kinds of script in `experiments`: a function with flags, and a recipe for `lmjax train`."""

import shlex
import sys
from collections.abc import Callable

import tyro

from lmjax.cli.main import main, run_program


def run_script(function: Callable[..., object], description: str | None) -> None:
    """Its parameters are its flags, and mistakes get messages, as in a command."""
    run_program(lambda: tyro.cli(function, description=description))


def run_experiment(target: str, flags: str) -> None:
    """Train with `flags`, then the script's own arguments, which override them. `--plan` only prints the plan."""
    given = [word for word in sys.argv[1:] if word != "--plan"]
    command = ["plan", f"--target={target}"] if "--plan" in sys.argv else ["train"]
    main([*command, *shlex.split(flags), *given])
