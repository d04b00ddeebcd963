"""Where each of lmjax's arrays lies among a published family's, for reading and for writing alike."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lmjax.config.schema import GATED_MLPS, ModelConfig
from lmjax.hub.families import Family
from lmjax.models.ends import output_scale

LEAVES = {"kernel": "weight", "scale": "weight", "bias": "bias"}


class Place(NamedTuple):
    name: str  # theirs
    is_transposed: bool
    unused_rows: int
    factor: float  # ours over theirs

    def to_ours(self, array: NDArray[Any]) -> NDArray[np.float32]:
        array = (array.T if self.is_transposed else array)[self.unused_rows :].astype(np.float32, copy=False)
        return array if self.factor == 1 else array * np.float32(self.factor)

    def to_theirs(self, array: NDArray[Any]) -> NDArray[np.float32]:
        array = np.pad(array / np.float32(self.factor), [(self.unused_rows, 0)] + [(0, 0)] * (array.ndim - 1))
        return np.ascontiguousarray(array.T if self.is_transposed else array)


def _their_output_scale(config: Mapping[str, Any], width: int) -> float:
    is_scaled = config.get("scale_decoder_outputs", config.get("tie_word_embeddings", True))
    return width**-0.5 if config["model_type"] == "t5" and is_scaled else 1.0


def places(
    family: Family, config: Mapping[str, Any], model: ModelConfig, paths: Iterable[str]
) -> dict[Place, list[str]]:
    """`config` is theirs. Paths that share a place are side by side in it, in the order given here."""
    order, found = list(family.weights), []
    for path in paths:
        layers = re.findall(r"block_(\d+)", path)
        pattern = re.sub(r"block_\d+", "block_{}", path)
        module, _, leaf = pattern.rpartition("/")
        key, ending = (pattern, "") if pattern in family.weights else (module, f".{LEAVES[leaf]}")
        name = family.weights[key].format(*layers, gate="_0" * (model.mlp in GATED_MLPS)) + ending
        factor = 1.0
        if module == family.last_norm:
            factor = _their_output_scale(config, model.width) / output_scale(model)
        elif module.endswith("/query") and model.family == "t5":
            factor = model.head_width**0.5  # T5 does not scale its attention logits
        is_transposed = leaf == "kernel" and family.has_transposed_kernels
        found.append(
            (
                order.index(key),
                Place(name, is_transposed, family.unused_positions * (module == "Learned_0"), factor),
                path,
            )
        )
    grouped: dict[Place, list[str]] = {}
    for _, place, path in sorted(found):
        grouped.setdefault(place, []).append(path)
    return grouped
