"""A script that is a recipe: flags for `lmjax train`, and the hardware they are meant for."""

import shlex
import sys

from lmjax.cli.main import main


def run_experiment(target: str, flags: str) -> None:
    """Train with `flags`, then the script's own arguments, which override them. `--plan` only prints the plan."""
    given = [word for word in sys.argv[1:] if word != "--plan"]
    command = ["plan", f"--target={target}"] if "--plan" in sys.argv else ["train"]
    main([*command, *shlex.split(flags), *given])
