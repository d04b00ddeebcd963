"""lmjax's own n-gram file: a line that names it, a line of JSON, then the trie's arrays, ready to be mapped."""

import json
import mmap
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash

from lmjax.files import read_record, replacing
from lmjax.interface import UserError
from lmjax.ngram.trie import MAX_ORDER, Trie
from lmjax.text.tokenizer_files import from_record
from lmjax.text.tokenizers import Tokenizer

MAGIC = b"lmjax n-gram model\n"
FORMAT_VERSION = 1
ALIGNMENT = 64
TYPES = ("<u4", "<f4", "<f4", "<u4")
CHECKED_BYTES = 2**27  # a larger file would not open at once, so only its length is checked


class Stored(NamedTuple):
    trie: Trie
    tokenizer: Tokenizer
    details: dict[str, Any]  # how it was made


class _Header(NamedTuple):
    path: Path
    line: bytes

    def __str__(self) -> str:
        return str(self.path)

    def read_bytes(self) -> bytes:
        return self.line


def write_binary(path: Path, model: Stored) -> None:
    trie, checksum = model.trie, xxhash.xxh3_64()
    parts = trie.words, trie.log_probs_stored, trie.backoffs, trie.children
    arrays = [np.ascontiguousarray(part, kind).data for part, kind in zip(parts, TYPES, strict=True)]
    for array in arrays:
        checksum.update(array)
    header = {"format": "lmjax n-gram", "version": FORMAT_VERSION, "sizes": list(trie.sizes)}
    header |= {"xxh3": checksum.hexdigest(), "details": model.details, "tokenizer": model.tokenizer.record()}
    start = MAGIC + json.dumps(header, ensure_ascii=False).encode()
    with replacing(path) as file:
        file.writelines([start, b" " * (-(len(start) + 1) % ALIGNMENT), b"\n", *arrays])


def read_binary(path: Path) -> Stored:
    with path.open("rb") as file:
        file.seek(len(MAGIC))
        line, offset = file.readline(), file.tell()
        content = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))[offset:]
    with read_record(_Header(path, line), "n-gram", FORMAT_VERSION) as header:
        sizes, tokenizer = list(map(int, header["sizes"])), from_record(header["tokenizer"])
        if not 1 <= len(sizes) <= MAX_ORDER or min(sizes) < 0 or sizes[0] != tokenizer.vocab_size:
            raise ValueError("its sizes are impossible")
        lengths = [sum(sizes), sum(sizes), sum(sizes[:-1]), sum(sizes[:-1]) + 1]
        if len(content) != 4 * sum(lengths):
            raise UserError(f"{path} is cut off or damaged: it has the wrong length. Copy or train it again.")
        if len(content) <= CHECKED_BYTES and xxhash.xxh3_64_hexdigest(content) != header["xxh3"]:
            raise UserError(f"{path} is damaged: it does not match its checksum. Copy or train it again.")
        starts = 4 * np.cumsum([0, *lengths])
        arrays = [
            np.frombuffer(content[low:high], kind) for low, high, kind in zip(starts, starts[1:], TYPES, strict=False)
        ]
        return Stored(Trie(sizes, tokenizer.newline_id, *arrays), tokenizer, dict(header["details"]))
