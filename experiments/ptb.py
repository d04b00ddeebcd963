"""Train and score the rows of the Penn Treebank table that fit a budget. The same command goes on where it stopped."""

import dataclasses
import hashlib
import json
import math
import sys
import time
from pathlib import Path
from typing import Any

from ptb_data import PARTS, checked_files
from ptb_rows import ADAPTIVE, NETWORKS, NGRAMS, ROWS, Row

import lmjax
from lmjax.cli.experiment import run_script
from lmjax.files import locked, read_record, write_record, write_whole, writing
from lmjax.interface import UserError, suggestion
from lmjax.ngram.smoothers import TUNED
from lmjax.runs.plots import as_image, new_figure
from lmjax.study.tables import Table
from lmjax.text.reading import read_documents
from lmjax.threads import cpu_cores

FORMAT_VERSION = 1
HEADER = ["Model", "Kind", "Parameters", "Validation", "Test", "Published test", "Source", "Training time", "Hardware"]
CAPTION = (
    f"Perplexity on the Penn Treebank: {PARTS['valid'][0]:,} validation and {PARTS['test'][0]:,} test tokens, line "
    "ends among them, with <unk> scored as a word. Adaptive rows learn from the text already scored. Weights and "
    "rates are fitted on the validation text. A combined row's time is the sum of its members'."
)
Result = dict[str, Any]


@dataclasses.dataclass
class Experiment:
    out: Path
    files: dict[str, Path]
    loaded: dict[str, lmjax.Model] = dataclasses.field(default_factory=dict)

    def members(self, row: Row) -> list[Row]:
        """For the rows that build on others: the best networks so far by validation, and then the 5-gram."""
        if row not in ADAPTIVE:
            return []
        scored = [(result["valid"], each) for each in NETWORKS if (result := self.result(each))]
        best = [each for _, each in sorted(scored, key=lambda pair: pair[0])][: row.settings["networks"]]
        return best + [ROWS["kn5"]] * row.settings.get("ngram", False)

    def place(self, row: Row) -> Path:
        """Named after the recipe too, so that a changed one is never taken for done."""
        recipe = json.dumps([row.settings, [self.place(each).name for each in self.members(row)]], sort_keys=True)
        return self.out / "rows" / f"{row.key}-{hashlib.sha256(recipe.encode()).hexdigest()[:8]}"

    def result(self, row: Row) -> Result | None:
        if not (file := self.place(row).with_suffix(".json")).exists():
            return None
        with read_record(file, "table row", FORMAT_VERSION) as record:
            return record

    def ngram(self, row: Row) -> tuple[lmjax.Model, float]:
        settings, started = dict(row.settings), time.perf_counter()
        cache = settings.pop("cache", None)
        valid = self.files["valid"] if settings["smoothing"] in TUNED else ()
        model: lmjax.Model = lmjax.train_ngram(self.files["train"], valid=valid, **settings)
        model = lmjax.mix([model], cache=cache, valid=self.files["valid"]) if cache else model
        return model, time.perf_counter() - started

    def member(self, row: Row) -> lmjax.Model:
        if row.key not in self.loaded:
            self.loaded[row.key] = self.ngram(row)[0] if row in NGRAMS else lmjax.load(self.place(row))
        return self.loaded[row.key]

    def run(self, row: Row) -> None:
        facts: Result = {"hardware": f"{cpu_cores()} CPU cores", "members": []}
        scorer: Any
        if row in NGRAMS:
            self.ngram(row)  # so that loading the compiled loops is not timed
            scorer, seconds = self.ngram(row)
            facts |= {"parameters": scorer.parameters, "seconds": seconds}
        elif row in NETWORKS:
            scorer = lmjax.train(self.files["train"], self.place(row), valid=self.files["valid"], **row.settings)
            facts |= {"parameters": scorer.parameters, "seconds": scorer.metrics()[-1]["seconds"]}
            facts["hardware"] = scorer.run.environment["hardware"]
        else:
            members = self.members(row)
            if sum(each in NETWORKS for each in members) < row.settings.get("fewest", 1):
                raise UserError(
                    f"The row {row.key} needs more trained networks. Run those first, as with --minutes 45."
                )
            for each in members:
                if not self.result(each):
                    self.run(each)
            results = list(filter(None, map(self.result, members)))
            first, *others = map(self.member, members)
            options = {key: row.settings[key] for key in ("neural_cache", "dynamic") if key in row.settings}
            scorer = first.adapted(mix=others, tune=self.files["valid"], **options)
            facts = {key: sum(each[key] for each in results) for key in ("parameters", "seconds")}
            facts |= {"hardware": results[0]["hardware"], "members": [each.name for each in members], **scorer.settings}
        for part in ("valid", "test"):
            scored = (
                scorer.evaluate(read_documents(self.files[part])) if row in ADAPTIVE else scorer.eval(self.files[part])
            )
            assert (scored.tokens, scored.oov) == (PARTS[part][0], 0)
            facts[part] = scored.perplexity
        write_record(self.place(row).with_suffix(".json"), "table row", FORMAT_VERSION, facts)
        print(f"{row.name}: validation {facts['valid']:.1f}, test {facts['test']:.1f}", file=sys.stderr)

    def cells(self, row: Row) -> list[str]:
        published = [f"{row.published:.1f}" if row.published else "", row.source]
        if not (result := self.result(row)):
            return [row.name, row.kind, "", "not run", "not run", *published, "", ""]
        name = f"{row.name} ({'; '.join(result['members'])})" if result["members"] else row.name
        scores = [f"{result[part]:.1f}" if result[part] < math.inf else "infinite" for part in ("valid", "test")]
        taken = f"{result['seconds']:.1f} s" if result["seconds"] < 60 else f"{result['seconds'] / 60:.1f} min"
        return [name, row.kind, f"{result['parameters'] / 1e6:.1f}M", *scores, *published, taken, result["hardware"]]

    def publish(self) -> str:
        table = Table(HEADER, [self.cells(row) for row in ROWS.values()], CAPTION)
        for name, text in {"ptb.md": table.markdown(), "ptb.tex": table.latex(), "ptb.csv": table.csv()}.items():
            write_whole(self.out / name, text.encode())
        write_whole(
            self.out / "ptb.png", plot([(row, result) for row in ROWS.values() if (result := self.result(row))])
        )
        return table.markdown()


