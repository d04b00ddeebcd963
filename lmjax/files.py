"""Writing files whole, and reading lmjax's own versioned JSON."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

from lmjax.interface import UserError

PARTIAL_SUFFIX = ".partial"


def is_remote(path: object) -> bool:
    return "://" in str(path)


def as_path(name: str | os.PathLike[str]) -> Path:
    """A local path, or one in Google Cloud Storage, the object store that Orbax writes to."""
    if not is_remote(name):
        return Path(name).expanduser()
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


def write_whole(path: Path, content: bytes) -> None:
    """Replace a file in one step, so that a crash or a full disk leaves the old one."""
    partial = path.with_name(path.name + PARTIAL_SUFFIX)
    with writing(path):
        if is_remote(path):
            path.write_bytes(content)  # an object appears whole or not at all
            return
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write_record(path: Path, kind: str, version: int, fields: dict[str, Any]) -> None:
    record = {"format": f"lmjax {kind}", "version": version, **fields}
    write_whole(path, json.dumps(record, indent=1, ensure_ascii=False).encode(errors="backslashreplace") + b"\n")


@contextmanager
def read_record(path: Path, kind: str, version: int) -> Iterator[dict[str, Any]]:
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
