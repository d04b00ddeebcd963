"""Attention back ends: from queries, keys, values and a mask to mixed values."""

import dataclasses
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int

from lmjax.config.schema import ModelConfig, Precision
from lmjax.interface import UserError
from lmjax.models.arithmetic import contract, product
from lmjax.parallel.devices import is_recent_nvidia, on_cpu
from lmjax.parallel.mesh import per_shard

Heads = Float[Array, "batch heads time head"]  # keys and values may have fewer heads and more positions

HIDDEN = -1e30
QUERY_BLOCK = 128
MAX_BLOCKS = 8  # each block is more code to compile


@struct.dataclass
class Mask:
    """Which keys each query may read: those in its own document and within the window; in a decoder, no later ones."""

    queries: Int[Array, "batch time"]  # each query's place among the keys; batch may be 1
    segments: Int[Array, "batch time"] | None
    bias: Float[Array, "batch heads time keys"] | None
    keys: int = struct.field(pytree_node=False)
    window: int | None = struct.field(pytree_node=False)
    is_causal: bool = struct.field(pytree_node=False, default=True)
    is_real: Int[Array, "batch keys"] | None = None  # 0 for the padding of a source; packed sources count from 1
    reads: Int[Array, "batch time"] | None = None  # which of those each query reads
    descendants: Int[Array, "batch keys"] | None = None  # in a tree of texts: how many of the next tokens follow a key

    def allowed(self) -> Bool[Array, "batch 1 time keys"]:
        distance = self.queries[:, None, :, None] - jnp.arange(self.keys)
        reach = self.window or 2**30
        allowed = (distance > (-1 if self.is_causal else -reach)) & (distance < reach)
        if self.is_real is not None:
            allowed &= self.is_real[:, None, None, :] > 0
        if self.reads is not None and self.is_real is not None:
            allowed &= self.is_real[:, None, None, :] == self.reads[:, None, :, None]
        if self.descendants is not None:
            allowed &= distance <= self.descendants[:, None, None, :]
        if self.segments is not None:
            allowed &= self.segments[:, None, :, None] == self.segments[:, None, None, :]
        return allowed

    def additive(self) -> Float[Array, "batch heads time keys"]:
        """The mask and the position bias as one term to add to the logits."""
        return jnp.where(self.allowed(), 0.0 if self.bias is None else self.bias, HIDDEN).astype(jnp.float32)


