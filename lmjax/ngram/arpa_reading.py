"""Reading ARPA files, as the many toolkits write them."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import IO

import numpy as np

from lmjax.interface import Tokens, UserError
from lmjax.ngram.arpa_lines import BadLine, Lines, Section, parse_lines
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
from lmjax.ngram.trie import MAX_ORDER, Nodes, Places, Trie, find_children, join_levels, read_only
from lmjax.text.formats import decoded, normalize
from lmjax.text.records import MAX_DOCUMENT
from lmjax.text.sources import Source
from lmjax.text.tokenizer_files import from_record
from lmjax.text.tokenizers import Tokenizer
from lmjax.text.word_table import MISSING, WordTable
from lmjax.text.words import WordTokenizer
from lmjax.threads import in_threads

BLOCK = 2**20  # characters
MOST_PREAMBLE_LINES = 1000
UNKNOWN_WORDS = (WordTokenizer.unknown_word, "<UNK>")
COUNT = re.compile(r"ngram\s+(\d{1,9})\s*=\s*(\d{1,18})")
HEADING = re.compile(r"\n[ \t]*\\")
START_ID = -2  # until the n-grams that it cannot be in are left out


class NotArpa(UserError):
    pass


class _Reader:
    def __init__(self, text: IO[str], name: object) -> None:
        self._text, self._name = text, name
        self._ahead = ""
        self.line = 0  # the last one read
        self.tokenizer: Tokenizer | None = None
        self.had_unknown: bool | None = None

    def error(self, fault: str, line: int | None = None) -> UserError:
        return UserError(f"{self._name}, line {line or self.line}: {fault}.")

    def _fill(self) -> bool:
        if not self._ahead:
            try:
                self._ahead = self._text.read(BLOCK) + self._text.readline(MAX_DOCUMENT)
            except EOFError as error:
                raise self.error("the packed file is cut off soon after here. Copy it again") from error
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
                raise NotArpa(f"{self._name} has no \\data\\ line")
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

    def blocks(self, order: int, size: int, following: str) -> Iterator[tuple[bytes, Lines]]:
        """A section's lines. `line` is the one before the block while it is looked at."""
        found, heading = 0, None
        while not heading and self._fill():
            heading = HEADING.search(f"\n{self._ahead}") if "\\" in self._ahead else None
            cut = heading.start() if heading else len(self._ahead)
            block, self._ahead = self._ahead[:cut].encode(), self._ahead[cut:]
            try:
                lines = parse_lines(block, order)
            except BadLine as bad:
                is_last = b"\n" not in block[bad.offset : -1] and not self._fill()
                raise self.error_at(
                    block, bad.offset, "the file is cut off" if is_last else f"it {bad.fault}"
                ) from None
            yield block, lines
            found += len(lines.keys)
            self.line += block.count(b"\n")
        self.expect(following, self.next_line())
        if found != size:
            raise self.error(f"there are {found:,} {order}-grams before here, but the header says {size:,}")

    def error_at(self, block: bytes, offset: int, fault: str) -> UserError:
        return self.error(fault, self.line + 1 + block.count(b"\n", 0, offset))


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


def _sections(reader: _Reader) -> tuple[Tokenizer, list[Section]]:
    sizes, sections = reader.header(), []
    for order, size in enumerate(sizes, start=1):
        blocks = reader.blocks(order, size, "\\end\\" if order == len(sizes) else f"\\{order + 1}-grams:")
        if order == 1:
            parsed = list(blocks)
            words = [block[low:high].decode() for block, lines in parsed for low, high in lines.spans.tolist()]
            tokenizer, ids = _vocabulary(reader, words)
            table, blocks = WordTable(words), iter(parsed)
        parts = []
        for block, lines in blocks:
            found = table.find(lines.keys.ravel()).reshape(-1, order)
            if len(strays := np.flatnonzero((found == MISSING).any(1))):
                raise reader.error_at(block, lines.spans[strays[0], 0], "it has a word that is not among the unigrams")
            parts.append(Section(ids[found - 1], lines.log_probs, lines.backoffs))
        sections.append(Section(*map(np.concatenate, zip(*parts, strict=True))))
    return tokenizer, sections


