"""Finding a task's splits: in folders with the official layout, or on the hub."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from lmjax.files import expanded
from lmjax.interface import UserError
from lmjax.tasks.examples import read_examples
from lmjax.tasks.task import Example, Task, fill
from lmjax.text.reading import read_lines
from lmjax.text.records import Reading
from lmjax.text.sources import COMPRESSIONS, Source, find_sources

SPLIT_NAMES = {"dev": "validation", "val": "validation", "valid": "validation"}
Parts = dict[str, list[Example]]  # a task without parts has the one named ""


class Missing(UserError):
    """Something that a task needs and does not have. In a suite it is left out, and the suite is partial."""


def _entry(folder: Path | None, name: str) -> Path | None:
    """In any case of letters, packed or not."""
    if folder is None or not folder.is_dir():
        return None
    names = [name.lower() + suffix for suffix in ("", *COMPRESSIONS)]
    return min((each for each in folder.iterdir() if each.name.lower() in names), default=None)


def _locate(pattern: str, root: Path) -> Path | None:
    """`root` holds the suites' folders, or one suite's tasks, or is the task's own."""
    *folders, name = Path(pattern).parts
    is_task_folder = not folders or root.name.lower() == folders[-1].lower()
    for skipped in range(len(folders) + is_task_folder):
        if found := functools.reduce(_entry, [*folders[skipped:], name], root):  # type: ignore[arg-type]
            return found
    return None


@dataclass(frozen=True)
class Splits:
    """`data` are folders, or one task's files. With none, a built-in task comes from the hub."""

    data: Sequence[str]
    how: Reading

    def __post_init__(self) -> None:
        for path in self.data:
            if not expanded(path).exists():
                raise UserError(f"{path}: no such file or folder. Check the path.")

    @property
    def _paths(self) -> list[Path]:
        return [expanded(each).resolve() for each in self.data]

    @property
    def are_files(self) -> bool:
        return any(each.is_file() for each in self._paths)

    def _read(self, task: Task, sources: Sequence[Source], split: str) -> list[Example]:
        if task.kind != "retrieval" or sources[0].suffix in (".jsonl", ".csv", ".tsv") or sources[0].shard is not None:
            return read_examples(task, sources, self.how, True if split == "train" else None)
        own = Path(sources[0].location)
        english = _entry(own.parent, f"{Path(own.stem if sources[0].compression else own.name).stem}.eng")
        sides = [read_lines(str(each), self.how) if each else [] for each in (own, english)]
        if len(sides[0]) != len(sides[1]):
            raise UserError(f"{own} needs a file beside it that ends in .eng, with a translation of each line.")
        return [Example(pair, pair[1], (), {}) for pair in zip(*sides, strict=True)]

    def _sources(self, task: Task, split: str, part: str) -> list[Source]:
        slots = {"split": split, "part": part, "alias": task.parts.get(part, part)}

        def place(places: Mapping[str, str]) -> str:
            """One that does not vary with the split is for scoring, and never for training as well."""
            general = places.get("*", "")
            return fill(places.get(split) or general * ("{split}" in general or split in ("validation", "test")), slots)

        if not self.data and (name := place(task.hub)):
            try:
                return find_sources(f"hf:{name}")
            except UserError as error:
                if "Bad split" in str(error):  # some languages have only a test set
                    return []
                raise UserError(
                    f"{error} With no hub at hand, give a folder of {task.name}'s files with --data."
                ) from error
        if not (pattern := place(task.files)):
            return []
        own, is_absolute = Path(pattern), Path(pattern).is_absolute()
        found = [_locate(own.name if is_absolute else pattern, root) for root in self._paths if root.is_dir()]
        found += [_entry(own.parent, own.name)] * (is_absolute or not found)
        return [Source(str(each)) for each in found if each][:1]

    def parts(self, task: Task, split: str) -> Parts:
        """Those that are there."""
        split = SPLIT_NAMES.get(split, split)
        if self.are_files and split != "train":
            return {"": self._read(task, [Source(str(each)) for each in self._paths if each.is_file()], split)}
        names = [""] if split == "train" else list(task.parts) or [""]
        found = {part: self._read(task, own, split) for part in names if (own := self._sources(task, split, part))}
        if not found:
            self.require(task, split)
        return found

    def require(self, task: Task, split: str) -> None:
        if not self._sources(task, split, ""):
            pattern = fill(task.files.get(split) or task.files.get("*", ""), {"split": split})
            pattern = pattern if split in pattern or (split == "validation" and pattern) else f"file for {split}"
            where = f"in {', '.join(self.data)}" if self.data else "here. Give its folder or its file with --data"
            raise Missing(f"{task.name} has no {split} data: there is no {pattern} {where}.")

    def training(self, task: Task) -> list[Example]:
        return self.parts(task, "train")[""]
