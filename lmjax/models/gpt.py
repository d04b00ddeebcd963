"""A decoder-only transformer: embeddings, a stack of blocks, and an output layer."""

import flax.linen as nn
import jax.numpy as jnp

from lmjax.config.schema import ModelConfig
from lmjax.models.block import Stream, earlier
from lmjax.models.ends import TABLE_AXES, Ids, output_layer
from lmjax.models.head import Head
from lmjax.models.layers import look_up, normal, scramble
from lmjax.models.stack import Seeds, embed, positions_in_document, run_stack, token_table


class GPT(nn.Module):
    config: ModelConfig

    @nn.compact
    def __call__(
        self,
        tokens: Ids,
        segments: Ids | None = None,
        seeds: Seeds = None,
        positions: Ids | None = None,
        cached: int | None = None,
        descendants: Ids | None = None,
    ) -> tuple[Stream, Head]:
        """Final hidden states, and the head that turns them into logits or a loss. See `run_stack`."""
        config = self.config
        if positions is None:
            positions = positions_in_document(tokens.shape[1], segments)
        table = token_table(self, config)
        x = embed(config, table, tokens, seeds)
        if config.ngram_order > 1:
            x += self._ngram_embedding(tokens, positions)
        x = run_stack(config, x, segments, seeds, positions, cached, descendants=descendants)
        return output_layer(self, config, x, table, seeds)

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
