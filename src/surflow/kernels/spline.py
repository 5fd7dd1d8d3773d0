"""The rational-quadratic spline (Durkan et al. 2019) on [-bound, bound], and the identity outside.

`x` is (columns, rows). `knots` is (columns, 3 × bins - 1, rows), free of constraints: the bins' widths and their
heights, each before a softmax, then the inner knots' log slopes before a soft limit. Zeros give the identity.
"""

import numba
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from .dispatch import Operation, Tensors, can_fuse, launch
from .inverse import with_gradients
from .simd import BLOCK, ONE, TWO, ZERO, exp, f32, inline, larger, log, parallel, serial, smaller

EVEN_SHARE = 0.01  # of the range is divided evenly among the bins, so that none can vanish
MAX_LOG_SLOPE = 7.0


def encode(x: Tensor, knots: Tensor, bound: float) -> tuple[Tensor, Tensor]:
    """z, and the log of its derivative by x."""
    z, log_slope = _OPERATION(x, knots.expand(-1, -1, x.shape[1]), bound=bound)
    return z, log_slope


def decode(z: Tensor, knots: Tensor, bound: float) -> Tensor:
    with torch.no_grad():
        each_row = knots.expand(-1, -1, z.shape[1])
        if can_fuse(z, knots):
            x = z.new_empty(z.shape)
            launch(_invert, z, each_row, f32(bound), x)
        else:
            x = _twin_inverse(z, each_row, bound)
    return with_gradients(x, lambda x, knots: encode(x, knots, bound), z, knots)


def _twin_bin(value: Tensor, knots: Tensor, bound: float, axis: int) -> Tensors:
    """The bin that holds each value along x (axis 0) or z (axis 1): its corner, its sizes, and its end slopes."""
    bins = (knots.shape[1] + 1) // 3
    shares = knots[:, : 2 * bins].unflatten(1, (2, bins)).softmax(2)
    sizes = 2 * bound * (shares * (1 - EVEN_SHARE) + EVEN_SHARE / bins)
    starts = sizes.cumsum(2) - sizes - bound
    raw = knots[:, 2 * bins :]
    slopes = pad(raw / (1 + raw.abs() / MAX_LOG_SLOPE), (0, 0, 1, 1)).exp()
    chosen = (value[:, None] >= starts[:, axis, 1:]).sum(1, keepdim=True)
    tables = *starts.unbind(1), *sizes.unbind(1), slopes, slopes[:, 1:]
    return tuple(table.gather(1, chosen)[:, 0] for table in tables)


def _twin(x: Tensor, knots: Tensor, *, bound: float) -> Tensors:
    inside = x.abs() < bound
    held = x.where(inside, 0)  # the branch that is not taken must stay finite, for its gradient's sake
    left, bottom, width, height, first, last = _twin_bin(held, knots, bound, 0)
    t, secant = (held - left) / width, height / width
    t = t + (t.clamp(0, 1) - t).detach()
    mixed = t * (1 - t)
    divisor = secant + (first + last - 2 * secant) * mixed
    z = bottom + height * (secant * t * t + first * mixed) / divisor
    slope = (secant / divisor).square() * (last * t * t + 2 * secant * mixed + first * (1 - t).square())
    return z.where(inside, x), slope.log() * inside


def _twin_inverse(z: Tensor, knots: Tensor, bound: float) -> Tensor:
    left, bottom, width, height, first, last = _twin_bin(z, knots, bound, 1)
    u, secant = ((z - bottom) / height).clamp(0, 1), height / width
    # With r = t / (1 - t), the spline's equation is a quadratic whose discriminant is a sum of positive terms.
    linear = first * (1 - u) - last * u
    root = (linear.square() + 4 * secant.square() * u * (1 - u)).sqrt() + linear.abs()
    t = torch.where(linear > 0, 2 * secant * u / (2 * secant * u + root), root / (root + 2 * secant * (1 - u)))
    return (left + width * t).where(z.abs() < bound, z)


@inline
def _slope(raw: f32) -> tuple[f32, f32]:
    """A knot's slope, and its derivative by the raw value."""
    damping = ONE / (ONE + abs(raw) * f32(1 / MAX_LOG_SLOPE))
    slope = exp(raw * damping)
    return slope, slope * damping * damping


