"""Kernels for z = Φ⁻¹(F(x)), where F(x) = Σₖ wₖ σ((x - μₖ) / sₖ) is a mixture of logistics.

`evaluate` computes the map, `differentiate` its gradients and `invert` its inverse.
`kernels.mixture` launches them, and holds the reference implementation. That takes over wherever a
kernel returns NaN because float32 has underflowed.

A thread's job is a block of one column's rows, which it takes `LANES` at a time. Powers of 2 are
cheaper than those of e, so a component has a rate log₂(e) / s in place of its scale s, and
σ((x - μ) / s) = 1 / (1 + 2^-t) with t = (x - μ) rate.

Shapes, without the first axis (columns) in the functions of a block:
    x, z, log_slope and their gradients: (columns, rows).
    mixture: (columns, 3, components, rows or 1): logits, locations and log scales.
    saved: (columns, 2, rows): each value's smaller tail mass and its density F′.
    components: (3, components) weights, locations and rates, as vectors in scratch memory or, in
        `stack`, as numbers.
"""

import numba
import numpy as np

from surflow.kernels.constants import (
    LOG2_E,
    LOG_2,
    LOG_SCALE_LIMIT,
)

from .lanes import LANES, Lanes, any_of, fill, load, maximum, minimum, sqrt, store, sum_lanes, where
from .simd import (
    clamp,
    count_blocks,
    exp,
    half_power,
    inline,
    log,
    parallel,
    scratch,
    serial,
)

BLOCK_ROWS = 2048
TABLE_SIZE = 64  # values of z, 1/8 apart, at which a shared mixture's inverse is tabulated
UNDERFLOW = 1e-21  # a tail mass or density under it has lost terms
LOG_ROOT_TWO_PI = 0.9189385332046727

_LOGIT, _LOCATION, _LOG_SCALE = range(3)  # along `mixture` and its gradient
_WEIGHT, _CENTRE, _RATE = range(3)  # along `components`; the centre is the location
_TAIL, _DENSITY = range(2)  # along `saved`


@inline
def _load_parameter(mixture: np.ndarray, which: int, k: int, start: int) -> Lanes:
    """Component k's logit, location or log scale, for the rows from `start` on."""
    if mixture.shape[2] > 1:
        return load(mixture, (which, k, start))
    return fill(mixture[which, k, 0])


@serial
def _load_components(components: np.ndarray, mixture: np.ndarray, start: int) -> None:
    """Fill `components` for the rows from `start` on."""
    if mixture.shape[2] == 1 and start % BLOCK_ROWS:  # the block's first rows left them there
        return
    count = components.shape[1]
    max_logit = fill(-np.inf)
    for k in range(count):
        logit = _load_parameter(mixture, _LOGIT, k, start)
        log_scale = _load_parameter(mixture, _LOG_SCALE, k, start)
        max_logit = maximum(logit, max_logit)
        store(components, (_WEIGHT, k), logit)
        store(components, (_CENTRE, k), _load_parameter(mixture, _LOCATION, k, start))
        rate = LOG2_E * exp(-clamp(log_scale, -LOG_SCALE_LIMIT, LOG_SCALE_LIMIT))
        store(components, (_RATE, k), rate)

    # The softmax, in place.
    total = fill(0)
    for k in range(count):
        weight = exp(load(components, (_WEIGHT, k)) - max_logit)
        total += weight
        store(components, (_WEIGHT, k), weight)
    normaliser = 1 / total
    for k in range(count):
        store(components, (_WEIGHT, k), load(components, (_WEIGHT, k)) * normaliser)


@inline
def _component(components: np.ndarray, which: int, k: int) -> Lanes:
    """Component k's weight, location or rate."""
    if components.ndim == 2:
        return fill(components[which, k])
    return load(components, (which, k))


# The map


@parallel
def evaluate(
    x: np.ndarray, mixture: np.ndarray, z: np.ndarray, log_slope: np.ndarray, saved: np.ndarray
) -> None:
    """Fill z and `log_slope`, and `saved` unless it has no rows."""
    blocks = count_blocks(x.shape[1], BLOCK_ROWS)
    for job in numba.prange(len(x) * blocks):
        column = job // blocks
        first = job % blocks * BLOCK_ROWS
        _evaluate_block(
            x[column], mixture[column], first, z[column], log_slope[column], saved[column]
        )


