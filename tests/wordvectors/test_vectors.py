import gzip
import json
import unicodedata

import gensim
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lmjax
from lmjax.text.records import Reading
from lmjax.wordvectors.corpus import read_corpus
from lmjax.wordvectors.training import alias_table
from tests.helpers import run_lmjax

WORDS = ["the", "King", "král", "a-b", "1.5", "北京", "king", "$x$"]
TABLE = np.random.default_rng(0).normal(size=(len(WORDS), 5)).astype(np.float32)


@pytest.fixture(scope="module")
def topics(tmp_path_factory):
    """Each line keeps to one of five topics, of twenty words each."""
    random, path = np.random.default_rng(0), tmp_path_factory.mktemp("topics") / "text.txt"
    lines = (
        " ".join(f"T{topic}w{each}," for each in random.integers(20, size=8)) for topic in random.integers(5, size=3000)
    )
    path.write_text("\n".join(lines))
    return path


@pytest.mark.parametrize("method", ["skip-gram", "cbow"])
def test_words_of_one_topic_end_up_together(topics, method):
    options = {"method": method, "dimensions": 20, "sample": 0, "threads": 1, "quiet": True}
    trained = lmjax.train_vectors(topics, **options)
    assert len(trained.words) == 100 and trained.details["text_words"] == 24_000
    assert all(each.word[:2] == word[:2] for word in trained.words for each in trained.near(word, top=19))
    assert np.array_equal(trained.vectors, lmjax.train_vectors(topics, **options).vectors)
    with pytest.raises(lmjax.UserError, match="diverged"):
        lmjax.train_vectors(topics, learning_rate=50, **options)


def test_words_are_read_plain_unless_raw(tmp_path):
    (path := tmp_path / "a.txt").write_text("Don’t stop-STOP, हिन्दी <unk> rare\n\ndon't हिन्दी।\n", encoding="utf-8")
    words, counts, (tokens,), total = read_corpus(path, Reading(), 2, False)
    assert (words, counts.tolist(), tokens.tolist(), total) == (
        ["don't", "stop", "हिन्दी"],
        [2, 2, 2],
        [0, 1, 1, 2, -1, 0, 2, -1],
        7,
    )
    assert "stop-STOP," in read_corpus(path, Reading(), 1, True).words


@given(st.lists(st.floats(0.01, 1000), min_size=1, max_size=50))
def test_the_alias_table_gives_each_word_its_share(weights):
    kept, aliases = alias_table(np.array(weights)).T
    shares = kept / 2**32 + np.bincount(aliases, 1 - kept / 2**32, len(weights))
    np.testing.assert_allclose(shares / len(weights), np.divide(weights, sum(weights)), atol=1e-7)


@pytest.mark.parametrize("name", ["v.bin", "v.txt", "v.bin.gz", "v.vec.gz"])
def test_gensim_agrees_on_files_both_ways(tmp_path, name):
    lmjax.WordVectors(WORDS, TABLE).save(tmp_path / name)
    theirs = gensim.models.KeyedVectors.load_word2vec_format(tmp_path / name, binary=".bin" in name)
    assert theirs.index_to_key == WORDS and np.array_equal(theirs.vectors, TABLE)
    theirs.save_word2vec_format(str(other := tmp_path / f"other-{name}"), binary=".bin" in name)
    ours = lmjax.load_vectors(other)
    assert ours.words == WORDS and np.array_equal(ours.vectors, TABLE)
    expected = theirs.most_similar(["král", "a-b"], ["the"], topn=3)
    for query in ("král - the + a-b", "král-the a-b"):
        assert [(each.word, pytest.approx(each.similarity, abs=1e-6)) for each in ours.near(query, top=3)] == expected


def test_text_files_as_people_save_them_and_damaged_ones(tmp_path):
    lmjax.WordVectors(WORDS, TABLE).save(path := tmp_path / "v.txt")
    lmjax.WordVectors(WORDS, TABLE).save(tmp_path / "v.bin")
    text, binary = path.read_text("utf-8"), (tmp_path / "v.bin").read_bytes()
    for changed in (
        "\ufeff" + text.replace("\n", " \r\n\r\n"),
        unicodedata.normalize("NFD", text.strip()),
        text.partition("\n")[2],
    ):
        path.write_bytes(changed.encode())
        assert (found := lmjax.load_vectors(path)).words == WORDS and np.array_equal(found.vectors, TABLE)
    for content, message in (
        (binary[:-9], "cut off or damaged at word 8"),
        (text.rpartition(" ")[0].encode(), "line 9: expected a word and 5 numbers"),
        (b"999999999999 2\na 1 2\n", "holds 1 vectors, and its header says 999,999,999,999"),
        (b"1 999999999\n", "dimensions"),
        (b"1 2\na 1 nan\n", "not finite"),
        (b"", "holds 0 vectors"),
        (gzip.compress(b"x"), "binary"),
    ):
        path.write_bytes(content)
        with pytest.raises(lmjax.UserError, match=message):
            lmjax.load_vectors(path)


def test_the_tests_agree_with_gensim(real_data):
    folder = real_data / "wordvec"
    ours = lmjax.train_vectors(
        real_data / "wikitext-2" / "wiki.train.tokens.gz", raw=True, epochs=2, dimensions=48, quiet=True
    )
    (theirs := gensim.models.KeyedVectors(48)).add_vectors(ours.words, ours.vectors)
    _, sections = theirs.evaluate_word_analogies(folder / "questions-words.txt", restrict_vocab=5000)
    found = [
        each
        for each in ours.analogies(folder / "questions-words.txt", words=5000)
        if each.name not in ("semantic", "syntactic")
    ]
    assert [(e.covered, e.correct) for e in found] == [
        (len(e["correct"] + e["incorrect"]), len(e["correct"])) for e in sections
    ]
    assert found[-1].questions == 19_544 and found[-1].correct > 20
    for name, pairs in (("wordsim353.tsv", 353), ("simlex999.txt", 999)):
        pearson, spearman, missing = theirs.evaluate_word_pairs(folder / name)
        own = ours.similarity(folder / name)
        assert (own.pairs, own.pearson, own.spearman, 100 - 100 * own.covered / pairs) == pytest.approx(
            (pairs, pearson[0], spearman[0], missing), abs=1e-4
        )


def test_the_commands(topics, model, tmp_path):
    assert (
        "exists and is not word vectors"
        in run_lmjax("vectors", "train", "--data", topics, "--out", topics, status=2)[1]
    )
    lmjax.WordVectors(WORDS, TABLE).save(path := tmp_path / "v.bin")
    assert len(json.loads(run_lmjax("vectors", "near", path, "KRÁL", "-", "the", "--json")[0])["neighbours"]) == 6
    assert (
        "'kingg' is not among the 8 words. Did you mean king?"
        in run_lmjax("vectors", "near", path, "kingg", status=2)[1]
    )
    run_lmjax("vectors", "plot", path, "king:král", "the:$x$", "--out", tmp_path / "a.png")
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    for name in ("a.png", "a.pdf", "a.svg") * 2:
        lmjax.load_vectors(path).plot([("the", "king")], tmp_path / name)
    (tmp_path / "thesis.pdf").write_text("mine")
    with pytest.raises(lmjax.UserError, match="not an earlier plot"):
        lmjax.load_vectors(path).plot([("the", "king")], tmp_path / "thesis.pdf")
    with pytest.raises(lmjax.UserError, match="were read from"):
        lmjax.load_vectors(path).save(path)
    assert np.array_equal(lmjax.load_vectors(model.name)["e"], model.params["embedding"][ord("e")])
