import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import lmjax
from lmjax.text.demo import demo_text
from lmjax.text.tokenizer_files import KINDS

LOSSLESS = ["char", "byte", "bpe", "unigram"]
KILOBYTE = demo_text()[:950] + "\tžluťoučký ▁ 紅樓夢 <unk> </s>\n"


@pytest.fixture(scope="module", params=LOSSLESS)
def tokenizer(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("tokenizer") / "saved.json"
    KINDS[request.param].train([KILOBYTE], 30_000).save(path)
    return lmjax.load_tokenizer(path)


@given(text=st.text() | st.text(" \n\t\r▁a紅\0"))
@example(text="  two  spaces \n\n\ttab\r\n▁ ▁▁x")
@example(text="<unk> </s> <s> <0x41> [MASK] \ufeff\ufffd⁇▅ e\u0301 🙂")
@example(text="x" * 5000 + "▁" + " y" * 5000 + "\n" * 5000)
def test_any_text_round_trips_and_spells_no_special_token(tokenizer, text):
    ids = tokenizer.encode(text)
    assert tokenizer.decode(ids) == text and tokenizer.end_id not in ids
    assert np.count_nonzero(ids == tokenizer.newline_id) == text.count("\n")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("spaces", [" ", ""])
@pytest.mark.slow
def test_one_line_of_a_megabyte_is_learned_from(kind, spaces):
    words = np.random.default_rng(0).choice(demo_text().split(), 200_000)
    line = spaces.join(words)[:1_000_000]
    trained = KINDS[kind].train([line], 600)
    assert trained.vocab_size <= 600
    if kind in LOSSLESS:
        assert trained.decode(trained.encode(line)) == line
    if kind in ("bpe", "unigram"):
        assert len(trained.encode(line)) < 0.7 * len(line)


@pytest.mark.parametrize("kind", ["char", "bpe", "unigram"])
@pytest.mark.parametrize("text", ["".join(map(chr, range(0x4E00, 0x5E00))), "a", "▁\n▁", "ab" * 100_000], ids=len)
def test_a_vocabulary_smaller_than_the_alphabet_or_larger_than_the_text_trains(kind, text):
    trained = KINDS[kind].train([text], 400)
    assert trained.vocab_size <= 400 and trained.decode(trained.encode(text)) == text


def test_characters_are_one_token_when_seen_and_bytes_when_not():
    trained = KINDS["char"].train(["紅樓"], None)
    assert [len(trained.encode(text)) for text in ("紅樓a", "夢", "紅夢é樓")] == [3, 3, 7]


def test_words_keep_large_ids_and_treat_only_unk_as_special():
    text = " ".join(f"w{n}" for n in range(70_000)) + " </s>"
    trained = KINDS["word"].train([text], 100_000)
    assert trained.encode(text).max() == 70_002 and trained.decode(trained.encode(text)) == text
    assert trained.encode("<unk> new\n\n \nw0").tolist() == [1, 1, 0, 2] and trained.end_id not in trained.encode(
        "</s>"
    )
    assert trained.decode(trained.encode_documents(["w1  w2\nw3"])[0]) == "w1 w2\nw3\n"


def test_penn_treebank_has_the_published_counts(real_data):
    from lmjax.text.reading import read_documents

    trained = lmjax.train_tokenizer(real_data / "ptb" / "ptb.train.txt.gz", "word")
    test = read_documents(real_data / "ptb" / "ptb.test.txt")
    assert (trained.vocab_size, len(trained.encode_documents(test)[0])) == (10_000, 82_430)
    assert trained.encode_counting(test)[0][0].min() >= 0


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{", "not an lmjax tokenizer"),
        ("[1]", "not an lmjax"),
        ('{"format": "lmjax tokenizer", "version": 2}', "Upgrade"),
    ],
)
def test_a_bad_tokenizer_file_is_refused(tmp_path, content, message):
    (tmp_path / "t.json").write_text(content)
    with pytest.raises(lmjax.UserError, match=message):
        lmjax.load_tokenizer(tmp_path / "t.json")
