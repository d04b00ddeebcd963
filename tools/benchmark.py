"""lmjax beside nanoGPT on a CPU. Run it on a quiet machine; docs/performance.md has the method."""

import bz2
import lzma
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import tyro

import lmjax
from lmjax.data.holdout import split
from lmjax.text.reading import read_documents
from tools.measuring import LMJAX, run_sections
from tools.throughput import PEER_SCRIPT, Shape, lmjax_timer, median_rates, torch_timer

SHAPES = [Shape(65, 128, 4, 4, 64, 12), Shape(65, 384, 6, 6, 256, 8), Shape(10_000, 256, 6, 4, 128, 16)]
NANOGPT_CPU_RECIPE = (
    "train.py config/train_shakespeare_char.py --device=cpu --compile=False --eval_iters=20 --log_interval=1 "
    "--block_size=64 --batch_size=12 --n_layer=4 --n_head=4 --n_embd=128 --max_iters=2000 --lr_decay_iters=2000 "
    "--dropout=0.0"
)
# JAX has already started, as it often has in a notebook.
API_SCRIPT = (
    "import sys, jax; jax.numpy.ones(3).sum(); import lmjax; "
    "lmjax.train(sys.argv[1], sys.argv[2], steps=300, quiet=True)"
)
Section = Literal["quality", "throughput", "startup", "defaults"]


def wall_time(command: Iterable[object], cwd: Path | None = None, **environment: str) -> float:
    started = time.perf_counter()
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, env=os.environ | environment, capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    return time.perf_counter() - started


def time_to_first_byte(command: Iterable[object], **environment: str) -> float:
    started = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), env=os.environ | environment, stdout=subprocess.PIPE) as process:
        assert process.stdout and process.stdout.read(1)
        seconds = time.perf_counter() - started
        process.stdout.read()
    return seconds


