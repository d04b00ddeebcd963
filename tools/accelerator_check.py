"""Check each fused path against the reference, then time GPT-2 124M training beside compiled PyTorch."""

import dataclasses
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# PyTorch has to fit on the same GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.55")

import jax
import jax.numpy as jnp
import numpy as np
import optax
import tyro

from lmjax.config.presets import BERT_BLOCK, T5_BLOCK
from lmjax.config.schema import ModelConfig
from lmjax.models import bert, t5
from lmjax.models.networks import forward, param_shapes
from lmjax.models.stepper import GptStepper
from lmjax.parallel.devices import compiled, describe_hardware, is_recent_nvidia, on_cpu, prepare_process
from tools.throughput import Shape, lmjax_timer, median_rates, torch_timer

REFERENCE = ModelConfig(layers=2, width=256, heads=4, context=256, attention="reference", vocab_size=20_000)
CASES: dict[str, dict[str, Any]] = {
    "causal": {},
    "packed": {},
    "grouped-query": {"kv_heads": 2},
    "sliding window": {"window": 100},
    "biases and LayerNorm": {"bias": True, "head_bias": True, "norm": "layer", "mlp": "gelu-tanh"},
}
FLOAT32_ERROR = 1e-4
BFLOAT16_ERROR = 0.04
MEAN_DOCUMENT_TOKENS = 512


def relative_error(found: Any, expected: Any) -> float:
    """The worst of any array, as a share of that array's norm."""
    pairs = zip(jax.tree.leaves(jax.device_get(found)), jax.tree.leaves(jax.device_get(expected)), strict=True)
    return float(np.max([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs]))


def loss_and_gradients(config: ModelConfig, params: Any, tokens: Any, segments: Any) -> Any:
    def loss(params: Any) -> Any:
        hidden, head = forward(config, params, tokens[:, :-1], segments)
        if config.attention == "reference":
            return optax.softmax_cross_entropy_with_integer_labels(head.logits(hidden), tokens[:, 1:]).sum()
        return head.summed_loss(hidden, tokens[:, 1:], jnp.ones(hidden.shape[:2]))

    return jax.value_and_grad(loss)(params)


def two_way_states(config: ModelConfig, params: Any, tokens: Any, segments: Any) -> Any:
    if config.family == "bert":
        return bert.encode(config, params, tokens, segments, tokens % 2)
    return t5.decode(config, params, tokens, segments, tokens, None, segments, segments)[0]


def all_logits(config: ModelConfig, params: Any, tokens: Any) -> Any:
    hidden, head = forward(config, params, tokens)
    return head.logits(hidden)


def random_params(config: ModelConfig, random: np.random.Generator) -> Any:
    """Not the initial weights, whose zero output layers would hide attention."""

    def draw(x: Any) -> Any:
        return np.ones(x.shape, np.float32) if x.ndim == 1 else random.standard_normal(x.shape, np.float32) / 16

    return jax.tree.map(draw, param_shapes(config))


def errors() -> Iterator[tuple[str, float, float]]:
    random = np.random.default_rng(0)
    tokens = random.integers(REFERENCE.vocab_size, size=(4, REFERENCE.context + 1), dtype=np.int32)
    packed = np.cumsum(random.random((4, REFERENCE.context)) < 0.02, axis=1, dtype=np.int32)
    fused = "cudnn" if is_recent_nvidia() else "splash" if jax.default_backend() == "tpu" else "auto"
    step = compiled(loss_and_gradients, static_argnums=0)
    for name, settings in CASES.items():
        reference = dataclasses.replace(REFERENCE, **settings)
        arguments = random_params(reference, random), tokens, packed if name == "packed" else None
        fast = dataclasses.replace(reference, attention=fused, precision="bfloat16")
        error = relative_error(step(fast, *arguments), step(reference, *arguments))
        yield f"bfloat16, {fused} attention, chunked loss: {name}", error, BFLOAT16_ERROR

    block: Any
    for family, block in (("BERT", BERT_BLOCK), ("T5", T5_BLOCK)):
        reference = dataclasses.replace(REFERENCE, **block)
        arguments = random_params(reference, random), tokens[:, :-1], packed + 1
        fast = dataclasses.replace(reference, attention="auto", precision="bfloat16")
        run = compiled(two_way_states, static_argnums=0)
        yield (
            f"bfloat16, packed {family}",
            relative_error(run(fast, *arguments), run(reference, *arguments)),
            BFLOAT16_ERROR,
        )

    config = dataclasses.replace(REFERENCE, attention="auto")
    params = random_params(config, random)
    with jax.default_device(jax.devices("cpu")[0]):
        expected = np.asarray(jax.jit(all_logits, static_argnums=0)(REFERENCE, params, tokens[:, :-1]))
    found = compiled(all_logits, static_argnums=0)(config, params, tokens[:, :-1])
    yield "float32 logits against the CPU's", relative_error(found, expected), FLOAT32_ERROR

    def cached(stepper: GptStepper) -> Any:
        _, state = stepper.prefill(jnp.asarray(tokens[:, :100]), jnp.full(4, 100), config.context)
        return stepper.step(state, jnp.asarray(tokens[:, 100]))[0]

    found = compiled(cached)(GptStepper(params, config))
    yield "float32 logits from the cache", relative_error(found, expected[:, 100]), FLOAT32_ERROR


def main(torch_python: str | None = sys.executable, nanogpt: Path | None = None, batch: int | None = None) -> None:
    """Check this machine's fast paths and time them.

    Args:
        torch_python: A Python that has PyTorch; None skips the peer.
        nanogpt: A checkout of nanoGPT, to time its model instead of the stand-in.
        batch: Rows of 1,024 tokens. Default: 32 on an accelerator (for 80 GB), 1 on a CPU.
    """
    started = time.perf_counter()
    prepare_process()
    print(f"{describe_hardware()}, JAX {jax.__version__}")
    passed = True
    for name, error, limit in errors():
        passed &= error < limit
        print(f"{'ok  ' if error < limit else 'FAIL'} {name}: error {error:.1e}, limit {limit:g}", flush=True)

    shape = Shape(50_257, 768, 12, 12, 1024, batch or (1 if on_cpu() else 32), bias=True)
    steps, rounds = (1, 3) if on_cpu() else (16, 5)
    packed = median_rates({"lmjax, packed documents": lmjax_timer(shape, MEAN_DOCUMENT_TOKENS)}, steps, rounds)
    timers = {"lmjax": lmjax_timer(shape)}
    if torch_python and jax.default_backend() != "tpu":
        with torch_timer(torch_python, shape, "compiled", "cpu" if on_cpu() else "cuda", nanogpt) as peer:
            rates = median_rates(timers | {"compiled PyTorch": peer}, steps, rounds)
    else:
        rates = median_rates(timers, steps, rounds)
    for name, rate in (rates | packed).items():
        print(f"GPT-2 124M, batch {shape.batch}, {name}: {rate:,.0f} tokens/s")
    print(f"{'Passed' if passed else 'FAILED'} in {time.perf_counter() - started:.0f} s")
    sys.exit(not passed)


if __name__ == "__main__":
    tyro.cli(main)
