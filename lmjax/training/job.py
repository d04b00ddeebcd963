"""A run with its data: how its state is saved, restored and validated."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass

from lmjax.config.schema import TrainConfig
from lmjax.config.settings import flatten
from lmjax.data.batches import Stream
from lmjax.data.boundaries import Boundaries
from lmjax.data.mixtures import Mixture
from lmjax.evaluation.perplexity import total_nll
from lmjax.interface import UserError
from lmjax.parallel import hosts
from lmjax.parallel.chips import Hardware
from lmjax.runs.checkpoints import Checkpoint, CheckpointWriter
from lmjax.runs.folder import Run
from lmjax.text.tokenizers import Tokenizer
from lmjax.training.corpora import HeldOut
from lmjax.training.driver import Driver, state_layout
from lmjax.training.held_out import denoise
from lmjax.training.origins import InTraining, Origin
from lmjax.training.planning import Memory
from lmjax.training.scoring import network_scorer
from lmjax.training.step import State


@dataclass(frozen=True)
class Job:
    run: Run
    config: TrainConfig
    tokenizer: Tokenizer
    boundaries: Boundaries
    stream: Stream
    valid: list[HeldOut]
    parent: Origin | None  # from --init
    hardware: Hardware
    memory: Memory
    probe: Callable[[Origin], dict[str, float]] | None = None  # more figures for each evaluation
    introduction: str = ""  # in place of the usual one

    @functools.cached_property
    def driver(self) -> Driver:
        driver = Driver(self.config, self.stream)
        self.stream.assign(*driver.spread.reader(self.config.batch))
        if self.config.model.family == "lstm":
            if self.config.stream or self.config.shuffle == "blocks" or isinstance(self.stream, Mixture):
                raise UserError(
                    "An LSTM carries its state along one text. Give one corpus, in memory or in local shards."
                )
            self.stream.lanes = self.config.batch
        return driver

    @property
    def _layout(self) -> State:
        return state_layout(self.driver.trainer, self.driver.spread)

    def first_state(self) -> State:
        return self.driver.first_state(self.parent and self.parent.restore(self.config.model, self._layout.params))

    def save(self, writer: CheckpointWriter, state: State, valid_loss: float | None) -> None:
        whole = self.driver.spread.from_programs(state)
        cursors = None
        if not self.stream.is_indexed:
            reader, readers = self.driver.spread.reader(self.config.batch)
            by_reader = dict(hosts.gathered((reader, self.stream.cursor(int(state.step) * len(self.driver.rows)))))
            cursors = [by_reader[each] for each in range(readers)]
        writer.save(int(state.step), whole.weights, _without_weights(whole)._asdict(), valid_loss, cursors)

    def restore(self, checkpoint: Checkpoint) -> State:
        if checkpoint.cursors:
            reader, readers = self.driver.spread.reader(self.config.batch)
            if readers != len(checkpoint.cursors):
                raise UserError(
                    f"{self.run.path} streams raw text to {len(checkpoint.cursors)} host(s), and cannot resume on "
                    f"{readers}. Use as many as before, or start a new run with --init."
                )
            self.stream.seek(checkpoint.cursors[reader])
        layout = self._layout
        weights = checkpoint.restore("weights", layout.weights)
        state = State(**checkpoint.restore("training", _without_weights(layout)._asdict()))
        state = state._replace(params=weights) if layout.average is None else state._replace(average=weights)
        return self.driver.spread.for_programs(state)

    def evaluate(self, state: State) -> dict[str, float]:
        figures = self.valid_losses(state) if self.valid else {}
        if self.probe:
            settings = {key: value for key, value in flatten(self.config).items() if key.startswith("model.")}
            weights = self.driver.spread.from_programs(state.weights)
            figures |= self.probe(InTraining(self.run, self.tokenizer, settings, weights))
        return figures

    def valid_losses(self, state: State) -> dict[str, float]:
        """Each corpus's is exactly what `lmjax eval` gives, and `valid_loss` is their weighted mean."""
        model, spread = dataclasses.replace(self.config.model, precision="float32", remat=False), self.driver.spread
        params, others = spread.from_programs(state.weights), {}
        if model.is_causal:
            scorer = network_scorer(model, params, self.boundaries.start, spread)
            losses = [total_nll(scorer, each.documents) / each.tokens for each in self.valid]
        else:
            found = [
                denoise(model, params, spread, each.pairs or each.documents, self.boundaries, self.config.row_tokens)
                for each in self.valid
            ]
            losses = [each.loss for each in found]
            if accuracies := [each.next_sentence_accuracy for each in found if each.next_sentence_accuracy is not None]:
                others = {"valid_next_sentence_accuracy": sum(accuracies) / len(accuracies)}
        if len(losses) == 1:
            return {"valid_loss": losses[0]} | others
        pairs = list(zip(self.valid, losses, strict=True))
        mean = sum(each.share * loss for each, loss in pairs)
        return {"valid_loss": mean} | {f"valid_loss/{each.name}": loss for each, loss in pairs} | others

    def speed(self, tokens_per_second: float) -> dict[str, float]:
        """The speed fields of a row of metrics. MFU is left out where the hardware's peak is not known."""
        flops = tokens_per_second * self.run.model["flops_per_token"]
        speed = {"tokens_per_second": round(tokens_per_second), "tflops": float(f"{flops / 1e12:.4g}")}
        peak = self.config.parallel.peak_tflops * 1e12 or self.hardware.peak_flops
        return speed | {"mfu": float(f"{flops / (peak * self.driver.spread.mesh.size):.4g}")} if peak else speed


def _without_weights(state: State) -> State:
    """The weights are stored apart, so that a model loads without its optimizer."""
    return state._replace(params=None) if state.average is None else state._replace(average=None)
