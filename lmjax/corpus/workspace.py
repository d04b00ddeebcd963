"""The `unfinished` folder, where tasks leave tables for later tasks, and a mark when they are done."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from lmjax.files import replacing, write_whole, writing
from lmjax.interface import UserError


@dataclass(frozen=True)
class Workspace:
    folder: Path

    def write(self, name: str, columns: Mapping[str, Any]) -> None:
        table = pa.table(columns)
        with replacing(self.folder / f"{name}.arrow", self.folder) as file, pa.ipc.new_file(file, table.schema) as out:
            out.write(table)

    def read(self, name: str) -> pa.Table:
        """Memory-mapped, so that a slice costs only itself."""
        try:
            with pa.memory_map(str(self.folder / f"{name}.arrow")) as file:
                return pa.ipc.open_file(file).read_all()
        except (OSError, pa.ArrowInvalid) as error:
            raise UserError(
                f"Cannot read {name}.arrow in {self.folder}. Every worker must see it; if it is damaged, start anew."
            ) from error

    def write_documents(self, name: str, documents: Sequence[str]) -> None:
        self.write(name, {"text": pa.array(documents, pa.large_string())})

    def documents(self, name: str) -> list[str]:
        return self.read(name)["text"].to_pylist()

    def result(self, task: str) -> Any:
        """None if the task has not finished."""
        try:
            return json.loads((self.folder / f"{task}.done").read_bytes())
        except FileNotFoundError:
            return None

    def finish(self, task: str, result: Any) -> None:
        write_whole(self.folder / f"{task}.done", json.dumps(result).encode(), self.folder)

    def discard(self, *kinds: str) -> None:
        """Free the disk of tables that no later task reads."""
        with writing(self.folder):
            for kind in kinds:
                for file in self.folder.glob(f"{kind}-*.arrow"):
                    file.unlink()
