"""A comparison in each of its forms: terminal, Markdown, LaTeX, CSV and one HTML page."""

import base64
import dataclasses
import functools
import math
import os
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from lmjax.files import as_path, write_whole, writing
from lmjax.interface import UserError
from lmjax.study.comparison import BITS, CONFIDENCE, NATS, TASK_LOSS, Difference, Result
from lmjax.study.curves import Curve, curves_table, plot_curves
from lmjax.study.pages import render_page
from lmjax.study.tables import Table, latex_text, markdown_text
from lmjax.text.showing import visible

PLOT_NAME = "curves.png"
PAGE_NAME, PAGE_MARK = "report.html", b"<title>lmjax report</title>"


def count_text(count: float | None) -> str:
    if count is None:
        return ""
    size, mark = next((pair for pair in ((1e9, "B"), (1e6, "M"), (1e3, "k")) if count >= 0.9995 * pair[0]), (1, ""))
    return f"{count / size:.3g}{mark}" if count < 9e11 else f"{count:.2e}"


def _status(result: Result) -> str:
    states = [each.state for each in result.runs if each.state != "finished"]
    return ", ".join(f"{states.count(state)} {state}" for state in dict.fromkeys(states))


def _loss(result: Result) -> str:
    if result.mean is None:
        return ""
    return f"{result.mean:.4f}" + ("" if result.deviation is None else f" ± {result.deviation:.4f}")


def _difference(difference: Difference | None) -> list[str]:
    if not difference:
        return ["", "", ""]
    interval = "none" if difference.low is None else f"{difference.low:+.4f} to {difference.high:+.4f}"
    return [f"{difference.mean:+.4f}" if difference.mean else "0", interval, str(difference.n)]


