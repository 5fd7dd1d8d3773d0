"""Kernels that take a block of rows through a whole stack of linear and Gaussianizing maps.

`kernels.stack` launches them, and holds the reference implementation. A thread's job is one block,
whose values stay in its cache from the first stage to the last.

Shapes:
    x, z: (columns, rows).
    context: (features, rows).
    matrices: (stages - 1, columns, columns + features).
    components: (stages, columns, 3, components): weights, locations and rates.
    scaling: (stages, columns, 4): the centre, the scale, and the limits of the linear tails.
    table: (stages, columns, coefficients), from `kernels.tabulation`.
    log_slopes: (stages, rows), summed over the columns.
    saved: (blocks, stages, columns, 4, `BLOCK_ROWS`), for the gradients.
    values: a block's x or z above its context, (columns + features, `BLOCK_ROWS`).
"""

import numba
import numpy as np

from surflow.kernels.constants import (
    PIECES_PER_UNIT,
    REACH,
    TERMS,
)

from .lanes import LANES, Lanes, any_of, fill, gather, load, store, sum_lanes, where
from .matmul import add_product, transpose
from .mixture import add_gradients, gaussianize, solve
from .simd import ROUNDER, clamp, count_blocks, inline, parallel, scratch, serial

BLOCK_ROWS = 128

_CENTRE, _SCALE, _LOW, _HIGH = range(4)  # along `scaling`
_STANDARDIZED, _Z, _TAIL, _DENSITY = range(4)  # along `saved`


