import pytest

import lmjax

SIZES = {"layers": 1, "width": 32, "heads": 2, "context": 96}
SMALL = {"tokenizer": "bpe", "vocab_size": 500, "batch": 8, "steps": 4, "quiet": True}


@pytest.fixture(scope="session")
def bert(text_file, tmp_path_factory):
    return lmjax.train(text_file, tmp_path_factory.mktemp("bert"), preset="bert-tiny", model=SIZES, **SMALL)


@pytest.fixture(scope="session")
def t5(text_file, tmp_path_factory):
    return lmjax.train(text_file, tmp_path_factory.mktemp("t5"), preset="t5-tiny", model=SIZES, **SMALL)


@pytest.fixture(scope="session")
def gpt(text_file, tmp_path_factory):
    settings = SMALL | {"steps": 40}
    return lmjax.train(text_file, tmp_path_factory.mktemp("gpt"), preset="llama-tiny", model=SIZES, **settings)
