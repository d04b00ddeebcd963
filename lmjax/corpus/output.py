"""Guards the folder that `prepare` writes: only the same command goes on in it."""

import logging
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from lmjax.config.settings import flag
from lmjax.corpus.workspace import Workspace
from lmjax.files import LOCK_NAME, PARTIAL_SUFFIX, locked, read_record, write_record, writing
from lmjax.interface import UserError
from lmjax.text.shards import FORMAT_VERSION
from lmjax.text.sources import JOB_NAME, MANIFEST_NAME, UNFINISHED_NAME

FAILED_NAME = "failed"
SOON_SECONDS = 300


def require_free(out: Path) -> None:
    ours = {out / LOCK_NAME, out / UNFINISHED_NAME, *(out / UNFINISHED_NAME).glob(f"{JOB_NAME}.*{PARTIAL_SUFFIX}")}
    with writing(out):
        if (out / MANIFEST_NAME).exists() or (out / UNFINISHED_NAME / JOB_NAME).exists() or not out.exists():
            return
        if not out.is_dir() or any(entry not in ours for entry in out.rglob("*")):
            raise UserError(f"--out {out} exists and is not from lmjax prepare. Choose a new or empty folder.")


def _differences(record: Path, kind: str, settings: dict[str, Any]) -> set[str]:
    with read_record(record, kind, FORMAT_VERSION) as earlier:
        return {flag(key) for key in settings if settings[key] != earlier["settings"][key]}


def _taken(out: Path, differences: set[str]) -> UserError:
    return UserError(f"{out} was made with other {', '.join(sorted(differences))}. Choose a new --out, or remove it.")


def _begin(out: Path, settings: dict[str, Any]) -> Workspace:
    folder = out / UNFINISHED_NAME
    if (folder / JOB_NAME).exists() and (differences := _differences(folder / JOB_NAME, "job", settings)):
        # A command that soon failed may be corrected. Any other may hold days of work.
        if not (folder / FAILED_NAME).exists():
            raise _taken(out, differences)
        for file in [*folder.glob("*.done"), *folder.glob("*.arrow"), *out.glob("*-[0-9]*.tokens")]:
            file.unlink()
        logging.getLogger(__name__).warning("The last command in %s failed, so this one starts over.", out)
    folder.mkdir(exist_ok=True)
    write_record(folder / JOB_NAME, "job", FORMAT_VERSION, {"settings": settings})
    for leftover in [folder / FAILED_NAME, *folder.glob(f"*{PARTIAL_SUFFIX}")]:
        leftover.unlink(missing_ok=True)
    return Workspace(folder)


@contextmanager
def claimed(out: Path, settings: dict[str, Any], inputs: Sequence[Path]) -> Iterator[Workspace | None]:
    """The place to work in, which is removed on success; None if the work is done."""
    manifest = out / MANIFEST_NAME
    with locked(out), writing(out):
        changed_at = max((file.stat().st_mtime for file in inputs), default=0)
        if manifest.exists():
            edited = {"--data"} if manifest.stat().st_mtime < changed_at <= time.time() else set()
            if differences := _differences(manifest, "corpus", settings) | edited:
                raise _taken(out, differences)
            yield None
        else:
            space = _begin(out, settings | {"data": [settings["data"], changed_at]})
            is_new, started = not any(space.folder.glob("*.done")), time.monotonic()
            try:
                yield space
            except UserError:
                with suppress(OSError):
                    if is_new and time.monotonic() - started < SOON_SECONDS:
                        (space.folder / FAILED_NAME).touch()
                raise
        shutil.rmtree(out / UNFINISHED_NAME, ignore_errors=True)
