"""Threads that share a call's tasks.

A step makes a hundred calls of some microseconds each, too short to wake a thread for, so between calls the helpers
stay awake for a moment. The caller works too, and never waits for one to start.
"""

import ctypes
import functools
from typing import Any

import numba
import numpy as np
from llvmlite import binding

from lmjax.native import tasks
from lmjax.native.memory import BOARD_SYMBOL, add, answers_metadata, board, kernel, load, store, swap_if
from lmjax.threads import cpu_cores

MOST_THREADS = 16  # more add no memory bandwidth
IDLE_TURNS = 2000  # of giving way, about a millisecond, before a helper sleeps
# Words of the board. Those that are written often have a cache line each.
LEFT, DONE, IS_TAKEN, FRAME, KIND, COUNT, ASLEEP, BELL = 0, 16, 32, 48, 49, 50, 64, 80

_BOARD = np.zeros(96, np.int64)
binding.add_symbol(BOARD_SYMBOL, _BOARD.ctypes.data)
_give_way: Any = numba.types.ExternalFunction("sched_yield", numba.int32())
_sleep: Any = numba.types.ExternalFunction("sem_wait", numba.int32(numba.int64))
_wake: Any = numba.types.ExternalFunction("sem_post", numba.int32(numba.int64))


@kernel
def _take_tasks() -> bool:
    """The call is read only after a task is claimed, as it cannot end, or give way to the next, before that is done."""
    has_worked = False
    while True:
        left = load(board(LEFT))
        if left <= 0:
            return has_worked
        if swap_if(board(LEFT), left, left - 1):
            tasks.run_task(load(board(FRAME)), load(board(KIND)), load(board(COUNT)) - left)
            add(board(DONE), 1)
            has_worked = True


def _serve(frame: int) -> int:
    if answers_metadata(frame):
        return 0
    kind = tasks.kind_of(frame)
    if kind == tasks.INT8_PRODUCT:
        tasks.round_inputs(frame)
    count = tasks.task_count(frame, kind)
    if not swap_if(board(IS_TAKEN), 0, 1):  # by another call at the same time
        for task in range(count):
            tasks.run_task(frame, kind, task)
        return 0
    store(board(FRAME), frame)
    store(board(KIND), kind)
    store(board(COUNT), count)
    store(board(DONE), 0)
    store(board(LEFT), count)  # last, as it sets the helpers going
    for _ in range(store(board(ASLEEP), 0)):
        _wake(board(BELL))
    _take_tasks()
    done = board(DONE)
    while load(done) < count:
        _give_way()
    store(board(IS_TAKEN), 0)
    return 0


def _help(_: int) -> int:
    while True:
        idle = 0
        while idle < IDLE_TURNS:
            idle = 0 if _take_tasks() else idle + 1
            _give_way()
        add(board(ASLEEP), 1)
        _sleep(board(BELL))


@functools.cache
def handlers() -> tuple[Any, Any]:
    """C functions: the one that XLA calls, and the one that the helpers run. The first call starts them."""
    serve, helper = map(numba.cfunc("int64(int64)", cache=True), (_serve, _help))
    libc = ctypes.CDLL(None)
    libc.sem_init(ctypes.c_void_p(_BOARD[BELL:].ctypes.data), 0, 0)
    for _ in range(min(cpu_cores(), MOST_THREADS) - 1):
        libc.pthread_create(ctypes.byref(ctypes.c_void_p()), None, ctypes.c_void_p(helper.address), None)
    return serve, helper