@serial
def _find_bins(
    value: np.ndarray, knots: np.ndarray, start: int, bound: f32, axis: int
) -> tuple[np.ndarray, np.ndarray]:
    """Rows of left, bottom, width, height, two raw slopes and the bin's number; and both softmaxes."""
    bins, n = (len(knots) + 1) // 3, len(value)
    shares, found = np.empty((2, bins, n), f32), np.zeros((7, n), f32)
    for side in range(2):
        top, normaliser = np.full(n, -np.inf, f32), np.zeros(n, f32)
        for k in range(bins):
            raw = knots[side * bins + k, start:]
            for i in range(n):
                top[i] = larger(raw[i], top[i])
        for k in range(bins):
            raw = knots[side * bins + k, start:]
            for i in range(n):
                shares[side, k, i] = exp(raw[i] - top[i])
                normaliser[i] += shares[side, k, i]
        for i in range(n):
            normaliser[i] = ONE / normaliser[i]
        for k in range(bins):
            for i in range(n):
                shares[side, k, i] *= normaliser[i]

    free, least = TWO * bound * f32(1 - EVEN_SHARE), TWO * bound * f32(EVEN_SHARE / bins)
    edge, number = np.full(n, -bound, f32), found[6]
    for k in range(bins - 1):
        for i in range(n):
            edge[i] += shares[axis, k, i] * free + least
            number[i] += ONE if value[i] >= edge[i] else ZERO
    # Sums under masks stand in for gathers, which vectorise poorly.
    for side in range(2):
        corner, size = np.full(n, -bound, f32), np.zeros(n, f32)
        for k in range(bins):
            for i in range(n):
                length = shares[side, k, i] * free + least
                corner[i] += length * f32(f32(k) < number[i])
                size[i] += length * f32(f32(k) == number[i])
        for i in range(n):
            found[side, i], found[2 + side, i] = corner[i], size[i]
    first, last = np.zeros(n, f32), np.zeros(n, f32)
    for k in range(bins - 1):
        raw = knots[2 * bins + k, start:]
        for i in range(n):
            first[i] += raw[i] * f32(f32(k + 1) == number[i])
            last[i] += raw[i] * f32(f32(k) == number[i])
    for i in range(n):
        found[4, i], found[5, i] = first[i], last[i]
    return found, shares


@serial
def _forward(
    x: np.ndarray, knots: np.ndarray, start: int, bound: f32, z: np.ndarray, log_slope: np.ndarray
) -> None:
    found = _find_bins(x, knots, start, bound, 0)[0]
    for i in range(len(x)):
        width, height, first, last = found[2, i], found[3, i], _slope(found[4, i])[0], _slope(found[5, i])[0]
        t, secant = smaller(larger((x[i] - found[0, i]) / width, ZERO), ONE), height / width
        mixed = t * (ONE - t)
        inverse = ONE / (secant + (first + last - TWO * secant) * mixed)
        value = found[1, i] + height * (secant * t * t + first * mixed) * inverse
        rise = last * t * t + TWO * secant * mixed + first * (ONE - t) * (ONE - t)
        logarithm, inside = log(secant * secant * inverse * inverse * rise), abs(x[i]) < bound
        z[i], log_slope[i] = value if inside else x[i], logarithm if inside else ZERO


@serial
def _backward(
    x: np.ndarray,
    knots: np.ndarray,
    start: int,
    bound: f32,
    upstream: tuple[np.ndarray, np.ndarray],
    to_x: np.ndarray,
    to_knots: np.ndarray,
) -> None:
    bins, n = (len(knots) + 1) // 3, len(x)
    found, shares = _find_bins(x, knots, start, bound, 0)
    (from_z, from_log_slope), number = upstream, found[6]
    to_left, to_bottom, to_width, to_height = np.empty(n, f32), np.empty(n, f32), np.empty(n, f32), np.empty(n, f32)
    to_first, to_last = np.empty(n, f32), np.empty(n, f32)
    for i in range(n):
        inside = f32(abs(x[i]) < bound)
        by_z, by_log, per_width, height = (
            from_z[i] * inside,
            from_log_slope[i] * inside,
            ONE / found[2, i],
            found[3, i],
        )
        (first, first_change), (last, last_change) = _slope(found[4, i]), _slope(found[5, i])
        t, secant = smaller(larger((x[i] - found[0, i]) * per_width, ZERO), ONE), height * per_width
        mixed, bend, rest = t * (ONE - t), first + last - TWO * secant, ONE - t
        inverse = ONE / (secant + bend * mixed)
        ratio = (secant * t * t + first * mixed) * inverse
        by_top = by_z * height * inverse
        by_divisor = -by_top * ratio - TWO * by_log * inverse
        by_rise = by_log / (last * t * t + TWO * secant * mixed + first * rest * rest)
        by_mixed = by_top * first + by_divisor * bend + by_rise * TWO * secant
        by_t = TWO * (by_top * secant * t + by_rise * (last * t - first * rest)) + by_mixed * (rest - t)
        by_secant = by_top * t * t + by_divisor * (ONE - TWO * mixed) + TWO * (by_rise * mixed + by_log / secant)
        to_left[i], to_bottom[i] = -by_t * per_width, by_z
        to_width[i], to_height[i] = (
            -(by_t * t + by_secant * secant) * per_width,
            by_z * ratio + by_secant * per_width,
        )
        to_first[i] = ((by_top + by_divisor) * mixed + by_rise * rest * rest) * first_change
        to_last[i] = (by_divisor * mixed + by_rise * t * t) * last_change
    for i in range(n):
        to_x[i] = (from_z[i] - to_bottom[i]) - to_left[i]

    free = TWO * bound * f32(1 - EVEN_SHARE)
    for side, to_corner, to_size in ((0, to_left, to_width), (1, to_bottom, to_height)):
        mean = np.zeros(n, f32)
        for k in range(bins):
            for i in range(n):
                mean[i] += shares[side, k, i] * _by_bin(k, number[i], to_corner[i], to_size[i])
        for k in range(bins):
            row = to_knots[side * bins + k, start:]
            for i in range(n):
                row[i] = free * shares[side, k, i] * (_by_bin(k, number[i], to_corner[i], to_size[i]) - mean[i])
    for k in range(bins - 1):
        row = to_knots[2 * bins + k, start:]
        for i in range(n):
            row[i] = to_first[i] * f32(f32(k + 1) == number[i]) + to_last[i] * f32(f32(k) == number[i])


