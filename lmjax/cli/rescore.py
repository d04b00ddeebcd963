"""lmjax rescore"""

from typing import Annotated, Literal

import lmjax
from lmjax.api.rescoring import Form
from lmjax.cli.options import Encoding, Json, ModelName, Plugins, Words, option
from lmjax.cli.parsing import passed_on
from lmjax.cli.printing import print_fields, print_json
from lmjax.cli.settings import EVERY_DEVICE, Parallel
from lmjax.config.schema import Serving
from lmjax.text.showing import visible


def command(
    model: ModelName,
    data: Annotated[Words, option("N-best lists: JSON lines, or ESPnet's decoding folder.", "PATH ...")],
    tune: Annotated[
        Words, option("Other lists, with references, to fit the weights on. Default: none.", "PATH ...")
    ] = (),
    references: Annotated[Words, option("Lines of an id and its text. Default: the lists' own.", "FILE ...")] = (),
    out: Annotated[str | None, option("Write each list's choice as JSON lines. Default: none.", "FILE")] = None,
    metric: Annotated[Literal["wer", "bleu"], option("bleu reports chrF too.")] = "wer",
    weight: Annotated[float | None, option("Of the model's log-probability. Default: tuned, or 0.3.")] = None,
    length_bonus: Annotated[float | None, option("For each word. Default: tuned, or half of what one costs.")] = None,
    form: Annotated[Form | None, option("How the model reads a hypothesis. Default: as suits it.")] = None,
    encoding: Encoding = "utf-8",
    precision: Serving = "float32",
    plugin: Plugins = (),
    parallel: Parallel = EVERY_DEVICE,
    json: Json = False,
) -> None:
    """Rerank n-best lists. Lists with no references, and no --out, get their choices printed."""
    found = lmjax.rescore(**passed_on(locals()))
    if found.figures or out:
        chosen = {"weight": found.weight, "length_bonus": found.length_bonus, "form": found.form}
        print_fields({"lists": len(found.best), **found.figures, **chosen}, json)
    else:
        for each in found.best:
            print_json(each) if json else print(visible(f"{each['id']} {each['text']}"))
