"""The kernel for `kernels.cells`, which gives the shapes and the reference implementation."""

import numba
import numpy as np

from surflow.kernels.constants import MAX_LOG_SCALE, MIN_LOG_SCALE

from .lanes import LANES, fill, load, maximum, minimum, store, where
from .simd import (
    clamp,
    count_blocks,
    exp,
    log,
    one_minus_exp,
    parallel,
    scratch,
    serial,
)

BLOCK_ROWS = 512  # a thread's job is this many rows of one column

_LOGIT, _LOCATION, _LOG_SCALE = range(3)  # along a column's `mixture`
_LOWER, _UPPER, _WIDTH = range(3)  # along a column's `cells`

# Four vectors of scratch memory for each component. The first pass over the components fills them,
# and the second replaces them by what the gradient needs.
_SAVED_LOGIT, _A, _B, _INVERSE_SCALE = range(4)
_MASS, _WEIGHT, _BY_LOCATION, _BY_LOG_SCALE = range(4)


@parallel
def evaluate(
    mixture: np.ndarray, cells: np.ndarray, log_mass: np.ndarray, derivatives: np.ndarray
) -> None:
    blocks = count_blocks(log_mass.shape[1], BLOCK_ROWS)
    for job in numba.prange(len(log_mass) * blocks):
        column = job // blocks
        first = job % blocks * BLOCK_ROWS
        _evaluate_block(
            mixture[column], cells[column], first, log_mass[column], derivatives[column]
        )


@serial
def _evaluate_block(
    mixture: np.ndarray,
    cells: np.ndarray,
    first: int,
    log_mass: np.ndarray,
    derivatives: np.ndarray,
) -> None:
    """Fill one column's block of rows from `first` on, and its `derivatives` unless it is empty.

    σ(b) = exp(min(b, 0)) / (1 + exp(-|b|)), and likewise σ(-a). So a component's weighted mass is
    exp(logit + min(b, 0) - max(a, 0)) times factors that cannot underflow. As in logsumexp, the
    largest of those exponents is taken out of the sum.
    """
    components = mixture.shape[1]
    per_view = components // cells.shape[1]
    saved = scratch(4, components)
    for start in range(first, min(first + BLOCK_ROWS, len(log_mass)), LANES):
        max_exponent = fill(-np.inf)
        max_logit = fill(-np.inf)
        for k in range(components):
            logit = load(mixture, (_LOGIT, k, start))
            location = load(mixture, (_LOCATION, k, start))
            log_scale = load(mixture, (_LOG_SCALE, k, start))
            inverse_scale = exp(-clamp(log_scale, MIN_LOG_SCALE, MAX_LOG_SCALE))
            a = (load(cells, (_LOWER, k // per_view, start)) - location) * inverse_scale
            b = (load(cells, (_UPPER, k // per_view, start)) - location) * inverse_scale
            max_exponent = maximum(logit + minimum(b, 0) - maximum(a, 0), max_exponent)
            max_logit = maximum(logit, max_logit)
            store(saved, (_SAVED_LOGIT, k), logit)
            store(saved, (_A, k), a)
            store(saved, (_B, k), b)
            store(saved, (_INVERSE_SCALE, k), inverse_scale)

        total_mass = fill(0)
        total_weight = fill(0)
        for k in range(components):
            logit = load(saved, (_SAVED_LOGIT, k))
            a = load(saved, (_A, k))
            b = load(saved, (_B, k))
            inverse_scale = load(saved, (_INVERSE_SCALE, k))
            delta = load(cells, (_WIDTH, k // per_view, start)) * inverse_scale
            tail_a = exp(-abs(a))
            tail_b = exp(-abs(b))
            width_factor = one_minus_exp(delta)
            denominators = 1 / ((1 + tail_a) * (1 + tail_b))
            weight = exp(logit - max_logit)
            exponent = logit + minimum(b, 0) - maximum(a, 0)
            edge_factor = exp(exponent - max_exponent) * denominators  # ∝ exp(logit) σ(b) σ(-a)
            mass = edge_factor * width_factor
            total_mass += mass
            total_weight += weight
            if len(derivatives):
                below = where(a < 0, tail_a, 1) * (1 + tail_b) * denominators  # σ(a)
                above = where(b > 0, tail_b, 1) * (1 + tail_a) * denominators  # σ(-b)
                through_edges = mass * (a * below - b * above)
                by_log_scale = through_edges - edge_factor * delta * (1 - width_factor)
                by_location = mass * inverse_scale * (below - above)
                store(saved, (_MASS, k), mass)
                store(saved, (_WEIGHT, k), weight)
                store(saved, (_BY_LOCATION, k), by_location)
                store(saved, (_BY_LOG_SCALE, k), by_log_scale)

        store(log_mass, (start,), log(total_mass / total_weight) + (max_exponent - max_logit))

        per_mass = 1 / total_mass
        per_weight = 1 / total_weight
        for k in range(derivatives.shape[1]):
            log_scale = load(mixture, (_LOG_SCALE, k, start))
            unclamped = (log_scale >= MIN_LOG_SCALE) & (log_scale <= MAX_LOG_SCALE)
            posterior = load(saved, (_MASS, k)) * per_mass
            prior = load(saved, (_WEIGHT, k)) * per_weight
            store(derivatives, (_LOGIT, k, start), posterior - prior)
            by_location = load(saved, (_BY_LOCATION, k)) * per_mass
            store(derivatives, (_LOCATION, k, start), by_location)
            by_log_scale = load(saved, (_BY_LOG_SCALE, k)) * per_mass
            store(derivatives, (_LOG_SCALE, k, start), where(unclamped, by_log_scale, 0))
