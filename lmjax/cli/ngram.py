"""lmjax ngram train | counts | compare | convert"""

from typing import Annotated, Any

import tyro

import lmjax
from lmjax.cli.options import Data, Encoding, Json, Strict, Switch, TextField, Words, option
from lmjax.cli.parsing import argument_text, passed_on
from lmjax.cli.printing import print_fields, print_json, print_table
from lmjax.files import expanded
from lmjax.ngram.smoothers import SMOOTHERS

Out = Annotated[str, option("The file to write: ARPA if it ends in .arpa or .arpa.gz.", "FILE")]
Tokens = Annotated[str, option("word, char, byte, bpe, unigram, or a tokenizer file or run folder.", "KIND")]
Valid = Annotated[Words, option("Text to tune on. Default: every tenth line of the data.", "PATH ...")]
VocabSize = Annotated[int | None, option("Most tokens in the vocabulary. Default: all words.")]
MinCount = Annotated[int, option("Rarer words become <unk>.")]
Vocab = Annotated[str | None, option("The vocabulary, a word a line. Default: from the data.", "FILE")]


def _describe(model: Any, json: bool) -> None:
    details = {"file": model.name} | model.details
    if json:
        print_json(details)
        return
    details.pop("discounts", None)
    lists = {name: value for name, value in details.items() if isinstance(value, list)}
    print_fields(details | {name: " ".join(f"{round(each, 4):,}" for each in value) for name, value in lists.items()})


def train(
    data: Data,
    out: Out,
    order: Annotated[int, option("Tokens in the longest n-gram.")] = 5,
    smoothing: Annotated[str, option(f"One of {', '.join(SMOOTHERS)}.", "NAME")] = "kneser-ney",
    valid: Valid = (),
    prune: Annotated[tuple[int, ...], option("By order, drop counts up to these. Default: none.", "COUNT ...")] = (),
    tokenizer: Tokens = "word",
    vocab_size: VocabSize = None,
    min_count: MinCount = 1,
    vocab: Vocab = None,
    closed: Annotated[Switch, option("Keep nothing back for <unk>, as SRILM.")] = False,
    encoding: Encoding = "utf-8",
    text_field: TextField = "text",
    strict: Strict = False,
    json: Json = False,
) -> None:
    """Estimate a model from text with a sentence a line."""
    _describe(lmjax.train_ngram(**passed_on(locals())), json)


def counts(
    data: Data,
    order: Annotated[int | None, option("The highest order. Default: 5, or what the context needs.")] = None,
    context: Annotated[str | None, option("List what follows this; <s> opens a line. Default: none.", "TEXT")] = None,
    top: Annotated[int, option("How many continuations to list.")] = 10,
    tokenizer: Tokens = "word",
    encoding: Encoding = "utf-8",
    text_field: TextField = "text",
    strict: Strict = False,
    json: Json = False,
) -> None:
    """Count n-grams by order, and the continuations of a context."""
    context = context and argument_text(context)
    result = lmjax.count_ngrams(**passed_on(locals()))
    if json:
        print_json(result)
        return
    rows = [[f"{number:,}" for number in vars(each).values()] for each in result.orders]
    print_table(["order", "total", "unique", "singletons"], rows)
    if context is not None:
        print(f"\n{context!r} is seen {result.context_count:,} times")
    if result.continuations:
        rows = [[repr(each.token), f"{each.count:,}", f"{each.probability:.4f}"] for each in result.continuations]
        print_table(["next", "count", "probability"], rows)


def compare(
    data: Data,
    test: Annotated[Words, option("The text to score.", "PATH ...")],
    order: Annotated[tuple[int, ...], option("One or several.", "N ...")] = (3,),
    smoothing: Annotated[Words, option("Default: all.", "NAME ...")] = tuple(SMOOTHERS),
    valid: Valid = (),
    plot: Annotated[str | None, option("Draw the table in this PNG, SVG or PDF. Default: none.", "FILE")] = None,
    tokenizer: Tokens = "word",
    vocab_size: VocabSize = None,
    min_count: MinCount = 1,
    vocab: Vocab = None,
    encoding: Encoding = "utf-8",
    text_field: TextField = "text",
    strict: Strict = False,
    json: Json = False,
) -> None:
    """Tabulate the perplexity of each smoother."""
    rows = lmjax.compare_ngrams(**passed_on(locals()))
    if json:
        print_json({"rows": rows})
        return
    cells = [[row.smoothing, row.order, f"{row.perplexity:.2f}", f"{row.perplexity_without_oov:.2f}"] for row in rows]
    print_table(["smoothing", "order", "perplexity", "without unknown"], cells)
    print(f"\n{rows[0].tokens:,} tokens, line ends among them; {rows[0].oov:,} unknown words")


def convert(
    model: Annotated[str, tyro.conf.Positional, option("An n-gram model in either format.", "MODEL")],
    out: Out,
    encoding: Encoding = "utf-8",
    json: Json = False,
) -> None:
    """Convert between ARPA and lmjax's own format, which opens at once."""
    from lmjax.api.loading import load_ngram

    loaded = load_ngram(expanded(model), encoding)
    loaded.save(out)
    _describe(loaded, json)


ACTIONS = {"train": train, "counts": counts, "compare": compare, "convert": convert}
