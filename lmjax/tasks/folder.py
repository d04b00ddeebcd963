"""The folder that holds one model's scores and predictions."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lmjax.files import holds_record, json_line, locked, read_record, write_record, write_whole
from lmjax.interface import UserError
from lmjax.tasks.metrics import Pairs
from lmjax.tasks.results import TaskResult

RECORD_NAME, FORMAT_VERSION = "benchmark.json", 1


@contextmanager
def claimed(folder: Path, model: str, identity: Any) -> Iterator[None]:
    """So that another model's results cannot overwrite these."""
    holds_record(folder, RECORD_NAME, "benchmark")  # refuses any other folder, before a lock is left in it
    with locked(folder):
        if (folder / RECORD_NAME).exists():
            with read_record(folder / RECORD_NAME, "benchmark", FORMAT_VERSION) as record:
                if (record["model"], record["identity"]) != (model, identity):
                    when = " as it was before" * (record["model"] == model)
                    raise UserError(f"{folder} holds the results of {record['model']}{when}. Choose a new --out.")
        write_record(folder / RECORD_NAME, "benchmark", FORMAT_VERSION, {"model": model, "identity": identity})
        yield


def _prediction_lines(pairs: Mapping[str, Pairs]) -> bytes:
    def line(part: str, index: int, example: Any, said: Any) -> str:
        own = {name: example.record[name] for name in ("idx", "id") if name in example.record}
        asked = {"texts": example.texts} | ({"choices": example.choices} if example.choices else {})
        return json_line({"part": part, "index": index, **own, **asked, "reference": example.label, **said.record()})

    return "".join(line(part, index, *pair) for part, own in pairs.items() for index, pair in enumerate(own)).encode()


def save_result(folder: Path, words: Sequence[str], digest: str, result: TaskResult, pairs: Mapping[str, Pairs]) -> str:
    """Results on other examples keep their files."""
    stem = ".".join(words)
    if (earlier := folder / f"{stem}.json").exists() and digest.encode() not in earlier.read_bytes():
        stem += f".{digest[:8]}"
    write_whole(folder / f"{stem}.jsonl", _prediction_lines(pairs))
    write_whole(folder / f"{stem}.json", json_line(vars(result) | {"examples_sha256": digest}).encode())
    return f"{folder / stem}.jsonl"
