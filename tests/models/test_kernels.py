"""Hand-written gradients and fused paths against plain autodiff."""

import dataclasses
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from lmjax.config.schema import ModelConfig
from lmjax.interface import UserError
from lmjax.models import attention
from lmjax.models.arithmetic import product
from lmjax.models.head import Head
from lmjax.models.layers import dropout, standardize
from tests.helpers import assert_trees_close


def draw(*shapes):
    random = np.random.default_rng(0)
    return [jnp.asarray(random.normal(size=shape), jnp.float32) for shape in shapes]


def value_and_gradients(function, *arrays):
    def both(*arrays):
        value, pull_back = jax.vjp(function, *arrays)
        return value, pull_back(jnp.sin(jnp.arange(value.size)).reshape(value.shape).astype(value.dtype))

    return jax.tree.map(lambda x: np.asarray(x, np.float32), jax.jit(both)(*arrays))


@pytest.mark.parametrize("window", [None, 70])
@pytest.mark.parametrize(
    ("backend", "precision", "tolerance"),
    [
        (attention.blocked, "float32", 1e-5),
        (attention.blocked, "bfloat16", 2e-2),
        # What is handed to cuDNN, given to XLA's version of the same call.
        (partial(attention.fused, implementation="xla"), "float32", 1e-5),
    ],
)
def test_attention_back_ends_agree_over_several_blocks(backend, precision, tolerance, window):
    config, time = ModelConfig(width=32, heads=4, kv_heads=2), 300
    arrays = draw((2, 4, time, 8), (2, 2, time, 8), (2, 2, time, 8), (1, 4, time, time))
    segments = jnp.stack([jnp.arange(time) // 140, jnp.zeros(time, int)])

    def attend(backend, config, query, key, value, bias):
        return backend(config, query, key, value, attention.Mask(jnp.arange(time)[None], segments, bias, time, window))

    found = value_and_gradients(partial(attend, backend, dataclasses.replace(config, precision=precision)), *arrays)
    assert_trees_close(found, value_and_gradients(partial(attend, attention.reference, config), *arrays), tolerance)


def test_cudnn_is_refused_without_a_gpu():
    (x,) = draw((1, 4, 8, 32))
    with pytest.raises(UserError, match="NVIDIA"):
        attention.cudnn(
            ModelConfig(precision="bfloat16"), x, x, x, attention.Mask(jnp.arange(8)[None], None, None, 8, None)
        )


@pytest.mark.parametrize("cap", [None, 3.0])
def test_chunked_loss_equals_optax_on_a_prime_length(cap):
    table, hidden, weights = draw((9000, 8), (5, 211, 8), (5, 211))
    targets = np.random.default_rng(0).integers(9000, size=(5, 211))

    def plain(table, hidden):
        logits = hidden @ table.T
        return optax.softmax_cross_entropy_with_integer_labels(cap * jnp.tanh(logits / cap) if cap else logits, targets)

    def chunked(table, hidden):
        return 2 + Head(table, cap, "float32").summed_loss(hidden, targets, weights) ** 2

    expected = jax.jit(jax.value_and_grad(lambda *x: 2 + jnp.sum(plain(*x) * weights) ** 2, (0, 1)))(table, hidden)
    assert_trees_close(jax.jit(jax.value_and_grad(chunked, (0, 1)))(table, hidden), expected, 1e-4)
    assert_trees_close(-Head(table, cap, "float32").log_probs(hidden, targets), plain(table, hidden), 1e-5)


def test_a_large_vocabulary_s_logits_never_exist_whole():
    def loss(table, hidden):
        return Head(table, None, "float32").summed_loss(hidden, jnp.zeros((16, 1024), int), jnp.ones((16, 1024)))

    shapes = (jax.ShapeDtypeStruct(shape, jnp.float32) for shape in [(50_000, 16), (16, 1024, 16)])
    scratch = jax.jit(jax.grad(loss, (0, 1))).lower(*shapes).compile().memory_analysis().temp_size_in_bytes
    assert scratch < 16 * 1024 * 50_000 * 4 / 8


@pytest.mark.parametrize("centre", [False, True])
def test_norm_gradient(centre):
    def plain(x):
        x = x - centre * x.mean(-1, keepdims=True)
        return x / jnp.sqrt(jnp.mean(x**2, -1, keepdims=True) + 1e-5)

    (x,) = draw((3, 5, 16))
    found = value_and_gradients(lambda x: standardize(x, centre), x + 1)
    assert_trees_close(found, value_and_gradients(plain, x + 1), 1e-5)


def test_bfloat16_product_gradient():
    arrays = draw((2, 7, 16), (2, 9, 16))
    found = value_and_gradients(lambda a, b: product("btd,bsd->bts", a, b, "bfloat16"), *arrays)
    assert_trees_close(found, value_and_gradients(partial(jnp.einsum, "btd,bsd->bts"), *arrays), 1e-2)


def test_dropout_keeps_the_mean_and_its_masks_are_independent():
    ones, seeds = jnp.ones((4, 200, 128)), jnp.arange(4, dtype=jnp.uint32)
    first, second = (np.asarray(dropout(ones, 0.25, seeds, site)).reshape(4, -1) for site in "ab")
    assert first.mean() == pytest.approx(1, abs=0.01) and (first == 0).mean() == pytest.approx(0.25, abs=0.01)
    correlations = np.corrcoef([*first, *second, np.roll(first[0], 1), np.roll(first[0], 128)])
    assert np.abs(correlations - np.eye(10)).max() < 0.03
