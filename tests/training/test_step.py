import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from lmjax.config.schema import ModelConfig, OptimizerConfig, TrainConfig
from lmjax.data.batches import Batch
from lmjax.training.optimizers import make_optimizer, schedule
from lmjax.training.step import Plan, Trainer
from tests.helpers import assert_trees_close, random_params

MODEL = ModelConfig(layers=2, width=16, heads=2, context=8, dropout=0.3, vocab_size=11)
CONFIG = TrainConfig(batch=4, model=MODEL)
TOKENS = np.random.default_rng(0).integers(11, size=(4, 9), dtype=np.int32)
UNEQUAL = np.float32(np.arange(8) < np.array([[8], [1], [0], [3]]))
BATCH = Batch(TOKENS[:, :-1], TOKENS[:, 1:], UNEQUAL, None, np.arange(4, dtype=np.int32))
KEY = np.uint32(7)
gradients = jax.jit(Trainer.accumulated_gradients, static_argnums=0)


def trainer(**changes):
    return Trainer.of(dataclasses.replace(CONFIG, **changes))


@pytest.mark.parametrize(
    "changes", [{"accumulate": 2}, {"accumulate": 4}, {"model": dataclasses.replace(MODEL, remat=True)}], ids=str
)
def test_gradients_agree_with_very_unequal_masks_and_dropout(changes):
    whole, _ = gradients(trainer(), random_params(MODEL), None, BATCH, KEY)
    assert whole.loss.count == 12
    assert_trees_close(gradients(trainer(**changes), random_params(MODEL), None, BATCH, KEY)[0], whole, 1e-5)


def test_scanned_layers_equal_unrolled_ones_with_dropout():
    def stacked(params):
        rest = {name: value for name, value in params.items() if not name.startswith("block_")}
        return rest | {"blocks": jax.tree.map(lambda *x: jnp.stack(x), params["block_0"], params["block_1"])}

    params, scanned = random_params(MODEL), trainer(model=dataclasses.replace(MODEL, scan_layers=True))
    expected = stacked(gradients(trainer(), params, None, BATCH, KEY)[0].gradients)
    assert_trees_close(gradients(scanned, stacked(params), None, BATCH, KEY)[0].gradients, expected, 1e-5)


def test_equal_rows_get_different_masks():
    same = BATCH._replace(inputs=TOKENS[[0] * 4, :-1], targets=TOKENS[[0] * 4, 1:])
    only_rows = (same._replace(weights=np.float32(np.indices((4, 8))[0] == row)) for row in range(4))
    assert len({float(gradients(trainer(), random_params(MODEL), None, x, KEY)[0].loss.total) for x in only_rows}) == 4


def test_bfloat16_keeps_state_and_loss_in_float32_and_survives_an_empty_batch():
    low = trainer(model=dataclasses.replace(MODEL, precision="bfloat16"))
    state, loss = jax.jit(lambda: low.step(low.init(Plan.of(CONFIG)), BATCH._replace(weights=0 * UNEQUAL)))()
    floats = [x for x in jax.tree.leaves((state, loss)) if jnp.issubdtype(x.dtype, jnp.floating)]
    assert all(x.dtype == jnp.float32 and np.isfinite(x).all() for x in floats)


def test_sgd_and_the_weight_average_follow_their_formulas():
    config = dataclasses.replace(
        CONFIG, optimizer=OptimizerConfig("sgd", 0.1, momentum=0, clip=0, warmup=0, decay=0, average=0.5)
    )
    sgd, start = Trainer.of(config), random_params(MODEL)
    sums, _ = gradients(trainer(), start, None, BATCH, KEY)
    state = sgd.update(sgd.update(sgd.init(Plan.of(config), start), sums), sums)
    for found, steps in ((state.params, 2), (state.weights, (0.5 * 1 + 2) / 1.5)):
        assert_trees_close(found, optax.tree.add_scale(start, -0.1 * steps / 12, sums.gradients), 1e-6)


@pytest.mark.parametrize("scan_layers", [False, True])
def test_muon_takes_exactly_the_blocks_matrices(scan_layers):
    params = random_params(dataclasses.replace(MODEL, scan_layers=scan_layers, bias=True, token_shift=1))
    optimizer = make_optimizer(OptimizerConfig(warmup=0, clip=0), 1.0, 100)
    updates, _ = jax.jit(lambda: optimizer.update(params, optimizer.init(params), params))()
    for path, update in jax.tree.leaves_with_path(updates):
        is_adam = np.ptp(np.abs(update)) < 1e-2  # Adam's first step has one size everywhere
        assert is_adam == (path[-1].key != "kernel"), path
        if path[-2:-1] and path[-2].key == "down" and not is_adam:
            assert np.all(np.abs(np.linalg.svd(update, compute_uv=False) - 1) < 0.4)


def test_schedules_equal_optax_s():
    steps = np.arange(1000)
    cosine = schedule(OptimizerConfig(schedule="cosine", warmup=0.1, final_rate=0.1), 2.0, 1000)(steps)
    np.testing.assert_allclose(cosine, optax.warmup_cosine_decay_schedule(2 / 101, 2, 100, 1000, 0.2)(steps), rtol=1e-4)
    wsd = schedule(OptimizerConfig(warmup=0.1, decay=0.2), 2.0, 1000)(steps)
    np.testing.assert_allclose(wsd, np.interp(steps, [-1, 100, 800, 1000], [0, 2, 2, 0]), rtol=1e-4)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_step_lowers_for_accelerators(platform, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: platform)
    low = trainer(model=dataclasses.replace(MODEL, precision="bfloat16", scan_layers=True, token_shift=2))
    step = jax.jit(lambda: jax.tree.leaves(low.step(low.init(Plan.of(CONFIG)), BATCH)))
    assert "bf16" in jax.export.export(step, platforms=[platform])().mlir_module()


def test_an_accelerator_s_arithmetic_takes_the_same_step(monkeypatch):
    """Its products are rounded, its vocabulary is padded, and Muon takes its matrices together."""
    model = ModelConfig(layers=2, width=32, heads=2, context=16, bias=True, head_bias=True, vocab_size=50)
    tokens = np.random.default_rng(0).integers(50, size=(4, 17), dtype=np.int32)
    batch = Batch(tokens[:, :-1], tokens[:, 1:], np.ones((4, 16), np.float32), None, np.arange(4))
    params = jax.tree.map(lambda x: x / 2, random_params(model))

    def trainer(precision):
        return Trainer.of(TrainConfig(batch=4, model=dataclasses.replace(model, precision=precision)))

    def gradients(precision):
        return jax.jit(lambda: trainer(precision).gradients(params, None, batch, np.uint32(0))[0])()

    def updated(sums):
        state = trainer("float32").init(Plan.of(TrainConfig(steps=1)), params)
        return jax.jit(lambda: trainer("float32").update(state, sums).params)()

    exact = gradients("float32")
    expected = updated(exact)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert_trees_close(gradients("float32"), exact, 1e-5)
    assert_trees_close(gradients("bfloat16"), exact, 0.05)
    assert_trees_close(updated(exact), expected, 1e-5)
