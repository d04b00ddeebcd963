"""Each variant's loss against tokens and against time, averaged over its seeds."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lmjax.runs.plots import as_image, new_figure
from lmjax.study.comparison import BITS, in_unit
from lmjax.study.outcomes import Outcome, Variant, validation_score
from lmjax.study.tables import Table
from lmjax.text.showing import visible

POINTS = 60
MOST_CURVES = 20
COLUMNS = ("tokens", "seconds", "loss")


class Curve(NamedTuple):
    name: str
    training: NDArray[np.float64]  # a row a point, of COLUMNS
    validation: NDArray[np.float64]


def _points(outcome: Outcome, unit: str, count: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    assert outcome.run
    scored = [(row, validation_score(outcome.run, row)) for row in outcome.rows if "valid_loss" in row]
    # The training text's bytes a token are taken to be the held-out text's.
    scale = 1 if unit != BITS else scored[0][1].tokens / scored[0][1].bytes / math.log(2)
    steps = np.array([[row[name] for name in COLUMNS] for row in outcome.rows]) * [1, 1, scale]
    validation = np.array([(row["tokens"], row["seconds"], in_unit(score, unit)) for row, score in scored])
    return np.array([part.mean(0) for part in np.array_split(steps, count)]), validation


def mean_curves(variants: Sequence[Variant], unit: str) -> list[Curve]:
    curves = []
    for variant in variants:
        if finished := [each for each in variant.outcomes if each.score]:
            count = min(POINTS, *(len(each.rows) for each in finished))
            training, validation = zip(*(_points(each, unit, count) for each in finished), strict=True)
            fewest = min(map(len, validation))
            curves.append(
                Curve(variant.name, np.mean(training, 0), np.mean([each[-fewest:] for each in validation], 0))
            )
    return curves


def curves_table(curves: Sequence[Curve]) -> Table:
    rows = [
        [curve.name, kind, f"{tokens:.0f}", f"{seconds:.3f}", f"{loss:.6g}"]
        for curve in curves
        for kind in ("training", "validation")
        for tokens, seconds, loss in getattr(curve, kind)
    ]
    return Table(["variant", "text", *COLUMNS], rows)


def plot_curves(curves: Sequence[Curve], unit: str) -> bytes:
    shown = (
        sorted(curves, key=lambda curve: curve.validation[:, 2].min())[:MOST_CURVES] if curves[MOST_CURVES:] else curves
    )
    figure = new_figure(10, 4.2 + 0.2 * math.ceil(len(shown) / 3))
    panels = figure.subplots(1, 2, sharey=True)
    handles: list[Any] = []
    for column, (axes, label) in enumerate(zip(panels, ("training tokens", "seconds of training"), strict=True)):
        handles.clear()
        for index, curve in enumerate(shown):
            style = {"color": f"C{index % 10}", "marker": "os"[index // 10], "markersize": 4}
            axes.plot(*curve.training[:, [column, 2]].T, color=style["color"], alpha=0.3, linewidth=1)
            handles += axes.plot(*curve.validation[:, [column, 2]].T, **style)
        axes.set_xlabel(label)
        axes.grid(alpha=0.3)
    # The first steps' losses would flatten all that follows.
    late = np.concatenate(
        [np.append(each.training[len(each.training) // 6 :, 2], each.validation[:, 2]) for each in shown]
    )
    margin = 0.05 * (np.ptp(late) or 1)
    panels[0].set(ylabel=unit, ylim=(late.min() - margin, late.max() + margin))
    best = f"; the best {MOST_CURVES} variants" * (len(shown) < len(curves))
    figure.suptitle(f"Validation loss, with training loss drawn faint{best}", fontsize="medium")
    names = [textwrap.fill(visible(curve.name)[:80], 40) for curve in shown]
    for text in figure.legend(handles, names, loc="outside lower center", ncols=3, frameon=False).get_texts():
        text.set_parse_math(False)
    return as_image(figure)
