"""A field's stationary covariance: a nugget, Gaussian bumps an octave apart, and a cusp.

    C(h) = nugget [h = 0] + Σₖ vₖ exp(-|Aₖ h|² / 2) + w exp(-a |h₁| - b |h₂|)

Sums of bumps come close to any Matérn covariance, and each octave has its own anisotropy Aₖ. The
cusp is for what runs along the rows and the columns, as in scanned or regridded data. Real
fields are far rougher in some places than in others, so each neighbourhood in the fit has a scale
of its own.
"""

import math

import numpy as np
import torch
from torch import Tensor

from surflow.core.modules import Float64Module
from surflow.core.randomness import numpy_generator
from surflow.training import now

from .kriging import Canvas, krige
from .orders import ANYWHERE, NEVER, coarse_to_fine, stride_of

OCTAVES = 9
SHORTEST = 0.6  # cells
LEAST_NUGGET = 1e-10  # of the variance, so that every matrix can be factored

NEIGHBOURHOODS = 400
SIZE = 16  # cells in each
ITERATIONS = 40


class Covariance(Float64Module):
    """The covariance, in units of the field's own squared.

    Attributes:
        bumps: (OCTAVES, 4) each one's log variance, two log stretches and shear.
        rest: the logs of the nugget, and of the cusp's w, a and b.
        size: the root mean square of the field, which neighbourhoods hardly show.
    """

    size: Tensor
    bumps: Tensor
    rest: Tensor

    def __init__(self) -> None:
        super().__init__()
        bumps = torch.zeros(OCTAVES, 4)
        bumps[:, 0] = torch.linspace(-6, -1, OCTAVES)
        self.register_float64("bumps", bumps)
        self.register_float64("rest", [-7, -5, -2, -2])
        self.register_float64("size", 1.0)
        self._tables: dict[tuple[float, ...], np.ndarray] = {}

    def table(self, height: int, width: int) -> np.ndarray:
        """C at every offset between two neighbours of a cell, in a map of this size."""
        rows, columns = (min(side, 2 * ANYWHERE.radius) for side in (height, width))
        key = (rows, columns, self.bumps.sum().item())
        tables = self._tables
        if key not in tables:
            grid = torch.from_numpy(np.mgrid[-rows : rows + 1, -columns : columns + 1]).double()
            tables = {key: _evaluate(self.bumps.cpu(), self.rest.cpu(), *grid).numpy()}
            self._tables = tables
        return tables[key]

    def fit(self, values: np.ndarray, wraps: bool, deadline: float) -> None:
        """Maximise the likelihood of neighbourhoods at every stride in (maps, height, width)."""
        if np.isfinite(values).any():
            self.size.fill_(math.sqrt(np.nanmean(np.square(values))) or 1.0)
        places, y = _draw_neighbourhoods(self.table(*values.shape[1:]), values, wraps)
        if len(y) < 5:  # the maps are tiny or flat
            return
        between = (places[:, :, None] - places[:, None]).flatten(0, 2).long()
        side = 4 * ANYWHERE.radius + 1
        keys, which = (between[:, 0] * side + between[:, 1]).unique(return_inverse=True)
        down = (keys / side).round().double()
        across = keys - down * side
        shape = (*y.shape, y.shape[1])

        bumps = self.bumps.cpu().clone().requires_grad_()
        rest = self.rest.cpu().clone().requires_grad_()

        def log_scales_and_pivots() -> tuple[Tensor, Tensor]:
            """Given each neighbourhood's first cell, whose level says nothing of the roughness."""
            matrices = _evaluate(bumps, rest, down, across)[which].view(shape)
            factors = torch.linalg.cholesky(matrices)
            innovations = torch.linalg.solve_triangular(factors, y[..., None], upper=False)
            log_scales = (innovations[:, 1:, 0].square().mean(1) + 1e-30).log() / 2
            return log_scales, factors.diagonal(0, 1, 2)[:, 1:].log().mean(1)

        optimizer = torch.optim.LBFGS(
            [bumps, rest], max_iter=ITERATIONS // 4 + 1, line_search_fn="strong_wolfe"
        )

        def loss() -> Tensor:
            optimizer.zero_grad()
            log_scales, log_pivots = log_scales_and_pivots()
            # Octaves of which the maps show little follow their neighbours.
            prior = bumps.diff(dim=0).square().sum(0) @ bumps.new_tensor([0.02, 1, 1, 1])
            prior = prior + 0.2 * (bumps[:, 1:].square().sum() + (rest[2:] + 2).square().sum())
            total = SIZE * (log_scales + log_pivots).mean() + 2 * prior / len(y)
            total.backward()
            return total

        with torch.enable_grad():
            for _ in range(min(4, ITERATIONS)):
                if now() < deadline:
                    optimizer.step(loss)
        with torch.no_grad():
            typical = 2 * log_scales_and_pivots()[0].median()
            bumps[:, 0] += typical
            self.bumps.copy_(bumps)
            rest[:2] += typical
            self.rest.copy_(rest)


