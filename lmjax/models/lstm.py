"""A stack of LSTMs, as in Zaremba et al. (2014), and its stepper."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int

from lmjax.config.schema import ModelConfig
from lmjax.models.arithmetic import product
from lmjax.models.block import Stream
from lmjax.models.ends import Ids, drop_inputs, drop_words, output_layer
from lmjax.models.head import Head
from lmjax.models.layers import dropout

State = Float[Array, "batch layers 2 width"]  # each layer's output and cell
Flags = Bool[Array, "batch time"]

# Scoring reads windows side by side, each from a zero state. By half of this, where an LSTM began no longer shows.
SCORING_WINDOW = 1024


def scoring_window(config: ModelConfig) -> int:
    return max(config.context, SCORING_WINDOW) if config.family == "lstm" else config.context


def zero_state(config: ModelConfig, rows: int) -> State:
    return jnp.zeros((rows, config.layers, 2, config.width))


def _uniform(config: ModelConfig) -> Any:
    return lambda key, shape: jax.random.uniform(key, shape, jnp.float32, -config.init_range, config.init_range)


class Layer(nn.Module):
    config: ModelConfig

    @nn.compact
    def __call__(self, x: Stream, state: Array, is_first: Flags, is_real: Flags) -> tuple[Stream, Array]:
        config, width = self.config, self.config.width
        kernel = self.param("kernel", _uniform(config), (2 * width, 4 * width))
        bias = self.param("bias", _uniform(config), (4 * width,))
        # What the inputs add to the gates needs no loop.
        driven = product("ni,io->no", x.reshape(-1, width), kernel[:width], config.precision) + bias
        recurrent = kernel[width:]

        def one_token(before: Array, now: tuple[Array, Array, Array]) -> tuple[Array, Array]:
            gates, is_first, is_real = now
            output, cell = jnp.where(is_first[:, None, None], 0, before).swapaxes(0, 1)
            admit, forget, show, news = jnp.split(
                gates + product("ni,io->no", output, recurrent, config.precision), 4, -1
            )
            cell = nn.sigmoid(forget) * cell + nn.sigmoid(admit) * jnp.tanh(news)
            after = jnp.where(is_real[:, None, None], jnp.stack([nn.sigmoid(show) * jnp.tanh(cell), cell], 1), before)
            return after, after[:, 0]

        by_time = driven.reshape(*x.shape[:2], -1).swapaxes(0, 1), is_first.T, is_real.T
        state, outputs = jax.lax.scan(one_token, state, by_time)
        return outputs.swapaxes(0, 1), state


class LSTM(nn.Module):
    config: ModelConfig

    @nn.compact
    def __call__(
        self,
        tokens: Ids,
        segments: Ids | None = None,
        seeds: Array | None = None,
        state: State | None = None,
        lengths: Int[Array, " batch"] | None = None,
    ) -> tuple[Stream, Head, State]:
        """The state starts anew wherever `segments` rises, from 0 before the row, and stands still past `lengths`."""
        config, (rows, time) = self.config, tokens.shape
        state = zero_state(config, rows) if state is None else state
        is_first = jnp.zeros(tokens.shape, bool) if segments is None else jnp.diff(segments, prepend=0) != 0
        is_real = jnp.ones(tokens.shape, bool) if lengths is None else jnp.arange(time) < lengths[:, None]

        table = self.param("embedding", _uniform(config), (config.vocab_size, config.width))
        x, states = drop_inputs(config, drop_words(config, table[tokens], tokens, seeds), seeds), []
        for layer in range(config.layers):
            x = dropout(x, config.dropout * (layer > 0), seeds, f"layer {layer}", config.shared_dropout)
            x, own = Layer(config, name=f"block_{layer}")(x, state[:, layer], is_first, is_real)
            states.append(own)
        return *output_layer(self, config, x, table, seeds, _uniform(config)), jnp.stack(states, 1)


@struct.dataclass
class LstmStepper:
    params: Any
    config: ModelConfig = struct.field(pytree_node=False)
    window = 2**30

    def _read(self, tokens: Ids, state: State | None, lengths: Array | None) -> tuple[Array, State]:
        outputs: Any = LSTM(self.config).apply({"params": self.params}, tokens, state=state, lengths=lengths)
        hidden, head, state = outputs
        return head.logits(hidden[:, -1]), state

    def prefill(self, tokens: Ids, lengths: Int[Array, " batch"], capacity: int) -> tuple[Array, State]:
        return self._read(tokens, None, lengths)

    def step(self, state: State, tokens: Int[Array, " batch"]) -> tuple[Array, State]:
        return self._read(tokens[:, None], state, None)
