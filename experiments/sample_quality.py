"""Three measures of generated text, against the text that the model was trained on."""

import re
from collections.abc import Sequence
from typing import NamedTuple

WORD = re.compile(r"[^\W\d_]+(?:['’][^\W\d_]+)*")
COPIED_RUN = 6  # words


class Quality(NamedTuple):
    real: float  # the share of words that the training text has
    distinct: float  # of pairs of neighbouring words, the share that differ
    copied: float  # the share of words that lie in a run which the training text has


def words_of(text: str) -> list[str]:
    return WORD.findall(text.lower())


def _runs(words: Sequence[str], length: int) -> list[tuple[str, ...]]:
    return list(zip(*(words[skipped:] for skipped in range(length)), strict=False))


class Judge:
    def __init__(self, training: Sequence[str]) -> None:
        documents = list(map(words_of, training))
        self._words = {word for words in documents for word in words}
        self._runs = {run for words in documents for run in _runs(words, COPIED_RUN)}

    def quality(self, samples: Sequence[str]) -> Quality:
        """Diversity falls with length, so compare samples of equal length."""
        texts = [words_of(sample)[1:-1] for sample in samples]  # the ends may be cut off
        total, pairs = sum(map(len, texts)) or 1, [pair for words in texts for pair in _runs(words, 2)]
        copied = {
            (index, first + offset)
            for index, words in enumerate(texts)
            for first, run in enumerate(_runs(words, COPIED_RUN))
            if run in self._runs
            for offset in range(COPIED_RUN)
        }
        real = sum(word in self._words for words in texts for word in words)
        return Quality(real / total, len(set(pairs)) / (len(pairs) or 1), len(copied) / total)
