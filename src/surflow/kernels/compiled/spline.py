"""Kernels for the rational-quadratic spline on [-bound, bound].

`evaluate` computes the spline, `differentiate` its gradients and `invert` its inverse.
`kernels.spline` launches them, and holds the reference implementation. In a bin with the corner
(left, bottom) and the end slopes d0 and d1:

    t = (x - left) / width        secant = height / width        cross = t (1 - t)
    numerator = secant t² + d0 cross
    denominator = secant + (d0 + d1 - 2 secant) cross
    slope_numerator = d1 t² + 2 secant cross + d0 (1 - t)²

    z = bottom + height numerator / denominator
    dz/dx = secant² slope_numerator / denominator²

A thread's job is a block of one column's rows, which it takes `LANES` at a time.

Shapes, without the first axis (columns) in the functions of a block:
    x, z, log_slope and their gradients: (columns, rows).
    knots: (columns, 3 bins - 1, rows): logits of the widths, logits of the heights, and the raw
        slopes of the inner knots.
    shares: scratch memory of (2, bins) vectors: the softmax of the widths, and of the heights.
"""

import numba
import numpy as np

from surflow.kernels.constants import (
    ALONG_X,
    ALONG_Z,
    EVEN_SHARE,
    MAX_LOG_SLOPE,
)

from .lanes import LANES, Lanes, fill, load, maximum, sqrt, store, where
from .simd import clamp, count_blocks, exp, inline, log, parallel, scratch, serial

BLOCK_ROWS = 512


@inline
def _count_bins(knots: np.ndarray) -> int:
    return (len(knots) + 1) // 3


@inline
def _knot_slope(raw: Lanes) -> tuple[Lanes, Lanes]:
    """A knot's slope, and its derivative by the raw value."""
    damping = 1 / (1 + abs(raw) * (1 / MAX_LOG_SLOPE))
    slope = exp(raw * damping)
    return slope, slope * damping * damping


@serial
def _find_bin(
    value: Lanes, knots: np.ndarray, start: int, bound: float, axis: int, shares: np.ndarray
) -> tuple[Lanes, ...]:
    """Find the bin that holds each value along this axis, and fill `shares`.

    Returns:
        The bin's left, bottom, width and height, the raw values of d0 and d1, and its index.
    """
    bins = shares.shape[1]
    for side in range(2):  # a softmax along x, and one along z
        max_logit = fill(-np.inf)
        total = fill(0)
        for k in range(bins):
            max_logit = maximum(load(knots, (side * bins + k, start)), max_logit)
        for k in range(bins):
            share = exp(load(knots, (side * bins + k, start)) - max_logit)
            total += share
            store(shares, (side, k), share)
        normaliser = 1 / total
        for k in range(bins):
            store(shares, (side, k), load(shares, (side, k)) * normaliser)

    # Walk through the bins from the left. Each lane keeps the last that its value has reached.
    free_range = 2 * bound * (1 - EVEN_SHARE)
    min_size = 2 * bound * EVEN_SHARE / bins
    knot_x = knot_z = left = bottom = fill(-bound)
    knot_raw = width = height = raw_d0 = raw_d1 = index = fill(0)
    for k in range(bins):
        bin_width = load(shares, (ALONG_X, k)) * free_range + min_size
        bin_height = load(shares, (ALONG_Z, k)) * free_range + min_size
        next_raw = load(knots, (2 * bins + k, start)) if k < bins - 1 else fill(0)
        edge = knot_z if axis == ALONG_Z else knot_x
        reached = (value >= edge) | (k == 0)
        left = where(reached, knot_x, left)
        bottom = where(reached, knot_z, bottom)
        index = where(reached, k, index)
        width = where(reached, bin_width, width)
        height = where(reached, bin_height, height)
        raw_d0 = where(reached, knot_raw, raw_d0)
        raw_d1 = where(reached, next_raw, raw_d1)
        knot_x = knot_x + bin_width
        knot_z = knot_z + bin_height
        knot_raw = next_raw
    return left, bottom, width, height, raw_d0, raw_d1, index


# The spline


