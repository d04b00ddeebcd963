"""Steppers made of other things: a model that runs on the host, and a mixture."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, Int
from numpy.typing import NDArray

from lmjax.interface import Stepper, Tokens, default_stride

Logits = Float[Array, "batch vocab"]

WHOLE_PROMPT = 2**30
NOT_YET = -1


@struct.dataclass
class HostStepper:
    """Its state is each row's last `memory` tokens."""

    next_log_probs: Callable[[Tokens], NDArray[np.float64]] = struct.field(pytree_node=False)
    memory: int = struct.field(pytree_node=False)
    vocab_size: int = struct.field(pytree_node=False)
    window = WHOLE_PROMPT

    def _logits(self, histories: Int[Array, "batch memory"]) -> Logits:
        def on_host(rows: Any) -> NDArray[np.float32]:
            return np.array([self.next_log_probs(row[row != NOT_YET]) for row in np.asarray(rows)], np.float32)

        shape = jax.ShapeDtypeStruct((len(histories), self.vocab_size), jnp.float32)
        return jax.pure_callback(on_host, shape, histories)

    def prefill(
        self, tokens: Int[Array, "batch time"], lengths: Int[Array, " batch"], capacity: int
    ) -> tuple[Logits, Any]:
        places = lengths[:, None] + jnp.arange(-max(1, min(self.memory, capacity)), 0)
        histories = jnp.where(places < 0, NOT_YET, jnp.take_along_axis(tokens, jnp.maximum(places, 0), 1))
        return self._logits(histories), histories

    def step(self, state: Any, tokens: Int[Array, " batch"]) -> tuple[Logits, Any]:
        histories = jnp.concatenate([state[:, 1:], tokens[:, None]], axis=1)
        return self._logits(histories), histories


@struct.dataclass
class MixtureStepper:
    members: tuple[Stepper, ...]
    renumberings: Int[Array, "members vocab"]  # each member's id for each of the mixture's
    start_ids: Int[Array, " members"]
    weights: Float[Array, " members"]
    window = WHOLE_PROMPT

    def _mixed(self, results: list[tuple[Logits, Any]]) -> tuple[Logits, Any]:
        each = [jax.nn.log_softmax(logits)[:, ids] for (logits, _), ids in zip(results, self.renumberings, strict=True)]
        return jax.nn.logsumexp(jnp.stack(each) + jnp.log(self.weights)[:, None, None], 0), [s for _, s in results]

    def prefill(
        self, tokens: Int[Array, "batch time"], lengths: Int[Array, " batch"], capacity: int
    ) -> tuple[Logits, Any]:
        results = []
        for member, ids, start in zip(self.members, self.renumberings, self.start_ids, strict=True):
            # What the member would hold had it slid over the whole prompt.
            stride = default_stride(member.window)
            skipped = -(-jnp.maximum(0, lengths - member.window) // stride) * stride
            places = skipped[:, None] + jnp.arange(min(tokens.shape[1], member.window))
            own = jnp.take_along_axis(ids[tokens].at[:, 0].set(start), places, 1, mode="clip")
            results.append(member.prefill(own, lengths - skipped, min(capacity, member.window)))
        return self._mixed(results)

    def step(self, state: Any, tokens: Int[Array, " batch"]) -> tuple[Logits, Any]:
        parts = zip(self.members, self.renumberings, state, strict=True)
        return self._mixed([member.step(own, ids[tokens]) for member, ids, own in parts])
