import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit, log_softmax

import lmjax
from lmjax.config.schema import ModelConfig, OptimizerConfig
from lmjax.data.batches import Batch, TokenStream
from lmjax.data.boundaries import Boundaries
from lmjax.models.ends import drop_inputs, drop_words
from lmjax.models.networks import forward
from lmjax.training.objectives import Causal
from lmjax.training.optimizers import schedule
from tests.helpers import assert_trees_close, random_params

CONFIG = ModelConfig(family="lstm", layers=2, width=6, context=5, head_bias=True, vocab_size=11)
SEEDS = np.arange(3, dtype=np.uint32)


def oracle(params, tokens):
    """Each next token's log-probability, in float64."""
    params = jax.tree.map(lambda x: np.asarray(x, float), params)
    xs = params["embedding"][tokens[:-1]]
    for layer in (params["block_0"], params["block_1"]):
        output, cell, outputs = np.zeros(6), np.zeros(6), []
        for x in xs:
            i, f, o, g = np.split(np.concatenate([x, output]) @ layer["kernel"] + layer["bias"], 4)
            cell = expit(f) * cell + expit(i) * np.tanh(g)
            outputs.append(output := expit(o) * np.tanh(cell))
        xs = np.array(outputs)
    return log_softmax(xs @ params["head"].T + params["head_bias"], -1)[np.arange(len(xs)), tokens[1:]]


def test_state_carried_across_batches_equals_reading_each_lane_whole():
    params, tokens = random_params(CONFIG), np.random.default_rng(0).integers(11, size=62, dtype=np.int32)
    stream, objective = TokenStream([tokens], Boundaries(0, None, 0)), Causal(CONFIG)
    stream.lanes, carry, total = 3, objective.initial_carry(3), 0
    for step in range(4):
        tally, carry = jax.jit(objective.loss)(params, carry, stream.batch(0, step, 3, 5), SEEDS)
        total += tally.total
    started = np.append(0, tokens)
    assert total == pytest.approx(-sum(oracle(params, started[at : at + 21]).sum() for at in (0, 20, 40)), rel=1e-5)


def test_a_new_document_forgets_the_last():
    params, tokens = random_params(CONFIG), np.int32([[3, 4, 5, 6, 7]])
    hidden, _ = forward(CONFIG, params, tokens, np.int32([[0, 0, 1, 1, 1]]))
    assert_trees_close(hidden[:, 2:], forward(CONFIG, params, tokens[:, 2:])[0], 1e-6)


def test_the_stairs_are_zaremba_s_halvings():
    config = OptimizerConfig(schedule="stairs", warmup=0, stairs=9, decay=9 / 13, final_rate=0.5**9)
    rates = schedule(config, 1.0, 13 * 2323)(np.arange(13 * 2323)).reshape(13, -1)
    np.testing.assert_allclose(rates.T, [[1, 1, 1, 1, *0.5 ** np.arange(1, 10)]] * 2323, rtol=1e-5)


def test_word_and_shared_dropout_hold_along_a_row():
    config = ModelConfig(word_dropout=0.3, input_dropout=0.3, shared_dropout=True)
    ones, tokens = jnp.ones((3, 2000, 500)), np.tile(np.arange(1000), (3, 2))
    words, features = drop_words(config, ones, tokens, SEEDS), drop_inputs(config, ones, SEEDS)
    assert (words[:, :1000] == words[:, 1000:, :1]).all() and (features == features[:, :1]).all()
    for dropped in (words, features):
        assert dropped.mean() == pytest.approx(1, abs=0.05) and (dropped[0] != dropped[1]).any()


def test_penalties_change_the_gradient_and_not_the_loss():
    base = {"layers": 1, "width": 8, "heads": 2, "vocab_size": 11, "head_bias": True}
    plain, penalized = ModelConfig(**base), ModelConfig(**base, activation_penalty=2.0, change_penalty=1.0)
    params, ids = random_params(plain), np.arange(9, dtype=np.int32).reshape(3, 3)
    batch = Batch(ids, ids + 1, np.ones((3, 3)), None, SEEDS)

    def by_hand(params):
        hidden, head = forward(plain, params, ids)
        nats = -jnp.take_along_axis(jax.nn.log_softmax(head.logits(hidden)), batch.targets[..., None], -1).sum()
        return nats + (2 * jnp.sum(hidden**2) + jnp.sum(jnp.diff(hidden, axis=1) ** 2)) / 8, nats

    loss, found = jax.jit(jax.value_and_grad(lambda p: Causal(penalized).loss(p, None, batch, SEEDS)[0].total))(params)
    expected, nats = jax.jit(jax.grad(by_hand, has_aux=True))(params)
    assert_trees_close((loss, found), (nats, expected), 1e-5)


def test_an_lstm_is_a_model_like_any_other(text_file, tmp_path):
    settings = {"family": "lstm", "layers": 1, "width": 24, "context": 16}
    model = lmjax.train(text_file, tmp_path, steps=150, batch=8, model=settings, quiet=True)
    assert (
        model.checkpoint.valid_loss == pytest.approx(model.eval(text_file, holdout="spread").loss)
        and model.checkpoint.valid_loss < 3
    )
    for made in model.generate(["The", "A longer prompt than its context"], max_new_tokens=20, seed=0):
        whole, start = model.score([made.prompt + made.text, made.prompt], end=False)
        assert made.logprob == pytest.approx(whole.logprob - start.logprob, abs=1e-3)