@inline
def _by_bin(k: int, number: f32, to_corner: f32, to_size: f32) -> f32:
    """The gradient by bin k's size: an earlier bin moves the chosen one's corner."""
    return to_corner if f32(k) < number else to_size if f32(k) == number else ZERO


@serial
def _solve(z: np.ndarray, knots: np.ndarray, start: int, bound: f32, x: np.ndarray) -> None:
    found = _find_bins(z, knots, start, bound, 1)[0]
    for i in range(len(z)):
        width, height, first, last = found[2, i], found[3, i], _slope(found[4, i])[0], _slope(found[5, i])[0]
        u, twice = smaller(larger((z[i] - found[1, i]) / height, ZERO), ONE), TWO * height / width
        linear = first * (ONE - u) - last * u
        root = np.sqrt(linear * linear + twice * twice * u * (ONE - u)) + abs(linear)
        ahead, behind = twice * u if linear > ZERO else root, root if linear > ZERO else twice * (ONE - u)
        value = found[0, i] + width * ahead / (ahead + behind)
        x[i] = value if abs(z[i]) < bound else z[i]


@parallel
def _evaluate(x: np.ndarray, knots: np.ndarray, bound: f32, z: np.ndarray, log_slope: np.ndarray) -> None:
    blocks = -(-x.shape[1] // BLOCK)
    for job in numba.prange(len(x) * blocks):
        d, start = job // blocks, job % blocks * BLOCK
        _forward(x[d, start : start + BLOCK], knots[d], start, bound, z[d, start:], log_slope[d, start:])


@parallel
def _differentiate(
    x: np.ndarray,
    knots: np.ndarray,
    bound: f32,
    from_z: np.ndarray,
    from_log_slope: np.ndarray,
    to_x: np.ndarray,
    to_knots: np.ndarray,
) -> None:
    blocks = -(-x.shape[1] // BLOCK)
    for job in numba.prange(len(x) * blocks):
        d, start = job // blocks, job % blocks * BLOCK
        upstream = from_z[d, start:], from_log_slope[d, start:]
        _backward(x[d, start : start + BLOCK], knots[d], start, bound, upstream, to_x[d, start:], to_knots[d])


@parallel
def _invert(z: np.ndarray, knots: np.ndarray, bound: f32, x: np.ndarray) -> None:
    blocks = -(-z.shape[1] // BLOCK)
    for job in numba.prange(len(z) * blocks):
        d, start = job // blocks, job % blocks * BLOCK
        _solve(z[d, start : start + BLOCK], knots[d], start, bound, x[d, start:])


def _value(x: Tensor, knots: Tensor, *, bound: float, keep: bool) -> Tensors:
    z, log_slope = x.new_empty(x.shape), x.new_empty(x.shape)
    launch(_evaluate, x, knots, f32(bound), z, log_slope)
    return z, log_slope


def _gradient(inputs: Tensors, outputs: Tensors, upstream: Tensors, *, bound: float) -> Tensors:
    x, knots = inputs
    to_x, to_knots = x.new_empty(x.shape), x.new_empty(knots.shape)
    launch(_differentiate, x, knots, f32(bound), *upstream, to_x, to_knots)
    return to_x, to_knots


_OPERATION = Operation(_twin, _value, _gradient, results=2)
