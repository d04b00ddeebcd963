"""The innermost loop of a matrix product, in AVX-512: a few rows by one panel, with every sum in a register."""

import itertools
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils

from lmjax.native import PANEL

LANES = 16
HEIGHTS = (1, 2, 4, 6)  # 6 rows fill the registers
AHEAD = 2048  # bytes of weights asked for before they are needed
BYTE, INT, FLOAT = ir.IntType(8), ir.IntType(32), ir.FloatType()
INTS, FLOATS, SHORTS = ir.VectorType(INT, LANES), ir.VectorType(FLOAT, LANES), ir.VectorType(ir.IntType(16), 2 * LANES)


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [each.type for each in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _emit(builder: Any, rows: int, is_int8: bool, inputs: Any, panel: Any, steps: Any, sums: Any) -> None:
    def at(address: Any, offset: Any, kind: Any) -> Any:
        return builder.inttoptr(
            builder.add(address, offset if isinstance(offset, ir.Value) else address.type(offset)), kind.as_pointer()
        )

    stored = ir.VectorType(BYTE, 2 * LANES) if is_int8 else FLOATS
    size, vectors = 2 * LANES if is_int8 else 4 * LANES, PANEL // LANES
    totals = [
        [cgutils.alloca_once_value(builder, (INTS if is_int8 else FLOATS)(None)) for _ in range(vectors)]
        for _ in range(rows)
    ]
    with cgutils.for_range(builder, steps) as loop:
        here = builder.add(panel, builder.mul(loop.index, panel.type(size * vectors)))
        for line in range(0, size * vectors, 64):
            _call(builder, "llvm.prefetch.p0", ir.VoidType(), at(here, AHEAD + line, BYTE), INT(0), INT(3), INT(1))
        weights = [builder.load(at(here, size * vector, stored), align=1) for vector in range(vectors)]
        weights = [builder.sext(each, SHORTS) for each in weights] if is_int8 else weights
        for row in range(rows):
            # Four bytes: one float, or the two 16-bit inputs that go with a pair of weights.
            place = builder.mul(builder.add(builder.mul(steps, steps.type(row)), loop.index), steps.type(4))
            one = builder.insert_element(INTS(ir.Undefined), builder.load(at(inputs, place, INT)), INT(0))
            spread = builder.bitcast(builder.shuffle_vector(one, one, INTS(None)), weights[0].type)
            for weight, total in zip(weights, totals[row], strict=True):
                if is_int8:
                    grown = builder.add(
                        builder.load(total), _call(builder, "llvm.x86.avx512.pmaddw.d.512", INTS, weight, spread)
                    )
                else:
                    grown = _call(builder, "llvm.fma.v16f32", FLOATS, weight, spread, builder.load(total))
                builder.store(grown, total)
    for index, total in enumerate(total for row in totals for total in row):
        value = builder.sitofp(builder.load(total), FLOATS) if is_int8 else builder.load(total)
        builder.store(value, at(sums, 4 * LANES * index, FLOATS), align=1)


def _tile(_: Any, rows: Any, is_int8: Any, inputs: Any, panel: Any, steps: Any, sums: Any) -> Any:
    """Write [rows, PANEL] floats at the address `sums`. `rows` is one of HEIGHTS."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        for height, kind in itertools.product(HEIGHTS, (False, True)):
            is_it = (
                builder.icmp_signed("==", each, each.type(case))
                for each, case in zip(values, (height, kind), strict=False)
            )
            with builder.if_then(builder.and_(*is_it)):
                _emit(builder, height, kind, *values[2:])

    return numba.void(numba.int64, numba.boolean, *[numba.int64] * 4), generate


def _room(_: Any) -> Any:
    """The address of room on the stack for the largest tile."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ptrtoint(cgutils.alloca_once(builder, FLOATS, max(HEIGHTS) * PANEL // LANES), ir.IntType(64))

    return numba.int64(), generate


tile: Any = numba.extending.intrinsic(_tile)
tile_room: Any = numba.extending.intrinsic(_room)
