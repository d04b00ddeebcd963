"""What a token, or a few neighbours, might have been."""

import functools
import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

from lmjax.apps.channel import Channel, is_spacing

WORD = re.compile(r"[^\W\d_]+")
# Words or numbers with the usual marks between and around them.
TIDY = re.compile(
    r"""[(\["'“‘_*#]*(?:(?:[^\W\d_]+|[$£€]?\d+(?:st|nd|rd|th|s|%)?)(?:(?:[-'’/.,]|[.,;:]?[-–—]["“]?)(?=\w)|(?!\w)))*[.,;:!?)\]"'”’—_*-]*"""
)
CAMEL_CASE = re.compile("(?:[A-Z][a-z]+){2,}")
# Spacing that is meant, as before a decimal point, and marks that are markup.
KEPT = re.compile(r"(?<!\S)[.,]\d|(?<!\S)[_*#]+(?=\w)|(?<=\w)_+(?!\w)")

MOST = 5  # proposals that the model judges
LONGEST_TOKEN = 40
KNOWN_REACH, STRANGE_REACH, SECOND_REACH = 7.5, 24.0, 9.0  # nats of the channel
LIKELY, BEHIND = 4.0, 10.0  # nats; context seldom makes up more than the second
RAREST = 1e-6  # a word's share of a text
NEIGHBOURS = 24
DIGIT_SHAPES = str.maketrans("lIiOo", "11100")
STRANGE_WORD, STRANGE_FORM, FOREIGN_WORD = 5.0, 4.0, 2.0  # nats


class Proposal(NamedTuple):
    text: str
    nats: float  # for it and against the text as it stands, apart from the model's opinion


def _spares_figures(text: str, proposed: str, new_words: Collection[str]) -> bool:
    """Context cannot tell a digit. One may only become part of a long word, or a letter part of a long number."""
    if re.findall(r"\d+", text) == re.findall(r"\d+", proposed):
        return True
    is_number = bool(re.fullmatch(r"\W*\d{3,}\W*", proposed)) and text.translate(DIGIT_SHAPES) == proposed
    return is_number or (not re.search(r"\d", proposed) and any(len(each) > 3 for each in new_words))


