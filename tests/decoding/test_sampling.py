import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import log_softmax, softmax
from scipy.stats import chisquare

from lmjax.data.boundaries import Boundaries
from lmjax.decoding.filters import Filters, filter_logits
from lmjax.decoding.generation import Decoder
from lmjax.decoding.sampling import sample
from lmjax.text.tokenizers import ByteTokenizer
from tests.helpers import TrigramStepper

TABLE = np.random.default_rng(0).normal(size=(6, 6, 6)).astype(np.float32)
STEPPER = TrigramStepper(jnp.asarray(TABLE))
jitted_filter = jax.jit(filter_logits)


def oracle(logits, seen, filters):
    """Probabilities after filtering, by sorting in float64."""
    logits = np.array(logits, np.float64)
    logits[seen] *= filters.repetition_penalty ** -np.sign(logits[seen])
    p = softmax(logits / filters.temperature)
    if filters.top_k:
        p[p < np.sort(p)[::-1][min(int(filters.top_k), len(p)) - 1]] = 0
    p /= p.sum()
    ranked = np.sort(p)[::-1]
    if filters.top_p < 1:
        p[p < ranked[np.argmax(np.cumsum(ranked) >= filters.top_p - 1e-9)]] = 0
    p[p < filters.min_p * p.max() * (1 - 1e-9)] = 0
    return p / p.sum()


def filtered(logits, seen, filters):
    return softmax(np.asarray(jitted_filter(np.float32([logits]), np.array([seen]), filters.checked()), float)[0])


@settings(max_examples=300)
@given(
    st.lists(st.integers(-8, 8).map(lambda n: n / 2), min_size=8, max_size=8),
    st.lists(st.booleans(), min_size=8, max_size=8),
    st.builds(
        Filters,
        temperature=st.sampled_from([0.5, 1, 2]),
        top_k=st.integers(0, 10),
        top_p=st.sampled_from([0, 0.125, 0.3, 0.5, 0.9, 1]),
        min_p=st.sampled_from([0, 0.1, 0.5, 1]),
        repetition_penalty=st.sampled_from([1, 2]),
    ),
)
def test_kept_sets_equal_the_oracle_with_ties(logits, seen, filters):
    found, expected = filtered(logits, seen, filters), oracle(logits, seen, filters)
    assert np.array_equal(found > 0, expected > 0)
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize(("top_p", "kept"), [(0, 1), (0.4, 1), (0.41, 2), (0.7, 2), (0.9, 3), (0.91, 4), (1, 4)])
def test_an_exact_top_p_boundary_keeps_no_extra_token(top_p, kept):
    assert np.count_nonzero(filtered(np.log([0.3, 0.1, 0.4, 0.2]), [False] * 4, Filters(top_p=top_p))) == kept


def draw(prompts, filters, new_tokens, stop=-1, **options):
    randoms = [np.random.default_rng(row) for row in range(len(prompts))]
    bursts = list(
        sample(STEPPER, list(map(np.int32, prompts)), randoms, filters.checked(), new_tokens, stop, **options)
    )
    return [
        (np.concatenate([ids for ids, _ in row]).tolist(), sum(nats for _, nats in row))
        for row in zip(*bursts, strict=True)
    ]


@pytest.mark.parametrize(
    "filters", [Filters(), Filters(0.6, top_k=4), Filters(1.5, top_p=0.8), Filters(min_p=0.3, repetition_penalty=1.8)]
)
def test_draws_pass_a_chi_square_test(filters):
    pairs = np.array([tokens for tokens, _ in draw([[0, 2]] * 4000, filters, 2)])
    first = oracle(TABLE[0, 2], [2], filters)
    expected = np.concatenate([first[a] * oracle(TABLE[2, a], list({2, a}), filters) for a in range(6)])
    counts = np.bincount(pairs[:, 0] * 6 + pairs[:, 1], minlength=36)
    assert counts[expected == 0].sum() == 0
    assert chisquare(counts[expected > 0], 4000 * expected[expected > 0]).pvalue > 0.01


def test_greedy_follows_the_best_token_and_reports_the_model_s_log_probability():
    ((tokens, log_prob),) = draw([[0, 1]], Filters(0), 300)
    text = [0, 1, *tokens]
    assert tokens == TABLE[text[:-2], text[1:-1]].argmax(-1).tolist() and len(tokens) == 300
    assert log_prob == pytest.approx(log_softmax(TABLE, -1)[text[:-2], text[1:-1], text[2:]].sum(), abs=1e-3)


def test_a_finished_row_has_one_end_token_whatever_its_neighbours_and_bursts():
    prompts = [[0], [0, 1, 2], [0, 4]] * 4
    rows = draw(prompts, Filters(), 200, stop=3)
    assert all(tokens.count(3) == 1 and tokens[-1] == 3 for tokens, _ in rows)
    assert len({len(tokens) for tokens, _ in rows}) > 2
    assert [tokens for tokens, _ in draw(prompts[:3], Filters(), 200, stop=3, burst=2)] == [
        tokens for tokens, _ in rows[:3]
    ]


def test_streaming_never_splits_a_character():
    spelled = "紅é".encode()
    table = np.full((257, 257), -50, np.float32)
    table[[256, *spelled], [*spelled, spelled[0]]] = 0
    stepper = TrigramStepper(jnp.broadcast_to(table, (257, 257, 257)))
    pieces = []
    (result,) = Decoder(stepper, ByteTokenizer(), Boundaries(256, 256, 256)).sample(
        [""], Filters(), 20, 0, pieces.append
    )
    assert "".join(pieces) == result.text == "紅é" * 4 and len(pieces) > 4
