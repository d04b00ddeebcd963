"""`lmjax plan`: a run's size, memory and time on hardware that need not be at hand."""

import os
from dataclasses import dataclass
from typing import Any, NamedTuple

from lmjax.config.plugins import import_parts
from lmjax.config.schema import TrainConfig
from lmjax.config.settings import Settings, gather
from lmjax.interface import UserError
from lmjax.models.footprint import FLOP_CONVENTION, flops_per_token
from lmjax.models.networks import count_params, param_shapes
from lmjax.parallel import devices
from lmjax.parallel.chips import Hardware, parse_target
from lmjax.runs.folder import configure
from lmjax.training import recipe
from lmjax.training.planning import Memory, memory_warning, place

ASSUMED_VOCABULARY = 32_768
TOKENS_A_PARAMETER = 20
ENDLESS_TEXT = 10**15


@dataclass(frozen=True)
class Estimate:
    target: str
    parameters: int
    flops_per_token: int
    tokens: int
    batch: int
    data: int
    fsdp: int
    tensor: int
    accumulate: int
    remat: bool
    # Bytes on one device.
    parameter_bytes: int
    optimizer_bytes: int
    gradient_bytes: int
    activation_bytes_estimate: int
    total_bytes_estimate: int
    device_bytes: int
    fits: bool
    tokens_per_second_estimate: float
    hours_estimate: float
    assumptions: list[str]


class PlannedRun(NamedTuple):
    asked: Settings
    hardware: Hardware
    config: TrainConfig
    memory: Memory


def planned_run(target: str | None, preset: str | None, file: Any, settings: dict[str, Any]) -> PlannedRun:
    asked = import_parts(gather(preset, file, settings))
    hardware = parse_target(target) if target else devices.local_hardware()
    vocab_size = asked.get("vocab_size") or (257 if asked.get("tokenizer") in ("char", "byte") else ASSUMED_VOCABULARY)
    precision = asked.get("precision") or ("bfloat16" if target else devices.training_precision())
    chosen = recipe.choose(asked, ENDLESS_TEXT, vocab_size, recipe.Machine.of(hardware))
    return PlannedRun(asked, hardware, *place(configure(chosen, vocab_size, precision), asked, hardware))


def plan(
    target: str | None = None,
    *,
    tokens: float | None = None,
    mfu: float = 0.4,
    preset: str | None = None,
    config: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> Estimate:
    """Plan the run that `train` would make of these settings, on `target` or on this machine. No text is read."""
    if not 0 < mfu <= 1:
        raise UserError(f"--mfu must be above 0 and at most 1, not {mfu}.")
    if tokens is not None and not 1 <= tokens <= ENDLESS_TEXT:
        raise UserError(f"--tokens must be from 1 to {ENDLESS_TEXT:g}, not {tokens}.")
    devices.prepare_process()
    asked, hardware, placed, memory = planned_run(target, preset, config, settings)
    machine, vocab_size, precision = recipe.Machine.of(hardware), placed.model.vocab_size, placed.model.precision

    parameters, flops = count_params(param_shapes(placed.model)), flops_per_token(placed.model, placed.row_tokens)
    data, fsdp, tensor = placed.parallel.shape
    assumptions = [
        f"a vocabulary of {vocab_size:,}, {precision} products and float32 state",
        f"FLOPs are {FLOP_CONVENTION}",
    ]
    if peak := placed.parallel.peak_tflops * 1e12 or hardware.peak_flops:
        rate = mfu * peak * data * fsdp * tensor / flops
        assumptions.append(f"{mfu:.0%} of a peak {peak / 1e12:g} TFLOP/s a device, with no time for saves or failures")
    else:
        rate = machine.flops / flops
        assumptions.append(f"a nominal {machine.flops / 1e12:g} TFLOP/s in all, as this hardware's peak is not known")
    if not tokens and asked.keys() & {"steps", "minutes"}:
        tokens = rate * 60 * placed.minutes if placed.minutes else placed.steps * placed.tokens_per_step
    elif not tokens:
        tokens = TOKENS_A_PARAMETER * parameters
        assumptions.append(f"{TOKENS_A_PARAMETER} tokens a parameter, as neither --tokens nor --steps was given")
    return Estimate(
        target=hardware.name,
        parameters=parameters,
        flops_per_token=flops,
        tokens=int(tokens),
        batch=placed.batch,
        data=data,
        fsdp=fsdp,
        tensor=tensor,
        accumulate=placed.accumulate,
        remat=placed.model.remat,
        parameter_bytes=memory.parameters,
        optimizer_bytes=memory.optimizer,
        gradient_bytes=memory.gradients,
        activation_bytes_estimate=memory.activations,
        total_bytes_estimate=memory.total,
        device_bytes=int(hardware.memory),
        fits=not memory_warning(memory, hardware),
        tokens_per_second_estimate=rate,
        hours_estimate=tokens / rate / 3600,
        assumptions=assumptions,
    )
