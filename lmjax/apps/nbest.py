"""N-best lists, from JSON lines or from ESPnet's decoding folders."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lmjax.files import expanded
from lmjax.interface import UserError
from lmjax.text.formats import normalize
from lmjax.text.reading import read_lines
from lmjax.text.records import Losses, Reading
from lmjax.text.rows import Shape, read_rows
from lmjax.text.sources import find_sources

REFERENCE_NAME = "ref.txt"
TENSOR = re.compile(r"tensor\(([^,)]*).*\)")


@dataclass(frozen=True)
class Utterance:
    id: Any
    texts: list[str]
    scores: list[float]  # the recogniser's; higher is better
    reference: str | None


def _clean(text: Any, what: str) -> str:
    if not isinstance(text, str):
        raise UserError(f"{what} is not a text")
    return " ".join(normalize(text).split())


def _score(value: Any) -> float:
    try:
        if not isinstance(value, bool) and math.isfinite(score := float(value)):
            return score
    except (TypeError, ValueError, OverflowError):
        pass
    raise UserError(f"a score is {value!r:.40}, not a finite number")


def from_record(record: Mapping[str, Any], number: int) -> Utterance:
    entries, reference = record.get("hypotheses"), record.get("reference")
    if not (isinstance(entries, list) and entries and all(isinstance(each, Mapping) for each in entries)):
        raise UserError("it needs hypotheses: a list of one or more objects, each with a text and a score")
    texts = [_clean(each.get("text"), "a hypothesis") for each in entries]
    scores = [_score(each.get("score")) for each in entries]
    reference = None if reference is None else _clean(reference, "its reference")
    return Utterance(record.get("id", number), texts, scores, reference)


def _records(path: str, how: Reading) -> Iterator[Utterance]:
    for source in find_sources(path):
        for number, record in read_rows(source, how, Shape(is_json=source.suffix != ".parquet"), _Refusal()):
            try:
                yield from_record(record, number)
            except UserError as error:
                raise UserError(f"{source}, line {number}: {error}.") from None


class _Refusal(Losses):
    """A list that was skipped would change the error rate."""

    def damaged(self, name: object, number: int, fault: str) -> None:
        raise UserError(f"{name}, line {number} {fault.removesuffix(', and was skipped')}. Mend it, or take it out.")


def keyed_lines(path: Path | str, how: Reading) -> dict[str, str]:
    """Kaldi's form: an id, and the rest of its line."""
    found: dict[str, str] = {}
    for line in read_lines(str(path), how._replace(is_plain=True)):
        key, *rest = line.split()
        if key in found:
            raise UserError(f"{path} has two lines for {key}.")
        found[key] = " ".join(rest)
    return found


def _espnet(root: Path, folders: list[Path], how: Reading) -> Iterator[Utterance]:
    lists: dict[str, dict[int, tuple[str, float]]] = {}
    for folder in folders:
        texts, scores = (keyed_lines(folder / name, how) for name in ("text", "score"))
        if odd := sorted(texts.keys() ^ scores.keys()):
            raise UserError(f"{folder}: {odd[0]} is in only one of text and score. One of them may be cut off.")
        for key, text in texts.items():
            try:
                entry = text, _score(found[1] if (found := TENSOR.fullmatch(scores[key])) else scores[key])
            except UserError as error:
                raise UserError(f"{folder / 'score'}, {key}: {error}.") from None
            # ESPnet also merges its jobs' lists, so the same one may be there twice.
            if lists.setdefault(key, {}).setdefault(int(folder.name.removesuffix("best_recog")), entry) != entry:
                raise UserError(f"{root} has different lists for {key}. Name the folder of one decoding.")
    homes = {home for folder in folders for home in folder.parents if home.is_relative_to(root)}
    files = [home / REFERENCE_NAME for home in sorted(homes) if (home / REFERENCE_NAME).is_file()]
    references = {key: text for file in files for key, text in keyed_lines(file, how).items()}
    for key, ranked in sorted(lists.items()):
        texts_and_scores = map(list, zip(*(ranked[rank] for rank in sorted(ranked)), strict=True))
        yield Utterance(key, *texts_and_scores, references.get(key))  # type: ignore[call-arg,arg-type]


def read_lists(path: str, how: Reading) -> list[Utterance]:
    root = expanded(path)
    folders = (
        sorted(each for each in root.rglob("*best_recog") if re.fullmatch(r"\d+best_recog", each.name))
        if root.is_dir()
        else []
    )
    if not (found := list(_espnet(root, folders, how) if folders else _records(path, how))):
        raise UserError(
            f"{path} has no n-best list. Give JSON lines, or a folder with ESPnet's 1best_recog and the rest."
        )
    return found
