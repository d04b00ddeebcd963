"""What every transformer has between its embeddings and its output: positions, blocks, and a last norm."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, UInt32

from lmjax.config.plugins import build
from lmjax.config.schema import ModelConfig
from lmjax.models.attention import Mask
from lmjax.models.block import Block, Layout, Source, Stream
from lmjax.models.ends import TABLE_AXES, Ids, drop_inputs, drop_words
from lmjax.models.layers import Norm, look_up, normal, scramble, weight
from lmjax.models.positions import POSITIONS, embedding_scale
from lmjax.parallel.mesh import shard

Seeds = UInt32[Array, " batch"] | None


def token_table(module: nn.Module, config: ModelConfig) -> Array:
    return weight(module, "embedding", normal(embedding_scale(config), *TABLE_AXES), (config.vocab_size, config.width))


def embed(config: ModelConfig, table: Array, tokens: Ids, seeds: Seeds) -> Stream:
    return drop_words(config, look_up(config, table, tokens), tokens, seeds)


def positions_in_document(time: int, segments: Ids | None) -> Ids:
    index = jnp.arange(time)[None]
    if segments is None:
        return index
    is_first = segments != jnp.roll(segments, 1, axis=1)
    return index - jax.lax.cummax(jnp.where(is_first, index, 0), axis=1)


def run_stack(
    config: ModelConfig,
    x: Stream,
    segments: Ids | None,
    seeds: Seeds,
    positions: Ids | None = None,
    cached: int | None = None,
    source: Source | None = None,
    descendants: Ids | None = None,
) -> Stream:
    """Its parameters go to the module that calls it.

    `segments` numbers the documents packed in a row. `seeds`, one a row, turn dropout on.
    A decoder gives each row's `positions` and, after the prompt, the length of the cache.
    Texts that share their beginnings give each token's `descendants`, and its depth as its position.
    """
    if positions is None:
        positions = positions_in_document(x.shape[1], segments)
    queries = positions if cached else jnp.arange(x.shape[1])[None]
    keys = jnp.arange(cached)[None] if cached else positions
    encoding = build(config.positions, POSITIONS, config)(positions, keys)
    mask = Mask(
        queries, segments, encoding.bias, keys.shape[1], config.window, not config.is_encoder, descendants=descendants
    )

    if encoding.added is not None:
        x += encoding.added
    if config.family == "bert" and config.norm_position == "post":
        x = Norm(config, name="embedding_norm")(x)
    x = drop_inputs(config, shard(x, config.mesh, "batch", "time"), seeds)
    x = _blocks(config, x, Layout(positions, encoding.angles, mask, source), seeds)
    return Norm(config, name="final_norm")(x) if config.norm_position == "pre" else x


def _blocks(config: ModelConfig, x: Stream, layout: Layout, seeds: Seeds) -> Stream:
    block: Any = nn.remat(Block, prevent_cse=not config.scan_layers) if config.remat else Block
    if seeds is not None:
        seeds = scramble(seeds + jnp.arange(1, config.layers + 1, dtype=jnp.uint32)[:, None])
    if config.scan_layers:
        stack = nn.scan(
            block,
            variable_axes={"params": 0, "cache": 1},  # the cache leads with the batch
            split_rngs={"params": True},
            in_axes=(nn.broadcast, 0),
            length=config.layers,
            metadata_params={nn.PARTITION_NAME: "layers"},
        )
        return stack(config, name="blocks")(x, layout, seeds)[0]
    for layer in range(config.layers):
        x, _ = block(config, name=f"block_{layer}")(x, layout, None if seeds is None else seeds[layer])
    return x
