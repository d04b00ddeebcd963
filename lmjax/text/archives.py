"""Web archives: the pages of WARC files, and the extracted text of WET files."""

import io
import zlib
from collections.abc import Generator
from typing import IO, Any

from lmjax.interface import UserError, from_extra
from lmjax.text import records
from lmjax.text.records import Losses, NotText, Record
from lmjax.text.sources import Source

SUFFIXES = (".warc", ".wet", ".wat")
HTML_TYPES = ("text/html", "application/xhtml+xml")
NEXT_RECORD = b"\r\n\r\nWARC/1."


class _Guarded(io.RawIOBase):
    """Keeps what FastWARC would hide: that the file ended early, a failed read, or a header with no end."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self.failure: Exception | None = None
        self.position = 0
        self.limit: float = records.MAX_DOCUMENT
        self.tail = b""

    def read(self, size: int = -1) -> bytes:
        try:
            content = b"" if self.failure or self.position > self.limit else self._file.read1(size)
        except Exception as error:
            self.failure, content = error, b""
        self.position += len(content)
        self.tail = (self.tail + content[-4:])[-4:]
        return content

    def tell(self) -> int:
        return self.position


def main_text(html: str) -> str:
    extraction = from_extra("resiliparse.extract.html2text", "web", "Reading HTML")
    return extraction.extract_plain_text(html, main_content=True, list_bullets=False, alt_texts=False)


def _page(record: Any) -> tuple[bytes, str | None, bool] | None:
    """A response's body, its character set and whether it is HTML; None for errors, images and the like."""
    record.parse_http(auto_decode="all")
    kind = (record.http_content_type or "").lower()
    if record.http_headers.status_code != 200 or kind not in (*HTML_TYPES, "text/plain"):
        return None
    return record.reader.read(records.MAX_DOCUMENT + 1), record.http_charset, kind in HTML_TYPES


def _read_record(record: Any, number: int, source: Source, losses: Losses, swallowed: list[bytes]) -> Record | None:
    kind, declared = record.headers.get("WARC-Type"), record.content_length
    if kind != "conversion" and not (kind == "response" and record.is_http):
        return None
    if declared > records.MAX_DOCUMENT:
        if kind == "conversion":
            raise records.too_large(source, number)
        losses.note(source, number, "is too large for a page, and was skipped")
        return None
    record.freeze()
    if record.content_length < declared:
        losses.damaged(source, number, "is cut off, and was skipped")
        return None
    is_sound = record.verify_block_digest() if "WARC-Block-Digest" in record.headers else None
    try:
        page = (record.reader.read(), "utf-8", False) if kind == "conversion" else _page(record)
    except (OSError, ValueError, zlib.error):
        losses.damaged(source, number, "has a body that cannot be unpacked, and was skipped")
        return None
    if page is None:
        return None
    body, charset, is_html = page
    if len(body) > records.MAX_DOCUMENT:
        losses.damaged(source, number, f"unpacks to more than {records.MAX_DOCUMENT >> 20} MiB, and was skipped")
        return None
    if is_sound is False or (is_sound is None and NEXT_RECORD in body):
        losses.damaged(source, number, "has a wrong length or checksum; its text was kept")
        body, mark, rest = body.partition(NEXT_RECORD)
        swallowed += [mark.lstrip() + rest] if mark else []
    if kind == "response":
        charsets = from_extra("resiliparse.parse.encoding", "web", "Reading HTML")
        charset = charsets.map_encoding_to_html5(charset or charsets.detect_encoding(body, from_html_meta=True))
    try:
        return Record(number, "html" if is_html else "text", body.decode(str(charset)))
    except UnicodeError:
        losses.damaged(source, number, "is not in the encoding it declares, and was skipped")
        return None


def archive_records(file: IO[bytes], source: Source, losses: Losses, number: int = 0) -> Generator[Record, None, int]:
    """Numbered from after `number`; returns the last."""
    warc = from_extra("fastwarc.warc", "web", f"Reading {source}")
    if not (start := file.peek(16)[:16].lstrip()).startswith(b"WARC/"):  # type: ignore[attr-defined]
        hint = "It is gzipped: add .gz to its name" if start.startswith(b"\x1f\x8b") else "Check its name"
        raise (UserError if start else NotText)(f"{source} is {'not a web archive' if start else 'empty'}. {hint}.")
    stream = _Guarded(file)
    # Quirks mode reads on past a wrong length.
    archive = warc.ArchiveIterator(stream, parse_http=False, quirks_mode=True, stream_detect=False)
    declared, was_cut, is_lost = 1, False, False
    while True:
        try:
            record = next(archive, None)
        except OSError:
            record, is_lost = None, True
        if stream.position > stream.limit:
            raise records.too_large(source, number + 1)
        if record is None:
            break
        number, declared = number + 1, record.content_length
        stream.limit = stream.position + declared + records.MAX_DOCUMENT
        swallowed: list[bytes] = []
        found = _read_record(record, number, source, losses, swallowed)
        was_cut = found is None and record.content_length < declared
        if found:
            yield found
        for rest in swallowed:  # records that a length too long took in; the last of them is cut
            number = yield from archive_records(io.BufferedReader(io.BytesIO(rest)), source, losses, number)
    if stream.failure and not isinstance(stream.failure, EOFError):
        raise stream.failure
    if is_lost and stream.read(1):
        losses.damaged(source, number + 1, "has a header that cannot be read; the rest of the file was skipped")
    elif not was_cut and (is_lost or stream.failure or stream.tail != b"\r\n\r\n"):
        # Half a header passes for a record with no content.
        losses.damaged(source, number := number + bool(declared), "is cut off, and was skipped")
    return number
