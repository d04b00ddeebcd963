"""The sampling loop. It knows no model, only a stepper."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from lmjax.decoding.filters import BLOCK, Filters, Logits, filter_logits, in_blocks, penalized
from lmjax.decoding.prompts import read_prompts
from lmjax.interface import Stepper, Tokens
from lmjax.parallel import hosts
from lmjax.parallel.devices import compiled

MAX_BURST = 256  # tokens from one compiled call; between calls the host can print, or be interrupted
NOTHING = -1  # fills a finished row


class Rows(NamedTuple):
    state: Any
    logits: Logits
    seen: Bool[Array, "batch vocab"]
    finished: Bool[Array, " batch"]


class Burst(NamedTuple):
    tokens: Int[Array, "batch time"]
    log_probs: Float[Array, "batch time"]  # under the model itself, before any filter


def _invert(weights: Array, chance: Float[Array, " batch"]) -> tuple[Int[Array, " batch"], Array]:
    """Where the cumulative distribution reaches `chance`, and how far into that place's weight."""
    reached = jnp.where(weights > 0, jnp.cumsum(weights, -1), 0)
    wanted, rows = chance * reached.max(-1), jnp.arange(len(weights))
    place = jnp.argmax((reached >= wanted[:, None]) & (weights > 0), -1)
    return place, (1 - (reached[rows, place] - wanted) / weights[rows, place]).clip(0, 1)


def _draw(logits: Logits, chance: Float[Array, " batch"]) -> Int[Array, " batch"]:
    """One random number a row, not one a token."""
    blocks = in_blocks(logits)
    block, chance = _invert(jnp.exp(blocks).sum(-1), chance)
    return block * BLOCK + _invert(jnp.exp(blocks[jnp.arange(len(logits)), block]), chance)[0]


def _likeliest(logits: Logits) -> Int[Array, " batch"]:
    blocks = in_blocks(logits)
    block = blocks.max(-1).argmax(-1)
    return block * BLOCK + blocks[jnp.arange(len(logits)), block].argmax(-1)


def _choose(logits: Logits, seen: Array, filters: Filters, chance: Array) -> Int[Array, " batch"]:
    return jax.lax.cond(
        filters.temperature > 0,
        lambda: _draw(filter_logits(logits, seen, filters), chance),
        lambda: _likeliest(penalized(logits, seen, filters.repetition_penalty)),
    )


def _burst(
    stepper: Stepper, rows: Rows, filters: Filters, chances: Float[Array, "time batch"], stop: Array, count: Array
) -> tuple[Rows, Burst]:
    def one_token(carried: tuple[Array, Rows, Burst]) -> tuple[Array, Rows, Burst]:
        index, rows, made = carried
        token, each = _choose(rows.logits, rows.seen, filters, chances[index]), jnp.arange(len(rows.logits))
        log_prob = jnp.where(rows.finished, 0, rows.logits[each, token] - jax.nn.logsumexp(rows.logits, -1))
        made = Burst(
            made.tokens.at[:, index].set(jnp.where(rows.finished, NOTHING, token)),
            made.log_probs.at[:, index].set(log_prob),
        )
        logits, state = stepper.step(rows.state, token)
        return (
            index + 1,
            Rows(state, logits, rows.seen.at[each, token].set(True), rows.finished | (token == stop)),
            made,
        )

    shape = chances.T.shape
    start = jnp.int32(0), rows, Burst(jnp.full(shape, NOTHING), jnp.zeros(shape))
    return jax.lax.while_loop(lambda now: (now[0] < count) & ~now[1].finished.all(), one_token, start)[1:]


sample_burst = compiled(_burst, donate_argnums=1)
# Compiled, so that the rows are placed as a burst leaves them and the second burst needs no program of its own.
_first_rows = compiled(
    lambda state, logits, seen: Rows(state, logits, seen, jnp.zeros(len(seen), bool)), donate_argnums=(0, 1)
)


def sample(
    stepper: Stepper,
    prompts: Sequence[Tokens],
    randoms: Sequence[np.random.Generator],
    filters: Filters,
    new_tokens: int,
    stop: int,
    burst: int = MAX_BURST,
    said: slice = slice(1, None),
) -> Iterator[list[tuple[Tokens, float]]]:
    """Yield each row's next few tokens and their log-probability. A row draws from its own generator alone.

    `said` is the part of a prompt that counts for the repetition penalty.
    """
    logits, state = read_prompts(stepper, prompts, new_tokens)
    seen = np.zeros(logits.shape, bool)
    for row, prompt in zip(seen, prompts, strict=True):
        row[prompt[said]] = True
    rows = _first_rows(state, logits, seen)
    for done in range(0, new_tokens, burst):
        count = min(burst, new_tokens - done)
        chances = np.zeros((MAX_BURST, len(prompts)), np.float32)
        chances[:count] = np.transpose([random.random(count) for random in randoms])
        rows, made = sample_burst(stepper, rows, filters, chances, stop, count)
        yield [(ids[ids != NOTHING], nats.sum(dtype=float)) for ids, nats in zip(*hosts.fetch(made), strict=True)]
        if hosts.fetch(rows.finished).all():
            return
