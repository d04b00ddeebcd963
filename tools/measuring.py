"""Timing whole commands, and text for them to work on."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tyro

LMJAX = [sys.executable, "-m", "lmjax"]
SAMPLING_SECONDS = 0.05


class Cost(NamedTuple):
    seconds: float
    memory: int  # peak resident bytes, of the process and its children together

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.memory / 1e9:.2f} GB"


def _resident(process: int) -> int:
    with suppress(OSError):
        pages = int(Path(f"/proc/{process}/statm").read_text().split()[1])
        children = [
            child
            for task in Path(f"/proc/{process}/task").iterdir()
            for child in (task / "children").read_text().split()
        ]
        return pages * os.sysconf("SC_PAGE_SIZE") + sum(_resident(int(child)) for child in children)
    return 0


def cost(command: Iterable[object], stdin: Path | None = None) -> Cost:
    """Linux only."""
    started, peak = time.perf_counter(), 0
    with (stdin or Path(os.devnull)).open("rb") as source:
        process = subprocess.Popen(
            list(map(str, command)), stdin=source, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        )
        while process.returncode is None:
            peak = max(peak, _resident(process.pid))
            with suppress(subprocess.TimeoutExpired):
                errors = process.communicate(timeout=SAMPLING_SECONDS)[1]
    if process.returncode:
        raise RuntimeError(errors.decode())
    return Cost(time.perf_counter() - started, peak)


class Peer:
    """A script beside this one, kept running in another Python. It answers each line of JSON with one."""

    def __init__(self, python: str, script: str) -> None:
        command = [python, str(Path(__file__).with_name(script))]
        self._process: Any = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def ask(self, **job: Any) -> Any:
        print(json.dumps(job), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())


def run_sections(kind: Any, description: str | None) -> None:
    """Parse a benchmark's flags, and run the sections asked for in a scratch folder."""
    benchmark = tyro.cli(kind, description=description)
    with tempfile.TemporaryDirectory() as folder:
        benchmark.scratch = Path(folder)
        for section in benchmark.sections:
            getattr(benchmark, section)()


def novel_sentences(text: Sequence[str], seed: int = 0) -> Iterator[str]:
    """Endless sentences whose n-grams and vocabulary keep growing: runs of 1 to 6 real words, a few of them altered."""
    random = np.random.default_rng(seed)
    words = np.array([w for each in text for w in each.split() if w.isalpha()], object)
    while True:
        lengths = random.integers(1, 7, 100_000)
        starts = np.repeat(random.integers(len(words) - 6, size=len(lengths)) - np.cumsum(lengths) + lengths, lengths)
        drawn = words[starts + np.arange(len(starts))]
        for place in random.integers(len(drawn), size=len(drawn) // 500):
            drawn[place] += str(random.zipf(1.2) % 10**6)
        ends, listed = np.cumsum(random.integers(8, 35, len(drawn) // 35)).tolist(), drawn.tolist()
        yield from (" ".join(listed[start:end]) + " ." for start, end in zip([0, *ends], ends, strict=False))
