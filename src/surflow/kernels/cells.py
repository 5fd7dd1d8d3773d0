"""The log mass that a mixture of logistics gives to a cell.

With A and B the cell's standardised edges and δ = B - A, a component's mass is σ(B) σ(-A) (1 - exp(-δ)).
Nothing is subtracted, so narrow cells and far tails keep their accuracy, provided that the width is passed
apart from the edges. A density is the mass of a very narrow cell over its width.

`mixture` is (columns, 3, components, rows): logits, locations and log scales.
`cells` is (columns, 3, views, rows): lower edges, upper edges and widths, all finite. The components are
divided evenly among the views, each of which sees the cell on its own scale.
"""

import numba
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from .dispatch import Operation, Tensors, launch
from .simd import BLOCK, ONE, ZERO, exp, f32, larger, log, one_minus_exp, parallel, serial, smaller

MIN_LOG_SCALE, MAX_LOG_SCALE = -9.0, 5.0


def log_cell_mass(mixture: Tensor, cells: Tensor) -> Tensor:
    """The log masses, (columns, rows)."""
    # The kernel differentiates by the mixture alone, which is all that training on data needs.
    return (_twin if cells.requires_grad else _OPERATION)(mixture, cells)[0]


def _twin(mixture: Tensor, cells: Tensor) -> Tensors:
    logits, location, log_scale = mixture.unflatten(2, (cells.shape[2], -1)).unbind(1)
    lower, upper, width = cells.unsqueeze(3).unbind(1)
    rate = torch.exp(-log_scale.clamp(MIN_LOG_SCALE, MAX_LOG_SCALE))
    log_mass = (
        logsigmoid((upper - location) * rate)
        + logsigmoid((location - lower) * rate)
        + torch.log(-torch.expm1(-width * rate))
    )
    return ((logits + log_mass).logsumexp((1, 2)) - logits.logsumexp((1, 2)),)


@serial
def _block(mixture: np.ndarray, cells: np.ndarray, start: int, result: np.ndarray, gradient: np.ndarray) -> None:
    """One column's block of rows, and the gradient of each row's result if there is room for it."""
    components, stop = mixture.shape[1], min(start + BLOCK, mixture.shape[2])
    n, share = stop - start, components // cells.shape[1]
    rates = np.empty((components, n), f32)
    exponents = np.empty((components, n), f32)
    peak, top_logit = np.full(n, -np.inf, f32), np.full(n, -np.inf, f32)
    # The exponential part of each mass is kept as an exponent, so that the largest can be factored out.
    for k in range(components):
        logit, location, log_scale = mixture[0, k, start:], mixture[1, k, start:], mixture[2, k, start:]
        lower, upper = cells[0, k // share, start:], cells[1, k // share, start:]
        for i in range(n):
            rate = exp(-smaller(larger(log_scale[i], f32(MIN_LOG_SCALE)), f32(MAX_LOG_SCALE)))
            outside = smaller(upper[i] - location[i], ZERO) + smaller(location[i] - lower[i], ZERO)
            exponent = logit[i] + outside * rate
            rates[k, i], exponents[k, i] = rate, exponent
            peak[i], top_logit[i] = larger(exponent, peak[i]), larger(logit[i], top_logit[i])

    total, normaliser = np.zeros(n, f32), np.zeros(n, f32)
    parts = np.empty((4, components, n), f32)
    for k in range(components):
        logit, location = mixture[0, k, start:], mixture[1, k, start:]
        lower, upper = cells[0, k // share, start:], cells[1, k // share, start:]
        span = cells[2, k // share, start:]
        for i in range(n):
            rate = rates[k, i]
            a, b, delta = (lower[i] - location[i]) * rate, (upper[i] - location[i]) * rate, span[i] * rate
            tail_a, tail_b, inside = exp(-abs(a)), exp(-abs(b)), one_minus_exp(delta)
            shared = ONE / ((ONE + tail_a) * (ONE + tail_b))
            scale, weight = exp(exponents[k, i] - peak[i]) * shared, exp(logit[i] - top_logit[i])
            mass = scale * inside
            total[i] += mass
            normaliser[i] += weight
            below = (tail_a if a < ZERO else ONE) * (ONE + tail_b) * shared  # σ(A)
            above = (tail_b if b > ZERO else ONE) * (ONE + tail_a) * shared  # σ(-B)
            parts[0, k, i], parts[1, k, i] = mass, weight
            parts[2, k, i] = mass * rate * (below - above)
            parts[3, k, i] = mass * (a * below - b * above) - scale * delta * (ONE - inside)

    row = result[start:]
    for i in range(n):
        row[i] = log(total[i] / normaliser[i]) + (peak[i] - top_logit[i])
        total[i], normaliser[i] = ONE / total[i], ONE / normaliser[i]
    for k in range(gradient.shape[1]):
        to_logit, to_location = gradient[0, k, start:], gradient[1, k, start:]
        to_scale, log_scale = gradient[2, k, start:], mixture[2, k, start:]
        for i in range(n):
            free = (log_scale[i] >= f32(MIN_LOG_SCALE)) & (log_scale[i] <= f32(MAX_LOG_SCALE))
            to_logit[i] = parts[0, k, i] * total[i] - parts[1, k, i] * normaliser[i]
            to_location[i] = parts[2, k, i] * total[i]
            to_scale[i] = parts[3, k, i] * total[i] if free else ZERO


@parallel
def _kernel(mixture: np.ndarray, cells: np.ndarray, result: np.ndarray, gradient: np.ndarray) -> None:
    blocks = -(-result.shape[1] // BLOCK)
    for job in numba.prange(result.shape[0] * blocks):
        d, start = job // blocks, job % blocks * BLOCK
        _block(mixture[d], cells[d], start, result[d], gradient[d])


def _value(mixture: Tensor, cells: Tensor, *, keep: bool) -> Tensors:
    result = mixture.new_empty(len(mixture), mixture.shape[-1])
    gradient = mixture.new_empty(mixture.shape if keep else (len(mixture), 0, 0, 0))
    launch(_kernel, mixture, cells, result, gradient)
    return result, gradient


def _gradient(inputs: Tensors, outputs: Tensors, upstream: Tensors) -> tuple[Tensor | None, ...]:
    return outputs[1] * upstream[0][:, None, None], None


_OPERATION = Operation(_twin, _value, _gradient)
