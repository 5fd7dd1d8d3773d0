"""The Gaussianizing map of a mixture of logistics, and its inverse.

With weights w = softmax(logits), the logistic function σ, and the normal CDF Φ and density φ:

    F(x) = Σₖ wₖ σ((x - μₖ) / sₖ)
    z = Φ⁻¹(F(x))
    log dz/dx = log F′(x) - log φ(z)

The reference implementation works with logarithms in float64, so it holds however far out x lies.
The kernels, in `compiled.mixture`, sum in float32. They return NaN for the rare values that lie too
far from every component for that, and the reference implementation then does those.

Shapes:
    x, z: (columns, rows).
    mixture: (columns, 3, components, rows): logits, locations and log scales. The last axis has
        length 1 if all rows share them.

References:
    Meng et al. (2020), Gaussianization Flows.
    <https://arxiv.org/abs/2003.01941>
"""

import math
from contextlib import suppress

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from . import compiled
from .compiling import NoTimeToCompile, launch_in_time
from .constants import (
    LOG_SCALE_LIMIT,
)
from .dispatch import Operation, Tensors, can_fuse
from .inverse import with_implicit_gradients


def encode(x: Tensor, mixture: Tensor) -> tuple[Tensor, Tensor]:
    """z = Φ⁻¹(F(x)), and log dz/dx."""
    z, log_slope = _OPERATION(x, mixture)
    if can_fuse(x, mixture) and math.isnan(log_slope.detach().sum()):
        far = log_slope.isnan().nonzero(as_tuple=True)
        far_z, far_log_slope = _reference(*_select(x, mixture, far))
        z = z.index_put(far, far_z[:, 0])
        log_slope = log_slope.index_put(far, far_log_slope[:, 0])
    return z, log_slope


def decode(z: Tensor, mixture: Tensor) -> Tensor:
    """x = F⁻¹(Φ(z)), found by a root search and differentiated implicitly."""
    with torch.no_grad():
        x = _invert(z, mixture)
    return with_implicit_gradients(x, encode, z, mixture)


def _invert(z: Tensor, mixture: Tensor) -> Tensor:
    if can_fuse(z, mixture):
        with suppress(NoTimeToCompile):
            x = z.new_empty(z.shape)
            launch_in_time(compiled.mixture.invert, z, mixture, x)
            if math.isnan(x.sum()):
                far = x.isnan().nonzero(as_tuple=True)
                x[far] = _reference_inverse(*_select(z, mixture, far))[:, 0]
            return x
    return _reference_inverse(z, mixture)


def _select(values: Tensor, mixture: Tensor, index: Tensors) -> tuple[Tensor, Tensor]:
    """The indexed values and their mixtures, each as a column with a single row."""
    columns, rows = index
    selected = values[index][:, None]
    mixture_rows = rows % mixture.shape[-1]  # 0 if all rows share the mixture
    return selected, mixture[columns, :, :, mixture_rows][..., None]


# The reference implementation


