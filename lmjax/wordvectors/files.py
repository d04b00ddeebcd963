"""word2vec's text and binary files, and GloVe's, which are the first without its header."""

import gzip
import io
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from lmjax.files import replacing
from lmjax.interface import UserError
from lmjax.text.formats import decoded, normalize, text_lines
from lmjax.text.sources import Source

Entries = Iterator[tuple[str, NDArray[np.float32]]]

HEADER = re.compile(rb"(?:\xef\xbb\xbf)?\s*(\d{1,12})[ \t]+(\d{1,12})[ \t]*(?:\r?\n|\r)")
CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1f]")
MOST_DIMENSIONS = 2**14
LONGEST_WORD = 2**12  # bytes, in a binary file
SNIFFED = 2**16


def _numbers(fields: Sequence[Any]) -> NDArray[np.float32] | None:
    with suppress(ValueError), np.errstate(over="ignore"):
        return np.array(list(map(float, fields)), np.float32)
    return None


def _is_binary(start: bytes, dimensions: int) -> bool:
    """Floats' bytes are next to never printable throughout."""
    fields = start.lstrip().partition(b"\n")[0].split()
    if len(fields) > dimensions and _numbers(fields[-dimensions:]) is not None:
        return False
    return bool(CONTROL.search(start)) or not start.partition(b" ")[2][: 4 * dimensions].isascii()


def _binary_entries(file: IO[bytes], source: Source, dimensions: int, encoding: str) -> Entries:
    held, at, size = b"", 0, 4 * dimensions
    for number in range(1, 2**62):
        if len(held) - at <= LONGEST_WORD + size:
            held, at = held[at:] + file.read(2**20), 0
        space = held.find(b" ", at, at + LONGEST_WORD)
        if space < 0 or len(held) <= space + size:
            if held[at:].strip():
                raise UserError(f"{source} is cut off or damaged at word {number:,}.")
            return
        try:
            word = held[at:space].lstrip(b"\n").decode(encoding)
        except (UnicodeError, LookupError) as error:
            raise UserError(f"{source}: word {number:,} is not {encoding} text. Name its --encoding.") from error
        yield word, np.frombuffer(held, "<f4", dimensions, space + 1)
        at = space + 1 + size


def _text_entries(file: IO[bytes], source: Source, dimensions: int, encoding: str) -> Entries:
    with decoded(file, source, encoding) as text:
        for number, line in enumerate(text_lines(text, source, encoding), start=1 + bool(dimensions)):
            if fields := list(filter(None, line.replace("\t", " ").strip("\n").split(" "))):
                dimensions = dimensions or len(fields) - 1
                word, values = fields[: len(fields) - dimensions], _numbers(fields[-dimensions:])
                # A word may hold spaces, but one that ends in a number is a row that is too long.
                is_whole = len(fields) > dimensions > 0 and (len(word) == 1 or _numbers(word[-1:]) is None)
                if not is_whole or values is None:
                    raise UserError(f"{source}, line {number}: expected a word and {dimensions or 'its'} numbers.")
                yield " ".join(word), values


def read_vectors(source: Source, encoding: str = "utf-8") -> tuple[list[str], NDArray[np.float32]]:
    """Nothing is allocated on the header's word."""
    found: dict[str, None] = {}
    table, entries = io.BytesIO(), 0
    with source.failures(), source.open() as opened:
        if encoding.lower().replace("_", "-").startswith(("utf-16", "utf16", "utf-32")):
            raise UserError(f"{source}: vectors are not read from {encoding}. Save the file as UTF-8.")
        file: Any = io.BufferedReader(opened, SNIFFED)  # type: ignore[type-var]
        header = HEADER.match(start := file.peek(SNIFFED))
        count, dimensions = map(int, header.groups()) if header else (None, 0)
        if header and not 1 <= dimensions <= MOST_DIMENSIONS:
            raise UserError(f"{source} has {dimensions:,} dimensions. From 1 to {MOST_DIMENSIONS:,} are read.")
        file.read(header.end() if header else 0)
        read = _binary_entries if header and _is_binary(start[header.end() :], dimensions) else _text_entries
        for word, values in read(file, source, dimensions, encoding):
            entries += 1
            if (word := normalize(word)) not in found:
                found[word] = None
                table.write(values.astype("<f4", copy=False).data)
    if not entries or count not in (None, entries):
        raise UserError(f"{source} holds {entries:,} vectors" + (f", and its header says {count:,}." if count else "."))
    vectors, words = np.frombuffer(table.getbuffer(), "<f4").reshape(len(found), -1), list(found)
    if len(bad := np.flatnonzero(~np.isfinite(vectors).all(1))):
        raise UserError(f"{source}: the vector of {words[bad[0]]!r:.60} is not finite.")
    if entries > len(found):
        logging.getLogger(__name__).warning(
            "%s repeats %d word(s). Each keeps its first vector.", source, entries - len(found)
        )
    return words, vectors


def holds_vectors(path: Path) -> bool:
    with suppress(Exception), Source(str(path)).open() as file:
        header = HEADER.match(start := file.read(2**20))
        rest, dimensions = (start[header.end() :], int(header[2])) if header else (b"", 0)
        return bool(header) and (
            _is_binary(rest, dimensions) or len(rest.partition(b"\n")[0].split()) == dimensions + 1
        )
    return False


def write_vectors(path: Path, words: Sequence[str], vectors: NDArray[np.float32]) -> None:
    """Binary if the name ends in `.bin`, with or without `.gz`."""
    source, row_format = Source(str(path)), " ".join(["%.9g"] * vectors.shape[1])
    if spaced := sum(len(each.encode().split()) > 1 for each in words):
        logging.getLogger(__name__).warning("%d word(s) have spaces, which word2vec's files hold as _.", spaced)
    with replacing(path) as raw, gzip.open(raw, "wb", 1) if source.compression else nullcontext(raw) as file:
        file.write(b"%d %d\n" % vectors.shape)
        for word, row in zip(words, vectors.astype("<f4", copy=False), strict=True):
            values = row.tobytes() if source.suffix == ".bin" else (row_format % tuple(row.tolist())).encode()
            file.write(b"%s %s\n" % (b"_".join(word.encode().split()), values))
