"""What every kind of model can do, written once on its scorer and its stepper. Only `generate` imports JAX."""

import abc
import functools
import itertools
import logging
import math
import numbers
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from lmjax.config.schema import Holdout, Level, Pooling
from lmjax.config.settings import as_paths
from lmjax.data.boundaries import Boundaries
from lmjax.evaluation.perplexity import Evaluation, evaluate
from lmjax.evaluation.sentences import Score, score_sentences
from lmjax.files import expanded, is_remote
from lmjax.interface import Candidate, Continuation, Generation, Scorer, Stepper, Tokens, UserError
from lmjax.ragged import parts_of
from lmjax.text.formats import normalize
from lmjax.text.marks import MASK_TEXT
from lmjax.text.reading import DEFAULT_READING, Passage, Paths, documents_of, read_documents, read_passages
from lmjax.text.records import Reading
from lmjax.text.shards import Prepared
from lmjax.text.tokenizers import Tokenizer

if TYPE_CHECKING:
    from lmjax.api.adapting import Adapted
    from lmjax.decoding.generation import Decoder
    from lmjax.tasks.task import Prediction, Task

T = TypeVar("T")

MAX_BEAMS = 4096
SENTENCES_AT_ONCE = 50_000


def require_count(name: str, value: int, low: int, high: float = math.inf) -> None:
    if not (isinstance(value, numbers.Integral) and low <= value <= high):
        wanted = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise UserError(f"--{name} must be a whole number {wanted}, not {value!r}.")


def as_texts(texts: str | Sequence[str]) -> list[str]:
    listed = [texts] if isinstance(texts, str) else texts
    return [each if each.isascii() and "\r" not in each else normalize(each) for each in listed]


