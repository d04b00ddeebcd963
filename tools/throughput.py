"""Training tokens/s of lmjax and of PyTorch on one architecture, taking turns."""

import json
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lmjax.config.presets import GPT2_BLOCK
from lmjax.config.schema import ModelConfig, OptimizerConfig, TrainConfig
from lmjax.data.batches import TokenStream
from lmjax.data.boundaries import Boundaries
from lmjax.parallel.devices import prepare_process, training_precision
from lmjax.training.driver import Driver

PEER_SCRIPT = str(Path(__file__).with_name("torch_peer.py"))
STREAM_TOKENS = 2**22
Timer = Callable[[int], float]  # takes that many steps, and returns tokens/s


class Shape(NamedTuple):
    vocab: int
    width: int
    layers: int
    heads: int
    context: int
    batch: int
    bias: bool = False


def lmjax_timer(shape: Shape, document_tokens: int = STREAM_TOKENS, **model_settings: Any) -> Timer:
    """The steps that `lmjax train` takes, making the batches included, on random tokens."""
    prepare_process()
    sizes = {name: getattr(shape, name) for name in ("width", "layers", "heads", "context", "bias")}
    settings: dict[str, Any] = GPT2_BLOCK | sizes | model_settings
    model = ModelConfig(**settings, vocab_size=shape.vocab, precision=training_precision())
    config = TrainConfig(batch=shape.batch, model=model, optimizer=OptimizerConfig("adamw", 6e-4, weight_decay=0.01))
    tokens = np.random.default_rng(0).integers(shape.vocab, size=STREAM_TOKENS, dtype=np.int32)
    driver = Driver(
        config, TokenStream(np.array_split(tokens, STREAM_TOKENS // document_tokens), Boundaries(0, None, 0))
    )
    state, seconds_a_step = driver.first_state(), 1.0

    def timer(steps: int) -> float:
        nonlocal state, seconds_a_step
        started, left = time.perf_counter(), steps
        while left:
            state, losses = driver.advance(state, min(left, driver.steps_a_call(seconds_a_step)))
            left -= len(losses)
        seconds_a_step = (time.perf_counter() - started) / steps
        return config.tokens_per_step / seconds_a_step

    return timer


@contextmanager
def torch_timer(python: str, shape: Shape, mode: str, device: str, nanogpt: Path | None) -> Iterator[Timer]:
    command = [python, PEER_SCRIPT, "rate", json.dumps(shape), mode, device, str(nanogpt or "")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def timer(steps: int) -> float:
            print(steps, file=process.stdin, flush=True)
            for line in process.stdout or ():
                if line.startswith("rate "):
                    return float(line.split()[1])
            raise RuntimeError(f"PyTorch ({mode}) stopped; its error is above.")

        yield timer


def median_rates(timers: Mapping[str, Timer], steps: int, rounds: int) -> dict[str, float]:
    rates: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(2 + rounds):  # the first two compile and warm up
        for name, timer in timers.items():
            rates[name].append(timer(steps))
            time.sleep(0.3)  # idle worker threads spin for a moment, which would slow whoever is next
    return {name: statistics.median(each[2:]) for name, each in rates.items()}
