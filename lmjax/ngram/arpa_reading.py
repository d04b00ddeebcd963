"""Reading ARPA files, as the many toolkits write them."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import IO, NamedTuple

import numpy as np

from lmjax.interface import Tokens, UserError
from lmjax.ngram.arpa_lines import BadLine, Lines, parse_lines
from lmjax.ngram.arpa_writing import (
    END,
    START,
    TOKENIZER_COMMENT,
    UNKNOWN_COMMENT,
    looks_as_if_text_had_unknown,
    token_names,
)
from lmjax.ngram.binary import Stored
from lmjax.ngram.estimation import CLOSED_UNKNOWN
from lmjax.ngram.growing import GrowingTrie, Placed, Repeated
from lmjax.ngram.trie import MAX_ORDER, Floats
from lmjax.text.formats import decoded, normalize
from lmjax.text.records import MAX_DOCUMENT
from lmjax.text.sources import Source
from lmjax.text.tokenizer_files import from_record
from lmjax.text.tokenizers import Tokenizer
from lmjax.text.word_table import MISSING, WordTable
from lmjax.text.words import WordTokenizer
from lmjax.threads import in_threads

BLOCK = 2**19  # characters
LONGEST_LINE = 2**20  # of an n-gram; the tokenizer's may be as long as any record
MOST_PREAMBLE_LINES = 1000
UNKNOWN_WORDS = (WordTokenizer.unknown_word, "<UNK>")
COUNT = re.compile(r"ngram\s+(\d{1,9})\s*=\s*(\d{1,18})")
HEADING = re.compile(r"\n[ \t]*\\")
START_ID = -2  # until the n-grams that it cannot be in are left out


class NotArpa(UserError):
    pass


class _Block(NamedTuple):
    text: bytes
    first_line: int
    is_last: bool

    def line_of(self, offset: int) -> int:
        return self.first_line + self.text.count(b"\n", 0, offset)


class _Reader:
    def __init__(self, text: IO[str], name: object) -> None:
        self._text, self.name = text, name
        self._ahead = ""
        self.line = 0  # the last one read
        self.tokenizer: Tokenizer | None = None
        self.had_unknown: bool | None = None

    def error(self, fault: str, line: int | None = None) -> UserError:
        return UserError(f"{self.name}, line {line or self.line}: {fault}.")

    def _too_long(self) -> UserError:
        return self.error(f"a line soon after here has over {LONGEST_LINE:,} characters")

    def _fill(self) -> bool:
        if not self._ahead:
            try:
                self._ahead = self._text.read(BLOCK) + self._text.readline(MAX_DOCUMENT)
            except EOFError as error:
                raise self.error("the packed file is cut off soon after here. Copy it again") from error
            if len(self._ahead) == BLOCK + MAX_DOCUMENT:
                raise self._too_long()
            self._ahead += "\n" if self._ahead[-1:] not in "\n" else ""
        return bool(self._ahead)

    def next_line(self) -> str | None:
        """That is not blank."""
        while self._fill():
            rest = self._ahead.lstrip()
            self.line += self._ahead.count("\n", 0, len(self._ahead) - len(rest)) + bool(rest)
            line, _, self._ahead = rest.partition("\n")
            if rest:
                return line.strip()
        return None

    def expect(self, heading: str, line: str | None) -> None:
        if line is None:
            raise self.error(f"the file is cut off before {heading}. Copy it again")
        if line != heading:
            raise self.error(f"expected {heading}, not {line:.40}")

    def header(self) -> list[int]:
        while (line := self.next_line()) != "\\data\\":
            if line is None or self.line > MOST_PREAMBLE_LINES:
                raise NotArpa(f"{self.name} has no \\data\\ line")
            if line.startswith(UNKNOWN_COMMENT):
                self.had_unknown = line.endswith("True")
            if line.startswith(TOKENIZER_COMMENT):
                try:
                    self.tokenizer = from_record(json.loads(line.removeprefix(TOKENIZER_COMMENT)))
                except (ValueError, KeyError, TypeError, RuntimeError) as error:
                    raise self.error("the tokenizer is damaged") from error
        sizes: list[int] = []
        while (line := self.next_line()) and (match := COUNT.fullmatch(line)):
            if int(match[1]) != len(sizes) + 1 or len(sizes) == MAX_ORDER:
                raise self.error(f"the orders must count up from 1, to at most {MAX_ORDER}")
            sizes.append(int(match[2]))
        self.expect("\\1-grams:" if sizes else "ngram 1=COUNT", line if sizes or line is None else repr(line))
        return sizes

    def blocks(self) -> Iterator[_Block]:
        """A section's lines."""
        heading = None
        while not heading and self._fill():
            heading = HEADING.search(f"\n{self._ahead}") if "\\" in self._ahead else None
            cut = heading.start() if heading else len(self._ahead)
            if cut > BLOCK + LONGEST_LINE:
                raise self._too_long()
            text, self._ahead = self._ahead[:cut].encode(), self._ahead[cut:]
            first_line = self.line + 1
            self.line += int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))  # quicker than bytes.count
            yield _Block(text, first_line, is_last=not self._fill())

    def parsed(self, block: _Block, order: int) -> Lines:
        try:
            return parse_lines(block.text, order)
        except BadLine as bad:
            is_cut = block.is_last and b"\n" not in block.text[bad.offset : -1]
            fault = "the file is cut off" if is_cut else f"it {bad.fault}"
            raise self.error(fault, block.line_of(bad.offset)) from None

    def end_section(self, order: int, found: int, sizes: Sequence[int]) -> None:
        self.expect("\\end\\" if order == len(sizes) else f"\\{order + 1}-grams:", self.next_line())
        if found != (size := sizes[order - 1]):
            raise self.error(f"there are {found:,} {order}-grams before here, but the header says {size:,}")


