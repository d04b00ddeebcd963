"""From the PATHs a user gives to the files they mean."""

import glob
import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from lmjax.files import is_remote
from lmjax.interface import UserError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Source:
    location: str
    named: bool  # given by name, not found in a folder or by a glob: it may not be skipped

    def __str__(self) -> str:
        return public_name(self.location)


def public_name(path: str) -> str:
    """A path that is safe to print and store: a URL loses its password and its query, which may hold a token."""
    if not is_remote(path):
        return path
    url = urlsplit(path)
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"


def _is_run(folder: Path) -> bool:
    return (folder / "run.json").exists() and (folder / "tokenizer.json").exists()


def report_skipped(names: Sequence[object], what: str) -> None:
    if names:
        log.warning("Skipped %d %s, such as %s.", len(names), what, names[0])


def _walk(folder: Path, skipped: list[Path]) -> Iterator[Path]:
    """Files in a fixed order. Hidden ones hold history and secrets, and a run's own output is not its data."""
    for entry in sorted(folder.iterdir()):
        if entry.is_file() and not entry.name.startswith("."):
            yield entry
        elif entry.name.startswith(".") or entry.is_symlink() or not entry.is_dir() or _is_run(entry):
            skipped.append(entry)
        else:
            yield from _walk(entry, skipped)


def find_sources(path: str) -> list[Source]:
    if "\n" in path or "\0" in path or (not is_remote(path) and max(map(len, path.split("/"))) > 255):
        raise UserError(f"{path[:40]!r}... is not a path. Save the text in a file, and give its name.")
    if is_remote(path):
        return [Source(path, named=True)]
    local = Path(path).expanduser()
    if path and local.exists() and not local.is_dir():
        return [Source(os.fspath(local), named=True)]
    pattern = glob.escape(os.fspath(local)) if local.exists() else os.fspath(local)
    matches = sorted(map(Path, glob.glob(pattern, recursive=True))) if path else []  # noqa: PTH207 (absolute patterns)
    if not matches:
        raise UserError(f"{path}: no such file or folder. Check the path.")
    matches = [match for match in matches if not any(map(_is_run, [match, *match.parents]))] or matches
    skipped: list[Path] = []
    try:
        files = [file for match in matches for file in (_walk(match, skipped) if match.is_dir() else [match])]
    except OSError as error:
        raise UserError(f"Cannot read {error.filename}: {error.strerror}.") from error
    report_skipped(skipped, "hidden, linked or run folder entries")
    return [Source(os.fspath(file), named=False) for file in dict.fromkeys(files)]
