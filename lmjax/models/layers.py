"""Linear layers, norms and dropout."""

import math
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt32

from lmjax.config.schema import ModelConfig
from lmjax.models.arithmetic import activation_type, narrow_product
from lmjax.parallel.mesh import shard

GPT2_SCALE = 0.02
NORM_EPSILON = 1e-5


class Linear(nn.Module):
    """A dense layer in the model's precision. `closes_branch` marks one that writes to the residual stream."""

    config: ModelConfig
    features: int
    closes_branch: bool = False

    @nn.compact
    def __call__(self, x: Float[Array, "... inputs"]) -> Float[Array, "... features"]:
        config, inputs = self.config, x.shape[-1]
        if config.weight_init == "gpt2":
            scale = GPT2_SCALE * (2 * config.layers) ** (-0.5 * self.closes_branch)
        else:
            scale = 0.0 if self.closes_branch else inputs**-0.5
        # A branch widens into features that tensor shards divide, and sums over them on the way out.
        axes = ("features", "width") if self.closes_branch else ("width", "features")
        kernel = weight(self, "kernel", normal(scale, *axes), (inputs, self.features))

        def placed(rows: Array, is_split: bool) -> Array:
            return shard(rows, config.mesh, "batch", *[None] * (x.ndim - 2), "features" if is_split else None)

        y = narrow_product("ni,io->no", placed(x, self.closes_branch).reshape(-1, inputs), kernel, config.precision)
        if config.bias:
            y += weight(self, "bias", nn.initializers.zeros, (self.features,)).astype(y.dtype)
        y = y.reshape(*x.shape[:-1], self.features).astype(activation_type(config.precision))
        return placed(y, not self.closes_branch)


def normal(scale: float, *axes: str | None) -> Callable[..., Any]:
    """An initializer. `axes` are the logical names by which the parameter is sharded; with none it stays whole."""
    initializer = nn.initializers.normal(scale) if scale else nn.initializers.zeros
    return nn.with_logical_partitioning(initializer, axes) if axes else initializer


def weight(module: nn.Module, name: str, start: Callable[..., Any], shape: tuple[int, ...]) -> Any:
    """As `module.param`, less its check of the shape, which is a third of the time to trace a model."""
    is_there = module.has_variable("params", name)
    return nn.unbox(module.get_variable("params", name)) if is_there else module.param(name, start, shape)


def look_up(config: ModelConfig, table: Float[Array, "rows width"], ids: Array) -> Float[Array, "batch time width"]:
    """Rows of an embedding table. Its FSDP shards are gathered first, because that mesh axis splits the batch too."""
    return shard(shard(table, config.mesh, None, "features")[ids], config.mesh, "batch", None, "features")


@partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def standardize(
    x: Float[Array, "... features"], centre: bool, epsilon: float = NORM_EPSILON
) -> Float[Array, "... features"]:
    """Unit root mean square along the last axis. The closed-form gradient takes fewer passes than autodiff's."""
    return _standardize(x, centre, epsilon)[0]


def _standardize(x: Array, centre: bool, epsilon: float) -> tuple[Array, tuple[Array, Array]]:
    x = x - x.mean(-1, keepdims=True) if centre else x
    scale = jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + epsilon)
    return x * scale, (x, scale)


def _standardize_backward(centre: bool, _: float, saved: tuple[Array, Array], cotangent: Array) -> tuple[Array]:
    x, scale = saved
    along_x = x * (jnp.mean(cotangent * x, -1, keepdims=True) * scale * scale)
    return ((cotangent - along_x - (cotangent.mean(-1, keepdims=True) if centre else 0)) * scale,)


standardize.defvjp(_standardize, _standardize_backward)


class Norm(nn.Module):
    """RMSNorm or LayerNorm, always in float32."""

    config: ModelConfig

    @nn.compact
    def __call__(self, x: Float[Array, "... width"]) -> Float[Array, "... width"]:
        centre = self.config.norm == "layer"
        y = standardize(x.astype(jnp.float32), centre, self.config.norm_epsilon)
        y *= weight(self, "scale", nn.initializers.ones, x.shape[-1:])
        return y + weight(self, "bias", nn.initializers.zeros, x.shape[-1:]) if centre and self.config.bias else y


def scramble(bits: UInt32[Array, "..."]) -> UInt32[Array, "..."]:
    """A 32-bit hash in which each input bit reaches every output bit (the constants are MurmurHash3's)."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


def is_kept(rate: float, seeds: UInt32[Array, " batch"], site: str, places: UInt32[Array, "#batch ..."]) -> Array:
    """A draw depends on its row's seed, the site and the place. A hash fuses into its neighbours; threefry does not."""
    row_bits = scramble(seeds ^ np.uint32(zlib.crc32(site.encode()))).reshape(-1, *[1] * (places.ndim - 1))
    return scramble(places * np.uint32(0x9E3779B1) + row_bits) >= np.uint32(rate * 2**32)


def dropout(
    x: Float[Array, "batch ..."], rate: float, seeds: UInt32[Array, " batch"] | None, site: str, shared: bool = False
) -> Array:
    """A `shared` mask is the same at every time."""
    if seeds is None or not rate:
        return x
    shape = (1, 1, *x.shape[2:]) if shared else (1, *x.shape[1:])
    places = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
    return jnp.where(is_kept(rate, seeds, site, places), x * (1 / (1 - rate)), 0)
