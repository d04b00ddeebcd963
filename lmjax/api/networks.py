"""What all neural models share, whether from a run or published; and those that predict the next token."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from numpy.typing import NDArray

from lmjax.api.model import Model, T, as_texts, require_count
from lmjax.config.schema import Holdout, Level, ParallelConfig, Pooling, Serving
from lmjax.config.settings import checked
from lmjax.data.boundaries import Boundaries
from lmjax.data.holdout import split
from lmjax.decoding.prompts import first_log_probs, read_prompts
from lmjax.evaluation.encoding import central_spans
from lmjax.evaluation.packing import Packer
from lmjax.files import expanded, is_taken
from lmjax.hub.importing import Published
from lmjax.interface import Continuation, Stepper, Tokens, UserError, default_stride
from lmjax.models.footprint import place_for_inference
from lmjax.models.lstm import LstmStepper
from lmjax.models.networks import count_params, param_shapes, param_specs
from lmjax.models.serving import arithmetic_for, for_decoding, uses_cpu_kernels
from lmjax.models.stepper import GptStepper
from lmjax.parallel import hosts
from lmjax.parallel.devices import local_hardware
from lmjax.parallel.spread import Spread
from lmjax.runs.folder import Run, configure
from lmjax.runs.metrics import Row, read_metrics
from lmjax.text.marks import marks_of, with_marks
from lmjax.text.reading import read_documents
from lmjax.text.records import Reading
from lmjax.training.continuations import SharingScorer, after_prompts
from lmjax.training.origins import Origin, SavedRun
from lmjax.training.scoring import last_states, network_scorer, packer

if TYPE_CHECKING:
    from lmjax.runs.checkpoints import Checkpoint

TEXTS_AT_ONCE = 8192


class NetworkModel(Model):
    """One checkpoint of a run, or a published model."""

    _states: Callable[..., Any]  # from rows of items to their hidden states

    def __init__(self, name: str, origin: Origin, precision: Serving, parallel: ParallelConfig) -> None:
        self._origin, self.precision = origin, precision
        family = origin.model_settings.get("model.family", "transformer")
        self.tokenizer = with_marks(origin.tokenizer, family)
        run = None if isinstance(origin, Published) else origin.run
        settings = (run.settings if run else {}) | origin.model_settings
        marks = marks_of(self.tokenizer, family)
        self.config = configure(settings, self.tokenizer.vocab_size, arithmetic_for(precision), marks)
        self.boundaries = Boundaries.of(self.tokenizer, run.text_kind if run else "sentences")
        self.spread = Spread.of(*place_for_inference(self.config.model, parallel, local_hardware()).shape)
        self._shards = self.spread.batch_shards
        self._call(name, is_path=bool(run) or expanded(name).exists())
        # Read now, so that a damaged file is found by `load`. At a lower precision, the float32 weights are not kept.
        self._weights = self.params if precision == "float32" else self._compact(self._restored())

    def _restored(self) -> Any:
        model, spread = self.config.model, self.spread
        with hosts.explained_failures():
            return self._origin.restore(model, spread.placed(param_shapes(model), param_specs(model, spread.mesh)))

    @functools.cached_property
    def params(self) -> Any:
        """In float32."""
        return self._restored()

    def _compact(self, params: Any) -> Any:
        return for_decoding(self.config.model, params, self.precision, self.spread.mesh.size)

    def _stepper(self, kind: Any) -> Any:
        # The decoding loops branch on all rows at once, so they use the mesh even where pmap would do.
        model, mesh = self.config.model, self.spread.mesh
        config = dataclasses.replace(
            model, mesh=mesh if mesh.size > 1 else None, has_kernels=uses_cpu_kernels(model, mesh.size)
        )
        return kind(self._compact(self.params) if self.precision == "float32" else self._weights, config)

    def __repr__(self) -> str:
        step = f"@{self.checkpoint.step}" if isinstance(self._origin, SavedRun) else ""
        return f"<lmjax.{type(self).__name__} {self._origin.name}{step}, {self.parameters:,} parameters>"

    @property
    def parameters(self) -> int:
        return count_params(param_shapes(self.config.model))

    @property
    def identity(self) -> Any:
        return self._origin.identity

    @property
    def _saved(self) -> SavedRun:
        if not isinstance(self._origin, SavedRun):
            raise UserError(f"{self.name} is a published model, not a training run.")
        return self._origin

    @property
    def run(self) -> Run:
        return self._saved.run

    @property
    def checkpoint(self) -> "Checkpoint":
        return self._saved.checkpoint

    def metrics(self) -> list[Row]:
        """The rows of the run's `metrics.jsonl`."""
        return read_metrics(self.run.path)

    def from_lead(self, action: Callable[[], T]) -> T:
        with hosts.together():
            result: Any = action() if hosts.is_lead() else None
        return hosts.gathered(result)[0]  # type: ignore[no-any-return]

    def _failures(self) -> AbstractContextManager[Any]:
        return hosts.explained_failures()

    def _held_out(self, paths: Sequence[str], how: Reading, holdout: Holdout) -> list[str]:
        config = self.config
        if not isinstance(self._origin, SavedRun) or config.target_field:
            return super()._held_out(paths, how, holdout)
        if config.valid or config.stream or config.shuffle or checked("holdout", holdout) != config.holdout:
            used = "--valid" if config.valid else "--stream" if config.stream else f"--holdout {config.holdout}"
            used = "prepared shards" if config.shuffle else used
            raise UserError(f"This run was trained with {used}, so --holdout {holdout} would score its training text.")
        corpora = [[path] for path in paths] if config.mix else [list(paths)]
        documents = [document for each in corpora for document in split(read_documents(each, how), holdout)[1]]
        if not documents:
            raise UserError("The text is too short to hold any out. Leave out --holdout.")
        return documents

    @functools.cached_property
    def _reader(self) -> Packer:
        return packer(type(self)._states, self.config.model, self._weights, self.spread)

    def _up_to(self, layer: int | None) -> Packer:
        """A reader that stops after so many blocks."""
        model = self.config.model
        if layer is None:
            return self._reader
        if model.family == "lstm":
            raise UserError("--layer is for transformers.")
        require_count("layer", layer, 1, self.depth)

        def first_blocks(path: Any, x: Any) -> Any:
            keys = [getattr(each, "key", None) for each in path]
            return x[:layer] if "blocks" in keys and "decoder" not in keys else x

        short = dataclasses.replace(model, layers=layer, encoder_layers=layer)
        return packer(type(self)._states, short, jax.tree.map_with_path(first_blocks, self._weights), self.spread)

    @property
    def depth(self) -> int:
        """The blocks that `embed` can read."""
        model = self.config.model
        return (model.family == "t5" and model.encoder_layers) or model.layers

    def _framed(self, tokens: Tokens) -> Tokens:
        """An item for `_reader`: the tokens among those that the model reads around them."""
        return np.append(np.int32(self.boundaries.opening), tokens)[:, None]

    @property
    def _room(self) -> int:
        """The most tokens of text in one window."""
        return self._reader.window - len(self._framed(np.zeros(0, np.int32)))

    def _token_states(self, texts: Sequence[Tokens], reader: Packer) -> Iterator[tuple[int, int, NDArray[np.float32]]]:
        """Parts of each text's states, frame included: the text's index, the part's first place, and the part."""
        room, before = self._room, int(np.argmax(self._framed(np.array([-1], np.int32))[:, 0] < 0))
        spans = [(index, span) for index, text in enumerate(texts) for span in central_spans(max(1, len(text)), room)]
        for number, states in reader.packed([self._framed(texts[index][span.seen]) for index, span in spans]):
            index, span = spans[number]
            first = span.own.start + before if span.kept.start else 0
            last = span.own.stop + before if span.kept.stop < len(texts[index]) else None
            yield index, span.seen.start + first, states[first:last].astype(np.float32, copy=False)

    def embed(
        self,
        text: str | Sequence[str],
        *,
        level: Level = "sentence",
        pooling: Pooling = "mean",
        normalize: bool = False,
        layer: int | None = None,
    ) -> Any:
        if level not in ("token", "sentence", "document") or pooling not in ("mean", "first", "last"):
            raise UserError("--level is token, sentence or document, and --pooling is mean, first or last.")
        texts, width, frame = as_texts(text), self.config.model.width, self._reader.window - self._room
        made: list[Any] = []
        reader = self._up_to(layer)
        for start in range(0, len(texts), TEXTS_AT_ONCE):
            encoded = self.tokenizer.encode_each(texts[start : start + TEXTS_AT_ONCE])
            lengths = [len(each) + frame for each in encoded]
            vectors = [np.zeros((length, width) if level == "token" else width, np.float32) for length in lengths]
            with self._failures():
                for index, first, states in self._token_states(encoded, reader):
                    if level == "token":
                        vectors[index][first : first + len(states)] = states
                    elif pooling == "mean":
                        vectors[index] += states.sum(0) / lengths[index]
                    elif first == 0 if pooling == "first" else first + len(states) == lengths[index]:
                        vectors[index][:] = states[0 if pooling == "first" else -1]
            made += [each / np.linalg.norm(each, axis=-1, keepdims=True) for each in vectors] if normalize else vectors
        return made[0] if isinstance(text, str) else made if level == "token" else np.reshape(made, (-1, width))

    def token_names(self, text: str) -> list[str]:
        """Of the rows that `embed` gives at the level of tokens."""
        return list(
            map(self.tokenizer.token_name, self._framed(self.tokenizer.encode(as_texts(text)[0]))[:, 0].tolist())
        )

    def export(self, out: str | os.PathLike[str]) -> str:
        from lmjax.hub.exporting import choose_family, write_folder

        kind, folder = choose_family(self.config.model, self.tokenizer), expanded(out).resolve()
        if "://" in str(out) or is_taken(folder):
            raise UserError(f"--out {out} must be a local folder that is new or empty.")
        params = hosts.fetch(self.params)
        parts = self.config.model, params, self.tokenizer, self.boundaries, self._origin.task
        hosts.on_lead(lambda: write_folder(folder, kind, *parts))
        return kind


