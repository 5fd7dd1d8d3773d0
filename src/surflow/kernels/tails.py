"""The CDF of one column's mixtures, in float64 and without gradients.

A column's distribution is asked for its tails far more often than for its score: by normal scores,
quantiles, rules and envelopes. These are the steps that take the time. Each function launches
its kernel or else goes on to its reference implementation.

Shapes:
    weights, locations, scales: (views, components, rows), as in `conditionals.column.mixture`.
"""

import math
from contextlib import suppress

import torch
from torch import Tensor

from . import compiled
from .compiling import NoTimeToCompile, launch_in_time
from .constants import (
    MAX_LOG_SCALE,
    MIN_LOG_SCALE,
)
from .dispatch import can_fuse_float64


def mixture_fields(parameters: Tensor, centres: Tensor, spreads: Tensor) -> Tensor:
    """The weights, locations and scales of the average of several networks' mixtures, stacked.

    Args:
        parameters: (networks, 3, views, components, rows) logits, locations and log scales.
        centres: (views, rows or 1) the points from which the locations are measured.
        spreads: (views, rows or 1) the units of the locations and the scales.
    """
    networks, _, views, components, rows = parameters.shape
    if can_fuse_float64(centres, spreads, beside=parameters):
        with suppress(NoTimeToCompile):
            fields = centres.new_empty(3, views, networks, components, rows)
            frame = centres.expand(views, rows), spreads.expand(views, rows)
            launch_in_time(compiled.tails.fill_fields, parameters, *frame, fields)
            return fields.flatten(2, 3)
    logits, locations, log_scales = parameters.movedim(0, 2).double()
    weights = (logits - logits.amax((0, 2), keepdim=True)).exp()
    weights = weights / (networks * weights.sum((0, 2), keepdim=True))
    spreads = spreads[:, None, None]
    locations = locations * spreads + centres[:, None, None]
    scales = log_scales.clamp(MIN_LOG_SCALE, MAX_LOG_SCALE).exp() * spreads
    return torch.stack([weights, locations, scales]).flatten(2, 3)


def mixture_tails(weights: Tensor, locations: Tensor, scales: Tensor, points: Tensor) -> Tensor:
    """(2, rows): each mixture's mass below and above its point, which is (views, rows)."""
    if can_fuse_float64(weights, locations, scales, points):
        with suppress(NoTimeToCompile):
            # A kernel checks no index, so the shapes are made equal here.
            *mixture, spread_points = torch.broadcast_tensors(
                weights, locations, scales, points[:, None]
            )
            tails = points.new_zeros(2, spread_points.shape[2])
            launch_in_time(compiled.tails.add_tails, *mixture, spread_points[:, 0], tails)
            return tails
    t = (points[:, None] - locations) / scales
    return torch.stack([(weights * torch.sigmoid(sign * t)).sum((0, 1)) for sign in (1, -1)])


def mean_between(values: Tensor, weights: Tensor, low: float, high: float) -> Tensor:
    """Each row's mean quantile between two levels, from (components, rows) values and weights."""
    if can_fuse_float64(values, weights):
        with suppress(NoTimeToCompile):
            means = values.new_empty(values.shape[1])
            launch_in_time(
                compiled.tails.fill_means, values, weights.expand_as(values), low, high, means
            )
            return means
    values, order = values.sort(0)
    ordered = weights.gather(0, order)
    through = ordered.cumsum(0)
    shares = through.clamp(low, high) - (through - ordered).clamp(low, high)
    return (shares * values).sum(0) / (high - low)


def find_pieces(
    inputs: Tensor, outputs: Tensor, x: Tensor, tail_slope: float | None
) -> tuple[Tensor, Tensor, Tensor]:
    """For the line through (inputs, outputs): the first point and the slope of each x's piece.

    Beyond its ends the line has `tail_slope`, or with None that of its outer pieces.
    """
    if can_fuse_float64(inputs, outputs, x):
        with suppress(NoTimeToCompile):
            pieces = x.new_empty(3, x.numel())
            slope = math.nan if tail_slope is None else float(tail_slope)
            launch_in_time(
                compiled.tails.fill_pieces, inputs, outputs, x.reshape(-1), slope, pieces
            )
            start, value, slopes = pieces.view(3, *x.shape)
            return start, value, slopes
    slopes = outputs.diff() / inputs.diff()
    ends = slopes[[0, -1]] if tail_slope is None else slopes.new_full((2,), tail_slope)
    slopes = torch.cat([ends[:1], slopes, ends[1:]])
    piece = torch.searchsorted(inputs, x.detach().contiguous())
    first = (piece - 1).clamp(min=0)
    return inputs[first], outputs[first], slopes[piece]
