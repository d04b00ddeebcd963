"""Every way of splitting a run gives the run that one device gives."""

import json
import shutil
import signal
import subprocess
from pathlib import Path

import jax
import numpy as np
import pytest

import lmjax
from lmjax.runs.checkpoints import list_checkpoints
from lmjax.runs.metrics import read_metrics
from tests.helpers import LMJAX, assert_trees_close, on_devices, past, run_lmjax, start_until

pytestmark = pytest.mark.slow

FLAGS = ["--precision=float32", "--batch=16", "--steps=20", "--eval-every=10", "--keep=2", "--model.dropout=0.1"]
FLAGS += ["--model.layers=2", "--model.width=32", "--model.heads=4", "--model.kv-heads=2", "--model.context=32"]
TWO_PROCESSES = ["launch", "local", "--processes=2", "--", "lmjax"]
CUBE = ["--parallel.data=2", "--parallel.fsdp=2", "--parallel.tensor=2"]


def devices(count):
    return {"JAX_NUM_CPU_DEVICES": str(count)}


def assert_same_losses(found, expected):
    for key in ("loss", "valid_loss"):
        found_losses, expected_losses = ([row[key] for row in read_metrics(x) if key in row] for x in (found, expected))
        assert found_losses == pytest.approx(expected_losses, abs=1e-4) and found_losses


@pytest.fixture(scope="module")
def train(text_file):
    return lambda out: ["train", "--data", text_file, "--out", out, *FLAGS]


@pytest.fixture(scope="module")
def alone(train, tmp_path_factory):
    out = tmp_path_factory.mktemp("alone")
    run_lmjax(*train(out), "--quiet")
    return out


@pytest.fixture(scope="module")
def on_eight(train, tmp_path_factory):
    out = tmp_path_factory.mktemp("eight")
    assert "2 data x 2 fsdp x 2 tensor" in run_lmjax(*train(out), *CUBE, env=devices(8))[1]
    return out


@pytest.mark.parametrize(
    ("launcher", "count", "flags", "said"),
    [
        ([], 4, [], "pmap over 4 devices"),
        ([], 4, ["--parallel.fsdp=4", "--accumulate=2", "--model.remat"], "1 data x 4 fsdp x 1 tensor"),
        (TWO_PROCESSES, 2, ["--accumulate=2"], "pmap over 4 devices"),
        (TWO_PROCESSES, 2, ["--parallel.fsdp=2", "--parallel.tensor=2"], "1 data x 2 fsdp x 2 tensor"),
    ],
    ids=["pmap", "fsdp", "two processes, pmap", "two processes, mesh"],
)
def test_twenty_steps_give_the_same_losses(train, alone, tmp_path, launcher, count, flags, said):
    out, err = run_lmjax(*launcher, *train(tmp_path), *flags, "--json", env=devices(count))
    assert err.count(said) == 1 and json.loads(out)["steps"] == 20
    assert_same_losses(tmp_path, alone)


def test_a_mesh_of_three_axes_gives_the_same_losses(on_eight, alone):
    assert_same_losses(on_eight, alone)


@pytest.mark.parametrize(("launcher", "count"), [([], 1), ([], 2), (TWO_PROCESSES, 1)], ids=["1", "2", "two processes"])
def test_a_run_saved_on_eight_devices_resumes_elsewhere(train, on_eight, tmp_path, launcher, count):
    run = shutil.copytree(on_eight, tmp_path / "run")
    shutil.rmtree(run / "checkpoints" / "20")
    assert "from step 10" in run_lmjax(*launcher, *train(run), "--parallel.peak-tflops=1", env=devices(count))[1]
    assert_same_losses(run, on_eight)
    last, used = read_metrics(run)[-1], 2 if launcher else count
    flops = 6 * (2 * (3 * 32 * 32 + 8 * 32 * 32) + 32 * lmjax.load_tokenizer(run).vocab_size) + 12 * 2 * 32 * 32
    assert last["mfu"] == pytest.approx(last["tokens_per_second"] * flops / (used * 1e12), rel=2e-3)


@on_devices(8)
def test_evaluation_and_decoding_use_every_device_and_agree(alone, text_file):
    def results(**parallel):
        model = lmjax.load(alone, parallel=parallel)
        prompts = ["The", "", "A longer prompt, which does not fit in the context"]
        made = model.generate(prompts, seed=0, max_new_tokens=40) + model.generate(prompts, beams=2, max_new_tokens=9)
        made += model.generate("One", temperature=0, max_new_tokens=5)
        numbers = [model.eval(text_file, holdout="spread").loss, model.score("odd").logprob, *(x.logprob for x in made)]
        return model, [x.text for x in made], numbers

    _, texts, numbers = results(data=1)
    for parallel in ({}, {"fsdp": 2, "tensor": 2}):
        model, found_texts, found_numbers = results(**parallel)
        assert found_texts == texts and found_numbers == pytest.approx(numbers, abs=1e-3)
        table = model.params["embedding"]
        assert len(table.devices()) == 8 and table.addressable_shards[0].data.shape[1] == (8 if parallel else 32)


def test_two_processes_print_one_result(alone, text_file):
    out, _ = run_lmjax(
        *TWO_PROCESSES, "generate", alone, "--samples=3", "--json", "--max-new-tokens=5", "--parallel.tensor=2"
    )
    assert [json.loads(line)["tokens"] for line in out.splitlines()] == [5, 5, 5]
    assert json.loads(run_lmjax(*TWO_PROCESSES, "score", alone, "--json", stdin=b"hello\n")[0])["tokens"] == 6
    out, _ = run_lmjax(*TWO_PROCESSES, "eval", alone, "--data", text_file, "--holdout=spread", "--json")
    assert json.loads(out)["loss"] == pytest.approx(read_metrics(alone)[-1]["valid_loss"], abs=1e-4)


