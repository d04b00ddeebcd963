"""The order of the stages, and what is decided between them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from lmjax.corpus import repeats, stages
from lmjax.corpus.stages import Rules, Tally
from lmjax.corpus.workers import Task, Workers
from lmjax.data.holdout import document_hash
from lmjax.text.records import Losses
from lmjax.text.sources import Source
from lmjax.text.subwords import TRAINING_CHARACTERS

T = TypeVar("T")

GROUP_BYTES = 2**21  # small files are read together, up to this much
MOST_SHARD_CHARACTERS = 2**26
FEWEST_SHARDS = 128  # where there is enough text, to keep many workers busy
SAMPLED_CHUNKS = 64


def _grouped(items: Sequence[T], sizes: Sequence[float], enough: float) -> Iterator[tuple[list[T], float]]:
    group: list[T] = []
    total = 0.0
    for item, size in zip(items, sizes, strict=True):
        if group and total + size > enough:
            yield group, total
            group, total = [], 0
        group.append(item)
        total += size
    yield group, total


@dataclass
class Pipeline:
    workers: Workers
    rules: Rules
    losses: Losses = field(default_factory=Losses)
    dropped: dict[str, Counter[str]] = field(default_factory=dict)
    documents_read: int = 0
    tallies: list[Tally] = field(default_factory=list)  # of the latest stage
    kind: str = "clean"  # of that stage's tables

    def _stage(self, doing: str, kind: str, tasks: Sequence[Task], chunks: Sequence[str]) -> None:
        named = {f"{kind}-{chunk}": task for chunk, task in zip(chunks, tasks, strict=True)}
        self.kind, self.tallies = kind, [Tally(**result) for result in self.workers.run(doing, named)]
        for tally in self.tallies:
            self.documents_read += tally.read
            self._add_damage(tally.damage)
            for unit, counts in tally.dropped.items():
                self.dropped[unit] = self.dropped.get(unit, Counter()) + Counter(counts)

    def _add_damage(self, entries: Sequence[dict[str, Any]]) -> None:
        for entry in entries:
            self.losses.note(entry["file"], entry["record"], entry["fault"], entry["count"])

    def clean(self, sources: Sequence[Source], sizes: Sequence[int | None]) -> None:
        space, tasks = self.workers.space, {}
        groups = list(_grouped(sources, [GROUP_BYTES if size is None else size for size in sizes], GROUP_BYTES))
        fair_share = sum(size for _, size in groups) / max(1, 4 * (self.workers.count - 1))
        for number, (group, size) in enumerate(groups):
            tasks[f"read-{number}"] = partial(stages.read, space, self.rules, number, group, size <= fair_share)
        chunks = []
        for result in self.workers.run("Reading", tasks):
            chunks += result["chunks"]
            self._add_damage(result["damage"])
            self.losses.skipped_files += result["skipped_files"]
        self._stage("Cleaning", "clean", [partial(stages.clean, space, self.rules, chunk) for chunk in chunks], chunks)
        space.discard("raw")

    def _find_repeats(self, kind: str) -> tuple[list[str], int]:
        chunks = [tally.chunk for tally in self.tallies]
        parts = repeats.range_count(sum(tally.keys for tally in self.tallies))
        find = partial(repeats.find_repeats, self.workers.space, kind, chunks)
        self.workers.run(f"Comparing {kind}", {f"{kind}-{part}": partial(find, part, parts) for part in range(parts)})
        return chunks, parts

    def deduplicate(self) -> None:
        space = self.workers.space
        chunks, parts = self._find_repeats("documents")
        tasks = [partial(stages.drop_duplicates, space, self.rules, each, n, parts) for n, each in enumerate(chunks)]
        self._stage("Dropping duplicates", "distinct", tasks, chunks)
        space.discard("clean", "documents")
        if self.rules.c4:
            # Among the documents that are left, or a span whose first copy was dropped would be lost altogether.
            chunks, parts = self._find_repeats("spans")
            tasks = [partial(stages.drop_spans, space, each, number, parts) for number, each in enumerate(chunks)]
            self._stage("Dropping repeated spans", "final", tasks, chunks)
            space.discard("distinct", "spans")

    @property
    def characters(self) -> int:
        return sum(tally.characters for tally in self.tallies)

    def report(self) -> dict[str, Any]:
        return {
            "documents_read": self.documents_read,
            "dropped": {unit: dict(counts.most_common()) for unit, counts in self.dropped.items() if counts},
            "damage": list(self.losses.entries.values()),
            "skipped_files": self.losses.skipped_files,
        }

    def sample(self, held_out_below: int) -> list[str]:
        """Training documents from all over the corpus, for the tokenizer."""
        filled = [tally for tally in self.tallies if tally.hashes and tally.hashes[1] >= held_out_below]
        chosen = filled[:: -(-len(filled) // SAMPLED_CHUNKS)]
        share = TRAINING_CHARACTERS / sum(tally.characters for tally in chosen)
        sample = []
        for tally in chosen:
            documents = self.workers.space.documents(f"{self.kind}-{tally.chunk}")
            training = [text for text in documents if document_hash(text) >= held_out_below]
            sample += training[:: max(1, round(1 / share))]
        return sample

    def tokenize(self, held_out_below: int) -> list[dict[str, Any]]:
        filled = [tally for tally in self.tallies if tally.documents]
        tables, sizes = [f"{self.kind}-{tally.chunk}" for tally in filled], [tally.characters for tally in filled]
        enough = min(MOST_SHARD_CHARACTERS, max(GROUP_BYTES, self.characters / FEWEST_SHARDS))
        tasks = {
            f"shard-{number}": partial(stages.tokenize, self.workers.space, group, number, held_out_below)
            for number, (group, _) in enumerate(_grouped(tables, sizes, enough))
        }
        return self.workers.run("Tokenizing", tasks)
