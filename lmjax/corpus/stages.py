"""The tasks of `prepare`. Each works on a chunk of the corpus, and where chunks end depends on the input alone."""

import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np
import pyarrow as pa

from lmjax.corpus import c4
from lmjax.corpus.repeats import repeats_in, write_keys
from lmjax.corpus.workspace import Workspace
from lmjax.data.holdout import document_hash
from lmjax.files import replacing
from lmjax.ragged import Ragged
from lmjax.text.formats import read_records, to_document
from lmjax.text.records import Losses, Reading, Record
from lmjax.text.shards import marked_tokens, shard_trailer, token_hashes, token_type
from lmjax.text.sources import Source
from lmjax.text.tokenizer_files import load_tokenizer

Dedup: TypeAlias = Literal["none", "exact", "near"]
Named: TypeAlias = tuple[str, Record]  # with its file's name

CHUNK_CHARACTERS = 2**23
RECORD_CHARACTERS = 100  # what a record costs beside its text, so that a chunk of tiny ones is no larger in memory
SPAN_SENTENCES = 3
EVALUATION_TABLE = "evaluation"


@dataclass(frozen=True)
class Rules:
    how: Reading
    c4: bool
    language: str | None
    block_list: tuple[str, ...]
    overlap_lengths: tuple[int, ...]
    dedup: Dedup


@dataclass
class Tally:
    """What a task did to a chunk."""

    chunk: str
    documents: int = 0
    characters: int = 0
    newlines: int = 0
    hashes: tuple[int, ...] = ()  # the lowest and the highest
    keys: int = 0
    read: int = 0
    dropped: dict[str, Counter[str]] = field(default_factory=dict)  # by unit, then by rule
    damage: list[dict[str, Any]] = field(default_factory=list)

    def count(self, unit: str) -> Counter[str]:
        return self.dropped.setdefault(unit, Counter())

    def keep(self, space: Workspace, kind: str, documents: Sequence[str]) -> list[int]:
        """Write the chunk for the next stage, and give its documents' hashes."""
        space.write_documents(f"{kind}-{self.chunk}", documents)
        hashes = list(map(document_hash, documents))
        self.documents, self.characters = len(documents), sum(map(len, documents))
        self.newlines = sum(text.count("\n") for text in documents)
        self.hashes = (min(hashes), max(hashes)) if hashes else ()
        return hashes


def _chunks(sources: Sequence[Source], how: Reading, losses: Losses) -> Iterator[list[Named]]:
    chunk: list[Named] = []
    size = 0
    for source in sources:
        name = str(source)
        for record in read_records(source, how, losses):
            chunk.append((name, record))
            if (size := size + len(record.content) + RECORD_CHARACTERS) >= CHUNK_CHARACTERS:
                yield chunk
                chunk, size = [], 0
    if chunk:
        yield chunk


def read(space: Workspace, rules: Rules, group: int, sources: Sequence[Source], also_clean: bool) -> dict[str, Any]:
    """Cut files into chunks. Those of a huge file are only stored, so that all cores can share the slow work."""
    losses, chunks = Losses(rules.how.strict), []
    for number, records in enumerate(_chunks(sources, rules.how, losses)):
        chunks.append(chunk := f"{group}.{number}")
        if not also_clean:
            names = [name for name, _ in records]
            numbers, forms, contents = zip(*(r for _, r in records), strict=True)
            columns = {"number": numbers, "form": forms, "content": pa.array(contents, pa.large_string())}
            space.write(f"raw-{chunk}", {"file": pa.array(names).dictionary_encode(), **columns})
        elif space.result(f"clean-{chunk}") is None:
            space.finish(f"clean-{chunk}", clean(space, rules, chunk, records))
    return {"chunks": chunks, "damage": list(losses.entries.values()), "skipped_files": losses.skipped_files}


_block_list = functools.lru_cache(maxsize=1)(c4.BlockList)


def _passing(text: str, rules: Rules, tally: Tally) -> str:
    dropped = tally.count("documents")
    if rules.c4 and not (text := c4.clean_page(text, dropped, tally.count("lines"))):
        return ""
    if rules.language and c4.language(text) != rules.language:
        dropped["other language"] += 1
    elif rules.block_list and _block_list(rules.block_list).is_in(text):
        dropped["block list"] += 1
    else:
        return text
    return ""


