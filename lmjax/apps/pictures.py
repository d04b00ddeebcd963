"""Pictures: COCO's caption files, reading an image, and ViT's features."""

import io
import logging
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from lmjax.files import expanded
from lmjax.hub.vision import PublishedVit
from lmjax.interface import UserError
from lmjax.pacing import LogTimer
from lmjax.parallel.devices import compiled, on_cpu
from lmjax.text.formats import normalize
from lmjax.text.model_files import ModelFiles
from lmjax.text.records import Losses, Reading
from lmjax.text.rows import Shape, read_rows
from lmjax.text.sources import Source, find_sources
from lmjax.threads import in_threads

FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF")
SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff")
THUMBNAIL = 320  # pixels


class Picture(NamedTuple):
    path: Path
    captions: list[str]


def read_coco(file: str, images: str | None, how: Reading) -> list[Picture]:
    """Pictures are looked for in `images`, or as COCO keeps them: `annotations/captions_X.json` goes with `X/`."""
    path, losses = expanded(file), Losses(how.strict)
    records = [record for _, record in read_rows(Source(str(path)), how, Shape(is_json=True), Losses())]
    try:
        (record,) = records
        names = {each["id"]: Path(each["file_name"]) for each in record["images"]}
        annotations = list(record["annotations"])
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{file} is not a COCO caption file: one JSON object, with images and annotations.") from error
    if len(names) < len(record["images"]):
        raise UserError(f"{file} gives two pictures the same id, so their captions cannot be told apart.")
    if outside := [name for name in names.values() if name.is_absolute() or ".." in name.parts]:
        raise UserError(f"{file} names {outside[0]}, outside the pictures' folder. Give names within --images.")
    captions: dict[Any, list[str]] = {key: [] for key in names}
    for number, each in enumerate(annotations, start=1):
        try:
            captions[each["image_id"]].append(" ".join(normalize(each["caption"]).split()))
            if not captions[each["image_id"]][-1]:
                raise KeyError(captions[each["image_id"]].pop())
        except (KeyError, TypeError):
            losses.damaged(file, number, "has no caption, or no picture, and was skipped")
    if not (kept := [key for key in names if captions[key]]):
        raise UserError(f"{file} has no captions.")
    if len(kept) < len(names):
        logging.getLogger(__name__).warning(
            "%s: %d picture(s) have no caption, and are left out.", file, len(names) - len(kept)
        )
    losses.report()
    part = path.name.partition(".")[0].removeprefix("captions_")
    homes = [
        home / each
        for home in (path.parent, path.absolute().parent.parent)
        for each in (part, f"images/{part}", "images", "")
    ]
    homes = [expanded(images)] if images else homes
    home = next((each for each in homes if any((each / names[key]).is_file() for key in kept[:10])), homes[0])
    if missing := [names[key] for key in kept if not (home / names[key]).is_file()]:
        raise UserError(f"{len(missing)} picture(s) of {file} are not in {home}, such as {missing[0]}. See --images.")
    return [Picture(home / names[key], captions[key]) for key in kept]


def find_pictures(paths: Sequence[str]) -> list[Path]:
    def under(path: str) -> list[Path]:
        if not (root := expanded(path)).is_dir():
            return [root]
        found = [Path(each.location) for each in find_sources(path)]
        if others := [each for each in found if each.suffix.lower() not in SUFFIXES]:
            logging.getLogger(__name__).warning(
                "Skipped %d file(s) of other kinds, such as %s.", len(others), others[0]
            )
        return [each for each in found if each.suffix.lower() in SUFFIXES]

    if not (files := [each for path in paths for each in under(path)]):
        raise UserError(
            f"Found no picture in {', '.join(paths) or 'what was given'}. They end in {', '.join(SUFFIXES)}."
        )
    return files


def open_picture(path: Path) -> Image.Image:
    """Upright, in RGB, and on white where it is transparent."""
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=FORMATS) as stored:
            picture = ImageOps.exif_transpose(stored)
            if picture.mode in ("I", "F"):
                raise ValueError("its 32-bit values have no set range")
            if picture.mode.startswith("I;16"):  # which converting would clip
                picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
            if picture.has_transparency_data:
                picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
            return picture.convert("RGB")
    except Exception as error:  # each of Pillow's decoders has errors of its own
        cause = getattr(error, "strerror", None) or (
            "not a picture" if isinstance(error, Image.UnidentifiedImageError) else error
        )
        raise UserError(f"Cannot read the picture {path}: {cause}. Mend it, or leave it out.") from error


def thumbnail(path: Path) -> bytes:
    (picture := open_picture(path)).thumbnail((THUMBNAIL, THUMBNAIL))
    picture.save(made := io.BytesIO(), "JPEG")
    return made.getvalue()


_states = compiled(lambda network, params, pixels: network.apply({"params": params}, pixels), static_argnums=0)


class ImageEncoder:
    """A published ViT, in float32, on this host's first device."""

    def __init__(self, name: str) -> None:
        if not (files := ModelFiles.find(name)):
            raise UserError(f"{name} is not a Hugging Face name or folder. Give a published ViT with --encoder.")
        self.name, self._vit = str(files.folder.resolve()) if files.folder else name, PublishedVit(files)
        self.identity = self._vit.identity
        self.width = self._vit.network.config.width
        self._params = self._vit.weights(jax.device_put(0, jax.local_devices()[0]).sharding)

    def pixels(self, path: Path) -> NDArray[np.float32]:
        side, processor = self._vit.side, self._vit.processor
        resized = np.asarray(open_picture(path).resize((side, side), processor["resample"]), np.float32)
        return np.asarray((resized - processor["mean"]) / processor["deviation"])

    def states(self, pixels: NDArray[np.float32]) -> jax.Array:
        return _states(self._vit.network, self._params, pixels)  # type: ignore[no-any-return]

    def features(self, paths: Sequence[Path]) -> NDArray[np.float32]:
        """Each picture's first state."""
        size, found = min(len(paths), 4 if on_cpu() else 128), np.zeros((len(paths), self.width), np.float32)
        pixels, timer = in_threads(self.pixels, paths), LogTimer()
        for first in range(0, len(paths), size):
            group = np.stack([next(pixels) for _ in found[first : first + size]])
            states = self.states(np.resize(group, (size, *group.shape[1:])))
            found[first : first + size] = np.asarray(states[:, 0])[: len(group)]
            if timer.is_due():
                logging.getLogger(__name__).info("Encoded %d of %d pictures.", first + len(group), len(paths))
        return found
