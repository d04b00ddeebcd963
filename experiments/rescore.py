"""Rescore LibriSpeech n-best lists, tuned on every other speaker and scored on the rest."""

import tempfile
from pathlib import Path
from typing import Any

import lmjax
from lmjax.apps.nbest import read_lists
from lmjax.cli.experiment import run_script
from lmjax.config.schema import Serving
from lmjax.study.tables import Table
from lmjax.text.reading import read_lines
from lmjax.text.records import Reading
from lmjax.wordvectors.corpus import plain_words

GPT2, BERT = "openai-community/gpt2", "google-bert/bert-base-uncased"


def halves(data: Path) -> list[list[dict[str, Any]]]:
    """An id begins with its speaker."""
    lists = read_lists(str(data), Reading())
    speakers = sorted({each.id.partition("-")[0] for each in lists})
    return [
        [
            {"id": each.id, "reference": each.reference}
            | {
                "hypotheses": [
                    {"text": text, "score": score} for text, score in zip(each.texts, each.scores, strict=True)
                ]
            }
            for each in lists
            if each.id.partition("-")[0] in speakers[side::2]
        ]
        for side in (0, 1)
    ]


def main(
    data: Path,
    text: tuple[str, ...] = (),
    models: tuple[str, ...] = (GPT2,),
    masked: str | None = BERT,
    every: int = 20,
    precision: Serving = "float32",
) -> None:
    """Word error rates, in percent.

    Args:
        data: An ESPnet decoding folder, with ref.txt.
        text: Text for a 4-gram row, read in lower case with no punctuation.
        models: Causal models, a row each.
        masked: A BERT, which reads a hypothesis once for each of its tokens, and so gets only some of the lists.
        every: It gets one list in this many, as does the first causal model in the row beside it.
        precision: Of the networks.
    """
    (tuning, testing), rows = halves(data), []

    def add_row(name: str, model: Any, step: int = 1) -> None:
        found = lmjax.rescore(model, testing[::step], tune=tuning[::step], precision=precision)
        closed = (found.wer_before - found.wer) / (found.wer_before - found.wer_oracle)
        rates = (f"{100 * each:.2f}" for each in found.figures.values())
        rows.append([name, f"{len(found.best):,}", *rates, f"{closed:.0%}", found.form])

    if text:
        with tempfile.TemporaryDirectory() as folder:
            lines = (
                " ".join(word for each in line.split() for word in plain_words(each))
                for path in text
                for line in read_lines(path)
            )
            (plain := Path(folder, "plain.txt")).write_text("\n".join(lines), encoding="utf-8")
            add_row("4-gram", lmjax.train_ngram(plain, order=4))
    for name in models:
        add_row(name, name)
    for name in [masked, *models[:1]] if masked else ():
        add_row(name, name, every)
    print(Table(["Model", "Lists", "Before", "After", "Oracle", "Gap closed", "Read as"], rows).markdown())


if __name__ == "__main__":
    run_script(main, __doc__)
