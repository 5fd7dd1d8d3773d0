"""`Grid`: how a field is divided into observations, and how results become fields again.

The event dimensions lie within one observation, and every other dimension counts rows. With a
patch, each row is further cut into tiles, and an observation is one tile. Data goes through

    select    xarray object             -> a DataArray for each variable, in training's order
    batches   those arrays              -> NumPy arrays (rows, variables, *event)
    to_tiles  (rows, variables, *event) -> (observations, variables, *observation_shape)

and results come back through `from_tiles`, `to_field` and `arrangement`.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
import xarray as xr
from torch import Tensor

from surflow.common.alignment import Order, same_places, wrapped
from surflow.common.errors import SurflowError
from surflow.common.registry import register
from surflow.common.types import Field

from . import cf
from .arrangement import Arrangement, training_order
from .chunks import map_rows, stack_rows
from .coordinates import as_valid_cf, block_centres
from .names import quote_names
from .variable import Variable

BATCH_VALUES = 2**20  # about how many values are handled at a time

ArrayT = TypeVar("ArrayT", np.ndarray, Tensor)


@register("fields.Grid")
@dataclass(frozen=True)
class Grid:
    """The variables, dimensions and coordinates of one observation, as they were in training.

    Several methods take a `window`, for data under an operator. It names the dimensions of the
    operator's map, which may have any length, with the side of its blocks along each.

    Attributes:
        variables: those that are modelled.
        given: the variables or coordinates that the model is conditional on.
        dims: the event dimensions.
        shape: their lengths.
        patch: the sides of a tile along the last of those dimensions, or () if there are no tiles.
        coords: the coordinates that lie along the event dimensions alone.
        single: whether the training data was a DataArray.
    """

    variables: tuple[Variable, ...]
    given: tuple[Variable, ...]
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    patch: tuple[int, ...]
    coords: tuple[Variable, ...]
    single: bool

    @property
    def tiled_dims(self) -> tuple[str, ...]:
        """The event dimensions that the patch divides."""
        return self.dims[len(self.dims) - len(self.patch) :]

    @property
    def tile_sides(self) -> dict[str, int]:
        """The patch's side along each of `tiled_dims`."""
        return dict(zip(self.tiled_dims, self.patch, strict=True))

    @property
    def observation_shape(self) -> tuple[int, ...]:
        """The shape of one variable in one observation."""
        return self.shape[: len(self.shape) - len(self.patch)] + self.patch

    @cached_property
    def _coord_arrays(self) -> list[xr.DataArray]:
        return [coord.to_array() for coord in self.coords]

    # ---- From the user's field to observations

    def select(
        self,
        data: Field,
        variables: Sequence[Variable] | None = None,
        window: Mapping[str, int] | None = None,
    ) -> list[xr.DataArray]:
        """Pick the variables out of the data, and check them against training's. This is lazy.

        Args:
            variables: those to pick. The default is the modelled ones and then the given ones.

        Returns:
            An array of numbers for each, with NaN for missing values. All have the same dimensions,
            of which the event dimensions are last and run in training's order.
        """
        dataset = cf.as_dataset(data)
        wanted = (*self.variables, *self.given) if variables is None else variables
        if order := self._order(dataset, window):
            dataset = dataset.isel(order)
        # A lone DataArray is taken for the one variable that is wanted, whatever its name.
        lone = isinstance(data, xr.DataArray) and len(wanted) == 1
        if lone and dataset.data_vars and wanted[0].name not in dataset.variables:
            (name,) = dataset.data_vars
            dataset = dataset.rename({name: wanted[0].name})

        arrays = []
        for variable in wanted:
            array = _read_variable(dataset, variable)
            if variable in self.given:
                if variable.west is not None:
                    array = wrapped(array, variable.west)
                self._require_coords(array, (*(window or ()), *self.tiled_dims))
            else:
                self._require_dims(array, (*(window or ()), *self.tiled_dims))
            arrays.append(array)

        # Given variables alone may lack some event dimensions.
        absent = {
            dim: size
            for dim, size in zip(self.dims, self.shape, strict=True)
            if all(dim not in array.dims for array in arrays)
        }
        if len(arrays) > 1:
            arrays = list(xr.broadcast(*arrays))
        return [array.expand_dims(absent).transpose(..., *self.dims) for array in arrays]

    def _require_dims(self, array: xr.DataArray, free: Sequence[str]) -> None:
        """Refuse an array whose event dimensions differ from training's.

        Args:
            free: the dimensions that may have other lengths and coordinates, if a tile fits.
        """
        for dim, size, side in zip(self.dims, self.shape, self.observation_shape, strict=True):
            if dim not in array.dims:
                raise SurflowError(
                    f"{array.name!r} has no dimension {dim!r}. It has {quote_names(array.dims)}."
                )
            length = array.sizes[dim]
            too_short = dim in self.tiled_dims and length < side
            changed = dim not in free and length != size
            if too_short or changed:
                raise SurflowError(
                    f"The dimension {dim!r} has {length} entries, and the model takes {side}."
                )
        self._require_coords(array, free)

    def _require_coords(self, array: xr.DataArray, free: Sequence[str]) -> None:
        """Refuse an array whose index along an event dimension differs, unless that is `free`."""
        for coord in self._coord_arrays:
            is_index = coord.dims == (coord.name,)
            if is_index and coord.name not in free and not _agrees(coord, array):
                raise SurflowError(
                    f"The coordinate {coord.name!r} has other values than in training, "
                    f"where it ran from {coord.values[0]} to {coord.values[-1]}. "
                    "Select or interpolate the data at those."
                )

    def is_training_grid(self, array: xr.DataArray) -> bool:
        """Say whether an array from `select` has training's event shape and coordinates."""
        same_shape = array.shape[array.ndim - len(self.dims) :] == self.shape
        return same_shape and all(_agrees(coord, array) for coord in self._coord_arrays)

    def batches(self, arrays: Sequence[xr.DataArray]) -> Iterator[np.ndarray]:
        """Load the arrays from `select` a batch at a time, each as (rows, variables, *event)."""
        first = arrays[0]
        row_dims = first.dims[: first.ndim - len(self.dims)]
        divisible = [dim for dim in row_dims if first.sizes[dim] > 1]
        if first.size <= BATCH_VALUES or not divisible:
            yield stack_rows([array.to_numpy() for array in arrays], len(self.dims))
            return
        dim = divisible[0]
        length = max(1, BATCH_VALUES * first.sizes[dim] // first.size)
        for start in range(0, first.sizes[dim], length):
            part = {dim: slice(start, start + length)}
            yield from self.batches([array.isel(part) for array in arrays])

    def to_tiles(self, x: ArrayT) -> ArrayT:
        """Cut (rows, variables, *event) into (rows × tiles, variables, *observation_shape).

        Cells at the far edges that fill no tile are dropped.
        """
        n = len(self.patch)
        if not n:
            return x
        covered = [slice(None)] * (x.ndim - n)
        split_shape = []  # each tiled axis becomes two: the tile, and the cell within it
        for length, side in zip(x.shape[-n:], self.patch, strict=True):
            count = length // side
            covered.append(slice(count * side))
            split_shape += [count, side]
        split = x[tuple(covered)].reshape(*x.shape[:-n], *split_shape)

        tile_axes = list(range(-2 * n, 0, 2))
        after_rows = list(range(1, n + 1))
        if isinstance(split, np.ndarray):
            tiles = np.moveaxis(split, tile_axes, after_rows)
        else:
            tiles = split.movedim(tile_axes, after_rows)
        return tiles.reshape(-1, *x.shape[1:-n], *self.patch)

    # ---- From results back to fields

    def from_tiles(self, tiles: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """Invert `to_tiles` for an array that had this shape. Cells in no tile are NaN."""
        x = np.full(math.prod(shape), np.nan)
        positions = np.arange(x.size).reshape(shape)
        x[self.to_tiles(positions)] = tiles
        return x.reshape(shape)

    def apply(
        self,
        function: Callable[[np.ndarray], np.ndarray],
        arrays: Sequence[xr.DataArray],
        sizes: Mapping[str, int],
        seed: int | None,
    ) -> xr.DataArray:
        """Run a function over all the rows: lazily and chunk by chunk, if Dask holds the arrays.

        Args:
            function: maps (rows, variables, *event) to (rows, *sizes).
            arrays: those from `select`.
            sizes: the dimensions of the result for one row, with their lengths.
            seed: for the function's random draws.

        Returns:
            An array on the rows' dimensions and coordinates, followed by those of `sizes`.
        """
        result = map_rows(function, arrays, self.dims, sizes, seed, BATCH_VALUES)
        row_coords = {
            name: coord.variable
            for name, coord in arrays[0].coords.items()
            if not set(coord.dims) & set(self.dims)
        }
        return result.assign_coords(row_coords)

    def event_coords(
        self, array: xr.DataArray, window: Mapping[str, int]
    ) -> dict[Hashable, xr.Variable]:
        """Find the array's coordinates for a result that has one value for each block.

        Args:
            window: the event dimensions that the result keeps, with a block's side along each.

        Returns:
            The coordinates along those dimensions, at the blocks' centres. Text has no centre, so
            it stays only where the side is 1.
        """
        coords = {}
        for name, coord in array.coords.items():
            event_dims = set(coord.dims) & set(self.dims)
            if not event_dims or not event_dims <= set(window):
                continue
            sides = {dim: window[str(dim)] for dim in event_dims if window[str(dim)] > 1}
            if not sides:
                coords[name] = coord.variable
            elif coord.dtype.kind in "iufM":
                coords[name] = block_centres(coord, sides)
        return coords

    def to_field(self, result: xr.DataArray, variables: Sequence[Variable] | None = None) -> Field:
        """Split a result along its dimension "variable", into the training data's container.

        Args:
            variables: the names and attributes for the parts. The default is the modelled ones.
        """
        arrays = {}
        for position, variable in enumerate(variables or self.variables):
            array = result.isel(variable=position, drop=True)
            arrays[variable.name] = array.assign_attrs(variable.attrs).rename(variable.name)
        if self.single:
            return as_valid_cf(next(iter(arrays.values())))
        return as_valid_cf(xr.Dataset(arrays))

    def score_variables(self) -> list[Variable]:
        """Describe the normal scores, which have the modelled variables' names but no units."""
        scores = []
        for variable in self.variables:
            attrs = (("units", "1"), ("long_name", f"Gaussian score of {variable.name}"))
            scores.append(Variable(variable.name, attrs, variable.dims))
        return scores

    # ---- The user's order and training's

    def in_training_order(self, data: Field, window: Mapping[str, int] | None = None) -> Field:
        """Put the data's dimensions, and its cells along the event's, in training's order."""
        present = cf.as_dataset(data).dims
        dims = [dim for dim in self.variables[0].dims if dim in present]
        return data.isel(self._order(data, window)).transpose(..., *dims)

    def arrangement(self, data: Field, window: Mapping[str, int] | None = None) -> Arrangement:
        """Record the data's own order, so that results for `select`'s arrays can return to it."""
        first = self.variables[0]
        field = data.get(first.name, data) if isinstance(data, xr.Dataset) else data
        dims = field.dims if isinstance(field, xr.DataArray) else ()
        own_order = [dim for dim in dims if dim in first.dims]
        trained_order = [dim for dim in first.dims if dim in dims]
        transposed = own_order != trained_order
        return Arrangement(data, self._order(data, window), dims if transposed else ())

    def _order(self, data: Field, window: Mapping[str, int] | None) -> Order:
        sides = dict.fromkeys(self.dims, 1) | dict(window or {})
        return training_order(data, self._coord_arrays, sides)


def _read_variable(dataset: xr.Dataset, variable: Variable) -> xr.DataArray:
    """Take a variable from the dataset as numbers, and refuse it if its units have changed."""
    if variable.name not in dataset.variables:
        raise SurflowError(
            f"The data has no variable {variable.name!r}. It has {quote_names(dataset.data_vars)}."
        )
    array = dataset[variable.name]
    units = dict(variable.attrs).get("units")
    found = str(array.attrs.get("units", units))
    if units and not cf.same_units(units, found):
        raise SurflowError(
            f"{variable.name!r} is in {found!r}, but the model was fitted in {units!r}. Convert it."
        )
    return cf.as_numbers(array, variable.labels, variable.missing_values)


def _agrees(coord: xr.DataArray, array: xr.DataArray) -> bool:
    """Say whether the array has the same values for this coordinate, or lacks it."""
    return coord.name not in array.coords or same_places(coord, array[coord.name])
