"""Records with all their fields, from tables, JSON, Parquet, CoNLL columns or a Hugging Face data set."""

import itertools
import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from lmjax.interface import UserError
from lmjax.text import hub, tables
from lmjax.text.formats import JSON_SUFFIXES, decoded, text_lines
from lmjax.text.reading import Room
from lmjax.text.records import Losses, Reading
from lmjax.text.sources import Source

Rows = Iterator[tuple[int, dict[str, Any]]]  # each with its number in the file, from 1

CONLL_SUFFIXES = (".conll", ".conllu", ".iob", ".bio")
HEADER_WORDS, HEADER_TAGS = ("word", "words", "token", "tokens"), ("tag", "tags", "label", "labels", "ner", "pos")


class Shape(NamedTuple):
    """What is known of a text file beforehand."""

    wanted: Collection[str] = ()  # fields, one of which marks the header
    columns: Sequence[str] = ()  # their names, if there may be no header
    is_bare: bool = False  # tabs part the fields, and quotes are text
    is_conll: bool = False
    is_json: bool = False


def _table(lines: Iterator[str], source: Source, how: Reading, shape: Shape, losses: Losses) -> Rows:
    rows: Iterator[Any]
    if shape.is_bare:
        delimiter = "\t"
        rows = (
            line.removesuffix("\n").split("\t") for line in itertools.islice(lines, how.skip_rows, None) if line.strip()
        )
    else:
        delimiter, rows = tables.delimited_rows(lines, source, how, shape.wanted)
    first = next(rows, None) or []
    names = [name.strip() for name in first]
    has_header = {name.lower() for name in shape.wanted if not name.isdecimal()} & set(map(str.lower, names))
    is_numbered = any(name.isdecimal() for name in shape.wanted) and not all(map(str.isdecimal, filter(None, names)))
    if first and not has_header and (shape.columns or is_numbered):
        names = list(shape.columns) or [str(place + 1) for place in range(len(first))]
        rows = itertools.chain([first], rows)
    if twice := [name for name in shape.wanted if [each.lower() for each in names].count(name.lower()) > 1]:
        raise UserError(f"{source} has two columns named {twice[0]}. Rename one.")
    for number, row in tables.whole_rows(rows, len(names), delimiter, source, losses):
        yield number, dict(zip(names, row, strict=True))


def _conll(lines: Iterator[str], source: Source, losses: Losses) -> Rows:
    """A word and its tag on each line, and a blank line after each sentence."""
    blocks = (list(block) for is_blank, block in itertools.groupby(lines, str.isspace) if not is_blank)
    for number, block in enumerate(blocks, start=1):
        rows = [line.strip("\n").split("\t") if "\t" in line else line.split() for line in block]
        if source.suffix == ".conllu":
            rows = [row[1:4] for row in rows if row[0].isdecimal()]
        # A comment has no tab where its sentence has, or is a hash and some words.
        is_comment = [line[0] == "#" and "\t" not in line and ("\t" in block[-1] or " = " in line) for line in block]
        if source.suffix != ".conllu":
            rows = [row for row, skip in zip(rows, is_comment, strict=True) if not skip and row[0] != "-DOCSTART-"]
        if number == 1 and rows and rows[0][0].lower() in HEADER_WORDS and rows[0][-1].strip().lower() in HEADER_TAGS:
            del rows[0]
        if len({len(row) for row in rows}) > 1:
            losses.damaged(source, number, "has lines with different numbers of columns, and was skipped")
        elif rows:
            tags = [row[-1].strip() for row in rows] if len(rows[0]) > 1 else None
            yield number, {"tokens": [row[0] for row in rows], "tags": tags}


def _parsed(text: str) -> Any:
    try:
        value = json.loads(text.removeprefix("\ufeff"))
        if re.search(r"\\u[dD][89a-fA-F]", text):
            json.dumps(value, ensure_ascii=False).encode()  # fails on half a surrogate pair
    except (ValueError, RecursionError):
        return None
    return value


def _objects(numbered: Iterable[tuple[int, Any]], source: Source, losses: Losses) -> Rows:
    for number, value in numbered:
        if isinstance(value, dict):
            yield number, value
        else:
            losses.damaged(source, number, "is not a JSON object, and was skipped")


def _json(lines: Iterable[str], source: Source, losses: Losses) -> Rows:
    return _objects(((n, _parsed(line)) for n, line in enumerate(lines, start=1) if line.strip()), source, losses)


def _whole_json(text: str, source: Source, losses: Losses) -> Rows:
    """One object, an array of them, or lines of them after all."""
    if (whole := _parsed(text)) is not None:
        return _objects(enumerate(whole if isinstance(whole, list) else [whole], start=1), source, losses)
    if text.strip() and not isinstance(_parsed(text.lstrip().partition("\n")[0]), dict):
        raise UserError(f"{source} is not JSON, or is cut off.")
    return _json(text.split("\n"), source, losses)


def _dataset(source: Source) -> Rows:
    """Classes that the data set numbers get their names."""
    dataset = hub.open_dataset(source.location)
    features = (dataset.features or {}).items()
    named = {key: names for key, kind in features if (names := getattr(getattr(kind, "feature", kind), "names", None))}

    def name(key: str, value: Any) -> Any:
        if isinstance(value, list):
            return [name(key, each) for each in value]
        return None if value is None or value < 0 else ClassName(named[key][value], value)

    for number, row in enumerate(dataset.shard(dataset.num_shards, source.shard), start=1):
        yield number, row | {key: name(key, row[key]) for key in named}


class ClassName(str):
    """Remembers its number, as a task may call the class otherwise."""

    number: int

    def __new__(cls, name: str, number: int) -> "ClassName":
        made = super().__new__(cls, name)
        made.number = number
        return made


def read_rows(source: Source, how: Reading, shape: Shape, losses: Losses) -> Rows:
    with source.failures():
        if source.shard is not None:
            yield from _dataset(source)
            return
        with source.open() as file:
            if source.suffix == ".parquet":
                import pyarrow.parquet

                batches = pyarrow.parquet.ParquetFile(file).iter_batches(tables.ROWS_AT_ONCE)
                yield from enumerate((row for batch in batches for row in batch.to_pylist()), start=1)
                return
            with decoded(file, source, how.encoding) as text:
                room = Room()
                if source.suffix == ".json":  # whose one line may be longer than any record
                    parts = (room.take(part, source) for part in iter(lambda: text.read(2**24), ""))
                    yield from _whole_json("".join(parts), source, losses)
                    return
                lines = (room.take(line, source) for line in text_lines(text, source, how.encoding))
                if shape.is_json or source.suffix in JSON_SUFFIXES:
                    yield from _json(lines, source, losses)
                    return
                start = list(itertools.islice(lines, tables.HEADER_LINES))
                lines = itertools.chain(start, lines)  # type: ignore[assignment]
                has_sentences = any(" " in line.rpartition("\t")[2].strip() for line in start if "\t" in line)
                if source.suffix in CONLL_SUFFIXES or (shape.is_conll and not has_sentences):
                    yield from _conll(itertools.islice(lines, how.skip_rows, None), source, losses)
                else:
                    yield from _table(lines, source, how, shape, losses)
