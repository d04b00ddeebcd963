"""Mixtures of any models that share a vocabulary."""

import dataclasses
import functools
import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from lmjax.api.loading import is_mixture, load
from lmjax.api.model import Model, require_count
from lmjax.config.plugins import Plugins
from lmjax.evaluation.mixing import Cache, MixtureScorer, fit_weights, mixed
from lmjax.evaluation.perplexity import as_read
from lmjax.files import expanded, is_remote, read_record, require_new, write_record
from lmjax.interface import Stepper, Tokens, UserError
from lmjax.text.reading import Paths, read_documents
from lmjax.text.records import Reading

FORMAT_VERSION = 1
MAX_CACHE = 2**20


class CacheModel(Model):
    """Only for use in a mixture: alone, it would give most tokens no probability."""

    parameters = 0

    def __init__(self, size: int, beside: Model) -> None:
        require_count("cache", size, 1, MAX_CACHE)
        self.size, self.tokenizer, self.boundaries = int(size), beside.tokenizer, beside.boundaries
        self.scorer = self._cache = Cache(size, self.boundaries.start, self.tokenizer.vocab_size)
        self.sentence_scorer = Cache(size, self.boundaries.opening, self.tokenizer.vocab_size)

    @property
    def stepper(self) -> Stepper:
        from lmjax.decoding.steppers import HostStepper

        return HostStepper(self._cache.next_log_probs, self.size, self.tokenizer.vocab_size)

    def next_log_probs(self, prompt: Tokens) -> NDArray[np.float64]:
        return self._cache.next_log_probs(np.append(np.int32(self.boundaries.start), prompt))


def renumbering(first: Model, member: Model) -> Tokens:
    ours, theirs = first.tokenizer, member.tokenizer
    if ours is theirs or ours.fingerprint == theirs.fingerprint:
        return np.arange(ours.vocab_size, dtype=np.int32)
    if ours.kind == theirs.kind == "word" and set(ours.pieces) == set(theirs.pieces):
        ids = {piece: token for token, piece in enumerate(theirs.pieces)}
        return np.array([ids[piece] for piece in ours.pieces], np.int32)
    raise UserError(
        f"{first.name or 'One model'} ({ours.kind}, {ours.vocab_size:,} tokens) and {member.name or 'another'} "
        f"({theirs.kind}, {theirs.vocab_size:,}) have different vocabularies. Train both with one --tokenizer: "
        "it may name a run folder or a tokenizer file. N-grams of words can share a --vocab."
    )


class MixtureModel(Model):
    """The first member gives the tokenizer, and says where generation stops."""

    def __init__(self, members: Sequence[Model], weights: Sequence[float]) -> None:
        if len(weights) != len(members) or not all(0 <= each < math.inf for each in weights) or not sum(weights):
            raise UserError(f"--weights needs a number of 0 or more for each of the {len(members)} models and caches.")
        self.members, self.weights = list(members), [float(weight / sum(weights)) for weight in weights]
        self.tokenizer = members[0].tokenizer
        self.boundaries = dataclasses.replace(members[0].boundaries, starts_prompts=True)
        self._ids = [renumbering(members[0], member) for member in members]
        self.scorer: MixtureScorer = MixtureScorer([member.scorer for member in members], self._ids, self.weights)
        self.sentence_scorer = MixtureScorer([member.sentence_scorer for member in members], self._ids, self.weights)

    def __repr__(self) -> str:
        return f"<lmjax.MixtureModel of {len(self.members)}, weights {' '.join(f'{w:.3f}' for w in self.weights)}>"

    @property
    def parameters(self) -> int:
        return sum(member.parameters for member in self.members)

    @functools.cached_property
    def stepper(self) -> Stepper:
        from lmjax.decoding.steppers import MixtureStepper

        starts = [member.boundaries.start for member in self.members]
        arrays: Any = np.array(self._ids), np.array(starts, np.int32), np.array(self.weights, np.float32)
        return MixtureStepper(tuple(member.stepper for member in self.members), *arrays)

    def next_log_probs(self, prompt: Tokens) -> NDArray[np.float64]:
        each = [member.next_log_probs(ids[prompt])[ids] for member, ids in zip(self.members, self._ids, strict=True)]
        return mixed(np.array(each), self.weights)

    def fitted(self, documents: Sequence[str]) -> Self:
        encoded = self.tokenizer.encode_documents(as_read(self.scorer, documents))
        return type(self)(self.members, fit_weights(self.scorer.each_log_probs(encoded)).tolist())

    def save(self, path: str | os.PathLike[str]) -> None:
        """A small file that names the members, by paths relative to itself."""
        file = expanded(path)
        members: list[dict[str, Any]] = []
        _require_writable(file)
        for member, weight in zip(self.members, self.weights, strict=True):
            if isinstance(member, CacheModel):
                members.append({"cache": member.size, "weight": weight})
            elif not member.name or _uses(member, str(file.resolve())):
                raise UserError("A saved mixture only names its members. Save each of them first, under another name.")
            elif not (is_remote(member.name) or Path(member.location).is_absolute()):
                members.append({"published": member.name, "weight": weight})
            else:
                relative = os.path.relpath(member.location, file.resolve().parent)
                members.append({"model": member.name if is_remote(member.name) else relative, "weight": weight})
        write_record(file, "mixture", FORMAT_VERSION, {"members": members})
        self._call(str(file))

    @classmethod
    def open(cls, path: Path, load_member: Callable[[str], Model]) -> Self:
        members: list[Model] = []
        with read_record(path, "mixture", FORMAT_VERSION) as record:
            for entry in record["members"]:
                if "cache" in entry and members:
                    members.append(CacheModel(entry["cache"], members[0]))
                else:
                    name = entry.get("published") or entry["model"]
                    is_path = "model" in entry and not is_remote(name)
                    members.append(load_member(str(path.resolve().parent / name) if is_path else name))
            model = cls(members, [entry["weight"] for entry in record["members"]])
        model._call(str(path))
        return model


def _uses(model: Model, location: str) -> bool:
    return model.location == location or any(_uses(each, location) for each in getattr(model, "members", ()))


def _require_writable(file: Path) -> None:
    require_new(file, "a mixture", is_mixture)


def mix(
    models: Sequence[Model | str | os.PathLike[str]],
    out: str | os.PathLike[str] | None = None,
    *,
    valid: Paths = (),
    weights: Sequence[float] = (),
    cache: int | Sequence[int] = (),
    plugin: Plugins = (),
    encoding: str = "utf-8",
    text_field: str = "text",
    strict: bool = False,
) -> MixtureModel:
    """Mix `models` and a cache of each size in `cache`, by `weights` or by those that fit `valid` best."""
    if bool(valid) == bool(len(weights)):
        raise UserError("Give either --valid, to fit the weights on held-out text, or the --weights themselves.")
    if isinstance(models, Model | str | os.PathLike):
        models = [models]
    if not models:
        raise UserError("Name at least one model to mix.")
    if out is not None:
        _require_writable(expanded(out))
    members = [load(each, plugin=plugin) for each in models]
    members += [CacheModel(size, members[0]) for size in (cache if isinstance(cache, Sequence) else [cache])]
    model = MixtureModel(members, weights if len(weights) else [1.0] * len(members))
    if valid:
        model = model.fitted(read_documents(valid, Reading(encoding, text_field, strict), "valid"))
    if out is not None:
        model.save(out)
    return model
