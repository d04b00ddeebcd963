"""Logit filters. Their settings are traced, so one compiled loop serves them all."""

import numbers
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from lmjax.interface import UserError

Logits = Float[Array, "batch vocab"]

BLOCK = 128  # tokens
ROUNDING = 1e-6  # a sum of float32 probabilities that lands this close to top-p has reached it


class Filters(NamedTuple):
    temperature: Any = 1.0
    top_k: Any = 0
    top_p: Any = 1.0
    min_p: Any = 0.0
    repetition_penalty: Any = 1.0

    def checked(self) -> "Filters":
        for name, value in self._asdict().items():
            if not isinstance(value, numbers.Real):
                raise UserError(f"--{name.replace('_', '-')} must be a number, not {value!r}.")
        for name, is_valid, wanted in (
            ("temperature", 0 <= self.temperature < 1e30, "0 (greedy) or more"),
            ("top_k", self.top_k >= 0, "0 (off) or more"),
            ("top_p", 0 <= self.top_p <= 1, "from 0 to 1"),
            ("min_p", 0 <= self.min_p <= 1, "from 0 to 1"),
            ("repetition_penalty", 1e-6 <= self.repetition_penalty <= 1e6, "above 0, where 1 is off"),
        ):
            if not is_valid:
                raise UserError(f"--{name.replace('_', '-')} must be {wanted}, not {getattr(self, name)}.")
        return Filters(*map(float, self))


def _keep_best(gaps: Logits, weights: Logits, wanted: Array) -> Logits:
    """Keep the fewest best tokens whose weights reach `wanted`, and any that tie with the last of them.

    Floats that are not negative order as their bits do, so 31 passes find the cut exactly, far sooner than a sort.
    """
    bits = jax.lax.bitcast_convert_type(jnp.abs(gaps), jnp.int32)

    def settle_bit(index: Array, cut: Array) -> Array:
        trial = cut | (1 << (30 - index))
        return jnp.where(jnp.sum(weights * (bits < trial), -1, keepdims=True) < wanted, trial, cut)

    return jnp.where(bits <= jax.lax.fori_loop(0, 31, settle_bit, jnp.zeros_like(bits[:, :1])), gaps, -jnp.inf)


def penalized(logits: Logits, seen: Bool[Array, "batch vocab"], penalty: Array) -> Logits:
    return logits * jnp.where(seen, jnp.where(logits > 0, 1 / penalty, penalty), 1)


def filter_logits(logits: Logits, seen: Bool[Array, "batch vocab"], filters: Filters) -> Logits:
    """Repetition penalty, temperature, top-k, top-p and min-p, in that order. Dropped tokens get minus infinity."""
    logits = penalized(logits, seen, filters.repetition_penalty)
    gaps = (logits - logits.max(-1, keepdims=True)) / jnp.where(filters.temperature > 0, filters.temperature, 1)
    gaps = jax.lax.cond(filters.top_k > 0, lambda: _keep_best(gaps, jnp.ones_like(gaps), filters.top_k), lambda: gaps)
    gaps = jax.lax.cond(
        filters.top_p < 1, lambda: _keep_best(gaps, jax.nn.softmax(gaps), filters.top_p - ROUNDING), lambda: gaps
    )
    return jnp.where(gaps >= jnp.log(filters.min_p) - ROUNDING, gaps, -jnp.inf)


def in_blocks(logits: Logits) -> Float[Array, "batch blocks block"]:
    """A running sum, an argmax or a top-k over a whole vocabulary is slow, so a search chooses among blocks first."""
    padded = jnp.pad(logits, [(0, 0), (0, -logits.shape[1] % BLOCK)], constant_values=-jnp.inf)
    return padded.reshape(len(logits), -1, BLOCK)
