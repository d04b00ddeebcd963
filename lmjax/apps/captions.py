"""A captioner's training job, and the likelihood of captions given pictures."""

from __future__ import annotations

import dataclasses
import functools
import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lmjax.apps.pictures import ImageEncoder, Picture
from lmjax.config.plugins import Plugins
from lmjax.config.schema import IMAGE_TOKENS, ModelConfig
from lmjax.config.settings import Settings
from lmjax.data.packed import PackedStream, fill_rows
from lmjax.evaluation.packing import rows_a_batch
from lmjax.interface import Tokens, UserError
from lmjax.models.networks import param_shapes
from lmjax.parallel.devices import scoring_batch_tokens
from lmjax.parallel.spread import Spread
from lmjax.runs.folder import fingerprint
from lmjax.text.tokenizers import Tokenizer
from lmjax.training.captioning import caption_batch, caption_log_probs, caption_size
from lmjax.training.derived import Start, parent_params
from lmjax.training.job import Job
from lmjax.training.origins import Origin
from lmjax.training.scoring import over_rows
from lmjax.training.step import State

Features = NDArray[np.float32]

EPOCHS, FEWEST_STEPS, EVALUATIONS = 5, 60, 5
MOST_ROWS = 64


def encoded(tokenizer: Tokenizer, captions: Sequence[Sequence[str]], context: int) -> list[list[Tokens]]:
    """Each picture's, through their end tokens."""
    flat, most = list(tokenizer.encode_each([each for own in captions for each in own])), context - IMAGE_TOKENS
    if cut := sum(len(each) > most for each in flat):
        logging.getLogger(__name__).warning("%d caption(s) are cut to the %d tokens that the decoder reads.", cut, most)
    closed = (np.append(each[:most], np.int32(tokenizer.end_id)) for each in flat)
    return [[next(closed) for _ in own] for own in captions]


def _rows(captions: Sequence[Sequence[Tokens]], context: int) -> tuple[int, list[tuple[int, list[int]]]]:
    """A width that holds most pictures' captions; and each row's picture, and which of its captions."""
    sizes = [list(map(caption_size, own)) for own in captions]
    needed = max(np.quantile(list(map(sum, sizes)), 0.9), *map(max, sizes))
    width = min(context, 8 * math.ceil(needed / 8))
    return width, [(picture, row) for picture, own in enumerate(sizes) for row in fill_rows(own, width)]


def caption_nats(
    config: ModelConfig, params: Any, spread: Spread, features: Features, captions: Sequence[Sequence[Tokens]]
) -> NDArray[np.float64]:
    """The loss of each caption, picture by picture."""
    run, (width, rows) = over_rows(caption_log_probs, config, params, spread), _rows(captions, config.context)
    count = rows_a_batch(len(rows), width, scoring_batch_tokens(config.is_large), spread.batch_shards)
    firsts = np.cumsum([0, *map(len, captions)])
    found = np.zeros(firsts[-1])
    for first in range(0, len(rows), count):
        group = [*rows[first : first + count], *rows[:1] * count][:count]
        batch = caption_batch(width, [[(features[at], [captions[at][each] for each in row])] for at, row in group])
        for (at, row), segments, nats in zip(group, batch.segments, np.asarray(run(batch), np.float64), strict=True):
            found[firsts[at] + np.array(row)] = -np.bincount(segments, nats)[1:]
    return found


@dataclass(frozen=True)
class CaptionJob(Job):
    def first_state(self) -> State:
        shape = param_shapes(self.config.model)["image_projection"].shape
        return self.driver.first_state({"image_projection": np.zeros(shape, np.float32)} | parent_params(self))


def _digest(pictures: Sequence[Picture]) -> str:
    return fingerprint(*([each.path.name, str(each.path.stat().st_size), *each.captions] for each in pictures))


def caption_job(
    out: Path,
    asked: Settings,
    encoder: ImageEncoder,
    training: Sequence[Picture],
    valid: Sequence[Picture],
    epochs: float | None,
    plugins: Plugins,
) -> Job:
    facts: dict[str, Any] = {"name": "", "tokens": 1, "bytes": 0, "oov": 0, "sha256": _digest(valid)}
    data = {
        "sha256": _digest([*training, *valid]),
        "valid": [facts],
        "captions": {"encoder_weights": encoder.identity, "epochs": epochs},
        "encoder": encoder.name,
    }
    start = Start.open(out, asked, data, plugins)
    recipe: Settings = {"objective": "captions", "model.image_features": encoder.width}
    if start.family != "transformer" or (model := start.model(recipe)).context < 4 * IMAGE_TOKENS:
        raise UserError(f"--decoder {asked['init']} must be a GPT, with a context of {4 * IMAGE_TOKENS} or more.")
    captions, checked = (
        encoded(start.tokenizer, [each.captions for each in side], model.context) for side in (training, valid)
    )
    features, valid_features = np.split(encoder.features([each.path for each in (*training, *valid)]), [len(training)])
    # Centred, so that what all pictures share does not drown what sets one apart.
    centre = np.float32(start.existing.data["centre"]) if start.existing else features.mean(0)
    facts["tokens"], start.data["centre"] = sum(len(each) for own in checked for each in own), centre.tolist()  # type: ignore[union-attr]
    width, rows = _rows(captions, model.context)
    features -= centre
    items = [(features[at], [captions[at][each] for each in row]) for at, row in rows]
    batch = start.fixed.get("batch") or start.shards * math.ceil(min(MOST_ROWS, max(4, len(rows) / 200)) / start.shards)
    steps = start.fixed.get("steps") or math.ceil(
        max(FEWEST_STEPS * (not epochs), (epochs or EPOCHS) * len(rows) / batch)
    )
    recipe |= {"batch": batch, "row_length": width, "steps": steps, "eval_every": math.ceil(steps / EVALUATIONS)}
    recipe["optimizer.learning_rate"] = float(f"{min(2e-3, 5e-5 * (768 / model.width) ** 1.5):.2g}")
    job = start.job(
        CaptionJob, recipe, PackedStream(items, [width] * len(items), width, functools.partial(caption_batch, width))
    )

    def probe(origin: Origin) -> dict[str, float]:
        exact = dataclasses.replace(job.config.model, precision="float32", remat=False)
        nats = caption_nats(exact, origin.restore(exact, None), job.driver.spread, valid_features - centre, checked)
        return {"valid_loss": float(nats.sum() / facts["tokens"])}

    introduction = (
        f"Data:   {len(training):,} training and {len(valid):,} validation pictures\n"
        f"Recipe: {steps:,} steps of {batch} rows, at a rate of {job.config.optimizer.learning_rate:g}\n"
        f"Run:    {out}, on {job.hardware.name}, {job.config.model.precision}, {job.driver.spread}"
    )
    return dataclasses.replace(job, probe=probe, introduction=introduction)
