import json
import shutil

import numpy as np
import pytest
import safetensors.numpy

import lmjax
from lmjax.hub.tokenizer_export import definition_of
from lmjax.text.demo import demo_text
from lmjax.text.published import PublishedTokenizer
from lmjax.text.tokenizer_files import make_tokenizer
from tests.helpers import run_lmjax
from tests.web import serving

SMALL = {"tokenizer": "bpe", "vocab_size": 400, "batch": 8, "steps": 10, "quiet": True}
SIZES = {"layers": 2, "width": 32, "heads": 2, "context": 32}
TEXTS = ["A class is an object.", "Naïve  北京"]


@pytest.fixture(scope="module")
def exported(text_file, tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    lmjax.train(text_file, folder / "run", preset="llama-tiny", model=SIZES, **SMALL).export(folder / "export")
    return folder / "export"


@pytest.mark.parametrize(
    ("preset", "changes", "kind"),
    [
        ("gpt2", {"weight_init": "fan-in", "scan_layers": True}, "gpt2"),
        ("llama-tiny", {"kv_heads": 1, "tied_head": False}, "llama"),
        ("bert-tiny", {}, "bert"),
        ("t5-tiny", {"mlp": "geglu", "head_size": 8, "encoder_layers": 1, "tied_head": False}, "t5"),
    ],
)
@pytest.mark.slow
def test_an_export_read_back_is_the_same_model(text_file, tmp_path, preset, changes, kind):
    model = lmjax.train(text_file, tmp_path / "run", preset=preset, model=SIZES | changes, **SMALL)
    assert model.export(tmp_path / "export") == kind
    text = "A [MASK] is" if kind in ("bert", "t5") else "A class is"
    found, expected = (np.ravel(each.predict(text)) for each in (lmjax.load(tmp_path / "export"), model))
    assert [each.probability for each in found] == pytest.approx([each.probability for each in expected], rel=1e-3)


@pytest.mark.parametrize("kind", ["char", "byte", "bpe", "unigram", "word"])
def test_an_exported_tokenizer_gives_the_same_ids(kind):
    own = make_tokenizer(kind, [demo_text()[:30_000]], 500)
    theirs = PublishedTokenizer(definition_of(own, [], [], []), own.vocab_size, None, own.end_id, "gpt2")
    for text in (*TEXTS, demo_text()[40_000:42_000], "a </s> <0x41>\n\n  b"):
        assert theirs.encode(text).tolist() == own.encode(text).tolist()


def test_a_model_with_no_equivalent_gets_the_list(model, tmp_path):
    with pytest.raises(lmjax.UserError, match=r"nearest is llama.*qk-norm is True.*token-shift is 2.*mlp is relu2"):
        model.export(tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_training_goes_on_from_a_published_model(exported, text_file, tmp_path):
    before = lmjax.load(exported).eval(text_file).loss
    tuned = lmjax.train(text_file, tmp_path, init=exported, steps=10, quiet=True)
    assert tuned.config.optimizer.learning_rate == 5e-5 and before - 0.2 < tuned.eval(text_file).loss < before


def test_split_weights_and_lower_precisions(exported, tmp_path):
    folder = shutil.copytree(exported, tmp_path / "split")
    arrays = safetensors.numpy.load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    files = {name: f"part-{index % 2}.safetensors" for index, name in enumerate(arrays)}
    for file in set(files.values()):
        safetensors.numpy.save_file({name: each for name, each in arrays.items() if files[name] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    expected = lmjax.load(exported).score(TEXTS[0]).logprob
    assert lmjax.load(folder).score(TEXTS[0]).logprob == expected
    for precision in ("bfloat16", "int8"):
        model = lmjax.load(folder, precision=precision)
        assert expected != model.score(TEXTS[0]).logprob == pytest.approx(expected, rel=0.01)
        assert model.generate("A", max_new_tokens=3)[0].tokens


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rope_scaling": {"rope_type": "yarn"}}, "does not implement: rope_scaling"),
        ({"rope_parameters": {"rope_type": "llama3", "rope_theta": 1e4}}, "rope_type = 'llama3'"),
        ({"sliding_window": 8, "hidden_act": "mish"}, "hidden_act = 'mish'; sliding_window = 8"),
        ({"eos_token_id": 50256}, "eos_token_id is 50256"),
        ({"model_type": "mamba"}, "model_type mamba"),
        ({"num_hidden_layers": 3}, "lack model.layers.2"),
        ({"num_hidden_layers": 1}, "more layers"),
        ({"intermediate_size": 8}, "does not fit its config"),
        (lambda file: file.write_bytes(file.read_bytes()[:-100]), "model.safetensors is cut off"),
        (lambda file: file.rename(file.with_name("pytorch_model.bin")), "only safetensors"),
    ],
)
def test_what_cannot_be_loaded_is_refused_by_name(exported, tmp_path, change, message):
    folder = shutil.copytree(exported, tmp_path / "changed")
    if callable(change):
        change(folder / "model.safetensors")
    else:
        (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | change))
    with pytest.raises(lmjax.UserError, match=message):
        lmjax.load(folder)


def test_an_unknown_name_and_no_network(tmp_path):
    with serving(tmp_path) as server:
        server.head_status = 401  # as the hub answers for a name that it does not have
        env = {"HF_HOME": str(tmp_path / "home"), "HF_ENDPOINT": server.url.rstrip("/")}
        assert "has no such model" in run_lmjax("predict", "nobody/nothing", "A", status=2, env=env)[1]
    assert "network" in run_lmjax("predict", "nobody/nothing", "A", status=2, env=env | {"HF_HUB_OFFLINE": "1"})[1]


# These download published weights, so they run only beside the real corpora.


def test_gpt2_gives_the_reference_figures(real_data):
    model = lmjax.load("openai-community/gpt2")
    texts = [
        "Catalonia President urges protests",
        "President Catalonia urges protests",
        "urges Catalonia protests President",
    ]
    assert [each.logprob for each in model.score(texts)] == pytest.approx([-47.444, -50.002, -57.576], abs=2e-3)
    assert model.tokenizer.decode(model.tokenizer.encode(text := "<|endoftext|> Naïve\n北京")) == text


def test_bert_goes_to_the_store_for_a_gallon(real_data):
    model = lmjax.load("google-bert/bert-base-uncased")
    place, amount = model.predict("The man went to the [MASK]. He bought a [MASK] of milk.", top=3)
    assert "store" in [each.token for each in place] and "gallon" in [each.token for each in amount]
    near, far = model.score_pairs(
        [("The man went to the store.", each) for each in ("He bought milk.", "Penguins are flightless.")]
    )
    assert near.probability > 0.9 > 0.1 > far.probability


def test_t5_translates(real_data):
    (made,) = lmjax.load("google-t5/t5-small").generate("translate English to German: The house is wonderful.", beams=4)
    assert made.text == "Das Haus ist wunderbar."
