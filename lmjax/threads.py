"""Sharing work that frees the interpreter's lock among the cores."""

import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
U = TypeVar("U")

POOL_NAME = "lmjax-worker"


def cpu_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_threads(function: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
    """As `map`, a few items ahead. One item, or a call from inside another, starts no threads."""
    first = list(itertools.islice(items := iter(items), 2))
    if len(first) < 2 or threading.current_thread().name.startswith(POOL_NAME):
        yield from map(function, itertools.chain(first, items))
        return
    cores = cpu_cores()
    running: deque[Future[U]] = deque()
    with ThreadPoolExecutor(cores, POOL_NAME) as pool:
        for item in itertools.chain(first, items):
            running.append(pool.submit(function, item))
            if len(running) > 4 * cores:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
