"""Correct the last pages of the MiBio book, having learned from the pages before them."""

import re
from pathlib import Path
from typing import Any

from rapidfuzz.distance import Levenshtein

import lmjax
from lmjax.cli.experiment import run_script
from lmjax.config.schema import Serving
from lmjax.study.tables import Table


def spacing_ignored(truths: list[str], texts: list[str]) -> float:
    """The word error rate once spaces beside punctuation are taken out of both sides."""
    true, said = (
        [re.sub(r" ?([^\w ]) ?", r"\1 ", " ".join(each.split())).split() for each in side] for side in (truths, texts)
    )
    return sum(map(Levenshtein.distance, true, said)) / sum(map(len, true))


def main(
    data: Path,
    model: str = "openai-community/gpt2",
    learned: int = 169,
    last: int | None = None,
    precision: Serving = "float32",
) -> None:
    """Error rates are in percent, with whitespace collapsed.

    Args:
        data: The folder with ocr/ and gt/.
        model: Any causal model.
        learned: Pages to learn from.
        last: The last page to correct. Default: the book's.
        precision: Of the model.
    """
    ocr, truth = (sorted((data / side).iterdir())[:last] for side in ("ocr", "gt"))
    loaded, true_texts = lmjax.load(model, precision=precision), [each.read_text("utf-8") for each in truth[learned:]]
    rows: list[list[Any]] = []
    learning: dict[str, Any] = {"ocr": ocr[:learned], "truth": truth[:learned]}
    for name, pages, options in (
        ("Learned confusions", ocr, learning),
        ("The same, with --no-spacing", ocr, learning | {"spacing": False}),
        ("Default confusions", ocr, {}),
        ("True text, learned confusions", truth, learning),
        ("True text, default confusions", truth, {}),
    ):
        found = lmjax.correct(loaded, pages[learned:], references=truth[learned:], **options)
        figures = found.figures
        before = [each.before for each in found.pages]
        after = [each.text for each in found.pages]
        if not rows:
            rows.append(
                ["As read", figures["wer_before"], figures["cer_before"], spacing_ignored(true_texts, before), 0]
            )
        changed = figures["changed_words"] / figures["words"]
        rows.append([name, figures["wer"], figures["cer"], spacing_ignored(true_texts, after), changed])
    cells = [[name, *(f"{100 * each:.2f}" for each in rates)] for name, *rates in rows]
    print(Table(["", "WER", "CER", "WER, spacing ignored", "Words changed"], cells).markdown())


if __name__ == "__main__":
    run_script(main, __doc__)
