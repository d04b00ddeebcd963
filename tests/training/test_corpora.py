import json

import pytest

import lmjax
from lmjax.config.schema import TrainConfig
from lmjax.data import raw_streams
from lmjax.data.boundaries import Boundaries
from lmjax.interface import UserError
from lmjax.runs.metrics import read_metrics
from lmjax.text import streaming
from lmjax.text.tokenizers import ByteTokenizer
from lmjax.training.corpora import TrainingText
from lmjax.training.driver import Driver
from tests.helpers import LMJAX, TINY, TINY_FLAGS, past, run_lmjax, start_until
from tests.web import pages, write_jsonl


@pytest.fixture(scope="module")
def corpora(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpora")
    for name, texts in [("lower", pages(150)), ("upper", [text.upper() for text in pages(60, seed=1)])]:
        lmjax.prepare(write_jsonl(folder / f"{name}.jsonl", texts), folder / name, tokenizer="byte", workers=1)
    return folder


def losses(run):
    return [row["loss"] for row in read_metrics(run)]


def test_a_mixture_of_shards_reports_each_corpus(corpora, tmp_path):
    model = lmjax.train([corpora / "lower", corpora / "upper"], tmp_path, mix=[9, 1], steps=40, **TINY)
    row = model.metrics()[-1]
    assert row["valid_loss/lower"] == pytest.approx(model.eval(corpora / "lower").loss, rel=1e-5)
    assert row["valid_loss"] == pytest.approx(0.9 * row["valid_loss/lower"] + 0.1 * row["valid_loss/upper"])
    assert row["valid_loss/lower"] < row["valid_loss/upper"] < 5


@pytest.mark.parametrize("kind", ["prepared", "remote", "raw", "hf"])
def test_resuming_twice_changes_nothing(corpora, tmp_path, server, monkeypatch, kind):
    monkeypatch.setattr(raw_streams, "FULL_WINDOW", 3000)
    monkeypatch.setattr(streaming, "LARGE_BYTES", 1000)
    server.folder = corpora
    for index in range(3):
        write_jsonl(tmp_path / "raw" / f"train-{index}.jsonl", pages(9, seed=index))
    paths = {"prepared": corpora / "lower", "remote": f"{server.url}/lower", "raw": tmp_path / "raw"}
    data, options = paths.get(kind, f"hf:{tmp_path / 'raw'}"), {"steps": 60, "eval_every": 20, "tokenizer": "byte"}
    model = lmjax.train(data, tmp_path / "whole", **options, **TINY)
    assert model.config.stream == (kind in ("raw", "hf")) and (model.config.shuffle == "blocks") == (kind == "remote")
    advance, stops = Driver.advance, [40, 20]

    def interrupted(self, state, count):
        if stops and int(state.step) > stops[-1]:
            stops.pop()
            raise KeyboardInterrupt
        return advance(self, state, min(count, 7))

    monkeypatch.setattr(Driver, "advance", interrupted)
    monkeypatch.setattr("lmjax.runs.checkpoints.CheckpointWriter.is_busy", lambda _: False)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            lmjax.train(data, tmp_path / "parts", **options, **TINY)
    lmjax.train(data, tmp_path / "parts", **options, **TINY)
    assert losses(tmp_path / "parts") == losses(tmp_path / "whole")


@pytest.mark.parametrize("kind", ["prepared", "raw", "in memory"])
def test_no_corpus_of_a_mixture_is_validated_on_what_another_trains_on(tmp_path, kind):
    texts, tokenizer = pages(300), ByteTokenizer()
    data = [write_jsonl(tmp_path / "all.jsonl", texts), write_jsonl(tmp_path / "part.jsonl", texts[3:150])]
    if kind == "prepared":
        for file, share in zip(data, (0.05, 0.4), strict=True):
            lmjax.prepare(file, file.with_suffix(""), tokenizer="byte", valid_share=share, workers=1)
        data = [file.with_suffix("") for file in data]
    text = TrainingText(TrainConfig(data=tuple(map(str, data)), mix=(1, 1), stream=kind == "raw"))
    stream, valid, _ = text.tokenized(tokenizer, Boundaries.of(tokenizer, text.kind), 8)
    trained = "".join(map(tokenizer.decode, stream.batch(0, 0, 200, 4096).targets))
    stream.close()
    assert all(each.documents for each in valid) and sum(page[:50] in trained for page in texts) > 200
    assert not any(tokenizer.decode(document[:50]) in trained for each in valid for document in each.documents)


@pytest.mark.slow
def test_two_hosts_stream_and_resume_only_as_two(corpora, tmp_path):
    def command(out):
        flags = ["--stream", "--tokenizer=byte", "--steps=400", "--eval-every=100", *TINY_FLAGS]
        return ["train", "--data", corpora / "lower.jsonl", "--out", out, *flags]

    launch, out = ["launch", "local", "--processes", "2", "--", *LMJAX], tmp_path / "parts"
    run_lmjax(*launch, *command(tmp_path / "whole"))
    with start_until([*LMJAX, *launch, *command(out)], past(out, 50)) as process:
        process.terminate()  # and its log is closed, which must not leave a host waiting
    (record,) = sorted(out.glob("checkpoints/*/record/metadata"))[-1:]
    assert len(json.loads(record.read_text())["cursors"]) == 2 and len(losses(out)) < 400
    assert "cannot resume on 1" in run_lmjax(*command(out), status=2)[1]
    run_lmjax(*launch, *command(out))
    assert losses(out) == losses(tmp_path / "whole")


def test_what_does_not_fit_is_refused_by_name(corpora, tmp_path, model):
    lower = corpora / "lower"
    lmjax.prepare(corpora / "upper.jsonl", tmp_path / "words", tokenizer="word", workers=1)
    for data, options, message in [
        (lower, {"tokenizer": "bpe"}, "lower have a byte tokenizer"),
        (lower, {"tokenizer": tmp_path / "words" / "tokenizer.json"}, "words/tokenizer.json does not match .*lower"),
        (lower, {"init": model.run.path}, f"{model.run.path} does not match .*lower"),
        ([lower, tmp_path / "words"], {}, "lower does not match .*words"),
        ([lower, corpora / "upper.jsonl"], {}, "both prepared shards and raw text"),
        (lower, {"mix": [1, 2]}, "2 weights for 1"),
        (lower, {"mix": [-1]}, "--mix must be"),
    ]:
        with pytest.raises(UserError, match=message):
            lmjax.train(data, tmp_path / "run", steps=1, **options, **TINY)
    with pytest.raises(UserError, match=r"does not match .*words"):
        model.eval(tmp_path / "words")
