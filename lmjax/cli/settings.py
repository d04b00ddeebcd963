"""The settings as flags. Each is `None` unless given, so that presets and automatic choices show through."""

import dataclasses
from collections.abc import Iterable
from typing import Annotated, Any

from lmjax.cli.options import (
    Json,
    option,
)
from lmjax.cli.parsing import parse
from lmjax.config.presets import PRESETS
from lmjax.config.schema import Part
from lmjax.config.settings import FIELDS, GROUPS, value_type

Field = tuple[str, Any, Any]  # name, type, default


def setting_flag(key: str) -> Field:
    field, kind = FIELDS[key], value_type(key)
    text = field.metadata["help"]
    if "Default:" not in text:
        text += f" Default: {'automatic' if field.default is None else str(field.default).lower()}."
    described = option(text, {tuple[str, ...]: "PATH ...", tuple[float, ...]: "WEIGHT ..."}.get(kind))
    return field.name, Annotated[(str if kind == Part else kind) | None, described], None


def _flags(name: str, doc: str, fields: Iterable[Field]) -> Any:
    return dataclasses.make_dataclass(name, fields, frozen=True, namespace={"__doc__": doc})


def group_flags(name: str) -> Any:
    return _flags(name, GROUPS[name].__doc__, (setting_flag(key) for key in FIELDS if key.startswith(f"{name}.")))


Parallel: Any = group_flags("parallel")
EVERY_DEVICE = Parallel()


def parse_settings(name: str, doc: str, own: Iterable[Field], arguments: list[str]) -> dict[str, Any]:
    """A command's own options and every setting, as nested dictionaries."""
    groups = {group: group_flags(group) for group in GROUPS}
    fields = [
        *own,
        ("preset", Annotated[str | None, option(f"One of {', '.join(PRESETS)}. Default: none.", "NAME")], None),
        ("config", Annotated[str | None, option("A TOML file of settings. Default: none.", "FILE")], None),
        *(setting_flag(key) for key in FIELDS if "." not in key),
        ("json", Json, False),
        *((group, flags, flags()) for group, flags in groups.items()),
    ]
    return dataclasses.asdict(parse(_flags(name, doc, fields), name, arguments))
