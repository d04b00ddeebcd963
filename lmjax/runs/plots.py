"""The loss plot of a run."""

import io
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lmjax.files import write_whole
from lmjax.runs.metrics import Row

FILE_NAME = "loss.png"
MAX_POINTS = 300


def new_figure(width: float, height: float, layout: Any = "constrained") -> Any:
    # Figure, not pyplot, which would take over a notebook's back end.
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), layout=layout)


def as_image(figure: Any, kind: str = "png", metadata: dict[str, str] | None = None) -> bytes:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # drawn as a box
        figure.savefig(image := io.BytesIO(), format=kind, metadata=metadata)
    return image.getvalue()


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
