"""Building a trie from listed n-grams, an order at a time, in whatever order each order's come."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from lmjax.interface import Tokens
from lmjax.ngram.trie import Floats, Nodes, Places, Trie, find_children, join_levels, read_only


class Repeated(Exception):
    def __init__(self, tokens: list[int]) -> None:
        self.tokens = tokens


class Placed(NamedTuple):
    """Some n-grams of the next order."""

    keys: Places  # the context's node, then 32 bits of the last token; negative if the context is not listed
    log_probs: Floats
    backoffs: Floats
    orphans: Tokens  # the tokens of those with a negative key


class _Level(NamedTuple):
    firsts: Nodes  # where the children of each node of the order below start, and one more
    words: Nodes
    log_probs: Floats
    backoffs: Floats

    def keys(self) -> Places:
        parents = np.repeat(np.arange(len(self.firsts) - 1), np.diff(self.firsts))
        return np.asarray(parents << 32 | self.words, np.int64)


def _level(keys: Places, log_probs: Floats, backoffs: Floats, parents: int) -> _Level:
    firsts = np.append(0, np.cumsum(np.bincount(keys >> 32, minlength=parents))).astype(np.uint32)
    return _Level(read_only(firsts), read_only(keys.astype(np.uint32)), log_probs, backoffs)


def _renumbered(keys: Places, inserted: Places) -> Places:
    """After nodes have been inserted among their contexts, at those places."""
    return keys + (np.searchsorted(inserted, keys >> 32, "right") << 32)


class GrowingTrie:
    def __init__(self, log_probs: Floats, backoffs: Floats) -> None:
        self._levels = [_level(np.arange(len(log_probs)), log_probs, backoffs, 1)]

    def place(self, tokens: Tokens, log_probs: Floats, backoffs: Floats) -> Placed:
        """Changes nothing, so threads may share it."""
        first, *inner, last = np.ascontiguousarray(tokens.T)
        nodes = first.astype(np.int64)
        for level, wanted in zip(self._levels[1:], inner, strict=True):
            nodes = find_children(level.firsts, level.words, nodes, wanted)
        return Placed(nodes << 32 | last, log_probs, backoffs, tokens[nodes < 0])

    def add_order(self, parts: Iterable[Placed]) -> None:
        keys, log_probs, backoffs, orphans = map(np.concatenate, zip(*parts, strict=True))
        if len(orphans):
            is_orphan, (contexts, inserted) = keys < 0, self._add_contexts(orphans[:, :-1])
            keys = _renumbered(keys, inserted)
            keys[is_orphan] = contexts << 32 | orphans[:, -1]
        if (keys[1:] < keys[:-1]).any():
            order = np.argsort(keys)
            keys, log_probs, backoffs = keys[order], log_probs[order], backoffs[order]
        self._levels.append(_level(keys, log_probs, backoffs, len(self._levels[-1].words)))
        if len(copies := np.flatnonzero(keys[1:] == keys[:-1])):
            raise Repeated(self._tokens(int(copies[0])))

    def _add_contexts(self, contexts: Tokens) -> tuple[Places, Places]:
        """Pruning can leave an n-gram whose context is not listed; that gets a node with no probability of its own.

        Returns the contexts' nodes, and the places at which their order has grown.
        """
        nodes, inserted = contexts[:, 0].astype(np.int64), np.zeros(0, np.int64)
        for depth, level in enumerate(self._levels[1:], start=1):
            keys, wanted = _renumbered(level.keys(), inserted), nodes << 32 | contexts[:, depth]
            distinct = np.unique(wanted)
            blanks = distinct[np.searchsorted(keys, distinct) == np.searchsorted(keys, distinct, "right")]
            inserted = np.searchsorted(keys, blanks)
            keys = np.insert(keys, inserted, blanks)
            weights = np.insert(level.log_probs, inserted, np.nan), np.insert(level.backoffs, inserted, 0)
            self._levels[depth] = _level(keys, *weights, len(self._levels[depth - 1].words))
            nodes = np.searchsorted(keys, wanted)
        return nodes, inserted

    def _tokens(self, node: int) -> list[int]:
        tokens: list[int] = []
        for level in reversed(self._levels):
            tokens.insert(0, int(level.words[node]))
            node = int(np.searchsorted(level.firsts, node, "right")) - 1
        return tokens

    def finish(self, boundary: int) -> Trie:
        firsts, words, log_probs, backoffs = map(list, zip(*self._levels, strict=True))
        self._levels.clear()
        sizes, backoffs[-1] = list(map(len, words)), np.zeros(0, np.float32)  # the highest order has none
        children = join_levels(firsts[1:], sizes)
        return Trie(sizes, boundary, _joined(words), _joined(log_probs), _joined(backoffs), children)


def _joined(parts: list[Any]) -> Any:
    whole = np.concatenate(parts)
    parts.clear()  # so that the trie is never in memory twice
    return whole
