"""A run folder's record: what was asked for, what was chosen, and on which data."""

import dataclasses
import hashlib
import platform
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import lmjax
from lmjax.config.code_digest import code_digests
from lmjax.config.plugins import Plugins, supply_parts, with_names
from lmjax.config.schema import TrainConfig
from lmjax.config.settings import FIELDS, Settings, flag, flatten, to_config
from lmjax.data.boundaries import TextKind
from lmjax.files import holds_record, read_record, require_like, write_record
from lmjax.interface import UserError
from lmjax.text.sources import public_name
from lmjax.text.tokenizers import Tokenizer

FORMAT_VERSION = 1
RECORD_NAME = "run.json"
DIVERGENCE_NAME = "diverged.json"
LAYOUT = {
    "settings": {"seed": int, "steps": int},
    "text_kind": str,
    "data": {"sha256": str, "valid": [{"name": str, "sha256": str, "tokens": int, "bytes": int, "oov": int}]},
    "model": {"parameters": int, "flops_per_token": int, "vocab_size": int, "tokenizer": str, "code": dict},
    "environment": dict.fromkeys(("hardware", "precision", "jax", "code_sha256"), str),
}


@dataclass(frozen=True)
class Run:
    path: Path
    asked: Settings  # by the preset, the config file and the flags
    settings: Settings  # all of them, with the automatic choices frozen
    text_kind: TextKind
    data: dict[str, Any]
    model: dict[str, Any]  # its size, and hashes of its tokenizer and plug-ins
    environment: dict[str, str]

    @classmethod
    def open(cls, path: Path) -> Self:
        if not (path / RECORD_NAME).exists():
            cause = f"has no {RECORD_NAME}" if path.exists() else "does not exist"
            raise UserError(f"{path} is not a run folder: it {cause}. Give the --out folder of lmjax train.")
        with read_record(path / RECORD_NAME, "run", FORMAT_VERSION) as record:
            require_like(record, LAYOUT)
            asked, settings = flatten(record["asked"]), flatten(record["settings"])
            return cls(path, asked, settings, *(record[name] for name in ("text_kind", "data", "model", "environment")))

    @property
    def model_settings(self) -> Settings:
        return {key: value for key, value in self.settings.items() if key.startswith("model.")}

    def with_parts(self, plugins: Plugins) -> Settings:
        """The model's settings, with the plug-ins that the user named in place of their names."""
        return supply_parts(self.model_settings, plugins, self.model["code"])

    def changed_code(self, plugins: Plugins) -> str | None:
        """A warning, if a plug-in is not the one that the run was trained with."""
        changed = [
            key
            for key, digest in code_digests(self.with_parts(plugins)).items()
            if digest != self.model["code"].get(key)
        ]
        names = ", ".join(self.settings[key] for key in changed)
        return (
            f"The code of {names}, or Python's version, has changed since {self.path} was trained." if changed else None
        )

    def save(self) -> None:
        fields = {name: value for name, value in vars(self).items() if name != "path"}
        fields |= {"asked": _storable(self.asked), "settings": _storable(self.settings)}
        write_record(self.path / RECORD_NAME, "run", FORMAT_VERSION, fields)

    def require_same(self, asked: Settings, fingerprint: str) -> None:
        """Only the same command resumes: any other must not touch this run."""
        now, frozen = with_names(asked), with_names(self.settings)
        differences = [
            f"{flag(key)} is {frozen.get(key, 'unset')} there and {now.get(key, 'not given')} here"
            for key in sorted(now.keys() | self.asked.keys())
            if not FIELDS[key].metadata["may_change"] and now.get(key) != frozen.get(key)
            if (key, now.get(key, 0), frozen.get(key)) != ("seed", 0, 0)
        ]
        if fingerprint != self.data["sha256"]:
            differences.append("its training or validation text is different")
        if differences:
            raise UserError(
                f"{self.path} holds another run: {'; '.join(differences)}. Choose a new --out, or repeat the "
                "first command to resume. A new run can start from another's checkpoint with --init."
            )


def _storable(settings: Settings) -> Settings:
    paths = {key: list(map(public_name, settings[key])) for key in ("data", "valid") if key in settings}
    return with_names(settings) | paths


def configure(settings: Settings, vocab_size: int, precision: Any, marks: Any = None) -> TrainConfig:
    """The config, with the model's derived fields filled in."""
    config = to_config(settings)
    code = "".join(code_digests(settings).values())
    model = dataclasses.replace(config.model, code=code, vocab_size=vocab_size, precision=precision, marks=marks)
    return dataclasses.replace(config, model=model)


def fingerprint(*parts: Sequence[str]) -> str:
    digest = hashlib.sha256()
    for documents in parts:
        digest.update(f"{[len(document) for document in documents]}".encode())
        for document in documents:
            digest.update(document.encode())
    return digest.hexdigest()


def masking(config: TrainConfig, tokenizer: Tokenizer) -> str:
    """Which tokens of a text BERT or T5 is scored on follows from these."""
    model = config.model
    facts = model.family, model.sentence_head, config.row_tokens * (not config.target_field), tokenizer.fingerprint
    return "" if model.is_causal else fingerprint(list(map(str, facts)))[:8]


def software_versions() -> dict[str, str]:
    code = hashlib.sha256()
    for file in sorted(Path(lmjax.__file__).parent.rglob("*.py")):
        code.update(file.read_bytes())
    names = ("lmjax", "jax", "jaxlib", "flax", "optax", "orbax.checkpoint", "numpy", "sentencepiece")
    versions = {name: sys.modules[name].__version__ for name in names if name in sys.modules}
    return {**versions, "python": platform.python_version(), "code_sha256": code.hexdigest()}


def holds_run(path: Path) -> bool:
    return holds_record(path, RECORD_NAME, "run")


def divergence(path: Path) -> str | None:
    """How the run diverged, if that is why it last stopped."""
    if not (path / DIVERGENCE_NAME).exists():
        return None
    with read_record(path / DIVERGENCE_NAME, "divergence", FORMAT_VERSION) as record:
        return f"at step {record['step']:,}, {record['symptom']}"


def mark_diverged(path: Path, step: int, symptom: str) -> None:
    write_record(path / DIVERGENCE_NAME, "divergence", FORMAT_VERSION, {"step": step, "symptom": symptom})
