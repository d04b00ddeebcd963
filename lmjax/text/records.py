"""What the readers of all formats share: their options, their records, and the count of those they cannot use."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from lmjax.interface import UserError

log = logging.getLogger(__name__)

MAX_DOCUMENT = 2**26  # bytes or characters, unpacked
MAX_WARNINGS = 20


class Reading(NamedTuple):
    encoding: str = "utf-8"
    text_field: str = "text"
    strict: bool = False
    piece: int = 2**16  # characters; where a text file is not read whole, its documents are about this long
    delimiter: str | None = None  # of a table; by default the one that gives a header with the fields wanted
    skip_rows: int = 0
    is_plain: bool = False  # text is read as it is, whatever its file is called

    def for_files(self, count: int, size: float | None) -> "Reading":
        """A single text file is cut finely enough for a tenth of it to be held out."""
        return self._replace(piece=int(min(self.piece, max(1000, size / 100)))) if count == 1 and size else self


def table_reading(
    encoding: str = "utf-8", delimiter: str | None = None, skip_rows: int = 0, strict: bool = False
) -> Reading:
    delimiter = "\t" if delimiter in ("tab", "\\t") else delimiter
    if skip_rows < 0 or (delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n')):
        raise UserError("--delimiter is one character, or tab, and --skip-rows is 0 or more.")
    return Reading(encoding, strict=strict, delimiter=delimiter, skip_rows=skip_rows)


class Record(NamedTuple):
    """A document before the slow part of reading, which can then be skipped or given to another core."""

    number: int  # in its file, from 1
    form: Literal["text", "json", "html", "piece"]  # a piece is part of a text file
    content: str


class NotText(UserError):
    """A file that is an error if named, and is skipped if it was only found in a folder."""


class NoTextField(UserError):
    pass


def choose_field(fields: Iterable[str], text_field: str, name: object) -> str:
    """`text_field` may list several, with commas, for files that differ: the first that is there is taken."""
    present = list(fields)
    for wanted in (text_field, *text_field.split(",")):
        if wanted in present:
            return wanted
    for wanted in text_field.lower().split(","):
        if found := [field for field in present if field.lower() == wanted]:
            return found[0]
    listed = ", ".join(f"{each:.40}" for each in present[:30])
    raise NoTextField(f"{name} has no field {text_field!r}. Its fields are {listed}: pick one with --text-field.")


def too_large(name: object, number: int) -> UserError:
    return UserError(
        f"{name}: record {number} unpacks to more than {MAX_DOCUMENT >> 20} MiB, the limit for one document. "
        "Split it, or leave the file out."
    )


@dataclass
class Losses:
    """Everything that was skipped or found damaged. Each entry has `file`, `fault`, `count` and its first `record`."""

    strict: bool = False
    entries: dict[tuple[str, str], dict[str, Any]] = field(default_factory=dict)
    skipped_files: list[str] = field(default_factory=list)  # each one's reason

    def damaged(self, name: object, number: int, fault: str) -> None:
        if self.strict:
            raise UserError(f"{name}: record {number} {fault}. Without --strict, the rest of the file is read.")
        self.note(name, number, fault)

    def note(self, name: object, number: int, fault: str, count: int = 1) -> None:
        entry = {"file": str(name), "record": number, "fault": fault, "count": 0}
        self.entries.setdefault((str(name), fault), entry)["count"] += count

    def clear(self) -> None:
        self.entries.clear()
        self.skipped_files.clear()

    def report(self) -> None:
        entries = list(self.entries.values())
        for entry in entries[:MAX_WARNINGS]:
            others = f" ({entry['count'] - 1:,} more like it)" if entry["count"] > 1 else ""
            log.warning("%s: record %d %s%s.", entry["file"], entry["record"], entry["fault"], others)
        if rest := entries[MAX_WARNINGS:]:
            count, files = sum(entry["count"] for entry in rest), len({entry["file"] for entry in rest})
            log.warning("%d more records in %d files are damaged or have no text.", count, files)
        if self.skipped_files:
            log.warning("Skipped %d file(s) with no usable text. %s", len(self.skipped_files), self.skipped_files[0])
