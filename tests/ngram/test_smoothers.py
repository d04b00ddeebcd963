import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lmjax
from lmjax.ngram import counting, room, smoothers, trie
from lmjax.text.demo import demo_text
from tests.ngram.oracle import Textbook

SMOOTHERS = list(smoothers.SMOOTHERS)
LINES = st.lists(st.lists(st.sampled_from("aaabbcd"), min_size=1, max_size=8).map(" ".join), min_size=1, max_size=25)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    def save(lines, name="train.txt"):
        (path := folder / name).write_text("\n".join(lines), encoding="utf-8")
        return path

    folder = tmp_path_factory.mktemp("lines")
    return save


@pytest.mark.parametrize("name", [name for name in SMOOTHERS if name not in ("deleted", "good-turing")])
@settings(max_examples=20)
@given(LINES, st.integers(1, 4))
def test_probabilities_are_the_textbook_s(saved, name, lines, order):
    model = lmjax.train_ngram(saved(lines), order=order, smoothing=name)
    textbook = Textbook(lines, order, {"<unk>", "</s>", *" ".join(lines).split()})
    for line in (lines[0], "a b a z d c a a"):
        found = np.exp([each.logprob for each in model.score(line, per_token=True).per_token])
        np.testing.assert_allclose(found, textbook.sentence(name, model.details, line), rtol=1e-4)


@pytest.mark.parametrize("name", SMOOTHERS)
@settings(max_examples=25)
@given(LINES, st.integers(1, 5), st.sampled_from([1, 3]), st.booleans(), st.sampled_from(["word", "char"]))
def test_every_context_sums_to_one_and_no_word_gets_nothing(saved, name, lines, order, copies, prunes, tokenizer):
    prune = [0, 1, 2][:order] if prunes else ()
    model = lmjax.train_ngram(saved(lines * copies), order=order, smoothing=name, prune=prune, tokenizer=tokenizer)
    ids = model.tokenizer.encode(f"{lines[0]}\nd z d a b")
    scores = model.scorer.log_probs([ids])[0]
    for end, token in enumerate(ids):
        log_probs = model.next_log_probs(ids[:end])
        assert np.exp(log_probs).sum() == pytest.approx(1, abs=1e-5)
        assert log_probs[token] == pytest.approx(scores[end]) and (name == "mle" or np.isfinite(log_probs).all())


