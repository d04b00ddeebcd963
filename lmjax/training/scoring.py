"""Joins a network to the windowed scorer, for validation during a run and for a loaded model alike."""

import dataclasses
import functools
from typing import Any

import jax
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from lmjax.config.schema import ModelConfig
from lmjax.evaluation.windows import WindowedScorer
from lmjax.interface import Tokens
from lmjax.models.ends import Ids
from lmjax.models.lstm import scoring_window
from lmjax.models.networks import forward
from lmjax.parallel.devices import compiled, scoring_batch_tokens
from lmjax.parallel.spread import PMAP_AXIS, Spread


def _row_log_probs(
    config: ModelConfig, wants_hidden: bool, params: Any, inputs: Ids, targets: Ids
) -> Float[Array, "batch time ..."]:
    hidden, head = forward(config, params, inputs)
    return hidden if wants_hidden else head.log_probs(hidden, targets)


@functools.lru_cache(maxsize=32)
def _program(config: ModelConfig, spread: Spread, hidden: bool) -> Any:
    """The one evaluation step, wrapped for these devices. Every host gets every row's scores."""
    step = functools.partial(_row_log_probs, dataclasses.replace(config, mesh=spread.model_mesh), hidden)
    if spread.uses_pmap:
        return spread.pmap(lambda *own: jax.lax.all_gather(step(*own), PMAP_AXIS, tiled=True), in_axes=(None, 0, 0))
    return compiled(step, out_shardings=spread.sharding())


def network_scorer(
    config: ModelConfig, params: Any, start_id: int, spread: Spread, hidden: bool = False
) -> WindowedScorer:
    """With `hidden`, what it gives for each token is the state that the token was predicted from."""
    params = spread.for_programs(params)

    def score_rows(inputs: Tokens, targets: Tokens) -> ArrayLike:
        rows = spread.local_rows(len(inputs))
        return _program(config, spread, hidden)(params, *spread.feed((inputs[rows], targets[rows])))

    return WindowedScorer(score_rows, scoring_window(config), start_id, scoring_batch_tokens(), spread.batch_shards)
