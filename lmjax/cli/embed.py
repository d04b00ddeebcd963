"""lmjax embed"""

import io
import logging
from pathlib import Path
from typing import Annotated, Any

import tyro

import lmjax
from lmjax.cli.options import (
    Encoding,
    Json,
    ModelName,
    Plugins,
    Strict,
    Switch,
    TextField,
    option,
)
from lmjax.cli.printing import print_json
from lmjax.cli.settings import EVERY_DEVICE, Parallel
from lmjax.config.schema import Level, Pooling, Serving
from lmjax.files import replacing, require_new
from lmjax.interface import UserError


def _save(path: Path, vectors: Any) -> None:
    import numpy as np

    with replacing(path) as file:
        np.save(file, vectors)


def command(
    model: ModelName,
    file: Annotated[str, tyro.conf.Positional, option("The text; - is standard input.", "FILE")] = "-",
    level: Annotated[
        Level, option("A vector for each token of each line, each line, or each file or record.")
    ] = "sentence",
    pooling: Annotated[Pooling, option("Which of a text's token vectors make its own.")] = "mean",
    normalize: Annotated[Switch, option("Scale each vector to length 1.")] = False,
    layer: Annotated[int | None, option("Take the states after this many blocks. Default: all.")] = None,
    out: Annotated[Path | None, option("Write a NumPy array, a row a vector. Default: print them.", "FILE.npy")] = None,
    precision: Serving = "float32",
    encoding: Encoding = "utf-8",
    text_field: TextField = "text",
    strict: Strict = False,
    plugin: Plugins = (),
    parallel: Parallel = EVERY_DEVICE,
    json: Json = False,
) -> None:
    """Vectors from a network's hidden states."""
    import numpy as np

    from lmjax.text.reading import read_documents, read_lines
    from lmjax.text.records import Reading

    if out and out.suffix.lower() != ".npy":
        raise UserError(f"--out {out} must end in .npy.")
    path = require_new(out) if out else None  # an array has no room for a mark that would show it to be lmjax's
    if level == "document" and file == "-":
        raise UserError("--level document needs a file, a folder or a glob.")
    loaded: Any = lmjax.load(model, plugin=plugin, precision=precision, parallel=vars(parallel))
    how = Reading(encoding, text_field, strict)
    texts = loaded.from_lead(
        lambda: read_documents(file, how, "valid") if level == "document" else read_lines(file, how)
    )
    vectors = loaded.embed(texts, level=level, pooling=pooling, normalize=normalize, layer=layer)
    if path:
        loaded.from_lead(lambda: _save(path, np.concatenate(vectors) if level == "token" and texts else vectors))
        unit = {"sentence": "line", "token": "token of a line", "document": "file or record"}[level]
        logging.getLogger(__name__).info("%s has a row for each %s that is not blank. --json pairs them.", out, unit)
    for text, each in zip(texts, vectors, strict=True) if json or not out else ():
        if not json:
            np.savetxt(lines := io.StringIO(), np.atleast_2d(each), "%.7g")
            print(lines.getvalue(), end="\n" * (level == "token"))
        elif level == "token":
            print_json({"text": text, "tokens": loaded.token_names(text), "vectors": each.tolist()})
        else:
            print_json({"text": text, "vector": each.tolist()})
