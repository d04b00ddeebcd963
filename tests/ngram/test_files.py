import gzip
import math
import unicodedata

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lmjax
from lmjax.interface import UserError
from lmjax.text.demo import demo_text
from tests.ngram.test_smoothers import SMOOTHERS

ARPA = """\\data\\
ngram 1=5
ngram 2=4
ngram 3=2

\\1-grams:
-99\t<s>\t-0.5
-0.7\t</s>
-1.5\t<unk>
-0.6\tkůň\t-0.25
-0.8\t7

\\2-grams:
-0.3\t<s> kůň\t-0.125
-0.4\tkůň 7
-0.2\t7 </s>
-0.9\t</s> <s>

\\3-grams:
-0.1\t<s> kůň 7
-0.05\t7 7 kůň

\\end\\
"""
SENTENCES = ["kůň 7", "7 7 kůň kůň new"]
LOG10 = [-0.3 - 0.1 - 0.2, (-0.5 - 0.8) - 0.8 - 0.05 + (-0.25 - 0.6) + (-0.25 - 1.5) - 0.7]


def table(path):
    """Each n-gram's two weights, by a reader that shares nothing with lmjax's."""
    text, entries, order = (gzip.open if path.suffix == ".gz" else open)(path, "rt").read(), {}, 0
    for fields in map(str.split, text[text.rindex("\\data\\\n") :].split("\n")):
        if len(fields) == 1 and fields[0].endswith("-grams:"):
            order = int(fields[0][1])
        elif order and len(fields) > order:
            entries[tuple(fields[1 : order + 1])] = float(fields[0]), float([*fields, 0][order + 1])
    return entries


def backed_off(entries, gram):
    return entries[gram][0] if gram in entries else entries.get(gram[:-1], (0, 0))[1] + backed_off(entries, gram[1:])


@pytest.mark.parametrize(
    "text",
    [
        ARPA,
        ARPA.replace("\t", "  ").replace("\n", " \r\n"),
        "\ufeffMade by hand, in the \\data\\ format\n\n" + ARPA.replace("=", "=   ").rstrip(),
        unicodedata.normalize("NFD", ARPA).replace("<unk>", "<UNK>").replace("-0.05", "-5E-2").replace("-0.7", "-.7"),
    ],
    ids=["plain", "spaces", "preamble", "spellings"],
)
def test_arpa_as_toolkits_write_it(tmp_path, text):
    (tmp_path / "a.lm").write_bytes(text.encode())
    lmjax.load(tmp_path / "a.lm").save(tmp_path / "b.ARPA.gz")
    for name in ("a.lm", "b.ARPA.gz"):
        assert [each.logprob / math.log(10) for each in lmjax.load(tmp_path / name).score(SENTENCES)] == pytest.approx(
            LOG10
        )


@pytest.mark.parametrize("seed", range(5))
def test_shuffled_entries_with_gaps_among_their_contexts_score_as_they_say(tmp_path, monkeypatch, seed):
    monkeypatch.setattr("lmjax.ngram.arpa_reading.BLOCK", 100)
    random, words, path = np.random.default_rng(seed), list("abc"), tmp_path / "a.arpa"
    drawn = [{tuple(random.choice(words, order)) for _ in range(order**2)} for order in range(2, 6)]
    orders = [[(each,) for each in (*words, "</s>")], *(random.permutation(sorted(each)) for each in drawn)]
    lines = ["\\data\\", *(f"ngram {order}={len(each)}" for order, each in enumerate(orders, start=1))]
    for order, grams in enumerate(orders, start=1):
        lines.append(f"\\{order}-grams:")
        lines += [f"{-random.random()} {' '.join(gram)} {-random.random() * (order < 5)}" for gram in grams]
    path.write_text("\n".join([*lines, "\\end\\"]))
    text, entries = tuple(random.choice(words, 500)), table(path)
    found = lmjax.load(path).score(" ".join(text), end=False, per_token=True).per_token
    expected = [backed_off(entries, text[max(0, at - 4) : at + 1]) * math.log(10) for at in range(len(text))]
    assert [each.logprob for each in found] == pytest.approx(expected, abs=1e-5)


def test_no_probability_survives_writing(tmp_path):
    (tmp_path / "a.arpa").write_text(ARPA.replace("-0.2\t", "-inf\t").replace("-0.125", "-9e20"), encoding="utf-8")
    lmjax.load(tmp_path / "a.arpa").save(tmp_path / "a.arpa")
    assert all(each.logprob < -1e5 for each in lmjax.load(tmp_path / "a.arpa").score(["7", "kůň kůň"]))


@pytest.mark.parametrize(("text", "options"), [("a a <unk>", {"order": 1}), ("a a b", {"order": 2, "min_count": 2})])
def test_arpa_keeps_whether_unk_is_a_word(tmp_path, text, options):
    (tmp_path / "train.txt").write_text(text)
    (tmp_path / "test.txt").write_text("a <unk> c")
    model = lmjax.train_ngram(tmp_path / "train.txt", tmp_path / "a.lm.gz", **options)
    assert lmjax.load(tmp_path / "a.lm.gz").eval(tmp_path / "test.txt").oov == model.eval(tmp_path / "test.txt").oov


