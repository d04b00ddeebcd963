"""From counts and a smoother's rules to probabilities and back-off weights."""

from collections.abc import Sequence
from functools import partial
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from lmjax.kernels import kernel
from lmjax.ngram.counting import Counts, Level
from lmjax.ngram.smoothers import UNAIDED, Rule, Smoother
from lmjax.ngram.trie import Floats, Nodes, Trie, join_levels
from lmjax.threads import in_threads

Doubles: TypeAlias = NDArray[np.float64]

CLOSED_UNKNOWN = 1e-100  # what KenLM gives <unk> where a model has none
NOTHING_LEFT = 1e-12
CONTEXTS_A_TASK = 2**16


@kernel
def _apply(
    rule: Rule, level: Level, counts: Nodes, pruned_to: int, words: int, lower: Doubles, probs: Doubles, firsts: Nodes
) -> Doubles:
    """Fills `probs` for the continuations of some contexts, and gives those contexts' back-off weights."""
    for node in range(firsts[0], firsts[-1]):
        probs[node] = lower[level.suffixes[node]]
    backoffs, last = np.ones(len(firsts) - 1), len(rule.discounts) - 1
    for context in range(len(backoffs)):
        total = kept = kept_below = 0.0
        types = kept_types = 0
        for node in range(firsts[context], firsts[context + 1]):
            total += counts[node]
            types += counts[node] > 0
            if level.counts[node] > pruned_to:
                kept += rule.scale * (counts[node] - rule.discounts[min(counts[node], last)])
                kept_below += probs[node]
                kept_types += 1
        if not kept_types:
            continue
        total = kept + rule.unseen * (words - kept_types) if rule.unseen >= 0 else total + rule.per_type * types
        if rule.interpolates:
            backoffs[context] = (total - kept) / total
        elif kept_types >= words or 1 - kept_below < NOTHING_LEFT:
            total = kept  # no word is left to give anything to
        else:
            total += (
                rule.unseen < 0 and total - kept < NOTHING_LEFT
            )  # no count was discounted, yet some words are unseen
            backoffs[context] = (total - kept) / total / (1 - kept_below)
        for node in range(firsts[context], firsts[context + 1]):
            is_kept = level.counts[node] > pruned_to
            own = is_kept * rule.scale * (counts[node] - rule.discounts[min(counts[node], last)]) / total
            probs[node] = own + (rule.interpolates or not is_kept) * backoffs[context] * probs[node]
    return backoffs


def _log(values: Doubles, out: Floats) -> None:
    with np.errstate(divide="ignore"):
        np.log(values, out=out, casting="same_kind")


def _prune(trie: Trie, counts: Counts, thresholds: Sequence[int]) -> Trie:
    """Counts only fall as an n-gram grows, so with rising thresholds what is kept has its context kept too."""
    masks = [level.counts > threshold for level, threshold in zip(counts.levels, thresholds, strict=True)]
    masks[0][:] = True
    kept = np.concatenate(masks)
    before = np.append(np.uint32(0), np.cumsum(kept, dtype=np.uint32))
    contexts = kept[: len(trie.backoffs)]
    arrays = trie.words[kept], trie.log_probs_stored[kept], trie.backoffs[contexts]
    return Trie(
        [int(mask.sum()) for mask in masks], trie.boundary, *arrays, before[trie.children[np.append(contexts, True)]]
    )


def estimate(smoother: Smoother, thresholds: Sequence[int], closed_to: int | None = None) -> Trie:
    """N-grams with counts up to their order's threshold are pruned. The token `closed_to` gets no probability."""
    counts = smoother.counts
    sizes = [len(level.words) for level in counts.levels]
    starts, words = np.cumsum([0, *sizes]), sizes[0] - (closed_to is not None)
    log_probs, backoffs = np.empty(starts[-1], np.float32), np.zeros(starts[-2], np.float32)
    probs = np.full(sizes[0], 1 / words)  # the order below the unigrams
    if closed_to is not None:
        probs[closed_to] = 0

    def estimate_part(order: int, apply: partial[Doubles], end: int, first: int) -> None:
        firsts = counts.levels[order - 1].firsts[first : min(first + CONTEXTS_A_TASK, end) + 1]
        weights = apply(firsts)
        if order > 1:
            _log(weights, backoffs[starts[order - 2] + first :][: len(weights)])

    for order, level in enumerate(counts.levels, start=1):
        adjusted, lower, contexts = smoother.adjusted_counts(order), probs, slice(0, len(level.firsts) - 1)
        if smoother.name in UNAIDED and order < len(sizes):
            # Only near a line's start is a shorter context the longest there is.
            probs = lower[level.suffixes]
            contexts = slice(counts.boundary, counts.boundary + 1) if order == 2 else counts.opening(order - 1)
        else:
            probs = np.empty(len(level.words))
        firsts = level.firsts[contexts.start : contexts.stop + 1]
        if len(firsts) > 1:
            seen = int(np.count_nonzero(firsts[1:] > firsts[:-1]))
            rule = smoother.rule(order, adjusted[firsts[0] : firsts[-1]], seen)
            apply = partial(_apply, rule, level, adjusted, thresholds[order - 1], words, lower, probs)
            task = partial(estimate_part, order, apply, contexts.stop)
            list(in_threads(task, range(contexts.start, contexts.stop, CONTEXTS_A_TASK)))
        if order == 1 and closed_to is not None:
            probs[closed_to] = max(probs[closed_to], CLOSED_UNKNOWN)
        _log(probs, log_probs[starts[order - 1] : starts[order]])
    all_words = np.concatenate([level.words for level in counts.levels])
    children = join_levels([level.firsts for level in counts.levels[1:]], sizes)
    trie = Trie(sizes, counts.boundary, all_words, log_probs, backoffs, children)
    return _prune(trie, counts, thresholds) if any(thresholds) else trie
