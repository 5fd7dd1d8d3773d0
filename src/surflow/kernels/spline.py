"""The monotone rational-quadratic spline on [-bound, bound], which is the identity outside.

A bin has its lower left corner at (left, bottom), a width and a height, and slopes d₀ and d₁ at its
ends. With t = (x - left) / width and the secant s = height / width,

    denominator = s + (d₀ + d₁ - 2s) t (1 - t)
    z = bottom + height (s t² + d₀ t (1 - t)) / denominator
    dz/dx = s² (d₁ t² + 2s t (1 - t) + d₀ (1 - t)²) / denominator²

This file holds the reference implementation, and launches the kernels of `compiled.spline`.

Shapes:
    x, z: (columns, rows).
    knots: (columns, 3 bins - 1, rows or 1), free of constraints: the bins' widths and then their
        heights, each before a softmax, and then the inner knots' log slopes before a soft limit.
        The two outer knots have slope 1. Zeros give the identity.

References:
    Durkan et al. (2019), Neural Spline Flows.
    <https://arxiv.org/abs/1906.04032>
"""

from contextlib import suppress
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad

from . import compiled
from .compiling import NoTimeToCompile, launch_in_time
from .constants import (
    ALONG_X,
    ALONG_Z,
    EVEN_SHARE,
    MAX_LOG_SLOPE,
)
from .dispatch import Operation, Tensors, can_fuse
from .inverse import with_implicit_gradients


def encode(x: Tensor, knots: Tensor, bound: float) -> tuple[Tensor, Tensor]:
    """The spline's value z, and log dz/dx."""
    z, log_slope = _OPERATION(x, knots.expand(-1, -1, x.shape[1]), bound=bound)
    return z, log_slope


def decode(z: Tensor, knots: Tensor, bound: float) -> Tensor:
    """The x at which the spline has the value z, in closed form and differentiated implicitly."""
    with torch.no_grad():
        x = _invert(z, knots.expand(-1, -1, z.shape[1]), bound)
    return with_implicit_gradients(x, partial(encode, bound=bound), z, knots)


def _invert(z: Tensor, knots: Tensor, bound: float) -> Tensor:
    if can_fuse(z, knots):
        with suppress(NoTimeToCompile):
            x = z.new_empty(z.shape)
            launch_in_time(compiled.spline.invert, z, knots, bound, x)
            return x
    return _reference_inverse(z, knots, bound)


# The reference implementation


def _find_bin(value: Tensor, knots: Tensor, bound: float, axis: int) -> Tensors:
    """The left, bottom, width, height, d₀ and d₁ of the bin that holds each value of x or z."""
    bins = (knots.shape[1] + 1) // 3
    # These three are (columns, 2, bins, rows): along x, and along z.
    shares = knots[:, : 2 * bins].unflatten(1, (2, bins)).softmax(2)
    sizes = 2 * bound * (shares * (1 - EVEN_SHARE) + EVEN_SHARE / bins)
    starts = sizes.cumsum(2) - sizes - bound

    raw_slopes = knots[:, 2 * bins :]
    inner_log_slopes = raw_slopes / (1 + raw_slopes.abs() / MAX_LOG_SLOPE)
    slopes = pad(inner_log_slopes, (0, 0, 1, 1)).exp()

    index = (value[:, None] >= starts[:, axis, 1:]).sum(1, keepdim=True)
    tables = *starts.unbind(1), *sizes.unbind(1), slopes, slopes[:, 1:]
    return tuple(table.gather(1, index)[:, 0] for table in tables)


def _reference(x: Tensor, knots: Tensor, *, bound: float) -> Tensors:
    inside = x.abs() < bound
    # Outside, the spline's value is not used, but it must be finite for the gradient to be.
    safe_x = x.where(inside, 0)
    left, bottom, width, height, d0, d1 = _find_bin(safe_x, knots, bound, ALONG_X)
    t = (safe_x - left) / width
    secant = height / width
    t = t + (t.clamp(0, 1) - t).detach()  # mends rounding, and keeps the gradient
    cross = t * (1 - t)
    denominator = secant + (d0 + d1 - 2 * secant) * cross
    z = bottom + height * (secant * t * t + d0 * cross) / denominator
    slope_factor = (secant / denominator).square()
    slope = slope_factor * (d1 * t * t + 2 * secant * cross + d0 * (1 - t).square())
    return z.where(inside, x), slope.log() * inside


def _reference_inverse(z: Tensor, knots: Tensor, bound: float) -> Tensor:
    """Solve the spline's equation for the odds r = t / (1 - t).

    With u = (z - bottom) / height, it is s (1 - u) r² + (d₀ (1 - u) - d₁ u) r - s u = 0, whose
    discriminant is a sum of positive terms. Of the two formulas for its root, the one is taken in
    which nothing cancels.
    """
    left, bottom, width, height, d0, d1 = _find_bin(z, knots, bound, ALONG_Z)
    u = ((z - bottom) / height).clamp(0, 1)
    secant = height / width
    linear = d0 * (1 - u) - d1 * u
    discriminant = linear.square() + 4 * secant.square() * u * (1 - u)
    q = discriminant.sqrt() + linear.abs()
    t_if_positive = 2 * secant * u / (2 * secant * u + q)
    t_if_negative = q / (q + 2 * secant * (1 - u))
    t = torch.where(linear > 0, t_if_positive, t_if_negative)
    return (left + width * t).where(z.abs() < bound, z)


# Launching the kernels


def _forward(x: Tensor, knots: Tensor, *, bound: float, for_backward: bool) -> Tensors:
    z = x.new_empty(x.shape)
    log_slope = x.new_empty(x.shape)
    launch_in_time(compiled.spline.evaluate, x, knots, bound, z, log_slope)
    return z, log_slope


def _backward(inputs: Tensors, outputs: Tensors, grad_results: Tensors, *, bound: float) -> Tensors:
    x, knots = inputs
    grad_x = x.new_empty(x.shape)
    grad_knots = x.new_empty(knots.shape)
    launch_in_time(
        compiled.spline.differentiate, x, knots, bound, *grad_results, grad_x, grad_knots
    )
    return grad_x, grad_knots


_OPERATION = Operation(_reference, _forward, _backward, results=2)
