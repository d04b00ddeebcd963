"""Time a sweep of 8 tiny runs against 8 `lmjax train` commands, and check that their losses are the same."""

import itertools
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from lmjax.runs.metrics import read_metrics
from tools.measuring import LMJAX, cost, run_sections

RATES, SEEDS = (0.01, 0.02), 4
TINY = ["--tokenizer=char", "--steps=100", "--batch=8", "--model.layers=2", "--model.width=32", "--model.context=32"]


def _losses(runs: list[Path]) -> list[str]:
    return sorted(json.dumps([(row["loss"], row.get("valid_loss")) for row in read_metrics(run)]) for run in runs)


@dataclass
class Benchmark:
    text: Path
    sections: tuple[Literal["cold", "warm"], ...] = ("cold", "warm")
    """Each side has its own compile cache, which is empty in the first."""
    scratch: Path = field(init=False)

    def _race(self, name: str) -> None:
        flags, out = [f"--data={self.text}", *TINY], self.scratch / name
        os.environ["XDG_CACHE_HOME"] = str(self.scratch / "sweep-cache")
        grid = f"optimizer.learning_rate={','.join(map(str, RATES))}"
        together = cost([*LMJAX, "sweep", *flags, f"--out={out}/sweep", f"--seeds={SEEDS}", "--vary", grid]).seconds
        os.environ["XDG_CACHE_HOME"] = str(self.scratch / "train-cache")
        apart = sum(
            cost(
                [
                    *LMJAX,
                    "train",
                    *flags,
                    f"--out={out}/{rate}-{seed}",
                    f"--seed={seed}",
                    f"--optimizer.learning-rate={rate}",
                ]
            ).seconds
            for rate, seed in itertools.product(RATES, range(SEEDS))
        )
        is_same = _losses(list(out.glob("sweep/runs/*"))) == _losses(list(out.glob("0.*")))
        print(
            f"{name}: sweep {together:.1f} s, commands {apart:.1f} s ({together / apart:.2f}); same losses: {is_same}"
        )

    def cold(self) -> None:
        self._race("cold")

    def warm(self) -> None:
        self._race("warm")


if __name__ == "__main__":
    run_sections(Benchmark, __doc__)
