"""Texts that begin alike as trees of tokens, so that a model reads what they share once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lmjax.evaluation.packing import PACKED_WIDTH
from lmjax.interface import Tokens, bucket

LEAST_SHARE = 1 / 8  # of a text: less is not worth a larger item, which packs worse


class Tree(NamedTuple):
    nodes: Tokens  # depth first; the columns are the token, its depth and its number of descendants
    paths: dict[int, Tokens]  # each text's nodes, by its index


def _shared(first: Tokens, second: Tokens) -> int:
    length = min(len(first), len(second))
    return int(np.append(first[:length] != second[:length], True).argmax())


def _tree(texts: Sequence[Tokens], members: Sequence[tuple[int, int]]) -> Tree:
    """Each member is a text's index, and how much it shares with the one before."""
    tokens = np.concatenate([texts[index][shared:] for index, shared in members])
    depths, ends = np.zeros((2, len(tokens)), np.int32)
    paths, path, count = {}, np.zeros(0, np.int32), 0
    for index, shared in members:
        own = np.arange(count, count := count + len(texts[index]) - shared, dtype=np.int32)
        paths[index] = path = np.append(path[:shared], own)
        depths[path], ends[path] = np.arange(len(path)), count
    return Tree(np.stack([tokens, depths, ends - np.arange(1, count + 1, dtype=np.int32)], 1), paths)


def as_trees(texts: Sequence[Tokens], window: int, may_branch: bool = True) -> list[Tree]:
    """No text is empty, or longer than the window; nor is any tree."""
    groups: list[list[tuple[int, int]]] = []
    last, room = np.zeros(0, np.int32), 0
    for index in sorted(range(len(texts)), key=lambda index: texts[index].astype(">i4").tobytes()):
        text = texts[index]
        shared = _shared(last, text)
        if shared < (len(text) * LEAST_SHARE if may_branch else max(1, len(last))) or len(text) - shared > room:
            groups.append([])
            shared, room = 0, min(window, bucket(2 * len(text), PACKED_WIDTH))
        groups[-1].append((index, shared))
        last, room = text, room - (len(text) - shared)
    return [_tree(texts, members) for members in groups]
