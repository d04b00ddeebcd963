"""From a command line to a call."""

import dataclasses
import inspect
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any, get_args, get_origin

import tyro

from lmjax.config.settings import flag
from lmjax.interface import UserError, suggestion


def _is_list(annotation: Any) -> bool:
    return get_origin(annotation) is tuple or any(map(_is_list, get_args(annotation)))


def _name(argument: str) -> str:
    return argument.partition("=")[0].replace("_", "-")


def _join_repeats(command: Callable[..., Any], arguments: list[str]) -> list[str]:
    """Read `--data a --data b` as `--data a b`; the parser would keep only the last."""
    lists = {flag(name) for name, each in inspect.signature(command).parameters.items() if _is_list(each.annotation)}
    groups: list[list[str]] = [[]]
    current = groups[0]
    for argument in arguments:
        _, equals, value = argument.partition("=")
        same = (group for group in groups[1:] if _name(group[0]) == _name(argument) in lists)
        earlier = next(same, None)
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
    joined = _join_repeats(command, arguments)
    return tyro.cli(command, prog=f"lmjax {name}", args=joined, config=(tyro.conf.DisallowNone,))


def choose_action(command: str, actions: Mapping[str, Any], arguments: list[str], usage_tail: str = "") -> str:
    name = arguments[0] if arguments else "--help"
    if name in ("-h", "--help"):
        print(f"usage: lmjax {command} ACTION [OPTIONS]{usage_tail}\n\nactions:")
        print("\n".join(f"  {each:<9}{action.__doc__}" for each, action in actions.items()))
        sys.exit(0)
    if name not in actions:
        raise UserError(f"Unknown action {name} for lmjax {command}. {suggestion(name, actions)}")
    return name


def run_command(module: Any, name: str, arguments: list[str]) -> None:
    """A module has a `command` whose parameters are its flags, several as `ACTIONS`, or a `run` that parses."""
    if hasattr(module, "command"):
        parse(module.command, name, arguments)
    elif hasattr(module, "ACTIONS"):
        action = choose_action(name, module.ACTIONS, arguments)
        parse(module.ACTIONS[action], f"{name} {action}", arguments[1:])
    else:
        module.run(arguments)


def passed_on(flags: Mapping[str, Any], *own: str) -> dict[str, Any]:
    """A command's `locals()` as the keywords of its Python function: all but `json` and the command's `own`."""
    kept = {name: value for name, value in flags.items() if name not in ("json", *own)}
    return {name: vars(value) if dataclasses.is_dataclass(value) else value for name, value in kept.items()}


def argument_text(argument: str) -> str:
    """Arguments are UTF-8 whatever the locale says."""
    try:
        return os.fsencode(argument).decode()
    except UnicodeError as error:
        raise UserError(f"The argument {argument!r} is not UTF-8 text. Set the terminal to UTF-8.") from error
