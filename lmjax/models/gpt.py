"""A decoder-only transformer: embeddings, a stack of blocks, and an output layer."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from lmjax.config.schema import IMAGE_TOKENS, ModelConfig
from lmjax.models.arithmetic import contract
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
        if self.is_initializing() and config.image_features:  # applied apart, by `with_images`
            self.param("image_projection", normal(0), (config.image_features + 1, IMAGE_TOKENS * config.width))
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


def with_images(params: Any, features: Float[Array, "images features"]) -> Any:
    """The weights with more rows of embeddings: image i is read as the tokens from vocab_size + i * IMAGE_TOKENS.

    So the loss, the cache and the searches need to know nothing of pictures. The output layer stays as it was.
    """
    table = params["embedding"]
    rows = contract("nf,fo->no", jnp.pad(features, [(0, 0), (0, 1)], constant_values=1), params["image_projection"])
    return {"head": table, **params, "embedding": jnp.concatenate([table, rows.reshape(-1, table.shape[1])])}
