"""The one transformer block."""

import functools
from typing import Any, NamedTuple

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


class Source(NamedTuple):
    """What a decoder reads of its encoder."""

    states: Stream | None  # None once their keys and values are cached
    is_real: Int[Array, "batch time"]  # 0 for padding
    reads: Int[Array, "batch time"] | None = None  # where sources are packed: each target token's value of `is_real`


class Layout(NamedTuple):
    """Where the tokens stand: the same for every layer."""

    positions: Int[Array, "batch time"]
    angles: Float[Array, "batch time half_head"] | None
    mask: Mask
    source: Source | None = None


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
    reads_source: bool = False

    @nn.compact
    def __call__(self, x: Stream, layout: Layout) -> Stream:
        config = self.config

        def project(name: str, x: Stream, heads: int, matched: bool) -> Heads:
            y = Linear(config, heads * config.head_width, name=name)(x).reshape(*x.shape[:2], heads, -1)
            if matched and config.qk_norm:
                y = standardize(y.astype(jnp.float32), False)
            if matched and layout.angles is not None and not self.reads_source:
                y = rotate(y, layout.angles)
            return shard(y.astype(activation_type(config.precision)).swapaxes(1, 2), config.mesh, "batch", "heads")

        def keys_and_values(x: Stream) -> tuple[Heads, Heads]:
            heads = config.kv_heads or config.heads
            return project("key", x, heads, matched=True), project("value", x, heads, matched=False)

        # Three products, not one: joining their gradients costs a CPU more than it saves.
        query, mask = project("query", x, config.heads, matched=True), layout.mask
        if self.reads_source and layout.source:
            states, is_real, reads = layout.source
            names = "source_keys", "source_values"
            key, value = (
                (self.get_variable("cache", name) for name in names) if states is None else keys_and_values(states)
            )
            for name, each in zip(names, (key, value), strict=True) if self.is_mutable_collection("cache") else ():
                self.put_variable("cache", name, each)
            mask = Mask(mask.queries, None, None, is_real.shape[1], None, False, is_real, reads)
        else:
            key, value = (
                self._remember(*pair, layout) for pair in zip(("keys", "values"), keys_and_values(x), strict=True)
            )
        mixed = build(config.attention, ATTENTIONS, config)(query, key, value, mask).swapaxes(1, 2)
        return Linear(config, config.width, closes_branch=True, name="out")(mixed.reshape(*x.shape[:2], -1))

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
        cross: Any = {"cross": functools.partial(Attention, reads_source=True)} if layout.source else {}
        for name, branch in {"attention": Attention, **cross, "mlp": Mlp}.items():
            norm = Norm(config, name=f"{name}_norm")
            y = shard(norm(x) if config.norm_position == "pre" else x, config.mesh, "batch")
            if config.token_shift:
                y = TokenShift(config, name=f"{name}_shift")(y, layout)
            y = shard(branch(config, name=name)(y, layout), config.mesh, "batch", "time")
            x = shard(x + dropout(y, config.dropout, seeds, name, config.shared_dropout), config.mesh, "batch", "time")
            x = norm(x) if config.norm_position == "post" else x
        return x, None
