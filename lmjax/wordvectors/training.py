"""Skip-gram and CBOW with negative sampling (Mikolov et al. 2013). Threads share the tables without locks."""

import logging
import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Literal

import numba
import numpy as np
from numpy.typing import NDArray

from lmjax.interface import Tokens, UserError
from lmjax.kernels import prefetch
from lmjax.pacing import LogTimer
from lmjax.wordvectors.corpus import LINE_END, Corpus

Table = NDArray[np.float32]

LANES = 16  # rows are padded to whole cache lines
TASK_WORDS = 2**13
NOISE_POWER = 0.75
FINAL_RATE = 1e-4

# Sums may be reordered, so that they can be vectorised.
_OPTIONS: Any = {"error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz", "afn", "arcp"}}
_inlined: Any = numba.njit(inline="always", **_OPTIONS)


@dataclass(frozen=True)
class Recipe:
    method: Literal["skip-gram", "cbow"] = "skip-gram"
    dimensions: int = 100
    window: int = 5
    negatives: int = 5
    sample: float = 1e-4
    learning_rate: float = 0.05
    epochs: int = 5
    seed: int = 0


@_inlined
def _draw(state: Any) -> Any:
    """64 random bits, by SplitMix64's steps."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = (state[0] ^ (state[0] >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@_inlined
def _below(bits: Any, limit: int) -> Any:
    return (bits >> np.uint64(32)) * np.uint64(limit) >> np.uint64(32)


@_inlined
def _ask_for(table: Table, row: Any, width: Any) -> None:
    for line in range(0, width, LANES):
        prefetch(table, np.uint64(row) * np.uint64(width) + np.uint64(line))


@_inlined
def _add(table: Table, start: Any, other: Table, other_start: Any, width: Any, factor: Any) -> None:
    for index in range(width):
        table[start + np.uint64(index)] += factor * other[other_start + np.uint64(index)]


@numba.njit(cache=True, nogil=True, **_OPTIONS)
def _train(
    text: Tokens,
    inputs: Table,
    outputs: Table,
    chances: Any,
    noise: Any,
    sizes: Any,
    is_cbow: bool,
    rate: Any,
    seed: Any,
) -> None:
    """The tables are flat. `chances` are of keeping each word, and `noise` is an alias table, both out of 2^32."""
    width, window, negatives = np.uint64(sizes[0]), sizes[1], sizes[2]
    state, low, zero = np.full(1, seed, np.uint64), np.uint64(0xFFFFFFFF), np.uint64(0)
    kept, count = np.empty(len(text), np.int32), 0
    for word in text:
        if word == LINE_END or _draw(state) & low <= chances[word]:
            kept[count] = word
            count += 1
    hidden, change = np.zeros(width, np.float32), np.zeros(width, np.float32)
    targets, steps = np.zeros((2 * window, negatives + 1), np.uint64), np.zeros(negatives + 1, np.float32)
    contexts = np.zeros(2 * window, np.uint64)
    for place in range(count):
        if kept[place] == LINE_END:
            continue
        reach, found = np.int64(_below(_draw(state), window)) + 1, 0
        for direction in (-1, 1):
            other = place + direction
            while 0 <= other < count and abs(other - place) <= reach and kept[other] != LINE_END:
                contexts[found] = np.uint64(kept[other]) * width
                found, other = found + 1, other + direction
        if place + window + 1 < count and kept[place + window + 1] != LINE_END:
            _ask_for(inputs, kept[place + window + 1], sizes[0])
            _ask_for(outputs, kept[place + window + 1], sizes[0])
        # All the noise is drawn first, so that its rows are on their way from memory together.
        examples = min(1, found) if is_cbow else found
        for example in range(examples):
            targets[example, 0] = np.uint64(kept[place]) * width
            for slot in range(1, negatives + 1):
                bits = _draw(state)
                drawn = _below(bits, len(noise))
                drawn = drawn if bits & low <= noise[drawn, 0] else np.uint64(noise[drawn, 1])
                targets[example, slot] = drawn * width
                _ask_for(outputs, drawn, sizes[0])
        for example in range(examples):
            first, last = (0, found) if is_cbow else (example, example + 1)
            hidden[:] = 0
            change[:] = 0
            for context in range(first, last):
                _add(hidden, zero, inputs, contexts[context], sizes[0], np.float32(1 / (last - first)))
            for slot in range(negatives + 1):
                start, logit = targets[example, slot], np.float32(0)
                for index in range(sizes[0]):
                    logit += hidden[np.uint64(index)] * outputs[start + np.uint64(index)]
                steps[slot] = logit
            for slot in range(negatives + 1):
                start = targets[example, slot]
                if slot == 0 or start != targets[example, 0]:
                    chance = np.float32(1) / (np.float32(1) + np.exp(-max(steps[slot], np.float32(-30))))
                    step = (np.float32(slot == 0) - chance) * rate
                    for index in range(sizes[0]):
                        own = outputs[start + np.uint64(index)]
                        change[np.uint64(index)] += step * own
                        outputs[start + np.uint64(index)] = own + step * hidden[np.uint64(index)]
            for context in range(first, last):
                _add(inputs, contexts[context], change, zero, sizes[0], np.float32(1))


def alias_table(weights: NDArray[Any]) -> NDArray[np.uint32]:
    """Walker's: for each slot, the chance that it is kept, and the word that is taken otherwise."""
    shares, aliases = (weights / weights.mean()).tolist(), list(range(len(weights)))
    small, large = ([each for each in aliases if (shares[each] < 1) == side] for side in (True, False))
    while small and large:
        aliases[lacking := small.pop()] = donor = large[-1]
        shares[donor] -= 1 - shares[lacking]
        if shares[donor] < 1:
            small.append(large.pop())
    return np.stack([np.minimum(shares, 1) * (2**32 - 1), aliases], 1).astype(np.uint32)


