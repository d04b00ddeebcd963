"""Analogies and word similarity, by gensim's rules: case is ignored, and a word means its commonest form."""

import csv
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lmjax.interface import UserError

SCORES_AT_ONCE = 2**24
SYNTACTIC_PREFIX = "gram"


@dataclass(frozen=True)
class Section:
    name: str
    questions: int
    covered: int  # whose four words all have vectors
    correct: int
    accuracy: float | None  # of those covered


@dataclass(frozen=True)
class Similarity:
    name: str
    pairs: int
    covered: int
    spearman: float
    pearson: float


def first_rows(words: Sequence[str]) -> dict[str, int]:
    return {word.casefold(): row for row, word in reversed(list(enumerate(words)))}


def _questions(lines: Sequence[str], name: str) -> dict[str, list[list[str]]]:
    sections: dict[str, list[list[str]]] = {}
    section = "other"
    for line in map(str.strip, lines):
        if line.startswith(":"):
            section = line[1:].strip()
        elif not line.startswith("#"):
            if len(words := line.casefold().split()) != 4:
                raise UserError(f"{name}: expected four words or a line such as ': section', not {line!r:.80}.")
            sections.setdefault(section, []).append(words)
    if not sections:
        raise UserError(f"{name} has no questions.")
    return sections


def _section(name: str, questions: int, covered: int, correct: int) -> Section:
    return Section(name, questions, covered, correct, correct / covered if covered else None)


def analogies(words: Sequence[str], unit: NDArray[np.float32], lines: Sequence[str], name: str) -> list[Section]:
    """a is to b as c is to the word nearest b - a + c, other than those three. The totals come last."""
    rows, found = first_rows(words), []
    forms = np.array([rows[word.casefold()] for word in words])
    for section, questions in _questions(lines, name).items():
        asked = np.array([[rows[w] for w in each] for each in questions if rows.keys() >= set(each)], int).reshape(
            -1, 4
        )
        correct = 0
        for part in np.array_split(asked, 1 + len(asked) * len(words) // SCORES_AT_ONCE):
            scores = (unit[part[:, 1]] - unit[part[:, 0]] + unit[part[:, 2]]) @ unit.T
            np.put_along_axis(scores, part[:, :3], -np.inf, 1)
            for question, own in zip(part.tolist(), scores, strict=True):
                while forms[best := own.argmax()] in question[:3] and own[best] > -np.inf:
                    own[best] = -np.inf
                correct += int(forms[best] == question[3])
        found.append(_section(section, len(questions), len(asked), correct))
    groups = {"semantic": [each for each in found if not each.name.startswith(SYNTACTIC_PREFIX)]}
    groups["syntactic"] = [each for each in found if each.name.startswith(SYNTACTIC_PREFIX)]
    groups = (groups if all(groups.values()) else {}) | {"total": found}
    sums = {key: np.sum([(e.questions, e.covered, e.correct) for e in own], 0).tolist() for key, own in groups.items()}
    return found + [_section(key, *each) for key, each in sums.items()]


def _rated_pairs(lines: Sequence[str], name: str) -> list[tuple[str, str, float]]:
    """The score is the third column or, under the header of SimLex-999's own file, the one named after it."""
    lines = [line for line in lines if not line.startswith("#") and line.strip(",;\t ")]
    delimiter = next((each for each in "\t;," if lines and each in lines[-1]), " ")
    quoting: Any = csv.QUOTE_MINIMAL if delimiter in ",;" else csv.QUOTE_NONE
    pairs, column = [], 2
    for number, row in enumerate(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, quoting=quoting)):
        try:
            if not (np.isfinite(score := float(row[column].replace(",", "."))) and row[0].strip() and row[1].strip()):
                raise ValueError
            pairs.append((row[0].strip().casefold(), row[1].strip().casefold(), score))
        except (ValueError, IndexError):
            # Above the first pair are titles and a header.
            if pairs or number == len(lines) - 1 or (row[column:] and row[column][:1].isdigit()):
                raise UserError(f"{name}: expected two words and a score, not {lines[number]!r:.80}.") from None
            column = row.index("SimLex999") if "SimLex999" in row else column
    return pairs


def similarity(rows: Mapping[str, int], unit: NDArray[np.float32], lines: Sequence[str], name: str) -> Similarity:
    from scipy import stats

    pairs = _rated_pairs(lines, name)
    scored = [(unit[rows[a]] @ unit[rows[b]], score) for a, b, score in pairs if a in rows and b in rows]
    if len(scored) < 3:
        raise UserError(f"Only {len(scored)} of the {len(pairs)} pairs of {name} have vectors for both words.")
    ours, theirs = np.transpose(scored)
    if not (np.ptp(ours) and np.ptp(theirs)):
        raise UserError(f"The ratings of {name}, or the cosines, are all the same, so they have no correlation.")
    return Similarity(
        name, len(pairs), len(scored), *(float(f(ours, theirs)[0]) for f in (stats.spearmanr, stats.pearsonr))
    )
