"""Fits a mixture of logistics to each column, by expectation-maximisation (EM) on a histogram.

A logistic distribution is a scale mixture of normals. At t = |x - μ| / s the expected precision of
that normal is u = tanh(t / 2) / t, in units of 1 / s². So, with r a component's responsibility for
a value, each iteration sets

    w = Σ r        μ = Σ r u x / Σ r u        s² = Σ r u (x - μ)² / Σ r

but for a weak prior. The sums run over the bins of a histogram, so an iteration's cost does not
grow with the rows. The fit runs on the CPU without gradients, and has no reference implementation.
"""

import math

import torch
from torch import Tensor

from . import compiled
from .threads import launch


def fit_mixture(x: Tensor, shares: Tensor, components: int) -> Tensor:
    """Fit a mixture of logistics to each column.

    Args:
        x: standardised values, (columns, rows).
        shares: the rows' weights, which add up to 1, (rows,).
        components: how many each mixture has.

    Returns:
        Logits, locations and log scales, (columns, 3, components).
    """
    mixture = torch.empty(len(x), 3, components, dtype=torch.float64, device="cpu")
    values = x.detach().float().cpu()
    shares = shares.detach().double().cpu()
    launch(
        compiled.mixture_fit.fit_columns, values, shares, normal_start(components).double(), mixture
    )
    return mixture.to(x)


def normal_start(components: int) -> Tensor:
    """A mixture close to the standard normal, whose Gaussianizing map is close to the identity.

    Returns:
        Logits, locations and log scales, (3, components).
    """
    outermost = min(1.1 * math.log(components), 3.2)
    locations = torch.linspace(-outermost, outermost, components)
    scale = 0.55 * components**-0.33
    # The weights follow a normal curve, with the variance that the components' own leaves over.
    variance = max(1 - (scale * math.pi) ** 2 / 3, 0.05)
    logits = -locations.square() / (2 * variance)
    log_scales = torch.full_like(locations, math.log(scale))
    return torch.stack([logits.log_softmax(0), locations, log_scales])
