"""Making a tokenizer by name, and opening a saved one."""

import os
from collections.abc import Sequence
from typing import Any

from lmjax.files import Readable, as_path, read_record
from lmjax.interface import UserError, suggestion
from lmjax.text.model_files import ModelFiles
from lmjax.text.published import PublishedTokenizer
from lmjax.text.subwords import BpeTokenizer, UnigramTokenizer
from lmjax.text.tokenizers import FORMAT_VERSION, ByteTokenizer, CharTokenizer, Tokenizer
from lmjax.text.words import WordTokenizer

KINDS: dict[str, type[Tokenizer]] = {
    kind.kind: kind for kind in (CharTokenizer, ByteTokenizer, WordTokenizer, BpeTokenizer, UnigramTokenizer)
}
FILE_NAME = "tokenizer.json"


def load_tokenizer(path: str | os.PathLike[str]) -> Tokenizer:
    """Open a tokenizer file, or the one in a run, a prepared folder or a published model."""
    if files := ModelFiles.find(str(path)):
        return PublishedTokenizer.of(files)
    return parse_tokenizer(as_path(path) / FILE_NAME if as_path(path).is_dir() else as_path(path))


def parse_tokenizer(file: Readable) -> Tokenizer:
    with read_record(file, "tokenizer", FORMAT_VERSION) as record:
        return from_record(record)


def from_record(record: dict[str, Any]) -> Tokenizer:
    return (KINDS | {PublishedTokenizer.kind: PublishedTokenizer})[record["kind"]](**record["fields"])


def make_tokenizer(
    name: str, documents: Sequence[str], vocab_size: int | None, expect_unknown: bool = False
) -> Tokenizer:
    """Train the kind named on `documents`, or open the file named.

    With `expect_unknown`, words seen once are left out of the vocabulary, so that a model gets to see <unk>.
    """
    if vocab_size is not None and vocab_size < 3:
        raise UserError(f"--vocab-size must be at least 3, not {vocab_size}.")
    if name == WordTokenizer.kind and expect_unknown:
        return WordTokenizer.train(documents, vocab_size, min_count=2)
    if name in KINDS:
        return KINDS[name].train(documents, vocab_size)
    if not as_path(name).exists() and not ("/" in name and ModelFiles.find(name)):
        raise UserError(f"--tokenizer {name} is neither a kind nor a file. {suggestion(name, KINDS)}")
    loaded = load_tokenizer(name)
    if vocab_size is not None and vocab_size < loaded.vocab_size and not isinstance(loaded, PublishedTokenizer):
        raise UserError(f"--tokenizer {name} has {loaded.vocab_size} tokens, more than --vocab-size {vocab_size}.")
    return loaded
