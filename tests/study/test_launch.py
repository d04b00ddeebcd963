import json
import os
import signal
import subprocess
import sys
import threading
import time

import pytest

import lmjax
from lmjax.study.slurm import Task
from tests.helpers import run_lmjax

AWKWARD = [
    "two words",
    "it's",
    '"; touch injected; "',
    "$(touch injected)",
    "`id`\ntouch injected",
    "*",
    "--dry-run",
    "",
]
REPORT = (
    "import json, os, sys; os.write(1, (json.dumps([sys.argv[1:], os.getcwd(), dict(os.environ)]) + chr(10)).encode())"
)


def fake_program(folder, name, script):
    (folder / name).write_text(f"#!/bin/bash\n{script}\n")
    (folder / name).chmod(0o755)
    return {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}


def both_ways(options, tmp_path, env):
    """The output of a launch, and of a shell given its dry run."""
    command = "--", sys.executable, "-c", REPORT, *AWKWARD
    script, _ = run_lmjax("launch", *options, "--dry-run", *command, cwd=tmp_path, env=env)
    yield subprocess.check_output(["bash", "-c", script], cwd=tmp_path, env=os.environ | env, text=True)
    yield run_lmjax("launch", *options, *command, cwd=tmp_path, env=env)[0]
    assert not list(tmp_path.rglob("injected"))


def test_local_processes_get_their_places_and_their_words_unchanged(tmp_path):
    for output in both_ways(["local", "--processes=3"], tmp_path, {}):
        reports = [json.loads(line) for line in output.splitlines()]
        assert sorted(env["LMJAX_HOST"] for _, _, env in reports) == ["0", "1", "2"]
        assert all(words == AWKWARD and env["LMJAX_COORDINATOR"].startswith("127.0.0.1:") for words, _, env in reports)


def test_a_tpu_command_survives_both_shells(tmp_path):
    (tmp_path / "my code").mkdir()
    script = 'echo "${@:1:8}" > gcloud-arguments; bash -c "${9#--command=}"'
    options = ["tpu", "--name=pod", "--zone=us-east5-a", "--project=p", "--directory=~/my code"]
    for output in both_ways(options, tmp_path, fake_program(tmp_path, "gcloud", script)):
        words, folder, env = json.loads(output)
        assert (words, folder, env["LMJAX_COORDINATOR"]) == (AWKWARD, str(tmp_path / "my code"), "auto")
        expected = "compute tpus tpu-vm ssh pod --zone=us-east5-a --project=p --worker=all\n"
        assert (tmp_path / "gcloud-arguments").read_text() == expected


def test_one_failed_process_ends_the_launch(monkeypatch):
    monkeypatch.setattr("lmjax.study.launching.GRACE_SECONDS", 0.1)
    script = "import os, time; os._exit(7) if os.environ['LMJAX_HOST'] == '1' else time.sleep(3600)"
    assert lmjax.launch(["python", "-c", script], lmjax.Local(2)) == 7


def test_the_slurm_dry_run_is_the_script_that_is_submitted(tmp_path):
    fake_program(tmp_path, "srun", "")
    env = fake_program(tmp_path, "sbatch", 'cp "$1" submitted.sh; echo Submitted batch job 42')
    options = "launch", "slurm", "--nodes=4", "--gpus-per-node=8", "--partition=a b", "--logs=my logs"
    shown, _ = run_lmjax(*options, "--dry-run", "--", "echo", *AWKWARD, cwd=tmp_path)
    assert not (tmp_path / "my logs").exists()
    assert run_lmjax(*options, "--", "echo", *AWKWARD, cwd=tmp_path, env=env)[0] == "42\n"
    submitted = (tmp_path / "submitted.sh").read_text()
    assert shown.startswith(submitted) and all(line[0] == "#" for line in shown[len(submitted) :].strip().splitlines())
    assert all(
        f"#SBATCH --{line}\n" in submitted for line in ("nodes=4", "gpus-per-node=8", "partition='a b'", "requeue")
    )
    with pytest.raises(lmjax.UserError, match="--name"):
        lmjax.launch(["true"], lmjax.Slurm(name="a\ntouch injected"), dry_run=True)


@pytest.mark.parametrize("number", [signal.SIGUSR2, signal.SIGTERM], ids=["time limit", "pre-emption"])
def test_a_slurm_task_lets_its_command_save_before_the_requeue(tmp_path, monkeypatch, number):
    job = {
        "JOB_ID": "42",
        "NTASKS": "4",
        "PROCID": "0",
        "LOCALID": "0",
        "JOB_NUM_NODES": "2",
        "JOB_NODELIST": "gpu[07-08]",
    }
    for name, value in job.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    monkeypatch.setenv("SUBMITIT_EXECUTOR", "slurm")
    script = 'trap "sleep 0.3; echo $LMJAX_COORDINATOR $LMJAX_HOSTS > saved; exit 143" TERM; '
    script += "touch ready; while sleep 0.05; do :; done"
    task, requeued = Task(["bash", "-c", script], str(tmp_path), 20 if number == signal.SIGUSR2 else 0), []

    def as_submitit_does(*_):
        requeued.append(task.checkpoint())
        raise KeyboardInterrupt

    def warn():
        while not (tmp_path / "ready").exists() or signal.getsignal(signal.SIGTERM) == previous[signal.SIGTERM]:
            time.sleep(0.01)
        task.child.send_signal(signal.SIGUSR2)
        signal.pthread_kill(threading.main_thread().ident, number)

    previous = {signal.SIGTERM: signal.getsignal(signal.SIGTERM)}
    previous[signal.SIGUSR2] = signal.signal(signal.SIGUSR2, as_submitit_does)
    threading.Thread(target=warn).start()
    with pytest.raises(KeyboardInterrupt if number == signal.SIGUSR2 else SystemExit):
        task()
    for each in previous.items():
        signal.signal(*each)
    assert (tmp_path / "saved").read_text() == "gpu07:20042 4\n"
    assert [each.function.command for each in requeued] == [task.command] * (number == signal.SIGUSR2)
