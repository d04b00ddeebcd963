"""Word vectors: trained, read from a file, or taken from a network's embedding table."""

import functools
import logging
import math
import os
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from lmjax.api.loading import load
from lmjax.api.model import Model, require_count
from lmjax.config.plugins import Plugins
from lmjax.files import expanded, is_remote, require_new
from lmjax.interface import UserError, suggestion
from lmjax.runs.plots import new_figure, plot_path, save_plot
from lmjax.text.formats import normalize
from lmjax.text.reading import Paths, read_lines
from lmjax.text.records import Reading
from lmjax.text.showing import visible
from lmjax.text.sources import Source
from lmjax.threads import cpu_cores
from lmjax.wordvectors import files, judging

MOST_TESTED = 300_000  # words
SUGGESTED_FROM = 30_000
SIGNS = {"+": 1, "-": -1, "−": -1}


@dataclass(frozen=True)
class Neighbour:
    word: str
    similarity: float  # a cosine


def _vectors_path(name: str | os.PathLike[str]) -> Path:
    path = expanded(name)
    if Source(str(path)).compression not in (None, "gzip"):
        raise UserError(f"--out {path}: vectors are packed only as .gz.")
    return require_new(name, "word vectors", files.holds_vectors)


class WordVectors:
    """`words` are commonest first, and `vectors` has a row for each."""

    def __init__(self, words: Sequence[str], vectors: NDArray[np.float32], origin: Path | None = None) -> None:
        self._origin = origin
        self.words, self.vectors = list(words), vectors
        self.details: dict[str, Any] = {"words": len(words), "dimensions": vectors.shape[1]}

    def __repr__(self) -> str:
        return f"<lmjax.WordVectors, {len(self.words):,} words of {self.vectors.shape[1]} dimensions>"

    @functools.cached_property
    def _exact(self) -> dict[str, int]:
        return {word: row for row, word in enumerate(self.words)}

    @functools.cached_property
    def _folded(self) -> dict[str, int]:
        return judging.first_rows(self.words)

    @functools.cached_property
    def _unit(self) -> NDArray[np.float32]:
        lengths = np.sqrt(np.einsum("wd,wd->w", self.vectors, self.vectors, dtype=np.float64))
        return np.asarray(self.vectors * (1 / np.maximum(lengths, 1e-30)).astype(np.float32)[:, None])

    def __contains__(self, word: str) -> bool:
        return self._find(word) is not None

    def _find(self, word: str) -> int | None:
        """As it is spelled or, failing that, in any case and with a plain apostrophe."""
        folded = (word := normalize(word)).casefold()
        return self._exact.get(word, self._folded.get(folded, self._folded.get(folded.replace("’", "'"))))

    def _row(self, word: str) -> int:
        if (row := self._find(word)) is None:
            near = suggestion(word.lower(), self.words[:SUGGESTED_FROM])
            raise UserError(
                f"{word!r:.60} is not among the {len(self.words):,} words. {near * near.startswith('Did')}".strip()
            )
        return row

    def __getitem__(self, word: str) -> NDArray[np.float32]:
        return self.vectors[self._row(word)]  # type: ignore[no-any-return]

    def _terms(self, query: str) -> list[tuple[int, int]]:
        """Each one's sign and row. A sign inside a word that has a vector is part of the word."""
        pieces = [
            part for each in query.split() for part in ([each] if each in self else re.split("([-+−])", each)) if part
        ]
        terms, sign = [], 0
        for piece in pieces:
            if piece in SIGNS and not sign and len(pieces) > 1:
                sign = SIGNS[piece]
            else:
                terms.append((sign or 1, self._row(piece)))
                sign = 0
        if sign or not terms:
            raise UserError(f"Give a word, or words with + and - between them, not {query!r:.80}.")
        return terms

    def near(self, query: str, *, top: int = 10) -> list[Neighbour]:
        """The words nearest to a word, or to a sum such as "king - man + woman", other than its own."""
        require_count("top", top, 1)
        terms = self._terms(query)
        aim = np.sum([sign * self._unit[row] for sign, row in terms], 0)
        if not (length := np.linalg.norm(aim)) > 1e-6:
            raise UserError(f"{query!r:.80} adds up to nothing.")
        scores, own = self._unit @ (aim / length), {self.words[row].casefold() for _, row in terms}
        others = (row for row in np.argsort(-scores, kind="stable") if self.words[row].casefold() not in own)
        return [Neighbour(self.words[row], float(scores[row])) for row, _ in zip(others, range(top), strict=False)]

    def analogies(
        self, path: str | os.PathLike[str], *, words: int = MOST_TESTED, encoding: str = "utf-8"
    ) -> list[judging.Section]:
        """Mikolov's questions, by section, among the commonest `words`. The last entry is the total."""
        require_count("words", words, 4)
        lines = read_lines(os.fspath(path), Reading(encoding, is_plain=True))
        return judging.analogies(self.words[:words], self._unit[:words], lines, os.fspath(path))

    def similarity(self, path: str | os.PathLike[str], *, encoding: str = "utf-8") -> judging.Similarity:
        """The correlation of cosines with a file's ratings of pairs, such as WordSim-353's or SimLex-999's."""
        lines = read_lines(os.fspath(path), Reading(encoding, is_plain=True))
        return judging.similarity(self._folded, self._unit, lines, os.fspath(path))

    def plot(self, pairs: Sequence[Sequence[str]], out: str | os.PathLike[str]) -> None:
        """Arrows between the words of each pair, on the first two principal components of them all."""
        path, words = plot_path(out, "--out"), list(dict.fromkeys(word for pair in pairs for word in pair))
        if len(words) < 2 or any(len(pair) != 2 for pair in pairs):
            raise UserError("A plot needs pairs such as man:woman.")
        points = self._unit[list(map(self._row, words))]
        points = points - points.mean(0)
        points = np.pad(points @ np.linalg.svd(points, full_matrices=False)[2][:2].T, [(0, 0), (0, 1)])[:, :2]
        figure, places = new_figure(7, 5), dict(zip(words, points, strict=True))
        axes = figure.add_subplot(xlabel="first principal component", ylabel="second")
        axes.scatter(*points.T, s=14)
        axes.margins(0.12)
        for first, second in pairs:
            axes.annotate("", places[second], places[first], arrowprops={"arrowstyle": "->", "color": "0.6"})
        for word, place in places.items():
            axes.annotate(visible(word), place, (4, 4), textcoords="offset points", parse_math=False)
        save_plot(figure, path)

    def save(self, out: str | os.PathLike[str]) -> None:
        """In word2vec's binary format if the name ends in `.bin` or `.bin.gz`; else in its text format."""
        if (path := _vectors_path(out)).resolve() == self._origin:
            raise UserError(f"--out {out} is the file that these vectors were read from. Choose a new name.")
        files.write_vectors(path, self.words, self.vectors)


