"""The training loop: step, log, evaluate, save, and stop safely. Every host runs it; the lead alone writes logs."""

import math
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager

import jax
import jax.numpy as jnp

from lmjax.files import locked
from lmjax.interface import UserError
from lmjax.parallel import hosts
from lmjax.runs.checkpoints import CheckpointWriter, list_checkpoints
from lmjax.runs.folder import DIVERGENCE_NAME, Run, holds_run, mark_diverged
from lmjax.runs.metrics import ERROR_PREFIX, EVENTS_NAME, MetricsLog, Row, read_metrics
from lmjax.runs.plots import FILE_NAME as PLOT_NAME
from lmjax.runs.plots import plot_loss
from lmjax.text.tokenizer_files import FILE_NAME as TOKENIZER_NAME
from lmjax.training.job import Job
from lmjax.training.progress import Reporter
from lmjax.training.step import State

SAVE_SECONDS = 600  # the most work that a crash may cost
PLOT_SECONDS = 60
DIVERGED_FACTOR = 4  # times the loss of knowing nothing


class Diverged(UserError):
    def __init__(self, summary: str, advice: str = "") -> None:
        super().__init__(f"{summary} {advice}".strip())
        self.summary = summary


def interruption(number: int) -> BaseException:
    return KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)


def run_job(job: Job, reporter: Reporter) -> int:
    """Returns 0, or the number of a signal that came too late to stop the run."""
    path = job.run.path

    def claim() -> None:
        held.enter_context(locked(path))
        if holds_run(path):
            Run.open(path).require_same(job.run.asked, job.run.data["sha256"])  # it may have appeared just now

    def write_record() -> None:
        job.run.save()
        (path / DIVERGENCE_NAME).unlink(missing_ok=True)
        if not checkpoints:
            job.tokenizer.save(path / TOKENIZER_NAME)

    with ExitStack() as held:
        held.callback(job.stream.close)
        hosts.on_lead(claim)
        checkpoints = list_checkpoints(path)
        if checkpoints and checkpoints[-1].step >= job.config.steps:
            reporter.say(f"{path} has already finished its {job.config.steps:,} steps.")
            if hosts.is_lead() and not (path / PLOT_NAME).exists() and (rows := read_metrics(path)):
                plot_loss(path, rows)
            return 0
        if checkpoints:
            reporter.say(f"Resuming {path} from step {checkpoints[-1].step:,}.")
        reporter.introduce(job)
        # No steps, but it compiles: a model that cannot run fails here, and leaves the folder free.
        state, _ = job.driver.advance(job.restore(checkpoints[-1]) if checkpoints else job.first_state(), 0)
        hosts.on_lead(write_record)
        if not checkpoints:
            with hosts.together():
                if not holds_run(path):
                    raise UserError(f"Not every host sees {path}. With several hosts, --out must be on shared storage.")
        log = held.enter_context(closing(MetricsLog(path, int(state.step)))) if hosts.is_lead() else None
        with _deferred_signals() as received, reporter.training():
            loop = _Loop(job, log, reporter, received)
            stopped_by = loop.run(state, held.enter_context(ExitStack()))
        if stopped_by:
            reporter.say(f"Stopped and saved at step {loop.step:,}. The same command resumes.")
            raise interruption(stopped_by)
        return int(hosts.largest(max(received, default=0))[0])


