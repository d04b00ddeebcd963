"""Correcting OCR."""

import dataclasses
import difflib
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rapidfuzz.distance import Levenshtein

from lmjax.api.loading import load
from lmjax.api.model import Model
from lmjax.apps.channel import Channel
from lmjax.apps.correction import Corrector, Flow
from lmjax.apps.proposals import WORD, Proposer
from lmjax.config.plugins import Plugins
from lmjax.config.schema import Serving
from lmjax.config.settings import as_paths
from lmjax.files import expanded, is_remote, is_taken, new_folder, write_whole, writing
from lmjax.interface import UserError
from lmjax.text.formats import normalize
from lmjax.text.reading import Paths, read_documents, read_whole
from lmjax.text.records import Reading
from lmjax.text.sources import Source, find_sources

LONGEST_ALIGNED = 200_000  # characters; aligning takes time as the square
MOST_UNLIKE = 0.5  # the share of a page that may differ from its true text
ENDINGS = re.compile(r"(?i)(\.(gt|ocr|true|txt|text|gz|bz2|xz|zst))+$")


@dataclasses.dataclass(frozen=True)
class Page:
    name: str
    before: str
    text: str

    def diff(self) -> str:
        old, new = ([f"{line}\n" for line in each.removesuffix("\n").split("\n")] for each in (self.before, self.text))
        return "".join(difflib.unified_diff(old, new, self.name, self.name, n=0))


@dataclasses.dataclass(frozen=True)
class Corrected:
    pages: list[Page]
    figures: dict[str, float]  # `words` and `changed_words`; with references, `wer_before`, `wer`, `cer_before`, `cer`


def _pages(paths: Paths, how: Reading) -> dict[str, str]:
    sources = [each for path in as_paths(paths) for each in ([Source("-")] if path == "-" else find_sources(path))]
    if not sources:
        raise UserError(f"{', '.join(as_paths(paths)) or 'The list of paths'} holds no page.")
    return {str(each): read_whole(each, how) for each in sources}


def _paired(pages: Mapping[str, str], truths: Mapping[str, str], flag: str) -> list[str]:
    """Each page's true text: the file of the same name, less endings such as .gt.txt; or the only one."""

    def keys(names: Iterable[str]) -> list[str]:
        plain = [ENDINGS.sub("", Path(name).name).lower() for name in names]
        if twice := [name for name, count in Counter(plain).items() if count > 1]:
            raise UserError(f"Two files are called {twice[0]}, so pages cannot be paired with {flag} by name.")
        return plain if len(pages) + len(truths) > 2 else [""]

    by_name, found = dict(zip(keys(truths), truths.values(), strict=True)), []
    for (name, page), key in zip(pages.items(), keys(pages), strict=True):
        if (true := by_name.get(key)) is None:
            raise UserError(f"{flag} has no file with the name of {name}.")
        if max(len(page), len(true)) > LONGEST_ALIGNED:
            raise UserError(
                f"{name} is over {LONGEST_ALIGNED:,} characters, too long to align with {flag}. Split it into pages."
            )
        if Levenshtein.distance(*(" ".join(each.split()) for each in (true, page))) > MOST_UNLIKE * max(len(true), 100):
            raise UserError(f"{name} is too unlike its file in {flag} to be the same page. Check the names.")
        found.append(true)
    return found


def _errors(truths: Sequence[Any], texts: Sequence[Any]) -> int:
    return sum(Levenshtein.distance(*pair, score_hint=64) for pair in zip(truths, texts, strict=True))


def _figures(pages: Sequence[Page], truths: Sequence[str]) -> dict[str, float]:
    """Lines stay where they were, so changes are counted line by line."""
    before, after = [each.before for each in pages], [each.text for each in pages]
    old, new = ([line.split() for text in side for line in text.split("\n")] for side in (before, after))
    figures: dict[str, float] = {"words": sum(map(len, old)), "changed_words": _errors(old, new)}
    for name, units in (("wer", str.split), ("cer", lambda text: " ".join(text.split()))) if truths else ():
        true = list(map(units, truths))
        for ending, side in (("_before", before), ("", after)):
            figures[name + ending] = _errors(true, list(map(units, side))) / max(1, sum(map(len, true)))
    return figures