def test_unigrams_alone(tmp_path):
    (tmp_path / "a.arpa").write_text("\\data\\\nngram 1=2\n\\1-grams:\n-0.5 a\n-0.25 </s>\n\\end\\\n")
    assert lmjax.load(tmp_path / "a.arpa").score("a a").logprob == pytest.approx(-1.25 * math.log(10))


def test_a_file_cut_anywhere_fails_with_its_line(tmp_path):
    for size in range(7, len(ARPA) - 1):
        (tmp_path / "a.arpa").write_text(ARPA[:size], encoding="utf-8")
        lines = {len(ARPA[:size].splitlines()), len(ARPA[:size].rstrip().splitlines())}
        with pytest.raises(UserError, match=f"a.arpa, line ({'|'.join(map(str, lines))}):"):
            lmjax.load(tmp_path / "a.arpa")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("-0.4\t", "-0,4\t", "line 15: .*not a number"),
        ("-0.4\t", "0.4\t", "line 15: .*above 1"),
        ("\tkůň 7\n", "\tkůň 8\n", "line 15: .*not among the unigrams"),
        ("\tkůň 7\n", "\t7 </s>\n", "'7 </s>' twice"),
        ("2=4", "2=999999999999", "line 19: there are 4 2-grams"),
        ("\\data\\", "data", "not a model"),
    ],
)
def test_faults_are_named(tmp_path, old, new, message):
    (tmp_path / "a.arpa").write_text(ARPA.replace(old, new), encoding="utf-8")
    with pytest.raises(UserError, match=message):
        lmjax.load(tmp_path / "a.arpa")


@settings(max_examples=200)
@given(st.sampled_from(["a.arpa", "a.ngram"]), st.floats(0, 0.999), st.integers(0, 9), st.binary(max_size=3))
def test_a_damaged_file_loads_or_gives_a_message(tmp_path_factory, name, where, removed, inserted):
    folder = tmp_path_factory.mktemp("fuzz")
    (folder / "a.arpa").write_text(ARPA, encoding="utf-8")
    lmjax.load(folder / "a.arpa").save(folder / "a.ngram")
    content = (folder / name).read_bytes()
    at = int(where * len(content))
    (folder / "damaged").write_bytes(content[:at] + inserted + content[at + removed :])
    try:
        assert not math.isnan(lmjax.load(folder / "damaged").score("7 7 kůň").logprob)
    except UserError as error:
        assert "damaged" in str(error)


@pytest.mark.parametrize(
    ("name", "tokenizer"), [*((name, "word") for name in SMOOTHERS), ("katz", "char"), ("kneser-ney", "bpe")]
)
def test_saving_keeps_the_scores(tmp_path, text_file, name, tokenizer):
    model = lmjax.train_ngram(
        text_file, tmp_path / "a.ngram", order=3, smoothing=name, tokenizer=tokenizer, prune=[0, 0, 1]
    )
    lines = [*demo_text()[29_000:32_000].split("\n"), "▁ \t<s> 中"]
    assert lmjax.load(tmp_path / "a.ngram").score(lines) == model.score(lines)
    if name == "mle":
        with pytest.raises(UserError, match="ARPA cannot express"):
            model.save(tmp_path / "a.arpa")
        return
    model.save(tmp_path / "a.arpa")
    found, expected = ([each.logprob for each in m.score(lines)] for m in (lmjax.load(tmp_path / "a.arpa"), model))
    np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_every_real_arpa_file_scores_as_its_entries_say(real_data):
    files = [path for path in (real_data / "arpa").rglob("*.*") if path.suffix != ".txt"]
    for path in files:
        model, entries = lmjax.load(path), table(path)
        longest = [word for gram in entries if len(gram) > 1 for word in gram if word[0] != "<"]
        words = ("<s>", *longest[-300:], *longest[:100], "</s>")
        expected = [backed_off(entries, words[max(0, end - model.order) : end]) for end in range(2, len(words) + 1)]
        found = [each.logprob / math.log(10) for each in model.score(" ".join(words[1:-1]), per_token=True).per_token]
        assert found == pytest.approx(expected, abs=1e-5)
    assert len(files) == 8
    result = lmjax.load(real_data / "arpa/srilm/big_test.arpa").eval(real_data / "arpa/srilm/test_perplex.txt")
    assert (round(result.perplexity_without_oov, 3), result.oov, result.tokens) == (58.025, 890, 2407)


@pytest.mark.parametrize(
    ("name", "order"), [("tiny_test_bigram", 2), ("tiny_test_trigram", 3), ("tiny_test_fivegram", 5), ("big_test", 5)]
)
def test_original_kneser_ney_is_srilm_s(real_data, tmp_path, name, order):
    text = real_data / "arpa" / "srilm" / f"{name}.txt"
    lmjax.train_ngram(text, tmp_path / "a.arpa", order=order, smoothing="original-kneser-ney", closed=True)
    ours, theirs = table(tmp_path / "a.arpa"), table(text.with_suffix(".arpa"))
    assert ours.keys() - {("<unk>",)} == theirs.keys()
    np.testing.assert_allclose([ours[gram] for gram in theirs], list(theirs.values()), atol=1e-5)
