"""Weighted summaries, in which a row of weight 2 counts as that row twice."""

import torch
from torch import Tensor

from .randomness import uniform_like

EM_STEPS = 60


def shares(weights: Tensor | None, like: Tensor) -> Tensor:
    """Weights for the rows of `like`, in its dtype, that add up to 1."""
    weights = like.new_ones(len(like)) if weights is None else weights.to(like)
    return weights / weights.sum()


def moments(x: Tensor, weights: Tensor | None) -> tuple[Tensor, Tensor]:
    """The mean and standard deviation over the first axis."""
    share = shares(weights, x)
    mean = torch.tensordot(share, x, 1)
    variance = torch.tensordot(share, (x - mean).square(), 1)
    return mean, variance.sqrt()


def quantiles(x: Tensor, weights: Tensor | None, levels: list[float] | Tensor) -> Tensor:
    """The first values along the last axis at which the cumulative weight reaches each level."""
    values, order = x.sort()
    share = shares(weights, x.movedim(-1, 0).double())
    cumulative = share[order].cumsum(-1)
    # The nudge keeps rounding in the sum from deciding between two values.
    wanted = torch.as_tensor(levels, dtype=torch.float64, device=x.device) - 1e-11
    positions = torch.searchsorted(cumulative, wanted.expand(*x.shape[:-1], -1).contiguous())
    return values.gather(-1, positions.clamp(max=x.shape[-1] - 1))


def mixing_weights(likelihoods: Tensor, weights: Tensor, prior: float) -> Tensor:
    """The weights of the best mixture of fixed models (stacking), by expectation maximisation.

    Args:
        likelihoods: of shape (models, rows), and not their logs.
        weights: of the rows.
        prior: the share of the evidence that is taken to favour all models equally.
    """
    models = len(likelihoods)
    mix = likelihoods.new_full((models,), 1 / models)
    share = shares(weights, likelihoods.T)
    for _ in range(EM_STEPS):
        mixture = (mix @ likelihoods).clamp(min=1e-300)
        responsibilities = mix * (likelihoods @ (share / mixture)) + prior / models
        mix = responsibilities / responsibilities.sum()
    return mix


def choose(weights: Tensor) -> Tensor:
    """Categorical draws: indices into the first axis, in proportion to the weights along it."""
    cumulative = weights.cumsum(0)
    threshold = uniform_like(cumulative[-1]) * cumulative[-1]
    return (cumulative[:-1] <= threshold).sum(0)


def take_last(x: Tensor, indices: Tensor) -> Tensor:
    """`x[..., indices]`, which `gather` does several times as fast."""
    return x.gather(-1, indices.expand(*x.shape[:-1], -1))
