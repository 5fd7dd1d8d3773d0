"""A product of small matrices, for kernels in which a BLAS call would cost more than the work.

`add_product` computes c += a @ b. It cuts c into vertical strips and each strip into
tiles of a few rows, so small that a tile's sums stay in registers.
"""

from collections.abc import Callable, Sequence

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from surflow.kernels.constants import (
    TILE,
)

from .lanes import LANES, Lowering, broadcast
from .simd import serial

WIDE = LANES // 2  # the columns of a wide strip: as many as fill two registers


def _tile_function(height: int, width: int) -> Callable[..., None]:
    """Make `add_tile(c, a, b, i, j)` for tiles of this size, with its loop over rows unrolled.

    It computes c[i : i + height, j : j + width] += a[i : i + height] @ b[:, j : j + width].
    """

    def lower(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> None:
        c, a, b = range(3)  # positions among the arguments
        i, j = args[3:]
        arrays = [
            context.make_array(signature.args[matrix])(context, builder, args[matrix])
            for matrix in (c, a, b)
        ]

        def element_pointer(matrix: int, row: ir.Value, column: ir.Value) -> ir.Value:
            kind = signature.args[matrix]
            return cgutils.get_item_pointer(context, builder, kind, arrays[matrix], [row, column])

        def vector_pointer(matrix: int, row: ir.Value) -> ir.Value:
            """The address of matrix[row, j : j + width], as one vector."""
            vector = ir.VectorType(context.get_value_type(signature.args[matrix].dtype), width)
            return builder.bitcast(element_pointer(matrix, row, j), vector.as_pointer())

        rows = [builder.add(i, cgutils.intp_t(offset)) for offset in range(height)]
        sums = [
            cgutils.alloca_once_value(builder, builder.load(vector_pointer(c, row), align=4))
            for row in rows
        ]
        inner_size = builder.extract_value(arrays[a].shape, 1)
        with cgutils.for_range(builder, inner_size) as loop:
            from_b = builder.load(vector_pointer(b, loop.index), align=4)
            for row, total in zip(rows, sums, strict=True):
                from_a = builder.load(element_pointer(a, row, loop.index))
                from_a = broadcast(builder, from_a, width)
                product = builder.fmul(from_a, from_b, flags=["contract"])
                builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
        for row, total in zip(rows, sums, strict=True):
            builder.store(builder.load(total), vector_pointer(c, row), align=4)

    @intrinsic
    def add_tile(
        typing: Context,
        c: types.Array,
        a: types.Array,
        b: types.Array,
        i: types.Integer,
        j: types.Integer,
    ) -> tuple[Signature, Lowering]:
        return numba.void(c, a, b, numba.intp, numba.intp), lower

    return add_tile


def _strip_function(width: int) -> Callable[..., None]:
    """Make `add_strip(c, a, b, j)`: c[:, j : j + width] += a @ b[:, j : j + width]."""
    add_six_rows = _tile_function(6, width)
    add_four_rows = _tile_function(4, width)
    add_one_row = _tile_function(1, width)

    @serial
    def add_strip(c: np.ndarray, a: np.ndarray, b: np.ndarray, j: int) -> None:
        i = 0
        while i + 6 <= len(c) and i + 8 != len(c):  # eight rows are quicker as two fours
            add_six_rows(c, a, b, i, j)
            i += 6
        while i + 4 <= len(c):
            add_four_rows(c, a, b, i, j)
            i += 4
        for row in range(i, len(c)):
            add_one_row(c, a, b, row, j)

    return add_strip


_add_wide_strip = _strip_function(WIDE)
_add_narrow_strip = _strip_function(TILE)
_add_float64_strip = _strip_function(WIDE // 2)


@serial
def add_product(c: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
    """c += a @ b, in float32.

    `a` may have any strides. The rows of b and c are contiguous, and their length is a multiple
    of `TILE`.
    """
    a = a[::1]  # Numba forgets its layout, and so compiles the strips only once
    for j in range(0, c.shape[1], WIDE):
        if j + WIDE <= c.shape[1]:
            _add_wide_strip(c, a, b, j)
        else:
            _add_narrow_strip(c, a, b, j)


@serial
def add_product_float64(c: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
    """The same in float64, of which a register holds half as many."""
    for j in range(0, c.shape[1], WIDE // 2):
        _add_float64_strip(c, a, b, j)


@serial
def transpose(result: np.ndarray, matrix: np.ndarray) -> None:
    """result = matrixᵀ."""
    for i in range(result.shape[0]):
        for j in range(result.shape[1]):
            result[i, j] = matrix[j, i]
