"""The kernels for `kernels.tails`, which gives the shapes and the reference implementations.

Each innermost loop runs over a block of rows, and is simple enough for the compiler to vectorise.
"""

import numba
import numpy as np

from surflow.kernels.constants import MAX_LOG_SCALE, MIN_LOG_SCALE

from .simd import count_blocks, exp_float64, parallel, serial

BLOCK_ROWS = 256


@parallel
def fill_fields(
    parameters: np.ndarray, centres: np.ndarray, spreads: np.ndarray, fields: np.ndarray
) -> None:
    for block in numba.prange(count_blocks(centres.shape[1], BLOCK_ROWS)):
        _fill_block(parameters, centres, spreads, block * BLOCK_ROWS, fields)


@serial
def _fill_block(
    parameters: np.ndarray, centres: np.ndarray, spreads: np.ndarray, first: int, fields: np.ndarray
) -> None:
    networks, _, views, components, _ = parameters.shape
    rows = slice(first, first + BLOCK_ROWS)
    count = len(centres[0, rows])
    largest = np.empty(count)
    total = np.empty(count)
    for network in range(networks):
        for i in range(count):
            largest[i] = -np.inf
            total[i] = 0
        for view in range(views):
            for k in range(components):
                logits = parameters[network, 0, view, k, rows]
                for i in range(count):
                    largest[i] = logits[i] if logits[i] > largest[i] else largest[i]
        for view in range(views):
            centre = centres[view, rows]
            spread = spreads[view, rows]
            for k in range(components):
                logits = parameters[network, 0, view, k, rows]
                weights = fields[0, view, network, k, rows]
                for i in range(count):
                    weights[i] = exp_float64(logits[i] - largest[i])
                    total[i] += weights[i]
                offsets = parameters[network, 1, view, k, rows]
                locations = fields[1, view, network, k, rows]
                for i in range(count):
                    locations[i] = offsets[i] * spread[i] + centre[i]
                log_scales = parameters[network, 2, view, k, rows]
                scales = fields[2, view, network, k, rows]
                for i in range(count):
                    log_scale = MIN_LOG_SCALE if log_scales[i] < MIN_LOG_SCALE else log_scales[i]
                    log_scale = MAX_LOG_SCALE if log_scale > MAX_LOG_SCALE else log_scale
                    scales[i] = exp_float64(log_scale) * spread[i]
        for i in range(count):
            total[i] = 1 / (networks * total[i])
        for view in range(views):
            for k in range(components):
                weights = fields[0, view, network, k, rows]
                for i in range(count):
                    weights[i] *= total[i]


@parallel
def add_tails(
    weights: np.ndarray,
    locations: np.ndarray,
    scales: np.ndarray,
    points: np.ndarray,
    tails: np.ndarray,
) -> None:
    for block in numba.prange(count_blocks(points.shape[1], BLOCK_ROWS)):
        _add_block_tails((weights, locations, scales), points, block * BLOCK_ROWS, tails)


@serial
def _add_block_tails(
    mixture: tuple[np.ndarray, ...], points: np.ndarray, first: int, tails: np.ndarray
) -> None:
    rows = slice(first, first + BLOCK_ROWS)
    below = tails[0, rows]
    above = tails[1, rows]
    for view in range(len(points)):
        point = points[view, rows]
        for k in range(mixture[0].shape[1]):
            weights = mixture[0][view, k, rows]
            locations = mixture[1][view, k, rows]
            scales = mixture[2][view, k, rows]
            for i in range(len(point)):
                t = (point[i] - locations[i]) / scales[i]
                odds = exp_float64(-abs(t))
                larger = weights[i] / (1 + odds)
                smaller = larger * odds
                below[i] += larger if t > 0 else smaller
                above[i] += smaller if t > 0 else larger


@parallel
def fill_means(
    values: np.ndarray, weights: np.ndarray, low: float, high: float, means: np.ndarray
) -> None:
    for block in numba.prange(count_blocks(len(means), BLOCK_ROWS)):
        _fill_block_means(values, weights, low, high, block * BLOCK_ROWS, means)


@serial
def _fill_block_means(
    values: np.ndarray, weights: np.ndarray, low: float, high: float, first: int, means: np.ndarray
) -> None:
    """Comparing every pair of components, for many rows at once, is quicker than sorting."""
    rows = slice(first, first + BLOCK_ROWS)
    mean = means[rows]
    before = np.empty(len(mean))  # the weight of the components that sort before this one
    for i in range(len(mean)):
        mean[i] = 0
    for k in range(len(values)):
        own = values[k, rows]
        for i in range(len(mean)):
            before[i] = 0
        for other in range(len(values)):
            others = values[other, rows]
            weight = weights[other, rows]
            wins_ties = other < k
            for i in range(len(mean)):
                is_before = (others[i] < own[i]) | (wins_ties & (others[i] == own[i]))
                before[i] += weight[i] * is_before
        weight = weights[k, rows]
        for i in range(len(mean)):
            start = min(max(before[i], low), high)
            end = min(max(before[i] + weight[i], low), high)
            mean[i] += (end - start) * own[i] / (high - low)


@parallel
def fill_pieces(
    inputs: np.ndarray, outputs: np.ndarray, x: np.ndarray, tail_slope: float, pieces: np.ndarray
) -> None:
    for block in numba.prange(count_blocks(len(x), BLOCK_ROWS)):
        _fill_block_pieces(inputs, outputs, x, tail_slope, block * BLOCK_ROWS, pieces)


@serial
def _fill_block_pieces(
    inputs: np.ndarray,
    outputs: np.ndarray,
    x: np.ndarray,
    tail_slope: float,
    first: int,
    pieces: np.ndarray,
) -> None:
    x = x[first : first + BLOCK_ROWS]
    # All the rows bisect in step and without branches, so that their searches overlap.
    starts = np.zeros(len(x), np.uint64)
    length = len(inputs)
    while length > 1:
        half = np.uint64(length // 2)
        for i in range(len(x)):
            starts[i] += half * np.uint64(inputs[starts[i] + half] < x[i])
        length -= length // 2
    for i in range(len(x)):
        start = int(np.intp(starts[i]))
        inner = min(start, len(inputs) - 2)
        slope = (outputs[inner + 1] - outputs[inner]) / (inputs[inner + 1] - inputs[inner])
        is_beyond = (start > inner) | (x[i] <= inputs[0])
        pieces[0, first + i] = inputs[start]
        pieces[1, first + i] = outputs[start]
        pieces[2, first + i] = tail_slope if is_beyond and tail_slope == tail_slope else slope
