"""Drawing and saving figures, and the loss plot of a run."""

import io
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lmjax.files import require_new, write_whole
from lmjax.interface import UserError
from lmjax.runs.metrics import Row

FILE_NAME = "loss.png"
MAX_POINTS = 300
SUFFIXES = (".png", ".svg", ".pdf")
MARK = "Drawn by lmjax"  # the title in a file's metadata


def new_figure(width: float, height: float, layout: Any = "constrained") -> Any:
    # Figure, not pyplot, which would take over a notebook's back end.
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), layout=layout)


def as_image(figure: Any, kind: str = "png", metadata: dict[str, str] | None = None) -> bytes:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # drawn as a box
        figure.savefig(image := io.BytesIO(), format=kind, metadata=metadata)
    return image.getvalue()


def plot_path(name: str | os.PathLike[str], flag: str) -> Path:
    """For `save_plot`, which may replace its own earlier work and no other picture or PDF."""
    if Path(name).suffix.lower() not in SUFFIXES:
        raise UserError(f"{flag} {name} must end in {', '.join(SUFFIXES)}.")
    return require_new(name, "an earlier plot", lambda path: MARK.encode() in path.read_bytes(), flag)


def save_plot(figure: Any, path: Path) -> None:
    write_whole(path, as_image(figure, path.suffix.lower()[1:], {"Title": MARK}))


def plot_loss(run: Path, rows: Sequence[Row]) -> None:
    figure = new_figure(7, 4, layout=None)  # laying it out would double the time
    axes = figure.add_axes((0.1, 0.13, 0.87, 0.83), xlabel="step", ylabel="loss (nats a token)")
    points = np.array([(row["step"], row["loss"]) for row in rows])
    means = np.array([part.mean(0) for part in np.array_split(points, min(len(points), MAX_POINTS))])
    axes.plot(*means.T, label="training")
    if evaluated := [(row["step"], row["valid_loss"]) for row in rows if "valid_loss" in row]:
        axes.plot(*np.transpose(evaluated), "o-", label="validation")
    axes.grid(alpha=0.3)
    axes.legend(loc="upper right")
    write_whole(run / FILE_NAME, as_image(figure))
