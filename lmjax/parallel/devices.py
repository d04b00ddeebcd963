"""What the hardware is good at, and the process-wide settings that let JAX reach it."""

import ctypes
import functools
import hashlib
import mmap
import os
import platform
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from lmjax.config.schema import Precision
from lmjax.parallel.chips import GPU_MEMORY_SHARE, Hardware, peak_flops
from lmjax.threads import cpu_cores

CPU_COMPILER_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    # Runs each operation right after those it reads from, while their results are still in cache.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}
COMPILE_CACHE_BYTES = 2**28  # JAX reads every entry's age at each write, so a larger cache slows each compile


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


@functools.cache
def _cpu_flags() -> tuple[str, ...]:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    return tuple(next((line for line in lines if line.startswith(("flags", "Features"))), "").split())


def has_native_bfloat16() -> bool:
    if on_cpu():
        return "avx512_bf16" in _cpu_flags()
    return jax.default_backend() == "tpu" or is_recent_nvidia()


def has_cpu_kernels() -> bool:
    """Whether `lmjax.native` runs here: on Linux, with AVX-512."""
    return on_cpu() and "avx512bw" in _cpu_flags()


def is_recent_nvidia() -> bool:
    """Ampere or later: has bfloat16 tensor cores and cuDNN's fused attention."""
    device = jax.local_devices()[0]
    return "cuda" in device.client.platform_version.lower() and float(device.compute_capability) >= 8


def training_precision() -> Precision:
    return "bfloat16" if has_native_bfloat16() else "float32"


def describe_hardware() -> str:
    name = f"{cpu_cores()} CPU cores" if on_cpu() else f"{jax.device_count()} x {jax.local_devices()[0].device_kind}"
    return name if jax.process_count() == 1 else f"{name} ({jax.process_count()} hosts)"


def local_hardware() -> Hardware:
    """All the devices of this run's hosts."""
    device = jax.local_devices()[0]
    if on_cpu():
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2  # half is left to everything else
        return Hardware(describe_hardware(), jax.device_count(), memory / jax.local_device_count(), None, "cpu")
    memory = (device.memory_stats() or {}).get("bytes_limit", 2**33)
    return Hardware(describe_hardware(), jax.device_count(), memory, peak_flops(device.device_kind), device.platform)


def scoring_batch_tokens(is_large_model: bool = False) -> int:
    """A CPU is fastest while activations stay in cache; an accelerator needs more to be busy."""
    return (1024 if is_large_model else 4096) if on_cpu() else 32_768


def _keep_freed_memory() -> None:
    """XLA allocates its scratch memory anew at each call; stop glibc handing it back to the kernel in between."""
    if platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    trim_threshold, mmap_max, arena_max = -1, -4, -8
    for option, value in ((arena_max, 1), (mmap_max, 0), (trim_threshold, -1)):
        libc.mallopt(option, value)
    # Grow the heap by untouched address space and mark it for huge pages: fewer faults and TLB misses.
    size = 2**31
    libc.malloc.restype = ctypes.c_void_p
    if start := libc.malloc(ctypes.c_size_t(size)):
        libc.madvise(ctypes.c_void_p(start & -mmap.PAGESIZE), ctypes.c_size_t(size), mmap.MADV_HUGEPAGE)
        libc.free(ctypes.c_void_p(start))


def _use_compile_cache() -> None:
    if jax.config.values["jax_compilation_cache_dir"] is None:
        # A home folder shared by unlike machines must not hand one CPU's code to another.
        cpu = hashlib.sha256(" ".join(_cpu_flags()).encode()).hexdigest()[:8]
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        jax.config.update("jax_compilation_cache_dir", os.fspath(home / "lmjax" / f"xla-{cpu}"))
        jax.config.update("jax_compilation_cache_max_size", COMPILE_CACHE_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # A cache that cannot be used costs only time.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    if jax.config.values["jax_logging_level"] in (None, "NOTSET"):
        # XLA logs a false alarm about CPU features at each cache hit. Real errors are raised, not logged.
        jax.config.update("jax_logging_level", "CRITICAL")


@functools.cache
def prepare_process() -> None:
    """Called when a model is first trained or loaded, never on import."""
    if "XLA_CLIENT_MEM_FRACTION" not in os.environ:  # JAX refuses both spellings at once
        os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", str(GPU_MEMORY_SHARE))
    _keep_freed_memory()
    _use_compile_cache()


class compiled:
    """`jax.jit` with the hardware's compiler options, which are looked up at the first call, not on import."""

    def __init__(self, function: Callable[..., Any], **jit_options: Any) -> None:
        self._function = function
        self._jit_options = jit_options

    @functools.cached_property
    def jitted(self) -> Any:
        return jax.jit(self._function, compiler_options=CPU_COMPILER_OPTIONS if on_cpu() else None, **self._jit_options)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.jitted(*args, **kwargs)
