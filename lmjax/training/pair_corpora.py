"""From --data and --valid to pairs of texts, for training T5 with --target-field."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from lmjax.config.schema import TrainConfig
from lmjax.config.settings import Settings, flag
from lmjax.data import holdout
from lmjax.data.boundaries import Boundaries, TextKind
from lmjax.data.pairs import PairStream
from lmjax.interface import Tokens, UserError
from lmjax.runs.folder import fingerprint
from lmjax.text.marks import MASK_TEXT, encode_with_masks, marks_of
from lmjax.text.pairs import read_pairs
from lmjax.text.records import Reading
from lmjax.text.tokenizers import Tokenizer
from lmjax.training.corpora import HeldOut

Pairs = Sequence[tuple[str, str]]

LONGEST = 512  # tokens a side, where no context is set


def _sides(pairs: Pairs) -> list[str]:
    return [text for pair in pairs for text in pair]


def encode_pairs(tokenizer: Tokenizer, pairs: Pairs) -> list[tuple[Tokens, Tokens]]:
    marks: Any = marks_of(tokenizer, "t5")
    encoded = list(tokenizer.encode_each(_sides(pairs)))
    for index, (source, _) in enumerate(pairs):
        if MASK_TEXT in source:
            encoded[2 * index] = encode_with_masks(tokenizer, source, marks.masks)
    closed = [np.append(each, np.int32(marks.last)) for each in encoded]
    return list(zip(closed[::2], closed[1::2], strict=True))


class TrainingPairs:
    """Stands in for `TrainingText`."""

    kind: TextKind = "sentences"

    def __init__(self, config: TrainConfig, row_length: int | None) -> None:
        self._row_length = row_length  # by default, that of the longest text
        for key in ("mix", "stream", "shuffle"):
            if getattr(config, key):
                raise UserError(f"Pairs are held in memory as one corpus. Leave out {flag(key)}.")
        if not config.data or config.holdout == "tail":
            raise UserError("--target-field needs --data, and holds out pairs by their source, not by --holdout.")
        how, field = Reading(config.encoding, config.text_field, config.strict), config.target_field or ""
        self._train = read_pairs(config.data, how, field)
        self._valid = read_pairs(config.valid, how, field) if config.valid else []
        if not config.valid:
            # By source, so that none is trained on with another target.
            held = set(holdout.split_by_hash([source for source, _ in self._train])[1])
            self._valid = [pair for pair in self._train if pair[0] in held]
            self._train = [pair for pair in self._train if pair[0] not in held]
        self.sample = _sides(self._train)
        self.characters = sum(map(len, self.sample))
        self.digest = fingerprint(self.sample, _sides(self._valid))
        self.choices: Settings = {"stream": False}

    def require_tokenizer(self, tokenizer: Tokenizer, whose: str) -> None:
        """Any will do."""

    def tokenized(
        self, tokenizer: Tokenizer, boundaries: Boundaries, context: int
    ) -> tuple[PairStream, list[HeldOut], int]:
        limit, kept = context or LONGEST, []
        for name, pairs in (("training", self._train), ("validation", self._valid)):
            kept.append([pair for pair in encode_pairs(tokenizer, pairs) if max(map(len, pair)) <= limit])
            if not kept[-1]:
                raise UserError(f"No {name} pair is left. Give more pairs, or a --model.context above {limit}.")
            if dropped := len(pairs) - len(kept[-1]):
                note = "%d of %d %s pairs have a side of over %d tokens, and are left out. See --model.context."
                logging.getLogger(__name__).warning(note, dropped, len(pairs), name, limit)
        longest = max(len(side) for pairs in kept for pair in pairs for side in pair)
        width = self._row_length or min(limit, -(-longest // 8) * 8)
        marks: Any = marks_of(tokenizer, "t5")
        train, valid = (PairStream(pairs, width, marks.first) for pairs in kept)
        return train, [HeldOut("", 1.0, [target for _, target in kept[1]], _sides(self._valid), valid)], len(train)
