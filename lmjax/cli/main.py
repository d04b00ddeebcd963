"""Picks the command, and turns mistakes into messages. Only the chosen command's module is imported."""

import gc
import importlib
import io
import logging
import os
import sys
from collections.abc import Callable
from typing import NoReturn

from lmjax import __version__
from lmjax.interface import UserError, suggestion

COMMANDS = {
    "train": "Train a GPT, BERT or T5 on your text, or resume a run",
    "eval": "Perplexity of a model on a text",
    "score": "Log-probability of each line",
    "predict": "The likeliest next tokens, fillers of each [MASK], or a fine-tuned model's labels",
    "generate": "Continue or translate a prompt, by sampling or beam search",
    "embed": "Vectors for tokens, sentences or documents",
    "finetune": "Train BERT or T5 on a labelled file or a named task",
    "benchmark": "Score a model on GLUE, SuperGLUE, XTREME, LAMBADA, BLiMP or your own task",
    "export": "Write a model as a folder that transformers loads",
    "sweep": "Train variants of a recipe with several seeds, and compare them",
    "report": "Compare runs in tables with intervals, curves and samples",
    "ngram": "Train, count, compare and convert n-gram models",
    "mix": "Mix models, with weights fitted on held-out text",
    "vectors": "Train, query and test word vectors",
    "rescore": "Rerank a recogniser's or a translator's n-best lists",
    "correct": "Correct the errors of OCR",
    "caption": "Train an image captioner, and caption pictures",
    "prepare": "Clean, deduplicate and tokenize a corpus into shards",
    "tokenizer": "Train a tokenizer, or encode and decode with one",
    "plan": "Size, memory, mesh and time of a run on given hardware",
    "launch": "Start a command on local processes, Slurm or a TPU slice",
}
USAGE = "\n".join(
    [
        "usage: lmjax COMMAND [OPTIONS]\n\nTrain, evaluate and sample language models.\n\ncommands:",
        *(f"  {name:<11}{summary}" for name, summary in COMMANDS.items()),
        "\nlmjax COMMAND --help lists a command's options; lmjax --version prints the version.",
    ]
)


def dispatch(arguments: list[str]) -> None:
    name = arguments[0] if arguments else "--help"
    if name in ("-h", "--help", "--version"):
        print(f"lmjax {__version__}" if name == "--version" else USAGE)
    elif name in COMMANDS:
        from lmjax.cli.parsing import run_command  # tyro would triple the time of --help

        run_command(importlib.import_module(f"lmjax.cli.{name}"), name, arguments[1:])
    else:
        raise UserError(f"Unknown command {name}. {suggestion(name, COMMANDS)}")


def _fail(message: object) -> NoReturn:
    print(f"lmjax: {message}", file=sys.stderr, flush=True)
    if "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized():
        importlib.import_module("lmjax.parallel.hosts").leave(2)
    sys.exit(2)


def _set_up_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    notes = logging.getLogger("lmjax")
    notes.addHandler(logging.StreamHandler())
    notes.setLevel(logging.INFO)
    notes.propagate = False
    # When one read or write fails, Orbax raises, and also prints a traceback for each that was under way.
    logging.getLogger().addHandler(logging.NullHandler())
    sys.unraisablehook = lambda _: None


def main(arguments: list[str] | None = None) -> None:
    run_program(lambda: dispatch(sys.argv[1:] if arguments is None else arguments))


def run_program(program: Callable[[], object]) -> None:
    _set_up_output()
    # Importing JAX makes many objects and no garbage; collecting among them is a fifth of start-up.
    gc.set_threshold(200_000)
    try:
        program()
        sys.stdout.flush()
    except UserError as error:
        _fail(error)
    except KeyboardInterrupt:
        sys.exit(130)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python tries the flush again at exit
        if isinstance(error, BrokenPipeError):
            sys.exit(141)
        _fail(error)
    finally:
        gc.freeze()  # spares the collection at exit
