import json
import re
import resource
import shutil
import sys

import numpy as np
import pytest

import lmjax
from lmjax.corpus import pipeline, stages
from lmjax.interface import UserError
from lmjax.text.reading import read_documents
from lmjax.text.shards import Prepared
from tests.helpers import run_lmjax, snapshot, start_until
from tests.web import pages, write_jsonl

C4 = {"clean": "c4", "language": "any", "quiet": True}
SMALL_CHUNKS = (
    "import sys, lmjax; from lmjax.corpus import pipeline, stages;"
    "stages.CHUNK_CHARACTERS = pipeline.GROUP_BYTES = 9000;"
    "lmjax.prepare(sys.argv[1], sys.argv[2], clean='c4', language='any', vocab_size=400, workers=1)"
)


def texts_of(folder):
    return read_documents(folder) + read_documents(folder, part="valid")


def contents(folder):
    return {path.name: content for path, content in snapshot(folder).items()}


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(stages, "CHUNK_CHARACTERS", 9000)
    monkeypatch.setattr(pipeline, "GROUP_BYTES", 9000)


@pytest.mark.parametrize("tokenizer", ["bpe", "char", "word"])
def test_shards_hold_every_document_once(tmp_path, small_chunks, tokenizer):
    texts = [*pages(99), "Příliš </s> 中文\nkůň"]
    manifest = lmjax.prepare(write_jsonl(tmp_path / "a.jsonl", texts), tmp_path / "out", tokenizer=tokenizer, workers=1)
    if tokenizer == "word":
        known = set(lmjax.load_tokenizer(tmp_path / "out").words)
        texts = [re.sub(r"\S+", lambda word: word[0] if word[0] in known else "<unk>", text) for text in texts]
        assert "<unk>" in "".join(read_documents(tmp_path / "out"))
    assert sorted(map(str.strip, texts_of(tmp_path / "out"))) == sorted(texts)
    shards = manifest["train"]["shards"] + manifest["valid"]["shards"]
    arrays = [np.memmap(tmp_path / "out" / s["file"], manifest["dtype"], "r", shape=s["tokens"]) for s in shards]
    assert sum(map(len, arrays)) == manifest["tokens"] and len(shards) > 5
    assert sum((each == 65_535).sum() for each in arrays) == manifest["documents"] == 100
    assert 3 <= manifest["valid"]["documents"] <= 20 and not (tmp_path / "out" / "unfinished").exists()


def test_ids_past_sixteen_bits_do_not_wrap(tmp_path):
    texts = [
        " ".join(f"w{each // 2}" for each in range(first, first + 1000)) + "\n" for first in range(0, 140_000, 1000)
    ]
    options = {"tokenizer": "word", "vocab_size": 80_000, "valid_share": 0, "workers": 1}
    assert lmjax.prepare(write_jsonl(tmp_path / "a.jsonl", texts), tmp_path / "out", **options)["dtype"] == "<u4"
    assert read_documents(tmp_path / "out") == texts


def test_each_rule_drops_what_it_should_and_says_so(tmp_path, small_chunks):
    good, (long, own, rest, tested) = pages(60), pages(4, seed=1, sentences=40)
    lines = long.split("\n")
    planted = [
        long,
        good[0],
        long.upper().replace(".", "!", 1),
        "\n".join([own, *lines[2:4]]),
        "\n".join([*lines[5:8], "Only this sentence is new."]),
        rest + "\nThis has a Bad Word.",
        tested,
        "Menu",
    ]
    (tmp_path / "bad.txt").write_text("bad word\r\n\r\n", encoding="utf-8-sig")
    (tmp_path / "test.txt").write_text(tested[100:400])
    data, lists = write_jsonl(tmp_path / "a.jsonl", good + planted), {"block_list": tmp_path / "bad.txt"}
    manifest = lmjax.prepare(data, tmp_path / "out", exclude=tmp_path / "test.txt", workers=1, **lists, **C4)
    assert sorted(texts_of(tmp_path / "out")) == sorted([*good, long, own])
    rules = "exact duplicate", "near duplicate", "mostly repeated spans", "block list", "evaluation overlap"
    assert manifest["dropped"]["documents"] == dict.fromkeys([*rules, "too few sentences"], 1)
    assert manifest["dropped"]["sentences"] == {"repeated span": 10} and manifest["documents_read"] == 68


def test_evaluation_sets_count_by_line_and_by_every_field(tmp_path):
    texts = pages(6)
    first, second, third = (text.split(". ")[0] for text in texts[:3])
    (tmp_path / "lines.txt").write_text(f"Something else\n{first}\nand more\n")
    (tmp_path / "pairs.tsv").write_text(f"one\ttwo\n{second}\t{third}\n")
    options = {"exclude": [tmp_path / "lines.txt", tmp_path / "pairs.tsv"], "text_field": "text,one,two", "workers": 1}
    lmjax.prepare(write_jsonl(tmp_path / "a.jsonl", texts), tmp_path / "out", **options)
    assert sorted(texts_of(tmp_path / "out")) == sorted(texts[3:])


