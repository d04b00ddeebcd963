"""The output layer, applied a few positions at a time so that a large vocabulary's logits never exist whole."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int

from lmjax.config.schema import Precision
from lmjax.models.arithmetic import narrow_product, product
from lmjax.parallel.devices import on_cpu
from lmjax.parallel.mesh import MaybeMesh, per_shard

Hidden = Float[Array, "batch time width"]
Targets = Int[Array, "batch time"]
PerToken = Float[Array, "batch time"]

CPU_CHUNK_LOGITS = 2**22  # stays in the last-level cache
ACCELERATOR_CHUNK_LOGITS = 2**29
ALIGNMENT, NEVER = 128, -1e9
MIN_CHUNK_TOKENS = 512  # each chunk reads the whole table and adds to its whole gradient


def chunk_tokens(vocab_size: int, platform: str) -> int:
    return max(MIN_CHUNK_TOKENS, (CPU_CHUNK_LOGITS if platform == "cpu" else ACCELERATOR_CHUNK_LOGITS) // vocab_size)


@struct.dataclass
class Head:
    table: Float[Array, "vocab width"]
    cap: float | None = struct.field(pytree_node=False)
    precision: Precision = struct.field(pytree_node=False)
    mesh: MaybeMesh = struct.field(pytree_node=False, default=None)
    bias: Float[Array, " vocab"] | None = None

    def logits(self, hidden: Float[Array, "... width"], multiply: Any = product) -> Float[Array, "... vocab"]:
        rows = hidden.reshape(-1, hidden.shape[-1])
        logits = multiply("nd,vd->nv", rows, self.table, self.precision).astype(jnp.float32)
        logits = (logits if self.bias is None else logits + self.bias).reshape(*hidden.shape[:-1], -1)
        return self.cap * jnp.tanh(logits / self.cap) if self.cap else logits

    def log_probs(self, hidden: Hidden, targets: Targets) -> PerToken:
        return self._on_own_tokens(_chunked_log_probs, hidden, targets)

    def summed_loss(self, hidden: Hidden, targets: Targets, weights: PerToken) -> Float[Array, ""]:
        """Weighted cross-entropy in nats. Differentiable in the head and the hidden states, not in the weights."""

        def own_loss(head: Head, *arrays: Array) -> Array:
            return _summed_loss(head._aligned(), *arrays)[None, None]

        return self._on_own_tokens(own_loss, hidden, targets, weights).sum()

    def _aligned(self) -> "Head":
        """With tokens that never occur, up to a size at which an accelerator's products are fast."""
        if on_cpu() or self.cap or not (spare := -len(self.table) % ALIGNMENT):
            return self
        bias = jnp.zeros(len(self.table)) if self.bias is None else self.bias
        table, bias = jnp.pad(self.table, [(0, spare), (0, 0)]), jnp.pad(bias, (0, spare), constant_values=NEVER)
        return Head(table, None, self.precision, self.mesh, bias)

    def _on_own_tokens(self, function: Callable[..., Array], *arrays: Array) -> Array:
        """On a mesh the table is gathered and the tokens stay split, so that logits never cross between devices."""
        whole_head = Head(self.table, self.cap, self.precision, None, self.bias), ()
        return per_shard(function, self.mesh, whole_head, *((x, ("batch", "time")) for x in arrays), like=2)

    def _chunks(self, *arrays: Array) -> Sequence[Array]:
        """Split along time: [batch, time, ...] to [chunks, batch, span, ...]."""
        batch, time = arrays[0].shape[:2]
        count = min(time, -(-batch * time // chunk_tokens(len(self.table), jax.default_backend())))
        padded = (jnp.pad(x, [(0, 0), (0, -time % count)] + [(0, 0)] * (x.ndim - 2)) for x in arrays)
        return [x.reshape(batch, count, -1, *x.shape[2:]).swapaxes(0, 1) for x in padded]


def _join(chunked: Array, time: int) -> Array:
    return chunked.swapaxes(0, 1).reshape(chunked.shape[1], -1, *chunked.shape[3:])[:, :time]


def _chunked_log_probs(head: Head, hidden: Hidden, targets: Targets) -> PerToken:
    def one(chunk: Sequence[Array]) -> PerToken:
        logits = head.logits(chunk[0])
        return jnp.take_along_axis(logits, chunk[1][..., None], axis=-1)[..., 0] - jax.nn.logsumexp(logits, axis=-1)

    return _join(jax.lax.map(one, head._chunks(hidden, targets)), targets.shape[1])


@jax.custom_vjp
def _summed_loss(head: Head, hidden: Hidden, targets: Targets, weights: PerToken) -> Array:
    return -jnp.sum(_chunked_log_probs(head, hidden, targets) * weights)


def _loss_and_gradients(head: Head, hidden: Hidden, targets: Targets, weights: PerToken) -> tuple[Array, Any]:
    """The loss is a scalar, so each chunk's gradients can be taken at once, with no second pass over its logits."""

    def add_chunk(sums: Any, chunk: Sequence[Array]) -> tuple[Any, Array]:
        hidden, targets, weights = chunk
        logits, pull_back = jax.vjp(partial(Head.logits, multiply=narrow_product), head, hidden)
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
