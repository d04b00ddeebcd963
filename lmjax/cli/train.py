"""lmjax train"""

import dataclasses
from typing import Annotated, Any, get_origin

import tyro

import lmjax
from lmjax.cli.common import Json, Plugins, option, parse, print_fields, print_json
from lmjax.config.presets import PRESETS
from lmjax.config.schema import Part
from lmjax.config.settings import FIELDS, GROUPS, value_type


def _flag(key: str) -> tuple[str, Any, None]:
    """A setting as a flag that is `None` unless given, so that presets and automatic choices show through."""
    field, kind = FIELDS[key], value_type(key)
    text = field.metadata["help"]
    if "Default:" not in text and field.default is not None:
        text += f" Default: {str(field.default).lower()}."
    described = option(text, "PATH ..." if get_origin(kind) is tuple else None)
    return field.name, Annotated[(str if kind == Part else kind) | None, described], None


def _flags(name: str, doc: str, fields: list[Any]) -> Any:
    return dataclasses.make_dataclass(name, fields, frozen=True, namespace={"__doc__": doc})


def _command() -> Any:
    groups = {
        name: _flags(name, kind.__doc__, [_flag(key) for key in FIELDS if key.startswith(f"{name}.")])
        for name, kind in GROUPS.items()
    }
    fields = [
        ("out", Annotated[str | None, option("The run folder. Default: runs/NAME, after the data.", "RUN")], None),
        ("preset", Annotated[str | None, option(f"One of {', '.join(PRESETS)}. Default: none.", "NAME")], None),
        (
            "config",
            Annotated[str | None, option("A TOML file of settings; flags override it. Default: none.", "FILE")],
            None,
        ),
        *(_flag(key) for key in FIELDS if "." not in key),
        ("plugin", Plugins, ()),
        ("quiet", Annotated[bool, tyro.conf.FlagCreatePairsOff, option("Show no progress.")], False),
        ("json", Json, False),
        *((name, flags, flags()) for name, flags in groups.items()),
    ]
    return _flags("Train", "Train a GPT on your text. The same command again resumes.", fields)


def run(arguments: list[str]) -> None:
    options = dataclasses.asdict(parse(_command(), "train", arguments))
    as_json = options.pop("json")
    model = lmjax.train(**options)
    from lmjax.evaluation.perplexity import perplexity

    loss = model.checkpoint.valid_loss
    result = {
        "run": str(model.run.path),
        "parameters": model.parameters,
        "steps": model.config.steps,
        "best_step": model.checkpoint.step,
        "valid_loss": loss,
        "valid_perplexity": None if loss is None else perplexity(loss),
    }
    (print_json if as_json else print_fields)(result)
