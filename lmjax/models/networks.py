"""Any family of network as pure functions of its config: its parameters, and its forward pass."""

import dataclasses
import functools
import math
from typing import Any, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array

from lmjax.config.schema import ModelConfig
from lmjax.models.bert import Bert
from lmjax.models.block import Stream
from lmjax.models.ends import Ids
from lmjax.models.gpt import GPT
from lmjax.models.head import Head
from lmjax.models.lstm import LSTM
from lmjax.models.t5 import T5
from lmjax.parallel.mesh import MaybeMesh, spec

FAMILIES: dict[str, Any] = {"transformer": GPT, "bert": Bert, "t5": T5, "lstm": LSTM}


def _architecture(config: ModelConfig) -> ModelConfig:
    """Less what has no bearing on the parameters."""
    return dataclasses.replace(config, mesh=None, remat=False, precision="float32", marks=None)


def _named_params(config: ModelConfig, key: Array) -> Any:
    """Parameters in boxes that hold their logical axis names."""
    return FAMILIES[config.family](_architecture(config)).init(key, jnp.zeros((1, 2), jnp.int32), mutable="params")[
        "params"
    ]


@functools.lru_cache(maxsize=32)
def _named_shapes(architecture: ModelConfig) -> Any:
    return jax.eval_shape(lambda: _named_params(architecture, jax.random.key(0)))


def init_params(config: ModelConfig, key: Array) -> Any:
    return nn.unbox(_named_params(config, key))


def param_shapes(config: ModelConfig) -> Any:
    return nn.unbox(_named_shapes(_architecture(config)))


def param_specs(config: ModelConfig, mesh: MaybeMesh) -> Any:
    names = nn.get_partition_spec(_named_shapes(_architecture(config)))
    return jax.tree.map(lambda x, axes: spec(mesh, x.shape, tuple(axes or ())), param_shapes(config), names)


def count_params(params: Any) -> int:
    return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(params))


def forward(
    config: ModelConfig, params: Any, tokens: Ids, segments: Ids | None = None, seeds: Array | None = None
) -> tuple[Stream, Head]:
    return cast(
        tuple[Stream, Head], FAMILIES[config.family](config).apply({"params": params}, tokens, segments, seeds)[:2]
    )
