"""lmjax correct"""

import sys
from typing import Annotated

import lmjax
from lmjax.cli.options import (
    Encoding,
    Json,
    ModelName,
    Plugins,
    Switch,
    Words,
    option,
)
from lmjax.cli.parsing import passed_on
from lmjax.cli.printing import print_fields, print_json
from lmjax.cli.settings import EVERY_DEVICE, Parallel
from lmjax.config.schema import Serving
from lmjax.text.showing import visible


def command(
    model: ModelName,
    data: Annotated[Words, option("Text files or folders of them; - is standard input.", "PATH ...")] = ("-",),
    out: Annotated[str | None, option("A new file, or a folder for several. Default: print the text.", "PATH")] = None,
    diff: Annotated[Switch, option("Print the changes as a unified diff.")] = False,
    ocr: Annotated[Words, option("Pages to learn the confusions from. Default: the usual ones.", "PATH ...")] = (),
    truth: Annotated[Words, option("Their true texts, under the same names. Default: none.", "PATH ...")] = (),
    lexicon: Annotated[Words, option("Any text whose words are right. Default: none.", "PATH ...")] = (),
    references: Annotated[Words, option("True texts of --data, to measure against. Default: none.", "PATH ...")] = (),
    spacing: Annotated[bool, option("Mend the spaces around punctuation.")] = True,
    encoding: Encoding = "utf-8",
    precision: Serving = "float32",
    plugin: Plugins = (),
    parallel: Parallel = EVERY_DEVICE,
    json: Json = False,
) -> None:
    """Correct OCR's errors, keeping the layout. With --out or --references, figures are printed and not the text."""
    found = lmjax.correct(**passed_on(locals(), "diff"))
    shown = visible if sys.stdout.isatty() else str  # a form feed in a redirected page is layout
    if json and (out or references) and not diff:
        print_json(found.figures)
    elif json:
        for page in found.pages:
            print_json({"name": page.name, "text": page.text} | ({"diff": page.diff()} if diff else {}))
    elif diff or not (out or references):
        for page in found.pages:
            text = page.diff() if diff else page.text
            print(shown(text), end="\n" * (page is not found.pages[-1] and text[-1:] not in ("", "\n")))
    else:
        print_fields(found.figures)
