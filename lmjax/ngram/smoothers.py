"""Each smoother, as a rule for each order: how much of a count an n-gram keeps, and where the rest goes."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lmjax.ngram.counting import Counts, tally
from lmjax.ngram.trie import Nodes
from lmjax.ngram.tuning import HeldOutCounts

log = logging.getLogger(__name__)

FALLBACK_DISCOUNTS = (0.5, 1.0, 1.5)  # KenLM's
TRUSTED_COUNT = 7  # above this, Good-Turing leaves a count as it is
TUNED = ("add-alpha", "interpolation")
# These predict from the longest context alone: a word that it never had is as likely as any other such.
UNAIDED = ("mle", "add-one", "add-alpha", "good-turing", "deleted")


class Rule(NamedTuple):
    """An n-gram with count c keeps `scale` x (c - `discounts[c]`), over its context's total; the last discount goes on.

    What is left goes to the order below: for all words if the rule interpolates, else for those that were not seen.
    """

    discounts: NDArray[np.float64]
    interpolates: bool
    scale: float = 1.0
    per_type: float = 0.0  # added to the total for each distinct continuation
    unseen: float = -1.0  # unless negative: the count of each word not seen, and the total is of what all words keep


def _discounts(*by_count: float) -> NDArray[np.float64]:
    return np.array([0.0, *by_count])


def counts_of_counts(counts: Nodes, most: int) -> list[int]:
    """How many n-grams have each count from 0 to `most`."""
    return [int(np.count_nonzero(counts == count)) for count in range(most + 1)]


class _Order(NamedTuple):
    order: int
    counts: Nodes
    unseen: int  # n-grams that could continue a context of this order, and do not


@dataclass
class Smoother:
    name: str
    counts: Counts
    held_out: HeldOutCounts | None
    settings: dict[str, Any] = field(default_factory=dict)  # what was estimated or tuned
    fallbacks: list[int] = field(default_factory=list)  # orders

    def __post_init__(self) -> None:
        if self.name == "add-alpha" and self.held_out:
            self.settings["alpha"] = self.held_out.best_alpha()
        elif self.name == "interpolation" and self.held_out:
            self.shares = self.held_out.best_shares()
            left = np.cumprod([1, *(1 - self.shares[::-1])])
            self.settings["lambdas"] = (left * [*self.shares[::-1], 1])[::-1].tolist()

    def adjusted_counts(self, order: int) -> Nodes:
        """Below its highest order, Kneser-Ney counts the distinct words before an n-gram. <s> has none before it."""
        levels = self.counts.levels
        if "kneser-ney" not in self.name or order == len(levels):
            return levels[order - 1].counts
        adjusted, opening = tally(levels[order].suffixes, len(levels[order - 1].words)), self.counts.opening(order)
        adjusted[opening] = levels[order - 1].counts[opening]
        return adjusted

    def rule(self, order: int, counts: Nodes, contexts: int) -> Rule:
        """For the n-grams with these `counts`, which continue so many `contexts`."""
        unseen = max(1, contexts * self.counts.vocab_size - int(np.count_nonzero(counts))) if contexts else 1
        rule = SMOOTHERS[self.name](self, _Order(order, counts, unseen))
        if len(rule.discounts) > 1 and not self.name.startswith("add"):
            self.settings.setdefault("discounts", {})[str(order)] = rule.discounts[1:].tolist()
        return rule

    def report(self) -> None:
        if self.fallbacks:
            note = "%s: too few rare n-grams of order %s to estimate discounts from, so fixed ones are used there."
            log.warning(note, self.name, ", ".join(map(str, self.fallbacks)))

    def _fall_back(self, level: _Order, *discounts: float) -> NDArray[np.float64]:
        self.fallbacks += [level.order] if len(level.counts) else []
        return _discounts(*discounts)

    def one_discount(self, level: _Order) -> NDArray[np.float64]:
        _, once, twice = counts_of_counts(level.counts, 2)
        return _discounts(once / (once + 2 * twice)) if once and twice else self._fall_back(level, 0.5)

    def modified_discounts(self, level: _Order) -> NDArray[np.float64]:
        """Chen and Goodman (1998), equation 26."""
        n = counts_of_counts(level.counts, 4)
        if all(n[1:4]):
            discounts = [k - (k + 1) * n[1] / (n[1] + 2 * n[2]) * n[k + 1] / n[k] for k in (1, 2, 3)]
            if min(discounts) > 0:
                return _discounts(*discounts)
        return self._fall_back(level, *FALLBACK_DISCOUNTS)

    def katz_discounts(self, level: _Order) -> NDArray[np.float64]:
        """Good-Turing, scaled so that the counts up to a limit, the highest that works, pay for all that is unseen."""
        n = counts_of_counts(level.counts, TRUSTED_COUNT + 1)
        for limit in range(TRUSTED_COUNT, 1, -1):
            if all(n[1 : limit + 2]) and (common := (limit + 1) * n[limit + 1] / n[1]) < 1:
                kept = [((r + 1) * n[r + 1] / n[r] - r * common) / (1 - common) for r in range(1, limit + 1)]
                if all(0 < each < r for r, each in enumerate(kept, start=1)):
                    return _discounts(*(r - each for r, each in enumerate(kept, start=1)), 0.0)
        return self._fall_back(level, 0.5)

    def _with_estimates(self, level: _Order, estimates: list[float]) -> Rule:
        """From estimates of the counts 0, 1, 2 and so on, as far as they rise. Higher counts lose what the last did."""
        usable = 1
        while usable < len(estimates) and 0 < estimates[usable - 1] < estimates[usable]:
            usable += 1
        if usable == 1:
            unseen = min(0.25, 0.5 * max(1, len(level.counts)) / level.unseen)
            return Rule(self._fall_back(level, 0.5), False, unseen=unseen)
        return Rule(_discounts(*(r - estimates[r] for r in range(1, usable))), False, unseen=estimates[0])

    def good_turing(self, level: _Order) -> Rule:
        n = [level.unseen, *counts_of_counts(level.counts, TRUSTED_COUNT + 1)[1:]]
        estimates = [(r + 1) * n[r + 1] / max(1, n[r]) for r in range(TRUSTED_COUNT + 1)]
        return self._with_estimates(level, estimates)

    def deleted_estimation(self, level: _Order) -> Rule:
        """What n-grams with a count in one half of the text have, on average, in the other."""
        order, counts, unseen = level
        early = self.counts.levels[order - 1].early
        early = (early if order == len(self.counts.levels) else early[self.counts.opening(order)])[counts > 0]
        late = counts[counts > 0] - early
        own, other = np.minimum(np.append(early, late), TRUSTED_COUNT + 1), np.append(late, early)
        kinds, totals = (np.bincount(own, weights, TRUSTED_COUNT + 2)[:-1] * 1.0 for weights in (None, other))
        kinds[0] += 2 * unseen
        return self._with_estimates(level, (totals / np.maximum(1, kinds)).tolist())


def _added(alpha: float) -> Rule:
    return Rule(_discounts(-alpha), False, unseen=alpha)


SMOOTHERS: dict[str, Callable[[Smoother, _Order], Rule]] = {
    "kneser-ney": lambda smoother, level: Rule(smoother.modified_discounts(level), True),
    "original-kneser-ney": lambda smoother, level: Rule(smoother.one_discount(level), True),
    "witten-bell": lambda *_: Rule(_discounts(), True, per_type=1.0),
    "katz": lambda smoother, level: Rule(smoother.katz_discounts(level), False),
    "interpolation": lambda smoother, level: Rule(_discounts(), True, float(smoother.shares[level.order - 1])),
    "deleted": Smoother.deleted_estimation,
    "good-turing": Smoother.good_turing,
    "add-alpha": lambda smoother, _: _added(smoother.settings.get("alpha", 1.0)),
    "add-one": lambda *_: _added(1.0),
    "mle": lambda *_: Rule(_discounts(), False, unseen=0.0),
}
