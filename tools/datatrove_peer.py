"""datatrove's side of tools/corpus_benchmark.py. It runs in a Python that has datatrove, and prints JSON."""

import json
import sys
import time
from pathlib import Path
from typing import Any

from datatrove.data import Document
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.filters import C4QualityFilter
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.tokens import DocumentTokenizer
from tokenizers import ByteLevelBPETokenizer  # type: ignore[attr-defined]


def _texts(path: str) -> list[str]:
    return [json.loads(line)["text"] for line in Path(path).read_bytes().splitlines()]


def rules(pages: str) -> dict[str, Any]:
    documents, c4 = [Document(text, "") for text in _texts(pages)], C4QualityFilter()
    c4.filter(Document("This loads the sentence splitter.", ""))
    started = time.perf_counter()
    verdicts = [c4.filter(document) for document in documents]
    seconds = time.perf_counter() - started
    return {"seconds": seconds, "kept": [d.text if v is True else "" for d, v in zip(documents, verdicts, strict=True)]}


def tokenizer(pages: str, out: str) -> None:
    trained = ByteLevelBPETokenizer()
    trained.train_from_iterator(_texts(pages), vocab_size=4096, special_tokens=["</s>"], show_progress=False)
    trained.save(out)


def pipeline(folder: str, tokenizer_file: str, out: str, clean: str = "c4") -> None:
    writer = DocumentTokenizer(out, tokenizer_name_or_path=tokenizer_file, eos_token="</s>", shuffle_documents=False)
    steps = [JsonlReader(folder), *([C4QualityFilter()] if clean == "c4" else []), writer]
    LocalPipelineExecutor(steps, logging_dir=f"{out}/logs").run()


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
