"""Slurm jobs through submitit, which requeues them on pre-emption and at the time limit."""

import functools
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lmjax.files import expanded, writing
from lmjax.interface import UserError, from_extra
from lmjax.study.launching import in_this_python, place_in_job, require_program

REQUEUE_SECONDS = 10  # of the time to save, left for submitit
STOPPED = (128 + signal.SIGTERM, -signal.SIGTERM)


def _submitit() -> Any:
    return from_extra("submitit", "cluster", "Slurm")


@dataclass
class Task:
    """One process of the job. It runs the command as a child, so that it can let it save before the requeue."""

    command: list[str]
    directory: str
    save_seconds: int
    child: subprocess.Popen[bytes] | None = field(default=None, init=False)

    def __call__(self) -> None:
        job = _submitit().JobEnvironment()
        lead = job.hostnames[0] if job.num_nodes > 1 else "127.0.0.1"
        port = 20_000 + int(os.environ["SLURM_JOB_ID"]) % 10_000
        local_index = job.local_rank if job.num_tasks > job.num_nodes else None
        place = place_in_job(f"{lead}:{port}", job.num_tasks, job.global_rank, local_index)
        # Slurm may send its time-limit warning to every process. It is for submitit, and would kill the child.
        deafen = functools.partial(signal.signal, signal.SIGUSR2, signal.SIG_IGN)
        self.child = child = subprocess.Popen(
            self.command, cwd=self.directory, env=os.environ | place, preexec_fn=deafen
        )
        # Where Slurm signals only the task, submitit would ignore a pre-emption or scancel.
        signal.signal(signal.SIGTERM, lambda *_: child.terminate())
        status = self._wait()
        if status in STOPPED:
            # The child has saved. Failing now would end the job before its requeue.
            time.sleep(self.save_seconds)
        if status:
            sys.exit(status if status > 0 else 128 - status)

    def _wait(self) -> int:
        # Not Popen.wait, whose lock `checkpoint` could not take from inside a signal handler.
        assert self.child
        while self.child.poll() is None:
            time.sleep(0.2)
        return self.child.returncode

    def checkpoint(self) -> Any:
        """submitit calls this on the first task. One host's signal is enough for all to save."""
        if self.child:
            self.child.terminate()
            with suppress(subprocess.TimeoutExpired):
                self.child.wait(self.save_seconds - REQUEUE_SECONDS)
        return _submitit().helpers.DelayedSubmission(Task(self.command, self.directory, self.save_seconds))


@dataclass(frozen=True)
class Slurm:
    """Submit a Slurm job. It saves and is requeued when pre-empted or out of time."""

    nodes: int = 1
    tasks_per_node: int = 1
    """One task drives all of a node's GPUs; several take one each."""
    gpus_per_node: int | None = None
    cpus_per_task: int | None = None
    memory: str | None = None
    """A node's memory, such as 200G."""
    minutes: int = 240
    """The time limit of one attempt."""
    requeues: int = 20
    """How often the job may reach that limit."""
    save_seconds: int = 300
    """How long before that limit to start saving; at most a third of the limit."""
    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    constraint: str | None = None
    name: str = "lmjax"
    logs: Path = Path("slurm-logs")
    """The folder for each task's output."""

    @property
    def _warning_seconds(self) -> int:
        return min(self.save_seconds, 20 * self.minutes)

    def _parameters(self) -> dict[str, Any]:
        for name, value in vars(self).items():
            # A line break would end an #SBATCH line and begin a command.
            is_bad = value < (name != "requeues") if isinstance(value, int) else re.search(r"[\n\r]", str(value))
            if is_bad:
                raise UserError(f"--{name.replace('_', '-')} cannot be {value!r}.")
        same = ("nodes", "gpus_per_node", "cpus_per_task", "partition", "account", "qos", "constraint")
        return {name: getattr(self, name) for name in same} | {
            "job_name": self.name,
            "ntasks_per_node": self.tasks_per_node,
            "mem": self.memory,
            "time": self.minutes,
            "signal_delay_s": self._warning_seconds,
            "srun_args": ["--kill-on-bad-exit=1"],
            "additional_parameters": {"requeue": True},
        }

    def describe(self, command: Sequence[str]) -> str:
        # submitit has no public way to show its script, or to make an executor where there is no srun.
        script = _submitit().slurm.slurm._make_sbatch_string
        folder = expanded(self.logs).absolute()
        runner = f"{shlex.quote(sys.executable)} -u -m submitit.core._submit {shlex.quote(str(folder))}"
        task = f"cd {shlex.quote(str(Path.cwd()))} && {shlex.join(in_this_python(command))}"
        comment = "".join(f"#   {line}\n" for line in task.splitlines())
        return f"{script(runner, folder, **self._parameters())}\n# submitit runs this in each task:\n{comment}".rstrip()

    def start(self, command: Sequence[str]) -> int:
        submitit, parameters = _submitit(), self._parameters()
        require_program("sbatch", "Run this on a Slurm login node, or use --dry-run to see the script.")
        with writing(self.logs):
            executor = submitit.SlurmExecutor(self.logs, max_num_timeout=self.requeues)
            executor.update_parameters(**parameters)
            try:
                job = executor.submit(Task(in_this_python(command), str(Path.cwd()), self._warning_seconds))
            except submitit.core.utils.FailedJobError as error:
                raise UserError(f"Slurm refused the job: {str(error).strip()}") from error
        print(job.job_id)
        print(f"Submitted. Progress goes to {self.logs}/{job.job_id}_0_log.err.", file=sys.stderr)
        return 0