@dataclass
class Benchmark:
    text: Path
    """Tiny Shakespeare."""
    nanogpt: Path
    """A checkout of nanoGPT."""
    torch_python: str = sys.executable
    """A Python that has PyTorch, NumPy and requests."""
    sections: tuple[Section, ...] = ("quality", "throughput", "startup")
    unseen: tuple[Path, ...] = ()
    """For the section `defaults`: texts that the default recipe was not tuned on."""
    rounds: int = 3
    scratch: tyro.conf.Suppress[Path] = field(default_factory=Path)

    def new_path(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def train(self, preset: str, seed: int = 0, cache: str = "warm") -> tuple[float, Path]:
        run = self.new_path()
        flags = ["--data", self.text, "--holdout", "tail", "--preset", preset, "--seed", seed, "--out", run]
        return wall_time([*LMJAX, "train", *flags], XDG_CACHE_HOME=str(self.scratch / cache)), run

    def report(self, label: str, timed_runs: list[tuple[float, Path]], peer_seconds: float) -> None:
        seconds = statistics.median(seconds for seconds, _ in timed_runs)
        models = [lmjax.load(run) for _, run in timed_runs]
        apart = max(model.eval(self.text, holdout="tail", stride=model.scorer.window).loss for model in models)
        sliding = max(model.eval(self.text, holdout="tail").loss for model in models)
        print(f"{label}: {seconds:.1f} s ({seconds / peer_seconds:.3f} of nanoGPT's), worst loss {apart:.4f}", end="")
        print(f" in separate windows, {sliding:.4f} sliding", flush=True)

    def quality(self) -> None:
        peer = Path(shutil.copytree(self.nanogpt, self.scratch / "nanogpt", ignore=shutil.ignore_patterns(".git")))
        data = peer / "data" / "shakespeare_char"
        (data / "input.txt").write_text(read_documents(self.text)[0], encoding="utf-8")
        wall_time([self.torch_python, data / "prepare.py"])
        cold, theirs, ours = self.train("char-quick"), [], []
        for seed in range(self.rounds):
            theirs.append(wall_time([self.torch_python, *NANOGPT_CPU_RECIPE.split()], cwd=peer))
            ours.append(self.train("char-quick", seed))
        files = peer, peer / "out-shakespeare-char" / "ckpt.pt", data / "val.bin"
        loss = float(subprocess.check_output([self.torch_python, PEER_SCRIPT, "loss", *files]).split()[-1])
        peer_seconds = statistics.median(theirs)
        print(f"nanoGPT's CPU recipe: {peer_seconds:.1f} s, loss {loss:.4f} in separate windows")
        self.report("char-quick, warm compile cache", ours, peer_seconds)
        self.report("char-quick, cold", [cold], peer_seconds)
        self.report("char-best, cold", [self.train("char-best")], peer_seconds)

    def throughput(self) -> None:
        for shape in SHAPES:
            with (
                torch_timer(self.torch_python, shape, "eager", "cpu", self.nanogpt) as eager,
                torch_timer(self.torch_python, shape, "compiled", "cpu", self.nanogpt) as compiled,
            ):
                timers = {"eager": eager, "compiled": compiled, "lmjax": lmjax_timer(shape, mlp="gelu")}
                steps = max(4, 10**10 // (12 * shape.layers * shape.width**2 * shape.batch * shape.context) * 4)
                rates = median_rates(timers, steps, 3 * self.rounds)
            ratio = rates["lmjax"] / max(rates["eager"], rates["compiled"])
            print(shape[:6], *(f"{name} {rate:,.0f}," for name, rate in rates.items()), f"{ratio:.2f}x", flush=True)

    def startup(self) -> None:
        _, run = self.train("char-quick")
        generate, rounds = [*LMJAX, "generate", run], range(3 * self.rounds)
        for label, timings in {
            "lmjax --help": [wall_time([*LMJAX, "--help"]) for _ in rounds],
            "lmjax train --help": [wall_time([*LMJAX, "train", "--help"]) for _ in rounds],
            "first text, after training": [time_to_first_byte(generate, XDG_CACHE_HOME=str(self.scratch / "warm"))],
            "first text, warm": [
                time_to_first_byte(generate, XDG_CACHE_HOME=str(self.scratch / "warm")) for _ in rounds
            ],
            "first text, cold": [time_to_first_byte(generate, XDG_CACHE_HOME=str(self.new_path())) for _ in rounds],
        }.items():
            print(f"{label}: {statistics.median(timings):.2f} s", flush=True)
        command_line, api = [], []
        for _ in range(1 + self.rounds):  # the first fills the compile cache
            flags = ["--data", self.text, "--out", self.new_path(), "--steps", 300]
            command_line.append(wall_time([*LMJAX, "train", *flags]))
            api.append(wall_time([sys.executable, "-c", API_SCRIPT, self.text, self.new_path()]))
        seconds = statistics.median(command_line[1:]), statistics.median(api[1:])
        print("300 default steps: command line {:.1f} s, Python {:.1f} s".format(*seconds))

    def defaults(self) -> None:
        for text in self.unseen:
            run = self.new_path()
            seconds = wall_time([*LMJAX, "train", "--data", text, "--out", run])
            model = lmjax.load(run)
            assert isinstance(model, lmjax.NetworkModel)
            result = model.eval(text, holdout="spread")
            # What the held-out text adds to a compressed file of the training text.
            train, valid = ("".join(side).encode() for side in split(read_documents(text), "spread"))
            packed = min(len(pack(train + valid)) - len(pack(train)) for pack in (lzma.compress, bz2.compress))
            print(
                f"{text.name}: {seconds:.0f} s, {model.parameters:,} parameters, best step {model.checkpoint.step} of "
                f"{model.config.steps}, {result.bits_per_char:.2f} bits a character; "
                f"the better of xz and bzip2 {8 * packed / result.characters:.2f}",
                flush=True,
            )


if __name__ == "__main__":
    run_sections(Benchmark, __doc__)
