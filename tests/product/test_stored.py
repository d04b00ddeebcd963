"""What an earlier lmjax stored still opens. A folder under tests/stored is a format version, and never changes."""

import json
import re
import shutil
from pathlib import Path

import pytest

import lmjax
from lmjax.text.reading import read_documents
from tests.helpers import ROOT


@pytest.fixture(params=sorted(each.name for each in (ROOT / "tests" / "stored").iterdir()))
def expected(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests" / "stored" / request.param, tmp_path / "copy"))
    return json.loads(Path("expected.json").read_text())


def test_models_and_shards_give_what_they_gave(expected):
    for name, nats in expected["logprob"].items():
        assert lmjax.load(name).score(expected["sentence"]).logprob == pytest.approx(nats, abs=1e-3)
    assert lmjax.load("tuned").predict(expected["sentence"]).candidates[0].probability == pytest.approx(
        expected["tuned"], abs=1e-4
    )
    documents = read_documents("shards") + read_documents("shards", part="valid")
    assert sorted(documents) == sorted(read_documents("text.jsonl"))
    assert lmjax.report("run", samples=False)["run"].mean == pytest.approx(expected["valid_loss"])


def test_a_run_resumes(expected):
    shutil.rmtree("run/checkpoints/4")
    resumed = lmjax.train(out="run", quiet=True, **expected["train"])
    assert resumed.metrics()[-1]["valid_loss"] == pytest.approx(expected["valid_loss"], abs=1e-3)


@pytest.mark.parametrize(
    ("file", "opened"),
    [
        ("run/run.json", "run"),
        ("run/tokenizer.json", "run"),
        ("run/checkpoints/4/record/metadata", "run"),
        ("model.ngram", "model.ngram"),
        ("mixture.json", "mixture.json"),
        ("shards/manifest.json", "shards"),
    ],
)
def test_a_newer_version_is_refused(expected, file, opened):
    Path(file).write_bytes(re.sub(rb'"version": \d', b'"version": 9', Path(file).read_bytes(), count=1))
    with pytest.raises(lmjax.UserError, match=r"format version 9, newer than \d. Upgrade lmjax"):
        (read_documents if opened == "shards" else lmjax.load)(opened)
