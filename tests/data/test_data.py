import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmjax.data import holdout
from lmjax.data.batches import TokenStream
from lmjax.data.boundaries import Boundaries, text_kind
from lmjax.data.pairs import PairStream
from lmjax.text.reading import read_documents


@given(st.lists(st.integers(1, 3000), min_size=1, max_size=130), st.sampled_from(["spread", "tail"]))
def test_the_two_sides_share_nothing_and_lose_nothing(sizes, how):
    numbers = iter(range(sum(sizes) + 200))
    documents = ["".join(f"{next(numbers):06}\n" for _ in range(size)) for size in [200, *sizes]]
    train, valid = holdout.split(documents, how)
    assert sorted("".join(train + valid).replace("\n", "")) == sorted("".join(documents).replace("\n", ""))
    assert 0 < len("".join(valid)) < 0.5 * len("".join(train))
    if how == "spread":
        assert sorted("".join(train + valid).split()) == "".join(documents).split()


def test_the_tail_is_nanogpt_s_split():
    text = "abcdefg" * 15_934
    assert holdout.split([text], "tail") == ([text[: int(len(text) * 0.9)]], [text[int(len(text) * 0.9) :]])


def test_records_are_held_out_whole_with_their_copies_and_capped(monkeypatch):
    documents = [f"record {n % 151:03}" for n in range(1000)]
    train, valid = holdout.split(documents, "spread")
    assert set(valid) < set(documents) and not set(train) & set(valid) and len(train) > 800
    monkeypatch.setattr(holdout, "MAX_HELD_OUT", 50)
    assert len(holdout.split([f"record {n:03}" for n in range(1000)], "spread")[1]) == 5


def test_a_licence_at_the_end_is_not_the_validation_set(real_data):
    (text,) = read_documents(real_data / "rur" / "59112-0.txt")
    valid, licence = holdout.split([text], "spread")[1], text[text.index("End of") :]
    assert sum(map(len, valid)) == pytest.approx(len(text) / 10, rel=0.05)
    assert sum(block in licence for block in valid) < len(valid) / 4


def test_the_three_kinds_of_text():
    corpora = ["a\nb\nc\n"], ["a\nb\n"] * 100, ["a\n", "b\n"]
    assert list(map(text_kind, corpora)) == ["running", "documents", "sentences"]


def test_words_seen_once_teach_the_unknown_word_unless_the_text_has_it():
    def seen(tokens):
        batch = TokenStream([np.int32(tokens)], Boundaries(0, None, 0), unknown_id=1).batch(0, 0, 40, 4)
        assert np.array_equal(batch.inputs[:, 1:], batch.targets[:, :-1])
        return np.bincount(batch.targets.ravel())

    assert seen([2, 3, 2, 2]).tolist() == [0, 20, 120, 20] and seen([2, 3, 1, 2]).tolist() == [0, 40, 80, 40]


@given(st.lists(st.integers(8, 60), min_size=1, max_size=8), st.integers(2, 8), st.integers(1, 5), st.integers(0, 9))
def test_batches_cover_each_epoch_and_restart_at_documents(lengths, context, rows, seed):
    documents = np.split(np.arange(1, sum(lengths) + 1, dtype=np.int32), np.cumsum(lengths)[:-1])
    stream, firsts = TokenStream(documents, Boundaries(0, None, 0)), [document[0] for document in documents]
    steps = (sum(lengths) // context + 2) // rows + 1
    batches = [stream.batch(seed, step, rows, context) for step in range(steps)]
    assert set(np.ravel([batch.targets for batch in batches])) == set(range(1, sum(lengths) + 1))
    for batch in batches:
        starts = np.isin(batch.targets, firsts)
        assert np.array_equal(batch.inputs, np.where(starts, 0, batch.targets - 1))
        assert len(lengths) == 1 or np.array_equal(np.diff(batch.segments), starts[:, 1:])
    assert np.array_equal(
        TokenStream(documents, Boundaries(0, None, 0)).batch(seed, steps - 1, rows, context).targets, batch.targets
    )


def test_each_record_ends_in_one_stop_token():
    assert TokenStream([np.int32([5, 6]), np.int32([7, 0])], Boundaries(0, 0, 0)).tokens.tolist() == [5, 6, 0, 7, 0]


@pytest.mark.parametrize(("source", "target"), [(2, 40), (40, 2), (9, 9)])
def test_an_epoch_of_pairs_has_each_once_in_rows_no_wider_than_asked(source, target):
    pairs = [(np.full(1 + n % source, n, np.int32), np.full(1 + n % target, n, np.int32)) for n in range(1, 60)]
    stream = PairStream(pairs, 40, 0)
    batch = stream.batch(3, 0, stream.rows_per_epoch(40), 40)
    assert batch.targets.shape[1] <= 40 == batch.extra["source"].shape[1]
    for found, side in ((batch.extra["source"], 0), (batch.targets, 1)):
        assert np.bincount(found.ravel())[1:].tolist() == [len(pair[side]) for pair in pairs]
