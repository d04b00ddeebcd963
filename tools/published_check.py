"""Compare lmjax with transformers: on published weights, and on models that lmjax trains and exports."""

import json
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

import lmjax
from lmjax.models import bert, t5
from lmjax.models.networks import forward
from lmjax.parallel.devices import compiled
from lmjax.text.demo import demo_text
from lmjax.text.reading import read_documents
from tools.measuring import run_sections

MODELS = (
    *("openai-community/gpt2", "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M"),
    *(
        "google-bert/bert-base-uncased",
        "google-bert/bert-base-multilingual-cased",
        "distilbert/distilbert-base-uncased",
    ),
    *("FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base", "google-t5/t5-small", "google/flan-t5-small"),
)
TEXTS = [
    "translate English to German: The house is wonderful, and the garden behind it is green.",
    "A naïve café in 北京 costs",
]
EXPORTED = {"gpt2": "char", "llama-tiny": "unigram", "bert-tiny": "bpe", "t5-tiny": "bpe"}
TOLERANCE = 1e-3
NEW_TOKENS = 64


def _logits(config: Any, params: Any, ids: Any, is_real: Any) -> Any:
    if config.family == "bert":
        hidden, head = bert.word_head(config, params, bert.encode(config, params, ids, is_real, 0 * ids))
    elif config.family == "t5":
        hidden, head = t5.decode(
            config, params, ids, is_real, ids[:, np.arange(ids.shape[1]) - 1].at[:, 0].set(config.marks.first)
        )
    else:
        hidden, head = forward(config, params, ids, is_real)
    return head.logits(hidden)


def _compare(name: str, model: Any, theirs: Any) -> bool:
    ids, is_real, config = theirs["ids"].astype(np.int32), theirs["is_real"].astype(np.int32), model.config.model
    own_ids = [
        model.boundaries.prompt(each) if config.is_causal else model._framed(each)[:, 0]
        for each in model.tokenizer.encode_each(TEXTS)
    ]
    same = {
        "tokens": [each.tolist() for each in own_ids]
        == [row[real > 0].tolist() for row, real in zip(ids, is_real, strict=True)]
    }
    logits = compiled(_logits, static_argnums=0)(config, model.params, ids, is_real)
    gap = float(np.abs(logits - theirs["logits"])[is_real > 0].max())
    for beams, rows in json.loads(str(theirs["made"])).items():
        made = model.generate(TEXTS, max_new_tokens=NEW_TOKENS, temperature=0, beams=int(beams))
        afters = [each[-1] if config.is_causal else None for each in own_ids]
        expected = [
            (model.tokenizer.spell(row, after).decode(errors="replace"), len(row))
            for row, after in zip(rows, afters, strict=True)
        ]
        same["greedy" if beams == "1" else f"{beams} beams"] = [(each.text, each.tokens) for each in made] == expected
    verdicts = ", ".join(f"{what} {'same' if is_same else 'DIFFER'}" for what, is_same in same.items())
    print(f"{name}: logits within {gap:.1e}, {verdicts}", flush=True)
    return gap < TOLERANCE and all(same.values())


@dataclass
class Check:
    torch_python: str
    """A Python with PyTorch and transformers."""
    models: tuple[str, ...] = MODELS
    wikitext: Path | None = None
    """WikiText-2's raw test file, for the perplexity section."""
    sections: tuple[Literal["published", "exports", "perplexity"], ...] = ("published", "exports")
    scratch: Path = field(init=False)

    def _against_peer(self, pairs: dict[str, str]) -> None:
        """From what lmjax loads to what transformers loads."""
        jobs = [
            {"name": name, "texts": TEXTS, "out": str(self.scratch / f"{index}.npz")}
            for index, name in enumerate(pairs.values())
        ]
        subprocess.run(
            [self.torch_python, Path(__file__).with_name("transformers_peer.py")],
            input=json.dumps(jobs),
            text=True,
            check=True,
        )
        agreed = [
            _compare(name, lmjax.load(name), np.load(str(job["out"]))) for name, job in zip(pairs, jobs, strict=True)
        ]
        if not all(agreed):
            sys.exit(1)

    def published(self) -> None:
        self._against_peer({name: name for name in self.models})

    def exports(self) -> None:
        (text := self.scratch / "text.txt").write_text(demo_text()[:100_000], encoding="utf-8")
        sizes, pairs = {"layers": 2, "width": 64, "heads": 2, "context": 128}, {}
        for preset, kind in EXPORTED.items():
            run, folder = self.scratch / preset, self.scratch / f"{preset}-export"
            settings: dict[str, Any] = {"tokenizer": kind, "vocab_size": 600, "steps": 60, "batch": 8, "model": sizes}
            lmjax.train(text, run, preset=preset, quiet=True, **settings).export(folder)
            pairs[str(run)] = str(folder)
        self._against_peer(pairs)

    def perplexity(self) -> None:
        """As in transformers' guide: lines joined by blank ones, windows of 1,024 with their first token unscored."""
        (text,) = read_documents(str(self.wikitext))
        lines = ["" if line.isspace() else line for line in text.splitlines(keepends=True)]
        for precision in ("float32", "int8"):
            model: Any = lmjax.load(MODELS[0], precision=precision)  # type: ignore[arg-type]
            tokens = model.tokenizer.encode("\n\n".join(lines))
            windows = [np.stack([each[:-1], each[1:]], 1) for each in np.split(tokens, range(1024, len(tokens), 1024))]
            scores = model.scorer.packer.in_rows(windows, [[each] for each in range(len(windows))], 1024, False)
            nats = np.concatenate([each for _, each in scores])
            print(
                f"{precision}: perplexity {np.exp(-nats.mean(dtype=np.float64)):.2f} on {len(nats):,} tokens",
                flush=True,
            )


if __name__ == "__main__":
    run_sections(Check, __doc__)
