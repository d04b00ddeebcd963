"""What a run tells its user: a live bar on a terminal or in a notebook, plain lines in a log."""

import datetime
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

LOG_SECONDS = 10


class Reporter:
    def __init__(self, quiet: bool) -> None:
        self._console = Console(stderr=True, quiet=quiet, markup=False, emoji=False, highlight=False, soft_wrap=True)
        self._is_live = self._console.is_terminal or self._console.is_jupyter
        columns = BarColumn(bar_width=16), TextColumn("{task.description}")
        self._bar = Progress(*columns, console=self._console, auto_refresh=False, transient=True)
        self._task = self._bar.add_task("compiling")
        self._last_line = time.monotonic()

    def say(self, message: str) -> None:
        self._console.print(message)

    @contextmanager
    def training(self) -> Iterator[None]:
        with self._bar if self._is_live else nullcontext():
            yield

    def advance(self, step: int, steps: int, loss: float, rate: float, seconds_left: float, note: str = "") -> None:
        left = datetime.timedelta(seconds=round(seconds_left))
        status = f"step {step}/{steps}  loss {loss:.3f}  {rate:,.0f} tokens/s  {left} left"
        if self._is_live:
            self._bar.update(self._task, completed=step, total=steps, description=status, refresh=True)
        if note or (not self._is_live and time.monotonic() - self._last_line > LOG_SECONDS):
            self.say(f"{status}  {note}".rstrip())
            self._last_line = time.monotonic()
