"""A hash of what a researcher's own part does, by which a finished run is known to be still valid."""

import argparse
import dataclasses
import functools
import hashlib
import inspect
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import lmjax
from lmjax.config.settings import PARTS, Settings

LIBRARY_FOLDERS = [*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), str(Path(lmjax.__file__).parent)]


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(each) for each in code.co_consts if isinstance(each, CodeType)))


def _enclosed(function: FunctionType) -> list[Any]:
    values = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # not assigned yet
            values.append(cell.cell_contents)
    return values


class _Walk:
    """Follows a part into all it refers to, up to other libraries. Comments and line numbers do not count."""

    def __init__(self, part: Any) -> None:
        self._package = part.__module__.partition(".")[0]
        self._seen: dict[int, Any] = {}  # holds each object, so that its id is not used again

    def _is_own(self, module: str | None) -> bool:
        package = (module or "").partition(".")[0]
        if package == "lmjax" or package in sys.stdlib_module_names:
            return False
        file = getattr(sys.modules.get(module or ""), "__file__", None)
        return package == self._package or not (file and any(map(Path(file).is_relative_to, LIBRARY_FOLDERS)))

    def _contents(self, thing: Any) -> Any:
        if isinstance(thing, CodeType):
            return [thing.co_code, thing.co_names, thing.co_consts]
        if isinstance(thing, ModuleType):
            own = {name: value for name, value in vars(thing).items() if not name.startswith("__")}
            return own if self._is_own(thing.__name__) else thing.__name__
        if isinstance(thing, functools.partial):
            return [thing.func, thing.args, thing.keywords]
        if isinstance(thing, property | functools.cached_property):
            return getattr(thing, "fget", None) or getattr(thing, "func", None)
        if isinstance(thing, MethodType | classmethod):
            return [thing.__func__, getattr(thing, "__self__", None)]
        if callable(thing) and (inner := inspect.unwrap(thing)) is not thing:  # by jit, Flax or a decorator
            is_own = isinstance(thing, FunctionType) and self._is_own(thing.__globals__.get("__name__"))
            return [inner, self._function(thing) if is_own else None]
        if isinstance(thing, FunctionType):
            is_own = self._is_own(thing.__module__)
            # What a library's factory was given, as in initializers.normal(0.02), is in the closure.
            return self._function(thing) if is_own else [thing.__module__, thing.__qualname__, _enclosed(thing)]
        if isinstance(thing, type) and not self._is_own(thing.__module__):
            return f"{thing.__module__}.{thing.__qualname__}"
        if isinstance(thing, type):
            own = {name: value for name, value in vars(thing).items() if callable(value) or name[:2] != "__"}
            return [thing.__bases__, own]
        if hasattr(thing, "tobytes"):
            return thing.tobytes()
        is_data = isinstance(thing, argparse.Namespace | SimpleNamespace) or dataclasses.is_dataclass(thing)
        if not (is_data or self._is_own(type(thing).__module__)):
            return [type(thing), getattr(thing, "__name__", None)]  # the rest may be a library's changing state
        slots = [name for kind in type(thing).__mro__ for name in getattr(kind, "__slots__", ())]
        return [type(thing), getattr(thing, "__dict__", None), [getattr(thing, name, None) for name in slots]]

    def _function(self, function: FunctionType) -> Any:
        used = {name: function.__globals__[name] for name in _names(function.__code__) & function.__globals__.keys()}
        return [function.__code__, function.__kwdefaults__, function.__defaults__, _enclosed(function), used]

    def facts(self, thing: Any) -> Iterator[str]:
        if isinstance(thing, str | bytes | int | float | complex | range | slice | Path | None):
            yield repr(thing)
        elif isinstance(thing, set | frozenset):
            yield from sorted(map(repr, thing))
        elif id(thing) not in self._seen or isinstance(thing, tuple):
            self._seen[id(thing)] = thing
            if isinstance(thing, Mapping):
                parts: Any = sorted(thing.items(), key=lambda pair: str(pair[0]))
            else:
                parts = thing if isinstance(thing, list | tuple) else [self._contents(thing)]
            for each in parts:
                yield from self.facts(each)


def code_digest(part: Any) -> str:
    return hashlib.sha256("\n".join(_Walk(part).facts(part)).encode()).hexdigest()


def code_digests(settings: Settings) -> dict[str, str]:
    """For each setting that is a plug-in."""
    return {key: code_digest(settings[key]) for key in PARTS if callable(settings.get(key))}
