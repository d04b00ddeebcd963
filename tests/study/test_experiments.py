import dataclasses

import ablation
import numpy as np
import pytest
import scaling
from sample_quality import Judge

from lmjax import ModelConfig, OptimizerConfig
from lmjax.config.settings import flatten


def test_the_ablation_ends_at_the_defaults():
    defaults = flatten({"model": ModelConfig(), "optimizer": dataclasses.asdict(OptimizerConfig())})
    *_, last = ablation.variants().values()
    assert last.items() <= defaults.items()


def test_the_fit_finds_a_known_law():
    truth, flops = scaling.Law(1.2, 0.5, 0.3), 1e11 * 2.0 ** np.arange(6)
    assert scaling.fit(flops, truth.loss(flops))[0] == pytest.approx(truth, rel=1e-3)


def test_sample_quality_by_hand():
    judge = Judge(["One two three four five six seven, eight."])
    quality = judge.quality(["cut one two three four five six zorp one two eight cut"])
    assert quality == pytest.approx((9 / 10, 8 / 9, 6 / 10))


@pytest.mark.slow
def test_the_ablation_prints_each_change_against_the_last(text_file, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(ablation, "CHANGES", dict(list(ablation.CHANGES.items())[:2]))
    ablation.main((str(text_file),), tmp_path, steps=3)
    printed = capsys.readouterr().out
    assert all(f"| {name}" in printed for name in ablation.CHANGES)
