"""A table as Markdown, LaTeX or CSV. Whatever its cells hold stays text."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass

NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?[%kMB]?")
LATEX_NAMES = {
    "\\": "textbackslash",
    "~": "textasciitilde",
    "^": "textasciicircum",
    "<": "textless",
    ">": "textgreater",
    "|": "textbar",
}


def _one_line(cell: str) -> str:
    return " ".join(cell.split())


def _markdown(cell: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", _one_line(cell))


def _latex(cell: str) -> str:
    def escaped(match: re.Match[str]) -> str:
        return f"\\{LATEX_NAMES[match[0]]}{{}}" if match[0] in LATEX_NAMES else f"\\{match[0]}"

    text = re.sub(r"[\\~^<>|&%$#_{}]", escaped, _one_line(cell)).replace("–", "--")
    return "{}" + text if text.startswith(("[", "*")) else text  # or the line break before it would take them


def _spreadsheet(cell: str) -> str:
    return "'" + cell if cell.lstrip().startswith(("=", "+", "-", "@")) and not NUMBER.fullmatch(cell) else cell


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""

    def _is_numeric(self) -> list[bool]:
        return [any(NUMBER.fullmatch(row[column]) for row in self.rows) for column in range(len(self.header))]

    def markdown(self) -> str:
        header, *rows = ("| " + " | ".join(map(_markdown, row)) + " |" for row in (self.header, *self.rows))
        rule = "|" + "".join("--:|" if is_numeric else "---|" for is_numeric in self._is_numeric())
        return "\n".join([header, rule, *rows, *["", _markdown(self.caption)] * bool(self.caption)]) + "\n"

    def latex(self) -> str:
        header, *rows = (" & ".join(map(_latex, row)) + r" \\" for row in (self.header, *self.rows))
        columns = "".join("r" if is_numeric else "l" for is_numeric in self._is_numeric())
        body = [rf"\begin{{tabular}}{{{columns}}}", r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}"]
        return "\n".join([r"\begin{table}", *body, rf"\caption{{{_latex(self.caption)}}}", r"\end{table}"]) + "\n"

    def csv(self) -> str:
        text = io.StringIO()
        csv.writer(text).writerows(map(_spreadsheet, row) for row in (self.header, *self.rows))
        return text.getvalue()
