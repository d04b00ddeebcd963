"""lmjax predict"""

from typing import Annotated, Any

import tyro

import lmjax
from lmjax.cli.options import (
    Delimiter,
    Encoding,
    Json,
    ModelName,
    Plugins,
    SkipRows,
    Strict,
    Words,
    option,
)
from lmjax.cli.parsing import argument_text
from lmjax.cli.printing import print_json
from lmjax.cli.settings import EVERY_DEVICE, Parallel
from lmjax.config.schema import Serving
from lmjax.interface import UserError
from lmjax.text.showing import visible


def _show(prediction: Any, is_alone: bool) -> str:
    if prediction.words:
        return "".join(f"{word}\t{tag}\n" for word, tag in zip(prediction.words, prediction.label, strict=True))
    if prediction.candidates and is_alone:
        return "\n".join(f"{each.probability:.4f}  {each.token!r}" for each in prediction.candidates)
    label = f"{prediction.label:.6g}" if isinstance(prediction.label, float) else prediction.label
    return "\t".join(
        " ".join(each.split()) for each in ([label] if is_alone else [str(prediction.row), label, *prediction.texts])
    )


def command(
    model: ModelName,
    text: Annotated[
        Words,
        tyro.conf.Positional,
        option("The text so far; or a fine-tuned model's texts, and then any choices. Default: none.", "TEXT ..."),
    ] = (),
    data: Annotated[str | None, option("A table, or lines, for a fine-tuned model. Default: none.", "FILE")] = None,
    top: Annotated[int, option("How many tokens or labels to list.")] = 10,
    text_field: Annotated[Words, option("The table's columns. Default: as in training.", "NAME ...")] = (),
    encoding: Encoding = "utf-8",
    delimiter: Delimiter = None,
    skip_rows: SkipRows = 0,
    strict: Strict = False,
    precision: Serving = "float32",
    plugin: Plugins = (),
    parallel: Parallel = EVERY_DEVICE,
    json: Json = False,
) -> None:
    """List the likeliest next tokens, the fillers of each [MASK], or the labels that a fine-tuned model gives."""
    if bool(text) == bool(data):
        raise UserError("Give predict a TEXT or, for a fine-tuned model, --data.")
    texts = tuple(map(argument_text, text))
    loaded = lmjax.load(model, plugin=plugin, precision=precision, parallel=vars(parallel))
    if loaded.task or data:
        reading: Any = {"encoding": encoding, "delimiter": delimiter, "skip_rows": skip_rows, "strict": strict}
        for each in loaded.label(data or [texts], top=top, text_field=text_field, **reading):
            print_json(each.record()) if json else print(visible(_show(each, not data)))
        return
    if len(texts) > 1:
        raise UserError("This model reads one TEXT. Put quotes around it.")
    found: Any = loaded.predict(texts[0], top=top)
    for position, candidates in enumerate(found if isinstance(found[0], list) else [found]):
        if json:
            print_json({"candidates": candidates})
        else:
            print("\n" * bool(position) + "\n".join(f"{each.probability:.4f}  {each.token!r}" for each in candidates))
