"""lmjax prepare"""

from typing import Annotated, Literal

import lmjax
from lmjax.cli.options import (
    Data,
    Encoding,
    Json,
    Quiet,
    Strict,
    TextField,
    Words,
    option,
)
from lmjax.cli.parsing import passed_on
from lmjax.cli.printing import print_fields, print_json


def command(
    data: Data,
    out: Annotated[str, option("The folder to write.", "DIR")],
    clean: Annotated[Literal["none", "c4"], option("c4: the line, page and span rules of the T5 paper.")] = "none",
    language: Annotated[str | None, option("A code such as en, or any. Default: en with c4.", "CODE")] = None,
    block_list: Annotated[str | None, option("Drop documents with any of these lines. Default: none.", "FILE")] = None,
    dedup: Annotated[Literal["none", "exact", "near"] | None, option("Duplicates. Default: near with c4.")] = None,
    exclude: Annotated[Words, option("Drop documents that overlap these. Default: none.", "PATH ...")] = (),
    valid_share: Annotated[float | None, option("Share held out. Default: a tenth, or 500,000 characters.")] = None,
    tokenizer: Annotated[str, option("char, byte, word, bpe, unigram, or a file or folder with one.", "KIND")] = "bpe",
    vocab_size: Annotated[int | None, option("Most tokens in the vocabulary. Default: by kind and size.")] = None,
    encoding: Encoding = "utf-8",
    text_field: TextField = "text",
    strict: Strict = False,
    workers: Annotated[int | None, option("Processes. Default: one a core, from 8 MiB of files.")] = None,
    scheduler: Annotated[str | None, option("Run on this Dask cluster. Default: here.", "ADDRESS")] = None,
    quiet: Quiet = False,
    json: Json = False,
) -> None:
    """Clean, deduplicate and tokenize a corpus into shards for lmjax train. The same command again resumes."""
    manifest = lmjax.prepare(**passed_on(locals()))
    result = {"out": out} | {key: manifest[key] for key in ("documents_read", "documents", "tokens")}
    result |= {f"valid_{key}": manifest["valid"][key] for key in ("documents", "tokens")}
    if json:
        print_json(result | {key: manifest[key] for key in ("dropped", "damage", "skipped_files")})
        return
    print_fields(result)
    for unit, counts in manifest["dropped"].items():
        print(f"\n{unit} dropped", *(f"{count:>12,}  {rule}" for rule, count in counts.items()), sep="\n")
