"""lmjax eval"""

import logging
from typing import Annotated

import tyro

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
from lmjax.config.schema import Holdout, Serving


def command(
    model: ModelName,
    data: Data,
    stride: Annotated[int | None, option("Tokens between windows. Default: half the window.")] = None,
    holdout: Annotated[Holdout | None, option("Score only the part that lmjax train holds out this way.")] = None,
    neural_cache: Annotated[int, option("Adaptive: predict from the states of the last N tokens too.", "N")] = 0,
    dynamic: Annotated[bool, tyro.conf.FlagCreatePairsOff, option("Adaptive: train on the text once scored.")] = False,
    mix: Annotated[tuple[str, ...], option("Mix with these n-grams or networks. Default: none.", "MODEL ...")] = (),
    tune: Annotated[tuple[str, ...], option("Held-out text to fit those three on. Default: none.", "PATH ...")] = (),
    precision: Serving = "float32",
    encoding: Encoding = "utf-8",
    text_field: TextField = "text",
    target_field: Annotated[str | None, option("With T5, score this field given --text-field. Default: none.")] = None,
    strict: Strict = False,
    plugin: Plugins = (),
    parallel: Parallel = EVERY_DEVICE,
    json: Json = False,
) -> None:
    """Perplexity of a model on a text, by a sliding window that scores every token once. BERT and T5 fill gaps."""
    loaded = lmjax.load(model, plugin=plugin, precision=precision, parallel=vars(parallel))
    others = [lmjax.load(each, plugin=plugin, precision=precision, parallel=vars(parallel)) for each in mix]
    result = loaded.eval(
        data,
        stride=stride,
        holdout=holdout,
        neural_cache=neural_cache,
        dynamic=dynamic,
        mix=others,
        tune=tune,
        encoding=encoding,
        text_field=text_field,
        target_field=target_field,
        strict=strict,
    )
    fields = vars(result)
    if fields.get("oov"):
        note = "%d unknown words were scored as <unk>, not spelled out: compare only with models of this vocabulary."
        logging.getLogger(__name__).warning(note, result.oov)
    if fields.get("impossible"):
        fields = fields | {
            "note": f"Perplexity is infinite: {result.impossible:,} tokens have probability 0, as maximum likelihood "
            "gives none to what training did not show. Use another --smoothing."
        }
    (print_json if json else print_fields)(fields)


def run(arguments: list[str]) -> None:
    parse(command, "eval", arguments)