@serial
def _evaluate_block(
    xs: np.ndarray,
    mixture: np.ndarray,
    first: int,
    zs: np.ndarray,
    log_slopes: np.ndarray,
    saved: np.ndarray,
) -> None:
    components = scratch(3, mixture.shape[1])
    for start in range(first, min(first + BLOCK_ROWS, len(xs)), LANES):
        _load_components(components, mixture, start)
        z, log_slope, tail, density = gaussianize(load(xs, (start,)), components)
        store(zs, (start,), z)
        store(log_slopes, (start,), log_slope)
        if saved.shape[1]:
            store(saved, (_TAIL, start), tail)
            store(saved, (_DENSITY, start), density)


@inline
def gaussianize(x: Lanes, components: np.ndarray) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """z; log dz/dx, which is NaN where float32 underflows; the smaller tail's mass; and F′(x)."""
    cdf = fill(0)
    survival = fill(0)
    density = fill(0)
    for k in range(components.shape[1]):
        rate = _component(components, _RATE, k)
        odds_above = half_power((x - _component(components, _CENTRE, k)) * rate)
        sigmoid = 1 / (1 + odds_above)
        mass_below = _component(components, _WEIGHT, k) * sigmoid
        mass_above = mass_below * odds_above
        cdf += mass_below
        survival += mass_above
        density += mass_above * sigmoid * rate
    z = _normal_quantile(cdf, survival)
    tail = minimum(cdf, survival)
    density *= LOG_2  # from rates to inverse scales
    log_slope = log(maximum(density, UNDERFLOW)) + 0.5 * z * z + LOG_ROOT_TWO_PI
    accurate = minimum(tail, density) > UNDERFLOW
    return z, where(accurate, log_slope, np.nan), tail, density


@inline
def _normal_quantile(cdf: Lanes, survival: Lanes) -> Lanes:
    """Φ⁻¹ from the masses of both tails, to 7 digits.

    It is a ratio of polynomials in each of three regions: the centre, the tail and the far tail.
    The coefficients are those of Wichura's algorithm AS 241.
    """
    q = (cdf - survival) * 0.5
    r = 0.180625 - q * q
    top = q * (((59.109374720 * r + 159.29113202) * r + 50.434271938) * r + 3.3871327179)
    bottom = ((67.187563600 * r + 78.757757664) * r + 17.895169469) * r + 1

    root = sqrt(-log(maximum(minimum(cdf, survival), UNDERFLOW)))
    r = root - 1.6
    tail_top = ((0.17023821103 * r + 1.3067284816) * r + 2.7568153900) * r + 1.4234372777
    tail_bottom = (0.12021132975 * r + 0.73700164250) * r + 1

    if any_of(root >= 5):
        r = root - 5
        far_top = ((0.017337203997 * r + 0.42868294337) * r + 3.0812263860) * r + 6.6579051150
        far_bottom = (0.012258202635 * r + 0.24197894225) * r + 1
        tail_top = where(r < 0, tail_top, far_top)
        tail_bottom = where(r < 0, tail_bottom, far_bottom)

    central = abs(q) <= 0.425
    signed_tail_top = where(q < 0, -tail_top, tail_top)
    return where(central, top, signed_tail_top) / where(central, bottom, tail_bottom)


# Its gradients. `grad_y` is the derivative of the loss by y.


@parallel
def differentiate(
    x: np.ndarray,
    mixture: np.ndarray,
    z: np.ndarray,
    saved: np.ndarray,
    grad_z: np.ndarray,
    grad_log_slope: np.ndarray,
    grad_x: np.ndarray,
    grad_mixture: np.ndarray,
) -> None:
    """Fill `grad_x` and `grad_mixture`, with zeros where `evaluate` underflowed.

    If the rows share the mixture, the last axis of `grad_mixture` holds a sum for each block.
    """
    blocks = count_blocks(x.shape[1], BLOCK_ROWS)
    for job in numba.prange(len(x) * blocks):
        column = job // blocks
        first = job % blocks * BLOCK_ROWS
        rows = x[column], z[column], grad_z[column], grad_log_slope[column], grad_x[column]
        _differentiate_block(rows, saved[column], mixture[column], first, grad_mixture[column])


