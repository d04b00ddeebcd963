"""Joins a network to the scorers, for validation during a run and for a loaded model alike."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from lmjax.config.schema import ModelConfig
from lmjax.evaluation.packing import Packer
from lmjax.evaluation.windows import WindowedScorer
from lmjax.models.ends import Ids
from lmjax.models.lstm import scoring_window
from lmjax.models.networks import forward
from lmjax.parallel.devices import compiled, scoring_batch_tokens
from lmjax.parallel.spread import PMAP_AXIS, Spread


@functools.lru_cache(maxsize=64)
def _program(function: Callable[..., Array], config: ModelConfig, spread: Spread) -> Any:
    step = functools.partial(function, dataclasses.replace(config, mesh=spread.model_mesh))
    if spread.uses_pmap:
        return spread.pmap(
            lambda params, own: jax.lax.all_gather(step(params, *own), PMAP_AXIS, tiled=True), in_axes=(None, 0)
        )
    return compiled(lambda params, rows: step(params, *rows), out_shardings=spread.sharding())


def over_rows(
    function: Callable[..., Array], config: ModelConfig, params: Any, spread: Spread
) -> Callable[..., ArrayLike]:
    """`function(config, params, *arrays)`, its rows divided among the devices. Every host gets every row's result."""
    params = spread.for_programs(params)

    def run(*arrays: Any) -> ArrayLike:
        rows = spread.local_rows(len(jax.tree.leaves(arrays)[0]))
        return _program(function, config, spread)(params, spread.feed(jax.tree.map(lambda x: x[rows], arrays)))

    return run


def packer(function: Callable[..., Array], config: ModelConfig, params: Any, spread: Spread) -> Packer:
    return Packer(
        over_rows(function, config, params, spread),
        scoring_window(config),
        scoring_batch_tokens(config.is_large),
        spread.batch_shards,
    )


def last_states(config: ModelConfig, params: Any, items: Ids, segments: Ids | None) -> Float[Array, "batch time width"]:
    return forward(config, params, items[..., 0], segments)[0]


def _log_probs(config: ModelConfig, params: Any, items: Ids, segments: Ids | None) -> Float[Array, "batch time"]:
    hidden, head = forward(config, params, items[..., 0], segments)
    return head.log_probs(hidden, items[..., 1])


def network_scorer(
    config: ModelConfig, params: Any, start_id: int, spread: Spread, hidden: bool = False
) -> WindowedScorer:
    """With `hidden`, what it gives for each token is the state that the token was predicted from."""
    return WindowedScorer(packer(last_states if hidden else _log_probs, config, params, spread), start_id)
