import json
import math
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lmjax
from lmjax.evaluation.mixing import Cache, fit_weights
from lmjax.interface import UserError
from lmjax.text import word_table
from lmjax.text.demo import demo_text
from lmjax.text.words import WordTokenizer
from tests.helpers import run_lmjax

SPACES = "".join(chr(code) for code in range(0x3001) if chr(code).isspace())


@pytest.fixture(scope="module")
def other_text(tmp_path_factory):
    (path := tmp_path_factory.mktemp("other") / "other.txt").write_text(demo_text()[40_000:44_000], encoding="utf-8")
    return path


@given(st.lists(st.text(st.sampled_from("ab\n\n\n\xa1’\u200b中") | st.sampled_from(SPACES), max_size=20), max_size=6))
def test_the_compiled_splitter_is_python_s(texts):
    tokenizer = WordTokenizer.train(["a b ab 中 ’"], None)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(word_table, "PART_BYTES", 4)
        ids, lengths = tokenizer._table.encode([text.encode() for text in ["a", *texts]])
    expected = tokenizer.encode_each(["a", *texts])
    assert lengths.tolist() == list(map(len, expected)) and np.abs(ids).tolist() == np.concatenate(expected).tolist()


@pytest.mark.parametrize("tokenizer", ["word", "char"])
def test_blank_lines_and_line_ends_change_nothing(tmp_path, tokenizer):
    (tmp_path / "clean.txt").write_text("a b\nb a c\n")
    (tmp_path / "messy.txt").write_bytes(b"\xef\xbb\xbf \r\n\r\na b\r\n\t\r\nb a c")
    (tmp_path / "marked.txt").write_text("<s> a b </s>\n<s> </s>\n <s> b a c </s> \n")
    files = [tmp_path / "clean.txt", tmp_path / "messy.txt", tmp_path / "marked.txt"]
    models = [lmjax.train_ngram(file, tokenizer=tokenizer) for file in files]
    assert len({model.eval(file) for model in models for file in files}) == 1
    assert models[0].eval(files[0]).nll == pytest.approx(
        -sum(each.logprob for each in models[0].score(["a b\n", "<s> b a c </s>"]))
    )


def test_generation_goes_through_the_shared_loops(text_file):
    model = lmjax.train_ngram(text_file, order=3)
    assert (
        model.generate("value of", temperature=0, max_new_tokens=1)[0].text.strip()
        == model.predict("value of")[0].token
    )
    for made in model.generate(["", "the value of"], samples=2, seed=1, top_k=5) + model.generate("If", beams=3):
        whole, start = model.score(made.prompt + made.text.rstrip("\n")), model.score(made.prompt, end=False)
        assert made.text.endswith("\n") and made.logprob == pytest.approx(whole.logprob - start.logprob, abs=1e-4)


def test_the_commands_work_and_import_no_jax(text_file, other_text, tmp_path):
    def run(*arguments):
        script = "import sys; from lmjax.cli.main import main; main(); assert 'jax' not in sys.modules"
        done = subprocess.run([sys.executable, "-c", script, *map(str, arguments), "--json"], capture_output=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.splitlines()[0], parse_constant=pytest.fail)

    model, mle, mixture = tmp_path / "a.arpa.gz", tmp_path / "mle", tmp_path / "mix.json"
    assert run("ngram", "train", "--data", text_file, "--order", 3, "--out", model)["order"] == 3
    result = run("eval", model, "--data", other_text)
    assert result["perplexity_without_oov"] < result["perplexity"] and result["oov"] > 0
    run("ngram", "train", "--data", text_file, "--smoothing", "mle", "--out", mle)
    infinite = run("eval", mle, "--data", other_text)
    assert infinite["perplexity"] is None and "probability 0" in infinite["note"]
    assert run("score", mle, other_text)["logprob"] is None
    assert len(run("mix", model, mle, "--cache", 50, "--valid", other_text, "--out", mixture)["weights"]) == 3
    assert run("predict", mixture, "the")["candidates"][0]["probability"] > 0.01
    assert run("ngram", "convert", model, "--out", tmp_path / "b")["order"] == 3
    assert run("ngram", "counts", "--data", text_file, "--context", "of the")["continuations"][0]["count"] > 1
    rows = run("ngram", "compare", "--data", text_file, "--test", other_text, "--plot", tmp_path / "a.png")["rows"]
    assert rows[0]["perplexity"] == pytest.approx(result["perplexity"]) and (tmp_path / "a.png").stat().st_size > 1000


