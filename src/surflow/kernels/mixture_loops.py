"""The loops behind `kernels.mixture`. Each job is a block of one column's rows, which the inner loops run along."""

from typing import Any

import numba
import numpy as np
from numba.extending import overload

from .simd import (
    HALF,
    LOG2_E,
    ONE,
    TWO,
    ZERO,
    exp,
    f32,
    half_power,
    inline,
    larger,
    log,
    parallel,
    serial,
    smaller,
    total,
)

ROWS, TABLE = 512, 64
LOG_SCALE_LIMIT = 15.0
SMALLEST = f32(1e-21)  # a tail mass or density under it has lost terms to underflow
LOG_ROOT_TWO_PI = f32(0.9189385332046727)
NAN = f32(np.nan)


def _at(values: Any, i: int) -> Any:
    """A row's parameter: its own, or the one that all rows share."""


@overload(_at, jit_options={"forceinline": True})
def _at_compiled(values: Any, i: Any) -> Any:
    def own(values: Any, i: Any) -> Any:
        return values[i]

    def shared(values: Any, i: Any) -> Any:
        return values

    return own if isinstance(values, numba.types.Array) else shared


@serial
def _prepared(mixture: np.ndarray, start: int, n: int) -> np.ndarray:
    """Weights, locations and inverse scales for n rows."""
    parts = np.empty((3, mixture.shape[1], n), f32)
    top, normaliser = np.full(n, -np.inf, f32), np.zeros(n, f32)
    for k in range(mixture.shape[1]):
        logit = mixture[0, k, start:]
        for i in range(n):
            top[i] = larger(logit[i], top[i])
    for k in range(mixture.shape[1]):
        logit, location, log_scale = mixture[0, k, start:], mixture[1, k, start:], mixture[2, k, start:]
        for i in range(n):
            parts[0, k, i], parts[1, k, i] = exp(logit[i] - top[i]), location[i]
            parts[2, k, i] = exp(-smaller(larger(log_scale[i], f32(-LOG_SCALE_LIMIT)), f32(LOG_SCALE_LIMIT)))
            normaliser[i] += parts[0, k, i]
    for k in range(mixture.shape[1]):
        for i in range(n):
            parts[0, k, i] /= normaliser[i]
    return parts


def _parts(mixture: np.ndarray, rowwise: bool | None, start: int, n: int) -> Any:
    """The prepared parameters, without an axis for the rows if they are shared."""


@overload(_parts)
def _parts_compiled(mixture: Any, rowwise: Any, start: Any, n: Any) -> Any:
    def own(mixture: Any, rowwise: Any, start: Any, n: Any) -> Any:
        return _prepared(mixture, start, n)

    def shared(mixture: Any, rowwise: Any, start: Any, n: Any) -> Any:
        return _prepared(mixture, 0, 1).reshape(3, mixture.shape[1])

    return shared if rowwise == numba.none else own


@inline
def _normal_quantile(below: f32, above: f32) -> f32:
    """Φ⁻¹ from both tail masses, to 7 digits, with the coefficients of Wichura's algorithm AS 241."""
    q = (below - above) * HALF
    r = f32(0.180625) - q * q
    top = q * (((f32(59.109374720) * r + f32(159.29113202)) * r + f32(50.434271938)) * r + f32(3.3871327179))
    bottom = ((f32(67.187563600) * r + f32(78.757757664)) * r + f32(17.895169469)) * r + ONE
    root = np.sqrt(-log(larger(smaller(below, above), SMALLEST)))
    r = root - f32(1.6)
    near_top = ((f32(0.17023821103) * r + f32(1.3067284816)) * r + f32(2.7568153900)) * r + f32(1.4234372777)
    near_bottom = (f32(0.12021132975) * r + f32(0.73700164250)) * r + ONE
    r = root - f32(5)
    far_top = ((f32(0.017337203997) * r + f32(0.42868294337)) * r + f32(3.0812263860)) * r + f32(6.6579051150)
    far_bottom = (f32(0.012258202635) * r + f32(0.24197894225)) * r + ONE
    tail_top, tail_bottom = near_top if r < ZERO else far_top, near_bottom if r < ZERO else far_bottom
    central = abs(q) <= f32(0.425)
    return (top if central else np.copysign(tail_top, q)) / (bottom if central else tail_bottom)


