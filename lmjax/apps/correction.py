"""Noisy-channel correction of OCR: the channel and the lexicon propose, and a language model chooses in context."""

from __future__ import annotations

import functools
import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from rapidfuzz.distance import Levenshtein

from lmjax.apps.judge import floored, unknown_word_nats
from lmjax.apps.proposals import WORD, Proposal, Proposer

if TYPE_CHECKING:
    from lmjax.api.model import Model

WORDS_BEFORE, WORDS_AFTER = 8, 2
ANCHOR = 24  # contexts start at every so many tokens, so that neighbouring sites share theirs
ROUNDS = 2
LARGE_MODEL, SMALL_MODEL_TRUST = 50_000_000, 0.6
NEARBY, KNOWN_SHARE = 12, 0.5  # tokens on each side, and the least share of their words that must be known
MOST_JOINED = 5  # tokens
SITES_AT_ONCE = 4096


class Flow:
    """A page as running text: one space for any whitespace, and words whole that a line's end has broken."""

    def __init__(self, page: str, proposer: Proposer | None = None) -> None:
        hidden: set[int] = set()
        for found in re.finditer(r"(?<=\S)-[ \t]*\n[ \t]*(?=([^\W\d_]+))", page):
            first = re.search(r"[^\W\d_]*$", page[max(0, found.start() - 40) : found.start()])[0]  # type: ignore[index]
            knows = proposer.knows if proposer else lambda _: False
            is_compound = not first or (knows(first) and knows(found[1]) and not knows(first + found[1]))
            hidden.update(range(found.start() + is_compound, found.end()))
        self.page = page
        self.places = [each.start() for each in re.finditer(r"\S|\s+", page) if each.start() not in hidden]
        self.text = "".join(" " if page[each].isspace() else page[each] for each in self.places)
        self.tokens = [each.span() for each in re.finditer(r"\S+", self.text)]

    def is_plain_space(self, at: int) -> bool:
        """Not a line's end, a tab or a column's gap, which are layout."""
        return self.page[self.places[at]] == " " and self.places[at + 1] == self.places[at] + 1

    def joinable(self, first: int) -> Iterator[int]:
        """The last tokens that this one may be joined up to: itself, the next, and those after lone marks."""
        for last in range(first, min(first + MOST_JOINED, len(self.tokens))):
            yield last
            start, end = self.tokens[last]
            if (
                end + 1 >= len(self.text)
                or not self.is_plain_space(end)
                or (last > first and re.search(r"\w", self.text[start:end]))
            ):
                return

    def edited(self, changes: Sequence[tuple[int, int, str]]) -> tuple[str, list[tuple[int, int]]]:
        """The page with these spans of the running text replaced, and where they are in it then."""
        cells, touched = list(self.page), []
        for start, end, text in changes:
            for edit in reversed(list(Levenshtein.editops(self.text[start:end], text))):
                is_last = start + edit.src_pos == end
                place, new = self.places[start + edit.src_pos - is_last], text[edit.dest_pos : edit.dest_pos + 1]
                if edit.tag != "insert":
                    cells[place] = new * (edit.tag == "replace") + cells[place][1:]
                else:
                    cells[place] = cells[place][:1] + new + cells[place][1:] if is_last else new + cells[place]
            touched.append((self.places[start], self.places[end - 1] + 1))
        offsets = [0]
        for cell in cells:
            offsets.append(offsets[-1] + len(cell))
        return "".join(cells), [(offsets[start], offsets[end]) for start, end in touched]


class Site(NamedTuple):
    page: int
    start: int
    end: int
    before: str
    texts: list[str]  # as it stands and then as proposed, each with what follows it
    proposals: list[Proposal]


