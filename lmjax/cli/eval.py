"""lmjax eval"""

import logging
from typing import Annotated

import lmjax
from lmjax.cli.options import (
    Data,
    Encoding,
    Json,
    ModelName,
    Plugins,
    Strict,
    Switch,
    TextField,
    Words,
    option,
)
from lmjax.cli.parsing import passed_on
from lmjax.cli.printing import print_fields
from lmjax.cli.settings import EVERY_DEVICE, Parallel
from lmjax.config.schema import Holdout, Serving


def command(
    model: ModelName,
    data: Data,
    stride: Annotated[int | None, option("Tokens between windows. Default: half the window.")] = None,
    holdout: Annotated[Holdout | None, option("Score only the part that lmjax train holds out this way.")] = None,
    neural_cache: Annotated[int, option("Adaptive: predict from the states of the last N tokens too.", "N")] = 0,
    dynamic: Annotated[Switch, option("Adaptive: train on the text once scored.")] = False,
    mix: Annotated[Words, option("Mix with these n-grams or networks. Default: none.", "MODEL ...")] = (),
    tune: Annotated[Words, option("Held-out text to fit those three on. Default: none.", "PATH ...")] = (),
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
    options = passed_on(locals(), "model", "mix", "precision", "plugin", "parallel")
    loaded, *others = (
        lmjax.load(each, plugin=plugin, precision=precision, parallel=vars(parallel)) for each in (model, *mix)
    )
    result = loaded.eval(**options, mix=others)
    fields = vars(result)
    if fields.get("oov"):
        note = "%d unknown words were scored as <unk>, not spelled out: compare only with models of this vocabulary."
        logging.getLogger(__name__).warning(note, result.oov)
    if fields.get("impossible"):
        fields = fields | {
            "note": f"Perplexity is infinite: {result.impossible:,} tokens have probability 0, as maximum likelihood "
            "gives none to what training did not show. Use another --smoothing."
        }
    print_fields(fields, json)
