"""Opening a published model: its config as lmjax's settings, and its safetensors as lmjax's parameters."""

import functools
import hashlib
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from numpy.typing import NDArray

from lmjax.config.schema import ModelConfig
from lmjax.config.settings import Settings, flatten
from lmjax.hub.families import FAMILIES, NO_DEFAULT, TASK_ARCHITECTURES, Family
from lmjax.hub.translation import places
from lmjax.interface import UserError
from lmjax.text.model_files import ModelFiles
from lmjax.text.published import MOST_TOKENS, PublishedTokenizer
from lmjax.threads import in_threads

WEIGHTS_NAME = "model.safetensors"
INDEX_NAME = f"{WEIGHTS_NAME}.index.json"
# What has no bearing on the logits: records, training and generation defaults, other heads, and repeats of other keys.
HARMLESS = re.compile(
    r"""_.* | .*(drop|dropout|dropout_prob|dropout_rate|_token_id|dtype|_version|_params|_weights_|_penalty)
    | (summary|pooler|initializer|output)_.* | architectures | model_type | vocab_size | id2label | label2id
    | num_labels | problem_type | finetuning_task | use_cache | return_dict | gradient_checkpointing | n_ctx
    | pretraining_tp | is_llama_config | transformers\.js_config | tokenizer_class | torchscript | use_bfloat16
    | chunk_size_feed_forward | n_special | predict_special_tokens | do_sample | m(ax|in)_length | top_[kp] | typical_p
    | num_(beams|beam_groups|return_sequences) | temperature | early_stopping | .*no_repeat_ngram_size | prefix""",
    re.VERBOSE,
)
ALWAYS_OFF = {"add_cross_attention": (False,), "pruned_heads": ({},), "tie_encoder_decoder": (False,)}