@serial
def _differentiate_block(
    rows: tuple[np.ndarray, ...],
    saved: np.ndarray,
    mixture: np.ndarray,
    first: int,
    grad_mixture: np.ndarray,
) -> None:
    xs, zs, grad_zs, grad_log_slopes, grad_xs = rows
    count = mixture.shape[1]
    components = scratch(3, count)
    sums = scratch(3, count)  # of the gradients by the mixture
    stop = min(first + BLOCK_ROWS, len(xs))
    for start in range(first, stop, LANES):
        _load_components(components, mixture, start)
        at = (start,)
        tail = load(saved, (_TAIL, start))
        density = load(saved, (_DENSITY, start))
        point = load(xs, at), load(zs, at), tail, density
        grad_x = add_gradients(
            point, load(grad_zs, at), load(grad_log_slopes, at), components, sums
        )
        store(grad_xs, at, grad_x)
        if mixture.shape[2] > 1 or start + LANES >= stop:
            _store_gradients(sums, mixture, start, grad_mixture)


@inline
def add_gradients(
    point: tuple[Lanes, ...],
    grad_z: Lanes,
    grad_log_slope: Lanes,
    components: np.ndarray,
    sums: np.ndarray,
) -> Lanes:
    """Add the gradients by the mixture to `sums`, and return that by x.

    `point` is x, with the z, tail mass and density that `gaussianize` gave for it.
    """
    x, z, tail, density = point
    accurate = minimum(tail, density) > UNDERFLOW

    # Back to F and F′, through dz/dF = 1 / φ(z) and log_slope = log F′ + z²/2 + a constant.
    grad_z += grad_log_slope * z
    grad_cdf = where(accurate, grad_z * exp(0.5 * z * z + LOG_ROOT_TWO_PI), 0)
    grad_density = where(accurate, grad_log_slope / density, 0)
    # F's derivatives by the weights are taken from its smaller tail, which keeps its digits.
    grad_tail = where(z < 0, grad_cdf, -grad_cdf)
    softmax_mean = grad_tail * tail + grad_density * density  # what every logit gives up
    grad_density *= LOG_2  # from inverse scales to rates

    grad_x = fill(0)
    for k in range(components.shape[1]):
        weight = _component(components, _WEIGHT, k)
        rate = _component(components, _RATE, k)
        t = (x - _component(components, _CENTRE, k)) * rate
        odds_above = half_power(t)
        below = 1 / (1 + odds_above)
        above = below * odds_above
        bell = weight * below * above
        via_density = grad_density * bell * rate
        grad_t = (grad_cdf * bell + via_density * (above - below)) * LOG_2
        via_tail = grad_tail * where(z < 0, below, above)
        grad_x += grad_t * rate
        logit_sum = load(sums, (_LOGIT, k)) + weight * (via_tail - softmax_mean) + via_density
        store(sums, (_LOGIT, k), logit_sum)
        store(sums, (_LOCATION, k), load(sums, (_LOCATION, k)) - grad_t * rate)
        store(sums, (_LOG_SCALE, k), load(sums, (_LOG_SCALE, k)) - grad_t * t - via_density)
    return grad_x


