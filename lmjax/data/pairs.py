"""Source and target texts as a stream: one pair to a row."""

from collections.abc import Sequence

import numpy as np

from lmjax.data.batches import Rows, Stream
from lmjax.data.order import Numbers, shuffled_items
from lmjax.interface import Tokens

NOTHING = -1


class PairStream(Stream):
    """A row's inputs are its source and its targets are its target, each padded with NOTHING."""

    is_packed = False

    def __init__(self, pairs: Sequence[tuple[Tokens, Tokens]], width: int) -> None:
        self.pairs, self.width = pairs, width

    def __len__(self) -> int:
        return len(self.pairs) * self.width

    def rows_per_epoch(self, context: int) -> int:
        return len(self.pairs)

    def rows(self, seed: int, numbers: Numbers, context: int) -> Rows:
        sides = np.full((2, len(numbers), context), NOTHING, np.int32)
        for row, index in enumerate(shuffled_items(len(self.pairs), seed, numbers)):
            for side, tokens in zip(sides, self.pairs[index], strict=True):
                side[row, : len(tokens)] = tokens
        return Rows(sides[0], sides[1], np.zeros(sides[0].shape, bool))