class _Loop:
    def __init__(self, job: Job, log: MetricsLog | None, reporter: Reporter, signals: Sequence[int]) -> None:
        self.job, self.log, self.reporter, self.signals = job, log, reporter, signals
        self.writer = CheckpointWriter(job.run.path, job.config.keep)
        history = log.rows if log else []
        self.first_loss: float | None = hosts.gathered(history[0]["loss"] if history else None)[0]
        self.seconds = history[-1]["seconds"] if history else 0.0
        self.saved_at = self.plotted_at = time.monotonic()
        self.step = 0

    def run(self, state: State, tracing: ExitStack) -> int:
        """Train to the end, or until a signal, whose number is returned."""
        job, config = self.job, self.job.config
        self.step, seconds_a_step, stop = int(state.step), math.inf, 0.0
        last_traced = self.step + config.profile
        if config.profile:
            tracing.enter_context(jax.profiler.trace(str(job.run.path / EVENTS_NAME)))
        while self.step < config.steps and not stop:
            next_evaluation = min(config.steps, (self.step // config.eval_every + 1) * config.eval_every)
            until = min(next_evaluation, last_traced) if self.step < last_traced else next_evaluation
            count, started = min(job.driver.steps_a_call(seconds_a_step), until - self.step), time.perf_counter()
            state, losses = job.driver.advance(state, count)
            taken = time.perf_counter() - started
            if self.step + count == last_traced:
                tracing.close()
            # One exchange settles all that clocks and signals decide, so that the hosts stop at the same step.
            taken, stop, unsaved, is_saving = hosts.largest(
                taken, max(self.signals, default=0), time.monotonic() - self.saved_at, self.writer.is_busy()
            )
            if not is_saving:
                self.writer.finish()
            seconds_a_step = taken / count
            speed = job.speed(config.tokens_per_step / seconds_a_step)
            rows = [self._next_row(loss, seconds_a_step) | speed for loss in losses.tolist()]
            valid = job.evaluate(state) if self.step == next_evaluation else {}
            rows[-1] |= valid
            valid_loss = valid.get("valid_loss")
            if stop or self.step == next_evaluation or unsaved > SAVE_SECONDS:
                self._save(state, rows, valid_loss)
            elif self.log:
                self.log.append(rows)
            note = "  ".join(
                f"{name.partition('/')[2] or name.replace('_', ' ')} {loss:.4f}"
                for name, loss in valid.items()
                if not name.startswith(ERROR_PREFIX)
            )
            left = (config.steps - self.step) * seconds_a_step
            self.reporter.advance(self.step, config.steps, float(losses.mean()), speed, left, note)
        self._plot()
        self.writer.finish()
        return int(stop) if self.step < config.steps else 0

    def _next_row(self, loss: float, seconds: float) -> Row:
        config = self.job.config
        self.step, self.seconds = self.step + 1, self.seconds + seconds
        self.first_loss = loss if self.first_loss is None else self.first_loss
        if not loss < DIVERGED_FACTOR * max(math.log(config.model.vocab_size), self.first_loss):
            raise self._diverged(f"the loss is {loss:.3g}")
        tokens = self.step * config.tokens_per_step
        return {"step": self.step, "loss": loss, "tokens": tokens, "seconds": round(self.seconds, 3)}

    def _save(self, state: State, rows: Sequence[Row], valid_loss: float | None) -> None:
        if not (math.isfinite(valid_loss or 0) and _is_finite(state.params)):
            raise self._diverged("the weights or the validation loss are not finite")
        # Metrics first: a resumed run drops rows past its checkpoint, but could not make up missing ones.
        if self.log:
            self.log.append(rows)
            self.log.publish()
        self.job.save(self.writer, state, valid_loss)
        self.saved_at = time.monotonic()
        if self.saved_at - self.plotted_at > PLOT_SECONDS and self.step < self.job.config.steps:
            self._plot()

    def _plot(self) -> None:
        if self.log:
            plot_loss(self.job.run.path, self.log.rows)
        self.plotted_at = time.monotonic()

    def _diverged(self, symptom: str) -> Diverged:
        self.writer.finish()
        hosts.on_lead(lambda: mark_diverged(self.job.run.path, self.step, symptom))
        saved = list_checkpoints(self.job.run.path)
        kept = (
            f"The last good checkpoint, of step {saved[-1].step}, is kept." if saved else "No checkpoint was saved yet."
        )
        return Diverged(
            f"Training diverged at step {self.step}: {symptom}.",
            f"{kept} Try a lower --optimizer.learning-rate than "
            f"{self.job.config.optimizer.learning_rate:g} or a longer --optimizer.warmup, with a new --out.",
        )


@jax.jit
def _is_finite(params: object) -> jax.Array:
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(params)]).all()


@contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Note Ctrl-C and SIGTERM instead of dying of them, so that the loop can save first."""
    received: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, lambda number, _: received.append(number)) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)
