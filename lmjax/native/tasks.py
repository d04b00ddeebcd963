"""The work of a decoding step, cut into tasks that any thread can take: a panel of a product, or a head's attention."""

import math
from typing import Any

import numba
import numpy as np

from lmjax.native.memory import (
    FRAME_ARGUMENT_COUNT,
    FRAME_ARGUMENTS,
    FRAME_RESULTS,
    buffer,
    inlined,
    kernel,
    pointer,
    word,
)
from lmjax.native.tiles import HEIGHTS, PANEL, tile, tile_room

FLOAT_PRODUCT, INT8_PRODUCT, ATTENTION = range(3)
HIDDEN_BELOW = -1e29
ROWS_A_TASK = 96  # their inputs and one panel stay in a core's cache


@kernel
def _floats(address: int, count: int) -> Any:
    return numba.carray(pointer(address), count, np.float32)


@kernel
def round_inputs(frame: int) -> None:
    """To 16 bits, with a scale for each row, leaving room for any sum in 32."""
    source, shape = buffer(frame, FRAME_ARGUMENTS, 0)
    rounded, scales = buffer(frame, FRAME_RESULTS, 1)[0], _floats(buffer(frame, FRAME_RESULTS, 2)[0], shape[0])
    count = shape[1]
    limit = np.float32(min(32_000, 2**31 // (128 * count)))
    for row in range(shape[0]):
        values = _floats(source + 4 * row * count, count)
        target = numba.carray(pointer(rounded + 2 * row * count), count, np.int16)
        largest = np.float32(1e-30)
        for index in range(count):
            largest = max(largest, abs(values[index]))
        factor, scales[row] = limit / largest, largest / limit
        for index in range(count):
            target[index] = np.int32(np.rint(values[index] * factor))


@kernel
def _multiply(frame: int, task: int, is_int8: bool) -> None:
    (inputs, shape), (panels, panels_shape) = buffer(frame, FRAME_ARGUMENTS, 0), buffer(frame, FRAME_ARGUMENTS, 1)
    (out, out_shape), rows, steps, sums = buffer(frame, FRAME_RESULTS, 0), shape[0], panels_shape[1], tile_room()
    group, panel = divmod(task, panels_shape[0])
    weights, columns = panels + panel * steps * PANEL * (2 if is_int8 else 4), min(PANEL, out_shape[1] - panel * PANEL)
    column_scales = _floats(buffer(frame, FRAME_ARGUMENTS, 2)[0] + 4 * panel * PANEL, columns)
    row_scales = _floats(buffer(frame, FRAME_RESULTS, 2)[0], rows)
    if is_int8:
        inputs = buffer(frame, FRAME_RESULTS, 1)[0]
    row, end = group * ROWS_A_TASK, min(rows, (group + 1) * ROWS_A_TASK)
    while row < end:
        count = max(1, min(HEIGHTS[-1], (end - row) & ~1))
        tile(count, is_int8, inputs + 4 * row * steps, weights, steps, sums)
        for each in range(count):
            found = _floats(sums + 4 * PANEL * each, columns)
            scale = row_scales[row + each] if is_int8 else np.float32(1)
            target = _floats(out + 4 * ((row + each) * out_shape[1] + panel * PANEL), columns)
            for column in range(columns):
                target[column] = found[column] * column_scales[column] * scale
        row += count


@kernel
def _attend(frame: int, task: int) -> None:
    """One scaled query. Keys that the mask hides are never read, so the cache's empty part costs nothing."""
    (queries, shape), (keys, keys_shape) = buffer(frame, FRAME_ARGUMENTS, 0), buffer(frame, FRAME_ARGUMENTS, 1)
    (masks, mask_shape), values = buffer(frame, FRAME_ARGUMENTS, 3), buffer(frame, FRAME_ARGUMENTS, 2)[0]
    (row, head), count, size = divmod(task, shape[1]), keys_shape[2], shape[3]
    offset = 4 * (row * keys_shape[1] + head * keys_shape[1] // shape[1]) * count * size
    mask = _floats(masks + 4 * (row % mask_shape[0] * mask_shape[1] + head % mask_shape[1]) * count, count)
    query = _floats(queries + 4 * task * size, size)
    mixed = _floats(buffer(frame, FRAME_RESULTS, 0)[0] + 4 * task * size, size)
    logits, best = _floats(buffer(frame, FRAME_RESULTS, 1)[0] + 4 * task * count, count), np.float32(HIDDEN_BELOW)
    for place in range(count):
        if mask[place] > HIDDEN_BELOW:
            key, logit = _floats(keys + offset + 4 * place * size, size), np.float32(0)
            for index in range(size):
                logit += query[index] * key[index]
            logits[place] = logit + mask[place]
            best = max(best, logits[place])
    total = np.float32(0)
    for index in range(size):
        mixed[index] = 0
    for place in range(count):
        if mask[place] > HIDDEN_BELOW:
            value = _floats(values + offset + 4 * place * size, size)
            weight = np.float32(math.exp(logits[place] - best))
            total += weight
            for index in range(size):
                mixed[index] += weight * value[index]
    for index in range(size):
        mixed[index] /= total


@inlined
def kind_of(frame: int) -> int:
    """One handler serves all three, as each more is half a second to compile."""
    if word(frame, FRAME_ARGUMENT_COUNT) == 4:
        return ATTENTION
    return INT8_PRODUCT if buffer(frame, FRAME_ARGUMENTS, 1)[1][3] == 2 else FLOAT_PRODUCT


@inlined
def task_count(frame: int, kind: int) -> int:
    shape = buffer(frame, FRAME_ARGUMENTS, 0)[1]
    if kind == ATTENTION:
        return shape[0] * shape[1]
    return -(-shape[0] // ROWS_A_TASK) * buffer(frame, FRAME_ARGUMENTS, 1)[1][0]


@inlined
def run_task(frame: int, kind: int, task: int) -> None:
    if kind == ATTENTION:
        _attend(frame, task)
    else:
        _multiply(frame, task, kind == INT8_PRODUCT)
