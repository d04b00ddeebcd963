"""Each command with each kind of model and of source: it works, or says in one line why it cannot."""

import gzip
import shlex
import shutil
from contextlib import chdir
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

import lmjax
from lmjax.cli.main import dispatch
from tests.product.conftest import LINES, SIZES, SMALL
from tests.web import serving

pytestmark = pytest.mark.slow

NETWORKS = {"gpt", "lstm", "published", "bert", "t5", "tuned", "captioner"}
CAUSAL = {"gpt", "lstm", "published", "captioner", "ngram", "arpa", "mixture"}
EVERY = NETWORKS | CAUSAL
# Each command, and the models that it works with.
COMMANDS = {
    "eval {} --data other.txt": EVERY - {"tuned"},
    "eval {} --data other.txt --neural-cache 20 --tune held-out.txt": CAUSAL & NETWORKS,
    "score {} sentences.txt": CAUSAL | {"bert"},
    "score {} pairs.tsv --pairs": {"bert", "t5"},
    "predict {} 'The class'": CAUSAL | {"tuned"},
    "predict {} 'The [MASK] is'": {"bert", "t5", "tuned"},
    "generate {} --prompt The --max-new-tokens 3 --beams 2": CAUSAL | {"t5"},
    "embed {} sentences.txt": NETWORKS,
    "export {} --out out/export": {"published", "bert", "t5", "tuned"},
    "train --init {} --data my.txt --steps 2 --batch 2 --out out/init": NETWORKS - {"tuned"},
    "finetune {} --data reviews.csv --steps 2 --out out/tuned": {"bert", "t5", "tuned"},
    "benchmark {} --tasks blimp --data data --out out/blimp": CAUSAL | {"bert"},
    "mix {} --cache 5 --valid other.txt --out mixed.json": CAUSAL,
    "report {} --no-samples": NETWORKS - {"published"},
    "ngram convert {} --out converted.ngram": {"ngram", "arpa"},
    "vectors convert {} --out table.txt": NETWORKS,
    "rescore {} --data test.jsonl": CAUSAL | {"bert"},
    "correct {} --data page.txt": CAUSAL,
    "caption write {} photos --max-new-tokens 3": {"captioner"},
}
SOURCES = [
    "my.txt",
    "a.txt.gz",
    "books.jsonl",
    "reviews.csv",
    "a.parquet",
    "crawl",
    "sample/*/1.txt",
    "URL",
    "hf:allenai/c4:en",
    "shards",
]
READERS = [
    "train --data {} --tokenizer byte --model.layers 1 --model.width 16 --model.context 8 "
    "--steps 1 --batch 2 --quiet --out out/run",
    "eval my.lm --data {}",
    "score my.lm {}",
    "ngram train --data {} --out out.ngram",
    "tokenizer train --data {} --tokenizer char --out out.json",
    "prepare --data {} --tokenizer byte --workers 1 --out out/shards",
    "vectors train --data {} --min-count 1 --epochs 1 --out out.bin",
    "correct my.lm --data page.txt --lexicon {}",
]
NOT_FOR_THEM = [
    "correct my.lm --data {}",
    "rescore my.lm --data {}",
    "finetune google-t5/t5-small --data {} --label-field none",
]


@pytest.fixture(scope="module")
def models(workshop, tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    with chdir(workshop):
        for name, options in {"gpt": {}, "bert": {"preset": "bert-tiny"}, "t5": {"preset": "t5-tiny"}}.items():
            lmjax.train("my.txt", root / name, model=SIZES, **options, **SMALL)
        lmjax.train("my.txt", root / "lstm", model={"family": "lstm", "layers": 1, "width": 16, "context": 16}, **SMALL)
        lmjax.finetune(root / "bert", root / "tuned", data="reviews.csv", steps=2, quiet=True)
        lmjax.train_captioner("coco/annotations/captions_train2017.json", root / "captioner", steps=2, quiet=True)
        lmjax.train_ngram("my.txt", root / "ngram", order=3, tokenizer=str(root / "gpt"))
        lmjax.mix([root / "gpt", root / "ngram"], weights=[0.5, 0.5], out=root / "mixture")
    return {each.name: each for each in root.iterdir()} | {
        "arpa": "theirs.arpa.gz",
        "published": "openai-community/gpt2",
    }


def refusal(command, name):
    try:
        dispatch([each.replace("{}", str(name)) for each in shlex.split(command)])
    except lmjax.UserError as error:
        assert "\n" not in str(error)
        return str(error)
    finally:
        shutil.rmtree("out", ignore_errors=True)
    return None


@pytest.mark.parametrize("kind", sorted(EVERY))
def test_each_command_with_a_model(kind, models, inside):
    found = {command: refusal(command, models[kind]) for command in COMMANDS}
    assert {command: why for command, why in found.items() if (why is None) != (kind in COMMANDS[command])} == {}


@pytest.mark.parametrize("source", SOURCES)
def test_each_command_with_a_source(source, inside):
    Path("a.txt.gz").write_bytes(gzip.compress(Path("my.txt").read_bytes()))
    pyarrow.parquet.write_table(pyarrow.table({"text": LINES}), "a.parquet")
    for side in ("ocr", "true"):
        Path("sample", side, "1.txt").write_text("\n".join(LINES), encoding="utf-8")
    lmjax.prepare("books.jsonl", "shards", tokenizer="byte", workers=1)
    with serving(Path.cwd()) as server:
        name = f"{server.url.rstrip('/')}/my.txt" if source == "URL" else source
        refused = {command.split()[0]: why for command in READERS if (why := refusal(command, name))}
        assert refused.keys() == ({"prepare"} if source == "shards" else set()), refused
        assert [refusal(command, name) for command in NOT_FOR_THEM][1:].count(None) == 0