def _destinations(out: Path, names: Sequence[str], is_folder: bool) -> list[Path]:
    """Within the folder `out`; none if that is the file for a single page. Nothing is overwritten, so no input is."""
    plain = [Path(name).with_suffix("") if Source(name).compression else Path(name) for name in names]
    shared = Path(os.path.commonpath([each.absolute().parent for each in plain]))
    paths = [each.absolute().relative_to(shared) for each in plain]
    if len(set(paths)) < len(paths) or is_taken(out):
        raise UserError(f"--out {out} must be a new file, or a folder that is new or empty, with a name for each page.")
    return [] if len(names) == 1 and out.suffix and not (is_folder or out.is_dir()) else paths


def _save(out: Path, paths: Sequence[Path], pages: Sequence[Page]) -> None:
    if not paths:
        with writing(out):
            out.parent.mkdir(parents=True, exist_ok=True)
        write_whole(out, pages[0].text.encode())
        return
    with new_folder(out) as made:
        for path, page in zip(paths, pages, strict=True):
            (made / path).parent.mkdir(parents=True, exist_ok=True)
            (made / path).write_bytes(page.text.encode())


def correct(
    model: Model | str | os.PathLike[str],
    data: Paths = (),
    out: str | os.PathLike[str] | None = None,
    *,
    text: str | Sequence[str] = (),
    ocr: Paths = (),
    truth: Paths = (),
    lexicon: Paths = (),
    references: Paths = (),
    spacing: bool = True,
    encoding: str = "utf-8",
    precision: Serving = "float32",
    plugin: Plugins = (),
    parallel: Mapping[str, Any] | None = None,
) -> Corrected:
    """Correct the pages of `data`, or those given as `text`, and keep their layout.

    Confusions are learned from the pages `ocr` and the files of the same names in `truth`. `lexicon` is any text whose
    words are right. `references` are the true texts of `data`, to measure against.
    """
    if bool(data) == bool(text) or bool(ocr) != bool(truth):
        raise UserError("Give the pages to correct and, to learn from aligned ones, both --ocr and --truth.")
    how, texts = Reading(encoding), [text] if isinstance(text, str) else text
    pages = (
        _pages(data, how) if data else {f"{number}.txt": normalize(each) for number, each in enumerate(texts, start=1)}
    )
    if out and (is_remote(out) or Source(os.fspath(out)).compression):
        raise UserError(f"--out {out} must be local, and is not packed.")
    root = expanded(out).resolve() if out else None
    paths = _destinations(root, list(pages), str(out).endswith("/")) if root else []
    truths = _paired(pages, _pages(references, how), "--references") if references else []
    samples = _pages(ocr, how) if ocr else {}
    true_samples = _paired(samples, _pages(truth, how), "--truth") if ocr else []
    channel = Channel(
        (" ".join(true.split()), " ".join(read.split()))
        for true, read in zip(true_samples, samples.values(), strict=True)
    )
    correct_texts = [*(Flow(each).text for each in true_samples), *(read_documents(lexicon, how) if lexicon else ())]
    loaded = load(model, plugin=plugin, precision=precision, parallel=parallel)
    _ = loaded.scorer  # refuses BERT and T5
    words = (word for each in correct_texts for word in WORD.findall(each))
    proposer = Proposer(channel, words, loaded.tokenizer.whole_words(), spacing)
    made = list(map(Page, pages, pages.values(), Corrector(loaded, proposer).correct(list(pages.values()))))
    if root:
        loaded.from_lead(lambda: _save(root, paths, made))
    return Corrected(made, _figures(made, truths))
