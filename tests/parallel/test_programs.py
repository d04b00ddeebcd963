"""What is compiled for large meshes. No model is allocated."""

import math
import re

import jax
import numpy as np
import pytest

import lmjax
from lmjax.parallel.devices import prepare_process
from tests.helpers import on_devices
from tools.scaling import compiled_bytes, lower_step, planned

COLLECTIVE = re.compile(r"= (\(.*?\)|\S+) (all-gather|all-to-all|all-reduce|reduce-scatter|collective-permute)\(")


@pytest.mark.slow
@on_devices(256)
def test_gpt3_175b_compiles_with_the_planned_state_and_shrinks_as_the_mesh_grows():
    totals = []
    for fsdp in (8, 16, 32):
        settings = {"preset": "gpt3-175b", "parallel": {"data": 1, "fsdp": fsdp, "tensor": 8}}
        settings |= {"accumulate": 1536 // fsdp, "model": {"remat": True}}  # one row at a time
        plan = lmjax.plan("256xH100", **settings)
        config = planned("256xH100", **settings)
        memory = lower_step(config).compile().memory_analysis()
        # The state is what the step overwrites in place.
        assert memory.alias_size_in_bytes == plan.parameter_bytes + plan.optimizer_bytes
        assert plan.parameters == pytest.approx(174.6e9, rel=1e-3)
        assert plan.parameter_bytes == pytest.approx(4 * plan.parameters / (8 * fsdp), rel=0.03)
        totals.append(compiled_bytes(memory))
    assert totals[0] > totals[1] > totals[2]


@pytest.mark.parametrize("optimizer", ["muon", "adamw"])
@on_devices(8)
def test_neither_logits_nor_all_layers_are_ever_gathered(optimizer):
    layers, vocab, width = 7, 1009, 64  # primes, so that they can be recognised in any shape
    model = {"layers": layers, "width": width, "heads": 4, "context": 48, "scan_layers": True}
    settings = {"model": model, "vocab_size": vocab, "batch": 40, "optimizer": {"name": optimizer}}
    program = lower_step(planned("8xH100", **settings, parallel={"fsdp": 4, "tensor": 2})).compile().as_text()
    moved = [
        (kind, [int(size) for size in shape.split(",") if size])
        for result, kind in COLLECTIVE.findall(program)
        for shape in re.findall(r"\[([\d,]*)\]", result)
    ]
    assert ("all-gather", [width, 4 * width // 2]) in [
        (kind, shape[-2:]) for kind, shape in moved
    ]  # one layer's weights
    for kind, shape in moved:
        if vocab in shape:
            assert math.prod(shape) in [vocab * width // parts for parts in (1, 2, 4, 8)], (kind, shape)  # the table
        if layers in shape:
            assert math.prod(shape) <= layers * 4 * width, (kind, shape)  # gains at most


@on_devices(8)
def test_the_program_is_no_longer_for_96_layers_than_for_12():
    def length(layers):
        model = {"layers": layers, "width": 64, "context": 32, "scan_layers": layers == 12 or None}
        return len(lower_step(planned("8xH100", model=model, batch=8, parallel={"fsdp": 8})).as_text().splitlines())

    assert length(96) <= 1.05 * length(12)


@pytest.mark.parametrize("platform", ["tpu", "cuda"])
@on_devices(8)
def test_the_whole_step_lowers_for_accelerators(platform):
    prepare_process()
    model = {"layers": 2, "width": 256, "heads": 4, "kv_heads": 2, "context": 256, "scan_layers": True, "remat": True}
    jax.default_backend = lambda: platform
    for parallel in ({"data": 1}, {"data": 8}, {"data": 2, "fsdp": 2, "tensor": 2}):
        program = lower_step(planned("8xH100", model=model, batch=8, parallel=parallel), platform).as_text()
        assert "bf16" in program and ("tpu_custom_call" in program) == (platform == "tpu")


@on_devices(4)
def test_splash_attention_equals_the_reference_on_a_mesh():
    from lmjax.models.attention import ATTENTIONS, Mask
    from lmjax.parallel.spread import Spread
    from tests.helpers import assert_trees_close
    from tests.models.test_kernels import draw, value_and_gradients

    arrays = draw((2, 4, 256, 64), (2, 2, 256, 64), (2, 2, 256, 64))
    packed = np.int32([np.arange(256) // 100, np.zeros(256)])
    for segments, window, precision, tolerance in (
        (None, None, "float32", 1e-4),
        (packed, 70, "float32", 1e-4),
        (packed, None, "bfloat16", 3e-2),
    ):
        mask = Mask(np.arange(256)[None], segments, None, 256, window)

        def attend(name, mask=mask, **settings):
            config = lmjax.ModelConfig(width=256, context=256, **settings)
            return value_and_gradients(lambda *heads: ATTENTIONS[name](config, *heads, mask), *arrays)

        assert_trees_close(
            attend("splash", precision=precision, mesh=Spread.of(1, 2, 2).mesh), attend("reference"), tolerance
        )
