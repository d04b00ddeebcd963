"""Damaged files give a message or a result, never a traceback; failed writes lose nothing."""

import json
import resource
import shlex
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import lmjax
from lmjax.apps.nbest import read_lists
from lmjax.apps.pictures import read_coco
from lmjax.config.settings import gather, to_config
from lmjax.files import write_whole
from lmjax.tasks.catalog import find_tasks
from lmjax.tasks.evaluation import Trial
from lmjax.tasks.splits import Splits
from lmjax.text.reading import read_documents
from lmjax.text.records import Reading
from tests.helpers import LMJAX, ROOT, run_lmjax, snapshot

ODD_VALUES = [None, True, -1, 0, 2**70, 1.5, "", "x", "../x", [], [[]], {}, {"a": 1}]
DEEP = b"[" * 200_000


def task_of(name, data=()):
    return Trial.read(find_tasks(name)[0], Splits(data, Reading()))


READERS = {
    "v.txt": lambda: lmjax.load_vectors("v.txt").near("a"),
    "v.bin": lambda: lmjax.load_vectors("v.bin").near("a"),
    "test.jsonl": lambda: read_lists("test.jsonl", Reading()),
    "config.toml": lambda: to_config(gather(None, "config.toml", {})),
    "mood.toml": lambda: task_of("mood.toml"),
    "mood-validation.csv": lambda: task_of("mood.toml"),
    "data/superglue/COPA/val.jsonl": lambda: task_of("copa", ["data"]),
    "coco/annotations/captions_val2017.json": lambda: read_coco(
        "coco/annotations/captions_val2017.json", None, Reading()
    ),
    "shards/manifest.json": lambda: read_documents("shards"),
    "shards/tokenizer.json": lambda: read_documents("shards"),
    "mixture.json": lambda: lmjax.load("mixture.json").score("a"),
    "run/run.json": lambda: str(lmjax.report("run", samples=False)),
    "run/metrics.jsonl": lambda: str(lmjax.report("run", samples=False)),
}


def with_odd_value(value, random):
    """One value, at any depth, is replaced or dropped."""
    keys = list(value) if isinstance(value, dict) else list(range(len(value))) if isinstance(value, list) else []
    if not keys or random.random() < 0.05:
        return ODD_VALUES[random.integers(len(ODD_VALUES))]
    if random.random() < 0.1:
        del value[keys[random.integers(len(keys))]]
    else:
        value[key] = with_odd_value(value[key := keys[random.integers(len(keys))]], random)
    return value


def damaged(name, content, random):
    if name.endswith((".json", ".jsonl")) and random.random() < 0.7:
        parts = [content] if name.endswith(".json") else content.splitlines()
        at = random.integers(len(parts))
        parts[at] = json.dumps(with_odd_value(json.loads(parts[at]), random)).encode()
        return b"\n".join(parts)
    at, noise = random.integers(len(content)), random.choice(list(b'0-9e.,"[]{}=\n \t\xff\0a'), random.integers(3))
    return content[:at] + bytes(noise.tolist()) + content[at + random.choice([0, 1, 5, 10**6]) :]


@pytest.mark.parametrize("name", READERS)
def test_a_damaged_file_gives_a_result_or_a_message(name, inside):
    shutil.copytree(ROOT / "tests" / "stored" / "1", ".", dirs_exist_ok=True)
    for each in ("v.txt", "v.bin"):
        lmjax.WordVectors(["a", "b"], np.eye(2, dtype=np.float32)).save(each)
    Path("config.toml").write_text(
        'steps = 5\ndata = ["a"]\n[model]\nheads = 2\nmlp = "gelu"\n[optimizer]\nclip = 0.5\n'
    )
    Path("mood.toml").write_text(
        'fields = ["review"]\nlabel = "mood"\nsize = 9\nfiles = "mood-{split}.csv"\nparts = ["a"]\n'
    )
    content, random = Path(name).read_bytes(), np.random.default_rng(0)
    assert READERS[name]()
    for changed in (DEEP, b"a = " + DEEP, b"9" * 10_000, *(damaged(name, content, random) for _ in range(300))):
        Path(name).write_bytes(changed)
        with suppress(lmjax.UserError):
            READERS[name]()


WRITERS = [
    "vectors train --data my.txt --epochs 1 --out kept",
    "ngram train --data my.txt --out kept",
    "tokenizer train --data my.txt --tokenizer bpe --out new",
    "rescore my.lm --data test.jsonl --out kept",
    "embed openai-community/gpt2 sentences.txt --out kept.npy",
    "export openai-community/gpt2 --out new",
    "correct my.lm --data sentences.txt --out new.txt",
    "benchmark my.lm --tasks blimp --data data --out kept",
]


@pytest.mark.slow
@pytest.mark.parametrize("command", WRITERS)
def test_a_full_disk_gives_a_message_and_loses_nothing(command, inside):
    arguments = shlex.split(command)
    if "kept" in command:
        run_lmjax(*arguments)
    before = snapshot(".")
    _, err = run_lmjax(*arguments, status=2, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200)))
    assert "Cannot write" in err and snapshot(".") == before


def test_two_writers_of_one_file_leave_one_of_theirs_whole(tmp_path):
    contents = [bytes([each]) * 2**20 * each for each in (1, 2)]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda each: write_whole(tmp_path / "file", each), contents * 20))
    assert (tmp_path / "file").read_bytes() in contents and len(list(tmp_path.iterdir())) == 1


def test_a_header_that_claims_too_much_is_refused_in_little_memory_and_time(tmp_path):
    (path := tmp_path / "v.bin").write_bytes(b"999999999999 16000\na " + bytes(100))
    limit = lambda: resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))  # noqa: E731
    done = subprocess.run([*LMJAX, "vectors", "near", path, "a"], capture_output=True, preexec_fn=limit, timeout=60)
    assert done.returncode == 2 and b"cut off" in done.stderr