def test_another_url_is_other_data(tmp_path, server):
    for year in ("a", "b"):
        write_jsonl(tmp_path / year / "train.jsonl", pages(9))
    lmjax.prepare(f"{server.url}/a/train.jsonl", tmp_path / "out", workers=1)
    with pytest.raises(UserError, match="other --data"):
        lmjax.prepare(f"{server.url}/b/train.jsonl", tmp_path / "out", workers=1)


def test_language_identification_on_real_text(tmp_path, real_data):
    data = [real_data / "czech" / "rur.txt", real_data / "rur" / "59112-0.txt"]
    for code, word in [("en", " the "), ("cs", " jsem ")]:
        manifest = lmjax.prepare(data, tmp_path / code, language=code, tokenizer="byte", workers=1)
        assert all(word in text for text in texts_of(tmp_path / code))
        assert manifest["dropped"]["documents"]["other language"] >= 2


def test_any_number_of_workers_and_a_cluster_write_the_same_bytes(tmp_path):
    from distributed import LocalCluster

    texts = pages(1500, sentences=14)
    # One file of several chunks, and some small ones.
    write_jsonl(tmp_path / "data" / "huge.jsonl", [text + "\n" + "menu " * 1200 for text in texts])
    for index in range(3):
        write_jsonl(tmp_path / "data" / f"small-{index}.jsonl", texts[index::50] + pages(5, index + 1))
    data, options = tmp_path / "data", {"vocab_size": 400, **C4}
    assert lmjax.prepare(data, tmp_path / "1", workers=1, **options)["documents"] == 1515
    lmjax.prepare(data, tmp_path / "3", workers=3, **options)
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster:
        lmjax.prepare(data, tmp_path / "dask", scheduler=cluster.scheduler_address, **options)
        with pytest.raises(UserError, match="fields are text"):
            lmjax.prepare(data, tmp_path / "wrong", scheduler=cluster.scheduler_address, text_field="body")
    assert contents(tmp_path / "1") == contents(tmp_path / "3") == contents(tmp_path / "dask")


def test_a_job_killed_in_each_stage_goes_on_to_the_same_bytes(tmp_path, small_chunks):
    texts = pages(2000)
    data, out = write_jsonl(tmp_path / "a.jsonl", texts + texts[::7]), tmp_path / "out"
    lmjax.prepare(data, tmp_path / "whole", vocab_size=400, workers=1, **C4)
    for mark in ("clean-0.9", "distinct-0.3", "final-0.3", "shard-2"):
        done = out / "unfinished" / f"{mark}.done"
        with start_until([sys.executable, "-c", SMALL_CHUNKS, data, out], done.exists) as process:
            process.kill()
        with pytest.raises(UserError, match="unfinished"):
            read_documents(out)
    with pytest.raises(UserError, match="other --vocab-size"):
        lmjax.prepare(data, out, vocab_size=500, workers=1, **C4)
    written = (out / "train-00001.tokens").stat().st_mtime_ns
    lmjax.prepare(data, out, vocab_size=400, workers=1, **C4)
    assert contents(out) == contents(tmp_path / "whole") and (out / "train-00001.tokens").stat().st_mtime_ns == written


def test_the_command_keeps_what_is_there(tmp_path):
    data, out = write_jsonl(tmp_path / "a.jsonl", pages(300)), tmp_path / "out"
    command = ["prepare", "--data", data, "--out", out, "--tokenizer", "byte", "--workers", 1]

    def full_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    assert "Cannot write" in run_lmjax(*command, status=2, preexec_fn=full_disk)[1]
    assert "fields are text" in run_lmjax(*command, "--text-field", "body", status=2)[1]
    assert json.loads(run_lmjax(*command, "--json")[0])["documents"] == 300
    before = snapshot(out)
    assert "already prepared" in run_lmjax(*command)[1]
    assert "other --dedup" in run_lmjax(*command, "--dedup", "exact", status=2)[1]
    data.write_text(data.read_text().replace("a", "b"))
    assert "other --data" in run_lmjax(*command, status=2)[1]
    assert "not from lmjax prepare" in run_lmjax("prepare", "--data", data, "--out", tmp_path, status=2)[1]
    assert snapshot(out) == before


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("name", "harm"),
    [
        ("train-00000.tokens", flip_a_bit),
        ("train-00000.tokens", lambda path: path.write_bytes(path.read_bytes()[:-2])),
        ("train-00000.tokens", lambda path: path.unlink()),
        ("train-00000.tokens", lambda path: shutil.copy(path.parent.parent / "twin" / path.name, path)),
        ("tokenizer.json", lambda path: lmjax.train_tokenizer(__file__, "word").save(path)),
        ("manifest.json", lambda path: path.write_bytes(path.read_bytes()[:200])),
        ("manifest.json", lambda path: path.write_text(path.read_text().replace('"train-', '"../train-'))),
    ],
)
def test_damage_is_refused_by_name(tmp_path, name, harm):
    for folder, texts in [("out", pages(50)), ("twin", pages(50)[::-1])]:
        lmjax.prepare(write_jsonl(tmp_path / "a.jsonl", texts), tmp_path / folder, tokenizer="byte", workers=1)
    harm(tmp_path / "out" / name)
    with pytest.raises(UserError, match=name):
        list(Prepared.open(str(tmp_path / "out")).encoded("train"))
