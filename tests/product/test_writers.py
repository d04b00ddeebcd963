"""Each command that writes, when the disk is full, when it is killed, and when it is started twice."""

import resource
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import lmjax
from lmjax.files import write_whole
from tests.helpers import LMJAX, ROOT, run_lmjax, snapshot

# Those that write to `kept` may replace what they wrote before.
WRITERS = [
    "vectors train --data my.txt --epochs 1 --threads 1 --out kept",
    "ngram train --data my.txt --out kept",
    "ngram compare --data my.txt --test other.txt --smoothing katz --plot kept.png",
    "mix my.lm theirs.arpa.gz --weights 1 1 --out kept",
    "tokenizer train --data my.txt --tokenizer bpe --out new",
    "rescore my.lm --data test.jsonl --out kept",
    "embed openai-community/gpt2 sentences.txt --out new.npy",
    "export openai-community/gpt2 --out new",
    "correct my.lm --data sentences.txt --out new.txt",
    "correct my.lm --data page.txt sentences.txt --out new",
    "benchmark my.lm --tasks blimp --data data --out kept",
    f"report {ROOT / 'tests/stored/1/run'} --no-samples --out kept",
]
TRAINERS = [
    "finetune google-bert/bert-base-cased --data reviews.csv --steps 2 --out new",
    "caption train --data coco/annotations/captions_train2017.json --steps 2 --out new",
]
# Dies just before something that it wrote is given its name, for the nth time.
MORTAL = """
import os, sys
from lmjax.cli.main import main
left = [None] * int(sys.argv.pop(1))
def hook(event, arguments):
    if event == "os.rename" and os.path.abspath(arguments[1]).startswith(os.getcwd()):
        left.pop()
        left or os.kill(os.getpid(), 9)
sys.addaudithook(hook)
main()
"""


def whole():
    return {path: content for path, content in snapshot(".").items() if ".partial" not in str(path)}


def killed(arguments, renames):
    done = subprocess.run([sys.executable, "-c", MORTAL, str(renames), *arguments], capture_output=True)
    assert done.returncode in (0, -signal.SIGKILL), done.stderr
    return bool(done.returncode)


def twice(arguments):
    both = [subprocess.Popen([*LMJAX, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) for _ in "ab"]
    assert not any(b"Traceback" in each.communicate()[1] for each in both)
    assert sorted(each.returncode for each in both) in ([0, 0], [0, 2])


@pytest.mark.slow
@pytest.mark.parametrize("command", WRITERS, ids=lambda command: command.split()[0])
def test_nothing_is_lost_and_nothing_partial_passes_as_whole(command, inside):
    def refused_by_a_full_disk():
        before, full = snapshot("."), lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        assert "Cannot write" in run_lmjax(*arguments, status=2, preexec_fn=full)[1] and snapshot(".") == before

    arguments, start = command.split(), whole()
    run_lmjax(*arguments)
    clean = whole()
    if "kept" in command:
        refused_by_a_full_disk()
        assert killed(arguments, 1) and whole() == clean
    made = Path(arguments[-1])
    shutil.rmtree(made) if made.is_dir() else made.unlink()
    if "kept" not in command:
        refused_by_a_full_disk()
    assert killed(arguments, 2 if arguments[0] in ("benchmark", "report") else 1)
    assert start.items() <= whole().items() < clean.items()
    twice(arguments)
    assert whole() == clean


@pytest.mark.slow
@pytest.mark.parametrize("command", TRAINERS, ids=lambda command: command.split()[0])
def test_a_derived_run_killed_and_then_started_twice_ends_as_if_it_had_not_been(command, inside):
    arguments = command.split()
    run_lmjax(*arguments[:-1], "clean")
    assert killed(arguments, 2) and killed(arguments, 3)
    twice(arguments)
    found, expected = ([row["loss"] for row in lmjax.load(each).metrics()] for each in ("new", "clean"))
    assert found == expected


@pytest.mark.parametrize("name", ["paper.pdf", "report.tex", "labels.npy"])
def test_a_file_that_lmjax_did_not_write_is_never_replaced(name, inside):
    Path(name).write_text("mine")
    commands = {
        "paper.pdf": "ngram compare --data my.txt --test other.txt --plot paper.pdf",
        "report.tex": f"report {ROOT / 'tests/stored/1/run'} --no-samples --out .",
        "labels.npy": "embed openai-community/gpt2 sentences.txt --out labels.npy",
    }
    before = snapshot(".")
    assert "exists and is not" in run_lmjax(*commands[name].split(), status=2)[1] and snapshot(".") == before


def test_an_empty_folder_is_filled_and_not_replaced(inside):
    (folder := Path("~private.v1")).mkdir(0o700)
    before = folder.stat()
    run_lmjax("correct", "my.lm", "--data", "page.txt", "--out", folder)
    assert (folder.stat().st_ino, folder.stat().st_mode) == (before.st_ino, before.st_mode)
    assert [each.name for each in folder.iterdir()] == ["page.txt"]


def test_two_writers_of_one_file_leave_one_of_theirs_whole(tmp_path):
    contents = [bytes([each]) * 2**20 * each for each in (1, 2)]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda each: write_whole(tmp_path / "file", each), contents * 20))
    assert (tmp_path / "file").read_bytes() in contents and len(list(tmp_path.iterdir())) == 1
