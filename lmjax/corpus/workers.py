"""Running tasks here, on all cores or on a Dask cluster. A task that has finished once is not run again."""

import gc
import itertools
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from lmjax.corpus.workspace import Workspace
from lmjax.interface import UserError, from_extra
from lmjax.pacing import LogTimer

log = logging.getLogger(__name__)

CONNECT_SECONDS = 10
MOST_SUBMITTED = 10_000
Task = Callable[[], Any]  # its result must fit in JSON


def _start_worker(parent: int) -> None:
    """It must not outlive a killed job."""
    gc.set_threshold(200_000)  # a chunk's many records hold no cycles

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _run(space: Workspace, name: str, task: Task) -> Any:
    if not space.folder.is_dir():
        raise UserError(f"A worker cannot see {space.folder}. With --scheduler, --out must be on shared storage.")
    space.finish(name, task())
    return space.result(name)  # in the form that a resumed job would see


@dataclass
class Workers:
    space: Workspace
    executor: Executor | None
    count: int
    quiet: bool

    def run(self, doing: str, tasks: Mapping[str, Task]) -> list[Any]:
        results = {name: self.space.result(name) for name in tasks}
        waiting = {name: task for name, task in tasks.items() if results[name] is None}
        timer = LogTimer()
        if waiting and not self.quiet:
            log.info("%s: %d of %d tasks to do.", doing, len(waiting), len(tasks))
        for done, (name, result) in enumerate(self._completed(waiting), start=len(tasks) - len(waiting) + 1):
            results[name] = result
            if timer.is_due() and not self.quiet:
                log.info("%s: %d of %d done.", doing, done, len(tasks))
        return list(results.values())

    def _completed(self, tasks: Mapping[str, Task]) -> Iterator[tuple[str, Any]]:
        if self.executor is None:
            yield from ((name, _run(self.space, name, task)) for name, task in tasks.items())
            return
        queue = iter(tasks.items())
        running: dict[Future[Any], str] = {}
        try:
            while True:
                for name, task in itertools.islice(queue, MOST_SUBMITTED - len(running)):
                    running[self.executor.submit(_run, self.space, name, task)] = name
                if not running:
                    return
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    yield running.pop(future), future.result()
        except BrokenExecutor as error:
            raise UserError(
                "A worker process died, perhaps for lack of memory. The same command goes on; --workers sets how many."
            ) from error


@contextmanager
def start_workers(space: Workspace, count: int, scheduler: str | None, quiet: bool) -> Iterator[Workers]:
    if scheduler:
        distributed = from_extra("distributed", "cluster", "--scheduler")
        try:
            client = distributed.Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise UserError(f"Cannot reach the Dask scheduler at {scheduler}: {error}. Check --scheduler.") from error
        with client:
            yield Workers(space, client.get_executor(pure=False), sum(client.nthreads().values()), quiet)
    elif count == 1:
        yield Workers(space, None, 1, quiet)
    else:
        # Unlike the standard library's, these processes neither fork JAX's threads nor run the user's script again.
        import loky

        executor = loky.ProcessPoolExecutor(count, initializer=_start_worker, initargs=(os.getpid(),))
        try:
            yield Workers(space, executor, count, quiet)
        finally:
            executor.shutdown(kill_workers=True)
