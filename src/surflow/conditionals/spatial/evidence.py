"""What the cells of some maps can learn from, laid out for kriging.

A variable's canvas has, in order, these channels:

    1        its own anomaly
    some     covariates: maps that are complete, such as the one before or another variable
    some     for each of those, whether a cell was known or only guessed
    some     the variable's other features; see `correction.features`
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from surflow.conditionals.correction.features import CellFeatures

from .covariance import Covariance
from .kriging import Canvas, first_guess
from .maps import NONE, Maps


class Covariate(NamedTuple):
    """(maps, height, width) values without gaps, and which of them were not guessed."""

    values: np.ndarray
    known: np.ndarray

    def take(self, maps: np.ndarray) -> "Covariate":
        """Those of some maps. One that is `NONE` is all 0 and unknown."""
        present = (maps != NONE)[:, None, None]
        return Covariate(self.values[maps] * present, self.known[maps] & present)


class Evidence:
    """The features of some maps' cells. Each variable is read when it is first needed.

    Args:
        maps: the values. `write` changes them.
        features: those of each variable.
        modelled: how many of the variables are not given.
        covariances: those of each variable's anomalies, by which its gaps are guessed.
    """

    def __init__(
        self,
        maps: Maps,
        features: Sequence[CellFeatures],
        modelled: int,
        covariances: Sequence[Covariance],
    ) -> None:
        self.modelled = modelled
        self.maps = maps
        self.features = features
        self.covariances = covariances
        self._cells: dict[int, np.ndarray] = {}
        self._guesses: dict[int, Covariate] = {}

    def cells(self, j: int) -> np.ndarray:
        """(maps, height, width, features) of variable j, of which the first is an anomaly."""
        if j not in self._cells:
            x = self.maps.x[:, j]
            cells = self.features[j].read(x.ravel()).reshape(*x.shape, -1)
            cells[np.isnan(cells[..., 0]) & ~np.isnan(x)] = 0  # a new label is still a neighbour
            if normals := self.maps.normals:
                cells[..., 0] -= normals.means[:, j] + normals.seasons[:, j]
            self._cells[j] = cells
        return self._cells[j]

    def known(self, j: int) -> np.ndarray:
        """(maps, height, width): which cells of variable j can serve as neighbours."""
        return ~np.isnan(self.maps.x[:, j])

    def guess(self, j: int) -> Covariate:
        """The anomalies of variable j, with its gaps kriged."""
        if j not in self._guesses:
            maps = self.maps
            table = self.covariances[j].table(*maps.shape)
            wanted = np.asarray(maps.domain.any(1))
            values = first_guess(table, self.cells(j)[..., 0], wanted, maps.wraps)
            self._guesses[j] = Covariate(values, self.known(j))
        return self._guesses[j]

    def normal(self, j: int, index: tuple[np.ndarray, ...]) -> np.ndarray:
        """What is taken from variable j's first feature, at these maps, rows and columns."""
        normals = self.maps.normals
        if normals is None:
            return np.zeros(len(index[0]), np.float32)
        return normals.means[:, j][index] + normals.seasons[:, j][index]

    def write(self, j: int, index: tuple[np.ndarray, ...], x: np.ndarray) -> np.ndarray:
        """Make some cells of variable j known, and return their features."""
        cells = self.features[j].read(x)
        cells[:, 0] -= self.normal(j, index)
        self.cells(j)[index] = cells
        self.maps.x[:, j][index] = x
        if j in self._guesses:
            self._guesses[j].values[index] = cells[:, 0]
            self._guesses[j].known[index] = True
        return cells

    def canvas(
        self, j: int, maps: np.ndarray, covariates: Sequence[Covariate], turns: np.ndarray
    ) -> Canvas:
        """Lay out some maps of variable j, with covariates for just those maps."""
        own = self.cells(j)[maps]
        channels = [own[..., 0], *(one.values for one in covariates)]
        channels += [one.known for one in covariates]
        channels += list(np.moveaxis(own[..., 1:], -1, 0))
        values = np.stack(channels, -1, dtype=np.float32)
        return Canvas(values, turns.astype(np.int32), 1 + len(covariates), self.maps.wraps)
