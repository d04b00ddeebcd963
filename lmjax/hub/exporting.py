"""Writing a model as a folder that transformers loads."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict

from lmjax.config.plugins import name_of
from lmjax.config.schema import ModelConfig
from lmjax.config.settings import flag
from lmjax.data.boundaries import Boundaries
from lmjax.files import new_folder
from lmjax.hub.families import FAMILIES, Family
from lmjax.hub.importing import WEIGHTS_NAME
from lmjax.hub.tokenizer_export import definition_of
from lmjax.hub.translation import places
from lmjax.interface import UserError
from lmjax.text.model_files import CONFIG_NAME
from lmjax.text.published import UNKNOWN_NAMES
from lmjax.text.tokenizers import Tokenizer

# Settings that change the logits. A family must either have a key for each, or agree on its value.
SHAPING = (
    *("positions", "norm", "norm_position", "norm_epsilon", "qk_norm", "bias", "head_bias", "logit_cap", "token_shift"),
    *("ngram_order", "window", "kv_heads", "head_size", "image_features"),
)
PRESETS = {"transformer": "gpt2 or llama-tiny", "bert": "bert-tiny", "t5": "t5-tiny"}


def _resolved(model: ModelConfig) -> dict[str, Any]:
    return vars(model) | {
        "mlp_width": model.hidden_width,
        "kv_heads": model.kv_heads or model.heads,
        "head_size": model.head_width,
        "encoder_layers": model.encoder_layers or model.layers,
    }


def _obstacles(family: Family, model: ModelConfig) -> list[str]:
    own, free = _resolved(model), {name for name, _ in family.keys.values()}
    needed = vars(ModelConfig()) | {"kv_heads": model.heads, "head_size": model.width / model.heads, **family.block}
    wanted: dict[str, list[Any]] = {name: [needed[name]] for name in SHAPING if name not in free} | {
        "mlp": list(family.mlp[1].values())
    }
    if model.family == "bert":
        wanted["text_types"] = [model.text_types or 2] if "text_types" in free else [0]
        wanted["sentence_head"] = [False, "sentence_head/pooler" in family.weights]
        wanted["pooler"] = [needed["pooler"]]
    if not isinstance(model.attention, str):
        wanted["attention"] = ["auto"]
    return [
        f"{flag(f'model.{name}')} is {name_of(own[name]) if callable(own[name]) else own[name]}, not {values[0]}"
        for name, values in wanted.items()
        if own[name] not in values
    ]


def choose_family(model: ModelConfig, tokenizer: Tokenizer) -> str:
    """The one that the model came from, or else the first that can express it."""
    if model.family not in PRESETS:
        raise UserError(f"transformers has no equivalent of --model.family {model.family}.")
    origin = getattr(tokenizer, "origin", "")
    kinds = [kind for kind, each in FAMILIES.items() if each.block.get("family", "transformer") == model.family]
    kinds = sorted(
        (kind for kind in kinds if kind == origin or not FAMILIES[kind].unused_positions),
        key=lambda kind: kind != origin,
    )
    obstacles = {kind: _obstacles(FAMILIES[kind], model) for kind in kinds}
    if obstacles[nearest := min(kinds, key=lambda kind: len(obstacles[kind]))]:
        raise UserError(
            f"transformers has no equivalent of this model. The nearest is {nearest}, but "
            f"{'; '.join(obstacles[nearest])}. Models trained with --preset {PRESETS[model.family]} export."
        )
    return nearest


def _config(kind: str, model: ModelConfig, tokenizer: Tokenizer, boundaries: Boundaries) -> dict[str, Any]:
    family, own = FAMILIES[kind].with_head(model.task_head), _resolved(model)
    own["context"] += family.unused_positions
    mlp_key, mlps = family.mlp
    config = {
        "model_type": kind,
        "architectures": [
            family.architecture if model.word_head else family.architecture.replace("ForMaskedLM", "Model")
        ],
        "vocab_size": model.vocab_size,
        "dtype": "float32",
    }
    config |= {key: own[name] for key, (name, _) in family.keys.items()} | dict(family.exported)
    config[mlp_key] = next(theirs for theirs, ours in mlps.items() if ours == model.mlp)
    if not (marks := model.marks):
        return config | {"bos_token_id": boundaries.start, "eos_token_id": tokenizer.end_id}
    start = "decoder_start_token_id" if model.family == "t5" else "bos_token_id"
    return config | {"pad_token_id": marks.pad, start: marks.first, "eos_token_id": marks.last}


def _tokenizer_files(model: ModelConfig, tokenizer: Tokenizer, boundaries: Boundaries) -> dict[str, Any]:
    marks = model.marks
    frame = (
        ([boundaries.start], (), [])
        if not marks
        else ([marks.first] * (model.family == "bert"), marks.between, [marks.last])
    )
    definition: dict[str, Any] = definition_of(tokenizer, *frame) | {"truncation": None, "padding": None}
    roles = {"eos": marks.last, "pad": marks.pad} if marks else {"eos": tokenizer.end_id}
    if model.family == "bert":
        roles |= {"cls": marks.first, "sep": marks.last, "mask": marks.masks[0]}
    for name in tokenizer.special_ids.keys() & UNKNOWN_NAMES:
        roles["unk"] = tokenizer.special_ids[name]
    names = {each["id"]: each["content"] for each in definition["added_tokens"]}
    options = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_max_length": model.context,
        "clean_up_tokenization_spaces": False,
    }
    options["model_input_names"] = [
        "input_ids",
        *["token_type_ids"] * (model.family == "bert" and model.text_types > 1),
        "attention_mask",
    ]
    return {
        "tokenizer.json": definition,
        "tokenizer_config.json": options | {f"{role}_token": names[token] for role, token in roles.items()},
    }


def _unstacked(params: Any) -> dict[str, Any]:
    """With a path for each layer of scanned blocks."""
    flat: dict[str, Any] = {}
    for path, array in flatten_dict(params, sep="/").items():
        if "blocks/" in path:
            flat |= {path.replace("blocks/", f"block_{layer}/"): each for layer, each in enumerate(array)}
        else:
            flat[path] = array
    return flat


def write_folder(
    out: Path,
    kind: str,
    model: ModelConfig,
    params: Any,
    tokenizer: Tokenizer,
    boundaries: Boundaries,
    task: dict[str, Any] | None = None,
) -> None:
    """`out` appears whole or not at all."""
    import safetensors.numpy

    config, flat = _config(kind, model, tokenizer, boundaries), _unstacked(params)
    if task and model.task_head:
        labels = task["labels"] or [f"LABEL_{index}" for index in range(model.classes)]
        config |= {"id2label": dict(enumerate(labels)), "label2id": {name: index for index, name in enumerate(labels)}}
        mean, deviation = task.get("scale", (0.0, 1.0))
        for name, shift in (("kernel", 0), ("bias", mean)):
            flat[f"task_head/classes/{name}"] = flat[f"task_head/classes/{name}"] * deviation + shift
    arrays = {
        place.name: place.to_theirs(np.concatenate([flat[path] for path in paths], -1))
        for place, paths in places(FAMILIES[kind].with_head(model.task_head), config, model, flat).items()
    }
    if model.family == "bert" and not model.tied_head and model.word_head:  # untied, they look for the bias here too
        weights = FAMILIES[kind].weights
        arrays[weights["word_head/head"].replace(".weight", ".bias")] = arrays[weights["word_head/head_bias"]]
    with new_folder(out) as made:
        (made / WEIGHTS_NAME).write_bytes(safetensors.numpy.save(arrays, {"format": "pt"}))
        for name, record in ({CONFIG_NAME: config} | _tokenizer_files(model, tokenizer, boundaries)).items():
            (made / name).write_text(json.dumps(record, indent=1, ensure_ascii=False), encoding="utf-8")
