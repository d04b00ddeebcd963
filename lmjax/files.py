"""Writing files whole, locking folders, and reading lmjax's own versioned JSON."""

import json
import math
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, Protocol, cast

from lmjax.interface import UserError

PARTIAL_SUFFIX = ".partial"
LOCK_NAME = ".lock"

_ENCODER = json.JSONEncoder(ensure_ascii=False)


class Readable(Protocol):
    def read_bytes(self) -> bytes: ...


def is_remote(path: object) -> bool:
    return "://" in str(path)


def expanded(name: str | os.PathLike[str]) -> Path:
    """With ~ for a home folder. A name such as ~draft, where there is no such user, stays as it is."""
    return Path(os.path.expanduser(name))  # noqa: PTH111


def as_path(name: str | os.PathLike[str]) -> Path:
    """A local path, or one in Google Cloud Storage, the object store that Orbax writes to."""
    if not is_remote(name):
        return expanded(name)
    if not str(name).startswith("gs://"):
        raise UserError(f"{name}: a run or a tokenizer must be on a file system or under gs://.")
    from etils import epath

    return cast(Path, epath.Path(str(name)))


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failed write under `path` into a message."""
    try:
        yield
    except OSError as error:
        raise UserError(
            f"Cannot write {path}: {error.strerror or error}. Nothing saved earlier is lost; "
            "free some space or fix the path, then run the same command again."
        ) from error


@contextmanager
def replacing(path: Path, scratch: Path | None = None) -> Iterator[IO[bytes]]:
    """Replace a local file in one step, so that a crash or a full disk leaves the old one.

    Several processes may write the same file at once. Each works in a file of its own, beside it or in `scratch`.
    """
    partial = (scratch or path.parent) / f"{path.name[:100]}.{os.urandom(6).hex()}{PARTIAL_SUFFIX}"
    with writing(path):
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """A scratch folder whose content appears at `path` once it is whole, unless something is put there meanwhile."""
    with writing(path):
        # A folder that is there is kept: it may be private, a mount, or where the user's shell is.
        (home := path if path.is_dir() else path.parent).mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(PARTIAL_SUFFIX, dir=home) as scratch:
            (made := Path(scratch, "folder")).mkdir()
            yield made
            if home != path:
                made.rename(path)
            elif is_taken(path):
                raise UserError(f"Another process has written to {path}. Choose a new --out.")
            else:
                for each in made.iterdir():
                    each.rename(path / each.name)


def is_taken(path: Path) -> bool:
    """For `new_folder`."""
    return path.exists() and (not path.is_dir() or any(each.suffix != PARTIAL_SUFFIX for each in path.iterdir()))


def require_new(
    name: str | os.PathLike[str],
    kind: str = "empty",
    is_of_kind: Callable[[Path], bool] | None = None,
    flag: str = "--out",
) -> Path:
    """A local file to write. An earlier result may be replaced, but nothing else: a slip could name the input."""
    path = expanded(name)
    if is_remote(name) or not path.parent.is_dir():
        raise UserError(f"{flag} {name} is in a folder that does not exist here. Make the folder first.")
    if path.exists() and not (path.is_file() and (path.stat().st_size == 0 or (is_of_kind and is_of_kind(path)))):
        raise UserError(f"{flag} {name} exists and is not {kind}. Choose a new name.")
    return path


def write_whole(path: Path, content: bytes, scratch: Path | None = None) -> None:
    if is_remote(path):
        with writing(path):
            path.write_bytes(content)  # an object appears whole or not at all
    else:
        with replacing(path, scratch) as file:
            file.write(content)


def json_line(record: Any) -> str:
    """JSON has no infinity, so that is null."""
    return _ENCODER.encode(_plain(record)) + "\n"


def _plain(value: Any) -> Any:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, (str, int)):
        return value
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    fields = value if isinstance(value, dict) else vars(value)
    return {name: _plain(each) for name, each in fields.items() if name != "per_token" or each is not None}


def write_record(path: Path, kind: str, version: int, fields: dict[str, Any]) -> None:
    record = {"format": f"lmjax {kind}", "version": version, **fields}
    write_whole(path, json.dumps(record, indent=1, ensure_ascii=False).encode(errors="backslashreplace") + b"\n")


@contextmanager
def read_record(path: Readable, kind: str, version: int) -> Iterator[dict[str, Any]]:
    """Yield a record's fields. Fields that turn out missing or malformed inside the block become a message."""
    try:
        record = json.loads(path.read_bytes())
        if record["format"] != f"lmjax {kind}":
            raise ValueError(f"its format is {record['format']!r}")
        if record["version"] > version:
            raise UserError(f"{path} has format version {record['version']}, newer than {version}. Upgrade lmjax.")
        yield record
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, KeyError, TypeError, AttributeError, RuntimeError) as error:
        raise UserError(f"{path} is not an lmjax {kind} file, or is damaged ({error!r:.100}).") from error


def require_like(value: Any, layout: Any) -> None:
    """`layout` is a type, a dictionary of the keys needed, or a list of one layout for each of one or more entries."""
    kind: Any = layout if isinstance(layout, type) else type(layout)
    if not isinstance(value, kind) or (kind is int and value < 0):
        raise ValueError(f"it has {value!r:.40}")
    if isinstance(layout, dict):
        for key, own in layout.items():
            require_like(value[key], own)
    elif isinstance(layout, list):
        for each in value or [None]:
            require_like(each, layout[0])


def holds_record(path: Path, name: str, kind: str) -> bool:
    """Whether `path` has the file `name`. False for a folder that is free to use; any other is refused."""
    if (path / name).exists():
        return True
    is_leftover = re.compile(rf"{re.escape(LOCK_NAME)}|{re.escape(name)}\.\w+{re.escape(PARTIAL_SUFFIX)}").fullmatch
    with writing(path):
        if path.exists() and (not path.is_dir() or any(not is_leftover(entry.name) for entry in path.iterdir())):
            raise UserError(f"--out {path} exists and is not a {kind} folder. Choose a new or empty folder.")
    return False


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """One writer a folder. The system frees the lock when its process ends, however that happens."""
    if is_remote(path):
        yield  # object stores have no such lock
        return
    import filelock

    lock = filelock.FileLock(path / LOCK_NAME, blocking=False)
    with writing(path):
        path.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except filelock.Timeout as error:
            raise UserError(f"Another process is writing to {path}. Wait for it, or choose a new --out.") from error
    try:
        yield
    finally:
        lock.release()
