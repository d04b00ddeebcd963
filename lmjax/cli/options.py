"""The options that several commands have."""

from typing import Annotated, Any

import tyro

Words = tuple[str, ...]
Switch = Annotated[bool, tyro.conf.FlagCreatePairsOff]  # off unless given, so it needs no --no- form


def option(help: str, metavar: str | None = None) -> Any:
    # The parser would add "(default: None)" to a help that already says what happens.
    hint = "" if "Default:" in help else None
    return tyro.conf.arg(help=help, metavar=metavar, help_behavior_hint=hint)


MODEL_HELP = (
    "A run folder, RUN@latest or RUN@STEP; a Hugging Face name or folder; an n-gram or ARPA file; or a mixture."
)
ModelName = Annotated[str, tyro.conf.Positional, option(MODEL_HELP, "MODEL")]
Plugins = Annotated[Words, option("Modules or .py files that hold the run's own parts. Default: none.", "MODULE ...")]
Json = Annotated[Switch, option("Print JSON.")]
Quiet = Annotated[Switch, option("Show no progress.")]
Baseline = Annotated[str | None, option("A variant, or previous for the row above. Default: the first.", "NAME")]
Samples = Annotated[bool, option("Show a sample of each variant.")]
Data = Annotated[Words, option("Files, folders, globs, URLs or hf:NAME[:CONFIG[:SPLIT]].", "PATH ...")]
Encoding = Annotated[str, option("Text encoding of the files.")]
TextField = Annotated[str, option("The field or column that holds a record's text.")]
Strict = Annotated[Switch, option("Stop at a damaged record instead of reporting it.")]
Delimiter = Annotated[str | None, option("Between a table's fields: a character, or tab. Default: by its header.")]
SkipRows = Annotated[int, option("Lines to skip at the top of a table.")]
