"""Settings as flat dictionaries, such as {"model.layers": 4}: checked, layered, and turned into a config."""

import dataclasses
import math
import numbers
import os
import sys
import tomllib
from collections.abc import Iterator, Mapping
from typing import Any, Literal, TypeAlias, get_args, get_origin

from lmjax.config.presets import PRESETS
from lmjax.config.schema import Part, TrainConfig
from lmjax.files import expanded
from lmjax.interface import UserError, suggestion

Settings: TypeAlias = dict[str, Any]

MOST_WHOLE = 2**31 - 1  # of a size, as JAX counts in 32 bits
MOST_TOML_BYTES = 2**16
GROUPS: dict[str, Any] = {f.name: f.type for f in dataclasses.fields(TrainConfig) if dataclasses.is_dataclass(f.type)}
FIELDS: dict[str, dataclasses.Field[Any]] = {
    prefix + field.name: field
    for prefix, group in [("", TrainConfig), *((f"{name}.", group) for name, group in GROUPS.items())]
    for field in dataclasses.fields(group)
    if field.metadata
}
PARTS = [key for key, field in FIELDS.items() if field.type == Part]


def flag(key: str) -> str:
    return "--" + key.replace("_", "-")


def value_type(key: str) -> Any:
    """A setting's type, less `None`."""
    annotation = FIELDS[key].type
    return get_args(annotation)[0] if type(None) in get_args(annotation) else annotation


def as_paths(value: Any) -> tuple[str, ...]:
    return tuple(os.fspath(path) for path in ([value] if isinstance(value, str | os.PathLike) else value))


def checked(key: str, value: Any, kind: Any = None) -> Any:
    """The value in its setting's type."""
    if key in GROUPS:
        raise UserError(f"{key} is a group of settings: give a dictionary or a table, or name a --preset.")
    if key not in FIELDS:
        raise UserError(f"Unknown setting {key}. {suggestion(key, FIELDS)}")
    kind = kind or value_type(key)
    if kind == tuple[float, ...]:
        return tuple(checked(key, each, float) for each in (value if isinstance(value, list | tuple) else [value]))
    if get_origin(kind) is Literal:
        if value in get_args(kind):
            return value
        wanted = " or ".join(get_args(kind))
    elif kind in (int, float):
        low, high = FIELDS[key].metadata["range"]
        is_number = isinstance(value, numbers.Integral if kind is int else numbers.Real) and not isinstance(value, bool)
        high = MOST_WHOLE if kind is int and high == math.inf and is_number and value > MOST_WHOLE else high
        if is_number and abs(value) < sys.float_info.max and low <= value <= high:
            return kind(value)
        wanted = "a whole number" if kind is int else "a number"
        wanted += f" of at least {low}" if high == math.inf else f" from {low} to {high}"
    elif kind is bool:
        if isinstance(value, bool):
            return value
        wanted = "true or false"
    else:
        try:
            if get_origin(kind) is tuple:
                if not as_paths(value):
                    raise UserError(f"{flag(key)} was given no path. Name a file, folder, glob or URL.")
                return as_paths(value)
            return value if kind == Part and callable(value) else os.fspath(value)
        except TypeError:
            wanted = "a name or a path"
    raise UserError(f"{flag(key)} must be {wanted}, not {value!r}.")


def leaves(nested: Any, prefix: str = "", with_none: bool = False) -> Iterator[tuple[str, Any]]:
    if dataclasses.is_dataclass(nested):
        names = (field.name for field in dataclasses.fields(nested) if field.metadata or field.name in GROUPS)
        nested = {name: getattr(nested, name) for name in names if getattr(nested, name) != ()}
    for name, value in nested.items():
        key = prefix + name.replace("-", "_")
        if isinstance(value, (Mapping, *GROUPS.values())) and not prefix:
            yield from leaves(value, f"{key}.", with_none)
        elif value is not None or with_none:
            yield key, value


def flatten(nested: Any) -> Settings:
    """Checked settings from nested dictionaries or config objects, leaving out those that are `None`."""
    return {key: checked(key, value) for key, value in leaves(nested)}


def group(settings: Settings, name: str) -> dict[str, Any]:
    return {key.partition(".")[2]: value for key, value in settings.items() if key.startswith(f"{name}.")}


def to_config(settings: Settings) -> TrainConfig:
    top = {key: value for key, value in settings.items() if "." not in key}
    return TrainConfig(**top, **{name: kind(**group(settings, name)) for name, kind in GROUPS.items()})


def override(below: Settings, above: Settings) -> Settings:
    """`above` wins, and removes what only made sense beside the values it replaces."""
    stale = set()
    if above.keys() & {"steps", "minutes"}:
        stale |= {"steps", "minutes"}
    if "optimizer.name" in above and above["optimizer.name"] != below.get("optimizer.name"):
        stale |= {"optimizer.learning_rate"} if "optimizer.name" in below else set()
    return {key: value for key, value in below.items() if key not in stale} | above


def read_toml(path: str | os.PathLike[str] | None) -> dict[str, Any]:
    try:
        if path and expanded(path).stat().st_size > MOST_TOML_BYTES:
            raise ValueError(f"it is over {MOST_TOML_BYTES >> 10} KiB")
        return tomllib.loads(expanded(path).read_text(encoding="utf-8-sig")) if path else {}
    except (OSError, ValueError, RecursionError) as error:
        raise UserError(f"Cannot read the TOML config {path}: {error}.") from error


def gather(preset: str | None, file: str | os.PathLike[str] | None, given: Mapping[str, Any]) -> Settings:
    """What the user asked for: the preset, under the config file, under the flags."""
    if "sweep" in (from_file := read_toml(file)):
        raise UserError(f"{file} has a [sweep] table. Give it to lmjax sweep.")
    return layered(preset, from_file, given)


def layered(preset: str | None, from_file: dict[str, Any], given: Mapping[str, Any]) -> Settings:
    preset_in_file = from_file.pop("preset", None)
    preset = preset or preset_in_file
    if preset and str(preset) not in PRESETS:
        raise UserError(f"Unknown --preset {preset}. {suggestion(str(preset), PRESETS)}")
    settings: Settings = {}
    for layer in map(flatten, (PRESETS[preset] if preset else {}, from_file, given)):
        if layer.keys() >= {"steps", "minutes"}:
            raise UserError("Give --steps or --minutes, not both.")
        settings = override(settings, layer)
    return settings
