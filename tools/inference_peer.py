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
from transformers_peer import load, reading

SCRATCH = tempfile.TemporaryDirectory()


@functools.cache
def converted(name: str, precision: str) -> Any:
    folder = ctranslate2.converters.TransformersConverter(name).convert(f"{SCRATCH.name}/{len(name)}{precision}")
    kind = ctranslate2.Translator if "t5" in name else ctranslate2.Generator
    return kind(folder, compute_type=precision, intra_threads=torch.get_num_threads())


def generating(
    peer: str, name: str, precision: str, texts: list[str], new_tokens: int, beams: int
) -> Callable[[], Any]:
    model, tokenizer = load(name, torch.bfloat16 if precision == "bfloat16" else torch.float32)
    if peer == "transformers":
        batch = tokenizer(texts, padding=True, padding_side="right" if "t5" in name else "left", return_tensors="pt")
        return lambda: model.generate(**batch, max_new_tokens=new_tokens, num_beams=beams, do_sample=False)
    engine = converted(name, precision)
    tokens = [tokenizer.convert_ids_to_tokens(tokenizer.encode(each)) for each in texts]
    if "t5" in name:
        return lambda: engine.translate_batch(tokens, beam_size=beams, max_decoding_length=new_tokens)
    return lambda: engine.generate_batch(tokens, max_length=new_tokens, beam_size=beams, include_prompt_in_result=False)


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
