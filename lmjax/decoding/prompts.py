"""Reading a batch of unequal prompts into a stepper."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Array, Float
from numpy.typing import NDArray

from lmjax.interface import Stepper, Tokens, bucket, default_stride
from lmjax.parallel import hosts
from lmjax.parallel.devices import compiled

NO_STOP = -1

_prefill = compiled(lambda stepper, *arguments: stepper.prefill(*arguments), static_argnums=3)
next_token = compiled(lambda stepper, state, tokens: stepper.step(state, tokens))


def first_log_probs(logits: Float[Array, "batch vocab"]) -> NDArray[np.float64]:
    """Of the first row, on the host."""
    exact = hosts.fetch(logits)[0].astype(np.float64)
    return np.asarray(exact - np.logaddexp.reduce(exact))


def last_window(prompt: Tokens, window: int) -> Tokens:
    """What the model would hold had it slid over the whole prompt."""
    stride = default_stride(window)
    return prompt[-(-max(0, len(prompt) - window) // stride) * stride :]


def read_prompts(stepper: Stepper, prompts: Sequence[Tokens], new_tokens: int) -> tuple[Float[Array, "b vocab"], Any]:
    """The first logits and the state."""
    windows = [last_window(prompt, stepper.window) for prompt in prompts]
    lengths = np.array([len(window) for window in windows], np.int32)
    longest = int(lengths.max())
    grain = getattr(stepper, "grain", 128)
    tokens = np.zeros((len(prompts), min(bucket(longest, smallest=grain), stepper.window)), np.int32)
    for row, window in zip(tokens, windows, strict=True):
        row[: len(window)] = window
    return _prefill(stepper, tokens, lengths, min(bucket(longest + new_tokens, smallest=2 * grain), stepper.window))
