"""The kernel for `kernels.mixture_fit`, which describes the method."""

import math

import numba
import numpy as np

from .lanes import LANES, fill, load, minimum, store, where
from .simd import (
    exp,
    log,
    parallel,
    serial,
)

# The bins are evenly spaced in sign(x) log(1 + 2|x|), between -BIN_RANGE and BIN_RANGE.
BINS = 192
BIN_RANGE = 6.0
ITERATIONS = 30
MIN_SCALE = 0.02  # in standard deviations: a component must not close in on a few equal values
PRIOR_STRENGTH = 0.003  # the share of its first weight and scale that each component keeps

_LOGIT, _LOCATION, _LOG_SCALE = range(3)  # along a column's mixture


@parallel
def fit_columns(x: np.ndarray, shares: np.ndarray, normal: np.ndarray, mixture: np.ndarray) -> None:
    for column in numba.prange(len(x)):
        _fit_column(x[column], shares, normal, mixture[column])


@serial
def _fit_column(x: np.ndarray, shares: np.ndarray, normal: np.ndarray, mixture: np.ndarray) -> None:
    """Fill one column's (3, components) `mixture`. `normal` is the result of `normal_start`."""
    mass, mean, variance = _histogram(x, shares)
    weight, location, scale = _first_components(mass, mean, variance, normal)
    first_weight = weight.copy()
    first_scale = scale.copy()

    count = normal.shape[1]
    bins = len(mass)
    density = np.empty((count, bins), np.float32)  # weighted, and up to a factor for each bin
    total_density = np.empty(bins, np.float32)
    precision = np.empty((count, bins), np.float32)
    distance = precision  # the E step replaces each t by its u
    for _ in range(ITERATIONS):
        # The E step.
        for k in range(count):
            for b in range(bins):
                distance[k, b] = max(abs(mean[b] - location[k]) / scale[k], 0.01)
        for b in range(0, bins, LANES):
            nearest = fill(np.inf)  # taken out of the exponents, or all might underflow
            total = fill(0)
            for k in range(count):
                nearest = minimum(load(distance, (k, b)), nearest)
            for k in range(count):
                t = load(distance, (k, b))
                tail = exp(-t)
                own = weight[k] / scale[k] * exp(nearest - t) / ((1 + tail) * (1 + tail))
                total += own
                store(density, (k, b), own)
                store(precision, (k, b), (1 - tail) / ((1 + tail) * t))
            store(total_density, (b,), total)

        # The M step, with moments about the present location.
        for k in range(count):
            sum_r = 0.0
            sum_ru = 0.0
            first_moment = 0.0
            second_moment = 0.0
            for b in range(bins):
                r = mass[b] * (density[k, b] / total_density[b])
                offset = mean[b] - location[k]
                sum_r += r
                sum_ru += r * precision[k, b]
                first_moment += r * precision[k, b] * offset
                second_moment += r * precision[k, b] * (offset * offset + variance[b])
            prior = PRIOR_STRENGTH * (first_weight[k] + 0.02 / count)
            move = first_moment / (sum_ru + prior)
            weight[k] = sum_r + prior
            location[k] += move
            squares = second_moment - move * first_moment + prior * first_scale[k] ** 2
            scale[k] = math.sqrt(max(squares / weight[k], MIN_SCALE**2))

    for k in range(count):
        mixture[_LOGIT, k] = math.log(weight[k])
        mixture[_LOCATION, k] = location[k]
        mixture[_LOG_SCALE, k] = math.log(scale[k])


@serial
def _histogram(x: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mass, mean and variance of each bin that holds any rows."""
    positions = np.empty(len(x), np.float32)
    for i in range(0, len(x), LANES):
        value = load(x, (i,))
        distance = log(1 + 2 * minimum(abs(value), 1e9))
        position = (BIN_RANGE + where(value < 0, -distance, distance)) * (BINS / BIN_RANGE / 2)
        # This sends NaN to bin 0, where `clamp` would let it lead outside the array.
        store(positions, (i,), where(position > 0, minimum(position, BINS - 1), 0))

    moments = np.zeros((BINS, 3))
    for i in range(len(x)):
        index = np.uint32(positions[i])
        moments[index, 0] += shares[i]
        moments[index, 1] += shares[i] * x[i]
        moments[index, 2] += shares[i] * x[i] * x[i]

    mass = np.empty(BINS)
    mean = np.empty(BINS)
    variance = np.empty(BINS)
    used = 0
    for b in range(BINS):
        if moments[b, 0] > 0:
            mass[used] = moments[b, 0]
            mean[used] = moments[b, 1] / moments[b, 0]
            variance[used] = max(moments[b, 2] / moments[b, 0] - mean[used] ** 2, 0)
            used += 1
    return mass[:used], mean[:used], variance[:used]


@serial
def _first_components(
    mass: np.ndarray, mean: np.ndarray, variance: np.ndarray, normal: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Weights, locations and scales: those of `normal`, moved to the same quantiles of the data."""
    count = normal.shape[1]
    bins = len(mass)
    cdf = np.cumsum(mass)
    weight = np.empty(count)
    location = np.empty(count)
    scale = np.empty(count)
    for k in range(count):
        normal_scale = math.exp(normal[_LOG_SCALE, k])
        quantiles = np.empty(3)  # of the data, for the points μ - s, μ and μ + s
        for j in range(3):
            point = normal[_LOCATION, k] + (j - 1) * normal_scale
            level = math.erfc(-point / math.sqrt(2)) / 2
            b = 0
            while b < bins - 1 and cdf[b] < level:
                b += 1
            # Take the bin's values to be uniform, which makes their range √(12 variance).
            from_middle = min((level - cdf[b]) / mass[b] + 0.5, 0.5)
            quantiles[j] = mean[b] + from_middle * math.sqrt(12 * variance[b])
        weight[k] = math.exp(normal[_LOGIT, k])
        location[k] = quantiles[1]
        # The outermost start wide, since a few rows cannot show how heavy a tail is.
        least_scale = normal_scale if k == 0 or k == count - 1 else MIN_SCALE
        scale[k] = max((quantiles[2] - quantiles[0]) / 2, least_scale)
    return weight, location, scale
