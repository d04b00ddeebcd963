"""N-grams beside KenLM: agreement, speed and growth. docs/performance.md has the method."""

import itertools
import math
import statistics
import subprocess
import time
import timeit
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
import tyro

import lmjax
from lmjax.text.reading import read_lines
from tools.measuring import LMJAX, Cost, cost, novel_sentences, run_sections

UNSEEN_WORDS = 20_000_000
WORDS_A_SENTENCE = 22


def write_lines(path: Path, lines: Iterable[str]) -> Path:
    """KenLM refuses <unk> as a word, and splits only at ASCII spaces."""
    with path.open("w", encoding="utf-8") as file:
        file.writelines(" ".join(line.replace("<unk>", "UNKNOWN").split()) + "\n" for line in lines)
    return path


@dataclass
class Benchmark:
    train: tuple[str, ...]
    """Text with a sentence a line."""
    test: str
    """Other text."""
    kenlm: Path
    """The folder that holds lmplz, build_binary and query."""
    sections: tuple[Literal["agreement", "speed", "growth"], ...] = ("agreement", "speed", "growth")
    million_words: tuple[int, ...] = (10, 100)
    rounds: int = 3
    scratch: tyro.conf.Suppress[Path] = field(default_factory=Path)

    def lines(self) -> list[str]:
        return [line for path in self.train for line in read_lines(path)]

    def lmplz(self, text: Path, arpa: Path, *flags: object) -> list[object]:
        return [self.kenlm / "lmplz", "-o", 5, "-S", "4G", "-T", self.scratch, "--text", text, "--arpa", arpa, *flags]

    def query(self, model: Path, text: Path) -> np.ndarray:
        """Each token's decimal logarithm."""
        command = [str(self.kenlm / "query"), "-v", "word", str(model)]
        printed = subprocess.run(command, input=text.read_bytes(), capture_output=True, check=True).stdout
        return np.array([float(entry.split()[-1]) for entry in printed.split(b"\t") if entry.count(b" ") == 2])

    def agreement(self) -> None:
        train, test = write_lines(self.scratch / "small.txt", self.lines()[::8]), self.scratch / "test.txt"
        lines, theirs, ours = (
            read_lines(str(write_lines(test, read_lines(self.test)))),
            *map(self.scratch.joinpath, ("k.arpa", "l.arpa")),
        )
        for prune in ((), (0, 1, 2)):
            cost(self.lmplz(train, theirs, *(("--prune", *prune) if prune else ())))
            expected, trained = self.query(theirs, test), lmjax.train_ngram(train, ours, prune=prune)
            found = {"KenLM on our ARPA": self.query(ours, test)}
            for name, model in {"our model": trained, "we on KenLM's ARPA": lmjax.load(theirs)}.items():
                scores = model.score(lines, per_token=True)
                found[name] = np.array([each.logprob for s in scores for each in s.per_token or ()]) / math.log(10)
            for name, scores_found in found.items():
                gap = np.abs(scores_found - expected).max()
                print(f"Pruned {prune}, {name}: at most {gap:.1e} from KenLM over {len(expected):,} tokens", flush=True)

    def alternate(self, commands: Mapping[str, list[object]], stdin: Path | None = None, rounds: int = 0) -> None:
        costs = [[cost(command, stdin) for command in commands.values()] for _ in range(rounds or self.rounds)]
        for name, own in zip(commands, zip(*costs, strict=True), strict=True):
            print(f"{name}: {Cost(statistics.median(c.seconds for c in own), max(c.memory for c in own))}", flush=True)

    def speed(self) -> None:
        lines = self.lines()
        text, ours, arpa, binary = map(self.scratch.joinpath, ("train.txt", "a.ngram", "k.arpa", "k.bin"))
        write_lines(text, lines)
        train = [*LMJAX, "ngram", "train", "--data", text, "--out"]
        self.alternate({"lmplz": self.lmplz(text, arpa), "ngram train": [*train, ours]})
        self.alternate({"ngram train to ARPA": [*train, self.scratch / "l.arpa"]}, rounds=1)
        convert = [*LMJAX, "ngram", "convert", arpa, "--out", self.scratch / "b.ngram"]
        self.alternate(
            {"build_binary": [self.kenlm / "build_binary", arpa, binary], "ngram convert": convert}, rounds=1
        )
        print(f"Files: KenLM {binary.stat().st_size / 1e6:.0f} MB, lmjax {ours.stat().st_size / 1e6:.0f} MB")

        # Real test text is too short to time, and repeating it would stay in the cache.
        sentences = list(itertools.islice(novel_sentences(lines, seed=1), UNSEEN_WORDS // WORDS_A_SENTENCE))
        unseen = write_lines(self.scratch / "unseen.txt", sentences)
        commands = {
            "query, totals": [self.kenlm / "query", "-v", "summary", binary],
            "eval": [*LMJAX, "eval", ours, "--data", unseen],
            "query, sentences": [self.kenlm / "query", "-v", "sentence", binary],
            "score": [*LMJAX, "score", ours],
        }
        self.alternate(commands, unseen)
        started = time.perf_counter()
        model = lmjax.load(ours)
        print(f"Python: load {time.perf_counter() - started:.3f} s", end="")
        one = statistics.median(timeit.repeat(lambda: model.score(sentences[0]), number=1000, repeat=9))
        started = time.perf_counter()
        tokens = sum(each.tokens for each in model.score(sentences))
        print(f", a sentence {one * 1000:.0f} microseconds, {tokens:,} tokens in {time.perf_counter() - started:.2f} s")

    def growth(self) -> None:
        lines = self.lines()
        for millions in self.million_words:
            sentences = itertools.islice(novel_sentences(lines), millions * 10**6 // WORDS_A_SENTENCE)
            text, model = write_lines(self.scratch / "large.txt", sentences), self.scratch / "large.ngram"
            spent = cost([*LMJAX, "ngram", "train", "--data", text, "--out", model])
            details = lmjax.load(model).details  # type: ignore[attr-defined]
            print(f"{details['tokens']:,} tokens, {sum(details['ngrams']):,} n-grams: {spent}", flush=True)


if __name__ == "__main__":
    run_sections(Benchmark, __doc__)
