import pytest

from lmjax.config.presets import PRESETS
from lmjax.config.schema import ModelConfig
from lmjax.config.settings import flatten, gather, to_config
from lmjax.interface import UserError


def test_flags_override_the_file_which_overrides_the_preset(tmp_path):
    file = tmp_path / "c.toml"
    file.write_bytes(b'\xef\xbb\xbfpreset = "char-quick"\r\nminutes = 2\r\n[model]\r\nlayers = 5\r\nkv-heads = 1\r\n')
    asked = gather(None, file, {"model": {"layers": 7}, "optimizer": {"name": "adamw"}, "seed": None})
    assert (asked["model.layers"], asked["model.kv_heads"], asked["model.width"], asked["minutes"]) == (7, 1, 64, 2)
    assert not asked.keys() & {"steps", "seed", "optimizer.learning_rate"}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"model": {"layer": 2}}, "Did you mean model.layers"),
        ({"model": {"layers": 0}}, "--model.layers must be a whole number of at least 1"),
        ({"model": {"layers": 2.5}}, "whole number"),
        ({"model": {"dropout": float("nan")}}, "--model.dropout"),
        ({"model": {"norm": "batch"}}, "rms or layer"),
        ({"model": {"bias": "no"}}, "true or false"),
        ({"model": {"heads": 3}}, "must divide"),
        ({"model": {"width": 12}}, "Rotary"),
        ({"batch": 6, "accumulate": 4}, "must divide"),
        ({"steps": 1, "minutes": 1}, "not both"),
        ({"data": 3}, "path"),
    ],
)
def test_bad_settings_name_the_flag(given, message):
    with pytest.raises(UserError, match=message):
        to_config(gather(None, None, given))


@pytest.mark.parametrize("preset", PRESETS)
def test_a_config_survives_flattening(preset):
    config = to_config(gather(preset, None, {}))
    assert to_config(flatten(config)) == config


def test_a_config_object_sets_all_its_fields():
    assert to_config(gather(None, None, {"model": ModelConfig(layers=9)})).model == ModelConfig(layers=9)
