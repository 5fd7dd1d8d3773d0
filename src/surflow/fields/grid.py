"""How a field is divided into observations, and how results get its coordinates back."""

import math
import threading
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from ..core import seeded
from ..errors import SurflowError
from ..registry import register
from . import cf

BLOCK_VALUES = 2**20
Pairs = tuple[tuple[str, str], ...]
_one_at_a_time = threading.Lock()  # Dask's threads share PyTorch's random state, and the kernels use every core


@register("fields.Variable")
@dataclass(frozen=True)
class Variable:
    """A variable or a coordinate. Only a coordinate keeps its dimensions and values."""

    name: str
    attrs: Pairs
    dims: tuple[str, ...] = ()
    values: Any = None

    @staticmethod
    def of(array: xr.DataArray, whole: bool = False) -> "Variable":
        attrs = tuple((key, str(array.attrs[key])) for key in (*cf.KEPT, "axis", "positive") if key in array.attrs)
        return Variable(
            str(array.name), attrs, tuple(map(str, array.dims)), array.to_numpy().tolist() if whole else None
        )

    def array(self) -> xr.DataArray:
        return xr.DataArray(np.array(self.values), dims=self.dims, name=self.name, attrs=dict(self.attrs))


@register("fields.Grid")
@dataclass(frozen=True)
class Grid:
    """The variables and dimensions of one observation. Every other dimension counts observations.

    Attributes:
        shape: along the event dimensions, as in training.
        patch: the size of the tiles along the last of those dimensions, or ().
        coords: those that lie along the event dimensions alone.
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
        return self.dims[len(self.dims) - len(self.patch) :]

    @property
    def observation(self) -> tuple[int, ...]:
        return self.shape[: len(self.shape) - len(self.patch)] + self.patch

    def select(
        self, data: Any, variables: Sequence[Variable] | None = None, free: Sequence[str] = ()
    ) -> list[xr.DataArray]:
        """The variables with their gaps, all with the same dimensions and the event's last. It loads nothing.

        Args:
            free: event dimensions that may have another length than in training.
        """
        dataset, wanted = cf.as_dataset(data), (*self.variables, *self.given) if variables is None else variables
        if (
            isinstance(data, xr.DataArray)
            and len(wanted) == 1
            and wanted[0].name not in dataset.variables
            and dataset
        ):
            dataset = dataset.rename({next(iter(dataset.data_vars)): wanted[0].name})
        arrays = []
        for variable in wanted:
            if variable.name not in dataset.variables:
                raise SurflowError(
                    f"The data has no variable {variable.name!r}. It has {listed(dataset.data_vars)}."
                )
            array, units = dataset[variable.name], dict(variable.attrs).get("units")
            if units and not cf.same_units(units, found := str(array.attrs.get("units", units))):
                raise SurflowError(
                    f"{variable.name!r} is in {found!r}, but the model was fitted in {units!r}. Convert it."
                )
            arrays.append(cf.masked(array))
            if variable in self.variables:
                self._require_dims(array, (*free, *self.tiled_dims))
        missing = {
            dim: size
            for dim, size in zip(self.dims, self.shape, strict=True)
            if all(dim not in a.dims for a in arrays)
        }
        arrays = list(xr.broadcast(*arrays)) if len(arrays) > 1 else arrays
        return [array.expand_dims(missing).transpose(..., *self.dims) for array in arrays]

    def _require_dims(self, array: xr.DataArray, free: Sequence[str]) -> None:
        for dim, size, least in zip(self.dims, self.shape, self.observation, strict=True):
            if dim not in array.dims:
                raise SurflowError(f"{array.name!r} has no dimension {dim!r}. It has {listed(array.dims)}.")
            if array.sizes[dim] < least * (dim in self.tiled_dims) or (
                dim not in free and array.sizes[dim] != size
            ):
                raise SurflowError(
                    f"The dimension {dim!r} has {array.sizes[dim]} entries, and the model takes {least}."
                )
        for coord in self.coords:
            if coord.dims == (coord.name,) and coord.name not in free and not _agrees(coord, array):
                raise SurflowError(
                    f"The coordinate {coord.name!r} has other values, or another order, than in training."
                )

    def is_training_grid(self, array: xr.DataArray) -> bool:
        return array.shape[array.ndim - len(self.dims) :] == self.shape and all(
            _agrees(c, array) for c in self.coords
        )

    def tiles(self, x: Any) -> Any:
        """From (rows, layers, *event) to (rows × tiles, layers, *observation), without the edges' remainder."""
        n = len(self.patch)
        if not n:
            return x
        counts = [length // side for length, side in zip(x.shape[-n:], self.patch, strict=True)]
        x = x[(..., *(slice(count * side) for count, side in zip(counts, self.patch, strict=True)))]
        kept = x.shape[1:-n]
        x = x.reshape(*x.shape[:-n], *(size for pair in zip(counts, self.patch, strict=True) for size in pair))
        move = np.moveaxis if isinstance(x, np.ndarray) else type(x).movedim
        return move(x, list(range(-2 * n, 0, 2)), list(range(1, n + 1))).reshape(-1, *kept, *self.patch)

    def untiled(self, tiles: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """The reverse, for fields of this shape, with gaps at the edges."""
        x = np.full(math.prod(shape), np.nan)
        x[self.tiles(np.arange(x.size).reshape(shape))] = tiles
        return x.reshape(shape)

    def blocks(self, arrays: Sequence[xr.DataArray]) -> Iterator[np.ndarray]:
        """All the rows as (rows, variables, *event), loaded a piece at a time."""
        first = arrays[0]
        rows = [dim for dim in first.dims[: first.ndim - len(self.dims)] if first.sizes[dim] > 1]
        if first.size <= BLOCK_VALUES or not rows:
            yield _stacked([array.to_numpy() for array in arrays], len(self.dims))
            return
        size = max(1, BLOCK_VALUES * first.sizes[rows[0]] // first.size)
        for start in range(0, first.sizes[rows[0]], size):
            yield from self.blocks([array.isel({rows[0]: slice(start, start + size)}) for array in arrays])

    def apply(
        self,
        function: Callable[[np.ndarray], np.ndarray],
        arrays: Sequence[xr.DataArray],
        sizes: Mapping[str, int],
        seed: int | None,
    ) -> xr.DataArray:
        """Map (rows, variables, *event) to (rows, *sizes): lazily and chunk by chunk, if Dask holds the arrays."""
        whole = dict.fromkeys(self.dims, -1)
        arrays = [array if array.chunks is None else array.chunk(whole) for array in arrays]
        # Outputs get names of their own for now, since an input of the same name may have another length.
        result = xr.apply_ufunc(
            _Chunkwise(function, len(self.dims), tuple(sizes.values()), seed),
            *arrays,
            input_core_dims=[self.dims] * len(arrays),
            output_core_dims=[[f"{dim} out" for dim in sizes]],
            dask="parallelized",
            output_dtypes=[float],
            dask_gufunc_kwargs={"output_sizes": {f"{dim} out": size for dim, size in sizes.items()}},
            keep_attrs=False,
        )
        coords = {name: c.variable for name, c in arrays[0].coords.items() if not set(c.dims) & set(self.dims)}
        return result.rename({f"{dim} out": dim for dim in sizes}).assign_coords(coords)

    def event_coords(self, array: xr.DataArray, window: Mapping[str, int]) -> dict[Any, xr.Variable]:
        """The array's coordinates along just the window's dimensions, at the centres of its blocks."""
        found = {}
        for name, coord in array.coords.items():
            if (own := set(coord.dims) & set(self.dims)) and own <= set(window):
                sides = {dim: window[str(dim)] for dim in own if window[str(dim)] > 1}
                if not sides or coord.dtype.kind in "iufM":
                    variable = (
                        coord.variable if coord.dtype.kind == "M" or not sides else coord.variable.astype(float)
                    )
                    found[name] = variable.coarsen(sides, np.mean, "trim", keep_attrs=True) if sides else variable
        return found

    def fields(self, result: xr.DataArray, variables: Sequence[Variable] | None = None) -> Any:
        """A result with a dimension "variable", in the training data's container."""
        arrays = {
            variable.name: result.isel(variable=j, drop=True).assign_attrs(variable.attrs).rename(variable.name)
            for j, variable in enumerate(variables or self.variables)
        }
        return tidied(next(iter(arrays.values())) if self.single else xr.Dataset(arrays))


@dataclass(frozen=True)
class _Chunkwise:
    function: Callable[[np.ndarray], np.ndarray]
    event_axes: int
    sizes: tuple[int, ...]
    seed: int | None

    def __call__(self, *arrays: np.ndarray) -> np.ndarray:
        x = _stacked(arrays, self.event_axes)
        seed = None if self.seed is None else self.seed + zlib.crc32(x.data)  # each chunk has noise of its own
        result, size = (
            np.empty((len(x), *self.sizes)),
            max(1, BLOCK_VALUES // max(x[:1].size, math.prod(self.sizes))),
        )
        with _one_at_a_time, seeded(seed):
            for start in range(0, len(x), size):
                result[start : start + size] = self.function(x[start : start + size]).reshape(-1, *self.sizes)
        return result.reshape((*arrays[0].shape[: arrays[0].ndim - self.event_axes], *self.sizes))


def _stacked(arrays: Sequence[np.ndarray], event_axes: int) -> np.ndarray:
    event = arrays[0].shape[arrays[0].ndim - event_axes :]
    return np.ascontiguousarray(np.stack([array.reshape(-1, *event) for array in arrays], 1), float)


def _agrees(coord: Variable, array: xr.DataArray) -> bool:
    if coord.name not in array.coords:
        return True
    ours, theirs = np.array(coord.values), array[coord.name].variable
    if set(theirs.dims) != set(coord.dims) or theirs.transpose(*coord.dims).shape != ours.shape:
        return False
    values = theirs.transpose(*coord.dims).to_numpy()
    return (
        np.allclose(ours, values, 1e-5, equal_nan=True)
        if values.dtype.kind == "f"
        else bool((ours == values).all())
    )


def tidied(result: Any) -> Any:
    """Valid CF: no attribute names a variable that is gone, and coordinates have no fill value."""
    result = result.copy()
    for coord in result.coords.values():
        coord.attrs.pop("bounds", None)
        coord.encoding = {k: v for k, v in coord.encoding.items() if k in ("units", "calendar")} | {
            "_FillValue": None
        }
    if mapping := next((name for name, coord in result.coords.items() if "grid_mapping_name" in coord.attrs), None):
        for array in result.data_vars.values() if isinstance(result, xr.Dataset) else [result]:
            array.encoding["grid_mapping"] = mapping
    return result.assign_attrs(Conventions="CF-1.8") if isinstance(result, xr.Dataset) else result


def listed(names: Any) -> str:
    return ", ".join(repr(str(name)) for name in names) or "none"
