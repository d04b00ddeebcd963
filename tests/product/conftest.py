"""A folder with every file and model that the manual names, all tiny. Published names are local folders there."""

import gzip
import json
import shutil
from contextlib import chdir

import pytest

import lmjax
from lmjax.text.demo import demo_text
from tests.apps.samples import coco, tiny_vit

TEXT = (
    demo_text()[:24_000]
    + "\nThe king, the queen, a man, a woman, an uncle and an aunt in Prague saw the lord of the land.\n" * 40
)
TEXT += "".join(f"So {n} went to Prague {n}.\n" for n in range(40))
LINES = [line for line in map(str.strip, TEXT.split("\n")) if 30 < len(line) < 70 and '"' not in line][:60]
SIZES = {"layers": 1, "width": 32, "heads": 2, "context": 128}
SMALL = {"tokenizer": "bpe", "vocab_size": 900, "batch": 4, "steps": 2, "quiet": True}
PUBLISHED = {
    "gpt2": ["openai-community/gpt2", "distilbert/distilgpt2"],
    "bert-tiny": ["google-bert/bert-base-uncased", "google-bert/bert-base-cased"],
    "t5-tiny": ["google-t5/t5-small"],
}


def json_lines(records):
    return "".join(json.dumps(each) + "\n" for each in records)


def table(header, row, delimiter="\t"):
    return "\n".join(delimiter.join(each) for each in [header, *(row(n, f'"{t}"') for n, t in enumerate(LINES))])


def files():
    lists = [
        {"id": n, "reference": t, "hypotheses": [{"text": e, "score": 0} for e in (t[5:], t)]}
        for n, t in enumerate(LINES)
    ]
    mrpc = table(["Quality", "#1 String", "#2 String"], lambda n, text: [str(n % 2), text, "So."])
    copa = json_lines(
        {"premise": t, "choice1": "A.", "choice2": "B.", "question": "cause", "label": 0} for t in LINES[:6]
    )
    documents = json_lines({"text": TEXT[at : at + 200]} for at in range(0, len(TEXT), 200))
    page = """It was on day %d of the journey that they came to the river and found the old bridge was gone.
The people of the village told them that there had been a great storm in the spring of that year.
There was nothing for it but to wait, and so they took a room in a house at the end of the street.
In the morning one of the children showed them where the water was low enough for the horses.
They thanked her with some of the money that they had left, and went on their way to the north.
When they reached the city it was already winter, and most of their friends had given them up."""
    head = "WARC/1.0\r\nWARC-Type: conversion\r\nContent-Length: %d\r\n\r\n%s\r\n\r\n"
    pages = (page.replace(".", f" ({number}).") % number for number in range(40))
    return {
        **dict.fromkeys(["my.txt", "train.txt", "tinyshakespeare.txt", "input.txt"], TEXT),
        **dict.fromkeys(["other.txt", "held-out.txt", "test.txt", "sentences.txt"], "\n".join(LINES[:12])),
        **dict.fromkeys(["page.txt", "scans/1.txt", "sample/ocr/1.txt"], "Tlie value of the class .\n"),
        "sample/true/1.txt": "The value of the class.\n",
        "test.jsonl": json_lines(lists[:5]),
        "dev.jsonl": json_lines(lists[5:10]),
        **dict.fromkeys(["books.jsonl", "allenai/c4/en.jsonl"], documents),
        "allenai/c4/README.md": "---\nconfigs:\n- config_name: en\n  data_files: en.jsonl\n---\n",
        "crawl/a.warc.wet.gz": gzip.compress("".join(head % (len(each), each) for each in pages).encode()),
        **dict.fromkeys(["reviews.csv", "new.csv"], table(["text", "label"], lambda n, text: [text, "ab"[n % 2]], ",")),
        **dict.fromkeys(
            ["mood-train.csv", "mood-validation.csv"], table(["review", "mood"], lambda n, t: [t, "01"[n % 2]], ",")
        ),
        "pairs.csv": table(["a", "b", "label"], lambda n, text: [text, "So.", "ab"[n % 2]], ","),
        "pairs.tsv": table(["source", "target"], lambda _, text: [text, text]),
        **dict.fromkeys(["glue_data/MRPC/train.tsv", "glue_data/MRPC/dev.tsv"], mrpc),
        **dict.fromkeys(["data/superglue/COPA/train.jsonl", "data/superglue/COPA/val.jsonl"], copa),
        "data/lambada/lambada_test.jsonl": json_lines({"text": each} for each in LINES[:4]),
        "data/blimp/causative.jsonl": json_lines({"sentence_good": t, "sentence_bad": t[::-1]} for t in LINES[:4]),
        "questions-words.txt": ": family\nman woman king queen\n",
        **dict.fromkeys(["wordsim353.tsv", "simlex999.txt"], "man\twoman\t8\nking\tqueen\t9\nthe\taunt\t1\n"),
    }


@pytest.fixture(scope="session")
def workshop(tmp_path_factory):
    root, runs = tmp_path_factory.mktemp("workshop"), tmp_path_factory.mktemp("originals")
    for name, content in files().items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    for folder in ("coco", "google/vit-base-patch16-224"):
        (root / folder).mkdir(parents=True)
    coco(root / "coco", "train2017", 12), coco(root / "coco", "val2017", 3)
    shutil.copytree(root / "coco" / "val2017", root / "photos")
    tiny_vit(root / "google/vit-base-patch16-224")
    with chdir(root):
        for preset, names in PUBLISHED.items():
            model = lmjax.train("my.txt", runs / preset, preset=preset, model=SIZES, **SMALL)
            for name in names:
                model.export(name)
        lmjax.train_ngram("my.txt", "theirs.arpa.gz", order=2)
        lmjax.train_ngram("my.txt", "my.lm", order=2)
    return root


@pytest.fixture
def inside(workshop, tmp_path, monkeypatch):
    """A copy of the workshop as the working folder."""
    monkeypatch.chdir(shutil.copytree(workshop, tmp_path / "work"))
