"""Mikolov's split of the Penn Treebank, from LMJAX_DATA or the `treebank` package, checked either way."""

import hashlib
import os
from pathlib import Path

from lmjax.files import write_whole
from lmjax.interface import UserError, from_extra
from lmjax.text.reading import read_lines

# Tokens, and the SHA-256 of the file as Mikolov wrote it.
PARTS = {
    "train": (929_589, "fcea919f6cf83f35d4d00c6cbf08040d13d4155226340912e2fef9c9c4102cbf"),
    "valid": (73_760, "c9fe6985fe0d4ccb578183407d7668fc6066c20700cb4cf87d8ff1cc34df1bf2"),
    "test": (82_430, "dd65dff31e70846b2a6030a87482edcd5d199130cdcfa1f3dccbb033728deee0"),
}


def _lines(part: str) -> tuple[str, list[str]]:
    """Where the part comes from, and its lines."""
    if not (root := os.environ.get("LMJAX_DATA")):
        text = from_extra("treebank", "ptb", "Without LMJAX_DATA, the Penn Treebank").penn[part]
        return f"The {part} part of the treebank package", text.split("\n")
    names = [Path(root, folder, f"ptb.{part}.txt{suffix}") for folder in ("ptb", "") for suffix in ("", ".gz")]
    found = next((name for name in names if name.exists()), names[0])
    return str(found), read_lines(str(found))


def checked_files(folder: Path) -> dict[str, Path]:
    """Each part, written into `folder`."""
    for part, (tokens, digest) in PARTS.items():
        origin, lines = _lines(part)
        # His spacing is restored first, so that an editor's line ends or trimming change nothing.
        text = "".join(f" {' '.join(words)} \n" for line in lines if (words := line.split()))
        found = len(text.split()) + text.count("\n")
        if found != tokens or hashlib.sha256(text.encode()).hexdigest() != digest:
            fault = f"it has {found:,} tokens, not {tokens:,}" if found != tokens else "some of its words differ"
            raise UserError(f"{origin} is not Mikolov's ptb.{part}.txt: {fault}. Use an unaltered copy.")
        write_whole(folder / f"ptb.{part}.txt", text.encode())
    return {part: folder / f"ptb.{part}.txt" for part in PARTS}
