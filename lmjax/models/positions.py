"""Position encodings. Each maps the positions of queries and keys to an `Encoding`, once for all layers."""

from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from numpy.typing import NDArray

from lmjax.config.schema import ModelConfig
from lmjax.models.layers import GPT2_SCALE, look_up, normal

Positions = Int[Array, "batch time"]  # counted from the start of the document or window; batch may be 1


class Encoding(NamedTuple):
    """The three places where position can enter a transformer. Batch axes may be 1."""

    added: Float[Array, "batch time width"] | None = None  # to the token embeddings
    angles: Float[Array, "batch time half_head"] | None = None  # by which queries and keys are turned
    bias: Float[Array, "batch heads time keys"] | None = None  # on the attention logits


def _angles(positions: Positions, count: int, base: float) -> Float[Array, "batch time count"]:
    return positions[..., None].astype(jnp.float32) * (base ** (-np.arange(count) / count)).astype(np.float32)


def embedding_scale(config: ModelConfig) -> float:
    return GPT2_SCALE if config.weight_init == "gpt2" else 1.0


class Learned(nn.Module):
    config: ModelConfig

    @nn.compact
    def __call__(self, queries: Positions, keys: Positions) -> Encoding:
        init = normal(min(embedding_scale(self.config), 0.3), None, "table_width")
        table = self.param("embedding", init, (self.config.context, self.config.width))
        return Encoding(added=look_up(self.config, table, queries))


def sinusoidal(config: ModelConfig, queries: Positions, keys: Positions) -> Encoding:
    angles = _angles(queries, -(-config.width // 2), 10_000.0)
    waves = jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], axis=-1)
    return Encoding(added=waves[..., : config.width] * embedding_scale(config))


def rotary(config: ModelConfig, queries: Positions, keys: Positions) -> Encoding:
    return Encoding(angles=_angles(queries, config.head_width // 2, config.rotary_base))


def alibi(config: ModelConfig, queries: Positions, keys: Positions) -> Encoding:
    # The paper's slopes: geometric for a power of two of heads, then every other slope of the next power.
    whole = 1 << (config.heads.bit_length() - 1)
    steps = np.concatenate([np.arange(whole) + 1, np.arange(config.heads - whole) + 0.5])
    slopes = jnp.asarray(2 ** (-8 * steps / whole), jnp.float32)
    return Encoding(bias=-slopes[:, None, None] * jnp.abs(queries[:, None, :, None] - keys[:, None, None, :]))


def _buckets(count: int, reach: int) -> NDArray[np.int32]:
    """Of each distance up to `reach`: half of them exact, and half growing by equal factors."""
    exact, distances = count // 2, np.arange(reach + 1)
    # In float32, as the reference has it: a distance on the edge of a bucket depends on the rounding.
    share = np.log(np.maximum(distances, 1).astype(np.float32) / exact) / np.float32(np.log(reach / exact))
    return np.where(distances < exact, distances, np.minimum(exact + share * (count - exact), count - 1)).astype(
        np.int32
    )


class Relative(nn.Module):
    """T5's: a learned bias for each head and bucket of distance. An encoder has half the buckets for each direction."""

    config: ModelConfig

    @nn.compact
    def __call__(self, queries: Positions, keys: Positions) -> Encoding:
        config = self.config
        table = self.param("embedding", normal(0), (config.relative_buckets, config.heads))
        count, ago = config.relative_buckets // (1 + config.is_encoder), queries[:, :, None] - keys[:, None, :]
        buckets = jnp.asarray(_buckets(count, config.relative_distance))[
            jnp.minimum(jnp.abs(ago), config.relative_distance)
        ]
        return Encoding(bias=table[buckets + count * ((ago < 0) & config.is_encoder)].transpose(0, 3, 1, 2))


def no_positions(config: ModelConfig, queries: Positions, keys: Positions) -> Encoding:
    return Encoding()


def rotate(x: Float[Array, "batch time heads head"], angles: Float[Array, "batch time half_head"]) -> Array:
    """Turn each pair of features (i, i + half) by its angle."""
    cos, sin = jax.lax.optimization_barrier((jnp.cos(angles)[:, :, None], jnp.sin(angles)[:, :, None]))
    first, second = jnp.split(x, 2, axis=-1)
    return jnp.concatenate([first * cos - second * sin, first * sin + second * cos], axis=-1)


POSITIONS: dict[str, Callable[..., object]] = {
    "learned": Learned,
    "sinusoidal": sinusoidal,
    "rotary": rotary,
    "alibi": alibi,
    "relative": Relative,
    "none": no_positions,
}
