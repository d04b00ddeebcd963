"""Whole texts in memory: a text file is one document, and so is a record."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

from lmjax.config.settings import as_paths
from lmjax.interface import UserError
from lmjax.text.formats import decoded, normalize, read_records, text_pieces, to_document
from lmjax.text.records import Losses, Reading
from lmjax.text.shards import Part, Prepared
from lmjax.text.sources import Source, find_sources, public_name

Paths: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

MAX_CHARACTERS = 2**30  # in one command, as they are all held in memory
DEFAULT_READING = Reading()


class _Room:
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


def _documents(source: Source, how: Reading, losses: Losses, room: _Room) -> Iterator[str]:
    pieces = []
    for record in read_records(source, how, losses):
        text = room.take(to_document(record, source, how, losses), source)
        if record.form == "piece":
            pieces.append(text)
        elif text:
            yield text
    if pieces and all(map(str.isspace, pieces)):
        losses.skipped_files.append(f"{source} is empty or holds no text.")
    elif pieces:
        yield "".join(pieces)


def no_text(paths: Sequence[str], losses: Losses) -> UserError:
    causes = [*("{file}: record {record} {fault}.".format(**e) for e in losses.entries.values()), *losses.skipped_files]
    cause = next((each for each in causes if "--text-field" in each), causes[0] if causes else "It is empty.")
    return UserError(f"Found no text in {', '.join(map(public_name, paths))}. {cause}")


def read_documents(paths: Paths, how: Reading = DEFAULT_READING, part: Part = "train") -> list[str]:
    """Every document of the paths given, in order. Of prepared shards, those of `part`."""
    documents: list[str] = []
    room, losses = _Room(), Losses(how.strict)
    for path in as_paths(paths):
        if prepared := Prepared.find(path):
            documents += (room.take(text, prepared) for text in prepared.documents(part))
            continue
        sources, count_before = find_sources(path), len(documents)
        for source in sources:
            documents += _documents(source, how, losses, room)
        # One empty file among several is no mistake, but a folder with nothing in it is.
        if len(documents) == count_before and len(sources) != 1:
            raise no_text([path], losses)
    if not documents:
        raise no_text(as_paths(paths), losses)
    losses.report()
    return documents


def read_lines(path: str | None, how: Reading = DEFAULT_READING) -> list[str]:
    """The lines that are not blank, from a path or from standard input."""
    texts: Iterable[str]
    if path in (None, "-"):
        name, room = "Standard input", _Room()
        with decoded(sys.stdin.buffer, name, how.encoding) as text:
            texts = [
                normalize("".join(room.take(each.content, name) for each in text_pieces(text, name, how.encoding)))
            ]
    else:
        texts = read_documents(str(path), how, "valid")
    return [line for text in texts for line in text.split("\n") if line.strip()]