@serial
def _forward(x: np.ndarray, parts: np.ndarray, z: np.ndarray, log_slope: np.ndarray) -> np.ndarray:
    """Fills z and its log-derivative, which is NaN where float32 fails. Returns the nearer tail and the density."""
    n = len(x)
    sums = np.zeros((3, n), f32)
    for k in range(parts.shape[1]):
        weight, location, rate = parts[0, k], parts[1, k], parts[2, k]
        for i in range(n):
            t = (x[i] - _at(location, i)) * (_at(rate, i) * LOG2_E)
            tail = half_power(abs(t))
            share = ONE / (ONE + tail)
            large = _at(weight, i) * share
            small = large * tail
            sums[0, i] += small if t < ZERO else large
            sums[1, i] += small * share * _at(rate, i)
            sums[2, i] += large if t < ZERO else small
    for i in range(n):
        z[i] = _normal_quantile(sums[0, i], sums[2, i])
    for i in range(n):
        sums[0, i] = smaller(sums[0, i], sums[2, i])
        value = log(larger(sums[1, i], SMALLEST)) + HALF * z[i] * z[i] + LOG_ROOT_TWO_PI
        log_slope[i] = value if smaller(sums[0, i], sums[1, i]) > SMALLEST else NAN
    return sums


@parallel
def evaluate(
    x: np.ndarray, mixture: np.ndarray, rowwise: bool | None, z: np.ndarray, log_slope: np.ndarray, kept: np.ndarray
) -> None:
    blocks = -(-x.shape[1] // ROWS)
    for job in numba.prange(len(x) * blocks):
        d, start = job // blocks, job % blocks * ROWS
        block = x[d, start : start + ROWS]
        sums = _forward(block, _parts(mixture[d], rowwise, start, len(block)), z[d, start:], log_slope[d, start:])
        for j in range(2):
            row = kept[d, j, start : start + ROWS]
            for i in range(len(row)):
                row[i] = sums[j, i]


@serial
def _backward(
    x: np.ndarray,
    mixture: np.ndarray,
    rowwise: bool | None,
    start: int,
    saved: tuple[np.ndarray, np.ndarray, np.ndarray],
    upstream: tuple[np.ndarray, np.ndarray],
    to_x: np.ndarray,
    to_mixture: np.ndarray,
) -> None:
    (z, tail_mass, density), (from_z, from_log_slope), n = saved, upstream, len(x)
    parts = _parts(mixture, rowwise, start, n)
    # The loss changes by by_cdf × dF + by_density × df. F's derivatives are taken from its nearer tail.
    by_cdf, by_density, side, common = np.empty(n, f32), np.empty(n, f32), np.empty(n, f32), np.empty(n, f32)
    for i in range(n):
        served = smaller(tail_mass[i], density[i]) > SMALLEST
        inverse_normal = exp(HALF * z[i] * z[i] + LOG_ROOT_TWO_PI)
        by_cdf[i] = (from_z[i] + from_log_slope[i] * z[i]) * inverse_normal if served else ZERO
        by_density[i] = from_log_slope[i] / density[i] if served else ZERO
        side[i] = ONE if z[i] < ZERO else -ONE
        common[i] = by_cdf[i] * side[i] * tail_mass[i] + by_density[i] * density[i]
    found, slope = np.empty((3, n), f32), np.zeros(n, f32)
    for k in range(parts.shape[1]):
        weight, location, rate = parts[0, k], parts[1, k], parts[2, k]
        for i in range(n):
            t = (x[i] - _at(location, i)) * _at(rate, i)
            tail = half_power(abs(t) * LOG2_E)
            large = ONE / (ONE + tail)
            small = large * tail
            bell = _at(weight, i) * small * large
            in_density = by_density[i] * bell * _at(rate, i)
            by_t = by_cdf[i] * bell + in_density * np.copysign(large - small, -t)
            in_tail = by_cdf[i] * side[i] * (small if t * side[i] < ZERO else large)
            found[0, i] = _at(weight, i) * (in_tail - common[i]) + in_density
            found[1, i] = -by_t * _at(rate, i)
            found[2, i] = -by_t * t - in_density
            slope[i] -= found[1, i]
        if rowwise is None:
            free = abs(mixture[2, k, 0]) <= LOG_SCALE_LIMIT
            for j in range(3):
                to_mixture[j, k, start // ROWS] = total(found[j]) if j < 2 or free else ZERO
        else:
            log_scale = mixture[2, k, start:]
            for j in range(3):
                row = to_mixture[j, k, start:]
                for i in range(n):
                    row[i] = found[j, i] if (j < 2) | (abs(log_scale[i]) <= f32(LOG_SCALE_LIMIT)) else ZERO
    for i in range(n):
        to_x[i] = slope[i]


@parallel
def differentiate(
    x: np.ndarray,
    mixture: np.ndarray,
    rowwise: bool | None,
    z: np.ndarray,
    kept: np.ndarray,
    from_z: np.ndarray,
    from_log_slope: np.ndarray,
    to_x: np.ndarray,
    to_mixture: np.ndarray,
) -> None:
    blocks = -(-x.shape[1] // ROWS)
    for job in numba.prange(len(x) * blocks):
        d, start = job // blocks, job % blocks * ROWS
        saved = z[d, start:], kept[d, 0, start:], kept[d, 1, start:]
        upstream = from_z[d, start:], from_log_slope[d, start:]
        block = x[d, start : start + ROWS]
        _backward(block, mixture[d], rowwise, start, saved, upstream, to_x[d, start:], to_mixture[d])


@serial
def _first_guess(target: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """Rows of guesses, lower and upper limits, and the greatest inverse scale."""
    n = len(target)
    state = np.zeros((4, n), f32)
    state[1], state[2] = np.inf, -np.inf
    mean, square = np.zeros(n, f32), np.zeros(n, f32)
    for k in range(parts.shape[1]):
        weight, location, rate = parts[0, k], parts[1, k], parts[2, k]
        for i in range(n):
            # The root lies among the components' own quantiles, and logit Φ(z) between these two.
            scale, linear = ONE / _at(rate, i), f32(1.59) * target[i]
            inner, outer = linear, linear * f32(1.01) + HALF * target[i] * abs(target[i])
            state[1, i] = smaller(_at(location, i) + scale * smaller(inner, outer), state[1, i])
            state[2, i] = larger(_at(location, i) + scale * larger(inner, outer), state[2, i])
            state[3, i] = larger(_at(rate, i), state[3, i])
            mean[i] += _at(weight, i) * _at(location, i)
            square[i] += _at(weight, i) * (_at(location, i) * _at(location, i) + f32(3.29) * scale * scale)
    for i in range(n):
        guess = mean[i] + target[i] * np.sqrt(larger(square[i] - mean[i] * mean[i], ZERO))
        state[0, i] = smaller(larger(guess, state[1, i]), state[2, i])
    return state


@serial
def _solve(target: np.ndarray, parts: np.ndarray, state: np.ndarray, result: np.ndarray) -> None:
    """Newton's method inside a bracket. It leaves NaN where the twin must take over."""
    n = len(target)
    z, log_slope, moves = np.empty(n, f32), np.empty(n, f32), np.empty(n, f32)
    found, goal, rows = np.empty(n, f32), target.copy(), np.arange(n)
    for step in range(60):
        _forward(state[0, :n], parts, z, log_slope)
        may_trust = step < 6 or step % 2 == 1  # halving now and then breaks any cycle
        for i in range(n):
            x, error = state[0, i], z[i] - goal[i]
            move = error * exp(-log_slope[i])
            close = (abs(move) * state[3, i] < f32(1e-3)) | (abs(move) < f32(1e-7) * abs(x))
            level = (abs(error) < f32(2e-7) * (ONE + abs(goal[i]))) & (move == move)
            found[i], moves[i] = x - move if close else x if level else NAN, move
        # Only the rows still open go round again.
        left = 0
        for i in range(n):
            result[rows[i]] = found[i]
            if found[i] != found[i] and abs(goal[i]) < f32(9.3):
                x, newton = state[0, i], state[0, i] - moves[i]
                low, high = (x, state[2, i]) if z[i] < goal[i] else (state[1, i], x)
                state[0, left] = newton if may_trust and low < newton < high else (low + high) / TWO
                state[1, left], state[2, left], state[3, left] = low, high, state[3, i]
                rows[left], goal[left] = rows[i], goal[i]
                _move_row(parts, left, i)
                left += 1
        n = left
        if n == 0:
            return


@serial
def _guess_from_table(target: np.ndarray, parts: np.ndarray, state: np.ndarray) -> None:
    """Rows that share a map can share a table of its inverse. A cubic through it is often close enough at once."""
    scores, table = np.empty(TABLE, f32), np.empty(TABLE, f32)
    for j in range(TABLE):
        scores[j] = (j - TABLE / 2) / 8
    _solve(scores, parts, _first_guess(scores, parts), table)
    for i in range(len(target)):
        place = target[i] * f32(8) + f32(TABLE / 2)
        if ONE <= place < f32(TABLE - 2):
            j = int(place)
            t, a, b, c, d = place - f32(j), table[j - 1], table[j], table[j + 1], table[j + 2]
            bend = (a - TWO * b + c) * (TWO - t) + (b - TWO * c + d) * (ONE + t)
            guess = b + t * (c - b - (ONE - t) * bend * f32(1 / 6))
            if state[1, i] < guess < state[2, i]:
                state[0, i] = guess


@inline
def _move_row(parts: np.ndarray, to: int, source: int) -> None:
    if parts.ndim == 3:
        for j in range(3):
            for k in range(parts.shape[1]):
                parts[j, k, to] = parts[j, k, source]


@parallel
def invert(z: np.ndarray, mixture: np.ndarray, rowwise: bool | None, x: np.ndarray) -> None:
    blocks = -(-z.shape[1] // (2 * ROWS))
    for job in numba.prange(len(z) * blocks):
        d, start = job // blocks, job % blocks * 2 * ROWS
        block = z[d, start : start + 2 * ROWS]
        parts = _parts(mixture[d], rowwise, start, len(block))
        state = _first_guess(block, parts)
        if rowwise is None and len(block) > 4 * TABLE:
            _guess_from_table(block, parts, state)
        _solve(block, parts, state, x[d, start:])
