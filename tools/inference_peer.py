"""transformers and CTranslate2 for tools.inference_benchmark. Each line in is a job; each line out, its seconds."""

import functools
import json
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import ctranslate2
import torch
import transformers
from transformers_peer import load

SCRATCH = tempfile.TemporaryDirectory()
loaded = functools.cache(load)


@functools.cache
def converted(name: str, precision: str) -> Any:
    folder = ctranslate2.converters.TransformersConverter(name).convert(f"{SCRATCH.name}/{len(name)}{precision}")
    kind = ctranslate2.Translator if "t5" in name else ctranslate2.Generator
    return kind(folder, compute_type=precision, intra_threads=torch.get_num_threads())


def generating(
    peer: str, name: str, precision: str, texts: list[str], new_tokens: int, beams: int
) -> Callable[[], Any]:
    model, tokenizer = loaded(name, torch.bfloat16 if precision == "bfloat16" else torch.float32)
    if peer == "transformers":
        batch = tokenizer(texts, padding=True, padding_side="right" if "t5" in name else "left", return_tensors="pt")
        return lambda: model.generate(**batch, max_new_tokens=new_tokens, num_beams=beams, do_sample=False)
    engine = converted(name, precision)
    tokens = [tokenizer.convert_ids_to_tokens(tokenizer.encode(each)) for each in texts]
    if "t5" in name:
        return lambda: engine.translate_batch(tokens, beam_size=beams, max_decoding_length=new_tokens)
    return lambda: engine.generate_batch(tokens, max_length=new_tokens, beam_size=beams, include_prompt_in_result=False)


def reading(peer: str, name: str, precision: str, texts: list[str]) -> Callable[[], Any]:
    """Sorted by length, in batches of 32: GPT-2 scores the texts, and BERT embeds them."""
    model, tokenizer = loaded(name, getattr(torch, precision))

    def work() -> None:
        framed = [f"{tokenizer.bos_token}{each}{tokenizer.eos_token}" for each in texts] if "gpt2" in name else texts
        rows = sorted(tokenizer(framed)["input_ids"], key=len)
        for first in range(0, len(rows), 32):
            batch = tokenizer.pad({"input_ids": rows[first : first + 32]}, return_tensors="pt")
            ids, is_real = batch["input_ids"], batch["attention_mask"]
            if "gpt2" in name:
                logits = model(ids[:, :-1], use_cache=False).logits.float().flatten(0, 1)
                torch.nn.functional.cross_entropy(logits, ids[:, 1:].flatten(), reduction="none")
            else:
                (model.base_model(ids, is_real).last_hidden_state * is_real[..., None]).sum(1)

    return work


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for line in sys.stdin:
        job = json.loads(line)
        work = (generating if "beams" in job else reading)(**job)
        with torch.inference_mode():
            started = time.perf_counter()
            work()
        print(time.perf_counter() - started, flush=True)
