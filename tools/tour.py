"""Time the main features, through the command line and Python, on generated input of two sizes: start-up included."""

import itertools
import json
import os
import random
import shlex
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import tyro

import lmjax
from lmjax.study.tables import Table
from lmjax.text.reading import read_documents
from tools.measuring import LMJAX, Cost, cost, novel_sentences

SENTENCES = 4000  # of the small input
# Each feature's command, the same from Python, and the share of the input's sentences that it is given.
FEATURES: dict[str, tuple[str, str, float]] = {
    "train": (
        "train --data in.txt --preset char-quick --steps {steps} --quiet --out out",
        "train('in.txt', 'out', preset='char-quick', steps={steps}, quiet=True)",
        1,
    ),
    "eval": ("eval ../gpt --data in.txt", "load('../gpt').eval('in.txt')", 0.25),
    "score": ("score ../gpt in.txt", "load('../gpt').score(lines)", 0.25),
    "generate": ("generate ../gpt --max-new-tokens {count}", "load('../gpt').generate(max_new_tokens={count})", 0.25),
    "embed": ("embed ../bert in.txt --out out.npy", "load('../bert').embed(lines)", 0.5),
    "finetune": (
        "finetune ../bert --data in.jsonl --epochs 1 --quiet --out out",
        "finetune('../bert', 'out', data='in.jsonl', epochs=1, quiet=True)",
        0.25,
    ),
    "benchmark": ("benchmark ../gpt --tasks own.toml", "benchmark('../gpt', 'own.toml')", 0.1),
    "tokenizer": (
        "tokenizer train --data in.txt --tokenizer bpe --out out",
        "train_tokenizer('in.txt', 'bpe').save('out')",
        1,
    ),
    "prepare": (
        "prepare --data in.jsonl --tokenizer ../bert --out out",
        "prepare('in.jsonl', 'out', tokenizer='../bert')",
        10,
    ),
    "ngram": ("ngram train --data in.txt --out out", "train_ngram('in.txt', 'out')", 10),
    "vectors": ("vectors train --data in.txt --out out.bin", "train_vectors('in.txt', 'out.bin')", 2),
    "rescore": (
        "rescore ../ngram --data lists.jsonl --tune lists.jsonl",
        "rescore('../ngram', 'lists.jsonl', tune='lists.jsonl')",
        1,
    ),
    "correct": ("correct ../ngram --data in.txt --out out.txt", "correct('../ngram', 'in.txt', 'out.txt')", 0.05),
}


def write_inputs(folder: Path, lines: list[str]) -> None:
    draws = random.Random(0)
    writers: dict[str, Callable[[str], str]] = {
        "in.txt": str,
        "in.jsonl": lambda line: json.dumps({"text": line, "label": "ab"[len(line) % 2]}),
        "lists.jsonl": lambda line: json.dumps(
            {"reference": line, "hypotheses": [{"text": line[each:], "score": draws.random()} for each in range(5)]}
        ),
    }
    for name, write in writers.items():
        (folder / name).write_text("".join(f"{write(each)}\n" for each in lines), encoding="utf-8")
    (folder / "own.toml").write_text('fields = "text"\nfiles = "in.jsonl"\n')


def measure(root: Path, command: list[str], lines: list[str]) -> Cost:
    with tempfile.TemporaryDirectory(dir=root) as folder:
        write_inputs(Path(folder), lines)
        os.chdir(folder)
        try:
            return cost(command)
        finally:
            os.chdir(root)


def main(text: tuple[str, ...], features: tuple[str, ...] = tuple(FEATURES)) -> None:
    """Each figure is the second of two runs if that compiles anything, so that the caches are warm.

    Args:
        text: Prose, whose runs of words the inputs are made of.
        features: Those to time.
    """
    sentences, rows = list(itertools.islice(novel_sentences(read_documents(text), seed=7), 100 * SENTENCES)), []
    with tempfile.TemporaryDirectory() as folder:
        (seen := (root := Path(folder)) / "seen.txt").write_text("\n".join(sentences[-SENTENCES:]), encoding="utf-8")
        for name, preset in (("gpt", "char-quick"), ("bert", "bert-tiny")):
            lmjax.train(seen, root / name, preset=preset, steps=20, quiet=True)
        lmjax.train_ngram(text, root / "ngram", order=3)
        for name in features:
            (command, call, share), row = FEATURES[name], [name]
            for scale in (1, 10):
                lines = sentences[: round(SENTENCES * share * scale)]
                sizes = {"steps": 30 * scale, "count": len(lines)}
                script = "import lmjax; lines = open('in.txt', encoding='utf-8').read().splitlines(); lmjax."
                ways = (
                    [*LMJAX, *shlex.split(command.format(**sizes))],
                    [sys.executable, "-c", script + call.format(**sizes)],
                )
                if "../gpt" in command or "../bert --data" in command or name in ("train", "embed"):
                    measure(root, ways[0], lines)
                row += [f"{len(lines):,}"] * (scale == 1) + [str(measure(root, way, lines)) for way in ways]
            rows.append(row)
            print(*row, sep=" | ", file=sys.stderr, flush=True)
    print(Table(["Feature", "Sentences", "Command", "Python", "Command, 10x", "Python, 10x"], rows).markdown())


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
