"""What OCR makes of true text: the cost, in nats, of each way of misreading a few characters."""

import functools
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from rapidfuzz.distance import Levenshtein

Confusion = tuple[str, str]  # true, and as read

LONGEST = 4  # characters on one side of a confusion
UNSEEN = 11.0  # nats, for each character of any other
PRIOR_COUNT = 200  # the usual confusions count as if each true side had been seen this often

# Shapes that look alike in print, with how often the first is read as the second.
_ALIKE = {
    0.004: """m:rn m:in m:ni rn:m in:m h:li h:b h:ii b:h n:u u:n n:ii u:ii e:c c:e
        l:1 l:I I:l I:1 1:l 1:I 0:O O:0 o:0 d:cl w:vv""",
    0.001: """i:l l:i l:t t:l f:t t:f a:o o:a e:o o:e y:v v:y S:5 5:S B:8 8:B s:f
        ri:n n:ri U:LI ll:U ll:H fi:ti ,:. .:, g:q""",
}
USUAL: dict[Confusion, float] = {
    (true, read): rate for rate, pairs in _ALIKE.items() for true, read in (each.split(":") for each in pairs.split())
}
USUAL |= {(mark, f" {mark}"): 0.02 for mark in ",.;:!?)"} | {("(", "( "): 0.02, (" ", ""): 0.001, ("", " "): 0.0003}


def is_spacing(true: str, read: str) -> bool:
    """Whether the two differ only in spaces next to punctuation."""
    return len({re.sub(r" ?([^\w ]) ?", r"\1", each) for each in (true, read)}) == 1


def differences(true: str, read: str) -> Iterator[Confusion]:
    """Runs of edits. A space that comes or goes beside punctuation takes that mark with it."""
    end = read_end = 0
    for block in Levenshtein.opcodes(true, read).as_matching_blocks():
        first, second = true[end : block.a], read[read_end : block.b]
        if first + second == " ":
            before, after = true[end - 1 : end] if end else "", true[block.a : block.a + 1]
            if re.fullmatch(r"[^\w\s]", after):
                first, second = first + after, second + after
            elif re.fullmatch(r"[^\w\s]", before):
                first, second = before + first, before + second
        if first != second:
            yield first, second
        end, read_end = block.a + block.size, block.b + block.size


class Channel:
    def __init__(self, pages: Iterable[tuple[str, str]] = ()) -> None:
        """Each page is its true text and its OCR, with their whitespace collapsed."""
        pages = list(pages)
        counts = Counter(each for page in pages for each in differences(*page) if max(map(len, each)) <= LONGEST)
        truth = " ".join(true for true, _ in pages)
        chances = functools.cache(lambda true: truth.count(true) + PRIOR_COUNT)
        self.costs = {
            each: -math.log(min(1, (max(0, counts[each] - 0.5) + PRIOR_COUNT * USUAL.get(each, 0)) / chances(each[0])))
            for each in dict.fromkeys([*counts, *USUAL])
        }
        # A model of English at large does not know that in this book, say, a space before a semicolon is never meant.
        for (true, read), count in counts.items():
            self.costs[true, read] -= max(0, math.log(count / (truth.count(read) + 1)))
        self._by_reading: dict[str, list[tuple[float, str]]] = {}
        for (true, read), cost in self.costs.items():
            self._by_reading.setdefault(read, []).append((cost, true))
        self._confusion_cost = functools.lru_cache(2**16)(self._cheapest)

    def _cheapest(self, true: str, read: str) -> float:
        """As one confusion, or as several in a row."""
        if true == read:
            return 0.0
        whole = min(self.costs.get((true, read), math.inf), UNSEEN * max(len(true), len(read)))
        if max(len(true), len(read)) > 2 * LONGEST:
            return whole
        cuts = [(a, b) for a in range(len(true) + 1) for b in range(len(read) + 1)][1:-1]
        halves = (self._confusion_cost(true[:a], read[:b]) + self._confusion_cost(true[a:], read[b:]) for a, b in cuts)
        return min([whole, *halves])

    def cost(self, true: str, read: str) -> float:
        return sum(self._confusion_cost(*each) for each in differences(true, read))

    def undone(self, read: str, most: float) -> Iterator[tuple[float, str]]:
        """What one confusion that costs no more than `most` could have been made from."""
        for start in range(len(read) + 1):
            for end in range(start, min(len(read), start + LONGEST) + 1):
                for cost, true in self._by_reading.get(read[start:end], ()):
                    if cost <= most:
                        yield cost, read[:start] + true + read[end:]
