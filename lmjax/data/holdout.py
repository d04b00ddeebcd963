"""Setting text aside for validation. It depends on the text alone, not on the seed or the tokenizer."""

import bisect
import itertools
from collections.abc import Sequence

import numpy as np
from xxhash import xxh3_64_intdigest

from lmjax.config.schema import Holdout

SHARE = 0.1
MAX_HELD_OUT = 500_000  # characters; more only makes each evaluation slower
MANY_DOCUMENTS = 100
BLOCKS = 20
SHORTEST_BLOCK = 1000  # characters; each block is scored with no context, which would inflate the loss of short ones


def _cut(documents: Sequence[str], edges: Sequence[int]) -> tuple[list[str], list[str]]:
    """Cut the concatenated documents at `edges`; the stretches go to training and validation in turn."""
    sides: tuple[list[str], list[str]] = ([], [])
    start = 0
    for document in documents:
        first, last = bisect.bisect(edges, start), bisect.bisect(edges, start + len(document) - 1)
        cuts = [0, *(edge - start for edge in edges[first:last]), len(document)]
        for stretch, (low, high) in enumerate(itertools.pairwise(cuts), start=first):
            if document[low:high].strip():
                sides[stretch % 2].append(document[low:high])
        start += len(document)
    return sides


def _block_edges(text: str, held_out: int) -> list[int]:
    count = min(BLOCKS, max(1, held_out // SHORTEST_BLOCK))
    length = held_out // count

    def after_break(offset: int) -> int:
        breaks = (text.find(mark, offset, offset + length // 2) for mark in "\n ")
        return next((found + 1 for found in breaks if found >= 0), offset)

    starts = [(2 * block + 1) * len(text) // (2 * count) - length // 2 for block in range(count)]
    return [after_break(edge) for start in starts for edge in (start, start + length)]


def split(documents: Sequence[str], holdout: Holdout) -> tuple[list[str], list[str]]:
    """Training and validation documents."""
    lengths = np.array([len(document) for document in documents])
    total = int(lengths.sum())
    if holdout == "tail":
        return _cut(documents, [int(total * (1 - SHARE))])
    held_out = min(int(total * SHARE), MAX_HELD_OUT)
    # By content, so that a copy of a held-out document is not trained on.
    distinct = list(dict.fromkeys(documents))
    if len(distinct) < MANY_DOCUMENTS or lengths.max() > held_out:
        return _cut(documents, _block_edges("".join(documents), held_out))
    count = max(1, round(len(distinct) * held_out / total))
    chosen = dict.fromkeys(distinct[(2 * each + 1) * len(distinct) // (2 * count)] for each in range(count))
    return [document for document in documents if document not in chosen], list(chosen)


def document_hash(text: str) -> int:
    return xxh3_64_intdigest(text.encode())


def hash_limit(characters: int, lowest: int, highest: int, share: float | None = None) -> int:
    """Documents whose hash is below this are held out: by content, so a copy of one is never trained on.

    Unless `share` is 0, each side gets a document if there are two that differ.
    """
    share = min(SHARE, MAX_HELD_OUT / characters) if share is None else share
    return min(max(int(share * 2**64), lowest + 1), highest) if share else 0


def split_by_hash(documents: Sequence[str]) -> tuple[list[str], list[str]]:
    hashes = {document: document_hash(document) for document in documents}
    limit = hash_limit(sum(map(len, documents)), min(hashes.values()), max(hashes.values()))
    return [each for each in documents if hashes[each] >= limit], [each for each in hashes if hashes[each] < limit]
