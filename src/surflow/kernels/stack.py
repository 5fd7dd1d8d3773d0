"""A Gaussianization flow or an RBIG stack, as one operation.

Each stage multiplies its input by a matrix, which the first stage lacks, and then standardises and
Gaussianizes each column:

    u = (A [x; context] - centre) / scale
    z = f(clamp(u)) + u - clamp(u)

f is the map of `kernels.mixture`, and the clamp makes its tails linear. The kernels, in
`compiled.stack`, take a block of rows through all the stages. Without gradients they can read f
from a table (`kernels.tabulation`). A row for which float32 underflows is done again by the
reference implementation, one stage at a time.

Shapes:
    x, z: (columns, rows).
    context: (features, rows). A feature of ones gives the stages an intercept.
    matrices: (stages - 1, columns, columns + features).
    mixtures: (stages, columns, 3, components, 1).
    scaling: (stages, columns, 4): the centre, the scale, and the clamp's limits, which may be
        infinite. It gets no gradient.

References:
    Meng et al. (2020), Gaussianization Flows.
    <https://arxiv.org/abs/2003.01941>
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from . import compiled, mixture
from .compiling import launch_in_time
from .constants import (
    LOG2_E,
    LOG_SCALE_LIMIT,
    TILE,
)
from .dispatch import Operation, Tensors, can_fuse


class Stack(NamedTuple):
    """The parameters of all the stages."""

    matrices: Tensor
    mixtures: Tensor
    scaling: Tensor


def encode(x: Tensor, context: Tensor, stack: Stack, table: Tensor | None = None) -> Tensors:
    """z, and each stage's sum of log f′ over the columns, (stages, rows).

    Args:
        x: the rows.
        context: their features.
        stack: the parameters.
        table: `tabulate_maps` of the mixtures, if no gradient is wanted.
    """
    matrices, mixtures, scaling = stack
    z, log_slopes = _OPERATION(x, context, matrices, mixtures, scaling=scaling, table=table)
    if can_fuse(x, context, *stack) and math.isnan(log_slopes.detach().sum()):
        (far,) = log_slopes.isnan().any(0).nonzero(as_tuple=True)
        far_z, far_log_slopes = _reference(x[:, far], context[:, far], matrices, mixtures, scaling)
        z = z.index_copy(1, far, far_z)
        log_slopes = log_slopes.index_copy(1, far, far_log_slopes)
    return z, log_slopes


def decode(z: Tensor, context: Tensor, stack: Stack, table: Tensor) -> Tensor:
    """The x that `encode` takes to z, without gradients. It is NaN where float32 cannot find it.

    Args:
        z: the latents, in float32 on the CPU.
        context: their features.
        stack: the parameters.
        table: `tabulate_inverses` of the mixtures.
    """
    matrices, mixtures, scaling = stack
    square, shifts = matrices.double().split([len(z), len(context)], dim=2)
    inverse = torch.linalg.inv_ex(square).inverse
    inverses = torch.cat([inverse, -inverse @ shifts], dim=2).float()

    limits = scaling[..., 2:].flatten(0, 1)
    has_tail = limits.isfinite()
    z_limits, _ = mixture.encode(limits.where(has_tail, 0), mixtures.flatten(0, 1))
    z_limits = z_limits.where(has_tail, limits).view(len(mixtures), len(z), 2)

    x = z.new_empty(z.shape)
    table = table.view(len(mixtures), len(z), -1)
    launch_in_time(
        compiled.stack.decode,
        z,
        context,
        inverses,
        _components(mixtures),
        scaling,
        table,
        z_limits,
        x,
    )
    return x


def _reference(
    x: Tensor,
    context: Tensor,
    matrices: Tensor,
    mixtures: Tensor,
    scaling: Tensor,
    table: Tensor | None = None,
) -> Tensors:
    log_slopes = []
    for stage, parameters in enumerate(mixtures):
        if stage:
            x = matrices[stage - 1] @ torch.cat([x, context])
        centre, scale, low, high = scaling[stage].split(1, dim=1)
        standardized = (x - centre) / scale
        inside = standardized.clamp(low, high)
        z, log_slope = mixture.encode(inside, parameters)
        x = z + (standardized - inside)
        log_slopes.append((log_slope * (standardized == inside)).sum(0))
    return x, torch.stack(log_slopes)


# Launching the kernels


def _components(mixtures: Tensor) -> Tensor:
    """The weights, locations and rates, as `compiled.mixture` takes them."""
    logits, locations, log_scales = mixtures[..., 0].unbind(2)
    rates = LOG2_E * torch.exp(-log_scales.clamp(-LOG_SCALE_LIMIT, LOG_SCALE_LIMIT))
    return torch.stack([logits.softmax(2), locations, rates], dim=2)


def _forward(
    x: Tensor,
    context: Tensor,
    matrices: Tensor,
    mixtures: Tensor,
    *,
    for_backward: bool,
    scaling: Tensor,
    table: Tensor | None,
) -> Tensors:
    stages = len(mixtures)
    columns, rows = x.shape
    components = _components(mixtures)
    table = x.new_empty(stages, columns, 0) if table is None else table.view(stages, columns, -1)
    z = x.new_empty(x.shape)
    log_slopes = x.new_empty(stages, rows)
    blocks = math.ceil(rows / compiled.stack.BLOCK_ROWS)
    saved = x.new_empty(
        blocks, stages, columns, 4 if for_backward else 0, compiled.stack.BLOCK_ROWS
    )
    launch_in_time(
        compiled.stack.encode,
        x,
        context,
        matrices,
        components,
        scaling,
        table,
        z,
        log_slopes,
        saved,
    )
    return z, log_slopes, components, saved


def _backward(
    inputs: Tensors, outputs: Tensors, grad_results: Tensors, *, scaling: Tensor, table: None
) -> Tensors:
    x, context, matrices, mixtures = inputs
    _, _, components, saved = outputs
    blocks = len(saved)
    width = matrices.shape[2]
    grad_inputs = x.new_empty(width, x.shape[1])
    grad_matrices = x.new_zeros(blocks, *matrices.shape[:2], math.ceil(width / TILE) * TILE)
    grad_mixtures = x.new_empty(blocks, *components.shape)
    known = context, matrices, components, scaling, saved, *grad_results
    launch_in_time(compiled.stack.differentiate, *known, grad_inputs, grad_matrices, grad_mixtures)

    grad_mixtures = grad_mixtures.sum(0)[..., None]
    grad_mixtures[:, :, 2] *= mixtures[:, :, 2].abs() <= LOG_SCALE_LIMIT
    grad_x, grad_context = grad_inputs.split([len(x), len(context)])
    return grad_x, grad_context, grad_matrices.sum(0)[..., :width], grad_mixtures


_OPERATION = Operation(_reference, _forward, _backward, results=2)
