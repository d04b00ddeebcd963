"""What a run tells its user: a live bar on a terminal or in a notebook, plain lines in a log."""

import datetime
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from lmjax.config.plugins import name_of
from lmjax.models.footprint import FLOP_CONVENTION
from lmjax.pacing import LogTimer
from lmjax.text.showing import visible
from lmjax.training.corpora import UNKNOWN_TOKENS
from lmjax.training.job import Job

DEMO_NOTE = "Python's language reference, as no --data was given: "


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Train on unheard. Rich would exit, and leave the other hosts waiting for this one."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


class Reporter:
    def __init__(self, quiet: bool, is_brief: bool = False) -> None:
        self._is_brief = is_brief
        self._console = _Console(stderr=True, quiet=quiet, markup=False, emoji=False, highlight=False, soft_wrap=True)
        self._is_live = self._console.is_terminal or self._console.is_jupyter
        columns = BarColumn(bar_width=16), TextColumn("{task.description}")
        self._bar = Progress(*columns, console=self._console, auto_refresh=False, transient=True)
        self._task = self._bar.add_task("compiling")
        self._timer = LogTimer()

    def say(self, message: str) -> None:
        self._console.print(visible(message))

    def introduce(self, job: Job) -> None:
        if not self._is_brief:
            self.say(job.introduction or describe(job))

    @contextmanager
    def training(self) -> Iterator[None]:
        with self._bar if self._is_live else nullcontext():
            yield

    def advance(
        self, step: int, steps: int, loss: float, speed: dict[str, float], seconds_left: float, note: str = ""
    ) -> None:
        left = datetime.timedelta(seconds=round(seconds_left))
        usage = f"  MFU {speed['mfu']:.1%}" if "mfu" in speed else ""
        status = f"step {step}/{steps}  loss {loss:.3f}  {speed['tokens_per_second']:,} tokens/s{usage}  {left} left"
        if self._is_live:
            self._bar.update(self._task, completed=step, total=steps, description=status, refresh=True)
        is_news = bool(note) and (step == steps or not self._is_brief)
        if is_news if self._is_live else self._timer.is_due(is_news):
            self.say(f"{status}  {note}".rstrip())


def describe(job: Job) -> str:
    """What was picked."""
    config, model, optimizer = job.config, job.config.model, job.config.optimizer
    epochs = config.steps * config.tokens_per_step / len(job.stream)
    amount = f"{len(job.stream):,} training"
    if config.stream:
        amount = "streamed training" if len(job.stream) >= UNKNOWN_TOKENS else f"about {amount} (streamed)"
    elif not config.data:
        amount = DEMO_NOTE + amount
    mixture = "".join(f"        {each.share:.1%} from {each.name}\n" for each in job.valid if len(job.valid) > 1)
    kind = (
        "LSTM"
        if model.family == "lstm"
        else f"{model.heads} heads" + f" ({model.family.upper()})" * (not model.is_causal)
    )
    savings = [f"{config.accumulate} parts a batch"] * (config.accumulate > 1) + ["rematerialised"] * model.remat
    where = ", ".join([job.hardware.name, model.precision, str(job.driver.spread), *savings])
    convention = f"\nMFU:    of the devices' bfloat16 peak, at {FLOP_CONVENTION}" if "mfu" in job.speed(1) else ""
    return (
        f"Data:   {amount} and {sum(each.tokens for each in job.valid):,} validation tokens; "
        f"{job.tokenizer.kind} tokenizer with {model.vocab_size:,} ids\n{mixture}"
        f"Model:  {job.run.model['parameters']:,} parameters: {model.layers} layers, width {model.width}, "
        f"{kind}, context {model.context}, dropout {model.dropout:g}\n"
        f"Recipe: {config.steps:,} steps of {config.batch} rows ({epochs:.1f} epochs), {name_of(optimizer.name)} at "
        f"{optimizer.learning_rate:g}, weight decay {optimizer.weight_decay:g}\n"
        f"Run:    {job.run.path}, on {where}{convention}"
    )
