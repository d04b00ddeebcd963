"""Several processes acting as one run. With a single process, every function here is trivial."""

import dataclasses
import json
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from lmjax.config.schema import ParallelConfig
from lmjax.interface import UserError

T = TypeVar("T")
EXIT_SECONDS = 3600  # how long a finished host waits for the rest: the lead may have plots or uploads to do
LOOPBACK = ("127.", "localhost:", "[::1]:")


def _from_launcher(config: ParallelConfig) -> ParallelConfig:
    """`lmjax launch` tells each process its place through the environment, so that any script can be launched."""
    coordinator, hosts, host = (os.environ.get(f"LMJAX_{name}") for name in ("COORDINATOR", "HOSTS", "HOST"))
    if config.coordinator or not coordinator:
        return config
    if hosts and config.hosts not in (None, int(hosts)):
        raise UserError(f"--parallel.hosts is {config.hosts}, but the launcher started {hosts}.")
    places = {"hosts": int(hosts), "host": int(host)} if hosts and host else {}
    return dataclasses.replace(config, coordinator=coordinator, **places)


def _connection(config: ParallelConfig) -> dict[str, Any]:
    """Arguments for `jax.distributed.initialize`."""
    if config.coordinator == "auto":
        return {}
    address, hosts, host = config.coordinator or "", config.hosts, config.host
    if hosts is None or host is None or not address.rpartition(":")[2].isdecimal() or ":" not in address:
        raise UserError(
            "Several hosts need --parallel.coordinator HOST:PORT, --parallel.hosts and --parallel.host; "
            "or start them with lmjax launch."
        )
    if host >= hosts:
        raise UserError(f"--parallel.host {host} must be below --parallel.hosts {hosts}: hosts count from 0.")
    return {
        "coordinator_address": address,
        "num_processes": hosts,
        "process_id": host,
        # JAX would listen on every address, and under Slurm would take one GPU a process.
        "coordinator_bind_address": address if address.startswith(LOOPBACK) else None,
        "cluster_detection_method": "deactivate",
    }


def join(config: ParallelConfig) -> None:
    """Meet the other hosts, once a process. A script may also have called `jax.distributed.initialize` itself."""
    config = _from_launcher(config)
    wanted = config.coordinator or (config.hosts or 1) > 1 or config.host
    if wanted and not jax.distributed.is_initialized():
        _connect(config, _connection(config))
    with together():
        if config.hosts not in (None, jax.process_count()):
            raise UserError(f"--parallel.hosts is {config.hosts}, but {jax.process_count()} joined.")


def _connect(config: ParallelConfig, arguments: dict[str, Any]) -> None:
    def give_up() -> None:
        print(
            f"lmjax: The hosts did not all meet at {config.coordinator} within {config.timeout} s. Check that host 0 "
            f"is running and can be reached there, and that --parallel.hosts ({config.hosts or 'detected'}) is the "
            "number started, on every host. --parallel.timeout waits longer.",
            file=sys.stderr,
            flush=True,
        )
        os._exit(2)  # JAX's wait cannot be interrupted, and its own time-out aborts with a C++ stack trace

    # The training loop hears SIGTERM itself.
    jax.config.update("jax_enable_preemption_service", False)
    watchdog = threading.Timer(config.timeout, give_up)
    watchdog.start()
    try:
        arguments |= {"heartbeat_timeout_seconds": max(10, config.timeout), "shutdown_timeout_seconds": EXIT_SECONDS}
        jax.distributed.initialize(**arguments, initialization_timeout=config.timeout + 60)
        jax.devices()  # waits until every host has described its own
    except (RuntimeError, ValueError) as error:
        raise UserError(f"Cannot join the other hosts at {config.coordinator}: {error}") from error
    finally:
        watchdog.cancel()
    report = sys.excepthook

    def report_and_leave(*error: Any) -> None:
        report(*error)
        leave(1)

    sys.excepthook = report_and_leave
    if (stdout := sys.__stdout__) and stdout is sys.stdout:
        # Results are printed once, by the lead. Gloo prints to standard output too, so Python gets its own copy.
        stdout.flush()
        destination = os.dup(1) if is_lead() else os.open(os.devnull, os.O_WRONLY)
        sys.stdout = open(destination, "w", buffering=1, encoding=stdout.encoding)  # noqa: SIM115, PTH123
        os.dup2(os.open(os.devnull, os.O_WRONLY) if jax.default_backend() == "cpu" else 2, 1)


def leave(status: int) -> NoReturn:
    """Exit after a failure. An orderly exit would wait for hosts that may be waiting for this one."""
    sys.stderr.flush()
    time.sleep(1)  # for the others to print their own message, before JAX ends them
    os._exit(status)


def is_lead() -> bool:
    return jax.process_index() == 0


def largest(*values: float) -> list[float]:
    """Each value's maximum over the hosts, so that they all take the same branch."""
    if jax.process_count() == 1:
        return list(values)
    return multihost_utils.process_allgather(np.array(values, np.float32)).max(0).tolist()


def gathered(value: T) -> list[T]:
    """Every host's value, which must fit in JSON."""
    if jax.process_count() == 1:
        return [value]
    content = json.dumps(value).encode()
    (size,) = largest(len(content))
    padded = np.frombuffer(content.ljust(int(size)), np.uint8)
    return [json.loads(row.tobytes()) for row in multihost_utils.process_allgather(padded)]


@contextmanager
def together() -> Iterator[None]:
    """If the block fails with a message on any host, all stop with it. The block itself must not wait for others."""
    message = None
    try:
        yield
    except UserError as error:
        if jax.process_count() == 1:
            raise
        message = str(error)
    for host, theirs in enumerate(gathered(message)):
        if theirs:
            raise UserError(message or f"On host {host}: {theirs}")


def on_lead(action: Callable[[], object]) -> None:
    with together():
        if is_lead():
            action()


def fetch(tree: T) -> T:
    """Arrays as NumPy arrays, whole on every host."""

    def whole(x: Any) -> Any:
        is_here = x.is_fully_addressable or x.is_fully_replicated
        return np.asarray(x) if is_here else multihost_utils.process_allgather(x, tiled=True)

    return jax.tree.map(whole, tree)


@contextmanager
def explained_failures() -> Iterator[None]:
    """Say what to do about the two failures of a device program that are not bugs."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        if "RESOURCE_EXHAUSTED" in cause or "out of memory" in cause.lower():
            raise UserError(
                f"Out of device memory ({cause:.120}). A higher --accumulate or --model.remat needs less for "
                "activations; a higher --parallel.fsdp or --parallel.tensor splits the weights. See lmjax plan."
            ) from error
        if jax.process_count() > 1 and any(word in cause for word in ("Gloo", "NCCL", "UNAVAILABLE", "DEADLINE")):
            raise UserError(
                f"Lost contact with another host ({cause:.120}). See that host's log, then start all hosts again "
                "with the same command to resume from the last checkpoint."
            ) from error
        raise
