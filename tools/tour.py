"""Time every feature as a whole process: from the command line, from Python and by its peer, at two sizes."""

import itertools
import json
import random
import shlex
import sys
import tempfile
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path
from typing import Any, NamedTuple

import tyro

import lmjax
from lmjax.study.tables import Table
from lmjax.text.reading import read_documents
from lmjax.threads import cpu_cores
from tests.apps.samples import coco, tiny_vit
from tools.measuring import LMJAX, Cost, cost, novel_sentences

SIZES = {"layers": 2, "width": 128, "heads": 2, "context": 128}
SEEN_SENTENCES = 4000


class Feature(NamedTuple):
    """In the three ways, {n} is the size. Models are in the folder above the working one."""

    size: int
    unit: str
    command: str
    call: str
    peer: str = ""
    peer_command: str = ""


# fmt: off
FEATURES = {
    "train": Feature(
        30, "steps", "train --data in.txt --init ../gpt --batch 32 --steps {n} --quiet --out out",
        "train('in.txt', 'out', init='../gpt', batch=32, steps={n}, quiet=True)", "transformers", "{torch} train {n}"),
    "eval": Feature(
        2000, "sentences", "eval ../gpt --data in.txt", "load('../gpt').eval('in.txt')",
        "transformers", "{torch} evaluate"),
    "score": Feature(
        2000, "sentences", "score ../gpt in.txt", "load('../gpt').score(lines)",
        "transformers", "{torch} read ../gpt2-folder"),
    "generate": Feature(
        32, "samples", "generate ../gpt --prompt The --samples {n} --max-new-tokens 100",
        "load('../gpt').generate('The', samples={n}, max_new_tokens=100)", "transformers", "{torch} generate {n}"),
    "embed": Feature(
        2000, "sentences", "embed ../bert in.txt --out out.npy", "load('../bert').embed(lines)",
        "transformers", "{torch} read ../bert-folder"),
    "finetune": Feature(
        1000, "sentences", "finetune ../bert --data in.jsonl --epochs 1 --quiet --out out",
        "finetune('../bert', 'out', data='in.jsonl', epochs=1, quiet=True)", "Trainer", "{torch} finetune"),
    "predict": Feature(
        2000, "sentences", "predict ../tuned --data in.jsonl", "load('../tuned').label(lines)",
        "transformers", "{torch} predict"),
    "benchmark": Feature(
        400, "sentences", "benchmark ../gpt --tasks own.toml", "benchmark('../gpt', 'own.toml')",
        "lm-evaluation-harness", "{torch} benchmark"),
    "rescore": Feature(
        400, "lists of 5", "rescore ../gpt --data lists.jsonl", "rescore('../gpt', 'lists.jsonl')",
        "transformers", "{torch} read ../gpt2-folder lists.jsonl"),
    "tokenizer": Feature(
        4000, "sentences", "tokenizer train --data in.txt --vocab-size 4096 --out out",
        "train_tokenizer('in.txt', 'bpe', 4096).save('out')", "sentencepiece", "{own} tokenizer"),
    "prepare": Feature(
        40_000, "sentences", "prepare --data documents --tokenizer ../gpt --out out",
        "prepare('documents', 'out', tokenizer='../gpt')",
        "datatrove", "{datatrove} pipeline documents ../gpt2-folder/tokenizer.json out none"),
    "ngram train": Feature(
        40_000, "sentences", "ngram train --data in.txt --out out", "train_ngram('in.txt', 'out')",
        "KenLM", "{kenlm}/lmplz -o 5 -S 1G -T . --text in.txt --arpa out --discount_fallback"),
    "score, n-gram": Feature(
        40_000, "sentences", "score ../ngram in.txt", "load('../ngram').score(lines)",
        "KenLM", "{kenlm}/query -v sentence ../kenlm"),
    "vectors": Feature(
        8000, "sentences", "vectors train --data in.txt --raw --out out.bin",
        "train_vectors('in.txt', 'out.bin', raw=True)", "gensim", "{own} vectors {cores}"),
    "mix": Feature(
        4000, "sentences", "mix ../ngram --cache 200 --valid in.txt --out out",
        "mix(['../ngram'], 'out', cache=200, valid='in.txt')"),
    "correct": Feature(
        200, "sentences", "correct ../ngram --data in.txt --out out.txt", "correct('../ngram', 'in.txt', 'out.txt')"),
    "caption train": Feature(
        30, "steps", "caption train --data ../annotations/captions_many.json --encoder ../vit --decoder ../gpt "
        "--steps {n} --quiet --out out",
        "train_captioner('../annotations/captions_many.json', 'out', encoder='../vit', decoder='../gpt', steps={n})"),
    "caption write": Feature(
        30, "pictures", "caption write ../captioner ../{n}", "load_captioner('../captioner').caption('../{n}')"),
    "sweep": Feature(
        2, "runs", "sweep --data in.txt --preset char-quick --steps 10 --seeds {n} --quiet --out out",
        "sweep('in.txt', 'out', preset='char-quick', steps=10, seeds={n}, quiet=True)"),
    "report": Feature(2, "runs", "report ../sweep-{n} --out out", "report('../sweep-{n}', 'out')"),
    "export": Feature(2, "layers", "export ../layers-{n} --out out", "load('../layers-{n}').export('out')"),
    "plan": Feature(
        12, "layers", "plan --preset gpt2 --model.layers {n} --target 8xH100",
        "plan('8xH100', preset='gpt2', model=dict(layers={n}))"),
}
# fmt: on


