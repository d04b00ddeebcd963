"""lmjax score"""

import sys
from typing import Annotated, Any

import tyro

import lmjax
from lmjax.cli.common import Encoding, Json, ModelName, Plugins, Strict, TextField, json_line, option, parse
from lmjax.cli.flags import EVERY_DEVICE, Parallel
from lmjax.config.schema import Precision
from lmjax.text.showing import visible

LINES_AT_ONCE = 50_000


def _text_lines(score: Any) -> str:
    line = f"{score.logprob:.4f}\t{score.tokens}\t{score.text}\n"
    if score.per_token:
        line += "".join(f"  {part.surprisal:8.3f} bits  {part.token!r}\n" for part in score.per_token)
    return line


def command(
    model: ModelName,
    file: Annotated[str, tyro.conf.Positional, option("One sentence a line; - is standard input.", "FILE")] = "-",
    end: Annotated[bool, option("Score the end token too.")] = True,
    per_token: Annotated[bool, tyro.conf.FlagCreatePairsOff, option("Show each token's surprisal in bits.")] = False,
    precision: Precision = "float32",
    encoding: Encoding = "utf-8",
    text_field: TextField = "text",
    strict: Strict = False,
    plugin: Plugins = (),
    parallel: Parallel = EVERY_DEVICE,
    json: Json = False,
) -> None:
    """Print each line's log-probability in nats, its number of tokens, and the line."""
    from lmjax.text.reading import read_lines
    from lmjax.text.records import Reading

    loaded = lmjax.load(model, plugin=plugin, precision=precision, parallel=vars(parallel))
    lines = loaded.from_lead(lambda: read_lines(file, Reading(encoding, text_field, strict)))
    for first in range(0, len(lines), LINES_AT_ONCE):
        scores = loaded.score(lines[first : first + LINES_AT_ONCE], end=end, per_token=per_token)
        sys.stdout.write("".join(map(json_line, scores)) if json else visible("".join(map(_text_lines, scores))))


def run(arguments: list[str]) -> None:
    parse(command, "score", arguments)
