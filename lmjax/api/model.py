"""What every kind of model can do, written once on its scorer and its stepper. Only `generate` imports JAX."""

import abc
import functools
import math
import numbers
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.typing import NDArray

from lmjax.config.schema import Holdout
from lmjax.config.settings import as_paths
from lmjax.data.boundaries import Boundaries
from lmjax.evaluation.perplexity import Evaluation, evaluate
from lmjax.evaluation.sentences import Score, score_sentences
from lmjax.files import is_remote
from lmjax.interface import Candidate, Generation, Scorer, Stepper, Tokens, UserError
from lmjax.text.formats import normalize
from lmjax.text.reading import DEFAULT_READING, Passage, Paths, documents_of, read_documents, read_passages
from lmjax.text.records import Reading
from lmjax.text.shards import Prepared
from lmjax.text.tokenizers import Tokenizer

if TYPE_CHECKING:
    from lmjax.api.adapting import Adapted
    from lmjax.decoding.generation import Decoder

MAX_BEAMS = 4096


def require_count(name: str, value: int, low: int, high: float = math.inf) -> None:
    if not (isinstance(value, numbers.Integral) and low <= value <= high):
        wanted = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise UserError(f"--{name} must be a whole number {wanted}, not {value!r}.")


def _texts(texts: str | Sequence[str]) -> list[str]:
    return list(map(normalize, [texts] if isinstance(texts, str) else texts))


class Model(abc.ABC):
    """A model that is ready to use. `lmjax.load` opens any kind."""

    name = ""  # what `load` was given; empty if it is not saved
    location = ""  # the same from any working folder
    tokenizer: Tokenizer
    boundaries: Boundaries
    scorer: Scorer
    sentence_scorer: Scorer  # starts from `boundaries.sentence`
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

    def from_lead(self, read: Callable[[], list[str]]) -> list[str]:
        """With several hosts, only the first has standard input."""
        return read()

    def _call(self, name: str) -> None:
        self.name = name
        self.location = name if is_remote(name) or not name else str(Path(name).expanduser().resolve())

    def _failures(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def _held_out(self, paths: Sequence[str], how: Reading, holdout: Holdout) -> list[str]:
        raise UserError("Only a training run holds text out. Leave out --holdout, and give other text.")

    def _evaluate(self, passages: Iterable[Passage], stride: int | None) -> Evaluation:
        return evaluate(self.scorer, self.tokenizer, documents_of(passages), stride)

    def _in_parts(self, score: Callable[[Sequence[str]], list[Score]], sentences: Sequence[str]) -> list[Score]:
        return score(sentences)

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
        strict: bool = False,
    ) -> Evaluation:
        """Perplexity on the files named or, with `holdout`, on the part of them that training holds out.

        Of prepared shards, the held-out documents are scored. The adaptive options are those of `adapted`.
        """
        paths, how = as_paths(data), Reading(encoding, text_field, strict)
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
        end_id = self.boundaries.sentence if end else None

        def score_part(texts: Sequence[str]) -> list[Score]:
            return score_sentences(self.sentence_scorer, self.tokenizer, _texts(texts), end_id, per_token)

        with self._failures():
            return score_part([text])[0] if isinstance(text, str) else self._in_parts(score_part, list(text))

    def predict(self, text: str, *, top: int = 10) -> list[Candidate]:
        """The likeliest tokens after `text`."""
        require_count("top", top, 1)
        if not isinstance(text, str):
            raise UserError("predict takes one text at a time.")
        if "[MASK]" in text:
            raise UserError("This model cannot fill [MASK]: it sees only the past. Give the text before the gap.")
        with self._failures():
            probabilities = np.exp(self.next_log_probs(self.tokenizer.encode(normalize(text))))
        best = np.argsort(-probabilities, kind="stable")[:top]
        return [Candidate(self.tokenizer.token_name(token), float(probabilities[token])) for token in best]

    def generate(
        self,
        prompt: str | Sequence[str] = "",
        *,
        max_new_tokens: int = 200,
        temperature: float = 1.0,
        top_k: int = 0,
        top_p: float = 1.0,
        min_p: float = 0.0,
        repetition_penalty: float = 1.0,
        beams: int = 1,
        length_penalty: float = 1.0,
        samples: int = 1,
        seed: int | None = None,
        on_text: Callable[[str], object] | None = None,
    ) -> list[Generation]:
        """`samples` continuations of each prompt in turn: random draws or, with `beams`, the n best.

        `on_text` is called with each new piece of a single sample as it is made.
        """
        from lmjax.decoding.filters import Filters

        filters = Filters(temperature, top_k, top_p, min_p, repetition_penalty).checked()
        require_count("max-new-tokens", max_new_tokens, 1, 2**30)
        require_count("beams", beams, 1, MAX_BEAMS)
        if not -4 <= length_penalty <= 4:
            raise UserError(f"--length-penalty must be from -4 to 4, not {length_penalty}.")
        require_count("samples", samples, 1, beams if beams > 1 else math.inf)
        require_count("seed", seed or 0, 0)
        prompts = _texts(prompt)
        if on_text and (beams > 1 or len(prompts) * samples > 1):
            raise UserError("on_text streams one sample of one prompt, without beams.")
        if beams == 1:
            repeated = [each for each in prompts for _ in range(samples)]
            with self._failures():
                return list(self._decoder.sample(repeated, filters, max_new_tokens, seed, on_text))
        if filters not in (Filters(), Filters(temperature=0.0)):
            raise UserError("--beams searches the model's own probabilities. Leave out the temperature and filters.")
        with self._failures():
            return list(self._decoder.search(prompts, beams, length_penalty, max_new_tokens, samples))
