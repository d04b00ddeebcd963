"""From a base, named variants and a grid to the settings of each variant. All are checked here, before any run."""

import dataclasses
import itertools
import math
import numbers
import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from lmjax.config.plugins import name_of
from lmjax.config.settings import FIELDS, PARTS, Settings, checked, flag, leaves, override, value_type
from lmjax.interface import UserError, suggestion

MAX_RUNS = 10_000
AMOUNTS = ("tokens", "flops")  # budgets that a sweep turns into steps
BUDGETS = {"steps", "minutes", *AMOUNTS}


class Range(NamedTuple):
    """Drawn evenly in the logarithm, or evenly if it starts at 0."""

    low: Any
    high: Any
    multiple: int = 1

    def draw(self, chance: random.Random) -> Any:
        share = chance.random()
        value = self.low * (self.high / self.low) ** share if self.low else self.high * share
        return (
            max(1 * bool(self.low), round(value / self.multiple)) * self.multiple
            if isinstance(self.low, int)
            else min(self.high, max(self.low, float(f"{value:.3g}")))
        )


def _from_text(key: str, text: str) -> Any:
    """A value as the command line gives it. Text that does not fit is left for the check to refuse."""
    kind = float if key in AMOUNTS else value_type(key) if key in FIELDS else str
    if kind is bool:
        return {"true": True, "false": False}.get(text.lower(), text)
    if kind in (int, float):
        try:
            return None if text.lower() == "none" else kind(text)
        except ValueError:
            pass
    return text


def _value(key: str, value: Any) -> Any:
    """`None` takes a setting of the base away."""
    if key == "seed":
        raise UserError("Every variant gets the same seeds. Give their number with --seeds, and the first with --seed.")
    if key.startswith("parallel."):
        raise UserError(f"{flag(key)} is for the whole sweep, not for a variant.")
    value = _from_text(key, value) if isinstance(value, str) else value
    if key in AMOUNTS:
        if not (isinstance(value, numbers.Real) and 0 < float(value) < math.inf):
            raise UserError(f"{flag(key)} must be a number above 0, not {value!r}.")
        return float(value)
    return None if value is None and key in FIELDS else checked(key, value)


def _choices(key: str, values: Any) -> list[Any] | Range:
    if isinstance(values, str) and ".." in values:
        if key in FIELDS and value_type(key) not in (int, float):
            return [_value(key, values)]  # a path
        span = Range(*(_value(key, each) for each in values.split("..", 1)))
        if None in span or not span.low < span.high:
            raise UserError(f"The range of {key}, {values}, must go from a lower number to a higher one.")
        return span
    if isinstance(values, str) or not hasattr(values, "__len__") or not len(values):
        raise UserError(f"The grid needs a list of values for {key}, not {values!r}.")
    return list(dict.fromkeys(_value(key, each) for each in values))


def shown(key: str, value: Any) -> str:
    if isinstance(value, tuple | list):
        return " ".join(shown(key, each) for each in value)
    if isinstance(value, bool) or value is None:
        return str(value).lower()
    return name_of(value) if key in PARTS else f"{value:.7g}" if isinstance(value, float) else str(value)


def _has_budget(settings: Mapping[str, Any]) -> bool:
    if len(budgets := settings.keys() & BUDGETS) > 1:
        raise UserError(f"Give one budget, not {' and '.join(sorted(map(flag, budgets)))}.")
    return bool(budgets)


def _changed(base: Settings, changes: Settings) -> Settings:
    kept = {key: value for key, value in base.items() if key not in BUDGETS} if _has_budget(changes) else dict(base)
    return {key: value for key, value in override(kept, changes).items() if value is not None}


