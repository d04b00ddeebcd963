"""A vision transformer: square patches as tokens, on the one stack."""

import dataclasses

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from lmjax.config.schema import ModelConfig
from lmjax.models.block import Stream
from lmjax.models.layers import GPT2_SCALE, Linear, normal
from lmjax.models.stack import run_stack


class ViT(nn.Module):
    config: ModelConfig
    patch: int  # pixels a side

    @nn.compact
    def __call__(self, pixels: Float[Array, "batch side side 3"]) -> Stream:
        """The first state stands for the whole picture."""
        config, (batch, side, _, colours) = dataclasses.replace(self.config, is_encoder=True), pixels.shape
        grid = pixels.reshape(batch, side // self.patch, self.patch, side // self.patch, self.patch, colours)
        patches = grid.transpose(0, 1, 3, 5, 2, 4).reshape(batch, -1, colours * self.patch**2)
        first = jnp.tile(self.param("first", normal(GPT2_SCALE), (1, config.width)), (batch, 1, 1))
        return run_stack(
            config, jnp.concatenate([first, Linear(config, config.width, name="patches")(patches)], 1), None, None
        )
