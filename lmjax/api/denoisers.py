"""BERT and T5: models that fill gaps in a text, and do not give its probability."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NoReturn

import jax
import numpy as np
from jaxtyping import Array
from numpy.typing import NDArray

from lmjax.api.model import as_texts, require_count
from lmjax.api.networks import NetworkModel
from lmjax.config.schema import ModelConfig
from lmjax.config.settings import as_paths
from lmjax.data.boundaries import Boundaries
from lmjax.data.packed import Translation
from lmjax.decoding.generation import Decoder
from lmjax.decoding.prompts import first_log_probs, next_token, read_prompts
from lmjax.evaluation.encoding import central_spans
from lmjax.evaluation.sentences import Score, as_scores
from lmjax.interface import Stepper, Tokens, UserError, bucket
from lmjax.models import bert, t5
from lmjax.models.ends import Ids
from lmjax.models.stepper import T5Stepper
from lmjax.ragged import Ragged
from lmjax.tasks.labelling import label_inputs
from lmjax.tasks.task import Prediction, Task
from lmjax.text.marks import MASK_TEXT, Marks, encode_with_masks
from lmjax.text.pairs import read_pairs
from lmjax.text.reading import Passage, documents_of
from lmjax.text.records import Reading, table_reading
from lmjax.training.continuations import Verdicts, after_sources
from lmjax.training.scoring import over_rows, packer

TOKENS_AT_ONCE = 2**18  # of masked copies
VECTORS_AT_ONCE = 256
LONGEST_GAP = 16  # tokens


class _Denoiser(NetworkModel):
    kind_name: str

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.task = Task.stored(self._origin.task, self.name) if self._origin.task else None

    def label(
        self, examples: Any, *, top: int = 10, text_field: str | Sequence[str] = (), **reading: Any
    ) -> list[Prediction]:
        require_count("top", top, 1)
        if not self.task:
            return super().label(examples)
        return label_inputs(self, self.task, examples, top, table_reading(**reading), as_paths(text_field))

    def predict(self, text: Any, *, top: int = 10) -> Any:
        return self.label([text], top=top)[0] if self.task else super().predict(text, top=top)

    @property
    def marks(self) -> Marks:
        return self.config.model.marks

    def _not_causal(self) -> NoReturn:
        raise UserError(f"{self.name} is a {self.kind_name} model. This needs one that predicts a text's next token.")

    scorer = sentence_scorer = property(_not_causal)  # type: ignore[assignment]

    def next_log_probs(self, prompt: Tokens) -> NDArray[np.float64]:
        raise UserError(f"{self.name} is a {self.kind_name} model, which fills gaps. Put {MASK_TEXT} in the text.")

    def _evaluate(self, passages: Iterable[Passage], stride: int | None) -> Any:
        if stride:
            raise UserError(f"--stride is for perplexity, which a {self.kind_name} model does not have.")
        from lmjax.training.held_out import denoise

        text = self.tokenizer.encode_documents(documents_of(passages))
        return denoise(self.config.model, self._weights, self.spread, text, self.boundaries, self.config.row_tokens)

    def _require_fit(self, items: Sequence[Tokens], what: str) -> None:
        for number, item in enumerate(items, start=1):
            if len(item) > self.config.model.context:
                raise UserError(
                    f"{what} {number} has {len(item):,} tokens, and {self.name} reads {self.config.model.context:,}. "
                    "Shorten it, or split it."
                )


def _bert_states(config: ModelConfig, params: Any, items: Ids, segments: Ids) -> Array:
    return bert.encode(config, params, items[..., 0], segments, items[..., 1])


def _word_log_probs(config: ModelConfig, params: Any, states: Array, targets: Ids | None = None) -> Array:
    hidden, head = bert.word_head(config, params, states[:, None])
    log_probs = jax.nn.log_softmax(head.logits(hidden[:, 0]))
    return log_probs if targets is None else log_probs[jax.numpy.arange(len(targets)), targets]


def _follows(config: ModelConfig, params: Any, states: Array) -> Array:
    return jax.nn.softmax(bert.pair_logits(config, params, states))[:, bert.FOLLOWS]


def _task_logits(config: ModelConfig, params: Any, items: Ids, segments: Ids) -> Array:
    return bert.task_logits(config, params, items[..., 0], segments, items[..., 1])


class BertModel(_Denoiser):
    kind_name = "BERT"
    _states = _bert_states

    @property
    def stepper(self) -> Stepper:
        raise UserError(
            f"{self.name} is a BERT model, which does not generate. Use predict, with {MASK_TEXT} in the text."
        )

    def _framed(self, tokens: Tokens) -> Tokens:
        return self.marks.framed(tokens)

    def task_logits(self, items: Sequence[Tokens]) -> list[NDArray[np.float64]]:
        """For each token of each framed text."""
        with self._failures():
            found = dict(packer(_task_logits, self.config.model, self._weights, self.spread).packed(items))
        return [found[index].astype(np.float64) for index in range(len(items))]

    def _require_head(self, has_it: bool, purpose: str) -> None:
        if not has_it:
            raise UserError(f"{self.name} has no head for {purpose}. It can embed.")

    def _through_head(self, head: Any, items: Sequence[Tokens], places: Sequence[int], *more: Tokens) -> NDArray[Any]:
        """`head` on one state of each item."""
        size = self._shards * min(VECTORS_AT_ONCE, bucket(len(items)))
        states = np.zeros((-(-len(items) // size) * size, self.config.model.width), np.float32)
        for index, each in self._reader.packed(items):
            states[index] = each[places[index]]
        run = over_rows(head, self.config.model, self._weights, self.spread)
        arrays = [states, *(np.resize(x, len(states)) for x in more)]
        parts = [np.asarray(run(*(x[first : first + size] for x in arrays))) for first in range(0, len(states), size)]
        return np.concatenate(parts)[: len(items)].astype(np.float64)

    def _around(self, tokens: Tokens) -> Iterator[tuple[Tokens, int]]:
        """For each token, the item that has it most central, and its place there."""
        for span in central_spans(len(tokens), self._room):
            item = self._framed(tokens[span.seen])
            yield from ((item, place + 1) for place in range(span.own.start, span.own.stop))

    def _mask_log_probs(self, text: str) -> NDArray[np.float64]:
        self._require_head(self.config.model.word_head, "masked tokens")
        tokens = encode_with_masks(self.tokenizer, text, self.marks.masks)
        items, places = zip(
            *(pair for pair in self._around(tokens) if pair[0][pair[1], 0] == self.marks.masks[0]), strict=True
        )
        return self._through_head(_word_log_probs, items, places)

    def _score(self, texts: Sequence[str], end: bool, per_token: bool) -> list[Score]:
        """Pseudo-log-likelihood (Salazar et al. 2020): each token's log-probability when it alone is masked."""
        self._require_head(self.config.model.word_head, "masked tokens")
        encoded, found = Ragged.of(self.tokenizer.encode_each(texts)), [np.zeros(0)]
        copies: list[Tokens] = []
        places: list[int] = []
        done = size = 0
        for item, place in (pair for tokens in encoded for pair in self._around(tokens)):
            copies.append(item.copy())
            places.append(place)
            copies[-1][place, 0], size = self.marks.masks[0], size + len(item)
            if size > TOKENS_AT_ONCE or done + len(copies) == len(encoded.flat):
                found.append(
                    self._through_head(_word_log_probs, copies, places, encoded.flat[done : done + len(copies)])
                )
                copies, places, done, size = [], [], done + len(copies), 0
        return as_scores(self.tokenizer, texts, encoded, encoded.with_values(np.concatenate(found)), per_token)

    def score_pairs(self, pairs: Sequence[tuple[str, str]], *, per_token: bool = False) -> list[Any]:
        self._require_head(self.config.model.sentence_head, "next sentences")
        texts = as_texts([text for pair in pairs for text in pair])
        encoded = list(self.tokenizer.encode_each(texts))
        items = list(map(self.marks.framed, encoded[::2], encoded[1::2]))
        self._require_fit(items, "Pair")
        with self._failures():
            chances = self._through_head(_follows, items, [0] * len(items)).tolist() if items else []
        return list(map(NextSentence, texts[::2], texts[1::2], chances))


