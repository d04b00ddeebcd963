"""Looking at n-grams: their counts, and the smoothers side by side."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lmjax.api.model import require_count
from lmjax.api.ngrams import Counted, check_smoothing
from lmjax.config.settings import as_paths
from lmjax.evaluation.perplexity import evaluate
from lmjax.interface import UserError
from lmjax.ngram.room import explained_memory
from lmjax.ngram.smoothers import SMOOTHERS, counts_of_counts
from lmjax.ngram.text import Vocabulary
from lmjax.ngram.trie import MAX_ORDER
from lmjax.runs.plots import new_figure, plot_path, save_plot
from lmjax.text.formats import normalize
from lmjax.text.reading import Paths, read_documents
from lmjax.text.records import Reading
from lmjax.text.tokenizers import OUTSIDE


@dataclass(frozen=True)
class OrderCounts:
    order: int
    total: int
    unique: int
    singletons: int


@dataclass(frozen=True)
class Continuation:
    token: str
    count: int
    probability: float  # the count over the context's


@dataclass(frozen=True)
class NgramCounts:
    orders: list[OrderCounts]
    context: str | None
    context_count: int | None
    continuations: list[Continuation]


def _continuations(counted: Counted, context: str, top: int) -> tuple[int, list[Continuation]]:
    tokenizer, levels = counted.tokenizer, counted.counts.levels
    context = context.lstrip() if context.lstrip().startswith("<s>") else context
    opens_line = context.startswith("<s>")
    ids = tokenizer.encode(context.removeprefix("<s>")).tolist()
    if tokenizer.unknown_id is not None and context.strip() != "<s>":
        ids = tokenizer.encode_counting([context.removeprefix("<s>")])[0][0][: len(ids)].tolist()
    ids = [tokenizer.newline_id] * opens_line + ids
    if len(ids) >= len(levels):
        raise UserError(f"--context has {len(ids)} tokens, so it needs --order {len(ids) + 1} or more.")
    low, high = 0, len(levels[0].words)
    for token, level, following in zip(ids, levels, levels[1:], strict=False):
        node = low + int(np.searchsorted(level.words[low:high], max(token, 0)))
        if token == OUTSIDE or node == high or level.words[node] != token:
            return 0, []
        low, high = following.firsts[node : node + 2].tolist()
    words, counts = levels[len(ids)].words[low:high], levels[len(ids)].counts[low:high].astype(np.int64)
    best, total = np.argsort(-counts, kind="stable")[: min(top, np.count_nonzero(counts))], int(counts.sum())
    return total, [
        Continuation(tokenizer.token_name(words[at]), int(counts[at]), float(counts[at] / total)) for at in best
    ]


@explained_memory()
def count_ngrams(
    data: Paths,
    *,
    order: int | None = None,
    context: str | None = None,
    top: int = 10,
    tokenizer: str | os.PathLike[str] = "word",
    encoding: str = "utf-8",
    text_field: str = "text",
    strict: bool = False,
) -> NgramCounts:
    """Distinct n-grams and singletons by order, and what most often follows `context`. `<s>` opens a line."""
    require_count("top", top, 1)
    context = None if context is None else normalize(context)
    if order is None:
        text = context or ""
        order = min(MAX_ORDER, max(5, 1 + len(text.split() if tokenizer == "word" else text.encode())))
    counted = Counted.of(data, Reading(encoding, text_field, strict), Vocabulary(str(tokenizer)), order, ())
    orders = []
    for length, level in enumerate(counted.counts.levels, start=1):
        unseen, singletons = counts_of_counts(level.counts, 1)
        orders.append(OrderCounts(length, int(level.counts.sum()), len(level.counts) - unseen, singletons))
    return NgramCounts(orders, context, *((None, []) if context is None else _continuations(counted, context, top)))


@dataclass(frozen=True)
class Comparison:
    smoothing: str
    order: int
    perplexity: float
    perplexity_without_oov: float
    tokens: int
    oov: int


def _plot(rows: Sequence[Comparison], path: Path) -> None:
    from matplotlib.ticker import LogLocator

    names = list(dict.fromkeys(row.smoothing for row in rows))
    figure = new_figure(7, 1.2 + 0.35 * len(names))
    # With unknown words, a smoother that gives <unk> more would look better for it.
    label = (
        f"perplexity on {rows[0].tokens - rows[0].oov:,} tokens"
        + f", without {rows[0].oov:,} unknown words" * bool(rows[0].oov)
    )
    axes = figure.add_subplot(xscale="log", xlabel=label)
    for order in dict.fromkeys(row.order for row in rows):
        finite = [row for row in rows if row.order == order and row.perplexity_without_oov < math.inf]
        places = [names.index(row.smoothing) for row in finite]
        axes.plot([row.perplexity_without_oov for row in finite], places, "o", label=f"{order}-gram")
    infinite = {row.smoothing for row in rows if row.perplexity_without_oov == math.inf}
    axes.set_yticks(range(len(names)), [name + " (infinite)" * (name in infinite) for name in names])
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:,g}", minor_formatter="")
    axes.grid(alpha=0.3)
    axes.legend()
    save_plot(figure, path)


@explained_memory()
def compare_ngrams(
    data: Paths,
    test: Paths,
    *,
    order: int | Sequence[int] = 3,
    smoothing: Sequence[str] = tuple(SMOOTHERS),
    valid: Paths = (),
    plot: str | os.PathLike[str] | None = None,
    tokenizer: str | os.PathLike[str] = "word",
    vocab_size: int | None = None,
    min_count: int = 1,
    vocab: str | os.PathLike[str] | None = None,
    encoding: str = "utf-8",
    text_field: str = "text",
    strict: bool = False,
) -> list[Comparison]:
    """Each smoother's perplexity on `test`, from one count of `data`. Tuning uses `valid`, or part of `data`."""
    orders, how = list(order) if isinstance(order, Sequence) else [order], Reading(encoding, text_field, strict)
    names: list[Any] = [smoothing] if isinstance(smoothing, str) else list(smoothing)
    for each in orders or [0]:
        require_count("order", each, 1, MAX_ORDER)
    for name in names or ["nothing"]:
        check_smoothing(name)
    path = plot_path(plot, "--plot") if plot else None
    documents = read_documents(test, how, "valid")
    if valid and (
        set(as_paths(valid)) & set(as_paths(test)) or set(read_documents(valid, how, "valid")) >= set(documents)
    ):
        raise UserError("--valid is the --test text, and tuning on that would flatter. Give other text, or none.")
    wanted = Vocabulary(str(tokenizer), vocab_size, min_count, str(vocab) if vocab else None)
    counted, rows = Counted.of(data, how, wanted, max(orders), names, valid), []
    for name in names:
        for each in orders:
            result = evaluate(counted.model(name, each).scorer, counted.tokenizer, documents)
            rows.append(
                Comparison(name, each, result.perplexity, result.perplexity_without_oov, result.tokens, result.oov)
            )
    if path:
        _plot(rows, path)
    return rows
