"""The training step, in two pure halves: `gradients` returns sums, `update` applies them."""

import dataclasses
import functools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import Array, Float, Int, UInt32

from lmjax.config.plugins import build
from lmjax.config.schema import ModelConfig, OptimizerConfig, Part, TrainConfig
from lmjax.data.batches import Batch
from lmjax.interface import UserError
from lmjax.models.layers import scramble
from lmjax.models.networks import init_params, param_shapes, param_specs
from lmjax.parallel.mesh import MaybeMesh, spec
from lmjax.training.captioning import Captions
from lmjax.training.denoising import Masked, MaskedTokens, Pairs, Spans
from lmjax.training.labelling import Labels
from lmjax.training.objectives import Causal, Objective, Tally
from lmjax.training.optimizers import make_optimizer

OBJECTIVES = {
    "causal": Causal,
    "masked": Masked,
    "masked-tokens": MaskedTokens,
    "spans": Spans,
    "pairs": Pairs,
    "labels": Labels,
    "captions": Captions,
}


class Plan(NamedTuple):
    """Traced, not compiled in, so that runs that differ only in these share one program."""

    seed: Any
    learning_rate: Any
    steps: Any

    @classmethod
    def of(cls, config: TrainConfig) -> Self:
        return cls(np.uint32(config.seed), np.float32(config.optimizer.learning_rate), np.int32(config.steps))


class State(NamedTuple):
    step: Int[Array, ""]
    params: Any
    average: Any  # of the weights, or None
    optimizer: Any
    carry: Any
    plan: Plan

    @property
    def weights(self) -> Any:
        """What is evaluated and sampled from."""
        return self.params if self.average is None else self.average


class Sums(NamedTuple):
    gradients: Any
    loss: Tally


