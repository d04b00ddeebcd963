"""From files to the tokens that are counted: the boundary, then each line that is not blank and its boundary."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from lmjax.config.settings import as_paths
from lmjax.interface import Tokens, UserError
from lmjax.ngram.counting import tally
from lmjax.ngram.room import Room
from lmjax.text.reading import Paths, as_lines, line_blocks, read_lines, read_passages, unmarked
from lmjax.text.records import Reading
from lmjax.text.shards import Prepared
from lmjax.text.streaming import RawText
from lmjax.text.tokenizer_files import make_tokenizer
from lmjax.text.tokenizers import Tokenizer
from lmjax.text.word_table import WordTable
from lmjax.text.words import WordTokenizer

RESERVED_WORDS = ("<s>", "</s>", WordTokenizer.unknown_word)
BLOCK_CHARACTERS = 2**23
HELD_OUT_LINE = 10  # one in this many
PACKED_GUESS = 0.7  # the size of packed files is an estimate, so it is taken low


@dataclass(frozen=True)
class Vocabulary:
    """Which tokens to use."""

    tokenizer: str = "word"
    vocab_size: int | None = None
    min_count: int = 1
    vocab: str | None = None  # a file of words

    def __post_init__(self) -> None:
        if self.tokenizer != "word" and (self.vocab or self.min_count > 1):
            raise UserError("--vocab and --min-count are for --tokenizer word.")
        if self.vocab and (self.vocab_size or self.min_count > 1):
            raise UserError("--vocab gives the whole vocabulary. Leave out --vocab-size and --min-count.")
        make_tokenizer(self.tokenizer, ["a"], self.vocab_size)  # a mistake is heard of before the text is read


def _watched(blocks: Iterable[tuple[str, int]], paths: Sequence[str], room: Room, tokenizer: str) -> Iterator[str]:
    """Ask for room at the first block, from the files' size, and again as the text grows past that."""
    size = read = 0.0
    for index, (block, _) in enumerate(blocks):
        if index == 0:
            sample = block[: 2**18]
            units = len(sample.split()) if tokenizer not in ("char", "byte") else len(sample)
            tokens_a_character = units / len(sample)
            if len(block) >= BLOCK_CHARACTERS and not any(map(Prepared.find, paths)):
                size = PACKED_GUESS * (RawText.find(paths).size or 0) * len(sample) / len(sample.encode())
        read += len(block)
        room.for_text(max(size, read) * tokens_a_character, tokenizer == "word")
        yield block


def _started(parts: Sequence[Tokens], boundary: int) -> Tokens:
    return np.concatenate([np.array([boundary], np.int32), *parts])


def _read_words(blocks: Iterable[str], wanted: Vocabulary, how: Reading) -> tuple[Tokenizer, Tokens]:
    given = [line.split()[0] for line in read_lines(wanted.vocab, how)] if wanted.vocab else []
    table = WordTable()
    tokens = _started([part for block in blocks for part in table.add(unmarked(block).encode())], 0)
    seen, counts = table.words[1:], tally(tokens.view(np.uint32), len(table.words))[1:].astype(np.int64)
    if given:
        words = [word for word in dict.fromkeys(given) if word not in RESERVED_WORDS]
        tokenizer = WordTokenizer(words, WordTokenizer.unknown_word in seen)
    else:
        tokenizer = WordTokenizer.from_counts(seen, counts, wanted.vocab_size, wanted.min_count)
    return tokenizer, _started([tokenizer.encode(" ".join(seen))], 0)[tokens]


def read_training_text(data: Paths, how: Reading, wanted: Vocabulary, room: Room) -> tuple[Tokenizer, Tokens]:
    blocks = _watched(line_blocks(read_passages(data, how), BLOCK_CHARACTERS), as_paths(data), room, wanted.tokenizer)
    if wanted.tokenizer == "word":
        tokenizer, tokens = _read_words(blocks, wanted, how)
    else:
        lines = list(map(as_lines, blocks))
        tokenizer = make_tokenizer(wanted.tokenizer, lines, wanted.vocab_size)
        tokens = _started(tokenizer.encode_documents(lines), tokenizer.newline_id)
    room.for_text(len(tokens), are_words=False)
    return tokenizer, tokens


def read_tuning_text(data: Paths, how: Reading, tokenizer: Tokenizer) -> Tokens:
    blocks = list(itertools.islice(line_blocks(read_passages(data, how, "valid"), BLOCK_CHARACTERS), 2))
    return _started(tokenizer.encode_documents([as_lines(block) for block, _ in blocks]), tokenizer.newline_id)


def split_lines(tokens: Tokens, boundary: int) -> tuple[Tokens, Tokens]:
    """Every tenth line is set aside. A text of one line has to serve both sides."""
    lines = np.cumsum(tokens[:-1] == boundary, dtype=np.uint32)
    if lines[-1] == 1:
        return tokens, tokens
    is_held_out = lines % min(HELD_OUT_LINE, int(lines[-1])) == 0
    return _started([tokens[1:][~is_held_out]], boundary), _started([tokens[1:][is_held_out]], boundary)
