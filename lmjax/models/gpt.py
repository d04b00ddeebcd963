"""A decoder-only transformer: embeddings, a stack of blocks, and an output layer."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, UInt32

from lmjax.config.plugins import build
from lmjax.config.schema import ModelConfig
from lmjax.models.attention import Mask
from lmjax.models.block import Block, Layout, Stream, earlier
from lmjax.models.ends import TABLE_AXES, Ids, drop_inputs, drop_words, output_layer
from lmjax.models.head import Head
from lmjax.models.layers import GPT2_SCALE, Norm, look_up, normal, scramble
from lmjax.models.positions import POSITIONS, embedding_scale
from lmjax.parallel.mesh import shard


class GPT(nn.Module):
    config: ModelConfig

    @nn.compact
    def __call__(
        self,
        tokens: Ids,
        segments: Ids | None = None,
        seeds: UInt32[Array, " batch"] | None = None,
        positions: Ids | None = None,
        cached: int | None = None,
    ) -> tuple[Stream, Head]:
        """Final hidden states, and the head that turns them into logits or a loss.

        `segments` numbers the documents packed in a row. `seeds`, one a row, turn dropout on.
        A decoder gives each row's `positions` and, after the prompt, the length of the cache.
        """
        config = self.config
        if positions is None:
            positions = _positions_in_document(tokens.shape[1], segments)
        queries = positions if cached else jnp.arange(tokens.shape[1])[None]
        keys = jnp.arange(cached)[None] if cached else positions
        encoding = build(config.positions, POSITIONS, config)(positions, keys)
        layout = Layout(
            positions, encoding.angles, Mask(queries, segments, encoding.bias, keys.shape[1], config.window)
        )

        table = self.param("embedding", normal(embedding_scale(config), *TABLE_AXES), (config.vocab_size, config.width))
        x = drop_words(config, look_up(config, table, tokens), tokens, seeds)
        if config.ngram_order > 1:
            x += self._ngram_embedding(tokens, positions)
        if encoding.added is not None:
            x += encoding.added
        x = drop_inputs(config, shard(x, config.mesh, "batch", "time"), seeds)
        x = self._blocks(x, layout, seeds)
        if config.norm_position == "pre":
            x = Norm(config, name="final_norm")(x)

        start = normal(GPT2_SCALE if config.weight_init == "gpt2" else 0, *TABLE_AXES)
        return output_layer(self, config, x, table, start, seeds)

    def _ngram_embedding(self, tokens: Ids, positions: Ids) -> Stream:
        """One row of a shared table for each n-gram that ends here: spelling is looked up instead of computed."""
        config = self.config
        table = self.param("ngram_embedding", normal(0, *TABLE_AXES), (config.ngram_rows, config.width))
        ids = tokens.astype(jnp.uint32) + 1  # zero is left to mean "before the start"
        code, rows = scramble(ids), []
        for previous in earlier(self, ids, positions, config.ngram_order - 1):
            code = scramble(code + previous)
            rows.append(look_up(config, table, code % config.ngram_rows))
        return sum(rows[1:], start=rows[0])

    def _blocks(self, x: Stream, layout: Layout, seeds: Array | None) -> Stream:
        config = self.config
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


def _positions_in_document(time: int, segments: Ids | None) -> Ids:
    index = jnp.arange(time)[None]
    if segments is None:
        return index
    is_first = segments != jnp.roll(segments, 1, axis=1)
    return index - jax.lax.cummax(jnp.where(is_first, index, 0), axis=1)
