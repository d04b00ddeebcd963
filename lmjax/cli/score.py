"""lmjax score"""

import sys
from collections.abc import Iterable, Sequence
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
from lmjax.cli.settings import EVERY_DEVICE, Parallel
from lmjax.config.schema import Serving
from lmjax.files import json_line
from lmjax.interface import UserError
from lmjax.text.showing import visible


def _text_lines(scores: Sequence[Any]) -> str:
    if scores and hasattr(scores[0], "probability"):
        return "".join(f"{each.probability:.4f}\t{each.first}\t{each.second}\n" for each in scores)
    lines = [f"{each.logprob:.4f}\t{each.tokens}\t{each.text}\n" for each in scores]
    if scores and scores[0].per_token is not None:
        for index, each in enumerate(scores):
            lines[index] += "".join(f"  {part.surprisal:8.3f} bits  {part.token!r}\n" for part in each.per_token)
    return "".join(lines)


def _read_pairs(file: str, how: Any, target_field: str | None) -> list[tuple[str, str]]:
    from lmjax.text.pairs import read_pairs
    from lmjax.text.reading import read_lines

    if target_field:
        return read_pairs(file, how, target_field)
    if file.lower().endswith(".tsv"):
        return read_pairs(file, how._replace(text_field="1"), "2")
    lines = read_lines(file, how)
    if wrong := next((line for line in lines if line.count("\t") != 1), None):
        raise UserError(f"--pairs needs one tab in each line, between its two texts. This line differs: {wrong!r:.80}")
    return [line.partition("\t")[::2] for line in lines]


def command(
    model: ModelName,
    file: Annotated[str, tyro.conf.Positional, option("One sentence a line; - is standard input.", "FILE")] = "-",
    end: Annotated[bool, option("Score the end token too.")] = True,
    per_token: Annotated[Switch, option("Show each token's surprisal in bits.")] = False,
    pairs: Annotated[Switch, option("Two texts a line, split by a tab, for BERT and T5.")] = False,
    precision: Serving = "float32",
    encoding: Encoding = "utf-8",
    text_field: TextField = "text",
    target_field: Annotated[str | None, option("Pairs, from --text-field and this field. Default: none.")] = None,
    strict: Strict = False,
    plugin: Plugins = (),
    parallel: Parallel = EVERY_DEVICE,
    json: Json = False,
) -> None:
    """Print each line's log-probability in nats, its number of tokens, and the line. BERT's is a pseudo-likelihood."""
    from lmjax.text.reading import read_lines
    from lmjax.text.records import Reading

    loaded = lmjax.load(model, plugin=plugin, precision=precision, parallel=vars(parallel))
    how = Reading(encoding, text_field, strict)
    if pairs or target_field:
        sides = loaded.from_lead(lambda: [text for pair in _read_pairs(file, how, target_field) for text in pair])
        blocks: Iterable[Any] = [
            loaded.score_pairs(list(zip(sides[::2], sides[1::2], strict=True)), per_token=per_token)
        ]
    else:
        blocks = loaded.score_parts(loaded.from_lead(lambda: read_lines(file, how)), end=end, per_token=per_token)
    for scores in blocks:
        sys.stdout.write("".join(map(json_line, scores)) if json else visible(_text_lines(scores)))
