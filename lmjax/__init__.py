"""Train, evaluate and sample language models with JAX."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lmjax.api import Model, load, train
    from lmjax.config.schema import ModelConfig, OptimizerConfig, ParallelConfig
    from lmjax.corpus.preparing import prepare
    from lmjax.interface import UserError
    from lmjax.study.estimates import plan
    from lmjax.study.launching import Local, Tpu, launch
    from lmjax.study.slurm import Slurm
    from lmjax.text.streaming import train_tokenizer
    from lmjax.text.tokenizer_files import load_tokenizer

__version__ = "0.1.0"
__all__ = [
    "Local",
    "Model",
    "ModelConfig",
    "OptimizerConfig",
    "ParallelConfig",
    "Slurm",
    "Tpu",
    "UserError",
    "launch",
    "load",
    "load_tokenizer",
    "plan",
    "prepare",
    "train",
    "train_tokenizer",
]

# Resolved on first use, so that importing lmjax does not import JAX.
_HOMES = {
    "api": ("Model", "load", "train"),
    "config.schema": ("ModelConfig", "OptimizerConfig", "ParallelConfig"),
    "corpus.preparing": ("prepare",),
    "interface": ("UserError",),
    "study.estimates": ("plan",),
    "study.launching": ("Local", "Tpu", "launch"),
    "study.slurm": ("Slurm",),
    "text.streaming": ("train_tokenizer",),
    "text.tokenizer_files": ("load_tokenizer",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"lmjax.{module}"), name)
    raise AttributeError(f"module 'lmjax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