def clean(space: Workspace, rules: Rules, chunk: str, records: Sequence[Named] | None = None) -> dict[str, Any]:
    """Every rule that needs only the document itself."""
    if records is None:
        names, *fields = (column.to_pylist() for column in space.read(f"raw-{chunk}").columns)
        records = list(zip(names, map(Record, *fields), strict=True))
    tally, losses = Tally(chunk), Losses(rules.how.strict)
    texts = [text for name, record in records if (text := to_document(record, name, rules.how, losses)).strip()]
    tally.read, tally.damage = len(texts), list(losses.entries.values())
    documents = [kept for text in texts if (kept := _passing(text, rules, tally))]

    if rules.overlap_lengths or rules.dedup == "near":
        from lmjax.corpus import fingerprints  # Numba takes a moment to import
    if rules.overlap_lengths:
        table = space.read(EVALUATION_TABLE)["hash"].to_numpy()
        overlaps = fingerprints.overlapping(fingerprints.Words.of(documents), table, rules.overlap_lengths)
        documents = [text for text, is_tainted in zip(documents, overlaps, strict=True) if not is_tainted]
        tally.count("documents")["evaluation overlap"] = int(overlaps.sum())
    keys = np.array(tally.keep(space, "clean", documents), np.uint64)
    # An item is a document's number, then a bit that tells a near match from an exact one.
    items = 2 * np.arange(len(documents))
    if rules.dedup == "near":
        words = fingerprints.Words.of(documents)
        has_words = words.counts > 0
        keys = np.concatenate([keys, words.minhash_bands()[has_words].ravel()])
        items = np.concatenate([items, np.repeat(items[has_words] + 1, fingerprints.BANDS)])
    if rules.dedup != "none":
        tally.keys = write_keys(space, f"documents-{chunk}", keys, items)
    return vars(tally)


def drop_duplicates(space: Workspace, rules: Rules, chunk: str, number: int, parts: int) -> dict[str, Any]:
    tally, repeats = Tally(chunk), repeats_in(space, "documents", number, parts)
    documents = []
    for index, text in enumerate(space.documents(f"clean-{chunk}")):
        if 2 * index in repeats or 2 * index + 1 in repeats:
            tally.count("documents")["exact duplicate" if 2 * index in repeats else "near duplicate"] += 1
        else:
            documents.append(text)
    tally.keep(space, "distinct", documents)
    if rules.c4:
        # A span's item is the number of its first sentence in the chunk.
        keys: list[int] = []
        items: list[int] = []
        first = 0
        for text in documents:
            own = [sentence.strip().lower() for sentence in c4.sentences(text)]
            starts = range(len(own) - SPAN_SENTENCES + 1)
            keys += (document_hash("\n".join(own[start : start + SPAN_SENTENCES])) for start in starts)
            items += range(first, first + len(starts))
            first += len(own)
        tally.keys = write_keys(space, f"spans-{chunk}", np.array(keys, np.uint64), np.array(items, np.int64))
    return vars(tally)


def drop_spans(space: Workspace, chunk: str, number: int, parts: int) -> dict[str, Any]:
    tally, documents, first = Tally(chunk), [], 0
    unwanted = {start + step for start in repeats_in(space, "spans", number, parts) for step in range(SPAN_SENTENCES)}
    for text in space.documents(f"distinct-{chunk}"):
        own = c4.sentences(text)
        kept: list[str] = []
        for index, sentence in enumerate(own, start=first):
            if index not in unwanted:
                kept.append(sentence)
            elif kept and sentence.endswith("\n"):
                kept[-1] = kept[-1].rstrip() + "\n"  # the line still ends here
        first += len(own)
        tally.count("sentences")["repeated span"] += len(own) - len(kept)
        if len(kept) < min(len(own), c4.MIN_SENTENCES):
            tally.count("documents")["mostly repeated spans"] += 1
        else:
            documents.append("".join(kept).rstrip())
    tally.keep(space, "final", documents)
    return vars(tally)


def tokenize(space: Workspace, tables: Sequence[str], number: int, held_out_below: int) -> dict[str, Any]:
    """One training shard and, if any of its documents are held out, one of those."""
    tokenizer = load_tokenizer(space.folder.parent)
    contents: dict[str, list[bytes]] = {"train": [], "valid": []}
    counts: Counter[str] = Counter()
    hashes = []
    for table in tables:
        documents = space.documents(table)
        is_held_out = np.array([document_hash(text) < held_out_below for text in documents])
        encoded = Ragged.of(tokenizer.encode_documents(documents))
        sides = {"train": encoded.only(~is_held_out), "valid": encoded.only(is_held_out)}
        for part, own in sides.items():
            counts += Counter({part: len(own)})
            contents[part].append(marked_tokens(own, tokenizer))
        hashes.append(token_hashes(sides["train"], tokenizer))
    space.write(f"hashes-{number}", {"hash": np.concatenate(hashes)})
    entries = {}
    for part in counts:
        content, name = b"".join(contents.pop(part)), f"{part}-{number:05}.tokens"
        trailer, checksum = shard_trailer(content)
        with replacing(space.folder.parent / name, space.folder) as file:
            file.writelines([content, trailer])
        tokens = len(content) // token_type(tokenizer.vocab_size).itemsize
        entries[part] = {"file": name, "documents": counts[part], "tokens": tokens, "xxh3": checksum}
    return entries
