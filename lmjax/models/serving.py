"""A loaded model's weights in the form that is quickest to decode with: in bfloat16, at 8 bits, or in panels."""

import functools
import importlib
import threading
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Float, Int

from lmjax.config.schema import ModelConfig, Precision, Serving
from lmjax.interface import UserError
from lmjax.models.arithmetic import Compact, contract
from lmjax.native import PANEL
from lmjax.parallel.devices import has_cpu_kernels, training_precision

LEVELS = 127
REFINED_INPUTS = 16
PROJECTIONS = ("query", "key", "value", "out", "up", "gated", "down")


def arithmetic_for(precision: Serving) -> Precision:
    return training_precision() if precision == "int8" else precision


def uses_cpu_kernels(config: ModelConfig, devices: int) -> bool:
    """They cost half a second to load, which a small model never earns back."""
    return devices == 1 and config.is_large and config.family != "lstm" and not config.scan_layers and has_cpu_kernels()


@struct.dataclass
class Matrix(Compact):
    """In panels, `values` are [panels, inputs, PANEL, 1] or, at 8 bits, [panels, inputs / 2, PANEL, 2]."""

    values: Array
    scales: Float[Array, " columns"]
    refined: Int[Array, " few"] | None  # inputs whose rounding errors are rows of `values` too, after the others
    columns: int = struct.field(pytree_node=False)
    is_in_panels: bool = struct.field(pytree_node=False)

    def __len__(self) -> int:
        return self.columns

    def times(self, x: Float[Array, "rows inputs"], precision: Precision) -> Float[Array, "rows columns"]:
        x = x.astype(jnp.float32)
        if self.refined is not None:
            x = jnp.concatenate([x, x[:, self.refined] / (2 * LEVELS)], 1)
        if not self.is_in_panels:
            return contract("ni,io->no", x.astype(precision), self.values.astype(precision)) * self.scales
        from lmjax.models.cpu_calls import panel_product

        return panel_product(x, self.values, self.scales, self.columns)


@functools.partial(jax.jit, static_argnames=("is_rounded", "is_in_panels", "is_table"))
def _matrix(kernel: Array, gains: Array | None, is_rounded: bool, is_in_panels: bool, is_table: bool = False) -> Matrix:
    """A few of the last norm's `gains` can be huge, as in GPT-2, and would magnify the rounding of their rows."""
    kernel = kernel.T if is_table else kernel
    scales, refined, columns = jnp.ones(kernel.shape[-1]), None, kernel.shape[-1]
    if is_rounded:
        scales = jnp.maximum(jnp.abs(kernel).max(-2), 1e-30) / LEVELS
        exact = kernel / scales[..., None, :]
        kernel = jnp.round(exact)
        if gains is not None:
            refined = jnp.argsort(-jnp.abs(gains))[:REFINED_INPUTS]
            kernel = jnp.concatenate([kernel, jnp.round((exact[refined] - kernel[refined]) * 2 * LEVELS)])
        kernel = kernel.astype(jnp.int8)
    if is_in_panels:
        padded = jnp.pad(kernel, [(0, len(kernel) % 2 * is_rounded), (0, -columns % PANEL)])
        kernel = padded.reshape(-1, 1 + is_rounded, padded.shape[1] // PANEL, PANEL).transpose(2, 0, 3, 1)
    return Matrix(kernel, scales, refined, columns, is_in_panels)


def for_decoding(config: ModelConfig, params: Any, precision: Serving, devices: int) -> Any:
    """The blocks' matrices and the output layer, which are nearly all that a step reads."""
    if precision == "int8" and config.family == "lstm":
        raise UserError("--precision int8 is for transformers.")
    is_in_panels = precision != "bfloat16" and uses_cpu_kernels(config, devices)
    if config.family == "lstm" or (precision == "float32" and not is_in_panels):
        return params
    if is_in_panels:  # at first use, Numba compiles the kernels while XLA compiles what follows
        threading.Thread(target=importlib.import_module, args=["lmjax.models.cpu_calls"]).start()

    def compact(kernel: Array, gains: Array | None = None, is_table: bool = False) -> Any:
        if precision == "bfloat16":
            return kernel.astype(jnp.bfloat16)
        return _matrix(kernel, gains, precision == "int8", is_in_panels, is_table)

    flat = flatten_dict(params)
    for path in list(flat):
        if path[-1] == "kernel" and path[-2] in PROJECTIONS and (path[-3] != "mlp" or isinstance(config.mlp, str)):
            flat[path] = compact(flat[path])
    place = {"bert": ("word_head",)}.get(config.family, ())
    if config.family != "bert" or config.word_head:
        norm = {"bert": ("word_head", "norm"), "t5": ("decoder", "final_norm")}.get(config.family, ("final_norm",))
        table = flat.get((*place, "head"), flat["embedding",])
        flat[*place, "head"] = compact(table, flat.get((*norm, "scale")), is_table=True)
    return unflatten_dict(flat)
