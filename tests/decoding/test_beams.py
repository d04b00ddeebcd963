import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import log_softmax

from lmjax.decoding.beams import Rules, beam_search
from tests.helpers import TrigramStepper

END, PROMPTS = 2, [np.int32([0]), np.int32([0, 1, 1, 0, 1])]


def toy(seed, vocab=3):
    table = log_softmax(2 * np.random.default_rng(seed).normal(size=(vocab,) * 3), -1)

    def rescore(prompt, tokens):
        text = [prompt[0], *prompt, *tokens][-len(tokens) - 2 :]
        return table[text[:-2], text[1:-1], text[2:]].sum()

    return TrigramStepper(jnp.asarray(table, jnp.float32)), rescore


@pytest.mark.parametrize("penalty", [-1.0, 0.0, 0.6, 2.0])
@pytest.mark.parametrize("seed", range(3))
def test_a_full_width_beam_equals_exhaustive_search(seed, penalty):
    stepper, rescore = toy(seed)
    every = (tokens for length in range(1, 5) for tokens in itertools.product(range(3), repeat=length))
    complete = [tokens for tokens in every if END not in tokens[:-1] and (tokens[-1] == END or len(tokens) == 4)]
    for prompt, found in zip(PROMPTS, beam_search(stepper, PROMPTS, 40, Rules(4, END, penalty)), strict=True):
        expected = sorted((rescore(prompt, tokens) / len(tokens) ** penalty for tokens in complete), reverse=True)
        assert sorted(tuple(tokens) for tokens, _ in found) == sorted(complete)
        assert [nats / len(tokens) ** penalty for tokens, nats in found] == pytest.approx(expected, abs=1e-4)
        assert [nats for _, nats in found] == pytest.approx([rescore(prompt, tokens) for tokens, _ in found], abs=1e-4)


@pytest.mark.parametrize("penalty", [-0.5, 0.0, 1.0, 2.0])
@pytest.mark.parametrize("seed", range(8))
def test_stopping_early_never_changes_the_n_best(seed, penalty):
    (stepper, rescore), width, limit = toy(seed, vocab=5), 3, 12
    for prompt, found in zip(PROMPTS, beam_search(stepper, PROMPTS, width, Rules(limit, END, penalty)), strict=True):
        alive, finished = [()], []
        for length in range(1, limit + 1):
            grown = sorted(((*beam, token) for beam in alive for token in range(5)), key=lambda x: -rescore(prompt, x))
            finished += [beam for beam in grown[:width] if beam[-1] == END or length == limit]
            alive = [beam for beam in grown if beam[-1] != END][:width]
        expected = sorted((rescore(prompt, beam) / len(beam) ** penalty for beam in finished), reverse=True)[:width]
        assert [nats / len(tokens) ** penalty for tokens, nats in found] == pytest.approx(expected, abs=1e-4)


def test_the_rule_of_thumb_stops_before_a_loop_pads_the_answer():
    """After token 1 the end is likely, and 3 leads into a loop that costs nothing."""
    chances = np.full((5, 5), 1e-9)
    chances[0, [1, 2]], chances[1, [2, 3]], chances[3, 3], chances[4, 2] = (0.6, 0.4), (0.98, 0.02), 1, 1
    stepper = TrigramStepper(jnp.log(jnp.broadcast_to(chances, (5, 5, 5))))
    prompts = [np.int32([0]), np.int32([3])]  # the second runs to the limit, and must not drag the first along
    hasty, exact = (beam_search(stepper, prompts, 2, Rules(40, END, 1.0, early)) for early in (True, False))
    assert hasty[0][0][0].tolist() == [1, END]
    assert exact[0][0][0].tolist() == [1] + [3] * 39
