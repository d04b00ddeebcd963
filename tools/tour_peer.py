"""The peers' side of tools.tour: each job is a whole process, on the files of the working folder."""

import json
import sys
from pathlib import Path
from typing import Any

GPT, BERT, TUNED = "../gpt2-folder", "../bert-folder", "../tuned-folder"
LINES = Path("in.txt").read_text("utf-8").splitlines()
BATCH, CONTEXT = 32, 128


def _tokens(tokenizer: Any) -> Any:
    import torch

    return torch.tensor([token for ids in tokenizer(LINES)["input_ids"] for token in ids])


def train(steps: str) -> None:
    """Without validation or checkpoints."""
    import torch
    from transformers_peer import load

    model, tokenizer = load(GPT)
    tokens, optimizer = _tokens(tokenizer), torch.optim.AdamW(model.parameters(), 1e-3, fused=True)
    for _ in range(int(steps)):
        rows = tokens[torch.randint(len(tokens) - CONTEXT, (BATCH, 1)) + torch.arange(CONTEXT)]
        with torch.autocast("cpu", torch.bfloat16):
            loss = model(rows, labels=rows, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def evaluate() -> None:
    import torch
    from transformers_peer import load

    model, tokenizer = load(GPT)
    with torch.inference_mode():
        for rows in _tokens(tokenizer).unfold(0, CONTEXT, CONTEXT // 2).split(BATCH):
            model(rows, labels=rows, use_cache=False)


def read(name: str, file: str = "") -> None:
    import torch
    from transformers_peer import reading

    lists = map(json.loads, Path(file).read_bytes().splitlines()) if file else ()
    texts = [each["text"] for own in lists for each in own["hypotheses"]] or LINES
    with torch.inference_mode():
        reading("transformers", name, "float32", texts)()


def generate(samples: str) -> None:
    from transformers_peer import load

    model, tokenizer = load(GPT)
    prompts = tokenizer(["The"] * int(samples), return_tensors="pt")
    tokenizer.batch_decode(model.generate(**prompts, max_new_tokens=100, do_sample=True, top_k=0))


def finetune() -> None:
    from task_peer import trainer

    examples = [([each], len(each) % 2) for each in LINES]
    trainer(BERT, examples, examples[::10], len(examples) * 9 // 10 // BATCH - 1, is_tuned=True)


def predict() -> None:
    import transformers

    transformers.pipeline("text-classification", TUNED)(sorted(LINES, key=len), batch_size=BATCH, truncation=True)


def benchmark() -> None:
    from task_peer import harness

    config = {"task": "own", "dataset_path": "json", "dataset_kwargs": {"data_files": {"test": "in.jsonl"}}}
    asking = {"doc_to_text": "text: {{text}}\nlabel:", "doc_to_target": "label", "doc_to_choice": ["a", "b"]}
    harness(GPT, config | asking | {"test_split": "test", "output_type": "multiple_choice"})


def tokenizer() -> None:
    import sentencepiece

    sentencepiece.SentencePieceTrainer.train(input="in.txt", model_prefix="out", model_type="bpe", vocab_size=4096)


def vectors(workers: str) -> None:
    import gensim

    model = gensim.models.Word2Vec(corpus_file="in.txt", sg=1, sample=1e-4, alpha=0.05, workers=int(workers))
    model.wv.save_word2vec_format("out.bin", binary=True)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