def test_mistakes_lose_nothing(text_file, other_text, tmp_path):
    before = other_text.read_bytes()
    assert "not an n-gram model" in run_lmjax("ngram", "train", "--data", text_file, "--out", other_text, status=2)[1]
    assert other_text.read_bytes() == before
    (tmp_path / "marked.txt").write_text("a <s> b")
    for call, message in [
        (lambda: lmjax.load(other_text), "not a model"),
        (lambda: lmjax.train_ngram(text_file, tmp_path / "a.ngram.gz"), "only ARPA is written packed"),
        (lambda: lmjax.train_ngram(text_file, order=0), "--order must"),
        (lambda: lmjax.train_ngram(text_file, smoothing="kneser"), "Did you mean kneser-ney"),
        (lambda: lmjax.train_ngram(text_file, prune=[0, 2, 1]), "--prune"),
        (lambda: lmjax.train_ngram(tmp_path / "marked.txt", tmp_path / "a.arpa"), "cannot hold <s>"),
        (lambda: lmjax.compare_ngrams(text_file, other_text, valid=other_text), "tuning on that"),
        (
            lambda: lmjax.mix([lmjax.train_ngram(text_file), lmjax.train_ngram(other_text)], weights=[1, 1]),
            "vocabularies",
        ),
    ]:
        with pytest.raises(UserError, match=message):
            call()


@given(st.lists(st.lists(st.integers(0, 3), max_size=30), min_size=1, max_size=3), st.integers(1, 9))
def test_the_cache_counts_only_the_past_of_its_own_document(documents, size):
    scores = Cache(size, 0, 4).log_probs([np.int32(each) for each in documents])
    for document, found in zip(documents, scores, strict=True):
        held = [[0, *document[:end]][-size:] for end in range(len(document))]
        assert np.exp(found) == pytest.approx([own.count(t) / len(own) for own, t in zip(held, document, strict=True)])


def test_em_recovers_the_weights_that_drew_the_tokens():
    random = np.random.default_rng(0)
    members, weights = random.dirichlet(np.full(30, 0.2), 3), [0.6, 0.3, 0.1]
    drawn = random.choice(30, 50_000, p=weights @ members)
    assert fit_weights(np.log(members[:, drawn])) == pytest.approx(weights, abs=0.01)


def test_a_gpt_an_ngram_and_a_cache_mix(model, text_file, other_text, tmp_path):
    ngram = lmjax.train_ngram(text_file, tmp_path / "a.ngram", order=3, smoothing="add-one", tokenizer=model.run.path)
    lmjax.mix([model, ngram], tmp_path / "mix.json", cache=40, weights=[5, 3, 2])
    mixture = lmjax.load(tmp_path / "mix.json")
    assert lmjax.mix([model, ngram], cache=40, valid=other_text).eval(other_text).nll < mixture.eval(other_text).nll
    prompt = "A prompt that is longer than the GPT's window of 32, so that it slides: the"
    each = [member.score(prompt, per_token=True).per_token[-3].logprob for member in mixture.members]
    assert mixture.score(prompt, per_token=True).per_token[-3].logprob == pytest.approx(
        math.log(mixture.weights @ np.exp(each))
    )
    (made,) = mixture.generate(prompt, temperature=0, max_new_tokens=40)
    assert made.text[0] == mixture.predict(prompt)[0].token
    rescored = mixture.score(prompt + made.text, end=False).logprob - mixture.score(prompt, end=False).logprob
    assert made.logprob == pytest.approx(rescored, abs=1e-3)


def test_one_vocabulary_in_another_order_mixes(text_file, other_text, tmp_path):
    first = lmjax.train_ngram(text_file, order=2)
    (tmp_path / "vocab.txt").write_text("\n".join(sorted(first.tokenizer.words)), encoding="utf-8")
    mixture = lmjax.mix([first, lmjax.train_ngram(text_file, order=2, vocab=tmp_path / "vocab.txt")], weights=[1, 3])
    assert mixture.eval(other_text).nll == pytest.approx(first.eval(other_text).nll)
    assert mixture.generate("of", seed=0)[0].text == first.generate("of", seed=0)[0].text
