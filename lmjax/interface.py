"""What every model offers, and the errors users see. Imports no JAX."""

from __future__ import annotations

import difflib
import importlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

if TYPE_CHECKING:
    import numpy as np
    from jaxtyping import Array, Float, Int
    from numpy.typing import NDArray

Tokens: TypeAlias = "NDArray[np.int32]"


class UserError(Exception):
    """Something the user can put right. The message names the file or flag, the cause and the fix."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of the known words, or all of them."""
    options = sorted(known)
    nearest = difflib.get_close_matches(word, options, n=1)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from: {', '.join(options)}."


def from_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import a module that the core install leaves out."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(f"{purpose} needs {module}. In lmjax's folder, run: pip install '.[{extra}]'") from error


class Scorer(Protocol):
    """Log-probabilities of given text, NumPy in and out."""

    @property
    def window(self) -> int:
        """The most tokens the model reads at once."""

    @property
    def by_line(self) -> bool:
        """Whether it starts anew at each line, so that blank lines mean nothing to it."""

    def log_probs(self, documents: Sequence[Tokens], stride: int | None = None) -> Sequence[NDArray[np.float64]]:
        """Nats for every token of every document, each document read after the start token."""


@dataclass(frozen=True)
class Candidate:
    token: str
    probability: float


@dataclass(frozen=True)
class Generation:
    prompt: str
    text: str  # the continuation alone
    logprob: float  # nats, under the model itself: before temperature and filters
    tokens: int


@dataclass(frozen=True)
class Continuation:
    logprob: float  # nats
    tokens: int
    is_greedy: bool | None  # whether each token was the likeliest; None unless asked for


class Stepper(Protocol):
    """Next-token logits from pure functions. A pytree, so that it can be passed to compiled loops.

    The state is a pytree whose arrays all lead with the batch axis, so a search can reorder its rows. A stepper
    may offer a quicker `branch(state, rows)` for that, and a `grain`: the least length that prompts are padded to.
    """

    @property
    def window(self) -> int:
        """The most tokens the model reads at once."""

    def prefill(
        self, tokens: Int[Array, "batch time"], lengths: Int[Array, " batch"], capacity: int
    ) -> tuple[Float[Array, "batch vocab"], Any]:
        """Read right-padded prompts. No row will grow past `capacity` tokens."""

    def step(self, state: Any, tokens: Int[Array, " batch"]) -> tuple[Float[Array, "batch vocab"], Any]:
        """Read one more token in each row."""


def default_stride(window: int) -> int:
    """Scoring and decoding slide alike, so that a generated text rescored gives the same log-probability."""
    return max(1, window // 2)


def bucket(size: int, smallest: int = 16) -> int:
    """Round up to a power of two, so that similar sizes share one compiled program."""
    return max(smallest, 1 << (size - 1).bit_length())
