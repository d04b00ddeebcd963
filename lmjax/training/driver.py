"""The host's side of a step: makes batches and hands them to the compiled program, several at a time."""

import time
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from lmjax.config.schema import TrainConfig
from lmjax.data.batches import Batch, TokenStream
from lmjax.training.step import Plan, State, Trainer, init_state, take_steps

MAX_STEPS_A_CALL = 32
MAX_TOKENS_A_CALL = 2**19
SECONDS_A_CALL = 0.5  # long enough to hide the host's work, short enough for Ctrl-C and the progress bar
EVALUATION_SHARE = 0.07


@dataclass(frozen=True)
class Driver:
    config: TrainConfig
    stream: TokenStream

    def first_state(self, params: Any = None) -> State:
        state = init_state(Trainer.of(self.config), Plan.of(self.config), params)
        return jax.device_put(state, jax.local_devices()[0])  # as a restored state is, so both use one program

    def batch(self, step: int) -> Batch:
        config = self.config
        plain = self.stream.batch(config.seed, step, config.batch, config.model.context)
        # The extra number keeps these draws apart from those that shuffle an epoch.
        return Trainer.of(config).objective.examples(plain, np.random.default_rng([config.seed, step, 1]))

    def steps_a_call(self, seconds_a_step: float) -> int:
        most = min(MAX_STEPS_A_CALL, MAX_TOKENS_A_CALL // self.config.tokens_per_step)
        return max(1, min(most, int(SECONDS_A_CALL / seconds_a_step)))

    def advance(self, state: State, count: int) -> tuple[State, NDArray[np.float32]]:
        """Take `count` steps, at most `steps_a_call`. The result does not depend on how steps are grouped."""
        first = int(state.step)
        batches = [self.batch(step) for step in range(first, first + max(1, count))]
        batches += batches[-1:] * (self.steps_a_call(1e-9) - len(batches))  # unused slots keep the shape fixed
        stacked = jax.tree.map(lambda *parts: np.stack(parts), *batches)
        state, losses = take_steps(Trainer.of(self.config), state, stacked, count)
        return state, np.asarray(losses)[:count]

    def steps_in(self, seconds: float) -> int:
        """Time a few steps that are thrown away."""
        state, _ = self.advance(self.first_state(), 1)
        timings: list[float] = []
        deadline = time.perf_counter() + min(2, seconds / 20)
        while not timings or time.perf_counter() < deadline:
            count, started = self.steps_a_call(timings[-1]) if timings else 1, time.perf_counter()
            state, _ = self.advance(state, count)
            timings.append((time.perf_counter() - started) / count)
        return max(1, round(seconds * (1 - EVALUATION_SHARE) / float(np.median(timings))))