def plot(results: list[tuple[Row, Result]]) -> bytes:
    shown = sorted((pair for pair in results if pair[1]["test"] < 250), key=lambda pair: pair[1]["test"])
    figure = new_figure(8, 1.2 + 0.3 * len(shown))
    axes = figure.add_subplot(xlabel="test perplexity (rows above 250 are left out)")
    colours = ["C0" if row.kind == "static" else "C1" for row, _ in shown]
    bars = axes.barh([row.name for row, _ in shown], [result["test"] for _, result in shown], color=colours)
    axes.bar_label(bars, fmt="%.1f", label_type="center", color="white")
    axes.plot(
        [row.published or math.nan for row, _ in shown], range(len(shown)), "k|", markersize=12, label="published"
    )
    axes.bar(0, 0, width=0, color="C1", label="adaptive or combined")
    axes.legend(loc="lower right")
    return as_image(figure)


def main(minutes: float = 5, rows: tuple[str, ...] = (), out: Path = Path("runs/ptb")) -> None:
    """Write the table as Markdown, LaTeX, CSV and a plot.

    Args:
        minutes: The budget, on two CPU cores: see docs/ptb.md for what each adds.
        rows: Run these rows instead, by key, such as lstm-medium or gpu.
        out: Where the table, the runs and each row's result go.
    """
    for key in rows:
        if key not in ROWS:
            raise UserError(f"Unknown row {key}. {suggestion(key, ROWS)}")
    with locked(out), writing(out):
        (out / "rows").mkdir(exist_ok=True)
        experiment = Experiment(out, checked_files(out / "rows"))
        try:
            for row in ROWS.values():
                if (row.key in rows if rows else row.budget <= minutes) and not experiment.result(row):
                    experiment.run(row)
        finally:
            table = experiment.publish()
    print(table)


if __name__ == "__main__":
    run_script(main, __doc__)