def share_heads(x: Heads, heads: int) -> Heads:
    """Repeat grouped keys or values, so that each query head has its own."""
    return jnp.repeat(x, heads // x.shape[1], axis=1)


def reference(config: ModelConfig, query: Heads, key: Heads, value: Heads, mask: Mask) -> Heads:
    """The textbook form, against which the others are checked."""
    key, value = share_heads(key, query.shape[1]), share_heads(value, query.shape[1])
    logits = product("bhtd,bhsd->bhts", query, key, config.precision) * config.head_width**-0.5
    return product("bhts,bhsd->bhtd", jax.nn.softmax(logits + mask.additive()), value, config.precision)


def blocked(config: ModelConfig, query: Heads, key: Heads, value: Heads, mask: Mask) -> Heads:
    """For CPUs: each block of queries reads only the keys it can see, which skips most of the masked half."""
    time = query.shape[2]
    query, key, value = (share_heads(x, query.shape[1]).astype(jnp.float32) for x in (query, key, value))
    query, additive = query * config.head_width**-0.5, mask.additive()
    if time < mask.keys or not mask.is_causal:
        return _attend(config.precision, query, key, value, additive)
    size = QUERY_BLOCK * -(-time // (QUERY_BLOCK * MAX_BLOCKS))
    blocks = []
    for start in range(0, time, size):
        rows, seen = slice(start, start + size), slice(max(0, start - (mask.window or time)), start + size)
        operands = query[:, :, rows], key[:, :, seen], value[:, :, seen], additive[:, :, rows, seen]
        blocks.append(_attend(config.precision, *operands))
    return jnp.concatenate(blocks, axis=2)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _attend(precision: Precision, query: Heads, key: Heads, value: Heads, additive: Array) -> Heads:
    """Softmax attention that divides the small result, not the large weights, as flash attention does."""
    return _attend_forward(precision, query, key, value, additive)[0]


def _operand(x: Heads, precision: Precision) -> Float[Array, "batch*heads time features"]:
    """Rounded and laid out in memory head by head. Given a transposed view, XLA would multiply in float32."""
    return jax.lax.optimization_barrier(x.astype(precision).reshape(-1, *x.shape[2:]))


def _attend_forward(
    precision: Precision, query: Heads, key: Heads, value: Heads, additive: Array
) -> tuple[Heads, tuple[Array, ...]]:
    rows = query.shape[:3]
    query, key, value = (_operand(x, precision) for x in (query, key, value))
    logits = contract("ntd,nsd->nts", query, key).reshape(*rows, -1) + additive
    weights = jnp.exp(logits - logits.max(-1, keepdims=True))
    share = 1 / weights.sum(-1, keepdims=True)
    weights = _operand(weights, precision)
    mixed = contract("nts,nsd->ntd", weights, value).reshape(*rows, -1) * share
    return mixed, (query, key, value, additive, weights, share, mixed)


def _attend_backward(precision: Precision, saved: tuple[Array, ...], cotangent: Heads) -> tuple[Array, ...]:
    query, key, value, additive, weights, share, mixed = saved
    cotangent *= share
    expected = jnp.sum(cotangent * mixed, -1).reshape(len(query), -1, 1)
    cotangent = _operand(cotangent, precision)
    logits = (contract("ntd,nsd->nts", cotangent, value) - expected) * weights.astype(jnp.float32)
    flat = (
        contract("nts,nsd->ntd", logits.astype(precision), key),
        contract("nts,ntd->nsd", logits.astype(precision), query),
        contract("nts,ntd->nsd", weights, cotangent),
        logits,
    )
    *inputs, logits = (x.reshape(*mixed.shape[:2], *x.shape[1:]) for x in flat)
    return *inputs, logits.sum([axis for axis in (0, 1) if additive.shape[axis] == 1], keepdims=True)


_attend.defvjp(_attend_forward, _attend_backward)


def fused(config: ModelConfig, query: Heads, key: Heads, value: Heads, mask: Mask, implementation: str) -> Heads:
    """JAX's own kernel. It takes no segment ids, so packed documents cost a dense mask."""
    query, key, value = (x.swapaxes(1, 2).astype(config.precision) for x in (query, key, value))
    bias, allowed = None if mask.bias is None else mask.bias.astype(config.precision), None
    if mask.window or any(each is not None for each in (mask.segments, mask.is_real, mask.descendants)):
        allowed = mask.allowed()  # not as a bias, whose gradient cuDNN would compute
        allowed |= ~allowed.any(-1, keepdims=True)  # or padding that sees nothing would have a gradient of NaN
    mixed = jax.nn.dot_product_attention(
        query, key, value, bias, allowed, is_causal=mask.is_causal, implementation=implementation
    )  # type: ignore[call-overload]
    return mixed.swapaxes(1, 2)


def _suits_cudnn(config: ModelConfig, mask: Mask) -> bool:
    whole_rows = mask.queries.shape[1] == mask.keys and mask.keys % 2 == 0
    return config.precision == "bfloat16" and config.head_width % 8 == 0 and config.head_width <= 128 and whole_rows


def _suits_splash(mask: Mask) -> bool:
    is_plain = mask.bias is None and mask.descendants is None and mask.is_causal
    return mask.queries.shape[1] == mask.keys and mask.keys % 128 == 0 and is_plain


def splash(config: ModelConfig, query: Heads, key: Heads, value: Heads, mask: Mask) -> Heads:
    """For TPUs. Cached steps and short rows go without it, and so does float32, which its products would round."""
    if config.context % 128 or mask.bias is not None:
        raise UserError("--model.attention splash needs a context that is a multiple of 128, and no position bias.")
    if not _suits_splash(mask) or (config.precision == "float32" and not on_cpu()):
        return reference(config, query, key, value, mask)
    from lmjax.models.splash import splash_attention  # Pallas is slow to import

    query, key, value = (x.astype(config.precision) for x in (query * config.head_width**-0.5, key, value))
    return splash_attention(query, key, value, mask.segments, mask.window)


def auto(config: ModelConfig, query: Heads, key: Heads, value: Heads, mask: Mask) -> Heads:
    if config.has_kernels and query.shape[2] == 1:
        from lmjax.models.cpu_calls import attend_one

        return attend_one(query * config.head_width**-0.5, key, value, mask.additive())
    if on_cpu():
        return blocked(config, query, key, value, mask)
    # A position bias would lose precision in cuDNN, which takes it in bfloat16.
    if is_recent_nvidia() and _suits_cudnn(config, mask) and mask.bias is None:
        return fused(config, query, key, value, mask, "cudnn")
    if jax.default_backend() == "tpu" and config.precision == "bfloat16" and _suits_splash(mask):
        return splash(config, query, key, value, mask)
    return reference(config, query, key, value, mask)


def cudnn(config: ModelConfig, query: Heads, key: Heads, value: Heads, mask: Mask) -> Heads:
    """As `auto`, but training fails rather than go without cuDNN. Float32 and cached steps never use it."""
    if config.precision == "float32" or mask.queries.shape[1] != mask.keys:
        return auto(config, query, key, value, mask)
    if not (is_recent_nvidia() and _suits_cudnn(config, mask)):
        raise UserError(
            "--model.attention cudnn needs an NVIDIA GPU of the Ampere generation or later, an even context, "
            "and a head width that is a multiple of 8 up to 128. Use --model.attention auto."
        )
    return fused(config, query, key, value, mask, "cudnn")


def _on_own_heads(
    backend: Callable[..., Heads], config: ModelConfig, query: Heads, key: Heads, value: Heads, mask: Mask
) -> Heads:
    """Rows and heads are independent, so on a mesh each device runs the kernel on its own, with no communication."""

    def attend(query: Heads, key: Heads, value: Heads, rows: Mask, bias: Array | None) -> Heads:
        return backend(config, query, key, value, dataclasses.replace(rows, bias=bias))

    split = ("batch", "heads")
    parts = (query, split), (key, split), (value, split), (dataclasses.replace(mask, bias=None), ("batch",))
    return per_shard(attend, config.mesh, *parts, (mask.bias, split), like=0)


ATTENTIONS: dict[str, Callable[..., Heads]] = {
    backend.__name__: partial(_on_own_heads, backend) for backend in (auto, reference, blocked, cudnn, splash)
}
