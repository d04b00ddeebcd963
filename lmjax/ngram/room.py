"""Whether a corpus fits in memory, asked before the memory is taken."""

import os
import resource
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lmjax.interface import UserError
from lmjax.ngram.trie import MAX_NODES

MAX_TOKENS = 2**32 - 2
BYTES_A_TOKEN = 12
BYTES_AN_NGRAM = 36
# Distinct n-grams a token, by order: less than prose of any size that fits a machine has.
FEWEST_WORD_NGRAMS = (0.0, 0.02, 0.1, 0.2, 0.3)
ADVICE = (
    "A lower --order helps most, then less text. --min-count and --vocab-size help a little; --prune only makes the "
    "finished model smaller."
)


def free_memory() -> float:
    limits = [float(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))]
    with suppress(OSError, IndexError):
        limits.append(1024 * int(Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0]))
    for container_limit in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", container_limit).read_text()))
    return min(limit for limit in [*limits, resource.getrlimit(resource.RLIMIT_AS)[0]] if limit > 0)


class Room:
    def __init__(self, order: int) -> None:
        self._order, self._free = order, free_memory()
        self._tokens = self._ngrams = 0.0

    def _require(self, ngrams: float) -> None:
        needed = BYTES_A_TOKEN * self._tokens + BYTES_AN_NGRAM * ngrams
        if needed > self._free:
            raise UserError(
                f"A {self._order}-gram model of about {self._tokens:,.0f} tokens needs {needed / 1e9:.1f} GB of memory "
                f"or more, and {self._free / 1e9:.1f} GB is free. {ADVICE}"
            )
        if self._tokens > MAX_TOKENS or ngrams > MAX_NODES:
            raise UserError(f"This is more than {MAX_NODES:,} tokens or n-grams, the most a model can have. {ADVICE}")

    def for_text(self, tokens: float, are_words: bool) -> None:
        self._tokens = tokens
        shares = [FEWEST_WORD_NGRAMS[min(index, 4)] for index in range(min(self._order, 8))]
        self._require(tokens * sum(shares) * are_words)

    def for_order(self, order: int, size: int) -> None:
        """The next few orders will be about as large, or larger."""
        self._require(self._ngrams + size * (1 + 0.8 * min(3, self._order - order)))
        self._ngrams += size


@contextmanager
def explained_memory() -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise UserError(f"Out of memory. {ADVICE}") from error
