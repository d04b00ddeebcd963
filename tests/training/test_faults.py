"""Real processes, stopped, killed and starved of disk."""

import random
import signal
import subprocess
import sys
import time

import jax
import numpy as np
import pytest

import lmjax
from lmjax.runs.checkpoints import list_checkpoints
from lmjax.runs.metrics import read_metrics
from tests.helpers import LMJAX, TINY_FLAGS, past, run_lmjax, snapshot, start_until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def train(text_file):
    flags = "--steps=1800", "--eval-every=30", "--optimizer.average=0.9"
    return lambda out: ["train", "--data", str(text_file), "--out", str(out), *flags, *TINY_FLAGS]


@pytest.fixture(scope="module")
def uninterrupted(train, tmp_path_factory):
    out = tmp_path_factory.mktemp("whole")
    run_lmjax(*train(out))
    return out


def stop_when(arguments, condition, number):
    with start_until([*LMJAX, *arguments], condition) as process:
        process.send_signal(number)
        return process.communicate()[1], process.returncode


def assert_same_run(found, expected):
    losses = ([(row["step"], row["loss"], row.get("valid_loss")) for row in read_metrics(x)] for x in (found, expected))
    assert next(losses) == next(losses)
    assert [each.step for each in list_checkpoints(found)] == [each.step for each in list_checkpoints(expected)]
    assert jax.tree.all(jax.tree.map(np.array_equal, *(lmjax.load(f"{x}@latest").params for x in (found, expected))))


def test_signals_save_and_resuming_is_exact(train, uninterrupted, tmp_path):
    for number in (signal.SIGINT, signal.SIGTERM):
        err, status = stop_when(train(tmp_path), past(tmp_path, 40), number)
        assert status == 128 + number and "same command resumes" in err and "Traceback" not in err
        assert list_checkpoints(tmp_path)[-1].step == len(read_metrics(tmp_path)) < 1800
    assert "Resuming" in run_lmjax(*train(tmp_path))[1]
    assert_same_run(tmp_path, uninterrupted)


def test_sigkill_leaves_the_last_whole_step(train, uninterrupted, tmp_path):
    delays, saved = random.Random(0), 0
    for during_save in (True, False) * 10:
        far_enough = past(tmp_path, 35)

        def is_time(far_enough=far_enough, during_save=during_save):
            if not far_enough():
                return False
            time.sleep(0 if during_save else delays.uniform(0, 0.03))
            return not during_save or any((tmp_path / "checkpoints").glob("*tmp*"))

        stop_when(train(tmp_path), is_time, signal.SIGKILL)
        # The first kill may come while the first checkpoint is still being written.
        step = lmjax.load(f"{tmp_path}@latest").checkpoint.step if list_checkpoints(tmp_path) else 0
        assert step >= max(saved, len(read_metrics(tmp_path)) - 60)  # one save may be under way when the next is due
        saved = step
    run_lmjax(*train(tmp_path))
    assert_same_run(tmp_path, uninterrupted)
    assert all(entry.name.isdecimal() for entry in (tmp_path / "checkpoints").iterdir())


def test_a_failed_write_fails_the_run_and_loses_nothing(train, uninterrupted, tmp_path):
    stop_when(train(tmp_path), past(tmp_path, 35), signal.SIGTERM)
    saved = snapshot(tmp_path / "checkpoints")
    # A cap on file size stands in for a full disk: the first stops the metrics, the second a checkpoint.
    for limit, file in ((4000, "metrics.jsonl"), (40_000, "checkpoints")):
        script = f"import resource as r; r.setrlimit(r.RLIMIT_FSIZE, ({limit}, {limit})); import lmjax.__main__"
        done = subprocess.run([sys.executable, "-c", script, *train(tmp_path)], capture_output=True, text=True)
        assert done.returncode == 2 and "Traceback" not in done.stderr, done.stderr
        assert f"Cannot write {tmp_path / file}: File too large" in done.stderr
        assert snapshot(tmp_path / "checkpoints") == saved
    run_lmjax(*train(tmp_path))
    assert_same_run(tmp_path, uninterrupted)
