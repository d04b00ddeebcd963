"""The one place where bytes become text: a text file is one document, and so is a JSONL record."""

import codecs
import io
import json
import logging
import os
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import PurePath
from typing import IO, Any, TypeAlias

from lmjax.config.settings import as_paths
from lmjax.files import is_remote
from lmjax.interface import UserError
from lmjax.text.sources import Source, find_sources, report_skipped

log = logging.getLogger(__name__)

Paths: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

MAX_BYTES = 2**30  # of text in one command, after decompression: it is all held in memory
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz"}
RECORD_SUFFIXES = (".jsonl", ".ndjson")


class NotText(UserError):
    """A binary file."""


def normalize(text: str) -> str:
    """Universal newlines and composed accents, for text from files and from arguments alike."""
    return unicodedata.normalize("NFC", text.replace("\r\n", "\n").replace("\r", "\n"))


def _decode(raw: bytes, name: str, encoding: str) -> str:
    try:
        text = raw.decode(encoding)
    except LookupError as error:
        raise UserError(f"Unknown --encoding {encoding}. Try utf-8, utf-16 or cp1252.") from error
    except UnicodeError as error:
        if b"\0" not in raw or raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise UserError(
                f"{name} is not {encoding} text ({error}). Save it as UTF-8 or, if all the files are alike, "
                "name their encoding, such as --encoding cp1252 or utf-16."
            ) from error
        text = "\0"
    if "\0" in text:
        raise NotText(f"{name} is a binary file, not {encoding} text. If it is UTF-16, add --encoding utf-16.")
    return normalize(text.removeprefix("\ufeff"))


@contextmanager
def _open(source: Source) -> Iterator[IO[bytes]]:
    import fsspec.compression  # only commands that read files pay for the import

    options: dict[str, Any] = {}
    if source.location.startswith(("http://", "https://")):
        # One streamed request, through the user's proxy if there is one.
        options = {"block_size": 0, "client_kwargs": {"trust_env": True}}
    decompress = fsspec.compression.compr[COMPRESSIONS.get(PurePath(str(source)).suffix.lower())]
    if is_remote(source.location):
        filesystem, path = fsspec.url_to_fs(source.location, **options)
        stream = filesystem.open(path, "rb")
    else:
        stream = open(source.location, "rb")  # noqa: SIM115, PTH123 (closed below)
    with stream:
        yield decompress(stream, mode="rb")


def _read_bounded(file: IO[bytes], name: str, room: int) -> bytes:
    content = io.BytesIO()
    while piece := file.read(2**20):
        if content.write(piece) and content.tell() > room:
            raise UserError(f"{name} takes the text past {MAX_BYTES / 2**30:g} GiB, the most lmjax reads at once.")
    return content.getvalue()


def _read_bytes(source: Source, room: int) -> bytes:
    try:
        with _open(source) as file:
            return _read_bounded(file, str(source), room)
    except UserError:
        raise
    except Exception as error:  # each file system and decompressor has its own family of errors
        cause = error.__cause__ or error
        reason = getattr(cause, "strerror", None) or getattr(cause, "message", None) or str(cause)
        reason = "not found" if reason == source.location else reason.replace(source.location, str(source))
        raise UserError(f"Cannot read {source}: {reason}. Check that it exists and is whole.") from error


def _records(text: str, name: str, field: str) -> list[str]:
    documents: list[str] = []
    unusable: list[int] = []
    fields: dict[str, None] = {}
    for number, line in enumerate(text.split("\n"), start=1):
        if not line.strip():
            continue
        try:
            record = json.loads(line.removeprefix("\ufeff"))
            fields |= dict.fromkeys(record.keys())
            record[field].encode()  # fails on numbers, nulls and half a surrogate pair
            documents.append(normalize(record[field]))
        except (ValueError, KeyError, AttributeError, RecursionError):
            unusable.append(number)
    if unusable and not documents:
        found = f"Its fields are {', '.join(fields)}: pick one with --text-field" if fields else "Save one a line"
        raise UserError(f"{name} has no JSON object with a text field {field!r}. {found}.")
    if unusable:
        message = "%s: skipped %d of %d records that are not JSON with a text field %r; the first is on line %d."
        log.warning(message, name, len(unusable), len(unusable) + len(documents), field, unusable[0])
    return documents


def _holds_records(source: Source, text: str, field: str) -> bool:
    path = PurePath(str(source).lower())
    suffix = (path.with_suffix("") if path.suffix in COMPRESSIONS else path).suffix
    if suffix == ".json":
        # C4 names its JSON lines so, while in a folder of source code such a file is text.
        with suppress(ValueError, AttributeError, RecursionError):
            return source.named or field in json.loads(text.lstrip().partition("\n")[0]).keys()  # noqa: SIM118
    return suffix in RECORD_SUFFIXES


def read_documents(paths: Paths, encoding: str = "utf-8", text_field: str = "text") -> list[str]:
    """Every document of the files, folders, globs and URLs given, in order. Each path must hold some text."""
    documents: list[str] = []
    room = MAX_BYTES
    for path in as_paths(paths):
        count_before = len(documents)
        binary, empty = [], []
        for source in find_sources(path):
            raw = _read_bytes(source, room)
            try:
                text = _decode(raw, str(source), encoding)
            except NotText:
                if source.named:
                    raise
                binary.append(source)
                continue
            room -= len(raw)
            found = _records(text, str(source), text_field) if _holds_records(source, text, text_field) else [text]
            usable = [document for document in found if document and not document.isspace()]
            if not usable:
                empty.append(source)
            elif len(usable) < len(found):
                log.warning("%s: skipped %d record(s) with empty text.", source, len(found) - len(usable))
            documents += usable
        report_skipped(binary, "binary file(s)")
        if len(documents) == count_before and not (empty and len(as_paths(paths)) > 1):
            raise UserError(f"{Source(path, True)} is empty or holds no text. Give a path with some text in it.")
        report_skipped(empty, "empty file(s)")
    if not documents:
        raise UserError("The files given are all empty. Give a path with some text in it.")
    return documents


def read_lines(path: str | None, encoding: str = "utf-8", text_field: str = "text") -> list[str]:
    """The lines that are not blank, from a path or from standard input."""
    texts: Iterable[str]
    if path in (None, "-"):
        texts = [_decode(_read_bounded(sys.stdin.buffer, "Standard input", MAX_BYTES), "Standard input", encoding)]
    else:
        texts = read_documents(str(path), encoding, text_field)
    return [line for text in texts for line in text.split("\n") if line.strip()]
