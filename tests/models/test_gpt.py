import dataclasses
import re

import jax
import numpy as np
import pytest

from lmjax.config.presets import GPT2_BLOCK, PRESETS
from lmjax.config.schema import ModelConfig
from lmjax.decoding.prompts import last_window, read_prompts
from lmjax.models.networks import count_params, forward, param_shapes
from lmjax.models.stepper import GptStepper
from lmjax.parallel.devices import compiled
from lmjax.parallel.spread import Spread
from lmjax.training.scoring import network_scorer
from tests.helpers import random_params
from tests.models import oracle

BASE = ModelConfig(layers=2, width=24, heads=4, context=16, token_shift=0, vocab_size=19)
VARIANTS = {
    "default": {"token_shift": 2, "ngram_order": 3, "ngram_rows": 50},
    "gpt2": GPT2_BLOCK,
    "llama": {"mlp": "swiglu", "kv_heads": 2, "qk_norm": False, "window": 5, "logit_cap": 2.0, "tied_head": True},
    "alibi": {"positions": "alibi", "heads": 6, "mlp": "gelu", "norm": "layer", "norm_position": "post"},
    "scanned": {"positions": "sinusoidal", "scan_layers": True, "remat": True, "token_shift": 1},
    "bare": {"positions": "none", "kv_heads": 1, "remat": True},
}
TOKENS = np.random.default_rng(1).integers(19, size=(3, 48), dtype=np.int32)


@pytest.fixture(params=[(name, backend) for name in VARIANTS for backend in ("auto", "reference")], ids="-".join)
def config(request):
    return dataclasses.replace(BASE, **VARIANTS[request.param[0]], attention=request.param[1])


def _log_probs(config, params, tokens, segments):
    hidden, head = forward(config, params, tokens, segments)
    return jax.nn.log_softmax(head.logits(hidden))


log_probs = compiled(_log_probs, static_argnums=0)
step = compiled(GptStepper.step)


def test_packed_rows_equal_each_document_alone_in_float64(config):
    params, tokens = random_params(config), TOKENS[:, :16]
    segments = np.array([[0] * 16, [0] * 7 + [1] + [2] * 8, [1] * 15 + [2]], np.int32)
    found = np.asarray(log_probs(config, params, tokens, segments))
    for row in range(3):
        for document in set(segments[row]):
            part = segments[row] == document
            np.testing.assert_allclose(found[row, part], oracle.log_probs(config, params, tokens[row, part]), atol=1e-4)

    changed = tokens.copy()
    changed[0, 9:], changed[1, :8] = 3, 4
    again = np.asarray(log_probs(config, params, changed, segments))
    assert np.array_equal(again[0, :9], found[0, :9]) and np.array_equal(again[1, 8:], found[1, 8:])
    assert np.array_equal(again[2], found[2])


def test_padded_batches_and_the_cache_equal_float64_past_the_context(config):
    params, lengths = random_params(config), [1, 11, 21]
    stepper = GptStepper(params, config)
    scored = network_scorer(config, params, 0, Spread.of()).log_probs(
        [row[1 : n + 20] for row, n in zip(TOKENS, lengths, strict=True)]
    )
    texts = TOKENS.copy()
    texts[:, 0] = 0
    logits, state = read_prompts(stepper, [row[:n] for row, n in zip(texts, lengths, strict=True)], 20)
    for made in range(20):
        for row, n in enumerate(np.add(lengths, made)):
            expected = oracle.log_probs(config, params, last_window(texts[row, :n], 16))[-1]
            np.testing.assert_allclose(jax.nn.log_softmax(logits)[row], expected, atol=1e-4)
            assert scored[row][n - 1] == pytest.approx(expected[texts[row, n]], abs=1e-4)
        logits, state = step(stepper, state, texts[np.arange(3), np.add(lengths, made)])


def test_bfloat16_keeps_rotary_angles_exact_far_into_the_context():
    config = dataclasses.replace(BASE, context=600, layers=1, precision="bfloat16")
    params, tokens = random_params(config), np.resize(TOKENS, (1, 600))
    error = np.abs(log_probs(config, params, tokens, None)[0] - oracle.log_probs(config, params, tokens[0]))
    assert 0 < error[-100:].mean() < 2 * error[:100].mean() < 0.02


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_float32_is_true_float32_on_accelerators(platform, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: platform)
    function = jax.jit(lambda params: _log_probs(BASE, params, TOKENS[:, :16], None))
    program = jax.export.export(function, platforms=[platform])(param_shapes(BASE)).mlir_module()
    products = re.findall(r"stablehlo.dot_general.*", program)
    assert products and all("HIGHEST, HIGHEST" in line for line in products) and "bf16" not in program


@pytest.mark.parametrize(
    ("preset", "count"),
    [("gpt2", 124_439_808), ("gpt2-medium", 354_823_168), ("gpt2-large", 774_030_080), ("gpt2-xl", 1_557_611_200)],
)
def test_gpt2_presets_have_the_published_sizes(preset, count):
    config = ModelConfig(**PRESETS[preset]["model"], vocab_size=PRESETS[preset]["vocab_size"], scan_layers=True)
    assert count_params(param_shapes(config)) == count
