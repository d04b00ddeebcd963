"""An encoder, with heads for masked tokens, for sentence pairs and for a task."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from lmjax.config.schema import ModelConfig
from lmjax.models.block import Stream
from lmjax.models.ends import TABLE_AXES, Ids, output_layer
from lmjax.models.head import Head
from lmjax.models.layers import Linear, Norm, dropout, look_up, normal
from lmjax.models.mlps import gelu
from lmjax.models.positions import embedding_scale
from lmjax.models.stack import Seeds, embed, run_stack, token_table

FOLLOWS, UNRELATED = 0, 1  # the sentence head's classes
POOLERS: dict[str, Any] = {"tanh": jnp.tanh, "relu": nn.relu}


class WordHead(nn.Module):
    config: ModelConfig

    @nn.compact
    def __call__(self, x: Stream, table: Array, seeds: Seeds) -> tuple[Stream, Head]:
        x = gelu(Linear(self.config, self.config.width, name="dense")(x).astype(jnp.float32))
        return output_layer(self, self.config, Norm(self.config, name="norm")(x), table, seeds)


class Classifier(nn.Module):
    config: ModelConfig
    classes: int
    is_pooled: bool = True

    @nn.compact
    def __call__(self, x: Float[Array, "... width"], seeds: Seeds = None) -> Float[Array, "... classes"]:
        config = self.config
        if self.is_pooled:
            x = POOLERS[config.pooler](Linear(config, config.width, name="pooler")(x).astype(jnp.float32))
        return Linear(config, self.classes, name="classes")(dropout(x, config.dropout, seeds, "head")).astype(
            jnp.float32
        )


def task_head(config: ModelConfig, **options: Any) -> Classifier:
    return Classifier(config, config.classes, config.task_head not in ("tagging", "spans"), **options)


class Bert(nn.Module):
    config: ModelConfig

    @nn.compact
    def __call__(
        self, tokens: Ids, segments: Ids | None = None, seeds: Seeds = None, types: Ids | None = None
    ) -> Stream:
        """`types` are 1 in a pair's second text. Padding needs a segment of its own."""
        config = dataclasses.replace(self.config, is_encoder=True)
        table = token_table(self, config)
        x = embed(config, table, tokens, seeds)
        if config.text_types:
            start = normal(embedding_scale(config) / 3, *TABLE_AXES)
            type_table = self.param("type_embedding", start, (config.text_types, config.width))
            x += look_up(
                config, type_table, jnp.zeros_like(tokens) if types is None else types.clip(0, len(type_table) - 1)
            )
        x = run_stack(config, x, segments, seeds)
        # The heads are applied apart, to the few states that need them.
        if self.is_initializing() and config.word_head:
            WordHead(config, name="word_head")(x, table, None)
        if self.is_initializing() and config.sentence_head:
            Classifier(config, 2, name="sentence_head")(x[:, 0])
        if self.is_initializing() and config.task_head:
            task_head(config, name="task_head")(x)
        return x


def encode(config: ModelConfig, params: Any, tokens: Ids, segments: Ids, types: Ids, seeds: Seeds = None) -> Any:
    return Bert(config).apply({"params": params}, tokens, segments, seeds, types)


def word_head(config: ModelConfig, params: Any, states: Stream, seeds: Seeds = None) -> Any:
    return WordHead(config).apply({"params": params["word_head"]}, states, params["embedding"], seeds)


def pair_logits(config: ModelConfig, params: Any, first: Float[Array, "... width"]) -> Any:
    return Classifier(config, 2).apply({"params": params["sentence_head"]}, first)


def task_logits(config: ModelConfig, params: Any, tokens: Ids, segments: Ids, types: Ids, seeds: Seeds = None) -> Any:
    """At every token, as packed texts start anywhere. A whole text's are those of its first."""
    states = encode(config, params, tokens, segments, types, seeds)
    return task_head(config).apply({"params": params["task_head"]}, states, seeds)
