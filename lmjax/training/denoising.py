"""BERT's and T5's objectives: masked words with next sentences, corrupted spans, and pairs of texts."""

from __future__ import annotations

import abc
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float
from numpy.typing import NDArray

from lmjax.config.schema import MASKED_SHARE, SPAN_TOKENS, ModelConfig
from lmjax.data.batches import Batch
from lmjax.interface import Tokens, UserError
from lmjax.models import bert, t5
from lmjax.models.block import Stream
from lmjax.models.head import Head
from lmjax.text.marks import Marks
from lmjax.training.objectives import Objective, Random, Tally, steering

SHORTEST_ROW = 12
SHORT_SHARE = 0.1  # of BERT's rows, so that short texts are not new to it
TO_MASK, TO_OTHER = 0.8, 0.1  # of the chosen tokens; the rest stay as they are


def _padded(rows: list[Any], width: int, fill: float = 0, kind: Any = np.int32) -> NDArray[Any]:
    table = np.full((len(rows), width, *np.shape(rows[0])[1:]), fill, kind)
    for place, row in zip(table, rows, strict=True):
        place[: len(row)] = row
    return table


class Denoising(Objective):
    """Held-out text is hidden outright, and only its own tokens are scored, so that no part of the loss is easy."""

    def __init__(self, config: ModelConfig, is_held_out: bool = False) -> None:
        super().__init__(config)
        self.marks: Marks = config.marks
        self.is_held_out = is_held_out

    @abc.abstractmethod
    def outputs(self, params: Any, batch: Batch, seeds: Array | None) -> tuple[Stream, Head, Array | None]:
        """The states that predict the targets, their head, and each row's next-sentence logits if there are any."""

    def loss(self, params: Any, carry: Any, batch: Batch, seeds: Array) -> tuple[Tally, Any]:
        hidden, head, pair_logits = self.outputs(params, batch, seeds)
        total = head.summed_loss(hidden, batch.targets, batch.weights)
        if pair_logits is not None:  # a row's pair counts as much as all its masked tokens
            nats = optax.softmax_cross_entropy_with_integer_labels(pair_logits, batch.extra["relation"])
            total += steering(jnp.sum(nats * batch.extra["is_pair"] * batch.weights.sum(1)))
        return Tally(total, jnp.sum(batch.weights)), carry

    def row_sums(self, params: Any, batch: Batch) -> Float[Array, "rows 4"]:
        """Nats, tokens, pairs judged rightly, and pairs."""
        hidden, head, pair_logits = self.outputs(params, batch, None)
        nats = -jnp.sum(head.log_probs(hidden, batch.targets) * batch.weights, 1)
        pairs = right = jnp.zeros_like(nats)
        if pair_logits is not None:
            pairs = batch.extra["is_pair"]
            right = pairs * (pair_logits.argmax(-1) == batch.extra["relation"])
        return jnp.stack([nats, batch.weights.sum(1), right, pairs], 1)


class _Text(NamedTuple):
    framed: Tokens  # ids and types
    relation: int = bert.FOLLOWS
    is_pair: bool = False


def _require_room(batch: Batch) -> int:
    if (time := batch.targets.shape[1]) < SHORTEST_ROW:
        raise UserError(f"BERT and T5 need rows of {SHORTEST_ROW} tokens or more. Give more text, or more context.")
    return int(time)


