"""The kernels of `lmjax.native` as JAX operations. XLA's thin products fall short of the memory's speed."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from lmjax.native.crew import handlers

jax.ffi.register_ffi_target("lmjax", jax.ffi.pycapsule(handlers()[0].ctypes), platform="cpu")


def _call(results: list[tuple[Any, Any]], *arguments: Array) -> Array:
    """Results after the first are the kernel's scratch memory."""
    return jax.ffi.ffi_call("lmjax", [jax.ShapeDtypeStruct(*each) for each in results])(*arguments)[0]


def panel_product(
    x: Float[Array, "rows inputs"], panels: Array, scales: Array, columns: int
) -> Float[Array, "rows columns"]:
    """At 8 bits the inputs are rounded to 16, which costs next to no accuracy."""
    is_int8 = panels.dtype == jnp.int8
    x = jnp.pad(x, [(0, 0), (0, panels.shape[1] * panels.shape[3] - x.shape[1])])
    results = [((len(x), columns), jnp.float32), (x.shape if is_int8 else (1,), jnp.int16), ((len(x),), jnp.float32)]
    return _call(results, x, panels, scales)


def attend_one(query: Array, key: Array, value: Array, additive: Array) -> Array:
    """Attention for one position of each row. The queries are already scaled."""
    results = [(query.shape, jnp.float32), ((*query.shape[:2], key.shape[2]), jnp.float32)]
    return _call(results, query, key, value, additive)
