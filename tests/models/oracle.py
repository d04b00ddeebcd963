"""The GPT again, in float64 NumPy, one position and one head at a time. It shares no code with lmjax."""

import jax
import numpy as np
from scipy.special import erf, expit, log_softmax, softmax

ACTIVATIONS = {
    "relu2": lambda x: np.maximum(x, 0) ** 2,
    "gelu": lambda x: x * (1 + erf(x / np.sqrt(2))) / 2,
    "gelu-tanh": lambda x: x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2,
    "swiglu": lambda x: x * expit(x),
}
ALIBI_SLOPES = {4: [2**-2, 2**-4, 2**-6, 2**-8], 6: [2**-2, 2**-4, 2**-6, 2**-8, 2**-1, 2**-3]}


def murmur(bits):
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        bits = ((bits % 2**32) ^ ((bits % 2**32) >> shift)) * factor % 2**32
    return bits


def linear(x, weights):
    return x @ weights["kernel"] + weights.get("bias", 0)


def unit_rms(x):
    return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-5)


def norm(config, x, weights):
    x = x - x.mean(-1, keepdims=True) if config.norm == "layer" else x
    return unit_rms(x) * weights["scale"] + weights.get("bias", 0)


def attention(config, x, weights):
    time, size = len(x), config.width // config.heads
    query, key, value = (linear(x, weights[name]).reshape(time, -1, size) for name in ("query", "key", "value"))
    if config.qk_norm:
        query, key = unit_rms(query), unit_rms(key)
    if config.positions == "rotary":
        turn = np.exp(1j * np.arange(time)[:, None, None] * config.rotary_base ** (-np.arange(0, size, 2) / size))
        query, key = ((y[..., : size // 2] + 1j * y[..., size // 2 :]) * turn for y in (query, key))
    mixed = np.zeros((time, config.heads, size))
    for t, head in np.ndindex(time, config.heads):
        seen = np.arange(max(0, t + 1 - (config.window or time)), t + 1)
        group = head * key.shape[1] // config.heads
        logits = (key[seen, group] @ query[t, head].conj()).real / np.sqrt(size)
        if config.positions == "alibi":
            logits -= ALIBI_SLOPES[config.heads][head] * (t - seen)
        mixed[t, head] = softmax(logits) @ value[seen, group]
    return linear(mixed.reshape(time, -1), weights["out"])


def mlp(config, x, weights):
    hidden = ACTIVATIONS[config.mlp](linear(x, weights["up"]))
    return linear(hidden * linear(x, weights["gated"]) if config.mlp == "swiglu" else hidden, weights["down"])


def embed(config, params, tokens):
    x, time = params["embedding"][tokens], len(tokens)
    for t in range(time):
        code = murmur(int(tokens[t]) + 1)
        for ago in range(1, config.ngram_order):
            code = murmur(code + (int(tokens[t - ago]) + 1 if ago <= t else 0))
            x[t] += params["ngram_embedding"][code % config.ngram_rows]
    if config.positions == "learned":
        x += params["Learned_0"]["embedding"][:time]
    if config.positions == "sinusoidal":
        angles = np.arange(time)[:, None] / 10_000 ** (np.arange(0, config.width, 2) / config.width)
        x += np.hstack([np.sin(angles), np.cos(angles)])
    return x


def log_probs(config, params, tokens):
    """[time, vocab] for one document."""
    params = jax.tree.map(lambda x: np.asarray(x, np.float64), params)
    x = embed(config, params, tokens)
    for layer in range(config.layers):
        block = (
            jax.tree.map(lambda x, i=layer: x[i], params["blocks"]) if config.scan_layers else params[f"block_{layer}"]
        )
        for name, branch in (("attention", attention), ("mlp", mlp)):
            y = norm(config, x, block[f"{name}_norm"]) if config.norm_position == "pre" else x
            shifted = y.copy()
            for ago in range(1, config.token_shift + 1):
                shifted[ago:] += block[f"{name}_shift"][f"ago_{ago}"] * y[:-ago]
            x = x + branch(config, shifted, block[name])
            if config.norm_position == "post":
                x = norm(config, x, block[f"{name}_norm"])
    if config.norm_position == "pre":
        x = norm(config, x, params["final_norm"])
    logits = x @ params["embedding" if config.tied_head else "head"].T
    if config.tied_head and config.weight_init == "fan-in":
        logits /= np.sqrt(config.width)
    return log_softmax(config.logit_cap * np.tanh(logits / config.logit_cap) if config.logit_cap else logits, -1)
