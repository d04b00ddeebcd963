"""The training loop: step, log, evaluate, save, and stop safely."""

import math
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

import jax
import numpy as np

from lmjax.config.plugins import name_of
from lmjax.interface import UserError
from lmjax.models.gpt import count_params
from lmjax.parallel.devices import describe_hardware
from lmjax.runs.checkpoints import list_checkpoints
from lmjax.runs.folder import Run, holds_run, locked
from lmjax.runs.metrics import MetricsLog, Row, read_metrics
from lmjax.runs.plots import FILE_NAME as PLOT_NAME
from lmjax.runs.plots import plot_loss
from lmjax.text.tokenizer_files import FILE_NAME as TOKENIZER_NAME
from lmjax.training.job import Job
from lmjax.training.progress import Reporter
from lmjax.training.step import State

SAVE_SECONDS = 600  # the most work that a crash may cost
PLOT_SECONDS = 60
DIVERGED_FACTOR = 4  # times the loss of knowing nothing


def run_job(job: Job, reporter: Reporter) -> None:
    path = job.run.path
    with locked(path):
        if holds_run(path):
            Run.open(path).require_same(job.run.asked, job.run.data["sha256"])  # it may have appeared just now
        checkpoints = list_checkpoints(path)
        if checkpoints and checkpoints[-1].step >= job.config.steps:
            reporter.say(f"{path} has already finished its {job.config.steps:,} steps.")
            if not (path / PLOT_NAME).exists() and (rows := read_metrics(path)):
                plot_loss(path, rows)
            return
        if checkpoints:
            reporter.say(f"Resuming {path} from step {checkpoints[-1].step:,}.")
            state = job.restore(checkpoints[-1])
        else:
            state = job.driver.first_state(job.initial_params)
        reporter.say(_describe(job, state))
        # No steps, but it compiles: a model that cannot run fails here, and leaves the folder free.
        state, _ = job.driver.advance(state, 0)
        if not checkpoints:
            job.run.save()
            job.tokenizer.save(path / TOKENIZER_NAME)
        with _deferred_signals() as received, closing(MetricsLog(path, int(state.step))) as log:
            with reporter.training():
                step = _train(job, state, log, reporter, received)
            if log.rows:
                plot_loss(path, log.rows)
        if step < job.config.steps:
            reporter.say(f"Stopped and saved at step {step:,}. The same command resumes.")
            raise KeyboardInterrupt if received[0] == signal.SIGINT else SystemExit(128 + received[0])


def _train(job: Job, state: State, log: MetricsLog, reporter: Reporter, received: Sequence[int]) -> int:
    config, step = job.config, int(state.step)
    saved_at = plotted_at = time.monotonic()
    seconds_a_step = math.inf
    seconds = log.rows[-1]["seconds"] if log.rows else 0.0
    while step < config.steps:
        next_evaluation = min(config.steps, (step // config.eval_every + 1) * config.eval_every)
        count, started = min(job.driver.steps_a_call(seconds_a_step), next_evaluation - step), time.perf_counter()
        state, losses = job.driver.advance(state, count)
        seconds_a_step = (time.perf_counter() - started) / count
        rate = config.tokens_per_step / seconds_a_step
        rows: list[Row] = []
        for loss in losses.tolist():
            step, seconds = step + 1, seconds + seconds_a_step
            if not loss < DIVERGED_FACTOR * max(
                math.log(config.model.vocab_size), (log.rows or [{"loss": loss}])[0]["loss"]
            ):
                log.append(rows)
                raise _diverged(job, step, f"the loss is {loss:.3g}")
            tokens = step * config.tokens_per_step
            rows.append(
                {
                    "step": step,
                    "loss": loss,
                    "tokens": tokens,
                    "seconds": round(seconds, 3),
                    "tokens_per_second": round(rate),
                }
            )

        valid_loss = None
        if step == next_evaluation:
            valid_loss = rows[-1]["valid_loss"] = job.valid_loss(state)
        stopping = bool(received)
        saving = stopping or valid_loss is not None or time.monotonic() - saved_at > SAVE_SECONDS
        if saving and not (math.isfinite(valid_loss or 0) and _is_finite(state)):
            raise _diverged(job, step, "the weights or the validation loss are not finite")
        # Metrics first: a resumed run drops rows past its checkpoint, but could not make up missing ones.
        log.append(rows)
        if saving:
            job.save(state, valid_loss)
            saved_at = time.monotonic()
            if saved_at - plotted_at > PLOT_SECONDS and step < config.steps:
                plot_loss(job.run.path, log.rows)
                plotted_at = saved_at
        note = "" if valid_loss is None else f"valid loss {valid_loss:.4f}"
        reporter.advance(step, config.steps, float(losses.mean()), rate, (config.steps - step) * seconds_a_step, note)
        if stopping:
            break
    return step


def _is_finite(state: State) -> bool:
    return all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state.params))


def _diverged(job: Job, step: int, symptom: str) -> UserError:
    saved = list_checkpoints(job.run.path)
    kept = f"The last good checkpoint, of step {saved[-1].step}, is kept." if saved else "No checkpoint was saved yet."
    return UserError(
        f"Training diverged at step {step}: {symptom}. {kept} Try a lower --optimizer.learning-rate than "
        f"{job.config.optimizer.learning_rate:g} or a longer --optimizer.warmup, with a new --out."
    )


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


def _describe(job: Job, state: State) -> str:
    config, model, optimizer = job.config, job.config.model, job.config.optimizer
    epochs = config.steps * config.tokens_per_step / len(job.stream)
    return (
        f"Data:   {len(job.stream):,} training and {sum(map(len, job.valid)):,} validation tokens; "
        f"{job.tokenizer.kind} tokenizer with {model.vocab_size:,} ids\n"
        f"Model:  {count_params(state.params):,} parameters: {model.layers} layers, width {model.width}, "
        f"{model.heads} heads, context {model.context}, dropout {model.dropout:g}\n"
        f"Recipe: {config.steps:,} steps of {config.batch} rows ({epochs:.1f} epochs), {name_of(optimizer.name)} at "
        f"{optimizer.learning_rate:g}, weight decay {optimizer.weight_decay:g}\n"
        f"Run:    {job.run.path}, on {describe_hardware()} in {model.precision}"
    )
