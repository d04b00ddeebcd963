"""Pre-train a tiny BERT and a tiny T5, and compare their loss on hidden tokens with a unigram model's."""

from pathlib import Path
from typing import Any

import numpy as np

import lmjax
from lmjax.cli.experiment import run_script
from lmjax.data.batches import TokenStream
from lmjax.data.holdout import split
from lmjax.study.tables import Table
from lmjax.text.demo import demo_text
from lmjax.text.reading import read_documents
from lmjax.training.denoising import Masked, Spans
from lmjax.training.held_out import held_out_batches


def unigram_loss(model: Any, objective: Any, training: list[str], held_out: list[str]) -> float:
    tokenizer, config = model.tokenizer, model.config
    counts = np.bincount(np.concatenate(tokenizer.encode_documents(training)), minlength=tokenizer.vocab_size) + 0.1
    stream = TokenStream(tokenizer.encode_documents(held_out), model.boundaries)
    batches = held_out_batches(objective(config.model, is_held_out=True), stream, config.row_tokens, 64)
    return float(
        -np.log(counts / counts.sum())[np.concatenate([each.targets[each.weights > 0] for each in batches])].mean()
    )


def main(data: tuple[str, ...] = (), out: Path = Path("runs/denoising"), steps: tuple[int, int] = (8000, 1500)) -> None:
    """Losses are nats a hidden token.

    Args:
        data: The text. Default: Python's language reference.
        out: Where the two runs go.
        steps: BERT's and T5's, of 64 rows each. Next sentences are learned late.
    """
    sides, rows = split(read_documents(data) if data else [demo_text()], "spread"), []
    for preset, objective, count in zip(("bert-tiny", "t5-tiny"), (Masked, Spans), steps, strict=True):
        model = lmjax.train(data or None, out / preset, preset=preset, steps=count, batch=64)
        last, baseline = model.metrics()[-1], unigram_loss(model, objective, *sides)
        accuracy = f"{last[key]:.1%}" if (key := "valid_next_sentence_accuracy") in last else ""
        rows.append(
            [
                preset,
                f"{model.parameters / 1e6:.1f}M",
                f"{last['valid_loss']:.2f}",
                f"{baseline:.2f}",
                accuracy,
                f"{last['seconds']:.0f} s",
            ]
        )
    print(Table(["Preset", "Parameters", "Loss", "Unigram", "Next sentence", "Training"], rows).markdown())


if __name__ == "__main__":
    run_script(main, __doc__)
