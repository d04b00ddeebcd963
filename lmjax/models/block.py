"""The one transformer block."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, UInt32

from lmjax.config.plugins import build
from lmjax.config.schema import ModelConfig
from lmjax.models.arithmetic import activation_type
from lmjax.models.attention import ATTENTIONS, Heads, Mask
from lmjax.models.layers import Linear, Norm, dropout, normal, standardize
from lmjax.models.mlps import MLPS
from lmjax.models.positions import rotate
from lmjax.parallel.mesh import shard

Stream = Float[Array, "batch time width"]


class Layout(NamedTuple):
    """Where the tokens stand: the same for every layer."""

    positions: Int[Array, "batch time"]
    angles: Float[Array, "batch time half_head"] | None
    mask: Mask


def earlier(module: nn.Module, x: Array, positions: Int[Array, "batch time"], count: int) -> list[Array]:
    """`x` as it was 1 to `count` tokens ago, zero before the document's start. Caches the tail when decoding."""
    batch, time, *rest = x.shape
    padding = jnp.zeros((batch, count, *rest), x.dtype)
    tail = module.get_variable("cache", "tail", padding)
    history = jnp.concatenate([tail, x], axis=1)
    if module.is_mutable_collection("cache"):
        # Right padding repeats the last real position, so the positions give each row's real length.
        length = positions[:, -1:] - positions[:, :1] + 1
        module.put_variable("cache", "tail", history[jnp.arange(batch)[:, None], length + jnp.arange(count)])
    place = positions.reshape(*positions.shape, *[1] * len(rest))
    return [jnp.where(place >= ago, history[:, count - ago : count - ago + time], 0) for ago in range(1, count + 1)]


class TokenShift(nn.Module):
    """A short causal convolution, one filter a feature: neighbours mix without spending attention heads on it."""

    config: ModelConfig

    @nn.compact
    def __call__(self, x: Stream, layout: Layout) -> Stream:
        count = self.config.token_shift
        past = earlier(self, x, layout.positions, count)
        return sum((self.param(f"ago_{i + 1}", normal(0.3), x.shape[-1:]) * past[i] for i in range(count)), start=x)


class Attention(nn.Module):
    config: ModelConfig

    @nn.compact
    def __call__(self, x: Stream, layout: Layout) -> Stream:
        config = self.config

        def project(name: str, heads: int, matched: bool) -> Heads:
            y = Linear(config, heads * config.head_width, name=name)(x).reshape(*x.shape[:2], heads, -1)
            if matched and config.qk_norm:
                y = standardize(y.astype(jnp.float32), False)
            if matched and layout.angles is not None:
                y = rotate(y, layout.angles)
            return shard(y.astype(activation_type(config.precision)).swapaxes(1, 2), config.mesh, "batch", "heads")

        # Three products, not one: joining their gradients costs a CPU more than it saves.
        query = project("query", config.heads, matched=True)
        key = self._remember("keys", project("key", config.kv_heads or config.heads, matched=True), layout)
        value = self._remember("values", project("value", config.kv_heads or config.heads, matched=False), layout)
        mixed = build(config.attention, ATTENTIONS, config)(query, key, value, layout.mask)
        return Linear(config, config.width, closes_branch=True, name="out")(mixed.swapaxes(1, 2).reshape(x.shape))

    def _remember(self, name: str, new: Heads, layout: Layout) -> Heads:
        """When decoding, start a cache with a prompt's keys or values, or add one token's to it."""
        if not self.is_mutable_collection("cache"):
            return new
        if self.has_variable("cache", name):
            rows = jnp.arange(new.shape[0])
            new = self.get_variable("cache", name).at[rows, :, layout.mask.queries[:, 0]].set(new[:, :, 0])
        self.put_variable("cache", name, new)
        return new


class Mlp(nn.Module):
    config: ModelConfig

    @nn.compact
    def __call__(self, x: Stream, layout: Layout) -> Stream:
        return build(self.config.mlp, MLPS, self.config)(x)


class Block(nn.Module):
    config: ModelConfig

    @nn.compact
    def __call__(self, x: Stream, layout: Layout, seeds: UInt32[Array, " batch"] | None) -> tuple[Stream, None]:
        """Returns a pair, as the body of a scan does."""
        config = self.config
        for name, branch in (("attention", Attention), ("mlp", Mlp)):
            norm = Norm(config, name=f"{name}_norm")
            y = shard(norm(x) if config.norm_position == "pre" else x, config.mesh, "batch")
            if config.token_shift:
                y = TokenShift(config, name=f"{name}_shift")(y, layout)
            y = shard(branch(config, name=name)(y, layout), config.mesh, "batch", "time")
            x = shard(x + dropout(y, config.dropout, seeds, name, config.shared_dropout), config.mesh, "batch", "time")
            x = norm(x) if config.norm_position == "post" else x
        return x, None
