"""Between a fine grid and a coarse one."""

import warnings
from typing import Any

import numpy as np
import xarray as xr

from ..errors import SurflowError, SurflowWarning
from ..operators import Chain, Column
from .grid import Grid, Variable


def coarse_grid(fine: Grid, operator: Chain, window: dict[str, int]) -> Grid:
    """That of the operator's output. The window gives the factor along each of the map's dimensions."""
    (variable,), retrievals = fine.variables, operator.retrievals
    sizes = {dim: size // window.get(dim, 1) for dim, size in zip(fine.dims, fine.shape, strict=True)}
    if retrievals:
        sizes = {dim: sizes[dim] for dim in window}
        sizes = {"retrieval": len(retrievals[-1].matrix)} | sizes if retrievals[-1].matrix.ndim == 2 else sizes
    same = all(isinstance(step, Column) for step in retrievals)
    kept = tuple(pair for pair in variable.attrs if not retrievals or (same and pair[0] == "units"))
    blank = xr.DataArray(np.broadcast_to(0, fine.shape), {c.name: c.array() for c in fine.coords}, fine.dims)
    coords = xr.Dataset(coords=coarse_coords(fine, blank, window, sizes)).coords.values()
    patch = tuple(side // window[dim] for dim, side in zip(fine.tiled_dims, fine.patch, strict=True))
    variables, described = (
        (Variable(variable.name, kept, tuple(sizes)),),
        tuple(Variable.of(c, True) for c in coords),
    )
    return Grid(variables, (), tuple(sizes), tuple(sizes.values()), patch, described, fine.single)


def coarse_coords(fine: Grid, array: xr.DataArray, window: dict[str, int], kept: Any) -> dict[Any, xr.Variable]:
    return fine.event_coords(array, {dim: window.get(dim, 1) for dim in fine.dims if dim in kept})


def trimmed(array: xr.DataArray, window: dict[str, int]) -> xr.DataArray:
    """Without the last cells, if the factor does not divide the grid."""
    for dim, side in window.items():
        if array.sizes[dim] < side:
            raise SurflowError(
                f"The dimension {dim!r} has {array.sizes[dim]} entries, fewer than the factor {side}."
            )
    left = {dim: array.sizes[dim] % side for dim, side in window.items() if array.sizes[dim] % side}
    if left:
        edges = " and ".join(f"{n} of {dim!r}" for dim, n in left.items())
        warnings.warn(
            f"The factor does not divide the grid, so the last {edges} are left out.", SurflowWarning, stacklevel=2
        )
    return array.isel({dim: slice(-n) for dim, n in left.items()})


def refined_coords(array: xr.DataArray, window: dict[str, int]) -> dict[Any, Any]:
    """The coordinates of a finer grid, by linear interpolation between the blocks' centres."""
    found = {}
    for name, coord in array.coords.items():
        sides = {str(dim): window[str(dim)] for dim in coord.dims if dim in window}
        if sides and "retrieval" not in coord.dims and (max(sides.values()) == 1 or coord.dtype.kind in "iuf"):
            variable = coord.variable.to_base_variable()
            for dim, side in sides.items():
                if side > 1:
                    at = xr.Variable(dim, (np.arange(coord.sizes[dim] * side) + 0.5) / side - 0.5)
                    below = at.clip(0, max(0, coord.sizes[dim] - 2)).astype(int)
                    low, high = (
                        variable.isel({dim: i.clip(0, coord.sizes[dim] - 1).values}) for i in (below, below + 1)
                    )
                    variable = low + (high - low) * (at - below)
            found[name] = xr.Variable(variable.dims, variable.values, coord.attrs)
    return found
