"""A run with its data in memory: how its state is saved, restored and validated."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import jax

from lmjax.config.schema import TrainConfig
from lmjax.data.batches import TokenStream
from lmjax.data.boundaries import Boundaries
from lmjax.evaluation.perplexity import total_nll
from lmjax.interface import Tokens
from lmjax.runs.checkpoints import Checkpoint, save_checkpoint
from lmjax.runs.folder import Run
from lmjax.text.tokenizers import Tokenizer
from lmjax.training.driver import Driver
from lmjax.training.scoring import gpt_scorer
from lmjax.training.step import Plan, State, Trainer


@dataclass(frozen=True)
class Job:
    run: Run
    config: TrainConfig
    tokenizer: Tokenizer
    boundaries: Boundaries
    stream: TokenStream
    valid: list[Tokens]
    initial_params: Any  # from --init, or None

    @property
    def driver(self) -> Driver:
        return Driver(self.config, self.stream)

    def save(self, state: State, valid_loss: float | None) -> None:
        rest = _without_weights(state)._asdict()
        save_checkpoint(self.run.path, int(state.step), state.weights, rest, valid_loss, self.config.keep)

    def restore(self, checkpoint: Checkpoint) -> State:
        like = jax.eval_shape(Trainer.of(self.config).init, Plan.of(self.config))
        weights = checkpoint.restore("weights", like.weights)
        state = State(**checkpoint.restore("training", _without_weights(like)._asdict()))
        return state._replace(params=weights) if like.average is None else state._replace(average=weights)

    def valid_loss(self, state: State) -> float:
        """Exactly what `lmjax eval` gives."""
        scorer = gpt_scorer(
            dataclasses.replace(self.config.model, precision="float32"), state.weights, self.boundaries.edge
        )
        return total_nll(scorer, self.valid) / sum(map(len, self.valid))


def _without_weights(state: State) -> State:
    """The weights are stored apart, so that a model loads without its optimizer."""
    return state._replace(params=None) if state.average is None else state._replace(average=None)
