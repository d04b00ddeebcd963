"""Training an image captioner, and using one."""

import base64
import dataclasses
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lmjax.api.model import MAX_BEAMS, Model, model_name, require_count
from lmjax.api.runs import load_network, run_and_load
from lmjax.apps.captions import Features, caption_job, caption_nats, encoded
from lmjax.apps.pictures import ImageEncoder, find_pictures, read_coco, thumbnail
from lmjax.config.plugins import Plugins
from lmjax.config.schema import IMAGE_TOKENS, ParallelConfig, Serving
from lmjax.config.settings import as_paths, flatten, group
from lmjax.data.holdout import split_by_hash
from lmjax.decoding.beams import Rules, beam_search
from lmjax.decoding.generation import MAX_ROWS
from lmjax.files import as_path, require_new, write_whole
from lmjax.interface import UserError
from lmjax.models.gpt import with_images
from lmjax.parallel import hosts
from lmjax.parallel.devices import compiled, prepare_process
from lmjax.study.pages import render_page
from lmjax.text.reading import Paths
from lmjax.text.records import Reading
from lmjax.text.sources import short_name
from lmjax.threads import in_threads

SHEET_MARK = b"<title>lmjax captions</title>"

_image_rows = compiled(lambda params, features: with_images(params, features)["embedding"])


@dataclasses.dataclass(frozen=True)
class Caption:
    image: str
    text: str
    logprob: float


@dataclasses.dataclass(frozen=True)
class CaptionEvaluation:
    """Losses are nats a token."""

    images: int
    captions: int
    loss: float
    loss_with_other_image: float
    own_image_likelier: float  # the share of captions
    standard_error: float  # of that share, over images


class Captioner:
    def __init__(self, decoder: Any, encoder: ImageEncoder | None = None) -> None:
        if not decoder.config.model.image_features or decoder.config.objective != "captions":
            raise UserError(f"{decoder.name} is not a captioner. Give the run folder of lmjax caption train.")
        self.decoder, self.encoder = decoder, encoder or ImageEncoder(decoder.run.data["encoder"])
        if self.encoder.identity != decoder.run.data["captions"]["encoder_weights"]:
            raise UserError(
                f"{self.encoder.name} is not the encoder that {decoder.name} was trained with. See --encoder."
            )

    def _features(self, paths: Sequence[Path]) -> Features:
        return self.encoder.features(paths) - np.array(self.decoder.run.data["centre"], np.float32)

    def caption(
        self, images: Paths, *, beams: int = 4, max_new_tokens: int = 40, html: str | os.PathLike[str] | None = None
    ) -> list[Caption]:
        """For files or folders of pictures. `html` names a sheet of them all to write."""
        decoder, paths = self.decoder, find_pictures(as_paths(images))
        require_count("beams", beams, 1, MAX_BEAMS)
        require_count("max-new-tokens", max_new_tokens, 1, 2**16)
        sheet = (
            require_new(html, "an earlier sheet", lambda path: SHEET_MARK in path.read_bytes(), "--html")
            if html
            else None
        )
        config, stepper, features = decoder.config.model, decoder.stepper, self._features(paths)
        # No further than the context, or the picture would slide out of it.
        rules = Rules(min(max_new_tokens, config.context - IMAGE_TOKENS), decoder.tokenizer.end_id, 1.0, True)
        size, made = decoder.spread.batch_shards * min(len(paths), max(1, MAX_ROWS // beams)), []
        prompts = list(config.vocab_size + np.arange(size * IMAGE_TOKENS, dtype=np.int32).reshape(size, -1))
        for first in range(0, len(paths), size):
            table = _image_rows(stepper.params, np.resize(features[first : first + size], (size, features.shape[1])))
            seeing = stepper.replace(params={"head": stepper.params["embedding"], **stepper.params, "embedding": table})
            for path, ((tokens, nats), *_) in zip(
                paths[first:], beam_search(seeing, prompts, beams, rules), strict=False
            ):
                made.append(Caption(str(path), decoder.tokenizer.decode(tokens.tolist()).strip(), nats))
        if sheet:
            pictures = (base64.b64encode(each).decode() for each in in_threads(thumbnail, paths))
            page = render_page("captions.html", entries=zip(made, pictures, strict=True))
            hosts.on_lead(lambda: write_whole(sheet, page.encode(errors="backslashreplace")))
        return made

    def eval(
        self, data: str | os.PathLike[str], *, images: str | None = None, encoding: str = "utf-8"
    ) -> CaptionEvaluation:
        """A COCO caption file's loss, with each caption's own picture and with the next in the file."""
        decoder, pictures = self.decoder, read_coco(os.fspath(data), images, Reading(encoding))
        if len(pictures) < 2:
            raise UserError(f"{data} has one picture, and so no other to compare with.")
        config, features = decoder.config.model, self._features([each.path for each in pictures])
        captions = encoded(decoder.tokenizer, [each.captions for each in pictures], config.context)
        own, other = (
            caption_nats(config, decoder.params, decoder.spread, each, captions)
            for each in (features, np.roll(features, -1, 0))
        )
        tokens, wins = sum(len(each) for texts in captions for each in texts), own < other
        shares = [each.mean() for each in np.split(wins, np.cumsum(list(map(len, captions)))[:-1])]
        figures = own.sum() / tokens, other.sum() / tokens, wins.mean(), np.std(shares, ddof=1) / math.sqrt(len(shares))
        return CaptionEvaluation(len(pictures), len(own), *map(float, figures))


def load_captioner(
    run: str | os.PathLike[str], *, encoder: str | None = None, plugin: Plugins = (), precision: Serving = "float32"
) -> Captioner:
    """`encoder` is where the run's ViT is now, if it has moved."""
    return Captioner(
        load_network(os.fspath(run), plugin, precision, ParallelConfig()), ImageEncoder(encoder) if encoder else None
    )


def train_captioner(
    data: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    images: str | None = None,
    valid: str | os.PathLike[str] | None = None,
    valid_images: str | None = None,
    encoder: str = "google/vit-base-patch16-224",
    decoder: Model | str | os.PathLike[str] = "openai-community/gpt2",
    epochs: float | None = None,
    encoding: str = "utf-8",
    strict: bool = False,
    plugin: Plugins = (),
    quiet: bool = False,
    **settings: Any,
) -> Captioner:
    """Teach the GPT `decoder` the captions of a COCO file, given a frozen ViT's features; or resume.

    `settings` are such as `steps`, `batch`, `seed` and `optimizer={"learning_rate": 1e-4}`.
    """
    how, asked = Reading(encoding, strict=strict), flatten({**settings, "init": model_name(decoder), "data": data})
    if epochs is not None and (not 0 < epochs < math.inf or "steps" in asked):
        raise UserError("--epochs must be above 0, and takes the place of --steps.")
    training = read_coco(os.fspath(data), images, how)
    if valid:
        checking = read_coco(os.fspath(valid), valid_images or images, how)
    else:
        held = set(split_by_hash([each.path.name for each in training])[1])
        training, checking = ([each for each in training if (each.path.name in held) == side] for side in (False, True))
        if not (training and checking):
            raise UserError(f"{data} has too few pictures to hold any out. Give more, or give --valid.")
    prepare_process()
    hosts.join(ParallelConfig(**group(asked, "parallel")))
    folder, vit = as_path(out) if out else Path("runs", short_name(os.fspath(data))), ImageEncoder(os.fspath(encoder))
    return Captioner(
        run_and_load(lambda: caption_job(folder, asked, vit, training, checking, epochs, plugin), quiet), vit
    )
