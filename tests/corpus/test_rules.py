import re
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmjax.corpus import c4, fingerprints, repeats
from lmjax.corpus.fingerprints import Words
from lmjax.corpus.workspace import Workspace

GOOD = 'One two three. Four five six! Seven eight nine?\nTen eleven twelve. He said “go.” Then "he left."'


@pytest.mark.parametrize(
    ("line", "rule"),
    [
        ("Home | About | Contact", "no final punctuation"),
        ("Read more about it...", "no final punctuation"),
        ("Too short.", "too few words"),
        ("Please enable JavaScript now.", "javascript"),
        ("See our Privacy Policy.", "policy notice"),
        (f"A long {'x' * 1001} word.", "overlong word"),
    ],
    ids=lambda value: value[:20],
)
def test_line_rules(line, rule):
    pages, lines = Counter(), Counter()
    assert c4.clean_page(f"  {line}\n\n{GOOD}[12][citation needed]", pages, lines) == GOOD
    assert (+pages, +lines) == ({}, {rule: 1})


@pytest.mark.parametrize(
    ("text", "rule"),
    [
        (f"{GOOD}\nLorem Ipsum dolor sit amet.", "lorem ipsum"),
        (f"{GOOD}\nThe set {{1}} is small.", "curly bracket"),
        ("Dr. J. Smith met Mrs. Jones at 3.15 p.m. in the U.S. capital. Two. Three. Four.", "too few sentences"),
    ],
)
def test_page_rules(text, rule):
    pages = Counter()
    assert c4.clean_page(text, pages, Counter()) == "" and pages == {rule: 1}


@given(st.text('aB.!?" \n'))
def test_sentences_join_up(text):
    assert "".join(c4.sentences(text)) == text


def test_the_block_list_matches_whole_words_and_phrases():
    blocked = c4.BlockList(["Ass", "two  words", "c++", "坏话"])
    assert all(map(blocked.is_in, ["An ASS.", "two\nwords", "in C++, too", "这是坏话吗"]))
    assert not any(map(blocked.is_in, ["classic", "assé", "two long words", "vitamin c"]))


@given(st.lists(st.text("aBé7 ,\n“。，中文", max_size=12), max_size=5))
def test_word_hashes_agree_with_a_regular_expression(documents):
    expected = [re.findall("[abé7]+|[中文]", text.lower()) for text in documents]
    words, flat = Words.of(documents), [word for each in expected for word in each]
    assert words.counts.tolist() == list(map(len, expected))
    assert len(set(zip(flat, words.hashes.tolist(), strict=True))) == len(set(flat)) == len(set(words.hashes.tolist()))


@pytest.mark.parametrize("shared", [104, 160, 180, 195])
def test_minhash_matches_as_often_as_theory_says(shared):
    numbers = np.arange(400 * 400).reshape(400, 400)
    sides = numbers[:, :200], np.hstack([numbers[:, :shared], numbers[:, 200 + shared :]])
    first, second = (Words.of([" ".join(map(str, row)) for row in side]).minhash_bands() for side in sides)
    similarity = (shared - 4) / (2 * 196 - (shared - 4))
    assert (first == second).any(1).mean() == pytest.approx(1 - (1 - similarity**8) ** 14, abs=0.07)


def test_overlap_is_thirteen_words_or_all_of_a_short_document():
    def words(first, last):
        return " ".join(f"w{each}" for each in range(first, last))

    table, lengths, too_short = fingerprints.evaluation_table([words(0, 30), words(100, 109), words(200, 203)])
    documents = [f"x {words(5, 18).upper()}!", words(5, 17), words(17, 25), words(99, 110), words(100, 108)]
    found = fingerprints.overlapping(Words.of([*documents, words(200, 220), ""]), table, lengths)
    assert found.tolist() == [True, False, False, True, False, False, False] and too_short == 1


@given(
    st.lists(st.lists(st.sets(st.sampled_from([0, 1, 2**62, 2**63 - 1, 2**63, 2**64 - 1]))), min_size=1, max_size=4),
    st.integers(1, 4),
)
def test_repeats_are_those_that_a_set_finds(tmp_path_factory, chunks, parts):
    space, seen, expected = Workspace(tmp_path_factory.mktemp("keys")), set(), []
    for number, items in enumerate(chunks):
        pairs = [(key, item) for item, keys in enumerate(items) for key in keys]
        repeats.write_keys(space, f"k-{number}", np.uint64([k for k, _ in pairs]), np.int64([i for _, i in pairs]))
        expected.append(set())
        for item, keys in enumerate(items):
            expected[-1] |= {item} if keys & seen else set()
            seen |= keys
    for part in range(parts):
        repeats.find_repeats(space, "k", list(map(str, range(len(chunks)))), part, parts)
    assert [repeats.repeats_in(space, "k", number, parts) for number in range(len(chunks))] == expected