class Model(abc.ABC):
    """A model that is ready to use. `lmjax.load` opens any kind."""

    name = ""  # what `load` was given; empty if it is not saved
    location = ""  # the same from any working folder
    tokenizer: Tokenizer
    boundaries: Boundaries
    scorer: Scorer
    sentence_scorer: Scorer  # starts from `boundaries.sentence`
    continues_prompts = True  # if not, it answers them
    task: "Task | None" = None  # that it was fine-tuned on
    _shards = 1

    @property
    @abc.abstractmethod
    def parameters(self) -> int: ...

    @property
    @abc.abstractmethod
    def stepper(self) -> Stepper: ...

    @abc.abstractmethod
    def next_log_probs(self, prompt: Tokens) -> NDArray[np.float64]:
        """Of each token, after the start token and `prompt`."""

    def from_lead(self, action: Callable[[], T]) -> T:
        """With several hosts, only the first has standard input, and writes. All get what it returns, as JSON."""
        return action()

    @property
    def identity(self) -> Any:
        """As JSON: what tells a network's weights from others that were once under the same name."""
        return None

    def _call(self, name: str, is_path: bool = True) -> None:
        self.name = name
        self.location = name if is_remote(name) or not (name and is_path) else str(expanded(name).resolve())

    def _failures(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def _held_out(self, paths: Sequence[str], how: Reading, holdout: Holdout) -> list[str]:
        raise UserError("Only a training run holds text out. Leave out --holdout, and give other text.")

    def _evaluate(self, passages: Iterable[Passage], stride: int | None) -> Evaluation:
        return evaluate(self.scorer, self.tokenizer, documents_of(passages), stride)

    def _evaluate_pairs(self, paths: Sequence[str], how: Reading, target_field: str) -> Any:
        raise UserError("--target-field needs a T5 model.")

    def _score(self, texts: Sequence[str], end: bool, per_token: bool) -> list[Score]:
        end_id = self.boundaries.sentence if end else None
        return score_sentences(self.sentence_scorer, self.tokenizer, texts, end_id, per_token)

    def _mask_log_probs(self, text: str) -> NDArray[np.float64]:
        """A row for each mask."""
        raise UserError(f"This model cannot fill {MASK_TEXT}: it sees only the past. Give the text before the gap.")

    def _check_prompts(self, prompts: Sequence[str]) -> None:  # noqa: B027 (a window that slides takes any)
        pass

    def _in_parts(self, score: Callable[[Sequence[str]], list[Score]], texts: Sequence[str]) -> Iterator[list[Score]]:
        return map(score, parts_of(texts, SENTENCES_AT_ONCE))

    @functools.cached_property
    def _decoder(self) -> "Decoder":
        from lmjax.decoding.generation import Decoder
        from lmjax.parallel.devices import prepare_process

        prepare_process()
        return Decoder(self.stepper, self.tokenizer, self.boundaries, self._shards)

    def eval(
        self,
        data: Paths,
        *,
        stride: int | None = None,
        holdout: Holdout | None = None,
        neural_cache: int = 0,
        dynamic: bool = False,
        mix: "Sequence[Model | str | os.PathLike[str]]" = (),
        tune: Paths = (),
        encoding: str = "utf-8",
        text_field: str = "text",
        target_field: str | None = None,
        strict: bool = False,
    ) -> Any:
        """Perplexity on the files named or, with `holdout`, on the part of them that training holds out.

        The result is an `Evaluation` or, of BERT and T5, a `Denoised`.
        Of prepared shards, the held-out documents are scored. The adaptive options are those of `adapted`.
        """
        paths, how = as_paths(data), Reading(encoding, text_field, strict)
        if target_field:
            if stride or holdout or neural_cache or dynamic or mix or tune:
                raise UserError("--target-field scores every pair as it is. Leave out the other ways of evaluating.")
            return self._evaluate_pairs(paths, how, target_field)
        shards = [each for each in map(Prepared.find, paths) if each]
        for prepared in shards:
            if prepared.tokenizer.unknown_id is not None:  # others give back their text, for any model to score
                prepared.require_tokenizer(self.tokenizer, self.name)
        with self._failures():
            passages: Iterable[Passage] = read_passages(paths, how, "valid")
            if holdout and len(shards) < len(paths):
                passages = [Passage(text, paths[0]) for text in self._held_out(paths, how, holdout)]
            if not (neural_cache or dynamic or mix or tune):
                return self._evaluate(passages, stride)
            documents = documents_of(passages)
            return self.adapted(neural_cache=neural_cache, dynamic=dynamic, mix=mix, tune=tune, how=how).evaluate(
                documents, stride
            )

    def adapted(
        self,
        *,
        neural_cache: int = 0,
        dynamic: bool = False,
        mix: "Sequence[Model | str | os.PathLike[str]]" = (),
        tune: Paths = (),
        how: Reading = DEFAULT_READING,
    ) -> "Adapted":
        """This model with a neural cache of so many tokens, learning from the text as it goes, or mixed with others.

        Their weights and rates are fitted on `tune`, once for any number of texts.
        """
        from lmjax.api.adapting import Adapted

        return Adapted(self, neural_cache, dynamic, mix, read_documents(tune, how, "valid") if tune else [])

    @overload
    def score(self, text: str, *, end: bool = True, per_token: bool = False) -> Score: ...  # type: ignore[overload-overlap]
    @overload
    def score(self, text: Sequence[str], *, end: bool = True, per_token: bool = False) -> list[Score]: ...
    def score(self, text: str | Sequence[str], *, end: bool = True, per_token: bool = False) -> Score | list[Score]:
        """The log-probability of a sentence, or of each in a list: after the start token, through the end token."""
        if isinstance(text, str):
            with self._failures():
                return self._score([normalize(text)], end, per_token)[0]
        return list(itertools.chain.from_iterable(self.score_parts(list(text), end=end, per_token=per_token)))

    def score_parts(self, texts: Sequence[str], *, end: bool = True, per_token: bool = False) -> Iterator[list[Score]]:
        """As `score`, some thousands at a time, so that they can be written out while the rest are scored."""
        with self._failures():
            yield from self._in_parts(lambda part: self._score(as_texts(part), end, per_token), texts)

    def score_pairs(self, pairs: Sequence[tuple[str, str]], *, per_token: bool = False) -> list[Any]:
        """With BERT, the probability that a second text follows its first; with T5, its log-probability."""
        raise UserError("--pairs needs a BERT or a T5 model.")

    def score_tokens(self, texts: Sequence[Tokens], counts: Sequence[int], greedy: bool = False) -> list[Continuation]:
        """Of each text's last `count` tokens. A text begins as `boundaries.prompt` makes it."""

        def is_greedy(text: Tokens, count: int) -> bool:
            return all(
                self.next_log_probs(text[1:at]).argmax() == text[at] for at in range(len(text) - count, len(text))
            )

        return [
            Continuation(float(nats[len(nats) - count :].sum()), count, is_greedy(text, count) if greedy else None)
            for text, count, nats in zip(
                texts, counts, self.scorer.log_probs([each[1:] for each in texts]), strict=True
            )
        ]

    def score_continuations(
        self, pairs: Sequence[tuple[str, str]], *, greedy: bool = False, slides: bool = False
    ) -> list[Continuation]:
        """The log-probability of each second text straight after its prompt, with no end token.

        A prompt that is too long loses its start. That is reported, unless it is expected: `slides`.
        """
        prompts = as_texts([prompt.rstrip() for prompt, _ in pairs])  # a subword takes the space before it
        distinct = list(dict.fromkeys(prompts))
        starts = dict(zip(distinct, self.tokenizer.encode_each(distinct), strict=True))
        wholes, texts, counts = as_texts(["".join(pair) for pair in pairs]), [], []
        for prompt, whole, ids in zip(prompts, wholes, self.tokenizer.encode_each(wholes), strict=True):
            start, rest = starts[prompt], ids[len(starts[prompt]) :]
            if not np.array_equal(start, ids[: len(start)]):  # a token lies across the join
                rest = self.tokenizer.encode(whole[len(prompt) :])
            texts.append(np.append(self.boundaries.prompt(start), rest))
            counts.append(len(rest))
        window = self.scorer.window
        if not (slides or self.scorer.by_line) and (cut := sum(len(each) > window + 1 for each in texts)):
            note = "%d of %d texts are longer than the %d tokens that are read, from the end."
            logging.getLogger(__name__).warning(note, cut, len(texts), window)
        with self._failures():
            return self.score_tokens(texts, counts, greedy) if texts else []

    def predict(self, text: str, *, top: int = 10) -> Any:
        """The likeliest tokens after `text`, as a list of `Candidate`; or such a list for each [MASK] in it."""
        require_count("top", top, 1)
        if not isinstance(text, str):
            raise UserError("predict takes one text at a time.")

        def likeliest(log_probs: NDArray[np.float64]) -> list[Candidate]:
            best = np.argsort(-log_probs, kind="stable")[:top].tolist()
            return [Candidate(self.tokenizer.token_name(token), math.exp(log_probs[token])) for token in best]

        with self._failures():
            if MASK_TEXT in text:
                return list(map(likeliest, self._mask_log_probs(normalize(text))))
            return likeliest(self.next_log_probs(self.tokenizer.encode(normalize(text))))

    def embed(
        self,
        text: str | Sequence[str],
        *,
        level: Level = "sentence",
        pooling: Pooling = "mean",
        normalize: bool = False,
        layer: int | None = None,
    ) -> Any:
        """A network's states after `layer` blocks, or all: a vector for a text, an array for a list.

        By token, an array for each text.
        """
        raise UserError("Only a network has hidden states to embed with.")

    def label(
        self, examples: Any, *, top: int = 10, text_field: str | Sequence[str] = (), **reading: Any
    ) -> "list[Prediction]":
        """With a fine-tuned model: a `Prediction` for each of a list of texts, tuples or records, or of a file's."""
        raise UserError(f"{self.name or 'This model'} has not been fine-tuned on a task. See lmjax finetune.")

    def export(self, out: str | os.PathLike[str]) -> str:
        """Write a folder that transformers loads, and return its `model_type`."""
        raise UserError("Only a network can be exported. For an n-gram model, see lmjax ngram convert.")

    def generate(
        self,
        prompt: str | Sequence[str] = "",
        *,
        max_new_tokens: int = 200,
        temperature: float | None = None,
        top_k: int = 0,
        top_p: float = 1.0,
        min_p: float = 0.0,
        repetition_penalty: float = 1.0,
        beams: int = 1,
        length_penalty: float = 1.0,
        early_stop: bool | None = None,
        samples: int = 1,
        seed: int | None = None,
        on_text: Callable[[str], object] | None = None,
    ) -> list[Generation]:
        """`samples` continuations of each prompt in turn: random draws or, with `beams`, the n best.

        `on_text` is called with each new piece of a single sample as it is made.
        """
        from lmjax.decoding.filters import Filters

        if temperature is None:
            temperature = float(self.continues_prompts)  # an answer is wanted right, not varied
        filters = Filters(temperature, top_k, top_p, min_p, repetition_penalty).checked()
        require_count("max-new-tokens", max_new_tokens, 1, 2**30)
        require_count("beams", beams, 1, MAX_BEAMS)
        if not -4 <= length_penalty <= 4:
            raise UserError(f"--length-penalty must be from -4 to 4, not {length_penalty}.")
        require_count("samples", samples, 1, beams if beams > 1 else math.inf)
        require_count("seed", seed or 0, 0)
        self._check_prompts(prompts := as_texts(prompt))
        if on_text and (beams > 1 or len(prompts) * samples > 1):
            raise UserError("on_text streams one sample of one prompt, without beams.")
        if beams == 1:
            repeated = [each for each in prompts for _ in range(samples)]
            # Answers to prompts of one length end at about the same step.
            order = sorted(range(len(repeated)), key=lambda index: len(repeated[index]) * (not self.continues_prompts))
            with self._failures():
                drawn = list(
                    self._decoder.sample([repeated[each] for each in order], filters, max_new_tokens, seed, on_text)
                )
            made = [drawn[each] for each in np.argsort(order).tolist()]
        elif filters not in (Filters(), Filters(temperature=0.0)):
            raise UserError("--beams searches the model's own probabilities. Leave out the temperature and filters.")
        else:
            # Searched to the end, an answer's mean log-probability is raised by padding it with a loop.
            stops_early = not self.continues_prompts if early_stop is None else bool(early_stop)
            with self._failures():
                made = list(self._decoder.search(prompts, beams, length_penalty, stops_early, max_new_tokens, samples))
        if not self.continues_prompts and (cut := sum(each.tokens == max_new_tokens for each in made)):
            logging.getLogger(__name__).warning("%d answer(s) reached --max-new-tokens, and may be cut short.", cut)
        return made


def model_name(model: Model | str | os.PathLike[str]) -> str:
    return model.name if isinstance(model, Model) else os.fspath(model)