def _embedding_table(model: Any) -> WordVectors:
    if not hasattr(model, "params"):
        raise UserError(f"{model.name} is not a network, so it has no embedding table.")
    from lmjax.parallel import hosts

    words = model.tokenizer.whole_words()
    return WordVectors(list(words), np.asarray(hosts.fetch(model.params["embedding"]))[list(words.values())])


def load_vectors(
    source: Model | str | os.PathLike[str], *, encoding: str = "utf-8", plugin: Plugins = ()
) -> WordVectors:
    """A word2vec or GloVe file; or the tokens of a network that begin a word."""
    if isinstance(source, Model):
        return _embedding_table(source)
    name = os.fspath(source)
    path, is_url = expanded(name), is_remote(name) and not name.startswith("gs://")
    if not (is_url or path.is_file() or Source(name).suffix in (".bin", ".txt", ".vec")):
        return _embedding_table(load(name, plugin=plugin))
    try:
        return WordVectors(
            *files.read_vectors(Source(name if is_remote(name) else str(path)), encoding), path.resolve()
        )
    except UserError as error:
        try:
            other = load(name, plugin=plugin)
        except UserError:
            raise error from None
    return _embedding_table(other)


def train_vectors(
    data: Paths,
    out: str | os.PathLike[str] | None = None,
    *,
    method: Literal["skip-gram", "cbow"] = "skip-gram",
    dimensions: int = 100,
    window: int = 5,
    negatives: int = 5,
    sample: float = 1e-4,
    learning_rate: float = 0.05,
    min_count: int = 5,
    epochs: int = 5,
    raw: bool = False,
    seed: int = 0,
    threads: int | None = None,
    encoding: str = "utf-8",
    text_field: str = "text",
    strict: bool = False,
    quiet: bool = False,
) -> WordVectors:
    """Train word2vec on the words of `data`: in lower case and with no punctuation, unless `raw`."""
    from lmjax.wordvectors.corpus import read_corpus
    from lmjax.wordvectors.training import Recipe, train_table

    threads = cpu_cores() if threads is None else threads
    limits = {"dimensions": (dimensions, 4096), "window": (window, 1000), "negatives": (negatives, 1000)}
    limits |= {"min-count": (min_count, 2**31), "epochs": (epochs, 10**6), "threads": (threads, 1024)}
    for name, (value, most) in limits.items():
        require_count(name, value, 1, most)
    require_count("seed", seed, 0)
    if method not in ("skip-gram", "cbow") or not 0 <= sample < 1 or not 0 < learning_rate < math.inf:
        raise UserError("--method is skip-gram or cbow, --sample is from 0 (off) to 1, and --learning-rate is above 0.")
    path, started = _vectors_path(out) if out else None, time.perf_counter()
    corpus = read_corpus(data, Reading(encoding, text_field, strict), min_count, raw)
    if not quiet:
        logging.getLogger(__name__).info(
            "%s words, of which %s kinds get vectors.", f"{corpus.total:,}", f"{len(corpus.words):,}"
        )
    recipe = Recipe(method, dimensions, window, negatives, sample, learning_rate, epochs, seed)
    trained = WordVectors(corpus.words, train_table(corpus, recipe, threads, quiet))
    trained.details |= {
        "text_words": corpus.total,
        "words_per_second": round(corpus.total * epochs / (time.perf_counter() - started)),
    }
    if path:
        files.write_vectors(path, trained.words, trained.vectors)
    return trained
