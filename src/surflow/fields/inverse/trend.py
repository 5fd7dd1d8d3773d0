"""What the conditioning field alone says of each cell's number: a linear prediction and its spread.

Neither depends on any draw, so no error can feed on itself. On the training grid each place adds a
regression of its own, which learns how its coast or its mountain answers to the weather around it.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from surflow.conditionals.spatial.coasts import extended, local_mean
from surflow.core.modules import Float64Module

RIDGES = (0.003, 0.03, 0.3, 3.0, 1e9)  # of a place's slopes, in shares of its inputs' variance
FLOORS = (0.03, 0.1, 0.3, 1.0, 3.0, 30.0)  # of the spread, in shares of the typical roughness
GAIN = 0.97  # places get their own regressions if they leave less than this share of the error
PLACES_AT_ONCE = 2**20  # times the maps


class Stencils:
    """The square of conditions around each cell, continued onto land and past the edges.

    Args:
        field: (maps, height, width).
        reach: the cells on each side.
    """

    def __init__(self, field: Tensor, reach: int) -> None:
        self.shape = field.shape
        self.reach = reach
        padded = pad(field, [reach] * 4, value=torch.nan)
        self.is_known = padded.isfinite().flatten()
        self.values = torch.from_numpy(extended(padded.cpu().numpy(), reach)).to(field).flatten()
        steps = torch.arange(-reach, reach + 1, device=field.device)
        down, across = torch.cartesian_prod(steps, steps).T
        nearest_first = (down**2 + across**2).argsort(stable=True)
        self.offsets = (down * padded.shape[2] + across)[nearest_first]

    def at(self, cells: Tensor) -> tuple[Tensor, Tensor]:
        """For positions in the flattened field: the stencils, and which neighbours are known.

        A stencil is the cell's own condition, and then how each neighbour differs, nearest first.
        """
        _, height, width = self.shape
        margin = 2 * self.reach
        rows = cells // width + cells // (height * width) * margin + self.reach
        positions = (rows * (width + margin) + cells % width + self.reach)[:, None] + self.offsets
        stencils = self.values[positions]
        stencils[:, 1:] -= stencils[:, :1].clone()
        return stencils, self.is_known[positions[:, 1:]]


class Trend(Float64Module):
    """The prediction and the spread of each cell's number.

    Attributes:
        slopes: an intercept, and one for each neighbour's difference.
        spread: the factor for the local roughness, and the least roughness.
        places: (levels × height × width, 11) each one's spread, intercept, and slopes on its own
            condition and its eight neighbours. It is empty if places have none.
    """

    slopes: Tensor
    spread: Tensor
    places: Tensor

    def __init__(self, reach: int) -> None:
        super().__init__()
        self.register_float64("slopes", torch.zeros((2 * reach + 1) ** 2))
        self.register_float64("spread", [1, 1])
        self.register_buffer("places", torch.empty(0, 11, dtype=torch.float32))

    def forward(self, stencils: Tensor, cells: Tensor) -> tuple[Tensor, Tensor]:
        """Those of some cells, from their stencils."""
        prediction = self._shared(stencils)
        if not len(self.places):
            return prediction, self.spread[0] * _roughness(stencils).hypot(self.spread[1])
        own = self.places[cells % len(self.places)].double()
        return prediction + own[:, 1] + (own[:, 2:] * stencils[:, :9]).sum(1), own[:, 0]

    def _shared(self, stencils: Tensor) -> Tensor:
        return self.slopes[0] + stencils[:, 1:] @ self.slopes[1:]

    def fit(self, stencils: Tensor, numbers: Tensor, places: Tensor | None = None) -> None:
        """Fit what all places share. With each cell's place, only changes in time count."""
        if places is not None:
            stencils = _less_place_means(stencils, places)
            numbers = _less_place_means(numbers[:, None], places)[:, 0]
        roughness = _roughness(stencils)
        typical = roughness.mean() if roughness.any() else numbers.std().nan_to_num(0) + 1e-30
        weights = 1 / roughness.hypot(typical)  # else the stormiest cells would decide alone
        design = pad(stencils[:, 1:] / typical, [1, 0], value=1) * weights[:, None] * typical
        gram = design.T @ design
        ridge = 1e-6 * gram.diagonal() + 0.1
        slopes = torch.linalg.solve(gram + ridge.diag(), design.T @ (numbers * weights * typical))
        self.slopes = torch.cat([slopes[:1], slopes[1:] / typical])

        # The Laplace likelihood of the errors chooses the floor.
        errors = (numbers - self._shared(stencils)).abs()
        floors = typical * typical.new_tensor(FLOORS)
        spreads = roughness.hypot(floors[:, None])
        factors = (errors / spreads).mean(1).clamp(min=1e-4)
        best = (factors.log() + spreads.log().mean(1)).argmin()
        self.spread = torch.stack([1.25 * factors[best], floors[best]])

    def fit_places(
        self, stencils: Stencils, numbers: Tensor, training: Tensor, levels: int, rival: Tensor
    ) -> Tensor | None:
        """Give each place its own ridge regression, if that beats a `rival` mean absolute error.

        Args:
            numbers: (maps, height, width), with NaN where there is none.
            training: of the same shape, the cells to fit to.
            levels: those of a field, each of which is a map with its own places.

        Returns:
            The prediction for every training cell from the other maps, or None if it lost.
        """
        count = levels * numbers[0].numel()
        every = torch.arange(numbers.numel(), device=numbers.device).view(-1, count).T
        used = (training & numbers.isfinite()).flatten()

        def regress(cells: Tensor, ridge: float) -> tuple[Tensor, Tensor]:
            own = stencils.at(cells.flatten())[0].nan_to_num(0)
            errors = numbers.flatten()[cells].nan_to_num(0) - self._shared(own).view(cells.shape)
            return _ridge(own[:, :9].unflatten(0, cells.shape), errors, used[cells], ridge)

        step = max(1, PLACES_AT_ONCE // 8 // every.shape[1])
        some = every[:: 1 + count // step]
        losses = torch.stack([regress(some, ridge)[1][used[some]].abs().mean() for ridge in RIDGES])
        if not losses.min() < GAIN * rival:
            return None
        parts = [regress(cells, RIDGES[int(losses.argmin())]) for cells in every.split(step)]
        coefficients, errors = (torch.cat(part) for part in zip(*parts, strict=True))

        # Each place's spread is drawn towards its neighbours', by as much as ten maps' worth.
        maps = used[every].sum(1)
        totals = errors.abs().sum(1)
        means = (totals / maps).view(levels, *numbers.shape[1:]).cpu().numpy()
        around = np.nan_to_num(local_mean(means), nan=float(rival))
        spreads = (totals + 10 * torch.from_numpy(around).to(totals).flatten()) / (maps + 10)
        spreads = 1.25 * spreads + 0.02 * losses.min() + 1e-30
        self.places = torch.cat([spreads[:, None], coefficients], 1).float()
        return (numbers - errors.T.reshape(numbers.shape)).where(training, torch.nan)


def _roughness(stencils: Tensor) -> Tensor:
    return stencils[:, 1:9].square().mean(1).sqrt()


def _less_place_means(values: Tensor, places: Tensor) -> Tensor:
    totals = values.new_zeros(int(places.max()) + 1, values.shape[1]).index_add(0, places, values)
    return values - totals[places] / places.bincount()[places, None]


def _ridge(x: Tensor, y: Tensor, used: Tensor, ridge: float) -> tuple[Tensor, Tensor]:
    """For each place: the intercept and slopes, and each map's leave-one-out error.

    x is (places, maps, inputs), and y and `used` are (places, maps).
    """
    weights = used.to(y)
    counts = weights.sum(1, keepdim=True).clamp(min=1)
    centre = (weights[..., None] * x).sum(1, keepdim=True) / counts[..., None]
    level = (weights * y).sum(1, keepdim=True) / counts
    x = (x - centre) * weights[..., None]
    y = (y - level) * weights
    gram = x.mT @ x
    variances = gram.diagonal(0, 1, 2)
    penalty = ridge * variances + 1e-6 * variances.mean() + 1e-200
    gains = torch.linalg.solve(gram + penalty.diag_embed(), x.mT)
    slopes = gains @ y[..., None]
    leverages = (x * gains.mT).sum(2) + weights / counts
    errors = (y - (x @ slopes)[..., 0]) / (1 - leverages).clamp(min=0.05)
    intercept = level - (centre @ slopes)[..., 0]
    return torch.cat([intercept, slopes[..., 0]], 1), errors
