"""Starting one command on many processes: here, under Slurm, or on a Cloud TPU slice. Imports no JAX."""

import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from lmjax.interface import UserError

GRACE_SECONDS = 5  # for the others to print why they stop, once one process has failed


def place_in_job(coordinator: str, hosts: int, host: int, local_index: int | None) -> dict[str, str]:
    """The environment that `parallel.hosts.join` reads. Processes that share a machine take a GPU each."""
    place = {"LMJAX_COORDINATOR": coordinator, "LMJAX_HOSTS": str(hosts), "LMJAX_HOST": str(host)}
    return place if local_index is None else place | {"JAX_LOCAL_DEVICE_IDS": str(local_index)}


def in_this_python(command: Sequence[str]) -> list[str]:
    """`lmjax` and `python` mean the ones that are running, whether or not their folder is on the PATH."""
    known = {"lmjax": [sys.executable, "-m", "lmjax"], "python": [sys.executable]}
    return [*known.get(command[0], command[:1]), *command[1:]]


def require_program(name: str, advice: str) -> None:
    if not shutil.which(name):
        raise UserError(f"Cannot find the program {name}. {advice}")


class Launcher(Protocol):
    def describe(self, command: Sequence[str]) -> str:
        """What would run, as shell text."""

    def start(self, command: Sequence[str]) -> int:
        """Run or submit the command, and give an exit status."""


@dataclass(frozen=True)
class Local:
    """Run several processes on this machine, joined over loopback."""

    processes: int = 2
    """How many; with GPUs, each takes one."""

    def _environments(self) -> list[dict[str, str]]:
        if not 1 <= self.processes <= 1024:
            raise UserError(f"--processes must be from 1 to 1024, not {self.processes}.")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            coordinator = f"127.0.0.1:{probe.getsockname()[1]}"
        return [place_in_job(coordinator, self.processes, host, host) for host in range(self.processes)]

    def describe(self, command: Sequence[str]) -> str:
        assigned = ([f"{name}={value}" for name, value in each.items()] for each in self._environments())
        return "".join(f"{shlex.join(['env', *each, *in_this_python(command)])} &\n" for each in assigned) + "wait"

    def start(self, command: Sequence[str]) -> int:
        command = in_this_python(command)
        require_program(command[0], "Give the command after --, as in: -- lmjax train --data my.txt")
        children = [
            subprocess.Popen(command, env=os.environ | place, stdin=subprocess.DEVNULL if host else None)
            for host, place in enumerate(self._environments())
        ]

        def pass_on(number: int, _: object) -> None:
            for child in children:
                child.send_signal(number)

        previous = {number: signal.signal(number, pass_on) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            return _supervise(children)
        finally:
            for child in children:
                child.kill()
                child.wait()
            for number, handler in previous.items():
                signal.signal(number, handler)


def _supervise(children: Sequence[subprocess.Popen[bytes]]) -> int:
    """Wait for all, or for the first failure and a little longer."""
    status, deadline = 0, float("inf")
    while time.monotonic() < deadline:
        statuses = [child.poll() for child in children]
        if not status and any(statuses):
            host, status = next((host, each) for host, each in enumerate(statuses) if each)
            deadline = time.monotonic() + GRACE_SECONDS
            if status < 0:
                print(f"lmjax: Host {host} died of {signal.Signals(-status).name}; stopping the rest.", file=sys.stderr)
        if None not in statuses:
            break
        time.sleep(0.05)
    return status if status >= 0 else 128 - status


@dataclass(frozen=True)
class Tpu:
    """Run on every host of a Cloud TPU slice that exists and has lmjax installed."""

    name: str
    """The slice's name."""
    zone: str
    project: str | None = None
    """Default: gcloud's."""
    directory: str | None = None
    """Where to run on each host. Default: the home folder."""

    def _gcloud(self, command: Sequence[str]) -> list[str]:
        if not re.fullmatch(r"\w[\w.@-]*", self.name):
            raise UserError(f"--name {self.name!r} is not the name of a TPU.")
        remote = shlex.join(["env", "LMJAX_COORDINATOR=auto", *command])
        if self.directory:
            remote = f"cd -- {shlex.quote(self.directory.removeprefix('~/'))} && {remote}"
        where = [f"--zone={self.zone}", *([f"--project={self.project}"] if self.project else [])]
        return ["gcloud", "compute", "tpus", "tpu-vm", "ssh", self.name, *where, "--worker=all", f"--command={remote}"]

    def describe(self, command: Sequence[str]) -> str:
        return shlex.join(self._gcloud(command))

    def start(self, command: Sequence[str]) -> int:
        require_program("gcloud", "Install the Google Cloud CLI, or use --dry-run to see the command.")
        return subprocess.call(self._gcloud(command))


def launch(command: Sequence[str | os.PathLike[str]], on: Launcher, *, dry_run: bool = False) -> int:
    """Start `command` on each process of `on`, and give the exit status. With `dry_run`, only print what would run."""
    if not command or isinstance(command, str):
        raise UserError("Give the command as separate words after --, as in: -- lmjax train --data my.txt")
    words = [os.fspath(word) for word in command]
    if dry_run:
        print(on.describe(words))
        return 0
    return on.start(words)
