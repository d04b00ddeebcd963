"""Finding repeats across a corpus larger than memory.

An item, be it a document or a span, repeats if one of its keys belongs to an earlier item too. Each chunk writes its
keys in sorted order; each task then takes one range of keys from all the chunks.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from lmjax.corpus.workspace import Workspace

KEYS_A_RANGE = 2**22
ITEM_BITS = 32  # an item's place in the corpus is its chunk's number, then its own


def write_keys(space: Workspace, name: str, keys: NDArray[np.uint64], items: NDArray[np.int64]) -> int:
    order = np.argsort(keys)
    space.write(name, {"key": keys[order], "item": items[order].astype(np.uint32)})
    return len(keys)


def range_count(keys: int) -> int:
    return -(-keys // KEYS_A_RANGE)


def find_repeats(space: Workspace, kind: str, chunks: Sequence[str], part: int, parts: int) -> int:
    low, high = np.uint64(2**64 * part // parts), np.uint64(2**64 * (part + 1) // parts - 1)
    all_keys, all_items = [], []
    for number, chunk in enumerate(chunks):
        keys, items = (column.to_numpy() for column in space.read(f"{kind}-{chunk}").columns)
        own = slice(np.searchsorted(keys, low), np.searchsorted(keys, high, "right"))
        all_keys.append(keys[own].copy())
        all_items.append(items[own].astype(np.int64) + (number << ITEM_BITS))
    keys, items = np.concatenate(all_keys), np.concatenate(all_items)
    order = np.argsort(keys)
    keys, items = keys[order], items[order]
    starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))[: len(keys)]
    earliest = np.repeat(np.minimum.reduceat(items, starts), np.diff(starts, append=len(keys)))
    repeats = np.unique(items[items > earliest])
    space.write(f"{kind}-repeats-{part}", {"item": repeats})
    return len(repeats)


def repeats_in(space: Workspace, kind: str, chunk_number: int, parts: int) -> set[int]:
    found: set[int] = set()
    first = chunk_number << ITEM_BITS
    for part in range(parts):
        items = space.read(f"{kind}-repeats-{part}")["item"].to_numpy()
        found.update((items[slice(*np.searchsorted(items, [first, first + (1 << ITEM_BITS)]))] - first).tolist())
    return found