@serial
def _new_block(columns: int) -> np.ndarray:
    return scratch(columns, BLOCK_ROWS // LANES).reshape(columns, BLOCK_ROWS)


@serial
def _read_block(values: np.ndarray, x: np.ndarray, first: int) -> None:
    """Copy the rows from `first` on into the top of `values`."""
    for column in range(len(x)):
        for start in range(0, min(BLOCK_ROWS, x.shape[1] - first), LANES):
            store(values, (column, start), load(x, (column, first + start)))


@serial
def _write_block(x: np.ndarray, first: int, values: np.ndarray) -> None:
    for column in range(len(x)):
        for start in range(0, min(BLOCK_ROWS, x.shape[1] - first), LANES):
            store(x, (column, first + start), load(values, (column, start)))


@serial
def _multiply(product: np.ndarray, matrix: np.ndarray, values: np.ndarray) -> None:
    """product = matrix @ values, in as many rows of `product` as the matrix has."""
    for column in range(len(matrix)):
        for start in range(0, BLOCK_ROWS, LANES):
            store(product, (column, start), fill(0))
    add_product(product[: len(matrix)], matrix, values)


@inline
def _locate(x: Lanes, functions: int) -> tuple[Lanes, Lanes]:
    """Where the coefficients of x's piece begin in a table, and x's distance from its centre."""
    last = REACH * PIECES_PER_UNIT
    position = x * PIECES_PER_UNIT
    nearest = (position + ROUNDER) - ROUNDER
    piece = where(abs(nearest) <= last, nearest + (last + 1), 0)
    return piece * (functions * TERMS), position - nearest


@inline
def _polynomial(coefficients: np.ndarray, index: Lanes, t: Lanes) -> Lanes:
    """Horner's rule, with the eight coefficients from `index` on."""
    c4, c5, c6, c7 = gather(coefficients[4:], index)
    upper = c4 + t * (c5 + t * (c6 + t * c7))
    c0, c1, c2, c3 = gather(coefficients, index)
    return c0 + t * (c1 + t * (c2 + t * (c3 + t * upper)))


# The stack


@parallel
def encode(
    x: np.ndarray,
    context: np.ndarray,
    matrices: np.ndarray,
    components: np.ndarray,
    scaling: np.ndarray,
    table: np.ndarray,
    z: np.ndarray,
    log_slopes: np.ndarray,
    saved: np.ndarray,
) -> None:
    """Fill z and `log_slopes`, which are NaN where float32 underflows.

    `table` may be empty. If it is, `saved` is filled, unless that is empty too.
    """
    for block in numba.prange(count_blocks(x.shape[1], BLOCK_ROWS)):
        stack = matrices, components, scaling, table
        _encode_block(x, context, stack, block * BLOCK_ROWS, z, log_slopes, saved[block])


@serial
def _encode_block(
    x: np.ndarray,
    context: np.ndarray,
    stack: tuple[np.ndarray, ...],
    first: int,
    z: np.ndarray,
    log_slopes: np.ndarray,
    saved: np.ndarray,
) -> None:
    matrices, components, scaling, table = stack
    columns = len(x)
    inputs = _new_block(columns)
    values = _new_block(columns + len(context))
    totals = _new_block(len(components))
    _read_block(inputs, x, first)
    _read_block(values[columns:], context, first)
    for stage in range(len(components)):
        if stage:
            _multiply(inputs, matrices[stage - 1], values)
        for column in range(columns):
            at = stage, column
            marginal = components[at], scaling[at], table[at]
            _encode_column(inputs[column], marginal, values[column], totals[stage], saved[at])
    _write_block(z, first, values)
    _write_block(log_slopes, first, totals)


@inline
def _encode_column(
    xs: np.ndarray,
    marginal: tuple[np.ndarray, ...],
    zs: np.ndarray,
    totals: np.ndarray,
    saved: np.ndarray,
) -> None:
    """Fill `zs`, and add the log slopes to `totals`."""
    components, scaling, table = marginal
    for start in range(0, BLOCK_ROWS, LANES):
        x = (load(xs, (start,)) - scaling[_CENTRE]) / scaling[_SCALE]
        inside = clamp(x, scaling[_LOW], scaling[_HIGH])
        z = fill(np.nan)
        log_slope = fill(np.nan)
        if len(table):
            index, t = _locate(inside, 2)
            z = _polynomial(table, index, t)
            log_slope = _polynomial(table[TERMS:], index, t)
        tabulated = (z == z) & (log_slope == log_slope)
        if any_of(~tabulated):
            exact_z, exact_log_slope, tail, density = gaussianize(inside, components)
            z = where(tabulated, z, exact_z)
            log_slope = where(tabulated, log_slope, exact_log_slope)
            if len(saved):
                store(saved, (_STANDARDIZED, start), x)
                store(saved, (_Z, start), z)
                store(saved, (_TAIL, start), tail)
                store(saved, (_DENSITY, start), density)
        store(zs, (start,), z + (x - inside))
        # A product, so that an underflow at a limit still shows as NaN.
        log_slope *= where(x == inside, 1, 0)
        store(totals, (start,), load(totals, (start,)) + log_slope)


# Its gradients. `grad_y` is the derivative of the loss by y.


@parallel
def differentiate(
    context: np.ndarray,
    matrices: np.ndarray,
    components: np.ndarray,
    scaling: np.ndarray,
    saved: np.ndarray,
    grad_z: np.ndarray,
    grad_log_slopes: np.ndarray,
    grad_inputs: np.ndarray,
    grad_matrices: np.ndarray,
    grad_mixtures: np.ndarray,
) -> None:
    """Fill `grad_inputs`, which is x's above the context's, and the others for each block.

    `grad_matrices` starts as zeros, and its last axis is padded for `add_product`.
    """
    for block in numba.prange(len(saved)):
        stack = matrices, components, scaling, saved[block]
        rows = context, grad_z, grad_log_slopes, grad_inputs
        first = block * BLOCK_ROWS
        _differentiate_block(stack, rows, first, grad_matrices[block], grad_mixtures[block])


@serial
def _differentiate_block(
    stack: tuple[np.ndarray, ...],
    rows: tuple[np.ndarray, ...],
    first: int,
    grad_matrices: np.ndarray,
    grad_mixtures: np.ndarray,
) -> None:
    matrices, components, scaling, saved = stack
    context, grad_z, grad_log_slopes, grad_inputs = rows
    stages, columns, _, count = components.shape
    values = _new_block(len(grad_inputs))
    transposed = np.zeros((BLOCK_ROWS, grad_matrices.shape[2]), np.float32)
    grad_values = _new_block(len(grad_inputs))
    grad_totals = _new_block(stages)
    grad_xs = _new_block(columns)
    sums = scratch(3, count)
    _read_block(values[columns:], context, first)
    _read_block(grad_values, grad_z, first)
    _read_block(grad_totals, grad_log_slopes, first)

    for stage in range(stages - 1, -1, -1):
        for column in range(columns):
            at = stage, column
            marginal = components[at], scaling[at], saved[at]
            grads = grad_values[column], grad_totals[stage], grad_xs[column]
            _differentiate_column(marginal, grads, sums, grad_mixtures[at])
        if stage:
            _restore_outputs(values, scaling[stage - 1], saved[stage - 1])
            transpose(transposed[:, : len(values)], values)
            add_product(grad_matrices[stage - 1], grad_xs, transposed)
            # Each stage adds to the context's gradient, and replaces the others.
            matrix = matrices[stage - 1].T
            _multiply(grad_values, matrix[:columns], grad_xs)
            add_product(grad_values[columns:], matrix[columns:], grad_xs)
    _write_block(grad_inputs[:columns], first, grad_xs)
    _write_block(grad_inputs[columns:], first, grad_values[columns:])


@serial
def _restore_outputs(values: np.ndarray, scaling: np.ndarray, saved: np.ndarray) -> None:
    """Fill the top of `values` with what a stage gave."""
    for column in range(len(saved)):
        for start in range(0, BLOCK_ROWS, LANES):
            x = load(saved, (column, _STANDARDIZED, start))
            inside = clamp(x, scaling[column, _LOW], scaling[column, _HIGH])
            store(values, (column, start), load(saved, (column, _Z, start)) + (x - inside))


@inline
def _differentiate_column(
    marginal: tuple[np.ndarray, ...],
    grads: tuple[np.ndarray, ...],
    sums: np.ndarray,
    grad_mixture: np.ndarray,
) -> None:
    """Fill the last of `grads`, and `grad_mixture`. `sums` holds zeros before and after."""
    components, scaling, saved = marginal
    grad_zs, grad_totals, grad_xs = grads
    for start in range(0, BLOCK_ROWS, LANES):
        x = load(saved, (_STANDARDIZED, start))
        inside = clamp(x, scaling[_LOW], scaling[_HIGH])
        z = load(saved, (_Z, start))
        point = inside, z, load(saved, (_TAIL, start)), load(saved, (_DENSITY, start))
        grad_z = load(grad_zs, (start,))
        grad_log_slope = where(x == inside, load(grad_totals, (start,)), 0)
        grad_inside = add_gradients(point, grad_z, grad_log_slope, components, sums)
        store(grad_xs, (start,), where(x == inside, grad_inside, grad_z) / scaling[_SCALE])
    for which in range(3):
        for k in range(components.shape[1]):
            grad_mixture[which, k] = sum_lanes(load(sums, (which, k)))
            store(sums, (which, k), fill(0))


# Its inverse


@parallel
def decode(
    z: np.ndarray,
    context: np.ndarray,
    inverses: np.ndarray,
    components: np.ndarray,
    scaling: np.ndarray,
    table: np.ndarray,
    z_limits: np.ndarray,
    x: np.ndarray,
) -> None:
    """Fill x, with NaN where float32 cannot find it.

    `inverses` undo the matrices, and `z_limits`, (stages, columns, 2), is where the tails begin.
    """
    for block in numba.prange(count_blocks(z.shape[1], BLOCK_ROWS)):
        stack = inverses, components, scaling, table, z_limits
        _decode_block(z, context, stack, block * BLOCK_ROWS, x)


@serial
def _decode_block(
    z: np.ndarray, context: np.ndarray, stack: tuple[np.ndarray, ...], first: int, x: np.ndarray
) -> None:
    inverses, components, scaling, table, z_limits = stack
    columns = len(z)
    inputs = _new_block(columns)
    values = _new_block(columns + len(context))
    _read_block(inputs, z, first)
    _read_block(values[columns:], context, first)
    for stage in range(len(components) - 1, -1, -1):
        for column in range(columns):
            at = stage, column
            marginal = components[at], scaling[at], table[at], z_limits[at]
            _decode_column(inputs[column], marginal, values[column])
        if stage:
            _multiply(inputs, inverses[stage - 1], values)
    _write_block(x, first, values)


@inline
def _decode_column(zs: np.ndarray, marginal: tuple[np.ndarray, ...], xs: np.ndarray) -> None:
    components, scaling, table, z_limits = marginal
    for start in range(0, BLOCK_ROWS, LANES):
        z = load(zs, (start,))
        inside = clamp(z, z_limits[0], z_limits[1])
        index, t = _locate(inside, 1)
        x = _polynomial(table, index, t)
        # A tail starts exactly at its limit, which a numerical inverse would only come near.
        x = where(z < inside, scaling[_LOW], x)
        x = where(z > inside, scaling[_HIGH], x)
        found = x == x
        if any_of(~found):
            # A target of NaN ends the search at once in the lanes that need none.
            x = where(found, x, solve(where(found, np.nan, inside), components, fill(np.nan)))
        store(xs, (start,), scaling[_CENTRE] + scaling[_SCALE] * (x + (z - inside)))
