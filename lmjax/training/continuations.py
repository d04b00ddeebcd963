"""The log-probability of what follows a prompt, with each prompt read once and logits only where they are wanted."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import NDArray

from lmjax.config.schema import ModelConfig
from lmjax.data.batches import Batch
from lmjax.data.packed import Translation, translation_batch
from lmjax.evaluation.packing import plan_rows, rows_a_batch
from lmjax.evaluation.prefixes import as_trees
from lmjax.interface import Tokens, bucket
from lmjax.models import t5
from lmjax.models.ends import Ids
from lmjax.models.gpt import GPT
from lmjax.models.head import Head, chunk_tokens
from lmjax.models.networks import forward
from lmjax.parallel.devices import scoring_batch_tokens
from lmjax.parallel.spread import Spread
from lmjax.training.scoring import last_states, over_rows, packer

Verdicts = NDArray[np.float64]  # a row a token: its log-probability, and 1 if no token was likelier


def _verdicts(head: Head, hidden: Float[Array, "... width"], targets: Array) -> Float[Array, "... 2"]:
    logits = head.logits(hidden)
    own = jnp.take_along_axis(logits, targets[..., None], -1)[..., 0]
    return jnp.stack([own - jax.nn.logsumexp(logits, -1), own >= logits.max(-1)], -1)


def _can_branch(config: ModelConfig) -> bool:
    """Anything else may look at a token's neighbours in the row, which in a tree are not its text's."""
    is_built_in = all(isinstance(part, str) for part in (config.attention, config.mlp, config.positions))
    reads_neighbours = config.token_shift or config.ngram_order > 1 or config.window
    return config.family == "transformer" and is_built_in and not reads_neighbours


def _tree_states(config: ModelConfig, params: Any, nodes: Ids, segments: Ids) -> Any:
    tokens, depths, descendants = jnp.moveaxis(nodes, -1, 0)
    return GPT(config).apply({"params": params}, tokens, segments, None, depths, None, descendants)[0]


def _from_states(config: ModelConfig, params: Any, states: Array, targets: Array) -> Array:
    _, head = forward(config, params, jnp.zeros((len(states), 1), jnp.int32))  # the compiler drops all but the head
    return _verdicts(head, states, targets)


def after_prompts(
    config: ModelConfig, params: Any, spread: Spread, texts: Sequence[Tokens], counts: Sequence[int]
) -> list[Verdicts]:
    """For each text's last `count` tokens. Less its last token, a text fits the window."""
    may_branch = _can_branch(config)
    reader = packer(_tree_states if may_branch else last_states, config, params, spread)
    trees = as_trees([text[:-1] for text in texts], reader.window, may_branch)
    judge = over_rows(_from_states, config, params, spread)
    size = rows_a_batch(max(16, sum(counts)), 1, chunk_tokens(config.vocab_size, jax.default_backend()), reader.shards)
    states, targets, judged = np.zeros((0, config.width), np.float32), np.zeros(0, np.int32), [np.zeros((0, 2))]
    places: list[Any] = [None] * len(texts)
    for done, (number, hidden) in enumerate(reader.packed([tree.nodes for tree in trees]), start=1):
        asked: dict[tuple[int, int], int] = {}  # a node and a target: their place among all that are judged
        first = size * (len(judged) - 1) + len(states)
        for index, path in trees[number].paths.items():
            pairs = zip(path[-counts[index] :].tolist(), texts[index][-counts[index] :].tolist(), strict=True)
            places[index] = [asked.setdefault(pair, first + len(asked)) for pair in pairs]
        nodes, wanted = np.array(list(asked), np.int32).T
        states, targets = np.concatenate([states, hidden[nodes]], dtype=np.float32), np.append(targets, wanted)
        while len(states) >= (1 if done == len(trees) else size):
            batch = np.resize(states[:size], (size, config.width)), np.resize(targets[:size], size)
            judged.append(np.asarray(judge(*batch), np.float64))
            states, targets = states[size:], targets[size:]
    found = np.concatenate(judged)
    return [found[each] for each in places]


@dataclass(frozen=True)
class SharingScorer:
    """For sentences, of which many may begin alike, as the hypotheses of an n-best list do."""

    plain: Any  # a WindowedScorer, for those longer than the window
    config: ModelConfig
    params: Any
    spread: Spread
    by_line = False

    @property
    def window(self) -> int:
        return int(self.plain.window)

    def log_probs(self, documents: Sequence[Tokens], stride: int | None = None) -> list[NDArray[np.float64]]:
        fits = [0 < len(each) <= self.window for each in documents]
        texts = [np.append(np.int32(self.plain.start_id), each) for each in itertools.compress(documents, fits)]
        short = iter(after_prompts(self.config, self.params, self.spread, texts, [len(each) - 1 for each in texts]))
        others = iter(
            self.plain.log_probs([each for each, fit in zip(documents, fits, strict=True) if not fit], stride)
        )
        return [next(short)[:, 0] if fit else next(others) for fit in fits]


def _from_sources(config: ModelConfig, params: Any, batch: Batch) -> Array:
    source, is_real, reads = map(batch.extra.get, ("source", "is_real", "reads"))
    hidden, head = t5.decode(config, params, source, is_real, batch.inputs, None, batch.segments, reads)
    return _verdicts(head, hidden, batch.targets)


def after_sources(
    config: ModelConfig, params: Any, spread: Spread, items: Sequence[Translation]
) -> list[list[Verdicts]]:
    """For each of each item's targets."""
    run, found = over_rows(_from_sources, config, params, spread), [[np.zeros(0)]] * len(items)
    for width, rows in plan_rows([item.size(1, 1) for item in items], 1 << 30):
        room = bucket(max(sum(len(each) for index in row for each in items[index].targets) for row in rows), 8)
        lay_out: Callable[..., Batch] = functools.partial(translation_batch, width, room, config.marks.first)
        count = rows_a_batch(len(rows), width + room, scoring_batch_tokens(config.is_large), spread.batch_shards)
        for first in range(0, len(rows), count):
            group = rows[first : first + count]
            batch = lay_out([[items[index] for index in row] for row in group] + [[]] * (count - len(group)))
            for row, verdicts in zip(group, np.asarray(run(batch), np.float64), strict=False):
                end = 0
                for index in row:
                    found[index] = [verdicts[end : (end := end + len(each))] for each in items[index].targets]
    return found
