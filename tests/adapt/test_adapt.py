import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lmjax
from lmjax.adapt import dynamic, neural_cache
from lmjax.adapt.dynamic import DynamicScorer
from lmjax.adapt.neural_cache import NeuralCache, cache_log_probs
from lmjax.text.demo import demo_text
from tests.helpers import run_lmjax


@given(st.lists(st.integers(0, 3), max_size=25), st.integers(1, 9))
def test_the_cache_is_its_definition(tokens, size):
    states = np.random.default_rng(0).normal(size=(len(tokens), 4))
    units = states / np.linalg.norm(states, axis=1, keepdims=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(neural_cache, "BLOCK", 4)
        found = np.exp(cache_log_probs(states, np.int32(tokens), size, 3.0, 4))
    for now, token in enumerate(tokens):
        held = range(max(0, now - size), now)
        weights = [np.exp(3 * units[now] @ units[each]) for each in held]
        assert found[now] == pytest.approx(
            np.average([tokens[each] == token for each in held], weights=weights) if now else 1 / 4
        )


@pytest.mark.parametrize("kind", ["cache", "dynamic"])
def test_no_token_is_seen_before_it_is_scored(model, monkeypatch, kind):
    """Were one seen, the probabilities of all that could stand in its place would not add up to one."""
    monkeypatch.setattr(dynamic, "SEGMENTS_A_CALL", 2)
    vocab_size = model.tokenizer.vocab_size
    scorer = NeuralCache(model.hidden_states, 32, vocab_size, 20, 8.0)
    if kind == "dynamic":
        scorer = DynamicScorer(model.config.model, model.params, model.boundaries.start, 0.05)
    tokens = model.tokenizer.encode(demo_text()[:60])
    (original,) = scorer.log_probs([tokens])
    for place in (0, 15, 16, 32, 59):
        variants = np.tile(tokens, (vocab_size, 1))
        variants[:, place] = np.arange(vocab_size)
        scores = np.array(scorer.log_probs(list(variants)))
        assert np.exp(scores[:, place]).sum() == pytest.approx(1, abs=1e-4)
        np.testing.assert_allclose(scores[:, :place], np.tile(original[:place], (vocab_size, 1)), atol=1e-5)


def test_at_rate_zero_dynamic_evaluation_is_static(model):
    documents = model.tokenizer.encode_each([demo_text()[:1031], "ab"])
    found = DynamicScorer(model.config.model, model.params, model.boundaries.start, 0.0).log_probs(documents)
    np.testing.assert_allclose(np.concatenate(found), np.concatenate(model.scorer.log_probs(documents)), atol=1e-4)


def test_each_option_helps_on_text_that_repeats(model, text_file, tmp_path):
    for name, phrase in [("tune", "Žádný kůň nepije. "), ("test", "Qwyx zvub plok! ")]:
        (tmp_path / name).write_text(phrase * 60, encoding="utf-8")
    ngram = lmjax.train_ngram(text_file, tmp_path / "a.ngram", order=2, tokenizer=model.run.path)
    static = model.eval(tmp_path / "test").nll
    for option in ({"neural_cache": 100}, {"dynamic": True}):
        result = model.eval(tmp_path / "test", tune=tmp_path / "tune", **option)
        assert result.nll < 0.8 * static and "adaptive, tuned:" in result.policy
    flags = ["--neural-cache", 100, "--mix", ngram.name, "--json"]
    result = json.loads(run_lmjax("eval", model.name, "--data", tmp_path / "test", *flags)[0])
    assert result["nll"] < static and "adaptive and combined, untuned" in result["policy"]
    with pytest.raises(lmjax.UserError, match="--dynamic needs gradients"):
        ngram.eval(text_file, dynamic=True)
