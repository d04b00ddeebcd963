"""Raw text too large to hold: how much there is, and a sample of it."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Self

from lmjax.config.settings import as_paths
from lmjax.text.formats import read_records, to_document
from lmjax.text.reading import Paths, no_text, read_documents
from lmjax.text.records import Losses, Reading
from lmjax.text.shards import Prepared
from lmjax.text.sources import Source, find_sources
from lmjax.text.subwords import TRAINING_CHARACTERS
from lmjax.text.tokenizer_files import make_tokenizer
from lmjax.text.tokenizers import Tokenizer

LARGE_BYTES = 2**27  # unpacked; more would keep training waiting for half a minute
PACKING = 3  # about what compression saves on text
SIZED_FILES = 64  # the rest are taken to be like these
SAMPLED_FILES = 8


def _spread(items: Sequence[Source], count: int) -> Sequence[Source]:
    return items[:: -(-len(items) // count) or 1]


@dataclass(frozen=True)
class RawText:
    paths: Sequence[str]
    sources: Sequence[Source]
    size: float | None  # estimated bytes, unpacked

    @classmethod
    def find(cls, paths: Sequence[str]) -> Self:
        sources = [source for path in paths for source in find_sources(path)]
        sized = _spread(sources, SIZED_FILES) if any("://" in path for path in paths) else sources
        with ThreadPoolExecutor(8) as pool:
            sizes = list(pool.map(Source.size, sized))
        # A server may not give a file's size, but one page or book is the likely cause.
        if any(source.shard is not None for source in sources):
            return cls(paths, sources, None)
        packed = (source.compression or source.suffix == ".parquet" for source in sized)
        total = sum((size or 0) * (PACKING if is_packed else 1) for size, is_packed in zip(sizes, packed, strict=True))
        return cls(paths, sources, total * len(sources) / max(1, len(sized)))

    @property
    def is_large(self) -> bool:
        return self.size is None or self.size > LARGE_BYTES

    def sample(self, how: Reading, characters: int) -> tuple[list[str], bool]:
        """The first documents of evenly spaced files, and whether they are all there is."""
        documents: list[str] = []
        losses, left, is_whole = Losses(how.strict), characters, True
        first = _spread(self.sources, SAMPLED_FILES)
        for index, source in enumerate(dict.fromkeys([*first, *self.sources])):
            if left <= 0:
                return documents, False
            enough = left - left // max(1, len(first) - index)
            for record in read_records(source, how, losses):
                if (text := to_document(record, source, how, losses)).strip():
                    documents.append(text)
                    left -= len(text)
                if left <= enough:
                    is_whole = False
                    break
        if not documents:
            raise no_text(self.paths, losses)
        return documents, is_whole


def train_tokenizer(
    data: Paths,
    tokenizer: str = "bpe",
    vocab_size: int | None = None,
    *,
    encoding: str = "utf-8",
    text_field: str = "text",
    strict: bool = False,
) -> Tokenizer:
    """Train a tokenizer of the kind named on `data` or, if that is large, on a sample. `save` writes it to a file."""
    paths, how = as_paths(data), Reading(encoding, text_field, strict)
    if not any(map(Prepared.find, paths)) and (raw := RawText.find(paths)).is_large:
        return make_tokenizer(tokenizer, raw.sample(how, TRAINING_CHARACTERS)[0], vocab_size)
    return make_tokenizer(tokenizer, read_documents(paths, how), vocab_size)
