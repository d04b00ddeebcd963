"""The loss plot of a run."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lmjax.files import write_whole
from lmjax.runs.metrics import Row

FILE_NAME = "loss.png"
MAX_POINTS = 300


def plot_loss(run: Path, rows: Sequence[Row]) -> None:
    # Figure, not pyplot, which would take over a notebook's back end.
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4))
    axes = figure.add_axes((0.1, 0.13, 0.87, 0.83), xlabel="step", ylabel="loss (nats a token)")
    points = np.array([(row["step"], row["loss"]) for row in rows])
    means = np.array([part.mean(0) for part in np.array_split(points, min(len(points), MAX_POINTS))])
    axes.plot(*means.T, label="training")
    if evaluated := [(row["step"], row["valid_loss"]) for row in rows if "valid_loss" in row]:
        axes.plot(*np.transpose(evaluated), "o-", label="validation")
    axes.grid(alpha=0.3)
    axes.legend(loc="upper right")
    image = io.BytesIO()
    figure.savefig(image, format="png")
    write_whole(run / FILE_NAME, image.getvalue())
