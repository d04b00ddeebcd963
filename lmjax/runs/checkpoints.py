"""Checkpoints, in `RUN/checkpoints/STEP`. Orbax gives a folder its step's name only once it is whole.

Object stores cannot rename a folder, so there Orbax writes a mark in it last.
"""

import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import orbax.checkpoint as ocp
from etils import epath

from lmjax.files import as_path, is_remote, read_record, writing
from lmjax.interface import UserError
from lmjax.parallel import hosts

FORMAT_VERSION = 1
FOLDER_NAME = "checkpoints"
COMMIT_MARK = "commit_success.txt"


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    step: int
    valid_loss: float | None  # None when saved between evaluations
    cursors: list[Any] | None = field(compare=False)  # of a raw stream, one for each host that reads it

    @property
    def run(self) -> Path:
        return self.path.parent.parent

    def restore(self, item: str, wanted: Any) -> Any:
        """`weights` or `training`, straight into the shapes and shardings of `wanted`, wherever it was saved."""
        folder = _absolute(self.path) / item
        try:
            return ocp.Checkpointer(ocp.StandardCheckpointHandler()).restore(folder, wanted)
        except Exception as error:  # Orbax and TensorStore raise many kinds, the bare Exception among them
            if "RESOURCE_EXHAUSTED" in str(error):
                raise
            raise UserError(
                f"{self.path} is damaged, or does not fit this model ({error!s:.150}). Try another, as RUN@STEP."
            ) from error


def _absolute(path: Path) -> Path:
    """As Orbax requires."""
    if os.sep != "\\" and "\\" in str(path if is_remote(path) else path.resolve()):
        raise UserError(f"{path}: Orbax would read a backslash in a run's path as a slash. Use a folder without one.")
    return path if is_remote(path) else path.resolve()


def _entries(folder: Path) -> list[Path]:
    return list(folder.iterdir()) if folder.exists() else []


def _is_whole(folder: Path) -> bool:
    return not is_remote(folder) or (folder / COMMIT_MARK).exists()


def list_checkpoints(run: Path) -> list[Checkpoint]:
    found = []
    for folder in _entries(run / FOLDER_NAME):
        if folder.name.isdecimal() and _is_whole(folder):
            with read_record(folder / "record" / "metadata", "checkpoint", FORMAT_VERSION) as record:
                found.append(Checkpoint(folder, int(folder.name), record["valid_loss"], record["cursors"]))
    return sorted(found, key=lambda checkpoint: checkpoint.step)


def best_of(checkpoints: list[Checkpoint]) -> Checkpoint:
    """The lowest validation loss; the latest when none was evaluated."""
    return min(checkpoints, key=lambda each: (math.inf if each.valid_loss is None else each.valid_loss, -each.step))


def split_name(name: str) -> tuple[Path, str]:
    """`RUN`, `RUN@best`, `RUN@latest` or `RUN@STEP`."""
    folder, mark, which = name.rpartition("@")
    if mark and not as_path(name).exists():
        return as_path(folder), which
    return as_path(name), "best"


def choose_checkpoint(run: Path, which: str) -> Checkpoint:
    checkpoints = list_checkpoints(run)
    if not checkpoints:
        raise UserError(f"{run} has no checkpoint yet. Its training stopped or diverged before the first save.")
    named = {"best": best_of(checkpoints), "latest": checkpoints[-1]} | {str(each.step): each for each in checkpoints}
    if which not in named:
        raise UserError(f"{run} has no checkpoint {which}. After the @, give one of: {', '.join(named)}.")
    return named[which]


class CheckpointWriter:
    """Saves in the background, each host its own shards, and keeps the best and the `keep` latest.

    Every host must make the same calls in the same order.
    """

    def __init__(self, run: Path, keep: int) -> None:
        self._run, self._keep = run, keep
        self._folder = _absolute(run) / FOLDER_NAME
        self._is_pending = False
        hosts.on_lead(self._remove_unfinished)
        with self._reporting():
            self._manager = ocp.CheckpointManager(self._folder)

    def save(self, step: int, weights: Any, training: Any, valid_loss: float | None, cursors: Any) -> None:
        """Returns once the arrays are copied off the devices."""
        self.finish()
        record = {"format": "lmjax checkpoint", "version": FORMAT_VERSION, "valid_loss": valid_loss, "cursors": cursors}
        items = ocp.args.Composite(
            weights=ocp.args.StandardSave(weights),
            training=ocp.args.StandardSave(training),
            record=ocp.args.JsonSave(record),
        )
        with self._reporting():
            self._manager.save(step, args=items, force=True)
        self._is_pending = True

    def is_busy(self) -> bool:
        return self._manager.is_saving_in_progress()

    def finish(self) -> None:
        """Wait for the save under way, if any, and raise if it failed."""
        if self._is_pending:
            self._is_pending = False
            with self._reporting():
                self._manager.wait_until_finished()
                self._manager.check_for_errors()
            hosts.on_lead(self._remove_stale)

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        with writing(self._folder):
            try:
                yield
            except ValueError as error:  # TensorStore's form of a failed write
                if hosts.is_lead():
                    with suppress(UserError):
                        self._remove_unfinished()
                code = re.search(r"os_error_code='(\d+)'", str(error))
                raise OSError(os.strerror(int(code[1])) if code else f"{error!s:.200}") from error

    def _remove_stale(self) -> None:
        checkpoints = list_checkpoints(self._run)
        with writing(self._folder):
            for stale in set(checkpoints[: -self._keep]) - {best_of(checkpoints)}:
                # Unmarked or renamed first, so that a half-deleted checkpoint never passes for a whole one.
                if is_remote(stale.path):
                    (stale.path / COMMIT_MARK).unlink()
                else:
                    stale.path.rename(self._folder / f"{stale.step}.removed")
        self._remove_unfinished()

    def _remove_unfinished(self) -> None:
        with writing(self._folder):
            for entry in _entries(self._folder):
                if re.fullmatch(r"\d+\.(orbax-checkpoint-tmp.*|removed)", entry.name) or (
                    entry.name.isdecimal() and not _is_whole(entry)
                ):
                    epath.Path(entry).rmtree()
