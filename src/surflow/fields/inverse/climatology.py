"""What the training data showed at each place of its grid."""

import math

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from surflow.conditionals.spatial.coasts import extended
from surflow.core.modules import Float64Module

RINGS = 4  # of cells, by which the mean goes on over land and over cells that no map had


class Climatology(Float64Module):
    """Statistics over the training fields. All but the first are (1, levels, height, width).

    Attributes:
        overall_mean: one mean for all places.
        mean: each place's own mean.
        site_features: static features of each place, in the place of levels.
        missing: NaN outside the domain, and 0 elsewhere.
    """

    overall_mean: Tensor
    mean: Tensor
    site_features: Tensor
    missing: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("overall_mean", "mean", "site_features", "missing"):
            self.register_float64(name, 0)

    def fit(self, x: Tensor, held_out: Tensor, domain: Tensor, by_place: bool) -> None:
        """Compute the statistics.

        Args:
            x: the fields, of shape (fields, levels, height, width).
            held_out: 1 at the places to leave out of the means and features.
            domain: (1, levels, height, width), true where the field can have values.
            by_place: whether to compute `mean` and `site_features`.
        """
        training = x.masked_fill(held_out > 0, math.nan)
        self.missing = torch.where(domain, 0, math.nan).double()
        self.overall_mean = training.nanmean()
        if by_place:
            mean = training.nanmean(0, keepdim=True)
            mean = torch.from_numpy(extended(mean.cpu().numpy(), RINGS)).to(mean)
            mean = mean.nan_to_num(training.nanmean().item())
            self.site_features = _site_features(training - mean, mean)
            self.mean = mean


def _site_features(anomalies: Tensor, mean: Tensor) -> Tensor:
    """Each place's two coordinates, its variance, and how rough its anomalies and its mean are."""
    axes = [torch.linspace(-1, 1, side).to(mean) for side in mean.shape[2:]]
    features = [
        *torch.meshgrid(*axes, indexing="ij"),
        _log_mean_square(anomalies),
        _log_mean_square(_high_pass(anomalies)),
        _high_pass(mean).mean((0, 1)),
    ]
    return torch.stack(features)[None]


def _high_pass(x: Tensor) -> Tensor:
    """Each value less the mean of the 3 × 3 cells around it."""
    return x - avg_pool2d(x.nan_to_num(0), 3, stride=1, padding=1, count_include_pad=False)


def _log_mean_square(x: Tensor) -> Tensor:
    squares = x.square().nanmean((0, 1)).nan_to_num(0)
    return (squares + 1e-3 * squares.mean() + 1e-300).log()
