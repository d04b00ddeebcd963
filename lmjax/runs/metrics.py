"""`metrics.jsonl`, and the TensorBoard events that mirror it."""

import json
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from lmjax.files import is_remote, write_whole, writing
from lmjax.interface import UserError

FILE_NAME = "metrics.jsonl"
EVENTS_NAME = "tensorboard"
BENCHMARK_PREFIX, ERROR_PREFIX = "benchmark/", "standard_error/"  # each followed by TASK/METRIC
Row = dict[str, Any]


def read_metrics(run: Path) -> list[Row]:
    """The rows in order. A line that a crash cut short is past the last checkpoint, and is left out."""
    rows = []
    with suppress(FileNotFoundError):
        for line in (run / FILE_NAME).read_bytes().splitlines():
            with suppress(ValueError, RecursionError):
                rows.append(json.loads(line))
    for number, row in enumerate(rows, start=1):
        is_row = isinstance(row, dict) and row.keys() >= {"step", "loss", "tokens", "seconds"}
        if not (is_row and all(isinstance(each, int | float) for each in row.values())):
            raise UserError(f"{run / FILE_NAME} is damaged: its row {number} is not a step's numbers. Delete that row.")
    return rows


def _lines(rows: Sequence[Row]) -> bytes:
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


class MetricsLog:
    """Appends rows from `step` on. Rows after it, whose weights were never saved, are dropped first.

    Object stores cannot append, so for those the files grow locally and `publish` copies them up.
    """

    def __init__(self, run: Path, step: int) -> None:
        # The synchronous writer: SummaryWriter's thread would swallow a failed write.
        from tensorboardX.event_file_writer import EventsWriter
        from tensorboardX.proto.event_pb2 import Event, SessionLog

        self._run, self._event = run, Event
        self._staging = tempfile.TemporaryDirectory() if is_remote(run) else None
        self._folder = Path(self._staging.name) if self._staging else run
        self.rows = [row for row in read_metrics(run) if row["step"] <= step]
        write_whole(self._folder / FILE_NAME, _lines(self.rows))
        with writing(run):
            (self._folder / EVENTS_NAME).mkdir(exist_ok=True)
            self._events = EventsWriter(str(self._folder.resolve() / EVENTS_NAME / "events"), f".{time.time_ns()}")
            self._events.write_event(Event(step=step + 1, session_log=SessionLog(status=SessionLog.START)))

    def append(self, rows: Sequence[Row]) -> None:
        self.rows += rows
        with writing(self._folder / FILE_NAME), (self._folder / FILE_NAME).open("ab") as file:
            file.write(_lines(rows))
        with writing(self._folder / EVENTS_NAME):
            for row in rows:
                values = [{"tag": name, "simple_value": value} for name, value in row.items() if name != "step"]
                self._events.write_event(
                    self._event(step=row["step"], wall_time=time.time(), summary={"value": values})
                )
            self._events.flush()

    def publish(self) -> None:
        if self._staging:
            for file in (self._folder / FILE_NAME, *(self._folder / EVENTS_NAME).iterdir()):
                write_whole(self._run / file.relative_to(self._folder).as_posix(), file.read_bytes())

    def close(self) -> None:
        with suppress(OSError):  # append has already reported it
            self._events.close()
        if self._staging:
            self._staging.cleanup()
