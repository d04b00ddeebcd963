"""Adaptive and combined evaluation: a neural cache, dynamic evaluation and mixing, fitted on held-out text."""

import dataclasses
import os
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from lmjax.adapt.neural_cache import NeuralCache, cache_log_probs
from lmjax.api.loading import load
from lmjax.api.mixtures import renumbering
from lmjax.api.model import Model, require_count
from lmjax.evaluation.mixing import MixtureScorer, fit_weights, mixed
from lmjax.evaluation.perplexity import Evaluation, as_read, evaluate, total_nll
from lmjax.evaluation.searching import downhill
from lmjax.interface import Scorer, Tokens, UserError
from lmjax.ragged import Ragged

MAX_CACHE = 2**16
SEARCH_TOKENS = 12_000  # a rate or a sharpness is chosen on this much; the weights on all of the text
# Where each search starts, and what is used with nothing to tune on.
RATE = 0.016
SHARPNESS = 2**3.5
CACHE_WEIGHT = 0.1
# By rate. Each remembers its last scores, as tuning and several mixtures go over the same text.
_DYNAMIC: "weakref.WeakKeyDictionary[Model, dict[float, Scorer]]" = weakref.WeakKeyDictionary()


def _is_network(model: Model) -> bool:
    return hasattr(model, "hidden_states")


class Adapted:
    def __init__(
        self, model: Any, cache_size: int, dynamic: bool, mix: Sequence[Model | str | os.PathLike[str]], tune: list[str]
    ) -> None:
        require_count("neural-cache", cache_size, 0, MAX_CACHE)
        others = [mix] if isinstance(mix, Model | str | os.PathLike) else mix
        models = [model, *(load(each) for each in others)]
        if not (cache_size or dynamic or others):
            raise UserError("--tune is for --neural-cache, --dynamic and --mix. Give one of them, or leave it out.")
        members: list[Scorer] = [each.scorer for each in models]
        if dynamic and any(getattr(each, "precision", "") == "int8" for each in models):
            raise UserError("--dynamic changes the weights, and so cannot be used with --precision int8.")
        if (cache_size or dynamic) and not _is_network(model):
            raise UserError(
                f"{'--dynamic needs gradients' if dynamic else '--neural-cache needs hidden states'}, which only a "
                "network has. Name that first; lmjax mix --cache works with any model."
            )
        self.tokenizer, self._tune = model.tokenizer, tune
        self.settings: dict[str, Any] = {}
        ids = [renumbering(model, each) for each in models]
        weights = [(1 - CACHE_WEIGHT * bool(cache_size)) / len(models)] * len(models)
        encoded = self.tokenizer.encode_documents(as_read(MixtureScorer(members, ids, weights), tune))
        sample = [
            each[: SEARCH_TOKENS - at]
            for each, at in zip(encoded, Ragged.of(encoded).starts, strict=True)
            if at < SEARCH_TOKENS
        ]

        for index, each in enumerate(models):
            if dynamic and _is_network(each):
                members[index] = self._dynamic(each, [ids[index][document] for document in sample])
                if tune and (others or cache_size):  # it errs elsewhere than its learning self does
                    members, ids, weights = [*members, each.scorer], [*ids, ids[index]], [*weights, 0.0]
        if cache_size:
            members = [*members, self._cache(model, cache_size, sample)]
            ids, weights = [*ids, ids[0]], [*weights, CACHE_WEIGHT]
        self.scorer = MixtureScorer(members, ids, weights)
        if len(members) > 1:
            weights = fit_weights(self.scorer.each_log_probs(encoded)).tolist() if tune else weights
            self.scorer = MixtureScorer(members, ids, weights)
            self.settings["weights"] = [round(weight, 3) for weight in weights]
        self.kind = " and ".join(["adaptive"] * bool(cache_size or dynamic) + ["combined"] * bool(others))

    def _dynamic(self, model: Any, sample: list[Tokens]) -> Scorer:
        from lmjax.adapt.dynamic import DynamicScorer

        def at(rate: float) -> Scorer:
            scorer = DynamicScorer(
                dataclasses.replace(model.config.model, mesh=model.spread.model_mesh),
                model.params,
                model.boundaries.start,
                rate,
            )
            return _DYNAMIC.setdefault(model, {}).setdefault(rate, scorer)

        rate = downhill(lambda rate: total_nll(at(rate), sample), RATE, 2.0) if sample else RATE
        self.settings.setdefault("dynamic rates", []).append(rate)
        return at(rate)

    def _cache(self, model: Any, size: int, sample: list[Tokens]) -> Scorer:
        sharpness, vocab_size = SHARPNESS, self.tokenizer.vocab_size
        if sample:
            own, states = Ragged.of(model.scorer.log_probs(sample)).flat, model.hidden_states(sample)

            def loss(sharpness: float) -> float:
                cached = [
                    cache_log_probs(*pair, size, sharpness, vocab_size) for pair in zip(states, sample, strict=True)
                ]
                both = np.array([own, np.concatenate(cached)])
                return -float(mixed(both, fit_weights(both).tolist()).sum())

            sharpness = downhill(loss, SHARPNESS, 2**0.5)
        self.settings |= {"cache size": size, "cache sharpness": round(sharpness, 2)}
        return NeuralCache(model.hidden_states, model.scorer.window, vocab_size, size, sharpness)

    def evaluate(self, documents: str | Sequence[str], stride: int | None = None) -> Evaluation:
        documents = [each for each in ([documents] if isinstance(documents, str) else documents) if each.strip()]
        if not documents:
            raise UserError("There is no text to evaluate.")
        result = evaluate(self.scorer, self.tokenizer, documents, stride)
        origin = (
            "untuned" if not self._tune else "tuned on this same text" if set(self._tune) & set(documents) else "tuned"
        )
        settings = ", ".join(f"{name} {value}" for name, value in self.settings.items())
        return dataclasses.replace(result, policy=f"{result.policy}; {self.kind}, {origin}: {settings}")