@dataclass(frozen=True)
class Design:
    """What a sweep varies: the `[sweep]` table of a config file."""

    variants: Mapping[str, Any] = field(default_factory=dict)
    grid: Mapping[str, Any] = field(default_factory=dict)
    random: int = 0
    seeds: int = 3
    tune_rate: bool = False
    tokens: float | None = None
    flops: float | None = None

    @classmethod
    def of(cls, from_file: Any, given: Mapping[str, Any]) -> Self:
        given = {name: value for name, value in given.items() if value is not None}
        if not isinstance(from_file, Mapping):
            raise UserError("In a config file, sweep must be a table: write [sweep].")
        stored = {name.replace("-", "_"): value for name, value in from_file.items()}
        known = [each.name for each in dataclasses.fields(cls)]
        for name in stored.keys() - known:
            raise UserError(f"Unknown setting sweep.{name}. {suggestion(name, known)}")
        is_replaced = _has_budget(given)
        kept = {name: value for name, value in stored.items() if not (is_replaced and name in AMOUNTS)}
        return cls(**kept | {name: value for name, value in given.items() if name in known})

    def __post_init__(self) -> None:
        for name, low in (("seeds", 1), ("random", 0)):
            if not (type(value := getattr(self, name)) is int and low <= value <= MAX_RUNS):
                raise UserError(f"--{name} must be a whole number from {low} to {MAX_RUNS}, not {value!r}.")
        if not isinstance(self.tune_rate, bool):
            raise UserError(f"--tune-rate must be true or false, not {self.tune_rate!r}.")
        tables = [self.grid, self.variants, *(self.variants.values() if isinstance(self.variants, Mapping) else ())]
        if not all(isinstance(each, Mapping) for each in tables):
            raise UserError("variants must map each name to its settings, and grid each setting to its values.")

    def _points(self, base: Settings) -> Iterator[Settings]:
        """More draws extend the same sequence, so that a longer search reuses a shorter one's runs."""
        axes = {key: _choices(key, values) for key, values in leaves(self.grid)}
        if isinstance(widths := axes.get("model.width"), Range):
            axes["model.width"] = widths._replace(multiple=math.lcm(16, 2 * base.get("model.heads", 1)))
        if self.tune_rate and "optimizer.learning_rate" in axes:
            raise UserError("--tune-rate chooses the learning rate. Leave that out of the grid.")
        if not self.random:
            if any(isinstance(each, Range) for each in axes.values()):
                raise UserError("A range such as 0.001..0.1 needs --random N. For a grid, list the values.")
            yield from (dict(zip(axes, point, strict=True)) for point in itertools.product(*axes.values()))
            return
        if not axes:
            raise UserError("--random draws from the settings of --vary. Give some.")
        chance = random.Random(base.get("seed", 0))
        drawn: set[tuple[Any, ...]] = set()
        for _ in range(100 * self.random):  # a small grid has fewer distinct points than were asked for
            point = tuple(
                each.draw(chance) if isinstance(each, Range) else chance.choice(each) for each in axes.values()
            )
            if point not in drawn and len(drawn) < self.random:
                drawn.add(point)
                yield dict(zip(axes, point, strict=True))

    def expand(self, base: Settings) -> dict[str, Settings]:
        """Each named variant at each point of the grid. The first is the baseline."""
        amounts = {key: _value(key, getattr(self, key)) for key in AMOUNTS if getattr(self, key) is not None}
        base = _changed(base, amounts)
        named = {
            str(name): {key: _value(key, value) for key, value in leaves(changes, with_none=True)}
            for name, changes in (self.variants or {"": {}}).items()
        }
        points = list(itertools.islice(self._points(base), MAX_RUNS + 1))
        if len(named) * len(points) * self.seeds > MAX_RUNS:
            raise UserError(f"This sweep has more than {MAX_RUNS:,} runs. Vary less, or sample it with --random N.")
        variants = {}
        for (name, changes), point in itertools.product(named.items(), points):
            if both := changes.keys() & point.keys():
                raise UserError(f"{min(both)} is set by both the variant {name} and the grid. Leave one out.")
            words = [f"{key.rpartition('.')[2]}={shown(key, value)}" for key, value in point.items()]
            label = " ".join([name, *words]).strip() or "baseline"
            if label in variants:
                raise UserError(f"Two variants would be named {label}. Give them as named variants.")
            variants[label] = _changed(base, changes | point)
        return variants
