import functools
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from lmjax.models.networks import param_shapes
from lmjax.runs.metrics import read_metrics

ROOT = Path(__file__).parent.parent
LMJAX = [sys.executable, "-m", "lmjax"]
# For commands that only have to run, at a size where compiling takes most of the time.
QUICK_COMPILES = {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
TINY_MODEL = {"layers": 1, "width": 32, "heads": 2, "context": 32, "dropout": 0.1}
TINY = {"batch": 8, "model": TINY_MODEL, "optimizer": {"weight_decay": 0.1}, "quiet": True}
TINY_FLAGS = [
    "--batch=8",
    "--optimizer.weight-decay=0.1",
    *(f"--model.{key}={value}" for key, value in TINY_MODEL.items()),
]


def run_lmjax(*arguments, status=0, stdin=b"", env=None, **options):
    command = [*LMJAX, *map(str, arguments)]
    done = subprocess.run(command, input=stdin, capture_output=True, env=os.environ | (env or {}), **options)
    out, err = done.stdout.decode(), done.stderr.decode()
    assert done.returncode == status and "Traceback" not in err, err
    return out, err


def random_params(config, seed=0):
    """Unlike the initial weights, none is zero, so every path shows in the output."""
    random = np.random.default_rng(seed)
    return jax.tree.map(lambda x: jnp.asarray(random.normal(0, 0.3, x.shape), jnp.float32), param_shapes(config))


def assert_trees_close(found, expected, tolerance):
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(a, b, rtol=0, atol=tolerance * max(1.0, np.abs(b).max()))


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock"}


@struct.dataclass
class TrigramStepper:
    """A toy model whose state matters, so that a search that mixes up its rows is caught."""

    table: jax.Array  # [older token, newer token, next token]
    window: int = struct.field(pytree_node=False, default=64)

    def prefill(self, tokens, lengths, capacity):
        rows = jnp.arange(len(tokens))
        newer = tokens[rows, lengths - 1]
        return self.table[tokens[rows, jnp.maximum(lengths - 2, 0)], newer], newer

    def step(self, state, tokens):
        return self.table[state, tokens], tokens


def on_devices(count):
    """Run the test in a process of its own that has `count` simulated devices. Its arguments must be plain values."""

    def decorate(test):
        @functools.wraps(test)
        def elsewhere(**arguments):
            name, plain = Path(test.__code__.co_filename).relative_to(ROOT), json.dumps(arguments, default=str)
            script = (
                f"import runpy, json; runpy.run_path('{name}')['{test.__name__}'].__wrapped__(**json.loads({plain!r}))"
            )
            environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(count)}
            done = subprocess.run(
                [sys.executable, "-c", script], cwd=ROOT, env=environment, capture_output=True, text=True
            )
            assert done.returncode == 0, done.stderr[-4000:]
            assert "rematerialization" not in done.stderr  # the compiler's word for giving up on a sharding

        return elsewhere

    return decorate


def start_until(command, condition, env=None):
    """Start a command, and return its process once `condition` holds."""
    environment = os.environ | (env or {})
    process = subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE, text=True, env=environment)
    while not condition():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.002)
    return process


def past(out, steps):
    """A condition: the run has logged `steps` more than it has now."""
    target, file = len(read_metrics(out)) + steps, out / "metrics.jsonl"
    return lambda: file.exists() and file.read_bytes().count(b"\n") >= target
