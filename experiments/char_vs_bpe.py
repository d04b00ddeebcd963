"""Character models against BPE models at equal FLOPs: bits a byte, and sample quality by size and temperature."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from sample_quality import COPIED_RUN, Judge, Quality

import lmjax
from lmjax.cli.experiment import run_script
from lmjax.data.holdout import split
from lmjax.files import write_whole
from lmjax.runs.plots import as_image, new_figure
from lmjax.study.tables import Table
from lmjax.text.demo import demo_text
from lmjax.text.reading import read_documents

SIZES = [(1, 48), (2, 80), (3, 128)]  # layers and width
KINDS: dict[str, dict[str, Any]] = {"char": {"tokenizer": "char"}, "BPE": {"tokenizer": "bpe", "vocab_size": 1024}}
TEMPERATURES = (0.4, 0.7, 1.0, 1.3)
SAMPLES, SAMPLE_CHARACTERS = 16, 500
MOST_PASSES = 8
LABELS = ("Real words", "Distinct pairs", "Copied")


def sampled(folder: str, judge: Judge) -> list[Quality]:
    model = lmjax.load(folder)
    draws = (
        model.generate(max_new_tokens=SAMPLE_CHARACTERS, temperature=each, samples=SAMPLES, seed=0)
        for each in TEMPERATURES
    )
    return [judge.quality([each.text[:SAMPLE_CHARACTERS] for each in made]) for made in draws]


def quality_table(qualities: dict[str, Any], real_text: Quality) -> Table:
    header = ["Model", *(f"T = {each}" for each in TEMPERATURES)]

    def cell(quality: Any) -> str:
        return " / ".join(f"{100 * share:.0f}" for share in quality)

    caption = (
        "Percent of words that the training text has / of word pairs that are distinct / of words in runs of "
        f"{COPIED_RUN} copied from training. The held-out text itself scores {cell(real_text)}."
    )
    return Table(header, [[name, *map(cell, rows)] for name, rows in qualities.items()], caption)


def plot(qualities: dict[str, Any], real_text: Quality) -> bytes:
    figure = new_figure(10, 3.6)
    for column, axes in enumerate(figure.subplots(1, len(LABELS))):
        for index, (name, rows) in enumerate(qualities.items()):
            size, kind = divmod(index, len(KINDS))
            axes.plot(TEMPERATURES, 100 * rows[:, column], ["o-", "s--"][kind], color=f"C{size}", label=name)
        axes.axhline(100 * real_text[column], color="black", linestyle=":", label="held-out text")
        axes.set(xlabel="temperature", title=f"{LABELS[column]}, %")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    return as_image(figure)


def main(
    data: tuple[str, ...] = (),
    out: Path = Path("sweeps/char-vs-bpe"),
    scale: int = 1,
    tokens: int = 1_000_000,
    seeds: int = 3,
) -> None:
    """Sample quality is the mean over the seeds. Words are runs of letters, so the text needs spaces between them.

    Args:
        data: The text. Default: Python's language reference.
        out: Where the runs, the report and the sample quality go.
        scale: Multiplies each model's depth and width, and its square the tokens.
        tokens: A size's budget is 6 FLOPs for each weight of its blocks on this many tokens, or on 8 passes if fewer.
        seeds: Runs of each model.
    """
    training, held_out = split(read_documents(data) if data else [demo_text()], "spread")
    tokens = min(tokens * scale**2, MOST_PASSES * sum(map(len, training)))
    variants = {
        f"{kind} {layers}x{width}": settings
        | {"model": {"layers": layers, "width": width}, "flops": 72 * layers * width**2 * tokens}
        for layers, width in (np.array(SIZES) * scale).tolist()
        for kind, settings in KINDS.items()
    }
    report = lmjax.sweep(
        data or None,
        out,
        variants=variants,
        seeds=seeds,
        baseline="previous",
        batch=16,
        model={"context": 64 * scale, "tied_head": False},
    )

    judge, text = Judge(training), "".join(held_out)
    starts = range(0, min(len(text), SAMPLES * SAMPLE_CHARACTERS), SAMPLE_CHARACTERS)
    real_text = judge.quality([text[start : start + SAMPLE_CHARACTERS] for start in starts])
    qualities = {
        result.name: np.mean([sampled(run.folder, judge) for run in result.runs if run.folder and run.loss], 0)
        for result in report.results
        if result.n
    }
    table = quality_table(qualities, real_text).markdown()
    write_whole(out / "quality.md", table.encode())
    write_whole(out / "quality.png", plot(qualities, real_text))
    # Only a BPE row is compared with the row above: the others differ from theirs in size.
    within_size = [each if each.name.startswith("BPE") else replace(each, difference=None) for each in report.results]
    (report := replace(report, results=within_size)).save(out)
    print(replace(report, samples={}).markdown(), table, sep="\n")


if __name__ == "__main__":
    run_script(main, __doc__)
