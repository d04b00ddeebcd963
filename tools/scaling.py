"""Compile the training step for models and meshes that are not at hand, and report compile time and memory."""

import statistics
import time
from typing import Any

import jax
import numpy as np

from lmjax.config.schema import TrainConfig
from lmjax.data.batches import Batch
from lmjax.parallel.spread import Spread
from lmjax.study.estimates import plan, planned_run
from lmjax.training.driver import programs, state_layout, trainer_for


def planned(target: str, preset: str | None = None, **settings: Any) -> TrainConfig:
    return planned_run(target, preset, None, settings).config


def lower_step(config: TrainConfig, platform: str | None = None) -> Any:
    """The program that `lmjax train` would run, from shapes alone."""
    spread = Spread.of(*config.parallel.shape)
    trainer = trainer_for(config, spread)
    ids = np.zeros((1, config.batch, config.model.context), np.int32)
    batch = spread.feed(Batch(ids, ids, ids.astype(np.float32), ids, ids[:, :, 0]), axis=1)
    steps = programs(trainer, spread).steps
    traced = (jax.jit(steps) if spread.uses_pmap else steps).trace(state_layout(trainer, spread), batch, np.int32(1))
    return traced.lower(lowering_platforms=(platform,) if platform else None)


def compiled_bytes(memory: Any) -> int:
    """A device's total. XLA's own peak figure leaves out temporaries."""
    held = memory.argument_size_in_bytes + memory.temp_size_in_bytes + memory.output_size_in_bytes
    return held - memory.alias_size_in_bytes


def compile_seconds(config: TrainConfig) -> float:
    jax.clear_caches()
    started = time.perf_counter()
    lower_step(config).compile()
    return time.perf_counter() - started


def main() -> None:
    jax.config.update("jax_num_cpu_devices", 256)
    for preset, parallel in (("gpt2", {"data": 1}), ("gpt3-175b", {"fsdp": 32, "tensor": 8})):
        configs = [
            planned("256xH100", preset, model={"layers": layers, "scan_layers": True}, parallel=parallel)
            for layers in (12, 96)
        ]
        rounds = [list(map(compile_seconds, configs)) for _ in range(3)]
        shallow, deep = map(statistics.median, zip(*rounds, strict=True))
        print(f"{preset}, {parallel}: 12 layers compile in {shallow:.1f} s, 96 in {deep:.1f} s ({deep / shallow:.2f}x)")
    for devices in (64, 128, 256):
        settings: dict[str, Any] = {"preset": "gpt3-175b", "parallel": {"data": 1, "fsdp": devices // 8, "tensor": 8}}
        settings |= {"accumulate": 1536 * 8 // devices, "model": {"remat": True}}  # one row at a time
        estimate = plan("256xH100", **settings)
        memory = lower_step(planned("256xH100", **settings)).compile().memory_analysis()
        print(
            f"175B on {devices} devices: state {memory.alias_size_in_bytes:,} bytes compiled, "
            f"{estimate.parameter_bytes + estimate.optimizer_bytes:,} planned; "
            f"total {compiled_bytes(memory) / 1e9:.1f} GB compiled for the CPU, "
            f"{estimate.total_bytes_estimate / 1e9:.1f} GB estimated"
        )


if __name__ == "__main__":
    main()
