"""The beam search loop. It knows no model, only a stepper."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from lmjax.decoding.filters import BLOCK, in_blocks
from lmjax.decoding.prompts import read_prompts
from lmjax.interface import Stepper, Tokens, bucket
from lmjax.parallel import hosts
from lmjax.parallel.devices import compiled


class Beams(NamedTuple):
    """Best first. A slot with minus infinity is empty."""

    tokens: Int[Array, "batch beams time"]
    lengths: Int[Array, "batch beams"]
    log_probs: Float[Array, "batch beams"]

    def take(self, chosen: Int[Array, "batch kept"]) -> "Beams":
        return Beams(*(x[jnp.arange(len(chosen))[:, None], chosen] for x in self))

    def only(self, kept: Array) -> "Beams":
        return self._replace(log_probs=jnp.where(kept, self.log_probs, -jnp.inf))


class Search(NamedTuple):
    length: Int[Array, ""]
    state: Any
    logits: Float[Array, "batch*beams vocab"]
    alive: Beams
    finished: Beams


class Rules(NamedTuple):
    """Traced, so that one compiled loop serves them all."""

    new_tokens: Any
    stop: Any
    length_penalty: Any = 1.0
    stops_early: Any = False  # a beam is judged at its present length, not at the kindest that it may reach


def _best_extensions(so_far: Float[Array, "batch beams"], logits: Array, count: int) -> tuple[Array, Array, Array]:
    """Their log-probabilities, beams and tokens. The best are in the blocks whose own best are highest."""
    (batch, beams), blocks = so_far.shape, in_blocks(logits)
    each, offsets = jnp.arange(batch)[:, None], so_far - jax.nn.logsumexp(logits, -1).reshape(so_far.shape)
    blocks = blocks.reshape(batch, beams, -1, BLOCK)
    highest = (blocks.max(-1) + offsets[..., None]).reshape(batch, -1)
    # Sorted, so that ties go to the first beam and token.
    parents, chosen = jnp.divmod(jnp.sort(jax.lax.top_k(highest, min(count, highest.shape[1]))[1]), blocks.shape[2])
    totals = blocks[each, parents, chosen] + offsets[each, parents, None]
    log_probs, picks = jax.lax.top_k(totals.reshape(batch, -1), count)
    places, within = jnp.divmod(picks, BLOCK)
    return log_probs, parents[each, places], jnp.minimum(chosen[each, places] * BLOCK + within, logits.shape[1] - 1)


def _search(stepper: Stepper, logits: Array, state: Any, rules: Rules, width: int, room: int) -> Beams:
    batch, (new_tokens, stop, penalty, stops_early) = len(logits), rules

    def score(log_probs: Array, lengths: Array) -> Array:
        """The length counts new tokens only, the end token among them."""
        return log_probs / jnp.maximum(lengths, 1).astype(jnp.float32) ** penalty

    def can_improve(alive: Beams, finished: Beams, length: Array) -> Array:
        # A log-probability only falls, so the best a live beam can do is to keep it.
        hoped_length = jnp.where(stops_early, length, jnp.where(penalty > 0, new_tokens, length + 1))
        return score(alive.log_probs[:, :1], hoped_length) > score(finished.log_probs, finished.lengths)[:, -1:]

    def extend(search: Search) -> Search:
        # Twice the width, so that enough go on even if every beam's best token is the end.
        log_probs, parents, tokens = _best_extensions(search.alive.log_probs, search.logits, 2 * width)
        grown = search.alive.take(parents)
        grown = Beams(grown.tokens.at[:, :, search.length].set(tokens), grown.lengths + 1, log_probs)

        ends = (tokens == stop) | (search.length + 1 == new_tokens)
        ended = grown.only(ends & (jnp.arange(2 * width) < width))
        pool = Beams(*(jnp.concatenate(pair, axis=1) for pair in zip(search.finished, ended, strict=True)))
        finished = pool.take(jax.lax.top_k(score(pool.log_probs, pool.lengths), width)[1])

        going = grown.only(~ends)
        kept = jax.lax.top_k(going.log_probs, width)[1]
        rows = (jnp.take_along_axis(parents, kept, 1) + width * jnp.arange(batch)[:, None]).ravel()
        branch = getattr(stepper, "branch", lambda state, rows: jax.tree.map(lambda x: x[rows], state))
        logits, state = stepper.step(branch(search.state, rows), jnp.take_along_axis(tokens, kept, 1).ravel())
        alive, length = going.take(kept), search.length + 1
        return Search(length, state, logits, alive.only(can_improve(alive, finished, length)), finished)

    state, logits = jax.tree.map(lambda x: jnp.repeat(x, width, axis=0), (state, logits))
    shape = batch, width
    empty = Beams(jnp.zeros((*shape, room), jnp.int32), jnp.zeros(shape, jnp.int32), jnp.zeros(shape))
    start = Search(jnp.int32(0), state, logits, empty.only(jnp.arange(width) == 0), empty.only(jnp.bool(False)))
    return jax.lax.while_loop(lambda search: jnp.any(search.alive.log_probs > -jnp.inf), extend, start).finished


search = compiled(_search, static_argnames=("width", "room"))


def beam_search(
    stepper: Stepper, prompts: Sequence[Tokens], width: int, rules: Rules
) -> list[list[tuple[Tokens, float]]]:
    """For each prompt, continuations with their log-probabilities, by log-probability / length ** penalty."""
    logits, state = read_prompts(stepper, prompts, rules.new_tokens)
    found = search(stepper, logits, state, rules, width=width, room=bucket(rules.new_tokens, smallest=256))
    return [
        [(tokens[:length], float(nats)) for tokens, length, nats in zip(*beams, strict=True) if np.isfinite(nats)]
        for beams in zip(*hosts.fetch(found), strict=True)
    ]
