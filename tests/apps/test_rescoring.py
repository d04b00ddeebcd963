import json

import jiwer
import numpy as np
import pytest
import sacrebleu

import lmjax
from lmjax.apps.nbest import read_lists
from lmjax.text.demo import demo_text
from lmjax.text.records import Reading
from lmjax.wordvectors.corpus import plain_words
from tests.helpers import run_lmjax

SENTENCES = [words for line in demo_text()[:40_000].split("\n") if len(words := plain_words(line)) > 7]


@pytest.fixture(scope="module")
def ngram(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ngram")
    (folder / "text.txt").write_text("\n".join(map(" ".join, SENTENCES)), encoding="utf-8")
    return lmjax.train_ngram(folder / "text.txt", folder / "model.bin", order=3)


def lists(sentences, seed):
    """Each has its reference, which the first pass often ranks below a version with a word changed or lost."""
    random = np.random.default_rng(seed)
    for number, words in enumerate(sentences):
        at = random.integers(len(words))
        versions = [words, words[:at] + words[at + 1 :], [*words[:at], "of", *words[at:]], [*words[1:], "zzz"]][
            : 2 + number % 3
        ]
        hypotheses = [{"text": " ".join(each).upper(), "score": -random.random()} for each in versions]
        yield {"id": f"u{seed}-{number}", "hypotheses": hypotheses, "reference": " ".join(words).upper()}


def test_tuning_closes_the_gap_and_the_figures_are_those_of_jiwer_and_sacrebleu(ngram):
    data, tune = list(lists(SENTENCES[:60], 0)), list(lists(SENTENCES[60:120], 1))
    references = [each["reference"] for each in data]
    first_pass = [max(each["hypotheses"], key=lambda one: one["score"])["text"] for each in data]
    found = lmjax.rescore(ngram, data, tune=tune)
    assert found.form == "lower" and found.wer_oracle == 0 and found.wer < found.wer_before / 4
    assert found.wer_before == pytest.approx(jiwer.wer(references, first_pass))
    assert found.wer == pytest.approx(jiwer.wer(references, [each["text"] for each in found.best]))
    found = lmjax.rescore(ngram, data, tune=tune, metric="bleu")
    assert found.bleu_before == pytest.approx(sacrebleu.corpus_bleu(first_pass, [references]).score)
    assert found.chrf_before == pytest.approx(sacrebleu.corpus_chrf(first_pass, [references]).score)
    assert found.bleu_before < found.bleu <= found.bleu_oracle


def test_espnets_folders_read_like_json_lines(ngram, tmp_path):
    data = list(lists(SENTENCES[:9], 0))
    data[0]["hypotheses"][1]["text"] = ""
    (tmp_path / "a.jsonl").write_text("\ufeff" + "\r\n".join(map(json.dumps, data)), encoding="utf-8")
    for number, each in enumerate(data):
        for rank, one in enumerate(each["hypotheses"], start=1):
            (folder := tmp_path / "dev" / f"output.{number % 2}" / f"{rank}best_recog").mkdir(
                parents=True, exist_ok=True
            )
            for name, line in (("text", one["text"]), ("score", f"tensor({one['score']}, device='cuda:0')")):
                print(each["id"], line, file=(folder / name).open("a"), flush=True)
    (tmp_path / "dev" / "ref.txt").write_text("".join(f"{each['id']} {each['reference']}\n" for each in data))
    assert read_lists(str(tmp_path / "dev"), Reading()) == read_lists(str(tmp_path / "a.jsonl"), Reading())
    out, err = run_lmjax("rescore", ngram.name, "--data", tmp_path / "dev", "--json", "--out", tmp_path / "best.jsonl")
    assert json.loads(out).keys() >= {"wer_before", "wer", "wer_oracle"} and "1 hypotheses of --data are empty" in err
    assert len((tmp_path / "best.jsonl").read_text().splitlines()) == 9
    with pytest.raises(lmjax.UserError, match="exists and is not an earlier result"):
        lmjax.rescore(ngram, tmp_path / "a.jsonl", tmp_path / "a.jsonl")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"id": 1, "hypotheses": [', "line 2 is not a JSON object"),
        ('{"id": 1, "hypotheses": []}', "line 2: it needs hypotheses"),
        ('{"hypotheses": [{"text": "a", "score": NaN}]}', "line 2: a score is nan"),
        ('{"hypotheses": [{"score": 1}]}', "line 2: a hypothesis is not a text"),
        (
            '{"id": "x", "hypotheses": [{"text": "a", "score": 1}]}',
            "1 of the 2 lists of --data, as x, lack a reference",
        ),
    ],
)
def test_a_malformed_line_is_named(ngram, tmp_path, line, message):
    (tmp_path / "a.jsonl").write_text(json.dumps(next(lists(SENTENCES, 0))) + "\n" + line)
    with pytest.raises(lmjax.UserError, match=message):
        lmjax.rescore(ngram, tmp_path / "a.jsonl")


def test_the_real_lists_have_their_known_rates(ngram, real_data):
    found = lmjax.rescore(ngram, real_data / "asr-nbest", weight=0, length_bonus=0)
    assert (len(found.best), round(found.wer, 4), round(found.wer_oracle, 4)) == (2864, 0.1676, 0.1302)
