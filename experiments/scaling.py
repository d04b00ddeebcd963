"""Loss against compute: three model sizes at each budget, and a power law through the best of each."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import curve_fit

import lmjax
from lmjax.cli.experiment import run_script
from lmjax.files import write_whole
from lmjax.runs.folder import Run
from lmjax.runs.plots import as_image, new_figure
from lmjax.study.reports import count_text
from lmjax.study.tables import Table

SIZES = [
    (1, 16),
    (1, 32),
    (2, 32),
    (2, 48),
    (2, 64),
    (3, 64),
    (3, 96),
    (4, 128),
    (4, 192),
    (6, 256),
    (6, 384),
    (8, 512),
    (12, 768),
]
TOKENS_A_WEIGHT = 25  # in the blocks of the middle size of each three
BUDGETS = 6
FEWEST_POINTS = 4


class Law(NamedTuple):
    """loss = floor + excess x (FLOPs / 1e12) ^ -exponent"""

    floor: float
    excess: float
    exponent: float

    def loss(self, flops: Any) -> Any:
        return self.floor + self.excess * (flops / 1e12) ** -self.exponent


def fit(flops: Sequence[float], losses: Sequence[float]) -> tuple[Law, Law]:
    """The law, and its parameters' standard errors."""
    start = (min(losses) / 2, min(losses) / 2, 0.2)
    found, covariance = curve_fit(
        lambda x, *law: Law(*law).loss(x), flops, losses, start, bounds=(0, np.inf), max_nfev=10_000
    )
    return Law(*found), Law(*np.sqrt(np.diag(covariance)))


def sizes_for(flops: float) -> list[tuple[int, int]]:
    weights = np.array([12 * layers * width**2 for layers, width in SIZES])
    middle = int(np.abs(np.log(weights) - np.log(flops / 6 / TOKENS_A_WEIGHT) / 2).argmin().clip(1, len(SIZES) - 2))
    return SIZES[middle - 1 : middle + 2]


def plot(results: Sequence[Any], best: Sequence[Any], law: Law) -> bytes:
    figure = new_figure(7, 4.2)
    axes = figure.add_subplot(xlabel="training FLOPs", ylabel="validation loss (nats a token)", xscale="log")
    for size in sorted({each.parameters for each in results}):
        points = [(each.flops, each.mean) for each in results if each.parameters == size]
        axes.plot(*np.transpose(points), "o-", alpha=0.7, label=f"{count_text(size)} parameters")
    span = np.geomspace(best[0].flops, best[-1].flops)
    axes.plot(span, law.loss(span), "k--", label="fit, without the last budget")
    axes.set_xticks([each.flops for each in best], [f"{each.flops:.1e}" for each in best])
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.legend(fontsize="small")
    return as_image(figure)


def main(data: tuple[str, ...] = (), out: Path = Path("sweeps/scaling"), scale: float = 1, seeds: int = 1) -> None:
    """The largest budget is left out of the fit, to test it.

    Args:
        data: The text, which should be long enough to be read once. Default: Python's language reference.
        out: Where the runs, the report and the law go.
        scale: Multiplies the budgets, which double from 1.5e11 FLOPs.
        seeds: Runs of each size at each budget.
    """
    budgets = [1.5e11 * scale * 2**step for step in range(BUDGETS)]
    variants = {
        f"{flops:.2g} {layers}x{width}": {"flops": flops, "model": {"layers": layers, "width": width}}
        for flops in budgets
        for layers, width in sizes_for(flops)
    }
    base: dict[str, Any] = {"tokenizer": "char", "model": {"context": 64}, "batch": 32, "eval_every": 2**30}
    report = lmjax.sweep(data or None, out, variants=variants, seeds=seeds, samples=False, **base)

    results: list[Any] = [each for each in report.results if each.n == seeds]
    by_budget = ([each for each in results if variants[each.name]["flops"] == flops] for flops in budgets)
    best = [min(group, key=lambda each: each.mean) for group in by_budget if group]
    if len(best) <= FEWEST_POINTS:
        raise lmjax.UserError(f"Too few runs finished to fit a law. See {out / 'report.md'}.")
    notes = list(report.notes)
    if (passes := max(each.tokens for each in best) / Run.open(Path(best[0].runs[0].folder)).data["train_tokens"]) > 1:
        notes.append(f"The text was read up to {passes:.1f} times, so repetition bends this law.")
    law, error = fit([each.flops for each in best[:-1]], [each.mean for each in best[:-1]])
    rows = [
        [
            f"{each.flops:.2e}",
            each.name.split()[1],
            count_text(each.parameters),
            count_text(each.tokens),
            f"{each.mean:.4f}",
            f"{law.loss(each.flops):.4f}",
        ]
        for each in best
    ]
    terms = [f"({value:.3f} ± {spread:.3f})" for value, spread in zip(law, error, strict=True)]
    formula = "{} + {} x (FLOPs / 1e12) ^ -{}".format(*terms)
    caption = f"The best size at each budget. Law, fitted without the last row: {formula}."
    table = Table(
        ["FLOPs", "Size", "Parameters", "Tokens", "Loss", "Law"], rows, " ".join([caption, *notes])
    ).markdown()
    write_whole(out / "law.md", table.encode())
    write_whole(out / "law.png", plot(results, best, law))
    print(table)


if __name__ == "__main__":
    run_script(main, __doc__)
