"""From files to the numbered words that vectors are trained on."""

import functools
import re
import sys
import unicodedata
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lmjax.interface import Tokens, UserError
from lmjax.ragged import Ragged
from lmjax.text.reading import Paths, line_blocks, read_passages, unmarked
from lmjax.text.records import Reading
from lmjax.text.word_table import WordTable

LINE_END = -1
BLOCK_CHARACTERS = 2**23
MOST_WORDS = 2**31
UNKNOWN_WORD = "<unk>"


class Corpus(NamedTuple):
    words: list[str]  # commonest first
    counts: NDArray[np.int64]
    parts: list[Tokens]  # without the rare words
    total: int  # with them


@functools.cache
def _word_pattern(is_ascii: bool) -> re.Pattern[str]:
    """Python's \\w leaves out the vowel signs of Indian scripts, and other marks."""
    codes = () if is_ascii else range(0x300, min(sys.maxunicode, 0x1F000))
    letters = (
        "[\\w\u200c\u200d" + "".join(chr(code) for code in codes if unicodedata.category(chr(code))[0] == "M") + "]+"
    )
    return re.compile(rf"{letters}(?:'{letters})*")


def plain_words(token: str) -> list[str]:
    """In lower case, without punctuation but for an apostrophe or an underscore inside."""
    found = _word_pattern(token.isascii()).findall(token.lower().replace("’", "'").replace("\xad", ""))
    return [word for each in found if (word := each.strip("_'\u200c\u200d")) and token != UNKNOWN_WORD]


def _replaced(tokens: Tokens, replacements: Ragged) -> Tokens:
    lengths = replacements.lengths[tokens]
    shifts = np.repeat(replacements.starts[tokens] - lengths.cumsum() + lengths, lengths)
    return replacements.flat[shifts + np.arange(len(shifts))]


def read_corpus(data: Paths, how: Reading, min_count: int, is_raw: bool) -> Corpus:
    table, parts, size = WordTable(), [], 0
    for block, _ in line_blocks(read_passages(data, how), BLOCK_CHARACTERS):
        parts += (added := table.add(unmarked(block).encode()))
        if (size := size + sum(map(len, added))) > MOST_WORDS:
            raise UserError(f"The text has more than {MOST_WORDS:,} words, the most that is held in memory. Give less.")
    # Each distinct token is taken apart once, not each time it appears.
    spellings = [[each] if is_raw else plain_words(each) for each in table.words[1:]]
    numbers: dict[str, int] = {}
    flat = np.array([numbers.setdefault(word, len(numbers)) for each in spellings for word in each], np.int32)
    token_counts = np.zeros(len(table.words), np.int64)
    for part in parts:
        np.add.at(token_counts, part, 1)
    lengths = np.array([1, *map(len, spellings)])
    counts = np.bincount(flat, np.repeat(token_counts[1:], lengths[1:])).astype(np.int64)
    kept = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts >= min_count)]
    if len(kept) < 2:
        raise UserError(
            f"Only {len(kept)} word(s) appear {min_count} times or more. Give more text, or a lower --min-count."
        )
    ranks = np.full(len(counts), LINE_END - 1, np.int32)
    ranks[kept] = np.arange(len(kept))
    replacements = Ragged(np.append(np.int32(LINE_END), ranks[flat]), lengths)
    for index, part in enumerate(parts):
        parts[index] = (own := _replaced(part, replacements))[own >= LINE_END]
    if not any(np.any((part[1:] != LINE_END) & (part[:-1] != LINE_END)) for part in parts):
        raise UserError("No line has two words with vectors, so none has a context. Give a sentence a line.")
    words = list(numbers)
    return Corpus([words[each] for each in kept.tolist()], counts[kept], parts, int(counts.sum()))
