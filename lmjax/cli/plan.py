"""lmjax plan"""

from typing import Annotated

import lmjax
from lmjax.cli.options import (
    option,
)
from lmjax.cli.printing import print_fields, print_json
from lmjax.cli.settings import parse_settings

OPTIONS = [
    ("target", Annotated[str | None, option("Such as 64xH100 or v5p-256. Default: this machine.")], None),
    ("tokens", Annotated[float | None, option("To train on, such as 3e11. Default: from --steps.")], None),
    ("out", Annotated[str | None, option("Unused, so that any train command can be planned. Default: none.")], None),
    ("mfu", Annotated[float, option("The share of peak FLOP/s to assume.")], 0.4),
]


def _size(count: int) -> str:
    return f"{count / 1e9:,.2f} GB" if count >= 1e8 else f"{count / 1e6:.2f} MB"


def run(arguments: list[str]) -> None:
    options = parse_settings("plan", "Size, memory, mesh and time of a run, without starting it.", OPTIONS, arguments)
    as_json = options.pop("json")
    del options["out"]
    plan = lmjax.plan(**options)
    if as_json:
        print_json(plan)
        return
    verdict = "fits" if plan.fits else "UNLIKELY TO FIT: use more devices or a smaller model"
    time = f"{plan.hours_estimate / 24:,.1f} days" if plan.hours_estimate > 48 else f"{plan.hours_estimate:.3g} hours"
    print_fields(
        {
            "target": plan.target,
            "parameters": f"{plan.parameters:,}",
            "FLOPs a token": f"{plan.flops_per_token:.4g}",
            "mesh": f"--parallel.data {plan.data} --parallel.fsdp {plan.fsdp} --parallel.tensor {plan.tensor}",
            "step": f"--batch {plan.batch} --accumulate {plan.accumulate}" + " --model.remat" * plan.remat,
            "memory a device": f"about {_size(plan.total_bytes_estimate)} of {_size(plan.device_bytes)}: {verdict}",
            "  parameters": f"{_size(plan.parameter_bytes)}, exact",
            "  optimizer": f"{_size(plan.optimizer_bytes)}, exact",
            "  gradients": _size(plan.gradient_bytes),
            "  activations": f"{_size(plan.activation_bytes_estimate)}, an estimate",
            "estimated time": f"{time} for {plan.tokens:,} tokens at {plan.tokens_per_second_estimate:,.0f} tokens/s",
            "assuming": ("\n" + " " * 18).join(plan.assumptions),
        }
    )
