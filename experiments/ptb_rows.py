"""The rows of the Penn Treebank table, with their recipes. Each was chosen on the validation text alone."""

import math
from typing import Any, NamedTuple

TRAINING_TOKENS = 929_589
THESIS, ZAREMBA, DAI = "Mikolov 2012, table 4.1", "Zaremba et al. 2014", "Transformer-XL, Dai et al. 2019"
ON_REQUEST = math.inf


class Row(NamedTuple):
    key: str
    name: str
    settings: dict[str, Any]
    budget: float = 0  # the least --minutes that runs it
    published: float | None = None  # test perplexity
    source: str = ""
    kind: str = "static"


def _ngram(key: str, name: str, smoothing: str, order: int, published: float | None = None, **settings: Any) -> Row:
    kind = "adaptive" if "cache" in settings else "static"
    return Row(
        key, name, {"smoothing": smoothing, "order": order, **settings}, 0, published, THESIS * bool(published), kind
    )


def _lstm(
    width: int, unroll: int, dropout: float, start: float, clip: float, factor: float, held: int, epochs: int
) -> dict[str, Any]:
    """Zaremba's recipe. His loss is summed over time and ours is a mean, so the rate and the clip are rescaled."""
    steps, falls = TRAINING_TOKENS // 20 // unroll, epochs - held
    sizes = {"layers": 2, "width": width, "context": unroll, "tied_head": False, "head_bias": True}
    return {
        "tokenizer": "word",
        "batch": 20,
        "steps": steps * epochs,
        "eval_every": steps,
        "model": {"family": "lstm", **sizes, "dropout": dropout, "output_dropout": dropout, "init_range": start},
        "optimizer": {"name": "sgd", "learning_rate": unroll, "clip": clip / unroll, "momentum": 0, "warmup": 0}
        | {"schedule": "stairs", "stairs": falls, "decay": falls / epochs, "final_rate": factor**falls},
    }


def _transformer(
    layers: int, width: int, context: int, batch: int, steps: int, noise: float, checks: int = 1, **optimizer: float
) -> dict[str, Any]:
    """`noise` is the dropout at the two ends; the other kinds follow from it. `checks` counts validations."""
    sizes = {"layers": layers, "width": width, "heads": width // 64, "context": context}
    dropouts = {"input_dropout": noise, "output_dropout": noise, "dropout": noise / 2, "word_dropout": noise / 4}
    return {
        "tokenizer": "word",
        "batch": batch,
        "steps": steps,
        "eval_every": steps // checks,
        "model": {**sizes, "tied_head": True, "head_bias": True, "shared_dropout": True, **dropouts},
        "optimizer": {"name": "muon", "learning_rate": 0.008, "weight_decay": 0.2, "momentum": 0.95}
        | {"adam_rate_factor": 2.0, "table_decay": 0.25, "beta2": 0.995, **optimizer},
    }


AVERAGED = {"learning_rate": 0.01, "average": 0.998, "final_rate": 0.05}
LARGE = AVERAGED | {"learning_rate": 0.007, "weight_decay": 0.4, "average": 0.999}
SINGLETONS = [0, 0, 1]  # SRILM's default cut-offs, which the thesis's Good-Turing rows agree with
NGRAMS = [
    _ngram("mle", "Maximum likelihood 3-gram", "mle", 3),
    _ngram("add-one", "Add-one 3-gram", "add-one", 3),
    _ngram("add-alpha", "Add-α 3-gram", "add-alpha", 3),
    _ngram("deleted", "Deleted estimation 3-gram", "deleted", 3),
    _ngram("good-turing", "Good–Turing 3-gram, no back-off", "good-turing", 3),
    _ngram("witten-bell", "Witten–Bell 3-gram", "witten-bell", 3),
    _ngram("interpolation", "Linear interpolation 3-gram", "interpolation", 3),
    _ngram("gt3", "Good–Turing (Katz) 3-gram", "katz", 3, 165.2, prune=SINGLETONS),
    _ngram("gt5", "Good–Turing (Katz) 5-gram", "katz", 5, 162.3, prune=SINGLETONS),
    _ngram("original-kn3", "Original Kneser–Ney 3-gram", "original-kneser-ney", 3),
    _ngram("kn3", "Kneser–Ney 3-gram", "kneser-ney", 3, 148.3),
    _ngram("kn5", "Kneser–Ney 5-gram", "kneser-ney", 5, 141.2),
    _ngram("kn5-cache", "Kneser–Ney 5-gram with cache", "kneser-ney", 5, 125.7, cache=200),
]
NETWORKS = [
    Row("lstm-small", "LSTM small", _lstm(200, 20, 0.0, 0.1, 5, 0.5, 4, 13), 45, 114.5, ZAREMBA),
    Row("lstm-medium", "LSTM medium", _lstm(650, 35, 0.5, 0.05, 5, 0.8, 6, 39), ON_REQUEST, 82.7, ZAREMBA),
    Row("lstm-large", "LSTM large", _lstm(1500, 35, 0.65, 0.04, 10, 1 / 1.15, 14, 55), ON_REQUEST, 78.4, ZAREMBA),
    Row("quick", "Transformer, quick", _transformer(3, 192, 64, 32, 1800, 0.06), 5),
    Row("small", "Transformer, small", _transformer(3, 192, 64, 32, 4600, 0.16), 45),
    Row("medium", "Transformer, medium", _transformer(6, 256, 128, 32, 8000, 0.38, 8, **AVERAGED), 150),
    Row("gpu", "Transformer, large", _transformer(12, 512, 256, 32, 10_000, 0.52, 10, **LARGE), ON_REQUEST, 54.5, DAI),
    Row(
        "gpu-long",
        "Transformer, large and long",
        _transformer(16, 640, 256, 32, 30_000, 0.6, 30, **LARGE),
        ON_REQUEST,
        54.5,
        DAI,
    ),
]
ADAPTIVE = [
    Row("neural-cache", "With neural cache", {"networks": 1, "neural_cache": 2000}, 5, kind="adaptive"),
    Row("dynamic", "With dynamic evaluation", {"networks": 1, "dynamic": True}, 45, kind="adaptive"),
    Row("with-ngram", "With the 5-gram", {"networks": 1, "ngram": True}, 5, kind="combined"),
    Row("ensemble", "Ensemble", {"networks": 2, "fewest": 2}, 45, kind="combined"),
    Row(
        "everything",
        "Ensemble with all three",
        {"networks": 2, "fewest": 2, "neural_cache": 2000, "dynamic": True, "ngram": True},
        45,
        kind="adaptive, combined",
    ),
]
ROWS = {row.key: row for row in (*NGRAMS, *NETWORKS, *ADAPTIVE)}
