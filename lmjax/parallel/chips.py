"""Accelerators by their makers' data sheets, and targets such as `64xH100` or `v5p-256`."""

import re
from typing import NamedTuple

from lmjax.interface import UserError

GPU_MEMORY_SHARE = 0.9  # what JAX may take; NCCL and cuDNN need the rest


class Chip(NamedTuple):
    kind: str  # matches JAX's device_kind
    flops: float  # peak a second in dense bfloat16
    memory: float  # bytes
    cores_in_name: int = 1  # some TPU slices are named by cores, two to a chip


CHIPS = {
    "a100": Chip("A100", 312e12, 80e9),
    "h100": Chip("H100 80GB HBM3", 989e12, 80e9),
    "h200": Chip("H200$", 989e12, 141e9),
    "v4": Chip("TPU v4$", 275e12, 32e9, cores_in_name=2),
    "v5e": Chip("TPU v5( lite|e)", 197e12, 16e9),
    "v5p": Chip("TPU v5p?$", 459e12, 95e9, cores_in_name=2),
    "v6e": Chip("TPU v6( lite|e)", 918e12, 32e9),
}


class Hardware(NamedTuple):
    name: str
    devices: int
    memory: float  # bytes a device
    peak_flops: float | None  # a device; None when unknown, as for CPUs
    platform: str


def peak_flops(device_kind: str) -> float | None:
    return next((chip.flops for chip in CHIPS.values() if re.search(chip.kind, device_kind)), None)


def parse_target(target: str) -> Hardware:
    written = target.lower().replace("v5litepod", "v5e").strip()
    match = re.fullmatch(r"(?:([1-9]\d{0,5}) ?x? ?)?([a-z]\w+?)s?(?:-([1-9]\d{0,5}))?", written)
    if not match or match[2] not in CHIPS or (match[1] and match[3]):
        raise UserError(f"Unknown --target {target}. Write it as 64xH100 or v5p-256, with one of: {', '.join(CHIPS)}.")
    chip = CHIPS[match[2]]
    count = max(1, int(match[3]) // chip.cores_in_name) if match[3] else int(match[1] or 1)
    platform, share = ("tpu", 1) if "TPU" in chip.kind else ("gpu", GPU_MEMORY_SHARE)
    return Hardware(f"{count} x {match[2]}", count, share * chip.memory, chip.flops, platform)
