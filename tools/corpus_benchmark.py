"""`prepare` beside datatrove, its growth with the corpus, and the loader's rate. docs/performance.md has the method."""

import itertools
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import tyro

import lmjax
from lmjax.corpus import c4
from lmjax.data.mixtures import Mixture
from lmjax.data.shard_streams import ShardStream
from lmjax.text.reading import read_documents
from lmjax.text.shards import Prepared
from tools.measuring import LMJAX, cost, novel_sentences, run_sections

PEER_SCRIPT = Path(__file__).with_name("datatrove_peer.py")
PIPELINE_BYTES = 40e6
LOADER_BYTES = 400e6
LOADER_ROWS, LOADER_CONTEXT = 512, 1024


def write_jsonl(path: Path, documents: Iterable[str], size: float = float("inf")) -> Path:
    path.parent.mkdir(exist_ok=True)
    with path.open("wb") as file:
        for text in documents:
            if (size := size - file.write(json.dumps({"text": text}, ensure_ascii=False).encode() + b"\n")) <= 0:
                break
    return path


@contextmanager
def one_core() -> Iterator[None]:
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    yield
    os.sched_setaffinity(0, cores)


@dataclass
class Benchmark:
    wet: tuple[str, ...]
    """Raw WET files."""
    english: str
    """English prose, which the large corpora are generated from."""
    datatrove_python: str = sys.executable
    """A Python that has datatrove, spaCy and tokenizers."""
    sections: tuple[Literal["rules", "pipeline", "growth", "loader"], ...] = ("rules", "pipeline", "growth", "loader")
    megabytes: tuple[int, ...] = (200, 2000)
    scratch: tyro.conf.Suppress[Path] = field(default_factory=Path)

    def peer(self, *arguments: object) -> Any:
        return json.loads(subprocess.check_output(list(map(str, [self.datatrove_python, PEER_SCRIPT, *arguments]))))

    def rules(self) -> None:
        pages = read_documents(self.wet)
        path, size = write_jsonl(self.scratch / "pages.jsonl", pages), sum(len(page.encode()) for page in pages) / 1e6
        our_rates, their_rates = [], []
        for _ in range(3):
            started = time.perf_counter()
            ours = [c4.clean_page(page, Counter(), Counter()) for page in pages]
            our_rates.append(size / (time.perf_counter() - started))
            theirs = self.peer("rules", path)
            their_rates.append(size / theirs["seconds"])
        pairs = list(zip(ours, theirs["kept"], strict=True))
        both = [(a, b) for a, b in pairs if a and b]
        agreed = sum(bool(a) == bool(b) for a, b in pairs)
        print(f"Rules: {agreed} of {len(pairs)} decisions agree; ", end="")
        print(f"{sum(a == b for a, b in both)} of the {len(both)} pages that both keep have the same lines")
        for a, b in pairs:
            if a != b:
                print(f"  {'lmjax' if a else 'datatrove'} keeps {len(c4.sentences(a or b))} sentences: {a or b!r:.400}")
        rate, peer_rate = statistics.median(our_rates), statistics.median(their_rates)
        print(f"lmjax {rate:.1f} MB/s, datatrove {peer_rate:.2f} MB/s, {rate / peer_rate:.0f}x", flush=True)

    def pipeline(self) -> None:
        """The real pages with their lines shuffled: neither side removes duplicates or keeps anything for a page."""
        pages, shuffler = read_documents(self.wet), random.Random(0)
        shuffled = (
            "\n".join(shuffler.sample(lines := page.split("\n"), len(lines))) for page in itertools.cycle(pages)
        )
        data = write_jsonl(self.scratch / "pipeline" / "pages.jsonl", shuffled, PIPELINE_BYTES)
        lmjax.train_tokenizer(self.wet, vocab_size=4096).save(ours := self.scratch / "ours.json")
        self.peer("tokenizer", write_jsonl(self.scratch / "pages.jsonl", pages), theirs := self.scratch / "theirs.json")
        flags = ["--clean=c4", "--language=any", "--dedup=none", "--workers=1", "--tokenizer", ours]
        with one_core():
            own = cost([*LMJAX, "prepare", "--data", data, "--out", self.scratch / "a", *flags])
            peer = cost([self.datatrove_python, PEER_SCRIPT, "pipeline", data.parent, theirs, self.scratch / "b"])
        print(f"Read, clean, tokenize: lmjax {own}; datatrove {peer}; {peer.seconds / own.seconds:.1f}x", flush=True)

    def generated(self, size: float) -> Path:
        sentences = novel_sentences(read_documents(self.english))
        pages = ("\n".join(itertools.islice(sentences, 5 + n % 40)) for n in itertools.count())
        return write_jsonl(self.scratch / "large.jsonl", pages, size)

    def growth(self) -> None:
        for megabytes in self.megabytes:
            data, out = self.generated(megabytes * 1e6), self.scratch / "shards"
            spent = cost([*LMJAX, "prepare", "--data", data, "--out", out, "--clean=c4", "--vocab-size=32768"])
            manifest = Prepared.open(str(out)).manifest
            print(f"{megabytes} MB: {spent}; {manifest['documents']:,} documents, {manifest['tokens']:,} tokens")
            for name, source in {"shards": out, "raw": data}.items():
                flags = ["--batch=16", "--model.layers=1", "--model.width=64", "--model.context=128", "--steps=200"]
                spent = cost([*LMJAX, "train", "--data", source, "--out", self.scratch / f"{name}{megabytes}", *flags])
                print(f"  200 small steps from {name}: {spent}", flush=True)
            shutil.rmtree(out)

    def loader(self) -> None:
        lmjax.prepare(self.generated(LOADER_BYTES), folder := self.scratch / "bytes", tokenizer="byte", quiet=True)
        for first, is_cached in ((1, False), (1, True), (1_000_000, True)):
            for shard in folder.glob("*.tokens"):
                with shard.open("rb") as file:
                    file.read() if is_cached else os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            with one_core():
                started, steps = time.perf_counter(), 200 if is_cached else 20
                stream = Mixture([ShardStream(Prepared.open(str(folder))) for _ in range(2)], [0.7, 0.3])
                stream.batch(0, first, LOADER_ROWS, LOADER_CONTEXT)
                opened = time.perf_counter()
                for step in range(first + 1, first + 1 + steps):
                    stream.batch(0, step, LOADER_ROWS, LOADER_CONTEXT)
                rate = steps * LOADER_ROWS * LOADER_CONTEXT / (time.perf_counter() - opened)
            print(f"Loader from step {first:,}, {'cached' if is_cached else 'from disk'}: ", end="")
            print(f"first batch in {opened - started:.3f} s, then {rate / 1e6:.0f}M tokens/s")


if __name__ == "__main__":
    run_sections(Benchmark, __doc__)
