"""Prepared folders: the manifest, and the format of a token shard.

A shard is its tokens, little-endian, then a checksum for each page of them. The largest value of the type stands for
the end token that closes a document, so any stretch of a shard shows its own boundaries.
"""

import functools
import io
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest as checksum

from lmjax.files import expanded, is_remote, read_record
from lmjax.interface import Tokens, UserError
from lmjax.ragged import Ragged
from lmjax.text import formats, remote
from lmjax.text.sources import MANIFEST_NAME, Source, is_prepared, public_name, require_path
from lmjax.text.tokenizer_files import FILE_NAME, parse_tokenizer
from lmjax.text.tokenizers import Tokenizer

Part: TypeAlias = Literal["train", "valid"]

FORMAT_VERSION = 1
HASHES_NAME = "train.hashes"
PAGE_BYTES = 8192  # small, so that a row is checked without reading much more than itself
SUM_BYTES = 8
BYTES_AT_ONCE = 2**22


def token_type(vocab_size: int) -> np.dtype[Any]:
    return np.dtype("<u2" if vocab_size < 2**16 else "<u4")


def _page_sums(content: bytes, seed: int) -> bytes:
    """`seed` counts up with the pages, so a page from elsewhere fails too."""
    pages = memoryview(content)
    return b"".join(
        checksum(pages[at : at + PAGE_BYTES], (seed + at // PAGE_BYTES) % 2**64).to_bytes(SUM_BYTES, "little")
        for at in range(0, len(content), PAGE_BYTES)
    )


def _open_ended(documents: Sequence[Tokens], tokenizer: Tokenizer) -> Ragged:
    joined = Ragged.of(documents)
    lasts = joined.starts + joined.lengths - 1
    is_closed = joined.flat[lasts] == tokenizer.end_id
    return Ragged(np.delete(joined.flat, lasts[is_closed]).astype("<i4", copy=False), joined.lengths - is_closed)


def marked_tokens(documents: Sequence[Tokens], tokenizer: Tokenizer) -> bytes:
    marked = _open_ended(documents, tokenizer).with_token(-1, at_end=True)  # all ones, in either width
    return marked.flat.astype(token_type(tokenizer.vocab_size)).tobytes()


def token_hashes(documents: Sequence[Tokens], tokenizer: Tokenizer) -> NDArray[np.uint64]:
    return np.array([checksum(each.data) for each in _open_ended(documents, tokenizer)], np.uint64)


def shard_trailer(content: bytes) -> tuple[bytes, str]:
    """What follows the tokens in a shard, and its checksum for the manifest."""
    return _page_sums(content, whole := checksum(content)), f"{whole:016x}"


@functools.lru_cache(maxsize=200)
def _open_local(path: str) -> io.FileIO:
    return io.FileIO(path)  # closed when it leaves the cache


class Shard(NamedTuple):
    location: str
    size: int  # of its tokens, in bytes
    checksum: int

    @property
    def file_size(self) -> int:
        return self.size + -(-self.size // PAGE_BYTES) * SUM_BYTES

    def damaged(self, symptom: str) -> UserError:
        return UserError(f"The shard {public_name(self.location)} {symptom}. Copy it again, or prepare the data anew.")

    def _read(self, start: int, size: int) -> bytes:
        if "://" not in self.location:
            # Not through a memory map, whose pages would count against the process as training touches them.
            local = _open_local(self.location)
            return os.pread(local.fileno(), size, start)
        with (
            Source(self.location).failures(),
            io.BufferedReader(remote.RemoteFile(self.location, start + size)) as file,
        ):
            file.seek(start)
            return file.read(size)

    def read_soon(self, start: int, end: int) -> None:
        """Ask the system for these pages of a local shard, so that a disk can seek for many rows at once."""
        if hasattr(os, "posix_fadvise"):
            first, size = start // PAGE_BYTES * PAGE_BYTES, -(-end // PAGE_BYTES) - start // PAGE_BYTES
            with suppress(OSError):  # the read itself will say
                local = _open_local(self.location)
                os.posix_fadvise(local.fileno(), first, size * PAGE_BYTES, os.POSIX_FADV_WILLNEED)

    def read(self, start: int, end: int) -> bytes:
        """Checked bytes."""
        first, last = start // PAGE_BYTES, -(-end // PAGE_BYTES)
        offset = first * PAGE_BYTES
        try:
            content = self._read(offset, min(last * PAGE_BYTES, self.size) - offset)
            sums = self._read(self.size + first * SUM_BYTES, (last - first) * SUM_BYTES)
        except OSError as error:
            raise self.damaged(f"cannot be read: {error.strerror}") from error
        if not sums or sums != _page_sums(content, self.checksum + first):
            raise self.damaged("is corrupt: its tokens do not match their checksum")
        return content[start - offset : end - offset]


@dataclass(frozen=True)
class Prepared:
    """The output of `lmjax prepare`."""

    location: str
    manifest: dict[str, Any]
    tokenizer: Tokenizer
    shards: dict[str, list[Shard]]

    def __str__(self) -> str:
        return public_name(self.location)

    @classmethod
    def find(cls, path: str) -> Self | None:
        """None if `path` is something else."""
        require_path(path)
        if PurePath(public_name(path)).name == MANIFEST_NAME:
            return cls.find("".join(path.rsplit(MANIFEST_NAME, 1)) or ".")
        if not is_remote(path):
            with Source(path).failures():
                folder = expanded(path)
                return cls.open(str(folder)) if path and is_prepared(folder) else None
        if "*" in path or Source(path).compression or Source(path).suffix in (*formats.SUFFIXES, ".txt"):
            return None
        try:
            with Source(remote.inside(path, MANIFEST_NAME)).open() as file:
                start = file.read(64)
        except Exception:  # whatever is wrong, reading it as a file will say
            return None
        return cls.open(path) if b'"lmjax corpus"' in start else None

    @classmethod
    def open(cls, folder: str) -> Self:
        _open_local.cache_clear()  # the files may have been replaced

        def inside(name: str) -> str:
            if "/" in name:
                raise ValueError(f"{name} is outside the folder")
            return remote.inside(folder, name) if is_remote(folder) else str(Path(folder, name))

        if not is_remote(folder) and not Path(inside(MANIFEST_NAME)).exists():
            raise UserError(f"{folder} is unfinished: it has no {MANIFEST_NAME}. Repeat its lmjax prepare command.")
        with read_record(Source(inside(MANIFEST_NAME)), "corpus", FORMAT_VERSION) as manifest:
            tokenizer = parse_tokenizer(Source(inside(FILE_NAME)))
            if tokenizer.fingerprint != manifest["tokenizer"]["sha256"]:
                raise UserError(f"{Source(inside(FILE_NAME))} is not the tokenizer that made these shards. Restore it.")
            width = token_type(tokenizer.vocab_size).itemsize
            shards = {
                part: [
                    Shard(inside(entry["file"]), int(entry["tokens"]) * width, int(entry["xxh3"], 16))
                    for entry in manifest[part]["shards"]
                ]
                for part in ("train", "valid")
            }
            if sum(shard.size for each in shards.values() for shard in each) != manifest["tokens"] * width:
                raise ValueError("its token counts do not add up")
            if manifest["text_kind"] not in ("running", "documents", "sentences"):
                raise ValueError("its text_kind is unknown")
        for shard in () if is_remote(folder) else (*shards["train"], *shards["valid"]):
            if not Path(shard.location).is_file():
                raise shard.damaged("is missing")
            if Path(shard.location).stat().st_size != shard.file_size:
                raise shard.damaged("is corrupt: it has the wrong size")
        return cls(folder, manifest, tokenizer, shards)

    @property
    def token_type(self) -> np.dtype[Any]:
        return token_type(self.tokenizer.vocab_size)

    def require_tokenizer(self, other: Tokenizer, whose: str) -> None:
        if other.fingerprint != self.tokenizer.fingerprint:
            raise UserError(
                f"The tokenizer of {whose} does not match the shards in {self}. "
                f"Prepare the text again with that one: lmjax prepare --tokenizer {whose}."
            )

    def trains_on(self, documents: Sequence[Tokens]) -> NDArray[np.bool_]:
        """Which of these are among its training documents."""
        folder = self.location
        source = Source(remote.inside(folder, HASHES_NAME) if is_remote(folder) else str(Path(folder, HASHES_NAME)))
        wanted, found = token_hashes(documents, self.tokenizer), np.zeros(len(documents), bool)
        with source.failures(), source.open() as file:
            while block := file.read(BYTES_AT_ONCE):
                found |= np.isin(wanted, np.frombuffer(block, "<u8"))
        return found

    def encoded(self, part: Part) -> Iterator[Tokens]:
        """Each document, through the end token that closes it."""
        rest: NDArray[Any] = np.zeros(0, self.token_type)
        for shard in self.shards[part]:
            for start in range(0, shard.size, BYTES_AT_ONCE):
                tokens = np.frombuffer(shard.read(start, min(start + BYTES_AT_ONCE, shard.size)), self.token_type)
                tokens = np.concatenate([rest, tokens])
                *whole, rest = np.split(tokens, np.flatnonzero(tokens == np.iinfo(self.token_type).max) + 1)
                yield from (np.append(each[:-1].astype(np.int32), np.int32(self.tokenizer.end_id)) for each in whole)

    def documents(self, part: Part) -> Iterator[str]:
        if not self.shards[part]:
            raise UserError(f"{self} has no held-out documents. Give other text.")
        return (self.tokenizer.decode(ids.tolist()) for ids in self.encoded(part))