def _usable(section: Section, boundary: int) -> Section:
    """No sentence has <s> after its start or anything after its end, so such n-grams are never reached."""
    tokens = section.tokens
    usable = (tokens[:, 1:] != START_ID).all(1) & (tokens[:, :-1] != boundary).all(1)
    tokens[tokens[:, 0] == START_ID, 0] = boundary
    section.backoffs[tokens[:, -1] == boundary] = 0
    return section if usable.all() else Section(*(part[usable] for part in section))


def _unigrams(section: Section, tokenizer: Tokenizer) -> Section:
    tokens, is_start = section.tokens[:, 0], section.tokens[:, 0] == START_ID
    log_probs = np.full(tokenizer.vocab_size, math.log(CLOSED_UNKNOWN), np.float32)
    backoffs = np.zeros(tokenizer.vocab_size, np.float32)
    log_probs[tokens[~is_start]], backoffs[tokens[~is_start]] = (
        section.log_probs[~is_start],
        section.backoffs[~is_start],
    )
    backoffs[tokenizer.newline_id] = section.backoffs[is_start].sum()
    return Section(np.arange(tokenizer.vocab_size, dtype=np.int32), log_probs, backoffs)


def _find(level: tuple[Nodes, Nodes], wanted: tuple[Places, Tokens]) -> Places:
    return find_children(*level, *wanted)


def _build(unigrams: Section, longer: Sequence[Section], tokenizer: Tokenizer, name: object) -> Trie:
    """An order at a time, following every longer n-gram down to its node there."""
    words, log_probs, backoffs = [unigrams.tokens.view(np.uint32)], [unigrams.log_probs], [unigrams.backoffs]
    firsts = []
    nodes = [section.tokens[:, 0].astype(np.int64) for section in longer]
    for index, section in enumerate(longer):
        wanted = [np.ascontiguousarray(each.tokens[:, index + 1]) for each in longer[index:]]
        keys = nodes[index] << 32 | wanted[0]
        own_probs, own_backoffs = section.log_probs, section.backoffs
        while True:
            order = np.argsort(keys)
            keys, own_probs, own_backoffs = keys[order], own_probs[order], own_backoffs[order]
            if len(copies := np.flatnonzero(keys[1:] == keys[:-1])):
                names = [tokenizer.token_name(token) for token in section.tokens[order[copies[0]]]]
                names[0] = names[0].replace(END, START)
                raise UserError(f"{name} lists the {index + 2}-gram {' '.join(names)!r} twice. Remove the copy.")
            first = np.append(0, np.cumsum(np.bincount(keys >> 32, minlength=len(words[-1])))).astype(np.uint32)
            level = read_only(first), read_only(keys.astype(np.uint32))
            below = list(zip(nodes[index + 1 :], wanted[1:], strict=True))
            found = list(in_threads(partial(_find, level), below))
            lost = [parents[at < 0] << 32 | tokens[at < 0] for (parents, tokens), at in zip(below, found, strict=True)]
            if not len(blanks := np.unique(np.concatenate([keys[:0], *lost]))):
                break
            # Pruning can leave an n-gram whose context is not listed; it gets a node with no probability of its own.
            keys, own_probs = np.append(keys, blanks), np.append(own_probs, np.full(len(blanks), np.nan, np.float32))
            own_backoffs = np.append(own_backoffs, np.zeros(len(blanks), np.float32))
        nodes[index + 1 :] = found
        firsts.append(level[0])
        words.append(level[1])
        log_probs.append(own_probs)
        backoffs.append(own_backoffs)
    sizes = list(map(len, words))
    arrays = np.concatenate(words), np.concatenate(log_probs), np.concatenate(backoffs)[: sum(sizes[:-1])]
    return Trie(sizes, tokenizer.newline_id, *arrays, join_levels(firsts, sizes))


def read_arpa(source: Source, encoding: str = "utf-8") -> Stored:
    with source.failures(), source.open() as file, decoded(file, source, encoding) as text:
        reader = _Reader(text, source)
        tokenizer, (unigrams, *longer) = _sections(reader)
    boundary = tokenizer.newline_id
    trie = _build(_unigrams(unigrams, tokenizer), [_usable(each, boundary) for each in longer], tokenizer, source)
    if isinstance(tokenizer, WordTokenizer):
        stated = reader.had_unknown
        tokenizer.text_had_unknown = looks_as_if_text_had_unknown(trie) if stated is None else stated
    return Stored(trie, tokenizer, {})
