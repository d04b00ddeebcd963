import json

import numpy as np
import pytest
import safetensors.numpy
from scipy.special import erf, softmax

import lmjax
from lmjax.apps.pictures import ImageEncoder, read_coco
from lmjax.text.records import Reading
from tests.apps.samples import COLOURS, coco, tiny_vit
from tests.helpers import run_lmjax


@pytest.fixture(scope="module")
def vit(tmp_path_factory):
    return tiny_vit(tmp_path_factory.mktemp("vit"))


def test_vit_equals_a_float64_oracle(vit):
    weights = {
        name: each.astype(float) for name, each in safetensors.numpy.load_file(vit / "model.safetensors").items()
    }
    pixels, layer = np.random.default_rng(1).normal(size=(8, 8, 3)), "encoder.layer.0."

    def dense(x, name):
        return x @ weights[f"{layer}{name}.weight"].T + weights[f"{layer}{name}.bias"]

    def norm(x, name):
        return (x - x.mean(1)[:, None]) / x.std(1)[:, None] * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    kernel, bias = (weights[f"embeddings.patch_embeddings.projection.{name}"] for name in ("weight", "bias"))
    patches = [np.einsum("yxc,ocyx->o", pixels[y : y + 4, x : x + 4], kernel) + bias for y in (0, 4) for x in (0, 4)]
    x = np.vstack([weights["embeddings.cls_token"][0], patches]) + weights["embeddings.position_embeddings"][0]
    query, key, value = (
        dense(norm(x, f"{layer}layernorm_before"), f"attention.attention.{each}") for each in ("query", "key", "value")
    )
    x += dense(softmax(query @ key.T / 4, 1) @ value, "attention.output.dense")
    hidden = dense(norm(x, f"{layer}layernorm_after"), "intermediate.dense")
    x += dense(hidden * (1 + erf(hidden / 2**0.5)) / 2, "output.dense")
    np.testing.assert_allclose(
        ImageEncoder(str(vit)).states(np.float32(pixels[None]))[0], norm(x, "layernorm"), atol=1e-4
    )


@pytest.mark.slow
def test_a_captioner_learns_to_look(vit, model, tmp_path):
    training, held_out = coco(tmp_path, "train", 30), coco(tmp_path, "val", 6)
    options = {"encoder": vit, "decoder": model, "steps": 300, "optimizer": {"learning_rate": 0.01}, "quiet": True}
    captioner = lmjax.train_captioner(training, tmp_path / "run", **options)
    found = captioner.eval(held_out)
    assert (found.captions, found.own_image_likelier) == (9, 1) and found.loss < found.loss_with_other_image / 2
    out, _ = run_lmjax("caption", "write", tmp_path / "run", tmp_path / "val", "--json", "--html", tmp_path / "a.html")
    made = list(map(json.loads, out.splitlines()))
    assert [each["text"] for each in made] == [f"A {name} <square>" for name in COLOURS] * 2
    nats = sum(-each["logprob"] * (1 + number % 2) for number, each in enumerate(made))
    tokens = sum((len(each["text"]) + 1) * (1 + number % 2) for number, each in enumerate(made))
    assert nats / tokens == pytest.approx(found.loss, abs=1e-4)  # the search and the loss see the picture alike
    page = (tmp_path / "a.html").read_text()
    assert page.count("<img") == 6 and "&lt;square&gt;" in page and "<b>" not in page
    assert lmjax.train_captioner(training, tmp_path / "run", **options).decoder.identity == captioner.decoder.identity

    (broken := tmp_path / "val" / "<b>0.png").write_bytes(broken.read_bytes()[:60])
    with pytest.raises(lmjax.UserError, match=r"Cannot read the picture .*0\.png"):
        captioner.caption(tmp_path / "val")
    broken.unlink()
    with pytest.raises(lmjax.UserError, match=r"1 picture\(s\) .* are not in"):
        captioner.eval(held_out)
    with pytest.raises(lmjax.UserError, match="not a captioner"):
        lmjax.load_captioner(model.name)


def test_a_caption_file_may_be_larger_than_any_record(tmp_path):
    file = coco(tmp_path, "train", 2)
    file.write_text(file.read_text() + " " * 2**26)
    assert len(read_coco(str(file), None, Reading())) == 2