class CausalModel(NetworkModel):
    """A GPT or an LSTM."""

    _states = last_states

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.scorer = network_scorer(self.config.model, self._weights, self.boundaries.start, self.spread)
        self.sentence_scorer = dataclasses.replace(self.scorer, start_id=self.boundaries.opening)
        if self.config.model.is_large:  # for a small one, finding what sentences share takes longer than reading it
            self.sentence_scorer = SharingScorer(self.sentence_scorer, self.config.model, self._weights, self.spread)

    @functools.cached_property
    def stepper(self) -> Stepper:
        return self._stepper(LstmStepper if self.config.model.family == "lstm" else GptStepper)

    def score_tokens(self, texts: Sequence[Tokens], counts: Sequence[int], greedy: bool = False) -> list[Continuation]:
        window, owners, parts, wanted = self.scorer.window, [], [], []
        for index, (text, count) in enumerate(zip(texts, counts, strict=True)):
            while count:
                owners.append(index)
                parts.append(text[-window - 1 :])
                wanted.append(taken := count if count <= window else default_stride(window))
                text, count = text[:-taken], count - taken
        found = after_prompts(self.config.model, self._weights, self.spread, parts, wanted)
        sums = np.zeros((len(texts), 2))
        for index, verdicts in zip(owners, found, strict=True):
            sums[index] += verdicts.sum(0)
        return [
            Continuation(nats, count, best == count) for (nats, best), count in zip(sums.tolist(), counts, strict=True)
        ]

    def next_log_probs(self, prompt: Tokens) -> NDArray[np.float64]:
        logits, _ = read_prompts(self.stepper, [self.boundaries.prompt(prompt)], 0)
        return first_log_probs(logits)

    def hidden_states(self, documents: Sequence[Tokens], stride: int | None = None) -> Sequence[NDArray[Any]]:
        """For each token, the last hidden state before it: the one that it is predicted from."""
        return network_scorer(self.config.model, self._weights, self.boundaries.start, self.spread, True).log_probs(
            documents, stride
        )