@dataclasses.dataclass(frozen=True)
class NextSentence:
    first: str
    second: str
    probability: float  # that the second follows the first


@dataclasses.dataclass
class TargetScore(Score):
    source: str


def _t5_states(config: ModelConfig, params: Any, items: Ids, segments: Ids) -> Array:
    return t5.encode(config, params, items[..., 0], segments)


class T5Model(_Denoiser):
    kind_name = "T5"
    continues_prompts = False
    _states = _t5_states

    @functools.cached_property
    def stepper(self) -> Stepper:
        return self._stepper(T5Stepper)

    def _framed(self, tokens: Tokens) -> Tokens:
        return np.append(tokens, np.int32(self.marks.last))[:, None]

    def _sources(self, texts: Sequence[str]) -> list[Tokens]:
        return [encode_with_masks(self.tokenizer, text, self.marks.masks) for text in texts]

    def _check_prompts(self, prompts: Sequence[str]) -> None:
        self._require_fit(list(map(self._framed, self._sources(prompts))), "Prompt")

    @functools.cached_property
    def _decoder(self) -> Decoder:
        boundaries = Boundaries(self.marks.first, self.marks.last, self.marks.last, is_source=True)
        return Decoder(self.stepper, self.tokenizer, boundaries, self._shards, self._sources)

    def _mask_log_probs(self, text: str) -> NDArray[np.float64]:
        """Of the first token in each gap, after the earlier gaps have been filled greedily."""
        self._check_prompts([text])
        logits, state = read_prompts(
            self.stepper, [self._framed(*self._sources([text]))[:, 0]], LONGEST_GAP * text.count(MASK_TEXT)
        )
        found = []
        for token in self.marks.masks[: text.count(MASK_TEXT)]:
            for place in range(LONGEST_GAP):
                logits, state = next_token(self.stepper, state, np.array([token], np.int32))
                row = first_log_probs(logits)
                found += [row] * (place == 0)
                if (token := int(row.argmax())) in (*self.marks.masks, self.marks.last):
                    break
        return np.array(found)

    def _score(self, texts: Sequence[str], end: bool, per_token: bool) -> list[Score]:
        raise UserError(f"{self.name} is a T5 model, which scores a target given its source. Use --pairs.")

    def after_sources(self, items: Sequence[Translation]) -> list[list[Verdicts]]:
        with self._failures():
            return after_sources(self.config.model, self._weights, self.spread, items)

    def score_pairs(self, pairs: Sequence[tuple[str, str]], *, per_token: bool = False) -> list[Any]:
        firsts, seconds = (as_texts([pair[side] for pair in pairs]) for side in (0, 1))
        sources, targets = (
            [self._framed(each)[:, 0] for each in side]
            for side in (self._sources(firsts), self.tokenizer.encode_each(seconds))
        )
        self._require_fit(sources, "The source of pair")
        self._require_fit(targets, "The target of pair")
        found = [
            each[:, 0] for (each,) in self.after_sources(list(map(Translation, sources, zip(targets, strict=True))))
        ]
        scores = as_scores(self.tokenizer, seconds, Ragged.of(targets), Ragged.of(found), per_token)
        return [TargetScore(**vars(each), source=source) for each, source in zip(scores, firsts, strict=True)]

    def _evaluate_pairs(self, paths: Sequence[str], how: Reading, target_field: str) -> Any:
        from lmjax.training.denoising import Pairs
        from lmjax.training.held_out import POLICIES, Denoised

        scores = self.score_pairs(read_pairs(paths, how, target_field))
        nll, tokens = -sum(each.logprob for each in scores), sum(each.tokens for each in scores)
        return Denoised(tokens, nll, nll / tokens, None, POLICIES[Pairs], self.config.model.context)
