"""From prompts to text, for any stepper."""

import codecs
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from lmjax.data.boundaries import Boundaries
from lmjax.decoding.beams import Rules, beam_search
from lmjax.decoding.filters import Filters
from lmjax.decoding.prompts import NO_STOP
from lmjax.decoding.sampling import MAX_BURST, sample
from lmjax.interface import Generation, Stepper, Tokens
from lmjax.parallel import hosts
from lmjax.parallel.devices import on_cpu
from lmjax.text.tokenizers import Tokenizer

MAX_ROWS = 32  # decoded together on one shard; bounds the cache's memory however many prompts there are
CPU_ANSWER_ROWS = 12  # enough to keep it busy; more would wait for the longest answer
STREAM_BURST = 4


@dataclass(frozen=True)
class Decoder:
    stepper: Stepper
    tokenizer: Tokenizer
    boundaries: Boundaries
    shards: int = 1  # the rows of a batch are divided among this many
    encode_each: Callable[[Sequence[str]], Sequence[Tokens]] | None = None  # in place of the tokenizer's

    def sample(
        self,
        prompts: Sequence[str],
        filters: Filters,
        new_tokens: int,
        seed: int | None,
        on_text: Callable[[str], object] | None = None,
    ) -> Iterator[Generation]:
        """`on_text` hears the first prompt's continuation as it is made."""
        seeds = np.random.SeedSequence(hosts.gathered(np.random.SeedSequence(seed).entropy)[0])
        for group, encoded in self._batches(prompts, MAX_ROWS):
            randoms = [np.random.default_rng(each) for each in seeds.spawn(len(encoded))]
            texts = [self._continuation(*pair) for pair in zip(group, encoded, strict=False)]
            burst = STREAM_BURST if on_text else MAX_BURST
            said = slice(0) if self.boundaries.is_source else slice(self.boundaries.starts_prompts, None)
            for made in sample(self.stepper, encoded, randoms, filters, new_tokens, self._stop, burst, said):
                pieces = [text.add(*row) for text, row in zip(texts, made, strict=False)]
                if on_text:
                    on_text(pieces[0])
            if on_text:
                on_text(texts[0].flush())
            yield from (text.finish() for text in texts)

    def search(
        self, prompts: Sequence[str], beams: int, length_penalty: float, stops_early: bool, new_tokens: int, n_best: int
    ) -> Iterator[Generation]:
        rules = Rules(new_tokens, self._stop, float(length_penalty), stops_early)
        found: dict[str, list[Generation]] = {}
        rows = CPU_ANSWER_ROWS if self.boundaries.is_source and on_cpu() else MAX_ROWS
        # Prompts of one length need the same room, and their answers end at about the same step.
        for group, encoded in self._batches(sorted(prompts, key=len), max(1, rows // beams)):
            for prompt, ids, ranked in zip(
                group, encoded, beam_search(self.stepper, encoded, beams, rules), strict=False
            ):
                found[prompt] = []
                for tokens, log_prob in ranked[:n_best]:
                    text = self._continuation(prompt, ids)
                    text.add(tokens, log_prob)
                    found[prompt].append(text.finish())
        return (each for prompt in prompts for each in found[prompt])

    def _batches(self, prompts: Sequence[str], rows_a_shard: int) -> Iterator[tuple[Sequence[str], list[Tokens]]]:
        """Groups of prompts, and their tokens. The last is repeated until a group of several divides evenly."""
        size = rows_a_shard * self.shards
        for first in range(0, len(prompts), size):
            group = prompts[first : first + size]
            spare = -len(group) % self.shards if len(group) > 1 else 0
            yield group, self._encode([*group, *[group[-1]] * spare])

    @property
    def _stop(self) -> int:
        return NO_STOP if self.boundaries.stop is None else self.boundaries.stop

    def _encode(self, prompts: Sequence[str]) -> list[Tokens]:
        return list(map(self.boundaries.prompt, (self.encode_each or self.tokenizer.encode_each)(prompts)))

    def _continuation(self, prompt: str, ids: Tokens) -> "_Continuation":
        is_fresh = prompt[-1:].isspace() or self.boundaries.is_source
        return _Continuation(self.tokenizer, prompt, None if is_fresh else int(ids[-1]))


class _Continuation:
    """Text that grows by a few tokens at a time. A character split over several tokens waits until it is whole."""

    def __init__(self, tokenizer: Tokenizer, prompt: str, last: int | None) -> None:
        self._tokenizer, self._prompt, self._last = tokenizer, prompt, last
        self._utf8 = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._pieces: list[str] = []
        self._log_prob, self._count = 0.0, 0

    def add(self, tokens: Tokens, log_prob: float) -> str:
        self._pieces.append(self._utf8.decode(self._tokenizer.spell(tokens, after=self._last)))
        self._last = int(tokens[-1]) if len(tokens) else self._last
        self._log_prob += float(log_prob)
        self._count += len(tokens)
        return self._pieces[-1]

    def flush(self) -> str:
        self._pieces.append(self._utf8.decode(b"", final=True))
        return self._pieces[-1]

    def finish(self) -> Generation:
        self.flush()
        return Generation(self._prompt, "".join(self._pieces), self._log_prob, self._count)
