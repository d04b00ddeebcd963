import json
import subprocess
import sys

import jax
import pytest

import lmjax
from lmjax.cli.main import dispatch
from lmjax.parallel import devices
from lmjax.parallel.chips import parse_target, peak_flops
from lmjax.training.driver import Driver
from tests.helpers import ROOT, TINY


@pytest.mark.parametrize(
    ("name", "billions"),
    [
        ("125m", 0.125),
        ("350m", 0.356),
        ("760m", 0.76),
        ("1.3b", 1.32),
        ("2.7b", 2.65),
        ("6.7b", 6.66),
        ("13b", 12.85),
        ("175b", 174.6),
    ],
)
def test_gpt3_presets_have_the_paper_s_sizes_and_fit_a_pod(name, billions):
    plan = lmjax.plan("v5p-256", preset=f"gpt3-{name}")
    assert plan.parameters == pytest.approx(billions * 1e9, rel=0.005) and plan.tokens == pytest.approx(300e9, rel=1e-4)
    assert plan.fits and plan.data * plan.fsdp * plan.tensor == 128
    assert (plan.fsdp * plan.tensor == 1) == (billions < 5)


def test_gpt2_s_figures_by_hand(capsys):
    dispatch(["plan", "--preset=gpt2", "--target=8xH100", "--tokens=1e10", "--mfu=0.5", "--json"])
    plan = json.loads(capsys.readouterr().out)
    flops = 6 * (12 * 12 * 768**2 + 50_257 * 768) + 12 * 12 * 768 * 1024
    assert (plan["flops_per_token"], plan["parameter_bytes"], plan["data"]) == (flops, 4 * 124_439_808, 8)
    assert 0 < plan["optimizer_bytes"] - 2 * plan["parameter_bytes"] < 64  # two moments and a few counters
    assert plan["hours_estimate"] == pytest.approx(1e10 * flops / (8 * 989e12 * 0.5) / 3600)


def test_a_model_too_large_is_said_not_to_fit(capsys):
    dispatch(["plan", "--preset=gpt3-175b", "--target", "8 H100s"])
    assert "UNLIKELY TO FIT" in capsys.readouterr().out


def test_targets_and_device_kinds():
    assert [parse_target(name).devices for name in ("h100", "64xH100", "v5p-256", "v5litepod-16", "v6e-8")] == [
        1,
        64,
        128,
        16,
        8,
    ]
    kinds = "NVIDIA H100 80GB HBM3", "TPU v5 lite", "TPU v5", "TPU v4", "NVIDIA H100 PCIe", "cpu"
    assert list(map(peak_flops, kinds)) == [989e12, 197e12, 459e12, 275e12, None, None]
    with pytest.raises(lmjax.UserError, match="64xH100"):
        parse_target("0xB9")


def test_a_tight_run_is_split_then_warned_and_running_out_names_flags(text_file, tmp_path, monkeypatch, caplog):
    small = devices.local_hardware()._replace(memory=1e5)
    monkeypatch.setattr(devices, "local_hardware", lambda: small)
    monkeypatch.setattr(Driver, "advance", lambda *_: jax.numpy.zeros(2**50, "int8").block_until_ready())
    with pytest.raises(lmjax.UserError, match=r"Out of device memory.*--accumulate.*--parallel.fsdp"):
        lmjax.train(text_file, tmp_path, steps=2, **TINY)
    assert "unlikely to fit" in caplog.text and lmjax.plan(**TINY | {"quiet": None}).accumulate == 8


def test_a_profiler_trace_on_request(text_file, tmp_path):
    lmjax.train(text_file, tmp_path, steps=5, profile=3, **TINY)
    assert len(list((tmp_path / "tensorboard").rglob("*.xplane.pb"))) == 1


@pytest.mark.parametrize("script", ["gpt2_one_gpu", "gpt2_xl_node", "gpt3_pod"])
@pytest.mark.slow
def test_the_large_experiments_plan_and_run_at_a_small_size(script, text_file, tmp_path):
    command = [sys.executable, ROOT / "experiments" / f"{script}.py"]
    assert ": fits" in subprocess.check_output([*command, "--plan"], text=True)
    small = ["--model.layers=1", "--model.width=32", "--model.heads=2", "--model.context=32", "--batch=8", "--steps=2"]
    small += ["--tokenizer=byte", "--data", text_file, "--out", tmp_path, "--quiet", "--json"]
    assert json.loads(subprocess.check_output([*command, *small]))["steps"] == 2