class Masked(Denoising):
    """Whole words are masked. With a sentence head, two neighbouring rows swap their second texts half the time."""

    families = ("bert",)
    masks_words = True

    def __init__(self, config: ModelConfig, is_held_out: bool = False) -> None:
        super().__init__(config, is_held_out)
        if not config.word_head:
            raise UserError("This model has no head for masked tokens. Use one that was saved with it.")
        self.rows_together = 1 + config.sentence_head

    def _cut(self, text: Tokens, aim: int) -> int:
        """The start of a sentence, or else of a word, near `aim`."""
        near = np.abs(np.arange(len(text)) - aim)
        is_near = near <= len(text) // 4
        for starts in (self.marks.sentence_starts(text), self.marks.word_starts(text)):
            if (found := np.flatnonzero(starts[1:] & is_near[1:]) + 1).size:
                return int(found[near[found].argmin()])
        return aim

    def _texts(self, texts: Tokens, segments: Tokens | None, random: np.random.Generator) -> list[_Text]:
        room = texts.shape[1] - 2 - len(self.marks.between) * (len(texts) - 1)
        length = room if random.random() > SHORT_SHARE else int(random.integers(SHORTEST_ROW // 2, room + 1))
        if len(texts) == 1:
            return [_Text(self.marks.framed(texts[0, :length]))]
        aim = int(random.integers(length // 3, 2 * length // 3 + 1))
        cuts = [self._cut(text[:length], aim) for text in texts]
        # Both second texts have one length, or that would give a swap away.
        seconds = [text[cut : cut + length - max(cuts)] for text, cut in zip(texts, cuts, strict=True)]
        is_swapped = random.random() < 0.5
        is_pair = segments is None or all(row[cut - 1] == row[cut + 1] for row, cut in zip(segments, cuts, strict=True))
        relation = bert.UNRELATED if is_swapped else bert.FOLLOWS
        return [
            _Text(self.marks.framed(texts[row, : cuts[row]], seconds[row ^ is_swapped]), relation, is_pair)
            for row in (0, 1)
        ]

    def _chosen(self, ids: Tokens, random: np.random.Generator) -> Tokens:
        """Places to predict: words in random order, as many as fit in the share."""
        places = np.flatnonzero((ids != self.marks.first) & (ids != self.marks.last))
        words = np.cumsum(self.marks.word_starts(ids))[places] if self.masks_words else places
        ranks = random.permutation(len(ids) + 1)[words]
        order, count = np.argsort(ranks, kind="stable"), max(1, round(MASKED_SHARE * len(places)))
        whole = np.count_nonzero(ranks < ranks[order[count]]) if count < len(order) else count
        return places[order[: whole or count]].astype(np.int32)

    def examples(self, batch: Batch, random: Random) -> Batch:
        time, size = _require_room(batch), self.rows_together
        texts: list[_Text] = []
        places, targets = [], []
        for first in range(0, len(batch.rows), size):
            own, draws = slice(first, first + size), random(batch.rows[first])
            for text in self._texts(batch.targets[own], None if batch.segments is None else batch.segments[own], draws):
                ids = text.framed[:, 0]
                chosen = self._chosen(ids, draws)
                texts.append(text)
                places.append(chosen)
                targets.append(ids[chosen])
                chances = draws.random(len(chosen)) * (not self.is_held_out)
                others = np.where(
                    chances < TO_MASK + TO_OTHER, draws.integers(self.config.vocab_size, size=len(chosen)), ids[chosen]
                )
                ids[chosen] = np.where(chances < TO_MASK, self.marks.masks[0], others)
        most, framed = math.ceil(MASKED_SHARE * time), _padded([text.framed for text in texts], time)
        extra = {
            "types": framed[..., 1],
            "places": _padded(places, most),
            "relation": np.array([text.relation for text in texts], np.int32),
            "is_pair": np.array([text.is_pair for text in texts], np.float32),
        }
        weights = _padded([np.ones(len(each)) for each in places], most, kind=np.float32)
        is_real = _padded([np.ones(len(text.framed)) for text in texts], time)
        return Batch(framed[..., 0], _padded(targets, most), weights, is_real, batch.rows, extra)

    def outputs(self, params: Any, batch: Batch, seeds: Array | None) -> tuple[Stream, Head, Array | None]:
        states = bert.encode(self.config, params, batch.inputs, batch.segments, batch.extra["types"], seeds)
        chosen = jax.vmap(lambda row, places: row[places])(states, batch.extra["places"])
        hidden, head = bert.word_head(self.config, params, chosen, seeds)
        return hidden, head, bert.pair_logits(self.config, params, states[:, 0]) if self.config.sentence_head else None


class MaskedTokens(Masked):
    masks_words = False


class Pairs(Denoising):
    """Write each target, given its source."""

    families = ("t5",)

    def outputs(self, params: Any, batch: Batch, seeds: Array | None) -> tuple[Stream, Head, Array | None]:
        source, is_real, reads = map(batch.extra.get, ("source", "is_real", "reads"))
        hidden, head = t5.decode(self.config, params, source, is_real, batch.inputs, seeds, batch.segments, reads)
        return hidden, head, None


class Spans(Pairs):
    """Spans of the source give way to sentinels, and the target lists each sentinel with what it hides."""

    def _batch(self, sources: Tokens, targets: Tokens, rows: Tokens) -> Batch:
        """Both are padded with negative ids."""
        shifted = np.concatenate([np.full((len(rows), 1), self.marks.first, np.int32), targets[:, :-1]], 1)
        extra = {"source": sources.clip(0), "is_real": (sources >= 0).astype(np.int32)}
        return Batch(shifted.clip(0), targets.clip(0), (targets >= 0).astype(np.float32), None, rows, extra)

    def examples(self, batch: Batch, random: Random) -> Batch:
        time, marks = _require_room(batch), self.marks
        hidden = round(MASKED_SHARE * time)
        spans = min(max(1, round(hidden / SPAN_TOKENS)), len(marks.masks))

        def lengths(total: int, count: int, draws: np.random.Generator) -> Tokens:
            return np.diff([0, *np.sort(draws.choice(total - 1, count - 1, replace=False)) + 1, total])

        sources, targets = [], []
        for text, row in zip(batch.targets, batch.rows, strict=True):
            draws = random(row)
            gaps, sizes = lengths(time - hidden + 2, spans + 1, draws), lengths(hidden, spans, draws)
            gaps[[0, -1]] -= 1  # a span may begin or end the row
            is_hidden = np.repeat(np.arange(2 * spans + 1) % 2 > 0, np.insert(gaps, np.arange(spans) + 1, sizes))
            sentinels = marks.masks[:spans]
            sources.append(np.append(np.insert(text[~is_hidden], np.cumsum(gaps[:-1]), sentinels), marks.last))
            targets.append(np.append(np.insert(text[is_hidden], np.cumsum(sizes) - sizes, sentinels), marks.last))
        width = len(targets[0]) + len(targets[0]) % 2  # cuDNN wants it even
        made = self._batch(_padded(sources, time, -1), _padded(targets, width, -1), batch.rows)
        is_text = ~np.isin(made.targets, (*marks.masks, marks.last))
        return made._replace(weights=made.weights * is_text) if self.is_held_out else made
