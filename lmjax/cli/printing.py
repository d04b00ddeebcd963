"""Results on standard output."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from lmjax.files import json_line
from lmjax.study.tables import Table


def print_json(record: Any) -> None:
    print(json_line(record), end="")


def print_fields(fields: Mapping[str, Any], as_json: bool = False) -> None:
    if as_json:
        print_json(fields)
        return
    known = {name: value for name, value in fields.items() if value is not None}
    width = max(map(len, known)) + 2
    for name, value in known.items():
        print(f"{name.replace('_', ' '):<{width}}{f'{value:.7g}' if isinstance(value, float) else value}")


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(Table(header, [list(map(str, row)) for row in rows]).text())
