"""The one counting pass.

Each place in the text is an entry. Entries that start with the same n-gram lie together; sorting each such group by the
token that comes next gives the n-grams one longer, already in the order of the trie.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lmjax.interface import Tokens
from lmjax.kernels import kernel
from lmjax.ngram.trie import Nodes
from lmjax.threads import cpu_cores, in_threads

Entries: TypeAlias = NDArray[np.uint64]  # the next token in the high half, the place in the low

SMALL_GROUP = 40  # larger ones go to NumPy's vectorised sort
_HALF = np.uint64(32)
_LOW = np.uint64(2**32 - 1)


class Level(NamedTuple):
    """The n-grams of one order."""

    words: Nodes
    counts: Nodes
    suffixes: Nodes  # each one less its first word, in the order below
    firsts: Nodes  # for each n-gram of the order below, where its continuations start here; and one more
    early: Nodes  # counts in the first half of the text, if asked for


@dataclass(frozen=True)
class Counts:
    levels: list[Level]
    boundary: int

    @property
    def vocab_size(self) -> int:
        return len(self.levels[0].words)

    def up_to(self, order: int) -> Self:
        return type(self)(self.levels[:order], self.boundary)

    def opening(self, order: int) -> slice:
        """The n-grams of an order that start with <s>. The unigram counts as </s>, so it is not among them."""
        low, high = self.boundary, self.boundary + 1
        for level in self.levels[1:order]:
            low, high = int(level.firsts[low]), int(level.firsts[high])
        return slice(low, high) if order > 1 else slice(0, 0)


@kernel
def tally(values: Nodes, size: int) -> Nodes:
    """As `numpy.bincount`, which would first copy the values to 64 bits."""
    counts = np.zeros(size, np.uint32)
    for value in values:
        counts[value] += 1
    return counts


@kernel
def _group_by_token(tokens: Nodes, bounds: Nodes) -> Entries:
    entries, cursors = np.empty(len(tokens) - 1, np.uint64), bounds.copy()
    for place in range(len(entries)):
        entries[cursors[tokens[place]]] = np.uint64(tokens[place + 1]) << _HALF | np.uint64(place)
        cursors[tokens[place]] += 1
    return entries


@kernel
def _sort_small(entries: Entries, bounds: Nodes) -> Nodes:
    """Gives the groups that it left."""
    large, count = np.empty(len(entries) // SMALL_GROUP + 1, np.uint32), 0
    for group in range(len(bounds) - 1):
        low, high = np.int64(bounds[group]), np.int64(bounds[group + 1])
        if high - low > SMALL_GROUP:
            large[count] = group
            count += 1
            continue
        for index in range(low + 1, high):
            entry = entries[index]
            while index > low and entries[index - 1] > entry:
                entries[index] = entries[index - 1]
                index -= 1
            entries[index] = entry
    return large[:count]


@kernel
def _count_runs(entries: Entries, bounds: Nodes, starts_run: NDArray[np.bool_]) -> int:
    for index in range(np.int64(bounds[0]) + 1, np.int64(bounds[-1])):
        starts_run[index] = entries[index] >> _HALF != entries[index - 1] >> _HALF
    for bound in bounds[:-1]:
        if bound < bounds[-1]:
            starts_run[bound] = True
    return int(np.count_nonzero(starts_run[bounds[0] : bounds[-1]]))


@kernel
def _describe_runs(
    entries: Entries,
    starts_run: NDArray[np.bool_],
    level: Level,
    ids: tuple[Nodes, Nodes],
    part: tuple[Nodes, int, int],
) -> None:
    """One n-gram a run. `ids` give the n-gram at each place: of the order below, and of this."""
    bounds, node, first_group = part
    low, high, first_node = np.int64(bounds[0]), np.int64(bounds[-1]), node
    before = np.empty(high - low + 1, np.uint32)  # runs before each entry
    run_start = int(low)
    for index in range(low, high):
        before[index - low] = node
        node += starts_run[index]
        run_start = index if starts_run[index] else run_start
        place, own = entries[index] & _LOW, np.uint64(node - 1)
        level.words[own], level.counts[own], level.suffixes[own] = entries[index] >> _HALF, index - run_start + 1, place
        if len(ids[1]):
            ids[1][place] = own
    before[high - low] = node
    for group in range(len(bounds) - 1):
        level.firsts[first_group + group] = before[bounds[group] - low]
    for each in range(first_node, node):
        level.suffixes[each] = ids[0][np.uint64(level.suffixes[each]) + np.uint64(1)]


@kernel
def _drop_ended(entries: Entries, level: Level, boundary: int) -> Nodes:
    """Leave out the n-grams that end a line, and give the groups of the rest."""
    bounds, kept = np.empty(len(level.words) + 1, np.uint32), np.uint64(0)
    for entry in entries:
        entries[kept] = entry
        kept += np.uint64(np.int64(entry >> _HALF) != boundary)
    bounds[0] = total = 0
    for node in range(len(level.words)):
        total += level.counts[node] * (level.words[node] != boundary)
        bounds[node + 1] = total
    return bounds


@kernel
def _take_next(following: Nodes, entries: Entries) -> None:
    for index in range(len(entries)):
        place = entries[index] & _LOW
        entries[index] = np.uint64(following[place]) << _HALF | place


def count_ngrams(
    text: Tokens, vocab_size: int, boundary: int, order: int, halves: bool, require_room: Callable[[int, int], None]
) -> Counts:
    """`text` starts and ends with the boundary. `require_room` hears of each order's size before it is stored."""
    tokens, nothing = text.view(np.uint32), np.zeros(0, np.uint32)
    middle = len(text) // 2 + int(np.argmax(text[len(text) // 2 :] == boundary)) if halves else 0
    unigrams, early = tally(tokens[1:], vocab_size), tally(tokens[1 : middle + 1], vocab_size) if halves else nothing
    whole = np.array([0, vocab_size], np.uint32)
    levels = [
        Level(np.arange(vocab_size, dtype=np.uint32), unigrams, np.arange(vocab_size, dtype=np.uint32), whole, early)
    ]
    if order == 1:
        return Counts(levels, boundary)
    bounds = np.append(0, np.cumsum(unigrams)).astype(np.uint32)
    entries, shorter_ids, starts_run = _group_by_token(tokens, bounds), tokens, np.empty(len(tokens), bool)

    def sort_part(own: Nodes) -> int:
        large = _sort_small(entries, own)
        for low, high in zip(own[large].tolist(), own[large + 1].tolist(), strict=True):
            entries[low:high].sort()
        return _count_runs(entries, own, starts_run)

    for length in range(2, order + 1):
        if length > 2:
            bounds = _drop_ended(entries, levels[-1], boundary)
            entries = entries[: bounds[-1]]
            list(in_threads(partial(_take_next, tokens[length - 1 :]), np.array_split(entries, cpu_cores())))
        # Parts of whole groups, with about as many entries each.
        shares = np.linspace(0, len(entries), 1 + max(4 * cpu_cores(), len(entries) >> 20))[1:-1].astype(np.uint32)
        cuts = np.unique([0, *np.searchsorted(bounds, shares), len(bounds) - 1])
        parts = [bounds[low : high + 1] for low, high in itertools.pairwise(cuts)]
        starts = np.cumsum([0, *in_threads(sort_part, parts)]).tolist()
        require_room(length, starts[-1])
        words, counts, suffixes = (np.empty(starts[-1], np.uint32) for _ in range(3))
        level = Level(words, counts, suffixes, np.empty(len(bounds), np.uint32), nothing)
        level.firsts[-1] = starts[-1]
        ids = np.empty(len(tokens), np.uint32) if length < order else nothing
        describe = partial(_describe_runs, entries, starts_run, level, (shorter_ids, ids))
        list(in_threads(describe, zip(parts, starts, cuts.tolist(), strict=False)))
        if halves:
            nodes = np.cumsum(starts_run[: len(entries)], dtype=np.uint32) - np.uint32(1)
            level = level._replace(early=tally(nodes[entries & _LOW < middle], starts[-1]))
        levels.append(level)
        shorter_ids = ids
    return Counts(levels, boundary)
