"""Train, evaluate and sample language models with JAX."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lmjax.api.benchmarks import benchmark as benchmark
    from lmjax.api.captions import Captioner as Captioner
    from lmjax.api.captions import load_captioner as load_captioner
    from lmjax.api.captions import train_captioner as train_captioner
    from lmjax.api.correction import correct as correct
    from lmjax.api.finetuning import finetune as finetune
    from lmjax.api.loading import load as load
    from lmjax.api.mixtures import MixtureModel as MixtureModel
    from lmjax.api.mixtures import mix as mix
    from lmjax.api.model import Model as Model
    from lmjax.api.networks import NetworkModel as NetworkModel
    from lmjax.api.ngram_studies import compare_ngrams as compare_ngrams
    from lmjax.api.ngram_studies import count_ngrams as count_ngrams
    from lmjax.api.ngrams import NgramModel as NgramModel
    from lmjax.api.ngrams import train_ngram as train_ngram
    from lmjax.api.rescoring import rescore as rescore
    from lmjax.api.runs import train as train
    from lmjax.api.studies import report as report
    from lmjax.api.studies import sweep as sweep
    from lmjax.api.vectors import WordVectors as WordVectors
    from lmjax.api.vectors import load_vectors as load_vectors
    from lmjax.api.vectors import train_vectors as train_vectors
    from lmjax.config.schema import ModelConfig as ModelConfig
    from lmjax.config.schema import OptimizerConfig as OptimizerConfig
    from lmjax.config.schema import ParallelConfig as ParallelConfig
    from lmjax.corpus.preparing import prepare as prepare
    from lmjax.interface import UserError as UserError
    from lmjax.study.estimates import plan as plan
    from lmjax.study.launching import Local as Local
    from lmjax.study.launching import Tpu as Tpu
    from lmjax.study.launching import launch as launch
    from lmjax.study.slurm import Slurm as Slurm
    from lmjax.tasks.task import Task as Task
    from lmjax.text.streaming import train_tokenizer as train_tokenizer
    from lmjax.text.tokenizer_files import load_tokenizer as load_tokenizer

__version__ = "0.1.0"

# Resolved on first use, so that importing lmjax does not import JAX.
_HOMES = {
    "api.benchmarks": ("benchmark",),
    "api.finetuning": ("finetune",),
    "api.loading": ("load",),
    "api.mixtures": ("MixtureModel", "mix"),
    "api.model": ("Model",),
    "api.ngram_studies": ("compare_ngrams", "count_ngrams"),
    "api.ngrams": ("NgramModel", "train_ngram"),
    "api.networks": ("NetworkModel",),
    "api.runs": ("train",),
    "api.studies": ("report", "sweep"),
    "api.captions": ("Captioner", "load_captioner", "train_captioner"),
    "api.correction": ("correct",),
    "api.rescoring": ("rescore",),
    "api.vectors": ("WordVectors", "load_vectors", "train_vectors"),
    "config.schema": ("ModelConfig", "OptimizerConfig", "ParallelConfig"),
    "corpus.preparing": ("prepare",),
    "interface": ("UserError",),
    "study.estimates": ("plan",),
    "study.launching": ("Local", "Tpu", "launch"),
    "study.slurm": ("Slurm",),
    "tasks.task": ("Task",),
    "text.streaming": ("train_tokenizer",),
    "text.tokenizer_files": ("load_tokenizer",),
}
__all__ = sorted(name for names in _HOMES.values() for name in names)


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"lmjax.{module}"), name)
    raise AttributeError(f"module 'lmjax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