@dataclass(frozen=True)
class Corrector:
    model: Model
    proposer: Proposer

    @functools.cached_property
    def _trust(self) -> float:
        """A small model is surer of what it has seen than it should be."""
        return 1.0 if self.model.parameters > LARGE_MODEL and not self.model.scorer.by_line else SMALL_MODEL_TRUST

    def _is_foreign(self, flow: Flow) -> list[bool]:
        """Of each token: whether most words around it are unknown, as in another language, or with no lexicon."""
        words = [[w for w in WORD.findall(flow.text[start:end]) if len(w) > 2] for start, end in flow.tokens]
        sums = np.cumsum([(0, 0), *((sum(map(self.proposer.knows, each)), len(each)) for each in words)], 0)
        places = np.arange(len(words))
        known, count = (sums[np.minimum(places + NEARBY + 1, len(words))] - sums[np.maximum(places - NEARBY, 0)]).T
        return list((count >= NEARBY / 2) & (known < KNOWN_SHARE * count))

    def _sites(self, number: int, flow: Flow, near: set[int] | None) -> Iterator[Site]:
        """`near` limits them to those that touch these places of the page."""
        text, tokens = flow.text, flow.tokens
        is_foreign = self._is_foreign(flow)
        for index, (start, _) in enumerate(tokens):
            for last in () if is_foreign[index] else flow.joinable(index):
                end = tokens[last][1]
                if near is not None and near.isdisjoint(range(flow.places[start], flow.places[end - 1] + 1)):
                    continue
                if proposals := self.proposer.propose(text[start:end]):
                    before = text[tokens[max(0, index - WORDS_BEFORE) // ANCHOR * ANCHOR][0] : start][-400:]
                    after = text[end : tokens[min(last + WORDS_AFTER, len(tokens) - 1)][1]][:80]
                    texts = [each + after for each in (text[start:end], *(one.text for one in proposals))]
                    yield Site(number, start, end, before, texts, proposals)

    def gains(self, sites: Sequence[Site]) -> Iterator[list[float]]:
        """The model's, for each proposal over the text as it stands."""
        for first in range(0, len(sites), SITES_AT_ONCE):
            group = sites[first : first + SITES_AT_ONCE]
            pairs = [(site.before, text) for site in group for text in site.texts]
            unknown = unknown_word_nats(self.model, [text for _, text in pairs])
            nats = iter(floored(self.model.score_continuations(pairs, slides=True)) - unknown)
            for site in group:
                own = next(nats)
                yield [next(nats) - own for _ in site.proposals]

    def correct(self, pages: Sequence[str]) -> list[str]:
        """A second round looks again where the first made a change, as a token may need both a mending and a join."""
        pages = list(pages)
        near: list[set[int] | None] = [None] * len(pages)
        foreign = [each for page in pages for each in self._is_foreign(Flow(page, self.proposer))]
        if any(foreign):
            note = "%d of %d words are left alone, as most around them are unknown. See --lexicon."
            logging.getLogger(__name__).warning(note, sum(foreign), len(foreign))
        for _ in range(ROUNDS):
            flows = [Flow(page, self.proposer) for page in pages]
            sites = [site for number, flow in enumerate(flows) for site in self._sites(number, flow, near[number])]
            wins = []
            for site, gains in zip(sites, self.gains(sites), strict=True):
                nats, text = max(
                    (self._trust * gain + each.nats, each.text)
                    for gain, each in zip(gains, site.proposals, strict=True)
                )
                wins += [(nats, site, text)] * bool(nats > 0)
            changes: list[list[tuple[int, int, str]]] = [[] for _ in pages]
            taken: list[set[int]] = [set() for _ in pages]
            for _, site, text in sorted(wins, key=lambda win: -win[0]):
                if taken[site.page].isdisjoint(span := range(site.start, site.end)):
                    taken[site.page].update(span)
                    changes[site.page].append((site.start, site.end, text))
            for number, flow in enumerate(flows):
                pages[number], spans = flow.edited(changes[number])
                near[number] = {place for span in spans for place in range(*span)}
        return pages
