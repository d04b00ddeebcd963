"""Transformers as steppers: one token at a time from a key/value cache."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int

from lmjax.config.schema import ModelConfig
from lmjax.interface import default_stride
from lmjax.models import t5
from lmjax.models.block import Source
from lmjax.models.ends import Ids
from lmjax.models.gpt import GPT

Logits = Float[Array, "batch vocab"]

COPIED_AT_ONCE = 8  # positions


class Memory(NamedTuple):
    tokens: Ids  # the window's tokens
    lengths: Int[Array, " batch"]
    cache: Any
    is_real: Ids | None = None  # of a source's tokens


def _grows(path: Any) -> bool:
    """Whether this part of the cache has an entry a token, along its last axis but one."""
    return path[-1].key in ("keys", "values")


@struct.dataclass
class _Cached:
    params: Any
    config: ModelConfig = struct.field(pytree_node=False)

    @property
    def grain(self) -> int:
        return 16 if self.config.is_large else 128

    def _apply(self, variables: dict[str, Any], tokens: Ids, *more: Any, **where: Any) -> tuple[Any, Any, Any]:
        model = (t5.T5 if self.config.family == "t5" else GPT)(self.config)
        (hidden, head), changed = model.apply(
            {"params": self.params, **variables}, tokens, *more, mutable="cache", **where
        )
        return hidden, head, changed["cache"]

    def _start(self, tokens: Ids, lengths: Array, size: int, *more: Any) -> tuple[Logits, Memory]:
        positions = jnp.minimum(jnp.arange(tokens.shape[1]), lengths[:, None] - 1)
        hidden, head, cache = self._apply({}, tokens, *more, positions=positions)

        def make_room(path: Any, x: Array) -> Array:
            return jnp.pad(x, [(0, 0)] * (x.ndim - 2) + [(0, size - x.shape[-2]), (0, 0)]) if _grows(path) else x

        tokens = jnp.pad(tokens, [(0, 0), (0, size - tokens.shape[1])])
        last = hidden[jnp.arange(len(tokens)), lengths - 1]
        return head.logits(last), Memory(tokens, lengths, jax.tree.map_with_path(make_room, cache))

    def _extend(self, state: Memory, tokens: Int[Array, " batch"], *more: Any) -> tuple[Logits, Memory]:
        place, size = state.lengths, state.tokens.shape[1]
        hidden, head, cache = self._apply(
            {"cache": state.cache}, tokens[:, None], *more, positions=place[:, None], cached=size
        )
        written = state.tokens.at[jnp.arange(len(tokens)), place].set(tokens)
        return head.logits(hidden[:, 0]), Memory(written, place + 1, cache, state.is_real)

    def branch(self, state: Memory, rows: Int[Array, " batch"]) -> Memory:
        """Beams share all but their last few tokens, and so the cache is copied only from where they part."""
        size = state.tokens.shape[1]
        span, differs = min(COPIED_AT_ONCE, size), (state.tokens[rows] != state.tokens).any(0)

        def copy_span(carried: tuple[Array, Any]) -> tuple[Array, Any]:
            end, cache = carried
            first = jnp.maximum(0, end - span)

            def copy(path: Any, x: Array) -> Array:
                if not _grows(path):
                    return x
                part = jax.lax.dynamic_slice_in_dim(x, first, span, x.ndim - 2)
                is_due = (first + jnp.arange(span) < end)[:, None]  # the rest has been copied already
                return jax.lax.dynamic_update_slice_in_dim(x, jnp.where(is_due, part[rows], part), first, x.ndim - 2)

            return first, jax.tree.map_with_path(copy, cache)

        parting = jnp.where(differs.any(), differs.argmax(), size)
        _, cache = jax.lax.while_loop(lambda now: now[0] > parting, copy_span, (state.lengths.max(), state.cache))
        cache = jax.tree.map_with_path(lambda path, x: x[rows] if path[-1].key == "tail" else x, cache)
        return state._replace(tokens=state.tokens[rows], cache=cache)


@struct.dataclass
class GptStepper(_Cached):
    """Goes on past the end of its context."""

    @property
    def window(self) -> int:
        return self.config.context

    def prefill(self, tokens: Ids, lengths: Int[Array, " batch"], capacity: int) -> tuple[Logits, Memory]:
        return self._start(tokens, lengths, min(capacity, self.window))

    def step(self, state: Memory, tokens: Int[Array, " batch"]) -> tuple[Logits, Memory]:
        if (size := state.tokens.shape[1]) == self.window:
            state = jax.lax.while_loop(lambda state: jnp.any(state.lengths == size), self._slide_one_row, state)
        return self._extend(state, tokens)

    def _slide_one_row(self, state: Memory) -> Memory:
        """Reread the later part of a full row. Rows fill at different steps, so each pays only for itself."""
        row = jnp.argmax(state.lengths)
        kept = state.tokens[row, default_stride(self.window) :]
        _, fresh = self.prefill(kept[None], jnp.array([len(kept)]), self.window)
        return jax.tree.map(lambda whole, one: whole.at[row].set(one[0]), state, fresh)


@struct.dataclass
class T5Stepper(_Cached):
    """Its prompt is the source text."""

    window = 2**30

    def prefill(self, tokens: Ids, lengths: Int[Array, " batch"], capacity: int) -> tuple[Logits, Memory]:
        is_real = (jnp.arange(tokens.shape[1]) < lengths[:, None]).astype(jnp.int32)
        source = Source(t5.encode(self.config, self.params, tokens, is_real), is_real)
        first = jnp.full((len(tokens), 1), self.config.marks.first)
        logits, state = self._start(first, jnp.ones_like(lengths), capacity, source)
        return logits, state._replace(is_real=is_real)

    def step(self, state: Memory, tokens: Int[Array, " batch"]) -> tuple[Logits, Memory]:
        assert state.is_real is not None
        return self._extend(state, tokens, Source(None, state.is_real))