def _components(mixture: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The log weights, locations and clamped log scales, in float64."""
    logits, locations, log_scales = mixture.double().unbind(1)
    return logits.log_softmax(1), locations, log_scales.clamp(-LOG_SCALE_LIMIT, LOG_SCALE_LIMIT)


def _reference(x: Tensor, mixture: Tensor) -> Tensors:
    log_weights, locations, log_scales = _components(mixture)
    t = (x.double()[:, None] - locations) * torch.exp(-log_scales)
    log_below = logsigmoid(t)
    log_above = logsigmoid(-t)
    log_cdf = (log_weights + log_below).logsumexp(1)
    log_survival = (log_weights + log_above).logsumexp(1)

    # Only the smaller tail keeps its digits, so work with that, and mirror z if it is the right.
    on_left = log_cdf < log_survival
    log_tail = torch.where(on_left, log_cdf, log_survival)
    left_z = _normal_quantile(log_tail)

    # Far out, F′(x) and φ(z) are both tiny. Their ratios to the tail's mass are not.
    log_density = (log_weights + log_below + log_above - log_scales).logsumexp(1)
    log_slope = log_density - log_tail + _mills_ratio(left_z).log()
    z = torch.where(on_left, left_z, -left_z)
    return z.to(x.dtype), log_slope.to(x.dtype)


def _reference_inverse(z: Tensor, mixture: Tensor) -> Tensor:
    """Solve logit F(x) = logit Φ(z) by Newton's method, safeguarded by bisection."""
    log_weights, locations, log_scales = _components(mixture)
    target = torch.special.log_ndtr(z.double()) - torch.special.log_ndtr(-z.double())

    # The mixture's quantile lies among the components' own.
    quantiles = locations + log_scales.exp() * target[:, None]
    low = quantiles.amin(1)
    high = quantiles.amax(1)
    x = (log_weights.exp() * quantiles).sum(1)
    converged = ~x.isfinite()

    for step in range(200):
        t = (x[:, None] - locations) * torch.exp(-log_scales)
        log_weighted_below = log_weights + logsigmoid(t)
        log_above = logsigmoid(-t)
        log_cdf = log_weighted_below.logsumexp(1)
        log_survival = (log_weights + log_above).logsumexp(1)
        log_density = (log_weighted_below + log_above - log_scales).logsumexp(1)

        error = log_cdf - log_survival - target
        low = torch.where(error < 0, x, low)
        high = torch.where(error < 0, high, x)
        newton = x - error * torch.exp(log_cdf + log_survival - log_density)

        on_target = error.abs() <= 4e-15 * (1 + target.abs())
        bracket_closed = high - low <= 4e-16 * x.abs()
        converged = converged | on_target | bracket_closed | (newton == x)

        newton_allowed = step < 8 or step % 2 == 1  # bisecting now and then breaks any cycle
        use_newton = (newton >= low) & (newton <= high) & newton_allowed
        proposal = torch.where(use_newton, newton, (low + high) / 2)
        x = torch.where(converged, x, proposal)
        if torch._is_all_true(converged):  # unlike `all`, it also looks across the batch of a vmap
            break
    return x.to(z.dtype)


# The normal distribution, far into its tails


def normal_to_logit(z: Tensor) -> tuple[Tensor, Tensor]:
    """logit Φ(z), and the log of its derivative by z."""
    mirror = torch.where(z < 0, 1, -1)  # onto the left tail
    log_ratio = _mills_ratio(mirror * z).log()
    log_tail = log_ratio - (z.square() + math.log(2 * math.pi)) / 2
    log_rest = torch.log1p(-log_tail.exp())
    return mirror * (log_tail - log_rest), -log_ratio - log_rest


def logit_to_normal(logit: Tensor) -> Tensor:
    """Φ⁻¹(σ(logit)), the inverse of `normal_to_logit`."""
    mirror = torch.where(logit < 0, 1, -1)  # onto the left tail
    log_tail = logsigmoid(mirror * logit.double())
    return mirror * _normal_quantile(log_tail).to(logit.dtype)


def _mills_ratio(z: Tensor) -> Tensor:
    """Φ(z) / φ(z)."""
    return torch.special.erfcx(-z / math.sqrt(2)) * math.sqrt(math.pi / 2)


def _normal_quantile(log_p: Tensor) -> Tensor:
    """Φ⁻¹(p) from log p, for any p up to a half, however small."""
    detached = log_p.detach()
    # Where p would underflow, start from the asymptotic expansion.
    asymptotic_square = -2 * detached - torch.log(-4 * math.pi * detached)
    asymptotic = -asymptotic_square.clamp(min=0).sqrt()
    z = torch.where(detached > -600, torch.special.ndtri(detached.exp()), asymptotic)
    for _ in range(2):  # Newton steps on log Φ, which also carry the derivatives
        ratio = _mills_ratio(z)
        log_cdf = ratio.log() - z.square() / 2 - math.log(2 * math.pi) / 2
        z = z - (log_cdf - log_p) * ratio
    return z


# Launching the kernels


def _forward(x: Tensor, mixture: Tensor, *, for_backward: bool) -> Tensors:
    """z, its log-derivative and, `for_backward`, each value's smaller tail mass and density."""
    columns, rows = x.shape
    z = x.new_empty(x.shape)
    log_slope = x.new_empty(x.shape)
    saved = x.new_empty(columns, 2, rows if for_backward else 0)
    launch_in_time(compiled.mixture.evaluate, x, mixture, z, log_slope, saved)
    return z, log_slope, saved


def _backward(inputs: Tensors, outputs: Tensors, grad_results: Tensors) -> Tensors:
    x, mixture = inputs
    z, _, saved = outputs
    rows = x.shape[1]
    # A mixture that all rows share gets a partial sum from each block of rows.
    sums = rows if mixture.shape[-1] > 1 else math.ceil(rows / compiled.mixture.BLOCK_ROWS)
    grad_x = x.new_empty(x.shape)
    grad_mixture = x.new_empty(*mixture.shape[:-1], sums)
    launch_in_time(
        compiled.mixture.differentiate, x, mixture, z, saved, *grad_results, grad_x, grad_mixture
    )
    return grad_x, grad_mixture.sum_to_size(mixture.shape)


_OPERATION = Operation(_reference, _forward, _backward, results=2)
