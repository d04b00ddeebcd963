"""What every network has at its two ends: dropout on the embeddings, and the output layer."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Int

from lmjax.config.schema import ModelConfig
from lmjax.models.block import Stream
from lmjax.models.head import Head
from lmjax.models.layers import GPT2_SCALE, dropout, is_kept, normal, weight

Ids = Int[Array, "batch time"]
TABLE_AXES = (None, "table_width")


def drop_words(config: ModelConfig, x: Stream, tokens: Ids, seeds: Array | None) -> Stream:
    """A dropped word is missing wherever it appears in its row."""
    if seeds is None or not config.word_dropout:
        return x
    kept = is_kept(config.word_dropout, seeds, "words", tokens.astype(jnp.uint32))
    return jnp.where(kept[..., None], x * (1 / (1 - config.word_dropout)), 0)


def drop_inputs(config: ModelConfig, x: Stream, seeds: Array | None) -> Stream:
    rate = config.dropout if config.input_dropout is None else config.input_dropout
    return dropout(x, rate, seeds, "embedding", config.shared_dropout)


def output_scale(config: ModelConfig) -> float:
    """A transformer's fan-in embedding has unit scale, too large for an output layer."""
    is_large = config.tied_head and config.family != "lstm" and config.weight_init == "fan-in"
    return config.width**-0.5 if is_large else 1.0


def output_layer(
    module: nn.Module,
    config: ModelConfig,
    x: Stream,
    embedding: Array,
    seeds: Array | None,
    start: Callable[..., Any] | None = None,
) -> tuple[Stream, Head]:
    start = start or normal(GPT2_SCALE if config.weight_init == "gpt2" else 0, *TABLE_AXES)
    table = (
        embedding
        if config.tied_head and not module.has_variable("params", "head")
        else weight(module, "head", start, embedding.shape)
    )
    bias = module.param("head_bias", nn.initializers.zeros, (config.vocab_size,)) if config.head_bias else None
    x = dropout(x, config.output_dropout, seeds, "output", config.shared_dropout) * output_scale(config)
    return x, Head(table, config.logit_cap, config.precision, config.mesh, bias)