def _table(rows: int, width: int) -> Table:
    """Zeros, starting on a cache line."""
    room = np.zeros(rows * width + LANES, np.float32)
    return room[-room.ctypes.data // 4 % LANES :][: rows * width]


def _tasks(parts: list[Tokens]) -> Iterator[Tokens]:
    """Cut at a line's end where one is near."""
    for part in parts:
        ends = np.flatnonzero(part == LINE_END)
        aims = np.arange(TASK_WORDS, len(part), TASK_WORDS)
        nearest = np.append(ends, len(part))[np.searchsorted(ends, aims)]
        yield from np.split(part, np.where(nearest - aims < TASK_WORDS // 2, nearest, aims))


def train_table(corpus: Corpus, recipe: Recipe, threads: int, quiet: bool) -> Table:
    """A row a word."""
    random, counts, width = np.random.default_rng(recipe.seed), corpus.counts, -(-recipe.dimensions // LANES) * LANES
    inputs, outputs = _table(len(counts), width), _table(len(counts), width)
    vectors = inputs.reshape(-1, width)[:, : recipe.dimensions]
    vectors[:] = (random.random(vectors.shape, np.float32) * 2 - 1) / recipe.dimensions
    excess = counts / (recipe.sample * counts.sum()) if recipe.sample else np.ones(len(counts))
    chances = (np.minimum(1, (np.sqrt(excess) + 1) / excess) * (2**32 - 1)).astype(np.uint32)
    fixed = (
        inputs,
        outputs,
        chances,
        alias_table(counts**NOISE_POWER),
        np.array([width, recipe.window, recipe.negatives]),
    )
    tasks, timer = list(_tasks(corpus.parts)), LogTimer()
    final = min(FINAL_RATE, recipe.learning_rate)
    pool = ThreadPoolExecutor(threads)
    try:
        for epoch in range(recipe.epochs):
            texts = [tasks[each] for each in random.permutation(len(tasks))]
            sizes = np.array(list(map(len, texts)))
            progress = (epoch + (sizes.cumsum() - sizes / 2) / sizes.sum()) / recipe.epochs
            rates = (recipe.learning_rate + (final - recipe.learning_rate) * progress).astype(np.float32)
            seeds = random.integers(2**64, size=len(texts), dtype=np.uint64)
            work = pool.map(lambda text, *own: _train(text, *fixed, recipe.method == "cbow", *own), texts, rates, seeds)
            for done, _ in zip(progress, work, strict=True):
                if not quiet and timer.is_due():
                    logging.getLogger(__name__).info("%.0f%% trained", 100 * done)
    finally:
        pool.shutdown(cancel_futures=True)
    if not math.isfinite(size := float(np.abs(vectors).max())) or size > 1e4:
        raise UserError(f"Training diverged. Try a lower --learning-rate than {recipe.learning_rate:g}.")
    return np.ascontiguousarray(vectors)
