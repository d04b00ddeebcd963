import json
import subprocess
import sys

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import lmjax
from lmjax.config.plugins import import_parts, name_of, supply_parts
from lmjax.models.layers import Linear
from lmjax.models.positions import Encoding
from lmjax.runs.checkpoints import list_checkpoints
from lmjax.training.objectives import Causal
from lmjax.training.setup import prepare_job
from tests.helpers import ROOT, TINY, TINY_FLAGS, TINY_MODEL, run_lmjax


class DistanceBias(nn.Module):
    config: lmjax.ModelConfig

    @nn.compact
    def __call__(self, queries, keys):
        table = self.param("table", nn.initializers.zeros, (self.config.context, self.config.heads))
        return Encoding(bias=jnp.moveaxis(table[jnp.abs(queries[:, :, None] - keys[:, None, :])], -1, 1))


def sine_mlp(config, x):
    return Linear(config, config.width, closes_branch=True)(jnp.sin(Linear(config, 8)(x)))


def lion(config, rate):
    return optax.lion(rate)


class EveryOtherToken(Causal):
    def examples(self, batch, random):
        return batch._replace(weights=batch.weights * (np.arange(self.config.context) % 2).astype(np.float32))

    def initial_carry(self, rows):
        return jnp.zeros(rows)

    def loss(self, params, carry, batch, seeds):
        return super().loss(params, carry + batch.weights.sum(1) + batch.rows, batch, seeds)


def test_every_kind_of_part_plugs_in(text_file, tmp_path):
    settings = TINY | {
        "model": TINY_MODEL | {"positions": DistanceBias, "mlp": sine_mlp, "scan_layers": True},
        "optimizer": {"name": lion},
        "objective": EveryOtherToken,
        "accumulate": 2,
    }
    model = lmjax.train(text_file, tmp_path, steps=40, **settings)
    assert model.checkpoint.valid_loss < 4 and np.any(model.params["DistanceBias_0"]["table"])
    (made,) = model.generate("The", temperature=0, max_new_tokens=50)
    whole, start = model.score(["The" + made.text, "The"], end=False)
    assert made.logprob == pytest.approx(whole.logprob - start.logprob, abs=1e-3)

    asked = lmjax.config.settings.gather(None, None, {"data": text_file, "steps": 40, **settings, "quiet": None})
    carry = prepare_job(tmp_path, asked, ()).restore(list_checkpoints(tmp_path)[-1]).carry
    assert carry.tolist() == [40 * (16 + row) for row in range(8)]
    with pytest.raises(lmjax.UserError, match="--plugin"):
        lmjax.load(tmp_path, plugin=sine_mlp)
    assert lmjax.load(tmp_path, plugin=[sine_mlp, DistanceBias]).score("The", end=False) == model.score(
        "The", end=False
    )


def test_a_run_imports_only_what_its_user_names(text_file, tmp_path):
    (tmp_path / "mine.py").write_text("open('imported', 'w')\ndef nothing(config, x):\n    return 0 * x\n")
    run_lmjax("train", "--data", text_file, "--steps=2", "--model.mlp=mine:nothing", *TINY_FLAGS, cwd=tmp_path)
    (tmp_path / "imported").unlink()
    for command in (
        ["predict", "runs/reference", "a"],
        ["train", "--data", text_file, "--init=runs/reference", "--out=b"],
    ):
        assert "--plugin" in run_lmjax(*command, status=2, cwd=tmp_path)[1]
    assert not (tmp_path / "imported").exists()
    out, _ = run_lmjax("predict", "runs/reference", "a", "--plugin", "mine", "--json", cwd=tmp_path)
    assert len(json.loads(out)["candidates"]) == 10


@pytest.mark.slow
def test_the_custom_attention_experiment_trains_resumes_and_samples(text_file, tmp_path):
    script, out = ROOT / "experiments" / "custom_attention.py", tmp_path / "run"
    command = [sys.executable, script, "--data", text_file, "--out", out, "--steps", "70"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Resuming" in done.stderr and "Validation loss" in done.stdout
    assert (
        run_lmjax("generate", out, "--plugin", script, "--prompt=The", "--seed=0", "--temperature=0.7")[0]
        in done.stdout
    )


def test_a_plug_in_file_is_that_file_and_no_other_of_its_name(tmp_path):
    for version in (1, 2):
        (tmp_path / f"v{version}").mkdir()
        (tmp_path / f"v{version}" / "code.py").write_text(f"def part():\n    return {version}\n")
        for resolve in (import_parts, supply_parts):
            part = resolve({"model.mlp": "code:part"}, tmp_path / f"v{version}" / "code.py")["model.mlp"]
            assert (part(), name_of(part)) == (version, "code:part")
