"""BERT and T5 against float64 NumPy, a head at a time."""

import dataclasses
import math

import jax
import numpy as np
import pytest
from scipy.special import softmax

from lmjax import ModelConfig
from lmjax.config.presets import BERT_BLOCK, T5_BLOCK
from lmjax.data.packed import Translation, translation_batch
from lmjax.models import bert, t5
from tests.helpers import random_params
from tests.models.oracle import ACTIVATIONS, linear, norm

SIZES = {"layers": 2, "width": 16, "heads": 2, "context": 24, "vocab_size": 30, "norm_epsilon": 1e-5}


def attend(x, other, weights, bias):
    query, key, value = (linear(each, weights[name]) for each, name in ((x, "query"), (other, "key"), (other, "value")))
    heads = [slice(0, 8), slice(8, 16)]
    mixed = [softmax(query[:, at] @ key[:, at].T / 8**0.5 + bias[n], 1) @ value[:, at] for n, at in enumerate(heads)]
    return linear(np.hstack(mixed), weights["out"])


def bucket(ago, is_encoder):
    """Of 8, up to a distance of 12."""
    count, distance = (4, abs(ago)) if is_encoder else (8, max(0, ago))
    exact = count // 2
    far = exact + int(math.log(max(distance, 1) / exact) / math.log(12 / exact) * (count - exact))
    return (distance if distance < exact else min(far, count - 1)) + count * (is_encoder and ago < 0)


def t5_stack(config, params, x, source=None):
    places, table = range(len(x)), params["Relative_0"]["embedding"]
    bias = np.array([[table[bucket(q - k, source is None)] for k in places] for q in places]).transpose(2, 0, 1)
    bias += np.triu(np.full(bias.shape[1:], -1e30), 1) * (source is not None)
    for block in (params["block_0"], params["block_1"]):
        y = norm(config, x, block["attention_norm"])
        x = x + attend(y, y, block["attention"], bias)
        if source is not None:
            x = x + attend(norm(config, x, block["cross_norm"]), source, block["cross"], [0, 0])
        x = x + linear(linear(norm(config, x, block["mlp_norm"]), block["mlp"]["up"]).clip(0), block["mlp"]["down"])
    return norm(config, x, params["final_norm"])


def exactly(params):
    return jax.tree.map(lambda x: np.asarray(x, np.float64), params)


@pytest.mark.parametrize("attention", ["reference", "blocked"])
def test_packed_t5_equals_each_pair_alone(attention):
    config = ModelConfig(**T5_BLOCK | SIZES, relative_buckets=8, relative_distance=12, attention=attention)
    params, random = random_params(config), np.random.default_rng(0)
    texts = [random.integers(1, 30, length, np.int32) for length in (15, 3, 14, 5, 4)]
    items = [Translation(texts[0], texts[1:3]), Translation(texts[3], texts[4:])]
    batch = translation_batch(24, 24, 0, [items])
    source, is_real, reads = map(batch.extra.get, ("source", "is_real", "reads"))
    hidden, head = t5.decode(config, params, source, is_real, batch.inputs, None, batch.segments, reads)
    own, table = exactly(params), exactly(params["embedding"])
    expected = [
        t5_stack(config, own["decoder"], table[[0, *target[:-1]]], t5_stack(config, own["encoder"], table[item.source]))
        for item in items
        for target in item.targets
    ]
    np.testing.assert_allclose(head.logits(hidden)[0, :21], np.vstack(expected) @ table.T / 4, atol=1e-4)


def test_packed_bert_equals_each_text_alone():
    config = dataclasses.replace(ModelConfig(**BERT_BLOCK | SIZES), task_head="classification", classes=3)
    params, random = random_params(config), np.random.default_rng(0)
    tokens, types, segments = random.integers(30, size=20), random.integers(2, size=20), np.repeat([1, 2, 0], [7, 9, 4])
    found, own = bert.task_logits(config, params, tokens[None], segments[None], types[None])[0], exactly(params)
    for at in (segments == 1, segments == 2):
        x = own["embedding"][tokens[at]] + own["type_embedding"][types[at]] + own["Learned_0"]["embedding"][: at.sum()]
        x = norm(config, x, own["embedding_norm"])
        for block in (own["block_0"], own["block_1"]):
            x = norm(config, x + attend(x, x, block["attention"], [0, 0]), block["attention_norm"])
            hidden = ACTIVATIONS["gelu"](linear(x, block["mlp"]["up"]))
            x = norm(config, x + linear(hidden, block["mlp"]["down"]), block["mlp_norm"])
        expected = linear(np.tanh(linear(x, own["task_head"]["pooler"])), own["task_head"]["classes"])
        np.testing.assert_allclose(found[at], expected, atol=1e-4)
