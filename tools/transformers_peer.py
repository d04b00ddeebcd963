"""What transformers makes of a model and some texts. Run by tools.published_check, in a Python that has PyTorch."""

import functools
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

NEW_TOKENS = 64


@functools.cache
def load(name: str, dtype: Any = torch.float32) -> tuple[Any, Any]:
    config = transformers.AutoConfig.from_pretrained(name)
    kinds = {"gpt2": "CausalLM", "llama": "CausalLM", "t5": "Seq2SeqLM"}
    kind = getattr(transformers, f"AutoModelFor{kinds.get(config.model_type, 'MaskedLM')}")
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return kind.from_pretrained(name, dtype=dtype).eval(), tokenizer


def reading(peer: str, name: str, precision: str, texts: list[str]) -> Callable[[], Any]:
    """Sorted by length, in batches of 32: GPT-2 scores the texts, and BERT embeds them."""
    model, tokenizer = load(name, getattr(torch, precision))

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


def answers(name: str, texts: list[str], out: Path) -> None:
    """Logits of one padded batch, in which T5 is given each text as its target too; and generated tokens."""
    model, tokenizer = load(name)
    batch = tokenizer(texts, padding=True, padding_side="right", return_tensors="pt")
    is_t5 = model.config.is_encoder_decoder
    logits = model(**batch, **({"labels": batch["input_ids"]} if is_t5 else {})).logits
    made: dict[str, list[Any]] = {}
    for beams in (1, 4) if model.can_generate() else ():
        for text in texts:
            ids = tokenizer(text, return_tensors="pt")["input_ids"]
            options = {"early_stopping": "never"} if beams > 1 and not is_t5 else {}
            tokens = model.generate(
                ids,
                attention_mask=torch.ones_like(ids),
                max_new_tokens=NEW_TOKENS,
                do_sample=False,
                num_beams=beams,
                **options,
            )
            made.setdefault(str(beams), []).append(tokens[0, 1 if is_t5 else ids.shape[1] :].tolist())
    np.savez(out, ids=batch["input_ids"], is_real=batch["attention_mask"], logits=logits, made=json.dumps(made))


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with torch.inference_mode():
        for job in json.load(sys.stdin):
            answers(job["name"], job["texts"], Path(job["out"]))
