"""A researcher's own parts: how they are named in a run, and when their modules may be imported."""

import functools
import hashlib
import importlib
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

from lmjax.config.code_digest import code_digest
from lmjax.config.schema import Part
from lmjax.config.settings import PARTS, Settings, flag
from lmjax.interface import UserError, suggestion

Plugin: TypeAlias = Part | ModuleType | os.PathLike[str]  # a module, its name or its file; or the part itself
Plugins: TypeAlias = Plugin | Sequence[Plugin]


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
    return f"{module.partition('@')[0]}:{part.__name__}"


def with_names(settings: Settings) -> Settings:
    return {key: name_of(value) if key in PARTS else value for key, value in settings.items()}


def _import_file(file: Path) -> ModuleType:
    """Exactly this file, whatever other module has its name."""
    name = f"{file.stem}@{hashlib.sha256(os.fsencode(file)).hexdigest()[:8]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec and spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _import(name: str) -> ModuleType:
    """Import a module that the user named, by dotted name or by file."""
    is_file = name.endswith(".py")
    folder = str(Path(name).resolve().parent if is_file else Path.cwd())
    if folder not in sys.path:
        sys.path.append(folder)
    try:
        return _import_file(Path(name).resolve()) if is_file else importlib.import_module(name)
    except (ImportError, ValueError, FileNotFoundError) as error:
        raise UserError(f"Cannot import the plug-in {name}: {error}.") from error


def _short_name(module: str) -> str:
    return module.partition("@")[0].rpartition(".")[2]


def _member(module: ModuleType, name: str) -> Callable[..., Any]:
    if not callable(vars(module).get(name)):
        raise UserError(f"The plug-in module {module.__name__} has no class or function {name}.")
    return vars(module)[name]


def _references(settings: Settings) -> dict[str, tuple[str, str]]:
    named = {key: settings[key] for key in PARTS if isinstance(settings.get(key), str)}
    return {key: value.rpartition(":")[::2] for key, value in named.items() if ":" in value}


def _supply(
    settings: Settings, plugins: Plugins, otherwise: Callable[[str, str], ModuleType], digests: Mapping[str, str]
) -> Settings:
    plugins = [plugins] if isinstance(plugins, str) or not isinstance(plugins, Sequence) else plugins
    offered = [_import(os.fspath(each)) if isinstance(each, str | os.PathLike) else each for each in plugins]

    def candidates(module: str, name: str) -> Iterator[Callable[..., Any]]:
        for each in offered:
            if not isinstance(each, ModuleType):
                if getattr(each, "__name__", None) == name:
                    yield each
            elif _short_name(each.__name__) == _short_name(module) or (module == "__main__" and name in vars(each)):
                yield _member(each, name)

    def find(key: str, module: str, name: str) -> Callable[..., Any]:
        found = list(candidates(module, name)) or [_member(otherwise(key, module), name)]
        # Parts from one factory share a name.
        return next((each for each in found[1:] if code_digest(each) == digests.get(key)), found[0])

    return settings | {key: find(key, *reference) for key, reference in _references(settings).items()}


def import_parts(settings: Settings, plugins: Plugins = ()) -> Settings:
    """Replace each `module:Name` by its object. Only for settings that the user gave."""
    return _supply(settings, plugins, lambda _, module: _import(module), {})


def supply_parts(settings: Settings, plugins: Plugins, digests: Mapping[str, str] | None = None) -> Settings:
    """Replace each `module:Name` of a stored run from the plug-ins that the user named. The run imports nothing."""

    def refuse(key: str, _: str) -> ModuleType:
        raise UserError(
            f"This run's {flag(key)} is the plug-in {settings[key]!r}, and lmjax imports only what you name. "
            "If you trust it, add --plugin with that module's name or file."
        )

    return _supply(settings, plugins, refuse, digests or {})
