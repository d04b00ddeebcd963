"""Writing ARPA files."""

import gzip
import json
import math
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lmjax.files import replacing
from lmjax.interface import UserError
from lmjax.kernels import kernel
from lmjax.ngram.binary import Stored
from lmjax.ngram.trie import Floats, Nodes, Places, Trie
from lmjax.text.tokenizers import Tokenizer
from lmjax.text.word_table import Bytes
from lmjax.text.words import WordTokenizer
from lmjax.threads import in_threads

TOKENIZER_COMMENT = "# lmjax tokenizer: "
UNKNOWN_COMMENT = "# lmjax: the training text had <unk>: "
START, END = "<s>", "</s>"
DECIMALS = 7
NUMBER_BYTES = 20
LARGEST = 99_999.0  # stands for any larger logarithm, infinite ones too
LINES_A_TASK = 2**17
NEVER = -99.0  # the custom for <s>, which is not predicted


def token_names(tokenizer: Tokenizer) -> list[str]:
    """ARPA's words hold no whitespace, so a space is written as sentencepiece does, and awkward tokens by number."""
    if isinstance(tokenizer, WordTokenizer):
        return [END, tokenizer.unknown_word, *tokenizer.words]
    names, taken = [], set()
    for token, piece in enumerate(tokenizer.pieces):
        text = piece.decode(errors="replace")
        is_plain = text not in taken and text and not re.search(r"[^\S ]|[\x00-\x1f▁\ufffd]|^<.", text)
        names.append(text.replace(" ", "▁") if is_plain else f"<{token}>")
        taken.add(text)
    names[tokenizer.newline_id], names[tokenizer.end_id] = END, WordTokenizer.unknown_word
    return names


@kernel
def _put_number(out: Bytes, at: int, nats: float) -> int:
    scaled = round(min(abs(nats) / math.log(10), LARGEST) * 10**DECIMALS)
    out[at] = 45
    at += nats < 0 and scaled > 0
    digits = DECIMALS + 1
    while scaled >= 10**digits:
        digits += 1
    for place in range(digits):
        out[at + digits - place - (place >= DECIMALS)] = 48 + scaled % 10
        scaled //= 10
    out[at + digits - DECIMALS] = 46
    return at + digits + 1


@kernel
def _lines(rows: Nodes, log_probs: Floats, backoffs: Floats, names: Bytes, name_starts: Places) -> Bytes:
    size = len(rows) * 2 * NUMBER_BYTES
    for word in rows.ravel():
        size += name_starts[word + 1] - name_starts[word] + 1
    out, at = np.empty(size, np.uint8), 0
    for row in range(len(rows)):
        if np.isnan(log_probs[row]):
            continue
        at = _put_number(out, at, np.float64(log_probs[row]))
        for column, word in enumerate(rows[row]):
            out[at] = 32 if column else 9
            at += 1
            for index in range(name_starts[word], name_starts[word + 1]):
                out[at] = names[index]
                at += 1
        if backoffs[row] != 0:
            out[at] = 9
            at = _put_number(out, at + 1, np.float64(backoffs[row]))
        out[at] = 10
        at += 1
    return out[:at]


def looks_as_if_text_had_unknown(trie: Trie) -> bool:
    """What a reader assumes unless a comment says otherwise."""
    return WordTokenizer.unknown_id in trie.words[trie.sizes[0] : sum(trie.sizes[:2])]


def _rows(trie: Trie, order: int, first: int, end: int) -> tuple[Nodes, Floats, Floats]:
    """Some n-grams' tokens, where <s> is one past the vocabulary, and their weights."""
    rows, nodes = np.empty((end - first, order), np.uint32), np.arange(first, end, dtype=np.uint32)
    for column in reversed(range(order)):
        rows[:, column] = trie.words[nodes]
        if column:
            low, high = np.searchsorted(trie.children, nodes[[0, -1]], "right")
            nodes = (np.searchsorted(trie.children[low:high], nodes, "right") + low - 1).astype(np.uint32)
    log_probs, backoffs = trie.log_probs_stored[first:end].copy(), np.zeros(end - first, np.float32)
    backoffs[: len(trie.backoffs[first:end])] = trie.backoffs[first:end]
    if order > 1:
        rows[rows[:, 0] == trie.boundary, 0] = trie.sizes[0]
    elif first <= trie.boundary < end:  # the boundary is two words here
        own = trie.boundary - first
        rows, backoffs = np.append(rows, np.uint32(trie.sizes[0]))[:, None], np.append(backoffs, backoffs[own])
        log_probs, backoffs[own] = np.append(log_probs, np.float32(NEVER * math.log(10))), 0
    return rows, log_probs, backoffs


def _parts(model: Stored, names: list[str]) -> Iterator[bytes | partial[NDArray[np.uint8]]]:
    trie, starts = model.trie, np.cumsum([0, *model.trie.sizes]).tolist()
    spelled = [name.encode() for name in (*names, START)]
    table = np.frombuffer(b"".join(spelled), np.uint8), np.cumsum([0, *map(len, spelled)])

    def format_lines(order: int, first: int) -> Bytes:
        return _lines(*_rows(trie, order, first, min(first + LINES_A_TASK, starts[order])), *table)

    if not isinstance(model.tokenizer, WordTokenizer):
        yield f"{TOKENIZER_COMMENT}{json.dumps(model.tokenizer.record())}\n".encode()
    elif model.tokenizer.text_had_unknown != looks_as_if_text_had_unknown(trie):
        yield f"{UNKNOWN_COMMENT}{model.tokenizer.text_had_unknown}\n".encode()
    yield b"\\data\\\n"
    for order in range(1, len(starts)):
        listed = np.count_nonzero(~np.isnan(trie.log_probs_stored[starts[order - 1] : starts[order]]))
        yield f"ngram {order}={listed + (order == 1)}\n".encode()
    for order in range(1, len(starts)):
        yield f"\n\\{order}-grams:\n".encode()
        yield from (
            partial(format_lines, order, first) for first in range(starts[order - 1], starts[order], LINES_A_TASK)
        )
    yield b"\n\\end\\\n"


def require_expressible(smoothing: object) -> None:
    if smoothing == "mle":
        raise UserError("ARPA cannot express --smoothing mle, as it has no probability 0. Leave .arpa out of the name.")


def write_arpa(path: Path, model: Stored) -> None:
    require_expressible(model.details.get("smoothing"))
    names = token_names(model.tokenizer)
    if names.count(END) > 1 or START in names or "<UNK>" in names:
        raise UserError(
            f"ARPA cannot hold {START}, {END} or <UNK> as ordinary words, as this text has them. Take them out of the "
            "text, as lmjax marks each line's edges itself; or leave .arpa out of the name."
        )

    def made(part: bytes | partial[Bytes]) -> bytes | memoryview:
        content = part if isinstance(part, bytes) else part().data
        # A gzip file may be many members, so all cores can pack it.
        return gzip.compress(content, compresslevel=3, mtime=0) if path.suffix.lower() == ".gz" else content

    with replacing(path) as file:
        file.writelines(in_threads(made, _parts(model, names)))