@on_devices(4)
def test_unequal_masks_a_carry_and_a_learned_bias_survive_splitting(text_file, tmp_path):
    from lmjax.training.setup import prepare_job
    from tests.training.test_plugins import DistanceBias, EveryOtherToken

    class Unequal(EveryOtherToken):
        def examples(self, batch, random):
            lengths = [random(row).integers(32) * (row >= 2) for row in batch.rows]  # one device gets nothing
            return batch._replace(weights=np.float32(np.arange(32) < np.array(lengths)[:, None]))

    def three_steps(**parallel):
        model = {"layers": 2, "width": 16, "heads": 2, "context": 32, "positions": DistanceBias, "scan_layers": True}
        settings = {
            "data": text_file,
            "batch": 8,
            "accumulate": 2,
            "steps": 3,
            "precision": "float32",
            "objective": Unequal,
        }
        settings |= {
            "model": model | {"ngram_order": 2, "dropout": 0.2},
            "optimizer": {"name": "sgd"},
            "parallel": parallel,
        }
        job = prepare_job(Path(tmp_path), lmjax.config.settings.gather(None, None, settings), ())
        return job.driver.advance(job.first_state(), 3)

    expected = three_steps(data=1)
    for parallel in ({}, {"fsdp": 2, "tensor": 2}):
        found = three_steps(**parallel)
        assert jax.tree.map(np.shape, found) == jax.tree.map(np.shape, expected)  # no device axis
        assert_trees_close(found, expected, 1e-5)


def host(number, port, *arguments, hosts=2):
    place = f"--parallel.coordinator=127.0.0.1:{port}", f"--parallel.hosts={hosts}", f"--parallel.host={number}"
    return [*LMJAX, *map(str, arguments), *place]


@pytest.fixture
def port():
    return lmjax.Local()._environments()[0]["LMJAX_COORDINATOR"].rpartition(":")[2]


@pytest.mark.parametrize(("victim", "number"), [(1, signal.SIGTERM), (1, signal.SIGKILL), (0, signal.SIGKILL)])
def test_a_signal_to_one_host_stops_both(train, tmp_path, port, victim, number):
    arguments = *train(tmp_path), "--steps=100000", "--eval-every=1000", "--parallel.timeout=20"
    second = start_until(host(1, port, *arguments), lambda: True)
    processes = [start_until(host(0, port, *arguments), past(tmp_path, 30)), second]
    try:
        processes[victim].send_signal(number)
        errors = [process.communicate(timeout=60)[1] for process in processes]
    finally:
        for process in processes:
            process.kill()
    if number == signal.SIGTERM:
        assert [process.returncode for process in processes] == [143, 143]
        assert list_checkpoints(tmp_path)[-1].step == len(read_metrics(tmp_path))
    else:
        assert processes[1 - victim].returncode == 2 and "Lost contact" in errors[1 - victim], errors
    assert "Traceback" not in "".join(errors)


@pytest.mark.parametrize("number", [0, 1], ids=["a host is missing", "the coordinator is unreachable"])
def test_hosts_that_do_not_meet_say_so(train, tmp_path, port, number):
    err = run_lmjax(*host(number, port, *train(tmp_path), "--parallel.timeout=2")[len(LMJAX) :], status=2, timeout=30)[
        1
    ]
    assert f"did not all meet at 127.0.0.1:{port}" in err and "--parallel.hosts (2)" in err


@pytest.mark.parametrize(
    ("flag", "hosts", "message"), [("--seed=1", 2, "hosts differ in"), ("--seed=0", 3, "--parallel.hosts")]
)
def test_hosts_that_disagree_say_so(train, tmp_path, port, flag, hosts, message):
    arguments = *train(tmp_path / "run"), "--parallel.timeout=10"
    commands = host(0, port, *arguments), host(1, port, *arguments, flag, hosts=hosts)
    processes = [subprocess.Popen(command, stderr=subprocess.PIPE, text=True) for command in commands]
    errors = [process.communicate(timeout=60)[1] for process in processes]
    assert all(process.returncode == 2 for process in processes) and message in errors[1], errors
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--batch=6"], "--parallel.data 3"),
        (["--parallel.tensor=4"], "--parallel.tensor 4 must divide --model.kv-heads 2"),
        (["--parallel.fsdp=3"], "does not fit the 4 device"),
        (["--parallel.hosts=2"], "need --parallel.coordinator"),
        (["--parallel.coordinator=127.0.0.1:1", "--parallel.hosts=2", "--parallel.host=2"], "count from 0"),
    ],
    ids=str,
)
def test_a_split_that_cannot_work_is_refused(train, tmp_path, flags, message):
    assert message in run_lmjax(*train(tmp_path), *flags, status=2, env=devices(4), timeout=30)[1]


@pytest.mark.parametrize(
    ("ending", "status"), [("time.sleep(4 * (1 - host))", 0), ("1 / (1 - host); time.sleep(999)", 1)]
)
def test_a_script_s_lead_may_work_on_but_a_crash_ends_all(alone, ending, status):
    script = (
        f"import jax, lmjax, time; lmjax.load({str(alone)!r}, parallel={{'timeout': 3}}); host = jax.process_index()"
    )
    command = [*LMJAX, *TWO_PROCESSES[:-1], "python", "-c", f"{script}; {ending}"]
    assert subprocess.run(command, capture_output=True, timeout=60).returncode == status
