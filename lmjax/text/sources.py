"""From the PATHs a user gives to the files they mean, and from a file to its bytes."""

import functools
import glob
import importlib
import io
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import IO
from urllib.parse import urlsplit

from lmjax.files import expanded, is_remote
from lmjax.interface import UserError
from lmjax.text import hub, remote

log = logging.getLogger(__name__)

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".zst": "zstd", ".zstd": "zstd"}
FIRST_SHARD = "train-00000.tokens"
MANIFEST_NAME = "manifest.json"
UNFINISHED_NAME = "unfinished"
JOB_NAME = "prepare.json"


@dataclass(frozen=True)
class Source:
    location: str
    named: bool = True  # given by name, not found in a folder or by a glob: it may not be skipped
    shard: int | None = None  # of an `hf:` data set
    shown: str = ""  # the name that the user gave, where the location has been made absolute

    def __str__(self) -> str:
        return public_name(self.shown or self.location) + ("" if self.shard is None else f" shard {self.shard}")

    @property
    def compression(self) -> str | None:
        return COMPRESSIONS.get(PurePath(str(self)).suffix.lower())

    @property
    def suffix(self) -> str:
        """The one that gives the format."""
        path = PurePath(str(self).lower())
        return (path.with_suffix("") if self.compression else path).suffix

    def size(self) -> int | None:
        """Bytes as stored, where that is known without reading them."""
        if self.shard is not None:
            return None
        with self.failures():
            if not is_remote(self.location):
                return Path(self.location).stat().st_size
            with remote.RemoteFile(self.location) as file:
                return file.size()

    @contextmanager
    def failures(self) -> Iterator[None]:
        try:
            yield
        except UserError:
            raise
        except Exception as error:  # each file system, decompressor and parser has its own family of errors
            cause = error.__cause__ or error
            reason = getattr(cause, "strerror", None) or getattr(cause, "message", None) or str(cause) or repr(cause)
            reason = "not found" if reason == self.location else reason.replace(self.location, str(self))
            raise UserError(f"Cannot read {self}: {reason.rstrip('.')}. Check that it exists and is whole.") from error

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The unpacked bytes."""
        raw = remote.RemoteFile(self.location) if is_remote(self.location) else io.FileIO(self.location)
        with io.BufferedReader(raw, 2**18) as stream:
            if self.compression:
                yield importlib.import_module("fsspec.compression").compr[self.compression](stream, mode="rb")
            else:
                yield stream

    def read_bytes(self) -> bytes:
        with self.failures(), self.open() as file:
            return file.read()


def public_name(path: str) -> str:
    """A path that is safe to print and store: a URL loses its password and its query, which may hold a token."""
    if not is_remote(path):
        return path
    url = urlsplit(path)
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"


def short_name(path: str) -> str:
    """`wiki.en` for `wiki.en.txt.gz`, `src` for `src/**/*.py`, and `c4` for `hf:allenai/c4:en`."""
    if hub.is_dataset(path):
        path = path.split(":")[1] + ".hf"
    named = Path(os.path.abspath(public_name(path)))  # noqa: PTH100 (a link keeps its own name)
    while re.search(r"[*?\[]", str(named)) and not named.exists():
        named = named.parent
    suffixes = rf"(?i)(\.\w+)?({'|'.join(map(re.escape, COMPRESSIONS))})?$"
    return (named.name if named.is_dir() else re.sub(suffixes, "", named.name, count=1)).lstrip(".") or "run"


def is_prepared(folder: Path) -> bool:
    """Whether `lmjax prepare` has written there. Any one of its files tells, as the others may be damaged."""
    if (folder / FIRST_SHARD).exists() or (folder / UNFINISHED_NAME / JOB_NAME).exists():
        return True
    return (folder / MANIFEST_NAME).is_file() and b'"lmjax corpus"' in (folder / MANIFEST_NAME).read_bytes()[:64]


def _is_output(folder: Path) -> bool:
    return ((folder / "run.json").exists() and (folder / "tokenizer.json").exists()) or is_prepared(folder)


@functools.lru_cache(maxsize=64)  # a folder is listed once for its size and again for its text
def _report_skipped(count: int, first: Path) -> None:
    log.warning("Skipped %d hidden or linked entries, runs or prepared folders, such as %s.", count, first)


def _walk(folder: Path, skipped: list[Path]) -> Iterator[Path]:
    """Files in a fixed order. Hidden ones hold history and secrets, and lmjax's own output is not its data."""
    for entry in sorted(folder.iterdir()):
        if entry.is_file() and not entry.name.startswith("."):
            yield entry
        elif entry.name.startswith(".") or entry.is_symlink() or not entry.is_dir() or _is_output(entry):
            skipped.append(entry)
        else:
            yield from _walk(entry, skipped)


def _find_remote(url: str) -> list[Source]:
    with Source(url).failures():
        files, path = remote.filesystem(url)
        if "*" in urlsplit(url).path:
            found = [name for name, entry in files.glob(path, detail=True).items() if entry["type"] == "file"]
        elif not remote.is_http(url) and files.isdir(path):
            found = [name for name in files.find(path) if "/." not in name.removeprefix(path.rstrip("/"))]
        else:
            return [Source(url)]
    if not found:
        raise UserError(f"{public_name(url)}: no such file or folder. Check the path.")
    return [Source(files.unstrip_protocol(name), named=False) for name in sorted(found)]


def require_path(path: str) -> None:
    if "\n" in path or "\0" in path or (not is_remote(path) and max(map(len, path.split("/"))) > 255):
        raise UserError(f"{path[:40]!r}... is not a path. Save the text in a file, and give its name.")


def find_sources(path: str) -> list[Source]:
    require_path(path)
    if hub.is_dataset(path):
        hub.open_dataset.cache_clear()  # it may have changed
        with Source(path).failures():
            return [Source(path, named=False, shard=index) for index in range(hub.open_dataset(path).num_shards)]
    if is_remote(path):
        return _find_remote(path)
    local = expanded(path)
    if path and local.exists() and not local.is_dir():
        return [Source(os.fspath(local))]
    pattern = glob.escape(os.fspath(local)) if local.exists() else os.fspath(local)
    matches = sorted(map(Path, glob.glob(pattern, recursive=True))) if path else []  # noqa: PTH207 (absolute patterns)
    if not matches:
        raise UserError(f"{path}: no such file or folder. Check the path.")
    skipped: list[Path] = []
    try:
        folders = {folder for match in matches for folder in (match, *match.parents)}
        outputs = set(filter(_is_output, folders))
        matches = [match for match in matches if outputs.isdisjoint([match, *match.parents])] or matches
        if prepared := next(filter(is_prepared, matches), None):
            raise UserError(
                f"{prepared} is already prepared. Name the raw text here, or this folder, with no glob, to train."
            )
        files = [file for match in matches for file in (_walk(match, skipped) if match.is_dir() else [match])]
    except OSError as error:
        raise UserError(f"Cannot read {error.filename}: {error.strerror}.") from error
    if skipped:
        _report_skipped(len(skipped), skipped[0])
    return [Source(os.fspath(file), named=False) for file in dict.fromkeys(files)]
