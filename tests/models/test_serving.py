import dataclasses
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from scipy.special import softmax

from lmjax import ModelConfig
from lmjax.decoding.beams import Rules, beam_search
from lmjax.models import serving
from lmjax.models.stepper import GptStepper
from lmjax.parallel.devices import has_cpu_kernels
from tests.helpers import random_params

needs_kernels = pytest.mark.skipif(not has_cpu_kernels(), reason="the kernels need Linux and AVX-512")


@pytest.mark.parametrize("is_in_panels", [False, pytest.param(True, marks=needs_kernels)])
@pytest.mark.parametrize(("rows", "inputs", "columns"), [(1, 64, 128), (13, 37, 70), (203, 48, 5)])
def test_products_agree_with_numpy(rows, inputs, columns, is_in_panels):
    random = np.random.default_rng(0)
    x, kernel = (random.normal(size=shape).astype(np.float32) for shape in ((rows, inputs), (inputs, columns)))
    gains = np.where(np.arange(inputs) == 3, 200, 1).astype(np.float32)

    def product(x, *how):
        return jax.jit(lambda matrix, x: matrix.times(x, "float32"))(serving._matrix(kernel, *how, is_in_panels), x)

    np.testing.assert_allclose(product(x, None, False), x @ kernel, atol=1e-4)
    step = np.abs(kernel).max(0) / 127
    np.testing.assert_allclose(product(x, None, True), x @ (np.round(kernel / step) * step), atol=5e-3)
    errors = [np.abs(product(x * gains, each, True) - x * gains @ kernel).mean() for each in (None, gains)]
    assert errors[1] < errors[0] / 3


@needs_kernels
def test_attention_agrees_with_numpy_from_several_threads_at_once():
    from lmjax.models.cpu_calls import attend_one

    random = np.random.default_rng(0)
    query, key, value = (random.normal(size=(3, *shape, 24)).astype(np.float32) for shape in ((6, 1), (2, 50), (2, 50)))
    additive = np.where(random.random((3, 1, 1, 50)) < 0.5, -1e30, random.normal(size=50)).astype(np.float32)
    expected = softmax(query @ key.repeat(3, 1).swapaxes(2, 3) + additive, -1) @ value.repeat(3, 1)
    run = jax.jit(attend_one)
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(lambda _: np.asarray(run(query, key, value, additive)), range(400)):
            np.testing.assert_allclose(found, expected, atol=1e-4)


class Copying(GptStepper):
    def branch(self, state, rows):
        return jax.tree.map(lambda x: x[rows], state)


jax.tree_util.register_dataclass(Copying, ["params"], ["config"])


def test_beams_that_copy_only_their_tails_equal_those_that_copy_all():
    config = ModelConfig(layers=2, width=16, heads=2, context=20, vocab_size=7)
    params, prompts = random_params(config), [np.int32([1, 2, 3]), np.int32([4] * 11)]
    steppers = [Copying(params, config), GptStepper(params, config)]
    steppers += [GptStepper(params, dataclasses.replace(config, has_kernels=True))] * has_cpu_kernels()
    expected, *others = (
        [beam for row in beam_search(each, prompts, 4, Rules(30, -1)) for beam in row] for each in steppers
    )
    for found in others:
        assert [tokens.tolist() for tokens, _ in found] == [tokens.tolist() for tokens, _ in expected]
        assert [nats for _, nats in found] == pytest.approx([nats for _, nats in expected], abs=1e-3)