def write_inputs(lines: list[str]) -> None:
    draws = random.Random(0)
    writers: dict[str, Callable[[str], str]] = {
        "in.txt": str,
        "in.jsonl": lambda line: json.dumps({"text": line, "label": "ab"[len(line) % 2]}),
        "documents/in.jsonl": lambda line: json.dumps({"text": line}),
        "lists.jsonl": lambda line: json.dumps(
            {"reference": line, "hypotheses": [{"text": line[each:], "score": draws.random()} for each in range(5)]}
        ),
    }
    Path("documents").mkdir()
    for name, write in writers.items():
        Path(name).write_text("".join(f"{write(each)}\n" for each in lines), encoding="utf-8")
    Path("own.toml").write_text('fields = "text"\nfiles = "in.jsonl"\n')


def make_models(text: list[Path], seen: list[str], kenlm: Path | None) -> None:
    write_inputs(seen)
    briefly: dict[str, Any] = {"steps": 20, "batch": 8, "vocab_size": 4096, "quiet": True}
    lmjax.train("in.txt", "gpt", preset="gpt2", model=SIZES, **briefly).export("gpt2-folder")
    lmjax.train("in.txt", "bert", preset="bert-tiny", model=SIZES, **briefly).export("bert-folder")
    lmjax.finetune("bert", "tuned", data="in.jsonl", steps=5, quiet=True).export("tuned-folder")
    lmjax.train_ngram(text, "ngram", order=3).save("ngram.arpa")
    if kenlm:
        cost([kenlm / "build_binary", "ngram.arpa", "kenlm"])
    Path("vit").mkdir()
    pictures, vit = coco(Path(), "many", 300), tiny_vit(Path("vit"))
    lmjax.train_captioner(pictures, "captioner", encoder=vit, decoder="gpt", quiet=True)
    for scale in (1, 10):
        coco(Path(), str(30 * scale), 30 * scale)
        lmjax.sweep("in.txt", f"sweep-{2 * scale}", preset="char-quick", steps=10, seeds=2 * scale, quiet=True)
        lmjax.train("in.txt", f"layers-{2 * scale}", preset="gpt2", model=SIZES | {"layers": 2 * scale}, **briefly)


def measure(command: list[str], lines: list[str]) -> Cost:
    with tempfile.TemporaryDirectory(dir=Path.cwd()) as folder, chdir(folder):
        write_inputs(lines)
        return cost(command, Path("in.txt"))


def row(feature: Feature, size: int, lines: list[str], peers: dict[str, str]) -> list[str]:
    command = [*LMJAX, *shlex.split(feature.command.format(n=size))]
    start = "import lmjax; lines = open('in.txt', encoding='utf-8').read().splitlines(); lmjax."
    measure(command, lines)  # fills the caches
    own = [measure(each, lines) for each in (command, [sys.executable, "-c", start + feature.call.format(n=size)])]
    cells = [f"{size:,} {feature.unit}", *map(str, own)]
    try:
        words = shlex.split(feature.peer_command.format(n=size, **peers))
    except KeyError:  # this peer was not given
        words = []
    if not words:
        return [*cells, "", "", ""]
    theirs = measure(words, lines)
    return [*cells, feature.peer, str(theirs), f"{theirs.seconds / own[0].seconds:.1f}x"]


def main(
    text: tuple[Path, ...],
    torch_python: Path | None = None,
    datatrove_python: Path | None = None,
    kenlm: Path | None = None,
    features: tuple[str, ...] = tuple(FEATURES),
) -> None:
    """lmjax's figures are of a second run, so that its compile caches are warm.

    Args:
        text: Prose, whose runs of words the inputs are made of.
        torch_python: A Python with PyTorch, transformers and lm-evaluation-harness.
        datatrove_python: One with datatrove.
        kenlm: The folder of KenLM's programs.
        features: Those to time.
    """
    here, paths = Path(__file__).parent, [each.absolute() for each in text]
    programs = {"own": (Path(sys.executable), "tour_peer.py"), "torch": (torch_python, "tour_peer.py")}
    programs["datatrove"] = datatrove_python, "datatrove_peer.py"
    peers = {name: shlex.join([str(py.absolute()), str(here / file)]) for name, (py, file) in programs.items() if py}
    peers |= {"cores": str(cpu_cores())} | ({"kenlm": shlex.quote(str(kenlm.absolute()))} if kenlm else {})
    sentences, rows = novel_sentences(read_documents(paths), seed=7), []
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        make_models(paths, list(itertools.islice(sentences, SEEN_SENTENCES)), kenlm and kenlm.absolute())
        for name, scale in itertools.product(features, (1, 10)):
            feature = FEATURES[name]
            count = feature.size * scale if feature.unit.startswith(("sentences", "lists")) else SEEN_SENTENCES
            lines = list(itertools.islice(sentences, count))
            rows.append([name * (scale == 1), *row(feature, feature.size * scale, lines, peers)])
            print(*rows[-1], sep=" | ", file=sys.stderr, flush=True)
    print(Table(["Feature", "Size", "Command", "Python", "Peer", "Its cost", "Ratio"], rows).markdown())


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
