import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax

from lmjax.evaluation.packing import Packer
from lmjax.evaluation.perplexity import evaluate, total_nll
from lmjax.evaluation.sentences import score_sentences
from lmjax.evaluation.windows import WindowedScorer
from lmjax.interface import UserError
from lmjax.text.tokenizers import ByteTokenizer
from lmjax.text.words import WordTokenizer

BIGRAM = log_softmax(np.random.default_rng(0).normal(size=(7, 7)), axis=1)


def windowed(score_rows, window, start_id, batch_tokens):
    return WindowedScorer(
        Packer(lambda items, _: score_rows(items[..., 0], items[..., 1]), window, batch_tokens), start_id
    )


def uniform(vocab_size):
    return windowed(lambda inputs, _: np.full(inputs.shape, -math.log(vocab_size), np.float32), 8, 0, 64)


@given(st.integers(2, 40), st.integers(1, 40), st.integers(1, 500), st.lists(st.sampled_from([0, 1, 2, 17, 41, 211])))
def test_a_bigram_gives_one_number_for_any_window_stride_and_batch(window, stride, batch_tokens, lengths):
    documents = [np.random.default_rng(n).integers(7, size=n, dtype=np.int32) for n in lengths]
    scorer = windowed(lambda inputs, targets: BIGRAM[inputs, targets], window, 5, batch_tokens)
    for document, found in zip(documents, scorer.log_probs(documents, min(stride, window)), strict=True):
        assert found.tolist() == [BIGRAM[a, b] for a, b in zip([5, *document], document, strict=False)]


def test_each_token_is_scored_with_the_context_that_the_stride_promises():
    scorer = windowed(lambda inputs, _: np.indices(inputs.shape)[1], 4, 0, 64)
    assert scorer.log_probs([np.ones(9, np.int32)])[0].tolist() == [0, 1, 2, 3, 2, 3, 2, 3, 2]
    assert scorer.log_probs([np.ones(9, np.int32)], 4)[0].tolist() == [0, 1, 2, 3, 0, 1, 2, 3, 0]
    with pytest.raises(UserError, match="--stride"):
        scorer.log_probs([], 5)


def test_a_uniform_model_scores_the_vocabulary_size_and_states_its_denominators():
    result = evaluate(uniform(257), ByteTokenizer(), ["žluťoučký kůň\n", "úpěl"])
    assert (result.documents, result.words, result.characters, result.bytes, result.tokens) == (2, 3, 18, 26, 26)
    assert result.perplexity == pytest.approx(257) and result.bits_per_byte == pytest.approx(math.log2(257))
    assert result.bits_per_char == pytest.approx(math.log2(257) * 26 / 18)
    assert result.word_perplexity == pytest.approx(257 ** (26 / 3), rel=1e-5)
    assert evaluate(uniform(257), ByteTokenizer(), ["紅" * 500]).word_perplexity == math.inf


@pytest.mark.parametrize(("training", "oov"), [("a b", 2), ("a b <unk>", 1)])
def test_unknown_words_are_counted(training, oov):
    result = evaluate(uniform(4), WordTokenizer.train([training], None), ["a c\n\nb <unk>"])
    assert (result.oov, result.words, result.tokens) == (oov, 4, 6)


def test_totals_are_summed_in_float64():
    scorer = windowed(lambda inputs, _: np.full(inputs.shape, -0.1, np.float32), 1024, 0, 2**16)
    assert total_nll(scorer, [np.zeros(3_000_017, np.int32)]) == pytest.approx(
        3_000_017 * float(np.float32(0.1)), rel=1e-12
    )


def test_sentences_are_scored_after_the_start_and_through_the_end():
    scorer, tokenizer = windowed(lambda a, b: BIGRAM[a, b], 8, 0, 64), WordTokenizer(["x", "y"], False)
    (whole,), (open_ended,) = (score_sentences(scorer, tokenizer, ["y x"], end, True) for end in (0, None))
    assert whole.logprob == pytest.approx(BIGRAM[0, 3] + BIGRAM[3, 2] + BIGRAM[2, 0]) and whole.tokens == 3
    assert open_ended.logprob == pytest.approx(BIGRAM[0, 3] + BIGRAM[3, 2]) and open_ended.tokens == 2
    assert [part.token for part in whole.per_token] == ["y", "x", "</s>"]
    assert whole.per_token[0].surprisal == pytest.approx(-BIGRAM[0, 3] / math.log(2))
