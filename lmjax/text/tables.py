"""Tables: a document a row of CSV, TSV, Parquet or a Hugging Face data set."""

import csv
import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import IO, Any

from lmjax.interface import UserError
from lmjax.text import hub, records
from lmjax.text.records import Losses, Reading, Record, choose_field
from lmjax.text.sources import Source

ROWS_AT_ONCE = 256
HEADER_LINES = 20  # in which the header is looked for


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


def _header_cells(line: str, delimiter: str) -> list[str]:
    return [name for cell in next(csv.reader([line], delimiter=delimiter), []) if (name := cell.strip().lower())]


def _find_header(lines: Sequence[str], delimiters: str, wanted: Collection[str]) -> tuple[int, str] | None:
    """The first line that names the most wanted fields. If that is one, the lines above must have fewer cells."""
    found, most = None, 0
    for place, line in enumerate(lines):
        for delimiter in sorted(delimiters, key=line.count, reverse=True):
            cells = _header_cells(line, delimiter)
            named = len({name.lower() for name in wanted}.intersection(cells))
            above = (len(_header_cells(each, delimiter)) for each in lines[:place])
            if named > most and (named > 1 or all(count < len(cells) for count in above)):
                found, most = (place, delimiter), named
    return found


def delimited_rows(
    lines: Iterator[str], source: Source, how: Reading, wanted: Collection[str]
) -> tuple[str, Iterator[list[str] | None]]:
    """The delimiter, and the rows that are not empty, from the header on. None is a row with a quote out of place."""
    csv.field_size_limit(max(csv.field_size_limit(), records.MAX_DOCUMENT))
    lines = itertools.dropwhile(lambda line: not line.strip(",; \t\n"), itertools.islice(lines, how.skip_rows, None))
    start, given = list(itertools.islice(lines, HEADER_LINES)), how.delimiter
    if start and start[0].startswith("sep=") and len(start[0]) == len("sep=,\n"):  # Excel's own hint
        given = given or start[0][4]
        del start[0]
    usual = "\t" if source.suffix == ".tsv" or not start else max(",;\t", key=start[0].count)
    titles, delimiter = _find_header(start, given or usual + ",;\t|", wanted) or (0, given or usual)
    if titles:
        records.log.info("%s: the %d line(s) above the header are not read.", source, titles)
    lines = itertools.chain(start[titles:], lines)

    def rows() -> Iterator[list[str] | None]:
        number = 0
        try:
            for row in _quoted_or_plain_rows(lines) if delimiter == "\t" else _csv_rows(lines, delimiter):
                if row is None or "".join(row).strip():
                    number += 1
                    yield row
        except csv.Error as error:
            if "field limit" in str(error):
                raise records.too_large(source, number) from error
            raise UserError(f"{source}: record {number} has a quote out of place ({error}). Double it.") from error

    return delimiter, rows()


def whole_rows(
    rows: Iterable[list[str] | None], width: int, delimiter: str, source: Source, losses: Losses
) -> Iterator[tuple[int, list[str]]]:
    for number, row in enumerate(rows, start=1):
        if row is None:
            losses.damaged(source, number, "has a quote out of place, and was skipped")
        elif width == 1:
            yield number, [delimiter.join(row)]
        elif len(row) != width:  # an unquoted comma would cut the text short, or move another column there
            losses.damaged(source, number, "has the wrong number of fields, and was skipped")
        else:
            yield number, row


def delimited_records(lines: Iterator[str], source: Source, how: Reading, losses: Losses) -> Iterator[Record]:
    text_field = how.text_field
    delimiter, rows = delimited_rows(lines, source, how, () if text_field.isdecimal() else text_field.split(","))
    if (first := next(rows, ())) == ():
        return
    fields = [name.strip() for name in first or []]
    # A column's number means that there is no header, unless the header is numbers, as pandas writes by default.
    is_numbered = text_field in fields and all(name.isdecimal() or not name for name in fields)
    if text_field.isdecimal() and int(text_field) <= len(fields) and not is_numbered:
        fields, rows = [str(place + 1) for place in range(len(fields))], itertools.chain([list(first or [])], rows)
    column = fields.index(choose_field(fields, text_field, source))
    for number, row in whole_rows(rows, len(fields), delimiter, source, losses):
        yield Record(number, "text", row[column])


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
