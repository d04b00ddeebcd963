"""Fine-tuning's speed beside transformers' Trainer, and task scores beside transformers and lm-evaluation-harness."""

import functools
import json
import time
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any, Literal

import numpy as np

import lmjax
from lmjax.tasks.catalog import SUITES, TASKS
from lmjax.tasks.results import task_result
from lmjax.tasks.splits import Missing, Splits
from lmjax.tasks.task import Prediction, Task, fill
from lmjax.tasks.text_to_text import source_template
from lmjax.text.records import Reading
from tools.measuring import Peer, run_sections

BERT, MBERT = "google-bert/bert-base-cased", "google-bert/bert-base-multilingual-cased"
GPT2, T5 = "openai-community/gpt2", "google-t5/t5-small"
HEADS = (
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "dslim/bert-base-NER",
    "distilbert/distilbert-base-cased-distilled-squad",
)
Section = Literal["speed", "t5", "tatoeba", "heads", "harness"]


@dataclass
class Benchmark:
    torch_python: str
    """A Python with PyTorch, transformers, accelerate and lm_eval."""
    data: tuple[str, ...]
    """Folders in the official layouts."""
    rounds: int = 2
    steps: int = 8
    limit: int | None = None
    """Examples of each task or language, in the t5 and tatoeba sections."""
    heads_of: tuple[str, ...] = HEADS
    sections: tuple[Section, ...] = ("speed", "t5", "tatoeba", "heads", "harness")
    scratch: Path = field(init=False)

    @functools.cached_property
    def _peer(self) -> Peer:
        return Peer(self.torch_python, "task_peer.py")

    def _examples(self, task: Task, split: str = "validation") -> dict[str, Any]:
        return {name: each[: self.limit] for name, each in Splits(self.data, Reading()).parts(task, split).items()}

    def _ours(self, model: Any, name: str) -> tuple[Any, list[Any]]:
        out = self.scratch / name
        found = lmjax.benchmark(model, name, out, data=self.data, limit=self.limit, quiet=True)[name]
        return found, list(map(json.loads, next(out.glob("*.jsonl")).read_bytes().splitlines()))

    def _lmjax_rates(self, run: Path, valid: list[Any]) -> dict[str, list[float]]:
        tuned = lmjax.finetune(BERT, run, task="mrpc", data=self.data, steps=self.steps + 1, max_length=128, quiet=True)
        rows = tuned.metrics()
        training, rates = 32 * self.steps / (rows[-1]["seconds"] - rows[0]["seconds"]), {}
        for precision in ("float32", "bfloat16"):
            model = lmjax.load(run, precision=precision)  # type: ignore[arg-type]
            model.label(valid)  # compiles
            started = time.perf_counter()
            model.label(valid)
            rates[f"lmjax, evaluating in {precision}"] = [training, len(valid) / (time.perf_counter() - started)]
        return rates

    def speed(self) -> None:
        task, turns = TASKS["mrpc"], []
        training, valid = (
            [(each.texts, task.labels.index(each.label)) for each in self._examples(task, split)[""]]
            for split in ("train", "validation")
        )
        job = {"job": "trainer", "name": BERT, "training": training, "valid": valid, "steps": self.steps}
        for turn in range(self.rounds):
            rates = self._lmjax_rates(self.scratch / f"run{turn}", [texts for texts, _ in valid])
            rates["Trainer as in its example"] = self._peer.ask(**job, is_tuned=False)
            turns.append(rates | {"Trainer grouped by length, in bfloat16": self._peer.ask(**job, is_tuned=True)})
        for name in turns[0]:
            trained, scored = (median(each[name][side] for each in turns) for side in (0, 1))
            print(f"{name}: trains {trained:.1f} and evaluates {scored:.0f} examples/s", flush=True)

    def t5(self) -> None:
        model = lmjax.load(T5)
        for task in SUITES["glue"]:
            try:
                examples = [each for part in self._examples(task).values() for each in part]
            except Missing:
                continue
            sources = [fill(source_template(task), each.record) for each in examples]
            theirs = self._peer.ask(job="answers", name=T5, sources=sources)
            theirs = list(map(float, theirs)) if task.kind == "regression" else theirs
            ours, saved = self._ours(model, task.name)
            score: Any = task_result(task, {"": list(zip(examples, map(Prediction, theirs), strict=True))}, "").score
            differing = sum(each["label"] != label for each, label in zip(saved, theirs, strict=True))
            print(
                f"{task.name}: {ours.score.shown()}; transformers {score.shown()}; {differing} of {len(saved)} differ",
                flush=True,
            )

    def tatoeba(self) -> None:
        ours, saved = self._ours(MBERT, "tatoeba")
        for language, examples in self._examples(TASKS["tatoeba"]).items():
            theirs = self._peer.ask(job="nearest", name=MBERT, pairs=[each.texts for each in examples], layer=8)
            differing = np.sum(np.array(theirs) != [each["choice"] for each in saved if each["part"] == language])
            score = np.mean(np.array(theirs) == np.arange(len(theirs)))
            print(
                f"{language}: {ours.parts[language].score.shown()}; transformers {score:.2%}; {differing} differ",
                flush=True,
            )

    def heads(self) -> None:
        texts = ["Who came to Prague?", "Ada Lovelace came to Prague in a fine mood."]
        for name in self.heads_of:
            model: Any = lmjax.load(name)
            (logits,) = model.task_logits([model.marks.framed(*model.tokenizer.encode_each(texts))])
            theirs = self._peer.ask(job="head", name=name, texts=texts)
            print(f"{name}: logits within {np.abs(logits.ravel()[: len(theirs)] - theirs).max():.1e}", flush=True)

    def harness(self) -> None:
        """Local tasks of each of the harness's kinds, made of LAMBADA's first passages."""
        import lm_eval

        from lmjax.harness import HarnessModel

        examples = self._examples(TASKS["lambada"])[""][:40]
        records = [{"start": each.texts[0], "last": each.label, "others": [each.label, "thing"]} for each in examples]
        records[0]["start"] = " ".join(each.texts[0] for each in examples[:16])  # longer than the context
        (file := self.scratch / "local.jsonl").write_text("\n".join(map(json.dumps, records[:40])), encoding="utf-8")
        (short := self.scratch / "short.jsonl").write_text("\n".join(map(json.dumps, records[1:])), encoding="utf-8")
        kinds: dict[str, Any] = {
            "loglikelihood": {"doc_to_target": " {{last}}"},
            "multiple_choice": {"doc_to_target": 0, "doc_to_choice": "others"},
            "loglikelihood_rolling": {"doc_to_target": "start"},
            "generate_until": {
                "doc_to_target": " {{last}}",
                "generation_kwargs": {"until": [".", ",", '"'], "max_gen_toks": 3},
            },
        }
        model = HarnessModel(GPT2)
        for kind, own in kinds.items():
            files = {"data_files": {"test": str(short if kind == "generate_until" else file)}}
            config = {"task": "local", "dataset_path": "json", "dataset_kwargs": files, "test_split": "test"}
            config |= {"output_type": kind, "doc_to_text": "start", **own}
            theirs = self._peer.ask(job="harness", name=GPT2, config=config)
            ours = lm_eval.simple_evaluate(model, tasks=[config], bootstrap_iters=0)["results"]["local"]
            for metric in (name for name in ours if name.endswith(",none") and "stderr" not in name):
                print(
                    f"{kind}, {metric[:-5]}: {ours[metric]:.6g}; its own back end {theirs[metric]:.6g}",
                    flush=True,
                )


if __name__ == "__main__":
    run_sections(Benchmark, __doc__)