def test_the_estimated_counts_follow_their_definitions(saved):
    lines = [line for line in demo_text().split("\n") if line.split()][:3000]
    grams = [Textbook([line], 2, ()).counts for line in lines]
    bigrams = Counter(gram for each in grams for gram in each.elements() if len(gram) == 2)
    n = Counter(bigrams.values())
    model = lmjax.train_ngram(saved(lines), order=2, smoothing="good-turing")
    assert model.details["discounts"]["2"][:2] == pytest.approx([1 - 2 * n[2] / n[1], 2 - 3 * n[3] / n[2]])

    tokens = np.cumsum([len(line.split()) + 1 for line in lines])
    middle = np.searchsorted(tokens, (tokens[-1] + 1) // 2) + 1
    halves = [
        Counter(g for each in part for g in each.elements() if len(g) == 2) for part in (grams[:middle], grams[middle:])
    ]
    in_other = [other[gram] for own, other in (halves, halves[::-1]) for gram, count in own.items() if count == 1]
    model = lmjax.train_ngram(saved(lines), order=2, smoothing="deleted")
    assert model.details["discounts"]["2"][0] == pytest.approx(1 - np.mean(in_other))


def test_tuning_finds_the_best_for_the_held_out_text(saved, monkeypatch):
    lines = demo_text().split("\n")
    train, valid = saved(lines[:3000]), saved(lines[3000:3600], "valid.txt")
    for name, method in [("add-alpha", "best_alpha"), ("interpolation", "best_shares")]:
        tuned = lmjax.train_ngram(train, order=3, smoothing=name, valid=valid).eval(valid).nll
        best = getattr(lmjax.ngram.tuning.HeldOutCounts, method)
        for factor in [0.9, 1.1] if name == "add-alpha" else [*(1 + 0.05 * np.eye(3)), *(1 - 0.05 * np.eye(3))]:
            with monkeypatch.context() as patch:
                patch.setattr(f"lmjax.ngram.tuning.HeldOutCounts.{method}", lambda x, f=factor, b=best: b(x) * f)
                assert lmjax.train_ngram(train, order=3, smoothing=name, valid=valid).eval(valid).nll > tuned


@given(LINES, st.integers(1, 6))
def test_counts_are_a_counter_s(saved, lines, order):
    counts = Textbook(lines * 9, order, ()).counts + Textbook(["e"], order, ()).counts
    found = lmjax.count_ngrams(saved([*lines * 9, "e"]), order=order, context=" ".join(["<s>", "a"][: order - 1]))
    for each in found.orders:
        own = [count for gram, count in counts.items() if len(gram) == each.order]
        assert (each.total, each.unique, each.singletons) == (sum(own), len(own), own.count(1))
    following = {gram[-1]: count for gram, count in counts.items() if gram[:-1] == ("<s>", "a")[: order - 1]}
    assert {each.token: each.count for each in found.continuations} == following


def test_the_result_does_not_depend_on_how_work_is_split(saved, monkeypatch):
    path = saved(demo_text().split("\n")[:4000])
    whole = lmjax.train_ngram(path, order=4).eval(path).nll
    monkeypatch.setattr(trie, "TOKENS_A_TASK", 101)
    monkeypatch.setattr(counting, "cpu_cores", lambda: 13)
    monkeypatch.setattr("lmjax.ngram.estimation.CONTEXTS_A_TASK", 37)
    monkeypatch.setattr("lmjax.text.word_table.PART_BYTES", 1000)
    assert lmjax.train_ngram(path, order=4).eval(path).nll == whole


def test_small_data_falls_back_and_says_so(saved, caplog):
    assert lmjax.train_ngram(saved(["a b c"]), order=2).details["fallback_orders"] == [1, 2]
    assert "too few rare n-grams of order 1, 2" in caplog.text


def test_vocabularies(saved):
    path = saved(["a a a b b c <unk>"])
    for options, words in [
        ({"min_count": 2}, ["a", "b"]),
        ({"vocab_size": 3}, ["a"]),
        ({"vocab": saved(["<s>", "z 7", "", "b", "</s>", "b"], "vocab.txt")}, ["z", "b"]),
    ]:
        model = lmjax.train_ngram(path, **options)
        assert model.tokenizer.words == words and model.eval(saved(["<unk> c"], "test.txt")).oov == 1


def test_a_corpus_that_cannot_fit_is_refused_from_its_first_block(saved, monkeypatch):
    monkeypatch.setattr(room, "free_memory", lambda: 5e6)
    monkeypatch.setattr("lmjax.ngram.text.BLOCK_CHARACTERS", 1000)
    path = saved(["one two three four"] * 100_000)
    path.write_bytes(path.read_bytes() + b"\xff would be an error if reached")
    with pytest.raises(lmjax.UserError, match=r"GB of memory.*--order"):
        lmjax.train_ngram(path)


def test_penn_treebank(real_data):
    folder = real_data / "ptb"
    rows = lmjax.compare_ngrams(
        folder / "ptb.train.txt.gz", folder / "ptb.test.txt", order=[2, 3, 5], smoothing="kneser-ney"
    )
    assert [round(row.perplexity, 2) for row in rows] == [185.70, 148.28, 141.19]
    assert (rows[0].tokens, rows[0].oov) == (82_430, 0)


def test_the_billion_word_sample(real_data):
    test, *train = sorted((real_data / "lm1b-heldout").iterdir())
    model = lmjax.train_ngram(train)
    result = model.eval(test)
    # KenLM lists <s> and </s> apart.
    assert model.details["ngrams"] == [189_486 - 1, 1_993_182, 4_822_158, 6_371_060, 6_724_914]
    assert (result.tokens, result.oov) == (159_658, 1974)
    assert (round(result.perplexity, 2), round(result.perplexity_without_oov, 2)) == (246.68, 215.79)


def test_maximum_likelihood_is_infinite_on_new_text(saved):
    result = lmjax.train_ngram(saved(["a b"]), order=2, smoothing="mle").eval(saved(["a a b"], "test.txt"))
    assert (result.perplexity, result.impossible) == (math.inf, 1)