@parallel
def evaluate(
    x: np.ndarray, knots: np.ndarray, bound: float, z: np.ndarray, log_slope: np.ndarray
) -> None:
    """Fill z and `log_slope`."""
    blocks = count_blocks(x.shape[1], BLOCK_ROWS)
    for job in numba.prange(len(x) * blocks):
        column = job // blocks
        first = job % blocks * BLOCK_ROWS
        _evaluate_block(x[column], knots[column], first, bound, z[column], log_slope[column])


@serial
def _evaluate_block(
    xs: np.ndarray,
    knots: np.ndarray,
    first: int,
    bound: float,
    zs: np.ndarray,
    log_slopes: np.ndarray,
) -> None:
    shares = scratch(2, _count_bins(knots))
    for start in range(first, min(first + BLOCK_ROWS, len(xs)), LANES):
        x = load(xs, (start,))
        found = _find_bin(x, knots, start, bound, ALONG_X, shares)
        left, bottom, width, height, raw_d0, raw_d1, _ = found
        d0, _ = _knot_slope(raw_d0)
        d1, _ = _knot_slope(raw_d1)
        t = clamp((x - left) / width, 0, 1)
        secant = height / width
        cross = t * (1 - t)
        inside = abs(x) < bound
        per_denominator = 1 / (secant + (d0 + d1 - 2 * secant) * cross)
        slope_numerator = d1 * t * t + 2 * secant * cross + d0 * (1 - t) * (1 - t)
        numerator = secant * t * t + d0 * cross
        z = bottom + height * numerator * per_denominator
        store(zs, (start,), where(inside, z, x))
        slope = secant * secant * per_denominator * per_denominator * slope_numerator
        store(log_slopes, (start,), where(inside, log(slope), 0))


# Its gradients. `grad_y` is the derivative of the loss by y.


@parallel
def differentiate(
    x: np.ndarray,
    knots: np.ndarray,
    bound: float,
    grad_z: np.ndarray,
    grad_log_slope: np.ndarray,
    grad_x: np.ndarray,
    grad_knots: np.ndarray,
) -> None:
    """Fill `grad_x` and `grad_knots`. The forward pass saves nothing, so it is repeated here."""
    blocks = count_blocks(x.shape[1], BLOCK_ROWS)
    for job in numba.prange(len(x) * blocks):
        column = job // blocks
        first = job % blocks * BLOCK_ROWS
        rows = x[column], grad_z[column], grad_log_slope[column], grad_x[column]
        _differentiate_block(rows, knots[column], first, bound, grad_knots[column])


