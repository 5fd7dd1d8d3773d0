"""A user's maps as one array, and what is known of where and when its cells lie."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import dask.array as da
import numpy as np
import xarray as xr

from surflow.common.errors import SurflowError
from surflow.conditionals.spatial.climatology import Climatology
from surflow.conditionals.spatial.maps import NONE, Maps
from surflow.schema.columns import ColumnInfo

from .labels import as_positions
from .tiles import COLUMN, ROW, TIME, VARIABLE, Array, Tiling, Window


class Location(NamedTuple):
    """Where maps lie within the training grid: the positions there of their rows and columns."""

    rows: np.ndarray
    columns: np.ndarray


@dataclass(frozen=True)
class Setting:
    """All of a `Stack` but its values. It goes to every task, so it is small.

    Attributes:
        domains: (layers, variables, height, width) true where there can be values.
        layers: of the shape of the other dimensions, the layer of each map.
        follows: (times,) whether each is one step after the last.
        harmonics: (*others, times, harmonics).
        location: that within the training grid, or None if the maps lie elsewhere.
        wraps: whether the last column adjoins the first.
    """

    domains: np.ndarray
    layers: np.ndarray
    follows: np.ndarray
    harmonics: np.ndarray
    location: Location | None
    wraps: bool

    def maps(
        self,
        window: Window,
        x: np.ndarray,
        columns: Sequence[ColumnInfo],
        climatology: Climatology | None = None,
    ) -> Maps:
        """A window's values as maps. Those outside the domain are dropped."""
        *_, times, _, rows, across = window.positions
        if np.isinf(x).any():
            raise SurflowError("The field holds an infinite value. Make it NaN.")
        layers = self.layers_of(window)
        domain = self.domains[..., rows[:, None], across][layers]
        positions = np.arange(len(layers))
        follows = np.resize(self.follows[times] & (times > times[0]), len(layers))
        values = np.where(domain, x.reshape(domain.shape), np.nan)
        for j, column in enumerate(columns):
            values[:, j] = as_positions(values[:, j], column)
        maps = Maps(
            x=values,
            domain=domain,
            before=np.where(follows, positions - 1, NONE),
            after=np.where(np.roll(follows, -1), positions + 1, NONE),
            columns=across,
            wraps=self.wraps and len(across) == self.domains.shape[COLUMN],
        )
        if climatology is not None and self.location is not None:
            place = (self.location.rows[rows], self.location.columns[across])
            maps.normals = climatology.at(layers, self.harmonics_of(window), *place)
        return maps

    def layers_of(self, window: Window) -> np.ndarray:
        """(maps,) for a window's maps."""
        layers = self.layers[np.ix_(*window.positions[:TIME])]
        return np.repeat(layers, len(window.positions[TIME]))

    def harmonics_of(self, window: Window) -> np.ndarray:
        """(maps, harmonics) for a window's maps."""
        harmonics = self.harmonics[np.ix_(*window.positions[:VARIABLE])]
        return harmonics.reshape(np.prod(harmonics.shape[:-1]), -1)


def core_cells(window: Window) -> np.ndarray:
    """(maps, height, width), true within the tile."""
    sizes = list(map(len, window.positions))
    del sizes[VARIABLE]
    wanted = np.zeros(sizes, bool)
    wanted[(*window.core[:VARIABLE], *window.core[ROW:])] = True
    return wanted.reshape(-1, *sizes[ROW:])


def core_of(window: Window, results: np.ndarray) -> np.ndarray:
    """The tile's part of (maps, any variables, height, width) results, in the array's shape."""
    results = results.reshape(*map(len, window.positions[:VARIABLE]), *results.shape[1:])
    return results[(*window.core[:VARIABLE], slice(None), *window.core[ROW:])]


@dataclass(frozen=True)
class Stack:
    """The maps of all the variables.

    Attributes:
        x: (*others, times, variables, height, width). With no time there is one.
        setting: their places and times.
        like: the first variable, on the dimensions of x but for the variables and an absent time.
        has_time: whether it has a dimension of time.
    """

    x: Array
    setting: Setting
    like: xr.DataArray
    has_time: bool

    @property
    def tiling(self) -> Tiling:
        return Tiling(self.x, self.setting.wraps)

    @property
    def whole(self) -> Window:
        """The window that holds everything."""
        positions = tuple(map(np.arange, self.x.shape))
        return Window((0,) * self.x.ndim, positions, (slice(None),) * self.x.ndim)

    def repeated(self, n: int) -> "Stack":
        """n copies, along a first dimension "sample"."""
        if "sample" in self.like.dims:
            raise SurflowError("The data already has a dimension 'sample'. Rename it.")
        setting = replace(
            self.setting,
            layers=np.broadcast_to(self.setting.layers, (n, *self.setting.layers.shape)),
            harmonics=np.broadcast_to(self.setting.harmonics, (n, *self.setting.harmonics.shape)),
        )
        library = da if isinstance(self.x, da.Array) else np
        x = library.broadcast_to(self.x, (n, *self.x.shape))
        return Stack(x, setting, self.like.expand_dims(sample=n), self.has_time)

    def label(self, results: Array, dim: str) -> xr.DataArray:
        """Put results like x on the data's coordinates. `dim` comes first, for the variables."""
        results = np.moveaxis(results, VARIABLE, 0)
        if not self.has_time:
            results = results[..., 0, :, :]
        return xr.DataArray(results, self.like.coords, (dim, *self.like.dims), name="results")
