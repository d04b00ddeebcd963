"""Tables: a document a row of CSV, TSV, Parquet or a Hugging Face data set."""

import csv
import itertools
from collections.abc import Iterable, Iterator
from typing import IO, Any

from lmjax.interface import UserError
from lmjax.text import hub, records
from lmjax.text.records import Losses, Record, choose_field
from lmjax.text.sources import Source

ROWS_AT_ONCE = 256


def _quoted_or_plain_rows(lines: Iterator[str]) -> Iterator[list[str]]:
    """Spreadsheets quote the fields of a TSV and corpora do not. The first quote that is out of place tells."""
    row_lines: list[str] = []

    def remembered() -> Iterator[str]:
        for line in lines:
            row_lines.append(line)
            yield line

    width = None
    try:
        for row in csv.reader(remembered(), delimiter="\t", strict=True):
            width = width or len(row)
            are_rows = len(row) != width or (width > 1 and all(line.count("\t") == width - 1 for line in row_lines))
            if len(row_lines) > 1 and are_rows:
                break
            row_lines.clear()
            yield row
    except csv.Error:
        pass
    yield from (line.removesuffix("\n").split("\t") for line in itertools.chain(row_lines, lines))


def _csv_rows(lines: Iterator[str], delimiter: str) -> Iterator[list[str] | None]:
    """None for a row with text after a closing quote."""
    reader = csv.reader(lines, delimiter=delimiter, strict=True)
    while True:
        try:
            yield from reader
            return
        except csv.Error as error:
            if "expected after" not in str(error):
                raise
            yield None


def delimited_records(lines: Iterator[str], source: Source, text_field: str, losses: Losses) -> Iterator[Record]:
    header = next((line for line in lines if line.strip()), None)
    if header is None:
        return
    csv.field_size_limit(max(csv.field_size_limit(), records.MAX_DOCUMENT))
    delimiter = "\t" if source.suffix == ".tsv" else max(",;\t", key=header.count)
    if header.startswith("sep=") and len(header) == len("sep=,\n"):  # Excel's own hint
        delimiter, header = header[4], next(lines, "")
    lines = itertools.chain([header], lines)
    rows = _quoted_or_plain_rows(lines) if delimiter == "\t" else _csv_rows(lines, delimiter)
    number = -1
    try:
        first = next(rows, None) or []
        fields = [name.strip() for name in first]
        # A column's number means that there is no header, unless the header is numbers, as pandas writes by default.
        is_numbered = text_field in fields and all(name.isdecimal() or not name for name in fields)
        if text_field.isdecimal() and int(text_field) <= len(first) and not is_numbered:
            fields, rows = [str(place + 1) for place in range(len(first))], itertools.chain([first], rows)
        column, number = fields.index(choose_field(fields, text_field, source)), 0
        for number, row in enumerate((row for row in rows if row is None or "".join(row).strip()), start=1):
            if row is None:
                losses.damaged(source, number, "has a quote out of place, and was skipped")
            elif len(fields) == 1:
                yield Record(number, "text", delimiter.join(row))
            elif len(row) != len(fields):  # an unquoted comma would cut the text short, or move another column there
                losses.damaged(source, number, "has the wrong number of fields, and was skipped")
            else:
                yield Record(number, "text", row[column])
    except csv.Error as error:
        if "field limit" in str(error):
            raise records.too_large(source, number + 1) from error
        raise UserError(f"{source}: record {number + 1} has a quote out of place ({error}). Double it.") from error


def _cells(values: Iterable[Any], source: Source, field: str, losses: Losses) -> Iterator[Record]:
    for number, value in enumerate(values, start=1):
        if not isinstance(value, str | None):
            raise UserError(f"{source}: the field {field!r} holds {type(value).__name__}, not text. See --text-field.")
        if value is None:
            losses.note(source, number, "has no text")
        elif len(value) > records.MAX_DOCUMENT:
            raise records.too_large(source, number)
        else:
            yield Record(number, "text", value)


def parquet_records(file: IO[bytes], source: Source, text_field: str, losses: Losses) -> Iterator[Record]:
    import pyarrow.parquet

    table = pyarrow.parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
    field = choose_field(table.schema_arrow.names, text_field, source)

    def values() -> Iterator[Any]:
        rows_before = 0
        for index in range(table.num_row_groups):
            group = table.metadata.row_group(index)
            columns = map(group.column, range(group.num_columns))
            size = sum(column.total_uncompressed_size for column in columns if column.path_in_schema == field)
            if size > (records.MAX_DOCUMENT + 1024) * max(1, group.num_rows):
                raise records.too_large(source, rows_before + 1)
            rows_before += group.num_rows
            for batch in table.iter_batches(ROWS_AT_ONCE, [index], [field], use_threads=False):
                yield from batch.column(0).to_pylist()

    return _cells(values(), source, field, losses)


def dataset_records(source: Source, text_field: str, losses: Losses) -> Iterator[Record]:
    dataset = hub.open_dataset(source.location)
    batches = iter(dataset.shard(dataset.num_shards, source.shard).iter(ROWS_AT_ONCE))
    if first := next(batches, None):
        field = choose_field(first, text_field, source.location)
        values = (value for batch in itertools.chain([first], batches) for value in batch[field])
        yield from _cells(values, source, field, losses)
