"""A researcher's own parts: how they are named in a run, and when their modules may be imported."""

import functools
import importlib
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

from lmjax.config.schema import Part
from lmjax.config.settings import PARTS, Settings, flag
from lmjax.interface import UserError, suggestion

Plugin: TypeAlias = Part | ModuleType | os.PathLike[str]  # a module, its name or its file; or the part itself


def build(part: Part, builtins: Mapping[str, Callable[..., Any]], config: Any) -> Callable[..., Any]:
    """The one door for built-in and plugged-in parts: a class is made from the config, a function takes it first."""
    if isinstance(part, str):
        if part not in builtins:
            raise UserError(f"Unknown name {part!r}. {suggestion(part, builtins)} Your own is named module:Name.")
        part = builtins[part]
    return part(config) if isinstance(part, type) else functools.partial(part, config)


def name_of(part: Part) -> str:
    """The name a run stores. A script's parts are named after its file, so that it can be given to --plugin."""
    if isinstance(part, str):
        return part
    if getattr(part, "__name__", "<lambda>") == "<lambda>":
        raise UserError(f"A plug-in must be a named class or function, so that the run can record it; got {part!r}.")
    module = part.__module__
    if module == "__main__":
        module = Path(getattr(sys.modules[module], "__file__", module)).stem
    return f"{module}:{part.__name__}"


def with_names(settings: Settings) -> Settings:
    return {key: name_of(value) if key in PARTS else value for key, value in settings.items()}


def _import(name: str) -> ModuleType:
    """Import a module that the user named, by dotted name or by file."""
    folder = Path.cwd()
    if name.endswith(".py"):
        folder, name = Path(name).resolve().parent, Path(name).stem
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    try:
        return importlib.import_module(name)
    except (ImportError, ValueError) as error:
        raise UserError(f"Cannot import the plug-in {name}: {error}.") from error


def _member(module: ModuleType, name: str) -> Callable[..., Any]:
    if not callable(vars(module).get(name)):
        raise UserError(f"The plug-in module {module.__name__} has no class or function {name}.")
    return vars(module)[name]


def _references(settings: Settings) -> dict[str, tuple[str, str]]:
    named = {key: settings[key] for key in PARTS if isinstance(settings.get(key), str)}
    return {key: value.rpartition(":")[::2] for key, value in named.items() if ":" in value}


def import_parts(settings: Settings) -> Settings:
    """Replace each `module:Name` by its object. Only for settings that the user gave."""
    return settings | {key: _member(_import(module), name) for key, (module, name) in _references(settings).items()}


def supply_parts(settings: Settings, plugins: Plugin | Sequence[Plugin]) -> Settings:
    """Replace each `module:Name` of a stored run from the plug-ins that the user named. The run imports nothing."""
    plugins = [plugins] if isinstance(plugins, str) or not isinstance(plugins, Sequence) else plugins
    offered = [_import(os.fspath(each)) if isinstance(each, str | os.PathLike) else each for each in plugins]

    def find(key: str, module: str, name: str) -> Callable[..., Any]:
        for each in offered:
            if not isinstance(each, ModuleType):
                if getattr(each, "__name__", None) == name:
                    return each
            elif module == "__main__" or each.__name__.rpartition(".")[2] == module.rpartition(".")[2]:
                return _member(each, name)
        raise UserError(
            f"This run's {flag(key)} is the plug-in {settings[key]!r}, and lmjax imports only what you name. "
            "If you trust it, add --plugin with that module's name or file."
        )

    return settings | {key: find(key, *reference) for key, reference in _references(settings).items()}
