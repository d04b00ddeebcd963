"""A table as plain text, Markdown, LaTeX or CSV. Whatever its cells hold stays text."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass

from lmjax.text.showing import visible

NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?[%kMB]?")
FIGURE = re.compile(rf"{NUMBER.pattern}( (±|to) {NUMBER.pattern}| s| min)?")
LATEX_NAMES = {
    "\\": "textbackslash",
    "~": "textasciitilde",
    "^": "textasciicircum",
    "<": "textless",
    ">": "textgreater",
    "|": "textbar",
}


def _one_line(cell: str) -> str:
    return visible(" ".join(cell.split()))


def markdown_text(cell: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", _one_line(cell))


def latex_text(cell: str) -> str:
    def escaped(match: re.Match[str]) -> str:
        return f"\\{LATEX_NAMES[match[0]]}{{}}" if match[0] in LATEX_NAMES else f"\\{match[0]}"

    text = re.sub(r"[\\~^<>|&%$#_{}]", escaped, _one_line(cell))
    text = re.sub(r"([-`',!?])(?=[-`',])", r"\1{}", text)  # TeX would join them into dashes and quotes
    text = text.replace("–", "--").replace("±", r"$\pm$").replace("α", r"$\alpha$")
    return "{}" + text if text.startswith(("[", "*")) else text  # or the line break before it would take them


def _spreadsheet(cell: str) -> str:
    cell = visible(cell)
    return "'" + cell if cell.lstrip().startswith(("=", "+", "-", "@")) and not NUMBER.fullmatch(cell) else cell


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""

    def is_numeric(self) -> list[bool]:
        return [any(FIGURE.fullmatch(row[column]) for row in self.rows) for column in range(len(self.header))]

    def without_empty_columns(self) -> "Table":
        header, *rows = zip(*(each for each in zip(self.header, *self.rows, strict=True) if any(each[1:])), strict=True)
        return Table(header, rows, self.caption)

    def text(self) -> str:
        cells = [list(map(_one_line, row)) for row in (self.header, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        specs = [
            f"{'<>'[is_numeric and index > 0]}{widths[index]}" for index, is_numeric in enumerate(self.is_numeric())
        ]
        lines = ["  ".join(map(format, row, specs)).rstrip() for row in cells]
        return "\n".join(lines + [_one_line(self.caption)] * bool(self.caption))

    def markdown(self) -> str:
        header, *rows = ("| " + " | ".join(map(markdown_text, row)) + " |" for row in (self.header, *self.rows))
        rule = "|" + "".join("--:|" if is_numeric else "---|" for is_numeric in self.is_numeric())
        return "\n".join([header, rule, *rows, *["", markdown_text(self.caption)] * bool(self.caption)]) + "\n"

    def latex(self) -> str:
        header, *rows = (" & ".join(map(latex_text, row)) + r" \\" for row in (self.header, *self.rows))
        columns = "".join("r" if is_numeric else "l" for is_numeric in self.is_numeric())
        body = [rf"\begin{{tabular}}{{{columns}}}", r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}"]
        return "\n".join([r"\begin{table}", *body, rf"\caption{{{latex_text(self.caption)}}}", r"\end{table}"]) + "\n"

    def csv(self) -> str:
        text = io.StringIO()
        csv.writer(text).writerows(map(_spreadsheet, row) for row in (self.header, *self.rows))
        return text.getvalue()
