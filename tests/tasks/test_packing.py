import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lmjax
from lmjax.data.packed import packed_rows
from lmjax.evaluation.packing import plan_rows
from lmjax.evaluation.prefixes import as_trees
from lmjax.text.alignment import token_spans
from lmjax.text.demo import demo_text
from lmjax.text.published import PublishedTokenizer, _from_word_list
from lmjax.text.tokenizer_files import make_tokenizer

PAIRS = [
    ("A class is", " an object"),
    ("A class is", " an instance of"),
    ("A class is ", "an"),
    ("", "The value"),
    ("A cla", "ss"),
    ("A class is", ""),
    (demo_text()[:900], " the"),
    ("The", demo_text()[1000:1900]),
]


@given(st.lists(st.integers(1, 300), min_size=1, max_size=80))
def test_every_item_is_planned_once_and_fits(lengths):
    rows = [(width, row) for width, rows in plan_rows(lengths, 300) for row in rows]
    assert sorted(each for _, row in rows for each in row) == list(range(len(lengths)))
    assert all(sum(lengths[each] for each in row) <= width <= 300 for width, row in rows)


def test_training_rows_are_full_and_take_each_example_once_an_epoch():
    sizes = np.random.default_rng(0).integers(20, 100, 1000).tolist()
    rows = list(itertools.islice(packed_rows(sizes, 128, 1), 1500))
    filled = [sum(sizes[each] for each in row) for row in rows]
    assert max(filled) <= 128 and np.mean(filled) > 0.95 * 128
    assert set(np.bincount(np.concatenate(rows), minlength=1000)) == {3, 4}


@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=12), min_size=1, max_size=30), st.booleans())
def test_a_node_of_a_tree_sees_exactly_its_own_text(texts, may_branch):
    trees = as_trees([np.int32(each) for each in texts], 24, may_branch)
    assert sorted(index for tree in trees for index in tree.paths) == list(range(len(texts)))
    for nodes, paths in trees:
        assert len(nodes) <= 24 and (may_branch or nodes[:, 1].tolist() == list(range(len(nodes))))
        for index, path in paths.items():
            seen = [key for key in range(path[-1] + 1) if path[-1] - key <= nodes[key, 2]]
            assert nodes[seen, 0].tolist() == texts[index] and nodes[seen, 1].tolist() == list(range(len(path)))


@pytest.mark.parametrize("kind", ["gpt", "model", "ngram"])
def test_continuations_are_the_scorers_own_log_probabilities(kind, request, text_file):
    model = (
        lmjax.train_ngram(text_file, order=3, tokenizer="char") if kind == "ngram" else request.getfixturevalue(kind)
    )
    found = model.score_continuations(PAIRS, greedy=True)
    for (prompt, text), own in zip(PAIRS[:4], found, strict=False):
        whole, start = (model.tokenizer.encode(each) for each in (prompt + text, prompt.rstrip()))
        assert own.logprob == pytest.approx(model.scorer.log_probs([whole])[0][len(start) :].sum(), abs=1e-3)
    assert (found[5].logprob, found[5].tokens) == (0, 0) and found[7].tokens > 200
    alone = [model.score_continuations([pair])[0].logprob for pair in PAIRS]
    assert [each.logprob for each in found] == pytest.approx(alone, rel=1e-4)
    (made,) = model.generate("A class is", max_new_tokens=3, temperature=0)
    assert model.score_continuations([("A class is", made.text)], greedy=True)[0].is_greedy and not found[1].is_greedy


@pytest.mark.parametrize("kind", ["char", "bpe", "word", "wordpiece"])
def test_tokens_are_found_in_their_text(kind):
    text = "The  Naïve 北京 class\nof objects"
    if kind == "wordpiece":
        words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "na", "##ive", "class", "of", "object", "##s"]
        tokenizer = PublishedTokenizer(_from_word_list(words, {}), len(words), None, None, "bert")
    else:
        tokenizer = make_tokenizer(kind, [demo_text()[:30_000]], 500)
    spans = token_spans(tokenizer, text, tokenizer.encode(text))
    for word in (
        "The",
        "class",
        "objects",
        *(["北京"] if kind in ("char", "bpe") else []),
        *["Naïve"] * (kind != "word"),
    ):
        start = text.index(word)
        inside = spans[(spans[:, 1] > np.maximum(start, spans[:, 0])) & (spans[:, 0] < start + len(word))]
        assert text[inside[0, 0] : inside[-1, 1]] == word


def test_the_harness_gets_the_same_figures(gpt):
    from lm_eval.api.instance import Instance

    from lmjax.harness import HarnessModel

    def asked(*requests):
        return [Instance("loglikelihood", {}, each, 0) for each in requests]

    model, text = HarnessModel(gpt.name), demo_text()[:120]
    assert model.loglikelihood(asked(PAIRS[0]))[0][0] == pytest.approx(gpt.score_continuations(PAIRS[:1])[0].logprob)
    expected = gpt.scorer.log_probs([gpt.tokenizer.encode(text)])[0].sum()
    assert model.loglikelihood_rolling(asked((text,), ("",))) == pytest.approx([expected, 0], rel=1e-4)
    whole = gpt.generate("A class", max_new_tokens=12, temperature=0)[0].text
    options = {"until": [whole[3:5]], "max_gen_toks": 12}
    assert model.generate_until(asked(("A class", options))) == [whole[: whole.index(whole[3:5])]]
