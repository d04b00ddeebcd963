"""Which choice a label means. One way of naming them must fit the whole file."""

from collections.abc import Sequence
from string import ascii_lowercase
from typing import Any

from lmjax.interface import UserError

Readings = dict[str, tuple[int, ...] | None]  # the right choices under each way that fits; None for no label


def readings(values: Sequence[Any], texts: Sequence[str], choices: Sequence[str], columns: Sequence[str]) -> Readings:
    """`texts` are the label's `values` as text."""
    if not texts:
        return {"": None}
    ways = {
        "number from 0": list(map(str, range(len(choices)))),
        "letter": list(ascii_lowercase[: len(choices)]),
        "column": [each.lower() for each in columns] * (len(columns) > 1),
    }
    found: Readings = {
        way: tuple(names.index(each.lower()) for each in texts)
        for way, names in ways.items()
        if all(each.lower() in names for each in texts)
    }
    if all(isinstance(each, str) for each in values) and set(texts) <= set(choices):
        found["text"] = tuple(map(list(choices).index, texts))
    if list(texts) == ["-1"]:  # as the hub marks no label
        found["number from 0"] = None
    if not found:
        raise UserError(f"The label {texts[0]!r:.60} is not a choice's text, its letter, or its number counted from 0.")
    return found


def settled(each_row: Sequence[Readings], name: object) -> list[tuple[int, ...] | None]:
    labelled = [set(row) for row in each_row if "" not in row]
    ways = sorted(set.intersection(*labelled)) if labelled else [""]
    results = [[row.get(way) for row in each_row] for way in ways]
    if not results or any(each != results[0] for each in results):
        cause = f"could each be a choice's {' or '.join(ways)}" if ways else "do not all name their choice in one way"
        raise UserError(f"The labels of {name} {cause}. Give them all as the right column's name, or as JSON numbers.")
    return results[0]
