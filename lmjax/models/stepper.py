"""A GPT as a stepper: one token at a time from a key/value cache, past the end of its context too."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int

from lmjax.config.schema import ModelConfig
from lmjax.interface import default_stride
from lmjax.models.ends import Ids
from lmjax.models.gpt import GPT

Logits = Float[Array, "batch vocab"]


class Memory(NamedTuple):
    tokens: Ids  # the window's tokens, kept to be read again when it slides
    lengths: Int[Array, " batch"]
    cache: Any


@struct.dataclass
class GptStepper:
    params: Any
    config: ModelConfig = struct.field(pytree_node=False)

    @property
    def window(self) -> int:
        return self.config.context

    def prefill(self, tokens: Ids, lengths: Int[Array, " batch"], capacity: int) -> tuple[Logits, Memory]:
        positions = jnp.minimum(jnp.arange(tokens.shape[1]), lengths[:, None] - 1)
        hidden, head, cache = self._apply({}, tokens, positions=positions)
        size = min(capacity, self.window)

        def make_room(path: Any, x: Array) -> Array:
            is_key_or_value = path[-1].key in ("keys", "values")
            return jnp.pad(x, [(0, 0)] * (x.ndim - 2) + [(0, size - x.shape[-2]), (0, 0)]) if is_key_or_value else x

        tokens = jnp.pad(tokens, [(0, 0), (0, size - tokens.shape[1])])
        last = hidden[jnp.arange(len(tokens)), lengths - 1]
        return head.logits(last), Memory(tokens, lengths, jax.tree.map_with_path(make_room, cache))

    def step(self, state: Memory, tokens: Int[Array, " batch"]) -> tuple[Logits, Memory]:
        size = state.tokens.shape[1]
        if size == self.window:
            state = jax.lax.while_loop(lambda state: jnp.any(state.lengths == size), self._slide_one_row, state)
        place = state.lengths
        hidden, head, cache = self._apply(
            {"cache": state.cache}, tokens[:, None], positions=place[:, None], cached=size
        )
        written = state.tokens.at[jnp.arange(len(tokens)), place].set(tokens)
        return head.logits(hidden[:, 0]), Memory(written, place + 1, cache)

    def _slide_one_row(self, state: Memory) -> Memory:
        """Reread the later part of a full row. Rows fill at different steps, so each pays only for itself."""
        row = jnp.argmax(state.lengths)
        kept = state.tokens[row, default_stride(self.window) :]
        _, fresh = self.prefill(kept[None], jnp.array([len(kept)]), self.window)
        return jax.tree.map(lambda whole, one: whole.at[row].set(one[0]), state, fresh)

    def _apply(self, variables: dict[str, Any], tokens: Ids, **where: Any) -> tuple[Any, Any, Any]:
        model = GPT(self.config)
        (hidden, head), changed = model.apply({"params": self.params, **variables}, tokens, mutable="cache", **where)
        return hidden, head, changed["cache"]