def _vocabulary(reader: _Reader, words: list[str]) -> tuple[Tokenizer, Tokens]:
    """The tokenizer, and each unigram's token."""
    if len(set(words)) < len(words):
        raise reader.error("a word is listed twice among the unigrams before here")
    if END not in words:
        raise reader.error(f"the unigrams before here have no {END}, so no sentence could end")
    listed = set(words)
    unknown = next((word for word in UNKNOWN_WORDS if word in listed), "")
    # Text is composed when it is read, so the words must be.
    names = []
    for word in words:
        names.append(word if normalize(word) in listed else normalize(word))
        listed.add(names[-1])
    tokenizer = reader.tokenizer or WordTokenizer([name for name in names if name not in (START, END, unknown)], False)
    ids = {name: token for token, name in enumerate(token_names(tokenizer))} | {START: START_ID}
    ids[unknown] = ids[WordTokenizer.unknown_word]
    names = words if reader.tokenizer else names
    if stray := next((name for name in names if name not in ids), None):
        raise reader.error(f"the unigram {stray:.40} is not in the tokenizer at the top of the file")
    return tokenizer, np.array([ids[name] for name in names], np.int32)


class _Model:
    """What the sections have said so far."""

    def __init__(self, reader: _Reader, sizes: Sequence[int]) -> None:
        """From the unigrams."""
        self._reader, self._sizes = reader, sizes
        parsed = [(block.text, reader.parsed(block, 1)) for block in reader.blocks()]
        words = [text[low:high].decode() for text, lines in parsed for low, high in lines.spans.tolist()]
        reader.end_section(1, len(words), sizes)
        self.tokenizer, self._ids = _vocabulary(reader, words)
        self._table, boundary = WordTable(words), self.tokenizer.newline_id
        _, _, log_probs, backoffs = map(np.concatenate, zip(*(lines for _, lines in parsed), strict=True))

        def by_token(listed: Floats, default: float) -> Floats:
            spread = np.full(self.tokenizer.vocab_size, default, np.float32)
            spread[self._ids[self._ids != START_ID]] = listed[self._ids != START_ID]
            return spread

        # The boundary has the probability of </s> and the back-off weight of <s>.
        (weights := by_token(backoffs, 0))[boundary] = backoffs[self._ids == START_ID].sum()
        self.trie = GrowingTrie(by_token(log_probs, math.log(CLOSED_UNKNOWN)), weights)

    def _place(self, order: int, block: _Block) -> tuple[int, Placed]:
        lines, boundary = self._reader.parsed(block, order), self.tokenizer.newline_id
        found = self._table.find(lines.keys.ravel())
        if len(strays := np.flatnonzero(found == MISSING)):
            line = block.line_of(lines.spans[strays[0] // order, 0])
            raise self._reader.error("it has a word that is not among the unigrams", line)
        columns = self._ids[found - 1].reshape(-1, order).T.copy()
        # No sentence has <s> after its start or anything after its end, so such n-grams are never reached.
        usable = (columns[1:] != START_ID).all(0) & (columns[:-1] != boundary).all(0)
        kept = slice(None) if usable.all() else usable
        columns[0, columns[0] == START_ID] = boundary
        lines.backoffs[columns[-1] == boundary] = 0
        return len(usable), self.trie.place(columns[:, kept].T, lines.log_probs[kept], lines.backoffs[kept])

    def _parts(self, order: int) -> Iterator[Placed]:
        found = 0
        for count, placed in in_threads(partial(self._place, order), self._reader.blocks()):
            found += count
            yield placed
        self._reader.end_section(order, found, self._sizes)

    def read_order(self, order: int) -> None:
        try:
            self.trie.add_order(self._parts(order))
        except Repeated as copy:
            first, *others = map(self.tokenizer.token_name, copy.tokens)
            words = " ".join([first.replace(END, START), *others])
            raise UserError(f"{self._reader.name} lists the {order}-gram {words!r} twice. Remove the copy.") from None


def read_arpa(source: Source, encoding: str = "utf-8") -> Stored:
    with source.failures(), source.open() as file, decoded(file, source, encoding) as text:
        reader = _Reader(text, source)
        model = _Model(reader, sizes := reader.header())
        for order in range(2, len(sizes) + 1):
            model.read_order(order)
    tokenizer = model.tokenizer
    trie = model.trie.finish(tokenizer.newline_id)
    if isinstance(tokenizer, WordTokenizer):
        stated = reader.had_unknown
        tokenizer.text_had_unknown = looks_as_if_text_had_unknown(trie) if stated is None else stated
    return Stored(trie, tokenizer, {})
