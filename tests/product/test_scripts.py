"""The scripts that the manual names run at a small size, on tiny stand-ins for the published models."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import QUICK_COMPILES, ROOT
from tests.product.conftest import LINES

SCRIPTS = {
    "char_vs_bpe.py --data my.txt --tokens 4000 --seeds 1": "copied from train",
    "scaling.py --data my.txt --scale 0.01": "Law, fitted",
    "denoising.py --data my.txt --steps 2 2": "| t5-tiny",
    "web_pretrain.py crawl books.jsonl --vocab-size 500 --minutes 0.01": "bits a byte",
    "translate.py --data data --beams 1 2 --limit 2": "| French",
    "rescore.py --data lists.jsonl --text my.txt --every 2": "| 4-gram",
    "ocr.py --data book --model my.lm --learned 1": "| Default confusions",
}


def printed(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, env=os.environ | QUICK_COMPILES)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("command", SCRIPTS, ids=lambda command: command.partition(".")[0])
def test_an_experiment_prints_its_table(command, inside):
    Path("data/tatoeba").mkdir()
    for language in ("deu", "fra"):
        for side in (language, "eng"):
            Path(f"data/tatoeba/tatoeba.{language}-eng.{side}").write_text("\n".join(LINES[:3]), encoding="utf-8")
    lists = map(json.loads, Path("test.jsonl").read_bytes().splitlines())
    Path("lists.jsonl").write_text("\n".join(json.dumps(each | {"id": f"{each['id']}-0"}) for each in lists))
    for ours, theirs in (("ocr", "ocr"), ("true", "gt")):
        shutil.copy(f"sample/{ours}/1.txt", shutil.copytree(f"sample/{ours}", f"book/{theirs}") + "/2.txt")
    script, *arguments = command.split()
    assert SCRIPTS[command] in printed(ROOT / "experiments" / script, *arguments)


@pytest.mark.slow
def test_the_harness_runs_from_its_own_command_line(inside):
    task = {"task": "own", "dataset_path": "json", "dataset_kwargs": {"data_files": {"test": "books.jsonl"}}}
    task |= {"test_split": "test", "output_type": "loglikelihood_rolling", "doc_to_text": "", "doc_to_target": "text"}
    Path("own.yaml").write_text(json.dumps(task))
    flags = "--model lmjax --model_args pretrained=my.lm --tasks own.yaml --limit 2"
    assert "word_perplexity" in printed("-m", "lmjax.harness", *flags.split())
