"""The position-wise half of a block."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from lmjax.config.schema import ModelConfig
from lmjax.models.layers import Linear


def mlp(
    config: ModelConfig, x: Float[Array, "batch time width"], activation: Callable[[Array], Array], gated: bool = False
) -> Float[Array, "batch time width"]:
    width = config.hidden_width
    hidden = activation(Linear(config, width, name="up")(x).astype(jnp.float32))
    if gated:
        hidden *= Linear(config, width, name="gated")(x)
    return Linear(config, config.width, closes_branch=True, name="down")(hidden)


def gelu(x: Array) -> Array:
    # jax.nn.gelu's exact form goes through erfc, which is slower on a CPU.
    return 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5))


MLPS: dict[str, Callable[..., Array]] = {
    "relu2": partial(mlp, activation=lambda x: jnp.where(x < 0, 0, x * x)),
    "relu": partial(mlp, activation=jax.nn.relu),
    "gelu": partial(mlp, activation=gelu),
    "gelu-tanh": partial(mlp, activation=jax.nn.gelu),
    "swiglu": partial(mlp, activation=jax.nn.silu, gated=True),
    "geglu": partial(mlp, activation=jax.nn.gelu, gated=True),
}
