"""The kernels of `lmjax.native` as JAX operations. XLA's thin products fall short of the memory's speed."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from lmjax.native.crew import handlers

for name in ("_float_product", "_int8_product", "_attention"):
    jax.ffi.register_ffi_target(f"lmjax{name}", jax.ffi.pycapsule(handlers()[name].ctypes), platform="cpu")


def _call(name: str, results: list[tuple[Any, Any]], *arguments: Array) -> Array:
    """Results after the first are the kernel's scratch memory."""
    return jax.ffi.ffi_call(f"lmjax{name}", [jax.ShapeDtypeStruct(*each) for each in results])(*arguments)[0]


def panel_product(
    x: Float[Array, "rows inputs"], panels: Array, scales: Array, columns: int
) -> Float[Array, "rows columns"]:
    """At 8 bits the inputs are rounded to 16, which costs next to no accuracy."""
    is_int8 = panels.dtype == jnp.int8
    x = jnp.pad(x, [(0, 0), (0, panels.shape[1] * panels.shape[3] - x.shape[1])])
    results = [((len(x), columns), jnp.float32), (x.shape if is_int8 else (1,), jnp.int16), ((len(x),), jnp.float32)]
    return _call("_int8_product" if is_int8 else "_float_product", results, x, panels, scales)


def attend_one(query: Array, key: Array, value: Array, additive: Array) -> Array:
    """Attention for one position of each row. The queries are already scaled."""
    results = [(query.shape, jnp.float32), ((*query.shape[:2], key.shape[2]), jnp.float32)]
    return _call("_attention", results, query, key, value, additive)
