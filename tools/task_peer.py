"""transformers on tasks, for tools.task_benchmark. Each line in is a job; each line out, its result."""

import json
import sys
import tempfile
import time
from contextlib import redirect_stdout
from typing import Any

import torch
import transformers
from transformers_peer import load

BATCH = 32


def trainer(name: str, training: list[Any], valid: list[Any], steps: int, is_tuned: bool) -> list[float]:
    """Examples a second in training, after its first step, and in evaluation. Tuned, its grouping is perfect."""
    tokenizer, ends = transformers.AutoTokenizer.from_pretrained(name), []

    def rows(examples: list[Any]) -> list[Any]:
        options = {"padding": False if is_tuned else "max_length", "max_length": 128, "truncation": True}
        made = [dict(tokenizer(*texts, **options), labels=label) for texts, label in examples]
        return sorted(made, key=lambda row: len(row["input_ids"]))

    class Clock(transformers.TrainerCallback):
        def on_step_end(self, *_: Any, **__: Any) -> None:
            ends.append(time.perf_counter())

    by_length = rows(training)
    starts = [0, *(int((step + 0.5) / steps * (len(by_length) - BATCH)) for step in range(steps))]
    with tempfile.TemporaryDirectory() as folder:
        sizes = {"per_device_train_batch_size": BATCH, "per_device_eval_batch_size": BATCH if is_tuned else 8}
        quiet = {"save_strategy": "no", "report_to": "none", "disable_tqdm": True}
        running = transformers.Trainer(
            transformers.AutoModelForSequenceClassification.from_pretrained(name),
            transformers.TrainingArguments(
                folder,
                use_cpu=True,
                bf16=is_tuned,
                num_train_epochs=1,
                train_sampling_strategy="sequential",
                **sizes,
                **quiet,
            ),
            train_dataset=[row for start in starts for row in by_length[start : start + BATCH]],
            processing_class=tokenizer,
            callbacks=[Clock()],
        )
        running.train()
        return [steps * BATCH / (ends[-1] - ends[0]), running.evaluate(rows(valid))["eval_samples_per_second"]]


def _batches(tokenizer: Any, texts: list[str]) -> Any:
    order = sorted(range(len(texts)), key=lambda index: len(texts[index]))
    for first in range(0, len(order), BATCH):
        group = order[first : first + BATCH]
        yield group, tokenizer([texts[each] for each in group], padding=True, return_tensors="pt")


@torch.inference_mode()
def answers(name: str, sources: list[str]) -> list[str]:
    """T5's, by greedy decoding."""
    model, tokenizer = load(name)
    found: dict[int, str] = {}
    for group, batch in _batches(tokenizer, sources):
        made = tokenizer.batch_decode(model.generate(**batch, max_new_tokens=8), skip_special_tokens=True)
        found |= dict(zip(group, made, strict=True))
    return [found[index] for index in range(len(sources))]


@torch.inference_mode()
def nearest(name: str, pairs: list[list[str]], layer: int) -> list[int]:
    model = transformers.AutoModel.from_pretrained(name, num_hidden_layers=layer).eval()
    tokenizer, vectors = transformers.AutoTokenizer.from_pretrained(name), []
    for texts in zip(*pairs, strict=True):
        sums = torch.zeros(len(texts), model.config.hidden_size)
        for group, batch in _batches(tokenizer, list(texts)):
            sums[group] = (model(**batch).last_hidden_state * batch["attention_mask"][..., None]).sum(1)
        vectors.append(torch.nn.functional.normalize(sums))
    return list((vectors[0] @ vectors[1].T).argmax(1).tolist())


@torch.inference_mode()
def head(name: str, texts: list[str]) -> list[float]:
    """The logits of a model with a task's head, on one text or pair."""
    kind = getattr(transformers, transformers.AutoConfig.from_pretrained(name).architectures[0])
    inputs = transformers.AutoTokenizer.from_pretrained(name)(*texts, return_tensors="pt")
    found = kind.from_pretrained(name).eval()(**inputs)
    logits = found.logits if "logits" in found else torch.stack([found.start_logits, found.end_logits], -1)
    return list(logits.flatten().tolist())


@torch.inference_mode()
def image_states(name: str, paths: list[str]) -> Any:
    from PIL import Image

    processor = transformers.ViTImageProcessorPil.from_pretrained(name)
    pixels = processor([Image.open(each).convert("RGB") for each in paths], return_tensors="pt")
    return transformers.ViTModel.from_pretrained(name).eval()(**pixels).last_hidden_state.tolist()


def harness(name: str, config: dict[str, Any]) -> dict[str, Any]:
    import lm_eval

    found = lm_eval.simple_evaluate(
        "hf", {"pretrained": name, "dtype": "float32"}, [config], device="cpu", bootstrap_iters=0
    )
    return dict(found["results"][config["task"]])


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for line in sys.stdin:
        job = json.loads(line)
        with redirect_stdout(sys.stderr):
            result = globals()[job.pop("job")](**job)
        print(json.dumps(result), flush=True)