def _evaluate(bumps: Tensor, rest: Tensor, down: Tensor, across: Tensor) -> Tensor:
    log_variances, vertical, horizontal, shear = bumps.clamp(-80, 80).T
    lengths = SHORTEST * 2.0 ** torch.arange(OCTAVES)
    first = down[..., None] * vertical.exp() / lengths
    second = across[..., None] * horizontal.exp() / lengths + shear * first
    variances = log_variances.exp()
    smooth = torch.exp(-(first.square() + second.square()) / 2) @ variances
    nugget, height, steepness_down, steepness_across = rest.clamp(-80, 80).exp()
    cusp = height * torch.exp(-steepness_down * down.abs() - steepness_across * across.abs())
    nugget = nugget + LEAST_NUGGET * (variances.sum() + height)
    return smooth + cusp + nugget * ((down == 0) & (across == 0))


def _draw_neighbourhoods(
    table: np.ndarray, values: np.ndarray, wraps: bool
) -> tuple[Tensor, Tensor]:
    """The (count, SIZE, 2) offsets and the (count, SIZE) values of some that are not flat."""
    rng = numpy_generator()
    maps, height, width = values.shape
    known = ~np.isnan(values)
    turns = np.where(known, coarse_to_fine(height, width), NEVER).astype(np.int32)
    canvas = Canvas(np.nan_to_num(values).astype(np.float32)[..., None], turns, 0, wraps)
    cells = np.flatnonzero(known)
    if not len(cells):
        return torch.empty(0), torch.empty(0)
    chances = stride_of(turns.ravel()[cells]).clip(max=max(height, width) / 8) ** 1.3
    cells = rng.choice(cells, 5 * NEIGHBOURHOODS, p=chances / chances.sum())
    kriged = krige(table, canvas, cells, ANYWHERE, SIZE)

    size = min(SIZE, int((kriged.slots >= 0).sum(1).float().quantile(0.75)))
    is_full = (kriged.slots[:, :size] >= 0).all(1).numpy()
    own = torch.full((len(cells), 1), -1)
    places = (
        kriged.offsets[torch.cat([own, kriged.slots[:, :size]], 1)].numpy().astype(int)[is_full]
    )
    own_map, row, column = np.unravel_index(cells[is_full, None], (maps, height, width))
    y = values[own_map, row + places[..., 0], (column + places[..., 1]) % width].astype(float)
    # Where most cells are equal, as in a dry region, the likelihood has no maximum.
    distinct = 1 + (np.diff(np.sort(y, 1)) > 0).sum(1)
    kept = np.flatnonzero(distinct >= max(2, min(math.ceil(size / 3), distinct.max(initial=0))))
    kept = kept[:NEIGHBOURHOODS]
    return torch.from_numpy(places[kept]), torch.from_numpy(y[kept])


class EmpiricalCovariance(Float64Module):
    """The sample covariance at short offsets, for errors that may be negatively correlated.

    Args:
        radius: that of the search for neighbours.
    """

    values: Tensor

    def __init__(self, radius: int) -> None:
        super().__init__()
        self.reach = 2 * radius
        values = torch.zeros(2 * self.reach + 1, 2 * self.reach + 1)
        values[self.reach, self.reach] = 1
        self.register_float64("values", values)

    def table(self, height: int, width: int) -> np.ndarray:
        """As in `Covariance`."""
        return self.values.cpu().numpy()

    def fit(self, values: np.ndarray, wraps: bool, deadline: float) -> None:
        """From the periodogram, so that it is positive definite even where cells are missing."""
        count = np.isfinite(values).sum()
        size = [side + self.reach for side in values.shape[1:]]
        power = sum(np.abs(np.fft.rfft2(np.nan_to_num(one), size)) ** 2 for one in values)
        steps = np.arange(-self.reach, self.reach + 1)
        sample = np.fft.irfft2(power, size)[np.ix_(steps % size[0], steps % size[1])] / count
        # A few cells' worth of white noise steadies a small sample.
        sample[self.reach, self.reach] *= 1.01 + 100 / count
        sample[self.reach, self.reach] += 1e-4
        self.values.copy_(torch.from_numpy(sample))
