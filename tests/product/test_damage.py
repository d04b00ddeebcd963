"""Damaged files give a message or a result, never a traceback; and what is too large is refused at once."""

import gzip
import json
import resource
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import lmjax
from lmjax.apps.nbest import read_lists
from lmjax.apps.pictures import read_coco
from lmjax.config.settings import gather, to_config
from lmjax.tasks.catalog import find_tasks
from lmjax.tasks.evaluation import Trial
from lmjax.tasks.splits import Splits
from lmjax.text.reading import read_documents
from lmjax.text.records import Reading
from tests.helpers import ROOT, TINY, run_lmjax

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
    "sweep/sweep.json": lambda: str(lmjax.report("sweep", samples=False)),
    "distilbert/distilgpt2/config.json": lambda: lmjax.load("distilbert/distilgpt2"),
    "google-bert/bert-base-cased/config.json": lambda: lmjax.load("google-bert/bert-base-cased"),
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
    if name.startswith("sweep"):
        lmjax.sweep("my.txt", "sweep", seeds=1, steps=1, samples=False, **TINY)
    content, random = Path(name).read_bytes(), np.random.default_rng(0)
    assert READERS[name]()
    for changed in (DEEP, b"a = " + DEEP, b"9" * 10_000, *(damaged(name, content, random) for _ in range(300))):
        Path(name).write_bytes(changed)
        with suppress(lmjax.UserError):
            READERS[name]()


def packed(start, filler, mebibytes):
    return gzip.compress(start) + gzip.compress(filler * (2**20 // len(filler))) * mebibytes


def config_with(**changes):
    return lambda: json.dumps(json.loads(Path(GPT2_CONFIG).read_text()) | changes).encode()


GPT2_CONFIG = "distilbert/distilgpt2/config.json"
TOO_MUCH = [
    ("vectors near v.bin a", "v.bin", lambda: b"999999999999 16000\na " + bytes(100), "cut off"),
    ("vectors near v.txt.gz a", "v.txt.gz", lambda: packed(b"a", b" 1", 4000), "64 MiB"),
    (
        "score a.arpa.gz",
        "a.arpa.gz",
        lambda: packed(b"\\data\\\nngram 1=2\n\\1-grams:\n", b"a ", 4000),
        "1,048,576 characters",
    ),
    ("score a.arpa", "a.arpa", lambda: b"\\data\\\nngram 1=99999999999999\n\\1-grams:\n-1 a\n\\end\\\n", "header"),
    ("eval my.lm --data a.jsonl.gz", "a.jsonl.gz", lambda: packed(b'{"text": "', b"a", 4000), "64 MiB"),
    ("eval my.lm --data a.txt.gz", "a.txt.gz", lambda: packed(b"", b"a", 4000), "64 MiB"),
    ("rescore my.lm --data a.jsonl.gz", "a.jsonl.gz", lambda: packed(b"", b"[", 4000), "64 MiB"),
    ("rescore my.lm --data a.jsonl", "a.jsonl", lambda: DEEP, "not a JSON object"),
    ("plan --config a.toml", "a.toml", lambda: b"a = " + DEEP[:60_000], "TOML"),
    ("plan --config a.toml", "a.toml", lambda: b"[" + b"a." * 5000 + b"a]", "Unknown setting"),
    ("predict distilbert/distilgpt2 a", GPT2_CONFIG, config_with(vocab_size=10**12), "vocab_size"),
    ("predict distilbert/distilgpt2 a", GPT2_CONFIG, config_with(n_layer=10**9), "layers"),
]


@pytest.mark.slow
@pytest.mark.parametrize(("command", "name", "content", "message"), TOO_MUCH, ids=[each[1] for each in TOO_MUCH])
def test_too_much_is_refused_in_little_memory_and_time(command, name, content, message, inside):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2**30 * (4 if name == GPT2_CONFIG else 1),) * 2)  # JAX reserves more
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    Path(name).write_bytes(content())
    assert message in run_lmjax(*command.split(), status=2, preexec_fn=cap)[1]
