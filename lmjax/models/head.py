"""The output layer, applied a few positions at a time so that a large vocabulary's logits never exist whole."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int

from lmjax.config.schema import Precision
from lmjax.models.arithmetic import product
from lmjax.parallel.devices import on_cpu

Hidden = Float[Array, "batch time width"]
Targets = Int[Array, "batch time"]
PerToken = Float[Array, "batch time"]

CPU_CHUNK_LOGITS = 2**22  # stays in the last-level cache
ACCELERATOR_CHUNK_LOGITS = 2**29
MIN_CHUNK_TOKENS = 512  # each chunk reads the whole table and adds to its whole gradient


@struct.dataclass
class Head:
    table: Float[Array, "vocab width"]
    cap: float | None = struct.field(pytree_node=False)
    precision: Precision = struct.field(pytree_node=False)

    def logits(self, hidden: Float[Array, "... width"]) -> Float[Array, "... vocab"]:
        logits = product("nd,vd->nv", hidden.reshape(-1, hidden.shape[-1]), self.table, self.precision)
        logits = logits.reshape(*hidden.shape[:-1], -1)
        return self.cap * jnp.tanh(logits / self.cap) if self.cap else logits

    def log_probs(self, hidden: Hidden, targets: Targets) -> PerToken:
        chunked = jax.lax.map(lambda chunk: _log_probs(self.logits(chunk[0]), chunk[1]), self._chunks(hidden, targets))
        return _join(chunked, targets.shape[1])

    def summed_loss(self, hidden: Hidden, targets: Targets, weights: PerToken) -> Float[Array, ""]:
        """Weighted cross-entropy in nats. Differentiable in the head and the hidden states, not in the weights."""
        return _summed_loss(self, hidden, targets, weights)

    def _chunks(self, *arrays: Array) -> Sequence[Array]:
        """Split along time, not batch, which may be sharded: [batch, time, ...] to [chunks, batch, span, ...]."""
        batch, time = arrays[0].shape[:2]
        budget = CPU_CHUNK_LOGITS if on_cpu() else ACCELERATOR_CHUNK_LOGITS
        count = min(time, -(-batch * time // max(MIN_CHUNK_TOKENS, budget // len(self.table))))
        padded = (jnp.pad(x, [(0, 0), (0, -time % count)] + [(0, 0)] * (x.ndim - 2)) for x in arrays)
        return [x.reshape(batch, count, -1, *x.shape[2:]).swapaxes(0, 1) for x in padded]


def _join(chunked: Array, time: int) -> Array:
    return chunked.swapaxes(0, 1).reshape(chunked.shape[1], -1, *chunked.shape[3:])[:, :time]


def _log_probs(logits: Float[Array, "batch time vocab"], targets: Targets) -> PerToken:
    return jnp.take_along_axis(logits, targets[..., None], axis=-1)[..., 0] - jax.nn.logsumexp(logits, axis=-1)


@jax.custom_vjp
def _summed_loss(head: Head, hidden: Hidden, targets: Targets, weights: PerToken) -> Array:
    return -jnp.sum(head.log_probs(hidden, targets) * weights)


def _loss_and_gradients(head: Head, hidden: Hidden, targets: Targets, weights: PerToken) -> tuple[Array, Any]:
    """The loss is a scalar, so each chunk's gradients can be taken at once, with no second pass over its logits."""

    def add_chunk(sums: Any, chunk: Sequence[Array]) -> tuple[Any, Array]:
        hidden, targets, weights = chunk
        logits, pull_back = jax.vjp(Head.logits, head, hidden)
        normalizer = jax.nn.logsumexp(logits, axis=-1, keepdims=True)
        loss = jnp.sum((normalizer - jnp.take_along_axis(logits, targets[..., None], axis=-1))[..., 0] * weights)
        is_target = targets[..., None] == jnp.arange(logits.shape[-1])
        head_gradient, hidden_gradient = pull_back((jnp.exp(logits - normalizer) - is_target) * weights[..., None])
        return jax.tree.map(jnp.add, sums, (loss, head_gradient)), hidden_gradient

    zeros = jnp.zeros(()), jax.tree.map(jnp.zeros_like, head)
    (loss, head_gradient), hidden_gradient = jax.lax.scan(add_chunk, zeros, head._chunks(hidden, targets, weights))
    return loss, (head_gradient, _join(hidden_gradient, hidden.shape[1]))


def _scale_gradients(gradients: Any, cotangent: Array) -> tuple[Any, ...]:
    return (*jax.tree.map(lambda gradient: gradient * cotangent, gradients), None, None)


_summed_loss.defvjp(_loss_and_gradients, _scale_gradients)