@dataclass(frozen=True)
class Report:
    """What `lmjax.sweep` and `lmjax.report` return. `report[name]` is a variant's `Result`."""

    unit: str
    text: str  # what was scored
    results: list[Result]
    samples: dict[str, str]
    remarks: Sequence[str]
    curves: Sequence[Curve] = field(repr=False)

    def __getitem__(self, name: str) -> Result:
        return {each.name: each for each in self.results}[name]

    def record(self) -> dict[str, Any]:
        return {
            "unit": self.unit,
            "text": self.text,
            "variants": self.results,
            "samples": self.samples,
            "notes": self.notes,
        }

    @property
    def notes(self) -> list[str]:
        notes = [
            f"Not in the mean: {result.name}, seed {run.seed}, {run.state}: {run.reason}"
            for result in self.results
            for run in result.runs
            if run.state != "finished"
        ]
        for result in self.results:
            if result.oov:
                caveat = "" if self.unit != BITS else " That flatters it, so it is not compared with other tokenizers."
                notes.append(f"Scored as <unk> by {result.name}: {result.oov:,} unknown words.{caveat}")
            if result.rates:
                tried = ", ".join(
                    f"{rate:g} ({f'{loss:.4f}' if loss else 'no result'})" for rate, loss in sorted(result.rates)
                )
                notes.append(f"Rates tried on the first seed of {result.name}, with their validation losses: {tried}")
        return [*notes, *self.remarks]

    def table(self) -> Table:
        """Columns that are empty are left out. Nothing in it depends on the clock."""
        header = ["Variant", "Parameters", "Tokens", "FLOPs", "Loss", "Perplexity", "Runs", "Left out"]
        header += ["Difference", f"{CONFIDENCE:.0%} interval", "Pairs"]
        rows = [
            [
                *(
                    each.name,
                    count_text(each.parameters),
                    count_text(each.tokens),
                    f"{each.flops:.2e}" if each.flops else "",
                ),
                *(_loss(each), f"{math.exp(min(each.mean, 700)):.2f}" if each.mean and self.unit == NATS else ""),
                *(str(each.n), _status(each), *_difference(each.difference)),
            ]
            for each in self.results
        ]
        baselines = {each.difference.baseline for each in self.results if each.difference}
        which = "last" if self.unit == TASK_LOSS else "best"
        caption = f"Loss in {self.unit} on {self.text}, at each run's {which} checkpoint: "
        caption += "mean ± standard deviation over seeds."
        if baselines:
            against = baselines.pop() if len(baselines) == 1 else "the row above"
            caption += f" Differences are from {against}, paired by seed, with a t-interval; below 0 is better."
        return Table(header, rows, caption).without_empty_columns()

    def benchmark_tables(self) -> list[Table]:
        def cell(name: str, found: Any) -> str:
            scale = 1 if name.endswith("/perplexity") else 100
            marks = zip(("{:.2f}", " ± {:.2f}", " ({:.2f})"), vars(found).values(), strict=True) if found else ()
            return "".join(mark.format(value * scale) for mark, value in marks if value is not None)

        names = list(dict.fromkeys(name for each in self.results for name in each.benchmarks))
        rows = [[each.name, *(cell(name, each.benchmarks.get(name)) for name in names)] for each in self.results]
        caption = "Benchmarks at that checkpoint: mean ± standard error over examples (deviation over seeds)."
        return [Table(["Variant", *names], rows, caption)] * bool(names)

    def tables(self) -> list[Table]:
        """The results, any benchmarks, and settings that differ: the first variant's, then each one's changes."""
        first = next((each for each in self.results if each.settings), None)
        if not first:
            return [self.table(), *self.benchmark_tables()]

        def changes(result: Result) -> str:
            own = (pair for pair in result.settings.items() if result is first or pair not in first.settings.items())
            return ", ".join(f"{key}={value}" for key, value in own)

        caption = f"Settings that differ. The rest of a row's are those of {first.name}."
        return [
            self.table(),
            *self.benchmark_tables(),
            Table(["Variant", "Settings"], [[each.name, changes(each)] for each in self.results], caption),
        ]

    @functools.cached_property
    def plot(self) -> bytes | None:
        return plot_curves(self.curves, self.unit) if self.curves else None

    def __str__(self) -> str:
        samples = [f"Sample of {name}:\n{textwrap.indent(text, '  | ', bool)}" for name, text in self.samples.items()]
        return visible(
            "\n\n".join(filter(None, [*(each.text() for each in self.tables()), "\n".join(self.notes), *samples]))
        )

    def markdown(self, with_plot: bool = False) -> str:
        parts = [each.markdown() for each in self.tables()] + [
            "".join(f"- {markdown_text(each)}\n" for each in self.notes)
        ]
        parts += [f"![Loss against tokens and time]({PLOT_NAME})\n"] * with_plot
        for name, text in self.samples.items():
            fence = "`" * max([3, *(len(each) + 1 for each in re.findall("`+", text))])
            parts.append(f"Sample of {markdown_text(name)}:\n\n{fence}text\n{visible(text)}\n{fence}\n")
        return "\n".join(filter(None, parts))

    def latex(self, with_plot: bool = False) -> str:
        parts = [each.latex() for each in self.tables()] + [f"{latex_text(each)}\n" for each in self.notes]
        parts += [f"\\noindent\\includegraphics[width=\\linewidth]{{{PLOT_NAME}}}\n"] * with_plot
        for name, text in self.samples.items():
            lines = "\\\\\n".join(f"\\mbox{{}}{latex_text(line)}" for line in text.split("\n"))
            parts.append(f"Sample of {latex_text(name)}:\n\\begin{{quote}}\\ttfamily\n{lines}\n\\end{{quote}}\n")
        return "\n".join(parts)

    def csv(self) -> str:
        """A row a variant and a column a setting, with numbers in full."""
        keys = list(dict.fromkeys(key for each in self.results for key in each.settings))
        own, paired = ("parameters", "tokens", "flops", "oov", "n", "mean", "deviation"), dataclasses.fields(Difference)
        header = ["variant", "unit", *own, "left_out", *(f"difference_{each.name}" for each in paired), *keys, "sample"]
        tasks = list(dict.fromkeys(name for each in self.results for name in each.benchmarks))
        figures = [(name, part) for name in tasks for part in ("mean", "error", "deviation")]
        header += map("/".join, figures)
        rows = [
            [
                *(each.name, self.unit, *(getattr(each, name) for name in own), _status(each)),
                *(getattr(each.difference, part.name, None) for part in paired),
                *(*map(each.settings.get, keys), self.samples.get(each.name)),
                *(getattr(each.benchmarks.get(name), part, None) for name, part in figures),
            ]
            for each in self.results
        ]
        return Table(header, [["" if cell is None else str(cell) for cell in row] for row in rows]).csv()

    def html(self) -> str:
        plot = self.plot and base64.b64encode(self.plot).decode()
        return render_page("report.html", tables=self.tables(), notes=self.notes, plot=plot, samples=self.samples)

    def _repr_markdown_(self) -> str:
        return self.markdown()

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write `report.md`, `.tex`, `.csv` and `.html`, and `curves.png` and `.csv`, over an earlier report only."""
        out, has_plot = as_path(folder), bool(self.plot)
        # The page is first, as it is what marks the others as lmjax's.
        texts = {PAGE_NAME: self.html(), "report.md": self.markdown(has_plot), "report.tex": self.latex(has_plot)}
        texts |= {"report.csv": self.csv(), "curves.csv": curves_table(self.curves).csv()}
        files = {name: text.encode(errors="backslashreplace") for name, text in texts.items()}
        files |= {PLOT_NAME: self.plot} if self.plot else {}
        with writing(out):
            is_ours = (out / PAGE_NAME).is_file() and PAGE_MARK in (out / PAGE_NAME).read_bytes()
            if not is_ours and (taken := [name for name in files if (out / name).exists()]):
                raise UserError(f"{out / taken[0]} exists and is not from an lmjax report. Choose a new --out.")
            out.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            write_whole(out / name, content)
