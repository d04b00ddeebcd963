"""lmjax vectors train | near | eval | plot | convert"""

from typing import Annotated, Literal

import tyro

import lmjax
from lmjax.cli.options import Data, Encoding, Json, Plugins, Quiet, Strict, Switch, TextField, Words, option
from lmjax.cli.parsing import argument_text, passed_on
from lmjax.cli.printing import print_fields, print_json, print_table
from lmjax.interface import UserError

Vectors = Annotated[str, tyro.conf.Positional, option("A word2vec or GloVe file, or a network.", "VECTORS")]
Out = Annotated[str, option("The file to write: binary if it ends in .bin, or else text. Either may add .gz.", "FILE")]


def train(
    data: Data,
    out: Out,
    method: Literal["skip-gram", "cbow"] = "skip-gram",
    dimensions: int = 100,
    window: Annotated[int, option("The most words on each side that are context.")] = 5,
    negatives: Annotated[int, option("Noise words for each true one.")] = 5,
    sample: Annotated[float, option("Words with more than this share of the text are thinned; 0 is off.")] = 1e-4,
    learning_rate: float = 0.05,
    min_count: Annotated[int, option("Rarer words are left out.")] = 5,
    epochs: int = 5,
    raw: Annotated[Switch, option("Keep case and punctuation.")] = False,
    seed: int = 0,
    threads: Annotated[int | None, option("Only 1 repeats a result exactly. Default: one a core.")] = None,
    encoding: Encoding = "utf-8",
    text_field: TextField = "text",
    strict: Strict = False,
    quiet: Quiet = False,
    json: Json = False,
) -> None:
    """Train skip-gram or CBOW vectors."""
    trained = lmjax.train_vectors(**passed_on(locals()))
    print_fields({"file": out} | trained.details, json)


def near(
    vectors: Vectors,
    query: Annotated[Words, tyro.conf.Positional, option("A word, or a sum: king - man + woman.", "WORD ...")],
    top: int = 10,
    encoding: Encoding = "utf-8",
    plugin: Plugins = (),
    json: Json = False,
) -> None:
    """List the words nearest to a word or a sum of words."""
    found = lmjax.load_vectors(vectors, encoding=encoding, plugin=plugin).near(argument_text(" ".join(query)), top=top)
    if json:
        print_json({"neighbours": found})
    else:
        print_table(["word", "cosine"], ([each.word, f"{each.similarity:.4f}"] for each in found))


def evaluate(
    vectors: Vectors,
    analogies: Annotated[str | None, option("Such as questions-words.txt. Default: none.", "FILE")] = None,
    similarity: Annotated[Words, option("Such as WordSim-353 and SimLex-999. Default: none.", "FILE ...")] = (),
    words: Annotated[int, option("Analogies are among this many of the commonest words.")] = 300_000,
    encoding: Encoding = "utf-8",
    plugin: Plugins = (),
    json: Json = False,
) -> None:
    """Score analogies and word similarity, with their coverage."""
    if not (analogies or similarity):
        raise UserError("Give --analogies, --similarity, or both.")
    loaded = lmjax.load_vectors(vectors, encoding=encoding, plugin=plugin)
    sections = loaded.analogies(analogies, words=words) if analogies else []
    ratings = list(map(loaded.similarity, similarity))
    if json:
        print_json({"analogies": sections, "similarity": ratings})
        return
    rows = [
        [e.name, e.questions, f"{e.covered / e.questions:.1%}", f"{e.accuracy:.1%}" if e.covered else "", "", ""]
        for e in sections
    ]
    rows += [
        [e.name, e.pairs, f"{e.covered / e.pairs:.1%}", "", f"{e.spearman:.3f}", f"{e.pearson:.3f}"] for e in ratings
    ]
    print_table(["test", "items", "covered", "accuracy", "Spearman", "Pearson"], rows)


def plot(
    vectors: Vectors,
    pairs: Annotated[Words, tyro.conf.Positional, option("Such as man:woman king:queen.", "PAIR ...")],
    out: Annotated[str, option("A .png, .svg or .pdf file.", "FILE")],
    encoding: Encoding = "utf-8",
    plugin: Plugins = (),
) -> None:
    """Draw pairs of words in two dimensions."""
    lmjax.load_vectors(vectors, encoding=encoding, plugin=plugin).plot(
        [argument_text(each).split(":") for each in pairs], out
    )


def convert(vectors: Vectors, out: Out, encoding: Encoding = "utf-8", plugin: Plugins = ()) -> None:
    """Write vectors, or a network's embedding table, as a word2vec file."""
    lmjax.load_vectors(vectors, encoding=encoding, plugin=plugin).save(out)


ACTIONS = {"train": train, "near": near, "eval": evaluate, "plot": plot, "convert": convert}
