"""The one store of every n-gram model, and scoring with it.

Nodes are numbered by order, then by their words, so a context's continuations are consecutive and sorted. One token,
the boundary, serves as both <s> and </s>: its unigram has the probability of </s> and the continuations of <s>, and
a longer n-gram that ends in it has none, so each line starts anew.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lmjax.interface import Tokens
from lmjax.kernels import kernel, prefetch
from lmjax.ragged import Ragged
from lmjax.threads import in_threads

Nodes: TypeAlias = NDArray[np.uint32]
Floats: TypeAlias = NDArray[np.float32]
Places: TypeAlias = NDArray[np.int64]

MAX_ORDER = 64
MAX_NODES = 2**32 - 1
ABSENT = -1
BLOCK = 512  # searches that advance together, so that their cache misses overlap
AHEAD = np.uint64(24)
TOKENS_A_TASK = 2**18


@kernel
def find_children(children: Nodes, words: Nodes, parents: Places, wanted: Tokens) -> Places:
    """Each parent's child with the word wanted, or ABSENT. Binary searches in step, with no branch on the data."""
    found = np.full(len(parents), ABSENT, np.int64)
    bases, sizes, owners = np.empty(BLOCK, np.uint64), np.empty(BLOCK, np.uint64), np.empty(BLOCK, np.uint64)
    one, limit = np.uint64(1), np.uint64(len(words))
    for first in range(0, len(parents), BLOCK):
        active = np.uint64(0)
        for index in range(np.uint64(first), np.uint64(min(first + BLOCK, len(parents)))):
            prefetch(children, parents[min(index + AHEAD, np.uint64(len(parents) - 1))])
            parent = np.uint64(max(parents[index], 0))
            # Clamped, so that a damaged file cannot send a search outside it.
            low, high = np.uint64(children[parent]), min(np.uint64(children[parent + one]), limit)
            # Word w cannot be past place w, and frequent words have low numbers.
            size = min(high - low, np.uint64(wanted[index]) + one)
            bases[active], sizes[active], owners[active] = low, size, index
            prefetch(words, low + (size >> one))
            active += np.uint64((parents[index] >= 0) & (high > low))
        while active:
            left = np.uint64(0)
            for slot in range(active):
                base, size, owner = bases[slot], sizes[slot], owners[slot]
                half = size >> one
                word, target = np.int64(words[base + half]), np.int64(wanted[owner])
                found[owner] = np.int64(base + half) | -np.int64(word != target)
                is_later = np.uint64(word < target)
                base, size = base + is_later * (half + one), half - is_later * (~size & one)
                bases[left], sizes[left], owners[left] = base, size, owner
                prefetch(words, base + (size >> one))
                left += np.uint64((size > 0) & (word != target))
            active = left
    return found


@kernel
def _score(
    children: Nodes,
    words: Nodes,
    log_probs: Floats,
    backoffs: Floats,
    order: int,
    tokens: Tokens,
    out: NDArray[np.float64],
) -> None:
    """Fills `out` for the last of the tokens; those before them are context."""
    for first in range(len(tokens) - len(out), len(tokens), 8 * BLOCK):
        start, end = max(0, first - order + 1), min(first + 8 * BLOCK, len(tokens))
        own = tokens[start:end]
        scores, places, nodes = np.empty(len(own)), np.arange(len(own)), np.empty(len(own), np.int64)
        for place in range(len(own)):
            nodes[place], scores[place] = own[place], log_probs[own[place]]
        # `nodes` are the n-grams of this order that are in the model, and `places` their last tokens.
        count, wanted = len(own), np.empty(len(own), np.int32)
        for _ in range(order - 1):
            count -= count > 0 and places[count - 1] == len(own) - 1
            for slot in range(count):
                wanted[slot] = own[places[slot] + 1]
            found, kept = find_children(children, words, nodes[:count], wanted), 0
            for slot in range(np.uint64(count)):
                later = min(slot + AHEAD, np.uint64(count - 1))
                prefetch(log_probs, max(found[later], 0))
                prefetch(backoffs, nodes[later] * (found[later] < 0))
                place, node = places[slot] + 1, found[slot]
                longer = log_probs[np.uint64(max(node, 0))]
                is_shorter = (node < 0) | (longer != longer)
                shorter = scores[place] + backoffs[np.uint64(nodes[slot] * is_shorter)]
                # Not a number marks a context that an ARPA file uses but does not list.
                scores[place] = shorter if is_shorter else longer
                places[kept], nodes[kept] = place, node
                kept += (node >= 0) & (node < len(backoffs))
            count = kept
        for place in range(first, end):
            out[place - len(tokens) + len(out)] = scores[place - start]


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    """As a mapped file's arrays are, so that one compiled program serves both."""
    view = array.view()
    view.flags.writeable = False
    return view


@dataclass(frozen=True)
class Trie:
    """A scorer."""

    sizes: Sequence[int]  # nodes of each order; the unigrams are the whole vocabulary
    boundary: int
    words: Nodes  # each node's last token
    log_probs_stored: Floats  # nats
    backoffs: Floats  # nats; the highest order has none
    children: Nodes  # where each node's continuations start, and one more
    by_line = True

    @property
    def window(self) -> int:
        return len(self.sizes)

    @functools.cached_property
    def _arguments(self) -> tuple[Any, ...]:
        return *map(read_only, (self.children, self.words, self.log_probs_stored, self.backoffs)), self.window

    def log_probs(self, documents: Sequence[Tokens], stride: int | None = None) -> Ragged:
        started = Ragged.of(documents).with_token(self.boundary)
        tokens, scores = started.flat, np.empty(len(started.flat))
        if tokens.view(np.uint32).max(initial=0) >= self.sizes[0]:
            raise ValueError("A token is outside this model's vocabulary.")

        def score_part(first: int) -> None:
            _score(*self._arguments, tokens[: first + TOKENS_A_TASK], scores[first : first + TOKENS_A_TASK])

        list(in_threads(score_part, range(0, len(tokens), TOKENS_A_TASK)))
        return started.with_values(scores).without_firsts()

    def next_log_probs(self, history: Tokens) -> NDArray[np.float64]:
        """Of each token after `history`, which starts with the boundary unless it fills the model's window."""
        scores = self.log_probs_stored[: self.sizes[0]].astype(np.float64)
        for length in range(1, min(len(history), self.window - 1) + 1):
            node = history[-length:][:1].astype(np.int64)
            for word in history[-length:][1:]:
                node = find_children(*self._arguments[:2], node, np.array([word], np.int32))
            if node[0] != ABSENT:
                own = slice(*self.children[node[0] : node[0] + 2])
                listed = ~np.isnan(self.log_probs_stored[own])
                scores += self.backoffs[node[0]]
                scores[self.words[own][listed]] = self.log_probs_stored[own][listed]
        return scores


def join_levels(firsts: Sequence[Nodes], sizes: Sequence[int]) -> Nodes:
    """`Trie.children`, from each order's offsets into the next."""
    children, at = np.empty(sum(sizes[:-1]) + 1, np.uint32), 0
    for first, size in zip(firsts, sizes, strict=False):
        np.add(first[:-1], at + size, out=children[at : at + size], casting="unsafe")
        at += size
    children[-1] = sum(sizes)
    return children
