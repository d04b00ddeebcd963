"""A hash of what a researcher's own part does, by which a finished run is known to be still valid."""

import functools
import hashlib
import inspect
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import lmjax
from lmjax.config.settings import PARTS, Settings

LIBRARY_FOLDERS = [*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), str(Path(lmjax.__file__).parent)]


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(each) for each in code.co_consts if isinstance(each, CodeType)))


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
        if inspect.ismethod(thing):
            return [thing.__func__, thing.__self__]
        if callable(thing) and (inner := inspect.unwrap(thing)) is not thing:  # by jit, Flax or a decorator
            is_own = isinstance(thing, FunctionType) and self._is_own(thing.__globals__.get("__name__"))
            return [inner, self._function(thing) if is_own else None]
        if isinstance(thing, FunctionType | type) and not self._is_own(thing.__module__):
            return f"{thing.__module__}.{thing.__qualname__}"
        if isinstance(thing, FunctionType):
            return self._function(thing)
        if isinstance(thing, type):
            own = {name: value for name, value in vars(thing).items() if callable(value) or name[:2] != "__"}
            return [thing.__bases__, own]
        if hasattr(thing, "tobytes"):
            return thing.tobytes()
        return [type(thing), getattr(thing, "__dict__", None) if self._is_own(type(thing).__module__) else None]

    def _function(self, function: FunctionType) -> Any:
        used = {name: function.__globals__[name] for name in _names(function.__code__) & function.__globals__.keys()}
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        return [function.__code__, function.__defaults__, function.__kwdefaults__, cells, used]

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


def code_digests(settings: Settings) -> dict[str, str]:
    """For each setting that is a plug-in."""
    parts = {key: settings[key] for key in PARTS if callable(settings.get(key))}
    facts = {key: "\n".join(_Walk(part).facts(part)) for key, part in parts.items()}
    return {key: hashlib.sha256(text.encode()).hexdigest() for key, text in facts.items()}