@dataclass(frozen=True)
class Trainer:
    """All that shapes the compiled step."""

    model: ModelConfig
    optimizer: OptimizerConfig
    objective_part: Part
    rows: int
    accumulate: int
    pmap_axis: str | None = None

    @classmethod
    def of(cls, config: TrainConfig, pmap_axis: str | None = None) -> Self:
        optimizer = dataclasses.replace(config.optimizer, learning_rate=math.inf)  # the plan holds the real one
        return cls(config.model, optimizer, config.objective, config.batch, config.accumulate, pmap_axis)

    @property
    def objective(self) -> Objective:
        objective = build(self.objective_part, OBJECTIVES, self.model)
        if not isinstance(objective, Objective):
            raise UserError("--objective must name a subclass of lmjax.training.objectives.Causal, or of Objective.")
        if self.model.family not in objective.families:
            raise UserError(f"This --objective is for --model.family {objective.families[0]}, not {self.model.family}.")
        return objective

    def init(self, plan: Plan, params: Any = None) -> State:
        if params is None:
            params = init_params(self.model, jax.random.key(plan.seed))
        optimizer = make_optimizer(self.optimizer, plan.learning_rate, plan.steps).init(params)
        average = params if self.optimizer.average else None
        return State(jnp.int32(0), params, average, optimizer, self.objective.initial_carry(self.rows), plan)

    @functools.lru_cache(maxsize=32)  # noqa: B019 (a trainer is a small value)
    def state_shapes(self) -> State:
        return jax.eval_shape(self.init, Plan.of(TrainConfig()), param_shapes(self.model))

    def state_specs(self, mesh: MaybeMesh) -> State:
        """Whatever an optimizer keeps for a parameter, in that parameter's shape, is sharded like it."""
        shapes = self.state_shapes()
        pairs = zip(
            jax.tree.leaves_with_path(shapes.params), jax.tree.leaves(param_specs(self.model, mesh)), strict=True
        )
        known = {(path, x.shape): where for (path, x), where in pairs}

        def find(path: Any, x: Any) -> PartitionSpec:
            endings = ((path[start:], x.shape) for start in range(len(path)))
            return next((known[ending] for ending in endings if ending in known), PartitionSpec())

        specs = jax.tree.map_with_path(find, shapes)
        if mesh.size == mesh.shape["data"]:
            return specs  # pmap keeps all state whole
        return specs._replace(carry=jax.tree.map(lambda x: spec(mesh, x.shape, ("batch",)), shapes.carry))

    def _like_params(self, gradients: Any) -> Any:
        if (mesh := self.model.mesh) is None:
            return gradients
        shardings = jax.tree.map(lambda where: NamedSharding(mesh, where), param_specs(self.model, mesh))
        return jax.lax.with_sharding_constraint(gradients, shardings)

    def gradients(self, params: Any, carry: Any, batch: Batch, key: UInt32[Array, ""]) -> tuple[Sums, Any]:
        seeds = scramble(key + batch.rows.astype(jnp.uint32))

        def total(params: Any) -> tuple[Array, tuple[Tally, Any]]:
            tally, next_carry = self.objective.loss(params, carry, batch, seeds)
            return tally.total, (tally, next_carry)

        gradients, (tally, next_carry) = jax.grad(total, has_aux=True)(params)
        return Sums(self._like_params(gradients), tally), next_carry

    def accumulated_gradients(self, params: Any, carry: Any, batch: Batch, key: Array) -> tuple[Sums, Any]:
        if self.accumulate == 1:
            return self.gradients(params, carry, batch, key)

        def add_part(sums: Sums, part: tuple[Any, Batch]) -> tuple[Sums, Any]:
            more, carry = self.gradients(params, *part, key)
            return jax.tree.map(jnp.add, sums, more), carry

        # Every part takes some of each device's rows.
        parts = jax.tree.map(lambda x: x.reshape(-1, self.accumulate, *x.shape[1:]).swapaxes(0, 1), (carry, batch))
        zeros = Sums(self._like_params(optax.tree.zeros_like(params)), Tally(jnp.zeros(()), jnp.zeros(())))
        sums, carry = jax.lax.scan(add_part, zeros, parts)
        return sums, jax.tree.map(lambda x: x.swapaxes(0, 1).reshape(-1, *x.shape[2:]), carry)

    def _replicated_gradients(self, params: Any, carry: Any, batch: Batch, key: Array) -> tuple[Sums, Any]:
        """Under pmap: each device works on its own rows, and all end with the same sums and the whole carry."""
        sums, own = self.accumulated_gradients(params, jax.tree.map(lambda x: x[batch.rows], carry), batch, key)
        carry = jax.tree.map(lambda whole, part: jnp.zeros_like(whole).at[batch.rows].set(part), carry, own)
        sums, summed = jax.lax.psum((sums, carry), self.pmap_axis)
        return sums, jax.tree.map(lambda x, like: x.astype(like.dtype), summed, carry)

    def update(self, state: State, sums: Sums) -> State:
        optimizer = make_optimizer(self.optimizer, state.plan.learning_rate, state.plan.steps)
        mean = optax.tree.scale(_per_token(sums.loss), sums.gradients)
        updates, optimizer_state = optimizer.update(mean, state.optimizer, state.params)
        params, average = optax.apply_updates(state.params, updates), state.average
        if average is not None:
            # Corrected as Adam's moments are, so that the random initial weights have no share in it.
            decay = self.optimizer.average
            average = optax.incremental_update(params, average, (1 - decay) / (1 - decay ** (state.step + 1.0)))
        return state._replace(step=state.step + 1, params=params, average=average, optimizer=optimizer_state)

    def step(self, state: State, batch: Batch) -> tuple[State, Float[Array, ""]]:
        key = scramble(scramble(state.plan.seed) + state.step.astype(jnp.uint32))
        gradients = self._replicated_gradients if self.pmap_axis else self.accumulated_gradients
        sums, carry = gradients(state.params, state.carry, batch, key)
        return self.update(state._replace(carry=carry), sums), sums.loss.total * _per_token(sums.loss)

    def steps(self, state: State, batches: Batch, count: Int[Array, ""]) -> tuple[State, Float[Array, " slots"]]:
        """Take the first `count` of the stacked batches in one call, which spreads the cost of making it."""

        def one(index: Array, carried: tuple[State, Array]) -> tuple[State, Array]:
            state, loss = self.step(carried[0], jax.tree.map(lambda x: x[index], batches))
            return state, carried[1].at[index].set(loss)

        return jax.lax.fori_loop(0, count, one, (state, jnp.zeros(len(batches.rows))))


def _per_token(tally: Tally) -> Array:
    return jnp.where(tally.count > 0, 1 / tally.count, 0)