@serial
def _store_gradients(
    sums: np.ndarray, mixture: np.ndarray, start: int, grad_mixture: np.ndarray
) -> None:
    """Move `sums` to their rows or, if the rows share the mixture, add them up for the block."""
    for which in range(3):
        for k in range(mixture.shape[1]):
            grad = load(sums, (which, k))
            if which == _LOG_SCALE:
                log_scale = _load_parameter(mixture, _LOG_SCALE, k, start)
                grad = where(abs(log_scale) <= LOG_SCALE_LIMIT, grad, 0)
            if mixture.shape[2] > 1:
                store(grad_mixture, (which, k, start), grad)
                store(sums, (which, k), fill(0))
            else:
                grad_mixture[which, k, start // BLOCK_ROWS] = sum_lanes(grad)


# Its inverse


@parallel
def invert(z: np.ndarray, mixture: np.ndarray, x: np.ndarray) -> None:
    """Fill x with F⁻¹(Φ(z)), or with NaN where float32 cannot find it."""
    blocks = count_blocks(z.shape[1], BLOCK_ROWS)
    for job in numba.prange(len(z) * blocks):
        column = job // blocks
        first = job % blocks * BLOCK_ROWS
        _invert_block(z[column], mixture[column], first, x[column])


@serial
def _invert_block(zs: np.ndarray, mixture: np.ndarray, first: int, xs: np.ndarray) -> None:
    components = scratch(3, mixture.shape[1])
    stop = min(first + BLOCK_ROWS, len(zs))
    use_table = mixture.shape[2] == 1 and stop - first > 4 * TABLE_SIZE
    for start in range(first, stop, LANES):
        _load_components(components, mixture, start)
        if use_table and start == first:
            _guess_from_table(zs[first:stop], components, xs[first:stop])
        z = load(zs, (start,))
        guess = load(xs, (start,)) if use_table else fill(np.nan)
        store(xs, (start,), solve(z, components, guess))


@serial
def _guess_from_table(zs: np.ndarray, components: np.ndarray, guesses: np.ndarray) -> None:
    """Tabulate the inverse of a mixture that all rows share, and interpolate it by cubics.

    Such a guess is often close enough at once. Beyond the table it is NaN.
    """
    table = np.empty(TABLE_SIZE, np.float32)
    for j in range(TABLE_SIZE):
        table[j] = (j - TABLE_SIZE / 2) / 8
    for j in range(0, TABLE_SIZE, LANES):
        store(table, (j,), solve(load(table, (j,)), components, fill(np.nan)))
    for i in range(len(zs)):
        position = zs[i] * 8 + TABLE_SIZE / 2
        guesses[i] = np.nan
        if 1 <= position < TABLE_SIZE - 2:
            j = int(position)
            t = position - j
            # The cubic through four neighbours, of which b is at t = 0 and c at t = 1.
            a = table[j - 1]
            b = table[j]
            c = table[j + 1]
            d = table[j + 2]
            curvature = (a - 2 * b + c) * (2 - t) + (b - 2 * c + d) * (1 + t)
            guesses[i] = b + t * (c - b - (1 - t) * curvature * (1 / 6))


@serial
def solve(target: Lanes, components: np.ndarray, guess: Lanes) -> Lanes:
    """The x that maps to z = `target`, by Newton's method safeguarded by bisection, or NaN.

    The search starts from the guess if that lies inside the first bracket, and otherwise from the
    quantile of a normal distribution with the mixture's mean and variance.
    """
    # The root lies among the components' own quantiles, μ + s logit Φ(z), and that logit lies
    # between these two.
    inner_logit = 1.59 * target
    outer_logit = 1.606 * target + 0.5 * target * abs(target)
    low = fill(np.inf)
    high = fill(-np.inf)
    max_inverse_scale = fill(0)
    mean = fill(0)
    mean_square = fill(0)
    for k in range(components.shape[1]):
        weight = _component(components, _WEIGHT, k)
        location = _component(components, _CENTRE, k)
        inverse_scale = _component(components, _RATE, k) * LOG_2
        scale = 1 / inverse_scale
        max_inverse_scale = maximum(inverse_scale, max_inverse_scale)
        low = minimum(location + scale * minimum(inner_logit, outer_logit), low)
        high = maximum(location + scale * maximum(inner_logit, outer_logit), high)
        mean += weight * location
        mean_square += weight * (location * location + 3.29 * scale * scale)  # 3.29 = π²/3
    deviation = sqrt(maximum(mean_square - mean * mean, 0))
    normal_quantile = clamp(mean + target * deviation, low, high)
    x = where((low < guess) & (guess < high), guess, normal_quantile)

    root = fill(np.nan)
    searching = abs(target) < 9.3  # further out, the tail's mass nears UNDERFLOW
    for step in range(60):
        z, log_slope, _, _ = gaussianize(x, components)
        move = (z - target) * exp(-log_slope)
        # After a move this small, Newton's error is under float32's precision.
        last_move = (abs(move) * max_inverse_scale < 1e-3) | (abs(move) < 1e-7 * abs(x))
        on_target = abs(z - target) < 2e-7 * (1 + abs(target))
        solved = last_move | (on_target & (move == move))  # the move is NaN after an underflow
        root = where(searching & solved, where(last_move, x - move, x), root)
        searching = searching & ~solved
        if not any_of(searching):
            break
        low = where(z < target, x, low)
        high = where(z < target, high, x)
        newton = x - move
        newton_allowed = step < 6 or step % 2 == 1  # bisecting now and then breaks any cycle
        x = where((low < newton) & (newton < high) & newton_allowed, newton, (low + high) * 0.5)
    return root
