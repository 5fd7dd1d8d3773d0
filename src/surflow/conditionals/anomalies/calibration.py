"""From any statistic to a p-value, by its rank among the values that held-out rows have.

A new row exceeds the kth largest of n values with probability k / (n + 1), and log p is
interpolated between those values. Beyond the largest, the tail is taken to be exponential, with a
scale that m of the largest values estimate. Averaged over what they leave unknown of that scale, it
is

    p(t) = (1 + (t - largest) / (m scale))^(-m) / (n + 1).
"""

import math

import torch
from torch import Tensor

from surflow.core.modules import Float64Module
from surflow.core.stats import quantiles

KNOTS = 200
MOST_EXCEEDANCES = 20  # the tail is only roughly exponential, however many rows there are
LEAST_RANK = 3  # with a `least_p`, since the largest values of a short record may be its errors
TIE = 1e-4  # float32 networks give equal rows statistics that differ by less


class Calibration(Float64Module):
    """The distribution of a statistic that is larger for stranger rows.

    Args:
        least_scale: the least scale of the tail, in the statistic's units.
        least_p: where the tail starts, if the sample reaches that far. Errors among the held-out
            rows then no longer make all large values alike, but p is only approximate beyond it.

    Examples:
        >>> calibration = Calibration(least_scale=1)
        >>> calibration.fit(torch.arange(99.0).double(), torch.ones(99))
        >>> round(calibration.surprise(torch.tensor([89.0]).double()).neg().exp().item(), 2)
        0.1
    """

    values: Tensor  # (knots,) quantiles of the statistic
    surprises: Tensor  # (knots,) -log p at each
    tail: Tensor  # the scale and m

    def __init__(self, least_scale: float, least_p: float = 0.0) -> None:
        super().__init__()
        self.least_scale = least_scale
        self.least_p = least_p
        self.register_float64("values", [0, 0])
        self.register_float64("surprises", [0, 0])
        self.register_float64("tail", [least_scale, 1])

    def fit(self, statistics: Tensor, weights: Tensor) -> None:
        """Record (rows,) statistics. Unequal weights count as fewer rows, by Kish's formula."""
        weights = weights.double() / weights.max()
        rows = (weights.sum().square() / weights.square().sum()).item()
        values, groups = statistics.unique(return_inverse=True)
        masses = torch.zeros_like(values).index_add(0, groups, weights / weights.sum())
        at_least = masses.flip(0).cumsum(0).flip(0) * rows / (rows + 1)
        surprises = -at_least.clamp(min=1 / (rows + 1)).log()

        # The first knot lies under all the values, where p is 1.
        rank = LEAST_RANK if self.least_p else 1
        furthest = -math.log(max(rank / (rows + rank), self.least_p))
        levels = torch.linspace(0, furthest, KNOTS).to(values)
        kept = torch.searchsorted(surprises, levels).clamp(max=len(values) - 1).unique()
        self.values = torch.cat([values[:1] - self.least_scale, values[kept]])
        self.surprises = torch.cat([levels[:1], surprises[kept]])

        # The very largest values may be errors in the data, so the scale comes from quantiles.
        # One lasting fault has many rows, and the outer quantile stays clear of those too.
        exceedances = min(max(rows / 3, 2), MOST_EXCEEDANCES)
        outer = min(max(3 / rows, self.least_p), 0.1)
        inner = min(10 * outer, 0.5)
        low, high = quantiles(statistics, weights, [1 - inner, 1 - outer]).tolist()
        scale = max((high - low) / math.log(inner / outer), self.least_scale)
        self.tail = statistics.new_tensor([scale, exceedances])

    def surprise(self, statistics: Tensor) -> Tensor:
        """-log p for each of (rows,) statistics. It rises with them, also beyond the sample."""
        statistics = statistics - TIE
        after = torch.searchsorted(self.values, statistics.contiguous())
        after = after.clamp(1, len(self.values) - 1)
        start = self.values[after - 1]
        share = (statistics - start) / (self.values[after] - start).clamp(min=TIE)
        within = self.surprises[after - 1].lerp(self.surprises[after], share.clamp(0, 1))

        scale, exceedances = self.tail
        excess = (statistics - self.values[-1]).clamp(min=0) / scale
        return within + exceedances * (excess / exceedances).log1p()
