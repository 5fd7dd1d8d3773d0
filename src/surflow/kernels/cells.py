"""The log mass that a mixture of logistics gives to a cell: the discretized logistic likelihood.

A component with location μ and scale s sees the cell's edges at a = (lower - μ) / s and
b = (upper - μ) / s. With σ the logistic function and δ = width / s = b - a, its mass is

    σ(b) - σ(a) = σ(b) σ(-a) (1 - exp(-δ))

The right side takes no difference of close numbers, so narrow cells and far tails keep their
accuracy, provided that the width is passed apart from the edges. A density is the mass of a very
narrow cell divided by its width.

Shapes:
    mixture: (columns, 3, components, rows): logits, locations and log scales.
    cells: (columns, 3, views, rows): lower edges, upper edges and widths, all finite. A view is
        the same cell on another scale, such as a transformed axis. The components are divided
        evenly among the views, in order.

References:
    Salimans et al. (2017), PixelCNN++: Improving the PixelCNN with Discretized Logistic Mixture
    Likelihood and Other Modifications.
    <https://arxiv.org/abs/1701.05517>
"""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from . import compiled
from .compiling import launch_in_time
from .constants import MAX_LOG_SCALE, MIN_LOG_SCALE
from .dispatch import Gradients, Operation, Tensors


def log_cell_mass(mixture: Tensor, cells: Tensor) -> Tensor:
    """The log of each cell's mass under its mixture, of shape (columns, rows)."""
    # The kernel differentiates by the mixture alone, which is all that training on data needs.
    function = _reference if cells.requires_grad else _OPERATION
    return function(mixture, cells)[0]


def _reference(mixture: Tensor, cells: Tensor) -> Tensors:
    views = cells.shape[2]
    # Each of these is (columns, views, components of a view, rows), or broadcasts to it.
    logits, location, log_scale = mixture.unflatten(2, (views, -1)).unbind(1)
    lower, upper, width = cells.unsqueeze(3).unbind(1)
    inverse_scale = torch.exp(-log_scale.clamp(MIN_LOG_SCALE, MAX_LOG_SCALE))
    log_mass = logsigmoid((upper - location) * inverse_scale)
    log_mass = log_mass + logsigmoid((location - lower) * inverse_scale)
    log_mass = log_mass + torch.log(-torch.expm1(-width * inverse_scale))
    return ((logits + log_mass).logsumexp((1, 2)) - logits.logsumexp((1, 2)),)


# Launching the kernel


def _forward(mixture: Tensor, cells: Tensor, *, for_backward: bool) -> Tensors:
    """The log masses and, `for_backward`, the derivative of each by its own mixture."""
    columns = len(mixture)
    log_mass = mixture.new_empty(columns, mixture.shape[-1])
    derivatives = mixture.new_empty(mixture.shape if for_backward else (columns, 0, 0, 0))
    launch_in_time(compiled.cells.evaluate, mixture, cells, log_mass, derivatives)
    return log_mass, derivatives


def _backward(inputs: Tensors, outputs: Tensors, grad_results: Tensors) -> Gradients:
    _, derivatives = outputs
    (grad_log_mass,) = grad_results
    return derivatives * grad_log_mass[:, None, None], None


_OPERATION = Operation(_reference, _forward, _backward)
