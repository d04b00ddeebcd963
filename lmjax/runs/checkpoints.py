"""Checkpoints, in `RUN/checkpoints/STEP`. Orbax gives a folder its step's name only once it is whole."""

import math
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import orbax.checkpoint as ocp

from lmjax.files import read_record, writing
from lmjax.interface import UserError

FORMAT_VERSION = 1
FOLDER_NAME = "checkpoints"


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    step: int
    valid_loss: float | None  # None when saved between evaluations

    @property
    def run(self) -> Path:
        return self.path.parent.parent

    def restore(self, item: str, like: Any) -> Any:
        """`weights` or `training`, in the shapes of `like`, on this machine's device wherever it was saved."""
        device = jax.sharding.SingleDeviceSharding(jax.local_devices()[0])
        wanted = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=device), like)
        try:
            return ocp.Checkpointer(ocp.StandardCheckpointHandler()).restore(self.path.resolve() / item, wanted)
        except Exception as error:  # Orbax and TensorStore raise many kinds, the bare Exception among them
            raise UserError(
                f"{self.path} is damaged, or does not fit this model ({error!s:.150}). Try another, as RUN@STEP."
            ) from error


def list_checkpoints(run: Path) -> list[Checkpoint]:
    found = []
    for folder in (run / FOLDER_NAME).glob("*"):
        if folder.name.isdecimal():
            with read_record(folder / "record" / "metadata", "checkpoint", FORMAT_VERSION) as record:
                found.append(Checkpoint(folder, int(folder.name), record["valid_loss"]))
    return sorted(found, key=lambda checkpoint: checkpoint.step)


def best_of(checkpoints: list[Checkpoint]) -> Checkpoint:
    """The lowest validation loss; the latest when none was evaluated."""
    return min(checkpoints, key=lambda each: (math.inf if each.valid_loss is None else each.valid_loss, -each.step))


def split_name(name: str) -> tuple[Path, str]:
    """`RUN`, `RUN@best`, `RUN@latest` or `RUN@STEP`."""
    folder, mark, which = name.rpartition("@")
    if mark and not Path(name).exists():
        return Path(folder).expanduser(), which
    return Path(name).expanduser(), "best"


def choose_checkpoint(run: Path, which: str) -> Checkpoint:
    checkpoints = list_checkpoints(run)
    if not checkpoints:
        raise UserError(f"{run} has no checkpoint yet. Run its lmjax train command again to go on.")
    named = {"best": best_of(checkpoints), "latest": checkpoints[-1]} | {str(each.step): each for each in checkpoints}
    if which not in named:
        raise UserError(f"{run} has no checkpoint {which}. After the @, give one of: {', '.join(named)}.")
    return named[which]


def save_checkpoint(run: Path, step: int, weights: Any, training: Any, valid_loss: float | None, keep: int) -> None:
    """Write a checkpoint, then remove all but the best and the `keep` latest."""
    folder = run.resolve() / FOLDER_NAME
    record = {"format": "lmjax checkpoint", "version": FORMAT_VERSION, "valid_loss": valid_loss}
    items = ocp.args.Composite(
        weights=ocp.args.StandardSave(weights),
        training=ocp.args.StandardSave(training),
        record=ocp.args.JsonSave(record),
    )
    with writing(folder):
        _remove_unfinished(folder)
        try:
            options = ocp.CheckpointManagerOptions(enable_async_checkpointing=False)
            with ocp.CheckpointManager(folder, options=options) as manager:
                manager.save(step, args=items, force=True)
        except ValueError as error:  # TensorStore's form of a failed write
            _remove_unfinished(folder)
            code = re.search(r"os_error_code='(\d+)'", str(error))
            raise OSError(os.strerror(int(code[1])) if code else f"{error!s:.200}") from error
        checkpoints = list_checkpoints(run)
        for stale in set(checkpoints[:-keep]) - {best_of(checkpoints)}:
            # Renamed first, so that a half-deleted checkpoint never passes for a whole one.
            stale.path.rename(folder / f"{stale.step}.removed")
        _remove_unfinished(folder)


def _remove_unfinished(folder: Path) -> None:
    for leftover in [*folder.glob("*.orbax-checkpoint-tmp*"), *folder.glob("*.removed")]:
        shutil.rmtree(leftover, ignore_errors=True)
