"""The one place where bytes become text: a file to its records, and a record to its document."""

import codecs
import io
import itertools
import json
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from lmjax.interface import UserError
from lmjax.text import archives, records, tables
from lmjax.text.records import Losses, NoTextField, NotText, Reading, Record, choose_field
from lmjax.text.sources import Source

JSON_SUFFIXES = (".jsonl", ".ndjson")
TABLE_SUFFIXES = (".csv", ".tsv")
SUFFIXES = (*JSON_SUFFIXES, *TABLE_SUFFIXES, *archives.SUFFIXES, ".json", ".parquet")
FIRST_RECORDS = 100


def normalize(text: str) -> str:
    """Universal newlines and composed accents, for text from files and from arguments alike."""
    return unicodedata.normalize("NFC", text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text)


@contextmanager
def decoded(file: IO[bytes], name: object, encoding: str) -> Iterator[IO[str]]:
    start = file.peek(4096)[:4096]  # type: ignore[attr-defined]
    try:
        text = io.TextIOWrapper(file, "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding)
    except LookupError as error:
        raise UserError(f"Unknown --encoding {encoding}. Try utf-8, utf-16 or cp1252.") from error
    try:
        yield text
    except UnicodeError as error:
        if getattr(error, "reason", "") == "unexpected end of data" and len(start) == 4096:
            raise EOFError("it ends in the middle of a character") from error
        if b"\0" in start and not start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise _binary(name, encoding) from error
        raise UserError(
            f"{name} is not {encoding} text ({getattr(error, 'reason', error)}). Save it as UTF-8 or, if all the files "
            "are alike, name their encoding, such as --encoding cp1252 or utf-16."
        ) from error


def _binary(name: object, encoding: str) -> NotText:
    return NotText(f"{name} is a binary file, not {encoding} text. Unpack it or, for UTF-16, add --encoding utf-16.")


def text_lines(text: IO[str], source: Source, encoding: str) -> Iterator[str]:
    for number in itertools.count(0 if source.suffix in TABLE_SUFFIXES else 1):  # a header is no record
        line = text.readline(records.MAX_DOCUMENT + 1)
        if not line:
            return
        if number <= 1 and "\0" in line:
            raise _binary(source, encoding)
        if len(line) > records.MAX_DOCUMENT:
            raise records.too_large(source, number)
        yield line


def text_pieces(text: IO[str], name: object, how: Reading, start: str = "") -> Iterator[Record]:
    """A text file in pieces that end at line ends or, in a very long line, at a space. Joined, they are the file."""
    for number in itertools.count(1):
        piece = start + text.read(how.piece) + text.readline(how.piece)
        start = ""
        if not piece:
            return
        if "\0" in piece:
            raise (
                _binary(name, how.encoding)
                if number == 1
                else UserError(f"{name} is binary after its start, or damaged.")
            )
        if len(piece) >= 2 * how.piece and not piece.endswith("\n"):
            if (cut := piece.rfind(" ", how.piece)) > 0:
                piece, start = piece[:cut], piece[cut:]
            elif len(piece := piece + text.readline(records.MAX_DOCUMENT)) > records.MAX_DOCUMENT:
                raise records.too_large(name, number)
        yield Record(number, "piece", piece)


def _json_fields(line: str) -> list[str] | None:
    with suppress(ValueError, AttributeError, RecursionError):
        return list(json.loads(line.removeprefix("\ufeff")).keys())
    return None


def _json_records(lines: Iterator[str], source: Source, text_field: str) -> Iterator[Record]:
    found = (Record(number, "json", line) for number, line in enumerate(lines, start=1) if not line.isspace())
    first: list[Record] = []
    fields: dict[str, None] = {}
    for record in itertools.islice(found, FIRST_RECORDS):
        first.append(record)
        fields |= dict.fromkeys(_json_fields(record.content) or ())
        with suppress(NoTextField):
            choose_field(fields, text_field, source)
            break
    if first and not fields:
        raise UserError(f"{source} has no JSON object with a text field {text_field!r}. Save one a line.")
    if first:
        choose_field(fields, text_field, source)
    yield from itertools.chain(first, found)


def _text_records(text: IO[str], source: Source, how: Reading, losses: Losses) -> Iterator[Record]:
    lines = text_lines(text, source, how.encoding)
    if how.is_plain:
        return text_pieces(text, source, how)
    if source.suffix in TABLE_SUFFIXES:
        return tables.delimited_records(lines, source, how, losses)
    if source.suffix in JSON_SUFFIXES or (source.suffix == ".json" and source.named):
        return _json_records(lines, source, how.text_field)
    start = []
    if source.suffix == ".json":
        # C4 names its JSON lines so, while in a folder of source code such a file is text.
        start = list(itertools.islice(lines, 8))
        objects = [fields for fields in map(_json_fields, start) if fields]
        wanted = how.text_field.split(",")
        if len(objects) > 1 or any(field in fields for fields in objects for field in wanted):
            return _json_records(itertools.chain(start, lines), source, how.text_field)
        if "".join(start).lstrip().startswith("[") and any(f'"{field}":' in line for line in start for field in wanted):
            raise NotText(f"{source} is one JSON array. Save its records one a line.")
    return text_pieces(text, source, how, "".join(start))


def _records(source: Source, how: Reading, losses: Losses) -> Iterator[Record]:
    if source.shard is not None:
        yield from tables.dataset_records(source, how.text_field, losses)
        return
    with source.open() as file:
        if source.suffix in archives.SUFFIXES:
            yield from archives.archive_records(file, source, losses)
        elif source.suffix == ".parquet":
            yield from tables.parquet_records(file, source, how.text_field, losses)
        else:
            with decoded(file, source, how.encoding) as text:
                yield from _text_records(text, source, how, losses)


def read_records(source: Source, how: Reading, losses: Losses) -> Iterator[Record]:
    last = None
    try:
        with source.failures():
            try:
                for last in _records(source, how, losses):
                    yield last
            except EOFError:
                if last is None or last.form == "piece":
                    raise
                losses.damaged(source, last.number + 1, "is cut off, and was skipped")
        if last is None:
            losses.skipped_files.append(f"{source} is empty or holds no text.")
    except (NotText, NoTextField) as error:
        # A folder of source code may well hold a table of numbers.
        is_wrong_field = isinstance(error, NoTextField) and source.suffix not in TABLE_SUFFIXES
        if source.named or is_wrong_field or source.suffix in JSON_SUFFIXES:
            raise
        losses.skipped_files.append(str(error))


def to_document(record: Record, name: object, how: Reading, losses: Losses) -> str:
    """Empty if the record has no text."""
    text = record.content
    if record.form == "html":
        text = archives.main_text(text)
    elif record.form == "json":
        try:
            fields = json.loads(text.removeprefix("\ufeff"))
            text = fields[choose_field(fields.keys(), how.text_field, name)]
            text.encode()  # fails on numbers, nulls and half a surrogate pair
        except (ValueError, AttributeError, RecursionError, NoTextField):
            losses.damaged(name, record.number, f"is not JSON with a text field {how.text_field!r}, and was skipped")
            return ""
    if record.form == "piece":
        return normalize(text)
    text = normalize(text.removeprefix("\ufeff"))
    if not text or text.isspace():
        losses.note(name, record.number, "has no text")
        return ""
    return text
