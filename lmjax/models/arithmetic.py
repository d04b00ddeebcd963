"""Matrix products: true float32, or bfloat16 operands summed in float32."""

from functools import partial

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array

from lmjax.config.schema import Precision
from lmjax.parallel.devices import on_cpu


def activation_type(precision: Precision) -> DTypeLike:
    """Accelerators are short of bandwidth; CPUs are up to ten times slower at bfloat16 results."""
    return jnp.float32 if on_cpu() else jnp.dtype(precision)


def contract(equation: str, left: Array, right: Array) -> Array:
    """An einsum summed in float32. Float32 operands are not rounded, as GPUs and TPUs would by default."""
    exact = jax.lax.Precision.HIGHEST if left.dtype == jnp.float32 else None
    return jnp.einsum(equation, left, right, precision=exact, preferred_element_type=jnp.float32)


class Compact:
    """A weight matrix in a form of its own: see serving.py."""

    def times(self, x: Array, precision: Precision) -> Array:
        raise NotImplementedError


def product(equation: str, left: Array, right: Array | Compact, precision: Precision) -> Array:
    """A float32 einsum of two arrays, rounded to `precision` on the way in, in the backward pass too."""
    if isinstance(right, Compact):
        return right.times(left, precision)
    left, right = left.astype(jnp.float32), right.astype(jnp.float32)
    return contract(equation, left, right) if precision == "float32" else _rounded_product(equation, left, right)


def narrow_product(equation: str, left: Array, right: Array | Compact, precision: Precision) -> Array:
    """As `product`, but an accelerator also rounds the sums, which halves what it writes and reads back."""
    if activation_type(precision) == jnp.float32 or isinstance(right, Compact):
        return product(equation, left, right, precision)
    return jnp.einsum(equation, left.astype(precision), right.astype(precision))


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _rounded_product(equation: str, left: Array, right: Array) -> Array:
    return _forward(equation, left, right)[0]


def _forward(equation: str, left: Array, right: Array) -> tuple[Array, tuple[Array, Array]]:
    rounded = left.astype(jnp.bfloat16), right.astype(jnp.bfloat16)
    return contract(equation, *rounded), rounded


def _backward(equation: str, rounded: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    # Autodiff alone would multiply by the float32 cotangent, at half the speed.
    left_axes, right_axes, result_axes = equation.replace("->", ",").split(",")
    left, right = rounded
    cotangent = cotangent.astype(jnp.bfloat16)
    return (
        contract(f"{result_axes},{right_axes}->{left_axes}", cotangent, right),
        contract(f"{left_axes},{result_axes}->{right_axes}", left, cotangent),
    )


_rounded_product.defvjp(_forward, _backward)