class Proposer:
    def __init__(
        self, channel: Channel, own_words: Iterable[str], model_words: Iterable[str], mends_spacing: bool
    ) -> None:
        """`own_words` are from the true pages and the lexicon."""
        self._channel, self._mends_spacing = channel, mends_spacing
        self._own = Counter(word.lower() for word in own_words)
        # A vocabulary comes commonest first, so Zipf's law gives its words' shares.
        ranked = list(dict.fromkeys(word.lower() for word in model_words if WORD.fullmatch(word)))
        self._shares = Counter({word: 0.1 / rank for rank, word in enumerate(ranked, start=10)})
        self._shares.update({word: count / total for total in [self._own.total()] for word, count in self._own.items()})
        self._known = self._shares.keys()
        self._by_length: dict[int, list[str]] = {}
        for word in sorted(self._known, key=lambda word: (-self._shares[word], word)):
            self._by_length.setdefault(len(word), []).append(word)
        self.propose = functools.lru_cache(2**17)(self._propose)

    def knows(self, word: str) -> bool:
        return word.lower() in self._known

    def _word_strangeness(self, word: str) -> float:
        is_cased = word in (word.lower(), word.upper(), word.title()) or CAMEL_CASE.fullmatch(word)
        foreign = FOREIGN_WORD * (bool(self._own) and word.lower() not in self._own)
        return (foreign if self.knows(word) else STRANGE_WORD) + STRANGE_FORM * (not is_cased)

    def strangeness(self, text: str) -> float:
        untidy = sum(not TIDY.fullmatch(token) or token[0] in ",;:!?" for token in text.split(" "))
        return sum(map(self._word_strangeness, WORD.findall(text))) + STRANGE_FORM * untidy

    def _commonness(self, text: str) -> float:
        return sum(math.log(self._shares[word.lower()] + RAREST) for word in WORD.findall(text))

    def _is_worth_asking(self, text: str, proposed: str, cost: float, gain: float) -> bool:
        """Asking the model is the slow part, and its answer is noisy, so hopeless proposals are not put to it."""
        if KEPT.findall(text) != KEPT.findall(proposed):
            return False
        if is_spacing(proposed, text):
            return self._mends_spacing and gain >= 0 and cost <= KNOWN_REACH * max(1, text.count(" "))
        if " " in proposed and proposed.replace(" ", "") != text:  # any word can be mended into two short ones
            return False
        new_words = set(WORD.findall(proposed)) - set(WORD.findall(text))
        is_habit = cost < LIKELY and " " not in text  # as only learned confusions are
        if not is_habit and not (all(map(self.knows, new_words)) and _spares_figures(text, proposed, new_words)):
            return False
        if gain > 0 or (gain == 0 and cost < LIKELY and self.strangeness(text) >= STRANGE_FORM):
            return True
        return gain >= -FOREIGN_WORD and self._commonness(proposed) - self._commonness(text) - cost > -LIKELY

    def _near(self, stem: str) -> Iterator[str]:
        """Known words a few edits away, in the stem's likely case."""
        edits = min(4, 1 + len(stem) // 3)
        pool = [word for length in range(len(stem) - edits, len(stem) + 2) for word in self._by_length.get(length, ())]
        for word, _, _ in process.extract(
            stem.lower(), pool, scorer=Levenshtein.distance, score_cutoff=edits, limit=NEIGHBOURS
        ):
            is_upper = sum(map(str.isupper, stem)) > max(1, len(stem) / 2)
            yield from [word.upper()] if is_upper else [word] if stem[0].islower() else [word.capitalize(), word]

    def _respelled(self, token: str) -> Iterator[str]:
        """With a strange word, or the whole but for its outer marks, replaced by a known one."""
        outer = re.fullmatch(r"""[(\["'“‘]*(.*?)([.,;:!?)\]"'”’-]*)""", token)
        assert outer
        spans = {(outer.start(1), end) for end in range(outer.end(1), min(len(token), outer.end(1) + 2) + 1)}
        spans |= {
            each.span() for each in re.finditer(r"[^-]+", token[: outer.end(1)]) if each.start() >= outer.start(1)
        }
        for start, end in sorted(spans):
            if end - start > 1 and not (self.knows(token[start:end]) or token[start:end].isdecimal()):
                yield from (token[:start] + word + token[end:] for word in self._near(token[start:end]))

    def _propose(self, text: str) -> list[Proposal]:
        """`text` is one token; or several, which must then be joined."""
        if len(text) > LONGEST_TOKEN or "://" in text or "@" in text:
            return []
        own, is_pair = self.strangeness(text), " " in text
        is_strange = own >= STRANGE_FORM
        reach = STRANGE_REACH if is_strange else KNOWN_REACH
        if is_pair:
            costs = {text.replace(" ", ""): self._channel.cost(text.replace(" ", ""), text)}
            reach = (SECOND_REACH if is_strange else KNOWN_REACH) * text.count(" ")
        else:
            costs = {}
            for cost, undone in sorted(self._channel.undone(text, reach), reverse=True):
                costs[undone] = cost
            for cost, undone in sorted((cost, undone) for undone, cost in costs.items())[:12] if is_strange else ():
                for more, twice in self._channel.undone(undone, SECOND_REACH - 2):
                    costs[twice] = min(cost + more, costs.get(twice, cost + more))
            for each in self._respelled(text) if is_strange else ():
                costs[each] = min(self._channel.cost(each, text), costs.get(each, reach + 1))
        found = []
        for each, cost in costs.items():
            if cost <= reach and each != text and each and each == " ".join(each.split()):
                gain = own - self.strangeness(each)
                found += [Proposal(each, gain - cost)] * self._is_worth_asking(text, each, cost, gain)
        least = max((each.nats for each in found), default=0) - BEHIND
        found = [each for each in found if each.nats > max(least, -BEHIND)]
        return sorted(found, key=lambda each: (-each.nats, each.text))[:MOST]
