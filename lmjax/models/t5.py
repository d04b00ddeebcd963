"""An encoder and a decoder that reads it, on one table of tokens."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax.numpy as jnp

from lmjax.config.schema import ModelConfig
from lmjax.models.block import Source, Stream
from lmjax.models.ends import Ids, output_layer
from lmjax.models.head import Head
from lmjax.models.layers import scramble
from lmjax.models.stack import Seeds, embed, run_stack, token_table


class Stack(nn.Module):
    config: ModelConfig

    @nn.compact
    def __call__(self, *arguments: Any, **options: Any) -> Stream:
        return run_stack(self.config, *arguments, **options)


def _encoder_config(config: ModelConfig) -> ModelConfig:
    return dataclasses.replace(config, is_encoder=True, layers=config.encoder_layers or config.layers)


def encode(config: ModelConfig, params: Any, tokens: Ids, segments: Ids, seeds: Seeds = None) -> Any:
    """Padding needs a segment of its own."""
    seeds = None if seeds is None else scramble(~seeds)  # not the decoder's draws
    x = embed(config, params["embedding"], tokens, seeds)
    return Stack(_encoder_config(config)).apply({"params": params["encoder"]}, x, segments, seeds)


class T5(nn.Module):
    config: ModelConfig

    @nn.compact
    def __call__(
        self,
        tokens: Ids,
        source: Source | None = None,
        seeds: Seeds = None,
        positions: Ids | None = None,
        cached: int | None = None,
        segments: Ids | None = None,
    ) -> tuple[Stream, Head]:
        """The decoder. The encoder is applied apart, as decoding needs it only once."""
        config = self.config
        table = token_table(self, config)
        x = embed(config, table, tokens, seeds)
        if self.is_initializing():
            source = Source(Stack(_encoder_config(config), name="encoder")(x, None, None), jnp.ones_like(tokens))
        x = Stack(config, name="decoder")(x, segments, seeds, positions, cached, source)
        return output_layer(self, config, x, table, seeds)


def decode(
    config: ModelConfig,
    params: Any,
    source: Ids,
    is_real: Ids,
    tokens: Ids,
    seeds: Seeds = None,
    segments: Ids | None = None,
    reads: Ids | None = None,
) -> Any:
    """`is_real` is 0 for the source's padding. In packed rows it numbers the sources, as `segments` do the targets."""
    read = Source(encode(config, params, source, is_real, seeds), is_real, reads)
    return T5(config).apply({"params": params}, tokens, read, seeds, segments=segments)
