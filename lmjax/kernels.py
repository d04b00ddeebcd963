"""Compiling tight host loops with Numba."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir


def kernel(function: Callable[..., Any]) -> Any:
    """Compiled once and kept on disk. It frees the interpreter's lock, so threads can share the work."""
    return numba.njit(cache=True, nogil=True, error_model="numpy")(function)


def _prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start loading an element into the cache. Any index is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(8).as_pointer())
        flags = [ir.IntType(32)(flag) for flag in (0, 3, 1)]  # to read, into all levels, as data
        kind = ir.FunctionType(ir.VoidType(), [address.type, *(flag.type for flag in flags)])
        builder.call(builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind), [address, *flags])

    return numba.void(array, numba.uint64), generate


prefetch: Any = numba.extending.intrinsic(_prefetch)
