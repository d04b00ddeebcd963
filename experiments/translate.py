"""Translate Tatoeba's English sentences with T5 at several beam widths, and score them with sacrebleu."""

import dataclasses
import time
from pathlib import Path

import lmjax
from lmjax.cli.experiment import run_script
from lmjax.config.schema import Serving
from lmjax.interface import from_extra
from lmjax.study.tables import Table
from lmjax.tasks.catalog import TASKS
from lmjax.tasks.splits import Splits
from lmjax.text.records import Reading

LANGUAGES = {"de": "German", "fr": "French"}


def main(
    data: Path | None = None,
    model: str = "google-t5/t5-small",
    beams: tuple[int, ...] = (1, 2, 4, 8),
    limit: int | None = None,
    precision: Serving = "float32",
) -> None:
    """Seconds include compiling.

    Args:
        data: A folder named tatoeba, with LASER's tatoeba.deu-eng.deu, .eng and the French two. Default: the hub.
        model: A T5 that knows the prompt "translate English to German".
        beams: Widths; 1 is greedy.
        limit: Sentences of each language. Default: all 1,000.
        precision: Of the model.
    """
    sacrebleu = from_extra("sacrebleu", "bleu", "Scoring translations")
    t5 = lmjax.load(model, precision=precision)
    rows = []
    task = dataclasses.replace(TASKS["tatoeba"], parts={each: TASKS["tatoeba"].parts[each] for each in LANGUAGES})
    bleu = sacrebleu.BLEU()
    for language, examples in Splits([str(data)] if data else [], Reading()).parts(task, "test").items():
        references, sources = zip(*(each.texts for each in examples[:limit]), strict=True)
        prompts = [f"translate English to {LANGUAGES[language]}: {each}" for each in sources]
        for width in beams:
            started = time.perf_counter()
            texts = [each.text for each in t5.generate(prompts, beams=width)]
            scores = bleu.corpus_score(texts, [references]).score, sacrebleu.corpus_chrf(texts, [references]).score
            rows.append(
                [
                    LANGUAGES[language],
                    str(width),
                    *(f"{each:.1f}" for each in scores),
                    f"{time.perf_counter() - started:.0f} s",
                ]
            )
    print(Table(["Into", "Beams", "BLEU", "chrF", "Time"], rows, str(bleu.get_signature())).markdown())


if __name__ == "__main__":
    run_script(main, __doc__)
