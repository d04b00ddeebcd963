"""lmjax eval"""

import logging
from typing import Annotated

import lmjax
from lmjax.cli.common import (
    Data,
    Encoding,
    Json,
    ModelName,
    Plugins,
    Strict,
    TextField,
    option,
    parse,
    print_fields,
    print_json,
)
from lmjax.cli.flags import EVERY_DEVICE, Parallel
from lmjax.config.schema import Holdout, Precision


def command(
    model: ModelName,
    data: Data,
    stride: Annotated[int | None, option("Tokens between windows. Default: half the window.")] = None,
    holdout: Annotated[Holdout | None, option("Score only the part that lmjax train holds out this way.")] = None,
    precision: Precision = "float32",
    encoding: Encoding = "utf-8",
    text_field: TextField = "text",
    strict: Strict = False,
    plugin: Plugins = (),
    parallel: Parallel = EVERY_DEVICE,
    json: Json = False,
) -> None:
    """Perplexity of a model on a text, by a sliding window that scores every token once."""
    loaded = lmjax.load(model, plugin=plugin, precision=precision, parallel=vars(parallel))
    result = loaded.eval(data, stride=stride, holdout=holdout, encoding=encoding, text_field=text_field, strict=strict)
    if result.oov:
        note = "%d unknown words were scored as <unk>, not spelled out: compare only with models of this vocabulary."
        logging.getLogger(__name__).warning(note, result.oov)
    fields = vars(result)
    if result.impossible:
        fields = fields | {
            "note": f"Perplexity is infinite: {result.impossible:,} tokens have probability 0, as maximum likelihood "
            "gives none to what training did not show. Use another --smoothing."
        }
    (print_json if json else print_fields)(fields)


def run(arguments: list[str]) -> None:
    parse(command, "eval", arguments)
