"""The text of the paths a user gives: a text file is one document, and so is a record."""

import dataclasses
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from lmjax.config.settings import as_paths
from lmjax.interface import UserError
from lmjax.text.formats import decoded, normalize, read_records, text_pieces, to_document
from lmjax.text.records import Losses, Reading
from lmjax.text.shards import Part, Prepared
from lmjax.text.sources import Source, find_sources, public_name

Paths: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

MAX_CHARACTERS = 2**30  # in one command, as they are all held in memory
DEFAULT_READING = Reading()
MARKED_LINE = re.compile(r"(?m)^[ \t]*<s>([ \t].*)(?<=[ \t])</s>[ \t]*$")
BLANK_LINES = re.compile(r"\n\s*\n")


class Room:
    def __init__(self) -> None:
        self.left = MAX_CHARACTERS

    def take(self, text: str, name: object) -> str:
        self.left -= len(text)
        if self.left < 0:
            raise UserError(
                f"{name} takes the text past {MAX_CHARACTERS:,} characters, the most that lmjax holds in memory. "
                "Give less of it; lmjax prepare and lmjax train --stream take any amount."
            )
        return text


def no_text(paths: Sequence[str], losses: Losses) -> UserError:
    causes = [*("{file}: record {record} {fault}.".format(**e) for e in losses.entries.values()), *losses.skipped_files]
    cause = next((each for each in causes if "--text-field" in each), causes[0] if causes else "It is empty or blank.")
    return UserError(f"Found no text in {', '.join(map(public_name, paths))}. {cause}")


class Passage(NamedTuple):
    text: str
    origin: object
    is_piece: bool = False  # of a text file
    goes_on: bool = False  # with the last one's document


def read_passages(paths: Paths, how: Reading, part: Part = "train") -> Iterator[Passage]:
    """All the text of the paths given, in order, a little at a time. Of prepared shards, that of `part`."""
    losses, found = Losses(how.strict), 0
    for path in as_paths(paths):
        if prepared := Prepared.find(path):
            yield from (Passage(text, prepared) for text in prepared.documents(part))
            found += 1
            continue
        sources, found_before = find_sources(path), found
        for source in sources:
            for record in read_records(source, how, losses):
                if text := to_document(record, source, how, losses):
                    found += not text.isspace()
                    is_piece = record.form == "piece"
                    yield Passage(text, source, is_piece, is_piece and record.number > 1)
        # One empty file among several is no mistake, but a folder with nothing in it is.
        if found == found_before and len(sources) != 1:
            raise no_text([path], losses)
    if not found:
        raise no_text(as_paths(paths), losses)
    losses.report()


def documents_of(passages: Iterable[Passage]) -> list[str]:
    pieces: list[list[str]] = []
    room = Room()
    for text, origin, _, goes_on in passages:
        if not goes_on:
            pieces.append([])
        pieces[-1].append(room.take(text, origin))
    return [document for document in map("".join, pieces) if not document.isspace()]


def read_documents(paths: Paths, how: Reading = DEFAULT_READING, part: Part = "train") -> list[str]:
    return documents_of(read_passages(paths, how, part))


def unmarked(text: str) -> str:
    """Without the <s> and </s> that speech toolkits put around each line."""
    return MARKED_LINE.sub(lambda line: line[1].strip(), text) if "</s>" in text else text


def as_lines(text: str) -> str:
    """The lines that are not blank, each with its newline."""
    text = unmarked(text)
    if text.endswith("\n") and not text[0].isspace() and not BLANK_LINES.search(text):
        return text
    return BLANK_LINES.sub("\n", f"\n{text}\n")[1:]


def line_blocks(passages: Iterable[Passage], characters: int) -> Iterator[tuple[str, int]]:
    """The text in blocks of whole lines, each with the number of documents that start in it."""
    parts: list[str] = []
    size = documents = 0
    for text, _, _, goes_on in passages:
        if parts and not goes_on and not parts[-1].endswith("\n"):
            parts.append("\n")
        if size > characters and parts[-1].endswith("\n"):
            yield "".join(parts), documents
            parts, size, documents = [], 0, 0
        parts.append(text)
        size, documents = size + len(text), documents + (not goes_on and not text.isspace())
    yield "".join([*parts, "\n"]), documents


def _standard_input(how: Reading) -> Iterator[Passage]:
    name = "Standard input"
    with Source(name).failures(), decoded(sys.stdin.buffer, name, how.encoding) as text:
        yield from (Passage(normalize(piece.content), name, True, True) for piece in text_pieces(text, name, how))


def read_whole(source: Source, how: Reading) -> str:
    """A text file as it is, even if blank. `-` is standard input."""
    room = Room()
    if source.location == "-":
        return "".join(room.take(each.text, each.origin) for each in _standard_input(how))
    pieces = read_records(dataclasses.replace(source, named=True), how._replace(is_plain=True), Losses())
    return normalize("".join(room.take(each.content, source) for each in pieces))


def read_lines(path: str | None, how: Reading = DEFAULT_READING) -> list[str]:
    """The lines that are not blank, from a path or from standard input."""
    passages, room = _standard_input(how) if path in (None, "-") else read_passages(str(path), how, "valid"), Room()
    counted = (each._replace(text=room.take(each.text, each.origin)) for each in passages)
    return [line for block, _ in line_blocks(counted, 0) for line in block.split("\n") if line and not line.isspace()]
