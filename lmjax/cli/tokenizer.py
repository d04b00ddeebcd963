"""lmjax tokenizer train | encode | decode"""

from typing import Annotated

import tyro

import lmjax
from lmjax.cli.options import Data, Encoding, Json, Strict, TextField, option
from lmjax.cli.parsing import argument_text
from lmjax.cli.printing import print_fields, print_json
from lmjax.files import require_new
from lmjax.text.showing import visible

TokenizerFile = Annotated[str, tyro.conf.Positional, option("A tokenizer file or a run folder.", "TOKENIZER")]


def train(
    data: Data,
    out: Annotated[str, option("The new file to write.", "FILE")],
    tokenizer: Annotated[str, option("char, byte, word, bpe or unigram.", "KIND")] = "bpe",
    vocab_size: Annotated[int | None, option("Most tokens in the vocabulary. Default: by kind.")] = None,
    encoding: Encoding = "utf-8",
    text_field: TextField = "text",
    strict: Strict = False,
    json: Json = False,
) -> None:
    """Train a tokenizer, for lmjax train --tokenizer FILE."""
    require_new(out)
    trained = lmjax.train_tokenizer(
        data, tokenizer, vocab_size, encoding=encoding, text_field=text_field, strict=strict
    )
    trained.save(out)
    print_fields({"file": out, "kind": trained.kind, "vocab_size": trained.vocab_size}, json)


def encode(
    tokenizer: TokenizerFile,
    text: Annotated[str, tyro.conf.Positional, option("What to encode.", "TEXT")],
    json: Json = False,
) -> None:
    """Show a text's ids and tokens."""
    from lmjax.text.formats import normalize

    loaded = lmjax.load_tokenizer(tokenizer)
    ids = loaded.encode(normalize(argument_text(text))).tolist()
    if json:
        print_json({"ids": ids, "tokens": list(map(loaded.token_name, ids))})
    else:
        print("\n".join(f"{token}\t{loaded.token_name(token)!r}" for token in ids))


def decode(tokenizer: TokenizerFile, ids: tyro.conf.Positional[tuple[int, ...]], json: Json = False) -> None:
    """Show the text of some ids."""
    text = lmjax.load_tokenizer(tokenizer).decode(ids)
    if json:
        print_json({"text": text})
    else:
        print(visible(text))


ACTIONS = {"train": train, "encode": encode, "decode": decode}
