"""The host's side of a step: makes batches and hands them to the compiled program, several at a time."""

import dataclasses
import functools
import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from lmjax.config.schema import TrainConfig
from lmjax.data.batches import Batch, Stream
from lmjax.interface import UserError
from lmjax.parallel import hosts
from lmjax.parallel.devices import compiled
from lmjax.parallel.spread import PMAP_AXIS, Spread
from lmjax.training.step import Plan, State, Trainer

MAX_STEPS_A_CALL = 32
MAX_TOKENS_A_CALL = 2**19
SECONDS_A_CALL = 0.5  # long enough to hide the host's work, short enough for Ctrl-C and the progress bar
EVALUATION_SHARE = 0.07


class Programs(NamedTuple):
    init: Any
    steps: Any


def trainer_for(config: TrainConfig, spread: Spread) -> Trainer:
    model = dataclasses.replace(config.model, mesh=spread.model_mesh)
    return Trainer.of(dataclasses.replace(config, model=model), PMAP_AXIS if spread.uses_pmap else None)


def state_layout(trainer: Trainer, spread: Spread) -> State:
    """The state's shapes, and where each array lives."""
    return spread.placed(trainer.state_shapes(), trainer.state_specs(spread.mesh))


@functools.lru_cache(maxsize=32)
def programs(trainer: Trainer, spread: Spread) -> Programs:
    """The one pure step, wrapped for these devices. The state is born sharded, and is never whole on one of them."""
    shardings = jax.tree.map(lambda x: x.sharding, state_layout(trainer, spread))
    if spread.uses_pmap:
        steps = spread.pmap(trainer.steps, in_axes=(None, 1, None), donate_argnums=0)
    else:
        steps = compiled(trainer.steps, donate_argnums=0, out_shardings=(shardings, spread.sharding())).jitted
    return Programs(compiled(trainer.init, out_shardings=shardings).jitted, steps)


@dataclass
class Driver:
    """Its states are in the form that the step takes: see `Spread.for_programs`."""

    config: TrainConfig
    stream: Stream
    _batches: dict[int, Batch] = field(default_factory=dict)  # by step
    _ready: tuple[int, Any] = (-1, None)  # a step, and the input of the call that starts there

    @functools.cached_property
    def spread(self) -> Spread:
        return Spread.of(*self.config.parallel.shape)

    @functools.cached_property
    def trainer(self) -> Trainer:
        return trainer_for(self.config, self.spread)

    @functools.cached_property
    def rows(self) -> NDArray[np.int32]:
        rows, together = self.spread.local_rows(self.config.batch), self.trainer.objective.rows_together
        if len(rows) % together:
            raise UserError(
                "Next sentences are drawn from pairs of rows, so each host's share of --batch must be even."
            )
        return rows

    def first_state(self, params: Any = None) -> State:
        return self.spread.for_programs(programs(self.trainer, self.spread).init(Plan.of(self.config), params))

    def batch(self, step: int) -> Batch:
        """This host's rows."""
        config = self.config
        plain = self.stream.batch(config.seed, step, config.batch, config.row_tokens, self.rows)
        # The last number keeps these draws apart from those that shuffle an epoch.
        return self.trainer.objective.examples(plain, lambda row: np.random.default_rng([config.seed, step, row, 1]))

    def steps_a_call(self, seconds_a_step: float) -> int:
        most = min(MAX_STEPS_A_CALL, MAX_TOKENS_A_CALL // self.config.tokens_per_step)
        return max(1, min(most, int(SECONDS_A_CALL / seconds_a_step)))

    def _inputs(self, first: int) -> Any:
        """As many batches as any call takes, so that its shape is fixed, on their way to the devices."""
        if self._ready[0] != first:
            steps = range(first, first + self.steps_a_call(1e-9))
            self._batches = {step: self._batches.get(step) or self.batch(step) for step in steps}
            stacked = jax.tree.map(lambda *parts: np.stack(parts), *self._batches.values())
            self._ready = first, self.spread.feed(stacked, 1)
        return self._ready[1]

    def advance(self, state: State, count: int) -> tuple[State, NDArray[np.float32]]:
        """Take `count` steps, at most `steps_a_call`. The result does not depend on how steps are grouped."""
        first = int(state.step)
        state, losses = programs(self.trainer, self.spread).steps(state, self._inputs(first), np.int32(count))
        self._inputs(first + count)  # while the devices work
        return state, np.asarray(losses)[:count]

    def steps_in(self, seconds: float) -> int:
        """Time a few steps that are thrown away."""
        state, _ = self.advance(self.first_state(), 1)
        timings: list[float] = []
        spent = 0.0
        while spent < min(2, seconds / 20):
            count, started = self.steps_a_call(timings[-1]) if timings else 1, time.perf_counter()
            state, _ = self.advance(state, count)
            (taken,) = hosts.largest(time.perf_counter() - started)
            timings.append(taken / count)
            spent += taken
        return max(1, round(seconds * (1 - EVALUATION_SHARE) / float(np.median(timings))))