class Published:
    families: Mapping[str, Family] = FAMILIES

    def __init__(self, files: ModelFiles) -> None:
        self.name, self._files, self.config = files.name, files, files.config()
        if str(kind := self.config.get("model_type")) not in self.families:
            raise UserError(f"{self.name} has model_type {kind}, and lmjax implements {', '.join(self.families)} here.")
        self._head = self._head_kind() if self.families[str(kind)].classifier[0] else None
        self.family = self.families[str(kind)].with_head(self._head)
        self._mapped = self._map_config()  # before anything large is downloaded

    @functools.cached_property
    def tokenizer(self) -> PublishedTokenizer:
        return PublishedTokenizer.of(self._files)

    def _head_kind(self) -> str | None:
        architectures, problem = str(self.config.get("architectures")), self.config.get("problem_type")
        kind = next((kind for kind, ending in TASK_ARCHITECTURES.items() if ending in architectures), None)
        if kind == "classification" and problem == "multi_label_classification":
            return None  # not implemented, so it is a model without a head
        return "regression" if kind == "classification" and len(self._labels) == 1 else kind

    @property
    def _labels(self) -> list[str]:
        names = self.config.get("id2label") or {}
        count = len(names) or self.config.get("num_labels", 2) if isinstance(names, dict) else None
        if not isinstance(count, int) or count > MOST_TOKENS:
            raise UserError(f"The config of {self.name} has a bad value in id2label or num_labels.")
        return [str(names.get(str(index), f"LABEL_{index}")) for index in range(count)]

    @property
    def task(self) -> dict[str, Any] | None:
        """What its head does, as the fields of a `Task`."""
        labels = self._labels if self._head in ("classification", "tagging") else []
        return {"name": "", "kind": self._head, "labels": labels} if self._head else None

    def _map_config(self) -> dict[str, Any]:
        family, config = self.family, dict(self.config)
        if isinstance(config.get("rope_parameters"), dict):
            config |= config.pop("rope_parameters")
        mlp_key, mlps = family.mlp
        allowed = {**ALWAYS_OFF, **family.only, mlp_key: tuple(mlps)}
        if family.unused_positions:  # they count positions from the padding token's id
            allowed["pad_token_id"] = (family.unused_positions - 1,)
        if "decoder_start_token_id" in config and family.block.get("family") == "t5":
            allowed["decoder_start_token_id"] = (config.get("pad_token_id", 0),)
        if family is FAMILIES["t5"]:  # these follow from its feed_forward_proj, but could overrule it
            kind = str(config.get(mlp_key, "relu"))
            allowed["is_gated_act"] = (kind.startswith("gated"),)
            allowed["dense_act_fn"] = ("gelu_new" if kind == "gated-gelu" else kind.removeprefix("gated-"),)
        refused = [
            f"{key} = {value!r:.80}"
            for key, value in config.items()
            if (
                value not in allowed[key]
                if key in allowed
                else not (key in family.keys or value is None or HARMLESS.fullmatch(key))
            )
        ]
        if refused:
            raise UserError(f"{self.name} has settings that lmjax does not implement: {'; '.join(refused)}.")
        model = {name: config.get(key, default) for key, (name, default) in family.keys.items()}
        if missing := [key for key, (name, _) in family.keys.items() if model[name] is NO_DEFAULT]:
            raise UserError(f"The config of {self.name} lacks {', '.join(missing)}.")
        model["layers"] = model["layers"] or model.get("encoder_layers")
        return {**family.block, **model, "mlp": mlps[config.get(mlp_key, next(iter(mlps)))], "scan_layers": False}

    @functools.cached_property
    def _weight_files(self) -> list[Path]:
        if not self._files.has_only(INDEX_NAME, WEIGHTS_NAME) and (single := self._files.path(WEIGHTS_NAME)):
            return [single]
        if not (index := self._files.record(INDEX_NAME)):
            raise UserError(
                f"{self.name} has no {WEIGHTS_NAME}. lmjax reads only safetensors, as a pickle can run code."
            )
        names = sorted({Path(name).name for name in index.get("weight_map", {}).values()})
        found = {name: self._files.path(name) for name in names}
        if missing := [name for name, path in found.items() if not path]:
            raise UserError(f"{self.name} lacks {missing[0]}, which its {INDEX_NAME} names. Download it again.")
        return [path for path in found.values() if path]

    @contextmanager
    def _opened(self, path: Path) -> Iterator[Any]:
        import safetensors

        try:
            with safetensors.safe_open(path, "numpy") as file:
                yield file
        except (safetensors.SafetensorError, OSError, TypeError) as error:
            raise UserError(f"{path} is cut off or damaged ({error}). Delete it and download it again.") from error

    def _plain(self, name: str) -> str:
        return re.sub(r"\.gamma$", ".weight", re.sub(r"\.beta$", ".bias", name)).removeprefix(self.family.prefix)

    @functools.cached_property
    def _stored(self) -> dict[str, tuple[Path, str]]:
        stored: dict[str, tuple[Path, str]] = {}
        for path in self._weight_files:
            with self._opened(path) as file:
                stored |= {self._plain(name): (path, name) for name in file.keys()}  # noqa: SIM118 (not a dict)
        return stored

    def _has(self, ours: str) -> bool:
        name = self._plain(self.family.weights.get(ours, "?"))
        return name in self._stored or f"{name}.weight" in self._stored

    def _array(self, name: str) -> NDArray[Any]:
        if self._plain(name) not in self._stored:
            raise UserError(f"The weights of {self.name} lack {name}, which its config calls for.")
        path, stored = self._stored[self._plain(name)]
        with self._opened(path) as file:
            return np.asarray(file.get_tensor(stored))

    @functools.cached_property
    def model_settings(self) -> Settings:
        model, weights = dict(self._mapped), self.family.weights
        head = "head" if "head" in weights else "word_head/head"
        if model["tied_head"] and self._has(head):  # as in transformers, a head that is stored and differs wins
            model["tied_head"] = np.array_equal(self._array(weights[head]), self._array(weights["embedding"]))
        if model.get("family") == "bert":
            model |= {"word_head": self._has("word_head/dense"), "sentence_head": self._has("sentence_head/classes")}
        if self._head:
            model |= {"task_head": self._head, "classes": 1 if self._head == "choice" else len(self._labels)}
        try:
            settings = flatten({"model": model})
        except UserError as error:
            raise UserError(f"The config of {self.name} has a bad value: {error}") from error
        if max(settings.get(f"model.{key}", 0) for key in ("layers", "encoder_layers")) > len(self._stored):
            raise UserError(f"The config of {self.name} gives more layers than its weights have.")
        return settings | {"model.context": settings["model.context"] - self.family.unused_positions}

    @functools.cached_property
    def identity(self) -> Any:
        def digest(path: Path) -> str:
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()

        return list(map(digest, self._weight_files))

    def restore(self, model: ModelConfig, wanted: Any) -> Any:
        """Into the shapes and shardings of `wanted`."""
        shapes = flatten_dict(wanted, sep="/")
        found = places(self.family, self.config, model, shapes)
        numbered = {re.sub(r"\.\d+\.", ".#.", self._plain(place.name), count=1) for place in found}
        used = {self._plain(place.name) for place in found}
        for name in self._stored.keys() - used:
            if re.sub(r"\.\d+\.", ".#.", name, count=1) in numbered:
                raise UserError(f"The weights of {self.name} have {name}, which is more layers than its config gives.")

        def read(entry: Any) -> dict[str, Any]:
            place, paths = entry
            array, (*rows, columns) = place.to_ours(self._array(place.name)), shapes[paths[0]].shape
            if array.shape != (*rows, columns * len(paths)):
                raise UserError(f"{place.name} of {self.name} has shape {array.shape}, which does not fit its config.")
            parts = map(np.ascontiguousarray, np.split(array, len(paths), -1))
            return {path: _placed(part, shapes[path].sharding) for path, part in zip(paths, parts, strict=True)}

        return unflatten_dict(
            {path: x for each in in_threads(read, found.items()) for path, x in each.items()}, sep="/"
        )


def _placed(array: NDArray[Any], sharding: Any) -> Any:
    return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)
