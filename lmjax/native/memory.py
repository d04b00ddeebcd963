"""What Numba lacks: arrays at an address, atomic operations, and the buffers that XLA hands to a foreign function."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import int64

WORD = ir.IntType(64)
BOARD_SYMBOL = "lmjax_crew_board"

# Places, in 64-bit words, within the structures of XLA's stable C interface (xla/ffi/api/c_api.h).
FRAME_EXTENSION, FRAME_ARGUMENT_COUNT, FRAME_ARGUMENTS, FRAME_RESULTS = 1, 7, 9, 14
BUFFER_DATA, BUFFER_SHAPE = 3, 5
EXTENSION_KIND, EXTENSION_METADATA, METADATA_VERSION = 1, 3, 3
METADATA_KIND = 1
API_VERSION = 1 << 32  # 0.1, the oldest, as two 32-bit numbers

# Each caller compiles its own copy of what it calls, so only the handlers are cached, and nothing else gets a wrapper.
# Sums may be reordered, so that they can be vectorised.
_OPTIONS: Any = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
kernel: Any = numba.njit(fastmath={"reassoc", "contract", "nnan", "nsz", "afn"}, **_OPTIONS)
inlined: Any = numba.njit(inline="always", **_OPTIONS)


def _primitive(result: Any, *parameters: Any) -> Callable[..., Any]:
    """Make a function of an LLVM builder and values callable from kernels."""

    def decorate(build: Callable[..., Any]) -> Any:
        def typed(_: Any, *given: Any) -> Any:
            def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
                values = numba.core.cgutils.unpack_tuple(builder, packed[0])
                return build(
                    builder, *(context.cast(builder, *each) for each in zip(values, given, parameters, strict=True))
                )

            return result(numba.types.StarArgTuple(given)), generate

        return numba.extending.intrinsic(typed)

    return decorate


def _word(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, WORD.as_pointer())


@_primitive(numba.types.voidptr, int64)
def pointer(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, ir.IntType(8).as_pointer())


@_primitive(int64, int64)
def load(builder: Any, address: Any) -> Any:
    return builder.load_atomic(_word(builder, address), "seq_cst", 8)


@_primitive(int64, int64, int64)
def store(builder: Any, address: Any, value: Any) -> Any:
    return builder.atomic_rmw("xchg", _word(builder, address), value, "seq_cst")


@_primitive(int64, int64, int64)
def add(builder: Any, address: Any, value: Any) -> Any:
    return builder.atomic_rmw("add", _word(builder, address), value, "seq_cst")


@_primitive(numba.boolean, int64, int64, int64)
def swap_if(builder: Any, address: Any, expected: Any, value: Any) -> Any:
    return builder.extract_value(builder.cmpxchg(_word(builder, address), expected, value, "seq_cst"), 1)


@_primitive(int64, int64)
def board(builder: Any, word: Any) -> Any:
    """An address in the crew's shared memory. It is found by name, as cached code cannot hold an address."""
    symbol = builder.module.globals.get(BOARD_SYMBOL) or ir.GlobalVariable(builder.module, WORD, BOARD_SYMBOL)
    return builder.ptrtoint(builder.gep(symbol, [word]), WORD)


@_primitive(int64, int64, int64)
def word(builder: Any, address: Any, index: Any) -> Any:
    return builder.load(builder.gep(_word(builder, address), [index]))


@kernel
def buffer(frame: int, side: int, index: int) -> tuple[int, Any]:
    """The address and the shape of an argument or a result."""
    found = word(word(frame, side), index)
    return word(found, BUFFER_DATA), numba.carray(pointer(word(found, BUFFER_SHAPE)), 4, np.int64)


@kernel
def answers_metadata(frame: int) -> bool:
    """XLA first calls a handler to ask which version of the interface it follows."""
    extension = word(frame, FRAME_EXTENSION)
    if not extension or word(extension, EXTENSION_KIND) & 0xFFFFFFFF != METADATA_KIND:
        return False
    store(word(extension, EXTENSION_METADATA) + 8 * METADATA_VERSION, API_VERSION)
    return True
