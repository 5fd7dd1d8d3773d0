"""The CDF of one column's mixtures, in float64 and without gradients.

A column's distribution is asked for its tails far more often than for its score: by normal scores,
quantiles, rules and envelopes. These are the steps that take the time. Each function holds its
reference implementation, and its kernel follows it.

Shapes:
    weights, locations, scales: (views, components, rows), as in `conditionals.column.mixture`.
"""

import numba
import numpy as np
import torch
from torch import Tensor

from .cells import MAX_LOG_SCALE, MIN_LOG_SCALE
from .dispatch import can_fuse_float64
from .simd import count_blocks, exp_float64, parallel, serial
from .threads import launch

BLOCK_ROWS = 256


# From a network's outputs to a mixture


def mixture_fields(parameters: Tensor, centres: Tensor, spreads: Tensor) -> Tensor:
    """The weights, locations and scales of the average of several networks' mixtures, stacked.

    Args:
        parameters: (networks, 3, views, components, rows) logits, locations and log scales.
        centres: (views, rows or 1) the points from which the locations are measured.
        spreads: (views, rows or 1) the units of the locations and the scales.
    """
    networks, _, views, components, rows = parameters.shape
    if can_fuse_float64(centres, spreads, beside=parameters):
        fields = centres.new_empty(3, views, networks, components, rows)
        frame = centres.expand(views, rows), spreads.expand(views, rows)
        launch(_fill_fields, parameters, *frame, fields)
        return fields.flatten(2, 3)
    logits, locations, log_scales = parameters.movedim(0, 2).double()
    weights = (logits - logits.amax((0, 2), keepdim=True)).exp()
    weights = weights / (networks * weights.sum((0, 2), keepdim=True))
    spreads = spreads[:, None, None]
    locations = locations * spreads + centres[:, None, None]
    scales = log_scales.clamp(MIN_LOG_SCALE, MAX_LOG_SCALE).exp() * spreads
    return torch.stack([weights, locations, scales]).flatten(2, 3)


@parallel
def _fill_fields(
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


# Its tails


def mixture_tails(weights: Tensor, locations: Tensor, scales: Tensor, points: Tensor) -> Tensor:
    """(2, rows): each mixture's mass below and above its point, which is (views, rows)."""
    if can_fuse_float64(weights, locations, scales, points):
        tails = points.new_zeros(2, points.shape[1])
        launch(_add_tails, weights, locations, scales, points, tails)
        return tails
    t = (points[:, None] - locations) / scales
    return torch.stack([(weights * torch.sigmoid(sign * t)).sum((0, 1)) for sign in (1, -1)])


@parallel
def _add_tails(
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


# The mean of a stretch of the order statistics of its components


def mean_between(values: Tensor, weights: Tensor, low: float, high: float) -> Tensor:
    """Each row's mean quantile between two levels, from (components, rows) values and weights."""
    if can_fuse_float64(values, weights):
        means = values.new_empty(values.shape[1])
        launch(_fill_means, values, weights, low, high, means)
        return means
    values, order = values.sort(0)
    ordered = weights.gather(0, order)
    through = ordered.cumsum(0)
    shares = through.clamp(low, high) - (through - ordered).clamp(low, high)
    return (shares * values).sum(0) / (high - low)


@parallel
def _fill_means(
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


# A marginal CDF's pieces


def find_pieces(
    inputs: Tensor, outputs: Tensor, x: Tensor, tail_slope: float | None
) -> tuple[Tensor, Tensor, Tensor]:
    """For the line through (inputs, outputs): the first point and the slope of each x's piece.

    Beyond its ends the line has `tail_slope`, or with None that of its outer pieces.
    """
    if can_fuse_float64(inputs, outputs, x):
        pieces = x.new_empty(3, x.numel())
        slope = np.nan if tail_slope is None else float(tail_slope)
        launch(_fill_pieces, inputs, outputs, x.reshape(-1), slope, pieces)
        start, value, slopes = pieces.view(3, *x.shape)
        return start, value, slopes
    slopes = outputs.diff() / inputs.diff()
    ends = slopes[[0, -1]] if tail_slope is None else slopes.new_full((2,), tail_slope)
    slopes = torch.cat([ends[:1], slopes, ends[1:]])
    piece = torch.searchsorted(inputs, x.detach().contiguous())
    first = (piece - 1).clamp(min=0)
    return inputs[first], outputs[first], slopes[piece]


@parallel
def _fill_pieces(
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
        start = np.intp(starts[i])
        inner = min(start, len(inputs) - 2)
        slope = (outputs[inner + 1] - outputs[inner]) / (inputs[inner + 1] - inputs[inner])
        is_beyond = (start > inner) | (x[i] <= inputs[0])
        pieces[0, first + i] = inputs[start]
        pieces[1, first + i] = outputs[start]
        pieces[2, first + i] = tail_slope if is_beyond and tail_slope == tail_slope else slope