@serial
def _differentiate_block(
    rows: tuple[np.ndarray, ...],
    knots: np.ndarray,
    first: int,
    bound: float,
    grad_knots: np.ndarray,
) -> None:
    xs, grad_zs, grad_log_slopes, grad_xs = rows
    bins = _count_bins(knots)
    shares = scratch(2, bins)
    free_range = 2 * bound * (1 - EVEN_SHARE)
    for start in range(first, min(first + BLOCK_ROWS, len(xs)), LANES):
        x = load(xs, (start,))
        grad_result = load(grad_zs, (start,))
        found = _find_bin(x, knots, start, bound, ALONG_X, shares)
        left, _, width, height, raw_d0, raw_d1, index = found
        d0, d0_by_raw = _knot_slope(raw_d0)
        d1, d1_by_raw = _knot_slope(raw_d1)
        inside = abs(x) < bound
        grad_z = where(inside, grad_result, 0)
        grad_log_slope = where(inside, load(grad_log_slopes, (start,)), 0)

        per_width = 1 / width
        t = clamp((x - left) * per_width, 0, 1)
        secant = height * per_width
        cross = t * (1 - t)
        bend = d0 + d1 - 2 * secant
        rest = 1 - t
        per_denominator = 1 / (secant + bend * cross)
        ratio = (secant * t * t + d0 * cross) * per_denominator

        # Back through the formulas, to t and the secant.
        grad_numerator = grad_z * height * per_denominator
        grad_denominator = -grad_numerator * ratio - 2 * grad_log_slope * per_denominator
        slope_numerator = d1 * t * t + 2 * secant * cross + d0 * rest * rest
        grad_slope_numerator = grad_log_slope / slope_numerator
        grad_cross = grad_numerator * d0 + grad_denominator * bend
        grad_cross += grad_slope_numerator * 2 * secant
        grad_t = 2 * (grad_numerator * secant * t + grad_slope_numerator * (d1 * t - d0 * rest))
        grad_t += grad_cross * (rest - t)
        grad_secant = grad_numerator * t * t + grad_denominator * (1 - 2 * cross)
        grad_secant += 2 * (grad_slope_numerator * cross + grad_log_slope / secant)
        store(grad_xs, (start,), where(inside, grad_t * per_width, grad_result))

        # On to the bin's corner and size, and through each softmax.
        grad_left = -grad_t * per_width
        grad_width = -(grad_t * t + grad_secant * secant) * per_width
        for side in range(2):
            if side == ALONG_Z:
                grad_corner = grad_z
                grad_size = grad_z * ratio + grad_secant * per_width
            else:
                grad_corner = grad_left
                grad_size = grad_width
            mean = fill(0)
            for k in range(bins):
                mean += load(shares, (side, k)) * _grad_bin_size(k, index, grad_corner, grad_size)
            for k in range(bins):
                centred = free_range * (_grad_bin_size(k, index, grad_corner, grad_size) - mean)
                store(grad_knots, (side * bins + k, start), load(shares, (side, k)) * centred)

        # Inner knot k is the left end of bin k + 1 and the right end of bin k.
        grad_d0 = (grad_numerator + grad_denominator) * cross + grad_slope_numerator * rest * rest
        grad_raw_d0 = grad_d0 * d0_by_raw
        grad_d1 = grad_denominator * cross + grad_slope_numerator * t * t
        grad_raw_d1 = grad_d1 * d1_by_raw
        for k in range(bins - 1):
            grad_raw = where(index == k + 1, grad_raw_d0, where(index == k, grad_raw_d1, 0))
            store(grad_knots, (2 * bins + k, start), grad_raw)


@inline
def _grad_bin_size(k: int, index: Lanes, grad_corner: Lanes, grad_size: Lanes) -> Lanes:
    """The gradient by bin k's size, for values in bin `index`. Earlier bins move its corner."""
    return where(k < index, grad_corner, where(k == index, grad_size, 0))


# Its inverse


@parallel
def invert(z: np.ndarray, knots: np.ndarray, bound: float, x: np.ndarray) -> None:
    """Fill x with the points at which the spline has the values z."""
    blocks = count_blocks(z.shape[1], BLOCK_ROWS)
    for job in numba.prange(len(z) * blocks):
        column = job // blocks
        first = job % blocks * BLOCK_ROWS
        _invert_block(z[column], knots[column], first, bound, x[column])


@serial
def _invert_block(
    zs: np.ndarray, knots: np.ndarray, first: int, bound: float, xs: np.ndarray
) -> None:
    """Solve secant (1 - u) r² + linear r - secant u = 0 for the odds r = t / (1 - t)."""
    shares = scratch(2, _count_bins(knots))
    for start in range(first, min(first + BLOCK_ROWS, len(zs)), LANES):
        z = load(zs, (start,))
        found = _find_bin(z, knots, start, bound, ALONG_Z, shares)
        left, bottom, width, height, raw_d0, raw_d1, _ = found
        u = clamp((z - bottom) / height, 0, 1)
        twice_secant = 2 * height / width
        linear = _knot_slope(raw_d0)[0] * (1 - u) - _knot_slope(raw_d1)[0] * u
        q = sqrt(linear * linear + twice_secant * twice_secant * u * (1 - u)) + abs(linear)
        # r = odds_for / odds_against, by the formula for the root in which nothing cancels.
        odds_for = where(linear > 0, twice_secant * u, q)
        odds_against = where(linear > 0, q, twice_secant * (1 - u))
        x = left + width * odds_for / (odds_for + odds_against)
        store(xs, (start,), where(abs(z) < bound, x, z))
