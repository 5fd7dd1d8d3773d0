"""A field's stationary covariance: a nugget, and Gaussian bumps an octave apart.

    C(h) = nugget [h = 0] + Σₖ vₖ exp(-|Aₖ h|² / 2)

Such sums come close to any Matérn covariance, and each octave has its own anisotropy Aₖ. Real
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
        log_nugget: the log variance of the noise in each cell.
    """

    bumps: Tensor
    log_nugget: Tensor

    def __init__(self) -> None:
        super().__init__()
        bumps = torch.zeros(OCTAVES, 4)
        bumps[:, 0] = torch.linspace(-6, -1, OCTAVES)
        self.register_float64("bumps", bumps)
        self.register_float64("log_nugget", -7.0)
        self._tables: dict[tuple[float, ...], np.ndarray] = {}

    def table(self, height: int, width: int) -> np.ndarray:
        """C at every offset between two neighbours of a cell, in a map of this size."""
        rows, columns = (min(side, 2 * ANYWHERE.radius) for side in (height, width))
        key = (rows, columns, self.bumps.sum().item())
        tables = self._tables
        if key not in tables:
            grid = torch.from_numpy(np.mgrid[-rows : rows + 1, -columns : columns + 1]).double()
            tables = {key: _evaluate(self.bumps.cpu(), self.log_nugget.cpu(), *grid).numpy()}
            self._tables = tables
        return tables[key]

    def fit(self, values: np.ndarray, wraps: bool, deadline: float) -> None:
        """Maximise the likelihood of neighbourhoods at every stride in (maps, height, width)."""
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
        log_nugget = self.log_nugget.cpu().clone().requires_grad_()

        def log_scales_and_pivots() -> tuple[Tensor, Tensor]:
            """Given each neighbourhood's first cell, whose level says nothing of the roughness."""
            matrices = _evaluate(bumps, log_nugget, down, across)[which].view(shape)
            factors = torch.linalg.cholesky(matrices)
            innovations = torch.linalg.solve_triangular(factors, y[..., None], upper=False)
            log_scales = (innovations[:, 1:, 0].square().mean(1) + 1e-30).log() / 2
            return log_scales, factors.diagonal(0, 1, 2)[:, 1:].log().mean(1)

        optimizer = torch.optim.LBFGS(
            [bumps, log_nugget], max_iter=ITERATIONS // 4 + 1, line_search_fn="strong_wolfe"
        )

        def loss() -> Tensor:
            optimizer.zero_grad()
            log_scales, log_pivots = log_scales_and_pivots()
            # Octaves of which the maps show little follow their neighbours.
            prior = bumps.diff(dim=0).square().sum(0) @ bumps.new_tensor([0.02, 1, 1, 1])
            prior = prior + 0.2 * bumps[:, 1:].square().sum()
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
            self.log_nugget.copy_(log_nugget + typical)


def _evaluate(bumps: Tensor, log_nugget: Tensor, down: Tensor, across: Tensor) -> Tensor:
    log_variances, vertical, horizontal, shear = bumps.clamp(-80, 80).T
    lengths = SHORTEST * 2.0 ** torch.arange(OCTAVES)
    first = down[..., None] * vertical.exp() / lengths
    second = across[..., None] * horizontal.exp() / lengths + shear * first
    variances = log_variances.exp()
    smooth = torch.exp(-(first.square() + second.square()) / 2) @ variances
    nugget = log_nugget.clamp(-80, 80).exp() + LEAST_NUGGET * variances.sum()
    return smooth + nugget * ((down == 0) & (across == 0))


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
    chances = stride_of(turns.ravel()[cells]) ** 1.3
    cells = rng.choice(cells, 5 * NEIGHBOURHOODS, p=chances / chances.sum())
    kriged = krige(table, canvas, cells, ANYWHERE, SIZE)

    size = min(SIZE, int((kriged.slots >= 0).sum(1).median()))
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
