"""BERT's and T5's loss on held-out text: the same masks at every call, whatever the seed or the devices."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Array

from lmjax.config.schema import ModelConfig
from lmjax.data.batches import Batch, Stream, TokenStream
from lmjax.data.boundaries import Boundaries
from lmjax.data.pairs import PairStream
from lmjax.interface import Tokens, UserError, bucket
from lmjax.parallel.devices import scoring_batch_tokens
from lmjax.parallel.spread import Spread
from lmjax.training.denoising import SHORTEST_ROW, Denoising, Masked, Pairs, Spans
from lmjax.training.scoring import over_rows

POLICIES = {Masked: "masked words", Spans: "corrupted spans", Pairs: "targets, given their sources"}


@dataclass(frozen=True)
class Denoised:
    """Not a perplexity: only some tokens are scored, and each with text on both sides of it, or with a source."""

    tokens: int
    nll: float
    loss: float
    next_sentence_accuracy: float | None
    policy: str
    window: int


@functools.cache
def _row_sums(kind: type[Denoising]) -> Any:
    def row_sums(config: ModelConfig, params: Any, batch: Batch) -> Array:
        return kind(config).row_sums(params, batch)

    return row_sums


def held_out_batches(objective: Denoising, text: Stream, width: int, rows: int) -> list[Batch]:
    """One pass, in batches of `rows`. Rows that only fill the last batch have no weight."""
    batches = []
    count = -(-text.rows_per_epoch(width) // objective.rows_together) * objective.rows_together
    for step in range(-(-count // rows)):
        plain = text.batch(0, step, rows, width)
        made = objective.examples(plain, lambda row, first=step * rows: np.random.default_rng(first + row))  # type: ignore[misc]
        is_counted = (step * rows + plain.rows < count).astype(np.float32)
        extra = {name: each * is_counted if name == "is_pair" else each for name, each in made.extra.items()}
        batches.append(made._replace(weights=made.weights * is_counted[:, None], extra=extra))
    return batches


def denoise(
    config: ModelConfig,
    params: Any,
    spread: Spread,
    text: PairStream | Sequence[Tokens],
    boundaries: Boundaries,
    width: int,
) -> Denoised:
    stream = text if isinstance(text, PairStream) else TokenStream(text, boundaries)
    width = stream.width if isinstance(stream, PairStream) else min(width, len(stream))
    kind = Pairs if isinstance(stream, PairStream) else Masked if config.family == "bert" else Spans
    if width < SHORTEST_ROW and kind is not Pairs:
        raise UserError(f"The held-out text has {width} tokens, and masking needs {SHORTEST_ROW}. Give more.")
    needed = bucket(-(-stream.rows_per_epoch(width) // (2 * spread.batch_shards)), smallest=1)
    rows = 2 * spread.batch_shards * max(1, min(scoring_batch_tokens() // (2 * width), needed))
    run = over_rows(_row_sums(kind), config, params, spread)
    sums = [
        np.asarray(run(batch), np.float64).sum(0) for batch in held_out_batches(kind(config, True), stream, width, rows)
    ]
    nll, tokens, right, pairs = np.sum(sums, 0).tolist()
    return Denoised(round(tokens), nll, nll / tokens, right / pairs if pairs else None, POLICIES[kind], width)
