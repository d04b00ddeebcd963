"""From GPT-2's recipe to lmjax's default, one change at a time, each with its learning rate tuned on validation."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import lmjax
from lmjax.cli.experiment import run_script
from lmjax.config.presets import GPT2_BLOCK

GPT2 = {f"model.{key}": value for key, value in GPT2_BLOCK.items()} | {
    "optimizer.name": "adamw",
    "optimizer.schedule": "cosine",
    "optimizer.final_rate": 0.1,
}
CHANGES: dict[str, dict[str, Any]] = {
    "GPT-2": GPT2,
    "Rotary positions": {"model.positions": "rotary"},
    "Muon": {"optimizer.name": "muon"},
    "Linear decay to 0": {"optimizer.schedule": "wsd", "optimizer.final_rate": 0.0},
    "Untied head": {"model.tied_head": False},
    "Fan-in and zero init": {"model.weight_init": "fan-in"},
    "No biases": {"model.bias": False},
    "RMSNorm": {"model.norm": "rms"},
    "QK-norm": {"model.qk_norm": True},
    "Squared ReLU": {"model.mlp": "relu2"},
    "Token shift": {"model.token_shift": 2},
}


def variants() -> dict[str, dict[str, Any]]:
    """Each keeps the changes before it."""
    settings: dict[str, Any] = {}
    return {name: (settings := settings | change) for name, change in CHANGES.items()}


def main(data: tuple[str, ...] = (), out: Path = Path("sweeps/ablation"), scale: int = 1, steps: int = 300) -> None:
    """Each row of the table is compared with the one above.

    Args:
        data: The text. Default: Python's language reference.
        out: Where the runs and the report go.
        scale: Multiplies the depth, the width, the context and the steps.
        steps: At scale 1.
    """
    model = {"layers": 2 * scale, "width": 96 * scale, "context": 64 * scale}
    report = lmjax.sweep(
        data or None,
        out,
        variants=variants(),
        tune_rate=True,
        baseline="previous",
        tokenizer="char",
        model=model,
        batch=32,
        steps=steps * scale,
        eval_every=-(-steps * scale // 3),
    )
    print(replace(report, samples={}).markdown())


if __name__ == "__main__":
    run_script(main, __doc__)
