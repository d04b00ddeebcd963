"""Joins a GPT to the windowed scorer, for validation during a run and for a loaded model alike."""

from functools import partial
from typing import Any

from jaxtyping import Array, Float

from lmjax.config.schema import ModelConfig
from lmjax.evaluation.windows import WindowedScorer
from lmjax.models.gpt import Ids, forward
from lmjax.parallel.devices import compiled, scoring_batch_tokens


def _row_log_probs(config: ModelConfig, params: Any, inputs: Ids, targets: Ids) -> Float[Array, "batch time"]:
    hidden, head = forward(config, params, inputs)
    return head.log_probs(hidden, targets)


row_log_probs = compiled(_row_log_probs, static_argnums=0)


def gpt_scorer(config: ModelConfig, params: Any, start_id: int) -> WindowedScorer:
    return WindowedScorer(partial(row_log_probs, config, params), config.context, start_id, scoring_batch_tokens())
