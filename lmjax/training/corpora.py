"""From --data and --valid to a training stream and its held-out text, whether in memory, raw or prepared."""

import abc
import itertools
import logging
import math
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from lmjax.config.schema import TrainConfig
from lmjax.config.settings import Settings
from lmjax.data import holdout
from lmjax.data.batches import TextStream, TokenStream
from lmjax.data.boundaries import Boundaries, TextKind, text_kind
from lmjax.data.mixtures import Mixture
from lmjax.data.pairs import PairStream
from lmjax.data.raw_streams import RawStream
from lmjax.data.shard_streams import BlockStream, ShardStream
from lmjax.files import is_remote
from lmjax.interface import Tokens, UserError
from lmjax.runs.folder import fingerprint
from lmjax.text.demo import demo_text
from lmjax.text.reading import read_documents
from lmjax.text.records import Reading
from lmjax.text.shards import Prepared
from lmjax.text.sources import public_name, short_name
from lmjax.text.streaming import RawText
from lmjax.text.tokenizer_files import KINDS, make_tokenizer
from lmjax.text.tokenizers import OUTSIDE, Tokenizer

MIN_TRAINING_TOKENS = 64
SAMPLE_CHARACTERS = 4_000_000  # of a raw stream, for the tokenizer and the held-out text
MAX_VALID_TOKENS = 2**20  # of prepared shards
UNKNOWN_TOKENS = 10**13  # more than any recipe asks for


class HeldOut(NamedTuple):
    name: str
    share: float  # of the training rows
    documents: Sequence[Tokens]
    texts: Sequence[str]  # empty for shards
    pairs: PairStream | None = None  # whose targets are the documents

    @property
    def tokens(self) -> int:
        return sum(map(len, self.documents))

    def facts(self, tokenizer: Tokenizer, masking: str) -> dict[str, Any]:
        """What a report needs to compare losses. The hash and the bytes do not depend on the tokenizer."""
        texts = self.texts or [tokenizer.decode(each.tolist()) for each in self.documents]
        oov = 0 if tokenizer.unknown_id is None else int(np.sum(tokenizer.encode_counting(texts)[0].flat == OUTSIDE))
        size = sum(len(text.encode()) for text in texts)
        return {
            "name": self.name,
            "tokens": self.tokens,
            "bytes": size,
            "oov": oov,
            "sha256": fingerprint(texts) + masking,
        }


class _Corpus(abc.ABC):
    paths: Sequence[str]
    train: list[str]  # what a tokenizer may learn from
    valid: list[str]
    characters: float
    kind: TextKind
    digest: str
    barred: frozenset[str] = frozenset()  # held out, from this corpus or from another in the mixture

    @abc.abstractmethod
    def stream(self, tokenizer: Tokenizer, boundaries: Boundaries) -> TextStream: ...

    def held_out(self, tokenizer: Tokenizer) -> Sequence[Tokens]:
        return tokenizer.encode_documents(self.valid)

    def too_short(self, detail: str) -> UserError:
        return UserError(f"{', '.join(map(public_name, self.paths))} is too short to train on: {detail}.")


class _InMemory(_Corpus):
    def __init__(self, paths: Sequence[str], config: TrainConfig, how: Reading) -> None:
        documents = read_documents(paths, how) if paths else [demo_text()]
        self.train, self.valid = (documents, []) if config.valid else holdout.split(documents, config.holdout)
        self.paths, self.kind, self.digest = paths, text_kind(documents), fingerprint(self.train, self.valid)
        self.characters = sum(map(len, self.train))

    def stream(self, tokenizer: Tokenizer, boundaries: Boundaries) -> TextStream:
        return TokenStream(tokenizer.encode_documents(self.train), boundaries, tokenizer.unknown_id)


