import csv
import dataclasses
import html.parser
import io
import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from scipy import stats

import lmjax
from lmjax.study.comparison import Difference
from tests.helpers import TINY, run_lmjax

NASTY = "=cmd|'<script>alert(1) $x^2$ `a` _b_ ![i](u) & 100% {a} \x1b[2J"


@pytest.fixture(scope="module")
def runs(text_file, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for name, rate in (("slow", 0.005), ("fast", 0.02)):
        for seed in range(3):
            settings = TINY | {"optimizer": TINY["optimizer"] | {"learning_rate": rate}}
            lmjax.train(text_file, folder / f"{name}{seed}", steps=20, eval_every=10, seed=seed, **settings)
    return folder


def valid_losses(runs, name):
    return [lmjax.load(runs / f"{name}{seed}").checkpoint.valid_loss for seed in range(3)]


def test_runs_are_grouped_by_recipe_and_paired_by_seed(runs):
    order = ["slow2", "fast0", "slow0", "fast1", "fast2", "slow1", "slow1"]
    slow, fast = json.loads(run_lmjax("report", *(runs / each for each in order), "--json", "--no-samples")[0])[
        "variants"
    ]
    expected = stats.ttest_rel(valid_losses(runs, "fast"), valid_losses(runs, "slow")).confidence_interval()
    assert [fast["difference"][key] for key in ("low", "high", "n")] == pytest.approx([*expected, 3])
    assert [slow["mean"], slow["deviation"]] == pytest.approx(
        [np.mean(found := valid_losses(runs, "slow")), np.std(found, ddof=1)]
    )
    assert (slow["settings"], slow["difference"]) == ({"optimizer.learning_rate": "0.005"}, None)
    assert slow["parameters"] == lmjax.load(runs / "slow0").parameters and slow["tokens"] == 20 * 8 * 32


@given(st.integers(2, 40), st.integers(0, 1000))
def test_intervals_agree_with_scipy(count, seed):
    first, second = np.random.default_rng(seed).normal(2, 0.1, (2, count))
    found = Difference.paired("", (first - second).tolist())
    assert [found.low, found.high] == pytest.approx(list(stats.ttest_rel(first, second).confidence_interval()))


def test_a_run_trained_again_differs_by_exactly_zero(runs, text_file, tmp_path):
    settings = TINY | {"optimizer": TINY["optimizer"] | {"learning_rate": 0.02}}
    lmjax.train(text_file, tmp_path, steps=20, eval_every=10, **settings)
    _, again = lmjax.report([runs / "fast0", tmp_path], samples=False).results
    assert dataclasses.astuple(again.difference) == ("fast0", 0, None, None, 1) and not again.settings


def test_other_tokenizers_go_by_bits_a_byte_and_other_text_is_refused(runs, text_file, tmp_path):
    bpe = lmjax.train(text_file, tmp_path / "bpe", tokenizer="bpe", vocab_size=400, steps=20, **TINY)
    lmjax.train(text_file, tmp_path / "word", tokenizer="word", steps=20, **TINY)
    report = lmjax.report([runs / "fast0", tmp_path], samples=False)
    assert report.unit == "bits a byte" and report["bpe"].difference
    assert report["bpe"].mean == pytest.approx(bpe.eval(text_file, holdout="spread").bits_per_byte)
    assert report["word"].oov and not report["word"].difference and "unknown words" in str(report)

    tail = lmjax.train(text_file, tmp_path / "tail", holdout="tail", steps=20, **TINY)
    with pytest.raises(lmjax.UserError, match="fast0 and tail were validated on different text"):
        lmjax.report([runs / "fast0", tmp_path / "tail"])
    (test := tmp_path / "test.txt").write_text("Text that no run has seen.\n")
    report = lmjax.report([runs / "fast0", tmp_path / "tail"], data=test, samples=False)
    assert report["tail"].mean == tail.eval(test).loss


class Page(html.parser.HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.links, self.texts = set(), [], []
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data.strip())


def test_names_and_samples_stay_text_in_every_format(runs, tmp_path):
    shutil.copytree(runs / "fast0", tmp_path / NASTY)
    report = lmjax.report([tmp_path / NASTY, runs / "slow0"], out := tmp_path / "out", prompt=f"```\n{NASTY}\\input")
    files, name = {each.name: each.read_bytes() for each in out.iterdir()}, NASTY.replace("\x1b", "\\x1b")
    assert (
        files.pop("curves.png").startswith(b"\x89PNG") and "\x1b" not in f"{report}{b''.join(files.values()).decode()}"
    )

    page, markdown = (
        Page(files["report.html"].decode()),
        Page(MarkdownIt().enable("table").render(files["report.md"].decode())),
    )
    for each in (page, markdown):
        assert name in each.texts and not each.tags & {"script", "em", "a"}
        assert sum(text.startswith(f"```\n{name}") for text in each.texts) == 2
    assert [link[:15] for link in page.links] == ["data:image/png;"] and markdown.links == ["curves.png"]
    for table in ("report.csv", "curves.csv"):
        assert list(csv.reader(io.StringIO(files[table].decode())))[1][0] == f"'{name}"
    assert "\\input" not in (latex := files["report.tex"].decode()) and r"\$x\textasciicircum{}2\$" in latex
