"""lmjax correct"""

import sys
from typing import Annotated, Any

import tyro

import lmjax
from lmjax.cli.common import Encoding, Files, Json, ModelName, Plugins, option, parse, print_fields, print_json
from lmjax.cli.flags import EVERY_DEVICE, Parallel
from lmjax.config.schema import Serving
from lmjax.text.showing import visible


def command(
    model: ModelName,
    data: Annotated[Files, option("Text files or folders of them; - is standard input.", "PATH ...")] = ("-",),
    out: Annotated[str | None, option("A new file, or a folder for several. Default: print the text.", "PATH")] = None,
    diff: Annotated[bool, tyro.conf.FlagCreatePairsOff, option("Print the changes as a unified diff.")] = False,
    ocr: Annotated[Files, option("Pages to learn the confusions from. Default: the usual ones.", "PATH ...")] = (),
    truth: Annotated[Files, option("Their true texts, under the same names. Default: none.", "PATH ...")] = (),
    lexicon: Annotated[Files, option("Any text whose words are right. Default: none.", "PATH ...")] = (),
    references: Annotated[Files, option("True texts of --data, to measure against. Default: none.", "PATH ...")] = (),
    spacing: Annotated[bool, option("Mend the spaces around punctuation.")] = True,
    encoding: Encoding = "utf-8",
    precision: Serving = "float32",
    plugin: Plugins = (),
    parallel: Parallel = EVERY_DEVICE,
    json: Json = False,
) -> None:
    """Correct OCR's errors, keeping the layout. With --out or --references, figures are printed and not the text."""
    options: dict[str, Any] = locals() | {"parallel": vars(parallel)}
    found = lmjax.correct(**{name: value for name, value in options.items() if name not in ("json", "diff")})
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


def run(arguments: list[str]) -> None:
    parse(command, "correct", arguments)