class _Raw(_Corpus):
    def __init__(self, raw: RawText, config: TrainConfig, how: Reading) -> None:
        how = how.for_files(len(raw.sources), raw.size)
        sample, is_whole = raw.sample(how, SAMPLE_CHARACTERS)
        self.train, self.valid = (sample, []) if config.valid else holdout.split_by_hash(sample)
        self.paths, self.kind, self._raw, self._how = raw.paths, text_kind(sample, may_run=False), raw, how
        sampled = sum(map(len, self.train))
        self.characters = sampled if is_whole else max(sampled, raw.size) if raw.size else math.inf
        # Reading it all is what streaming avoids, so names and sizes stand for the rest.
        self.digest = fingerprint(sample, [PurePath(str(source)).name for source in raw.sources], [repr(raw.size)])

    def stream(self, tokenizer: Tokenizer, boundaries: Boundaries) -> TextStream:
        some = [text[:2000] for text in self.train[:: len(self.train) // 100 + 1]]
        tokens = self.characters * sum(map(len, tokenizer.encode_documents(some))) / sum(map(len, some))
        estimate = round(min(tokens, UNKNOWN_TOKENS))
        return RawStream(self._raw.sources, self._how, self.barred, tokenizer, boundaries, estimate)


class _Shards(_Corpus):
    def __init__(self, prepared: Prepared, by_block: bool) -> None:
        self.paths, self.kind = [prepared.location], prepared.manifest["text_kind"]
        self.digest = fingerprint([f"{shard.checksum}" for part in prepared.shards.values() for shard in part])
        self._prepared, self._by_block, self.valid = prepared, by_block, []

    def stream(self, tokenizer: Tokenizer, boundaries: Boundaries) -> TextStream:
        return (BlockStream if self._by_block else ShardStream)(self._prepared)

    def held_out(self, tokenizer: Tokenizer) -> Sequence[Tokens]:
        documents, room = [], MAX_VALID_TOKENS
        for document in self._prepared.encoded("valid"):
            # As for any text, the end token that training adds is not scored; a word tokenizer's is a line end.
            documents.append(document if tokenizer.end_id == tokenizer.newline_id else document[:-1])
            if (room := room - len(document)) <= 0:
                break
        return documents


class TrainingText:
    """All of a run's text, before it has a tokenizer."""

    def __init__(self, config: TrainConfig) -> None:
        how = Reading(config.encoding, config.text_field, config.strict)
        if config.mix and len(config.mix) != len(config.data):
            raise UserError(f"--mix has {len(config.mix)} weights for {len(config.data)} --data paths. Give one each.")
        self.prepared = [each for each in map(Prepared.find, config.data) if each]
        self._mix = config.mix
        self._corpora: Sequence[_Corpus]
        self.choices: Settings  # frozen with the run, as the order of the rows depends on them
        if self.prepared:
            self._open_shards(config)
        else:
            self._open_text(config, how)
        if config.holdout == "tail" and (self.prepared or self.choices["stream"]):
            raise UserError("--holdout tail needs text in memory. Leave it out, or give raw text with --no-stream.")
        self._valid = read_documents(config.valid, how, "valid") if config.valid else []
        self.digest = fingerprint([corpus.digest for corpus in self._corpora], self._valid)
        kinds = {corpus.kind for corpus in self._corpora}
        self.kind: TextKind = kinds.pop() if len(kinds) == 1 else "documents"

    def _open_shards(self, config: TrainConfig) -> None:
        if len(self.prepared) < len(config.data):
            raise UserError(
                f"--data has both prepared shards and raw text. Prepare the rest with --tokenizer {self.prepared[0]}."
            )
        is_far = any(map(is_remote, config.data))
        if is_far and config.shuffle == "rows":
            raise UserError("--shuffle rows, which this run uses, would make a request a row. Use a local copy.")
        self.choices = {"shuffle": config.shuffle or ("blocks" if is_far else "rows"), "stream": False}
        self._corpora = [_Shards(each, self.choices["shuffle"] == "blocks") for each in self.prepared]
        self.require_tokenizer(self.prepared[0].tokenizer, str(self.prepared[0]))

    def _open_text(self, config: TrainConfig, how: Reading) -> None:
        if config.shuffle:
            raise UserError("--shuffle is for the output of lmjax prepare, and --data is raw text.")
        groups = [(path,) for path in config.data] if config.mix else [config.data]
        raws = [RawText.find(paths) for paths in groups] if config.data and config.stream is not False else []
        streams = bool(raws) and (config.stream or any(raw.is_large for raw in raws))
        self.choices = {"stream": streams}
        if streams:
            self._corpora = [_Raw(raw, config, how) for raw in raws]
        else:
            self._corpora = [_InMemory(paths, config, how) for paths in groups]
        barred = frozenset(document for corpus in self._corpora for document in corpus.valid)
        for corpus in self._corpora:
            corpus.barred = barred
            if len(self._corpora) > 1:
                corpus.train = [document for document in corpus.train if document not in barred]
            if not corpus.train:
                raise corpus.too_short("nothing is left to hold out. Give more text")

    @property
    def characters(self) -> float:
        return sum(corpus.characters for corpus in self._corpora)

    @property
    def sample(self) -> list[str]:
        return list(itertools.chain.from_iterable(corpus.train for corpus in self._corpora))

    def require_tokenizer(self, tokenizer: Tokenizer, whose: str) -> None:
        for prepared in self.prepared:
            prepared.require_tokenizer(tokenizer, whose)

    def own_tokenizer(self, name: str | None, vocab_size: int | None) -> Tokenizer:
        """That of the shards, if nothing asked for is against it."""
        own = self.prepared[0].tokenizer
        if name and name not in KINDS:
            self.require_tokenizer(make_tokenizer(name, [], vocab_size), name)
        elif name not in (None, own.kind) or (vocab_size or math.inf) < own.vocab_size:
            raise UserError(
                f"The shards in {self.prepared[0]} have a {own.kind} tokenizer of {own.vocab_size:,} tokens, which "
                "does not match --tokenizer or --vocab-size, or the preset's. Change those, or prepare the text again."
            )
        return own

    def _unseen(self, corpus: _Corpus, tokenizer: Tokenizer) -> Sequence[Tokens]:
        """A corpus's held-out documents, less those that other shards in the mixture train on."""
        documents = corpus.held_out(tokenizer)
        for other in (each for each in self.prepared if each.location not in corpus.paths):
            if (is_seen := other.trains_on(documents)).any():
                note = "%d held-out documents of %s are training documents of %s, so validation leaves them out. "
                note += "lmjax eval would score them, unless the second is prepared with --exclude and the first."
                logging.getLogger(__name__).warning(note, is_seen.sum(), public_name(corpus.paths[0]), other)
                documents = list(itertools.compress(documents, ~is_seen))
        return documents

    def tokenized(
        self, tokenizer: Tokenizer, boundaries: Boundaries, context: int
    ) -> tuple[TextStream, list[HeldOut], int]:
        """The stream, the held-out text, and the tokens in the smallest corpus."""
        streams = [corpus.stream(tokenizer, boundaries) for corpus in self._corpora]
        weights = self._mix or [len(stream) for stream in streams]
        shares = [weight / sum(weights) for weight in weights]
        names = [short_name(corpus.paths[0]) if corpus.paths else "" for corpus in self._corpora]
        if len(set(names)) < len(names):
            names = [f"{name}-{number}" for number, name in enumerate(names, start=1)]
        valid = [HeldOut("", 1.0, tokenizer.encode_documents(self._valid), self._valid)] if self._valid else []
        for corpus, stream, name, share in zip(self._corpora, streams, names, shares, strict=True):
            if len(stream) < (needed := max(MIN_TRAINING_TOKENS, context)):
                raise corpus.too_short(f"it has {len(stream)} tokens, and this model needs {needed}. Give more text")
            if not self._valid:
                valid.append(HeldOut(name, share, self._unseen(corpus, tokenizer), corpus.valid))
                if not valid[-1].documents:
                    raise corpus.too_short("nothing is held out. Give more text, or --valid")
        return (streams[0] if len(streams) == 1 else Mixture(streams, shares)), valid, min(map(len, streams))
