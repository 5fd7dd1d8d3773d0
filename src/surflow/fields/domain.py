"""The domain of a field: the cells that can have values, such as the sea. Land is no gap."""

from collections.abc import Collection, Hashable, Sequence

import dask
import numpy as np
import xarray as xr

from surflow.common.alignment import align_like
from surflow.common.errors import SurflowError
from surflow.common.types import Field

from .names import quote_names

FEWEST_MAPS = 3
CHANCE = 1e-4  # the greatest probability that holes hide a cell of the sea in every map


def read_mask(
    mask: object, data: Field, like: xr.DataArray, dims: Sequence[str], fixed: Collection[Hashable]
) -> xr.DataArray:
    """The user's mask as booleans on the coordinates of `like`, true within the domain.

    Args:
        mask: a DataArray, the name of a variable in the data, or a plain array of the map's shape.
        data: the user's field.
        like: one of its variables.
        dims: the dimensions of a map.
        fixed: the dimensions along which the mask may not change, such as the time.
    """
    if isinstance(mask, str):
        dataset = data if isinstance(data, xr.Dataset) else data.coords.to_dataset()
        if mask not in dataset.variables:
            raise SurflowError(
                f"The data has no variable {mask!r} for the mask. "
                f"It has {quote_names(dataset.variables)}."
            )
        mask = dataset[mask]
    if not isinstance(mask, xr.DataArray):
        mask = _label_like(np.asarray(mask), data, like, dims)
    if mask.dtype.kind not in "biuf" or not mask.fillna(0).isin([0, 1]).all():
        raise SurflowError(
            "The mask must be true or 1 within the domain, and false, 0 or NaN outside it. "
            "Make it by a comparison, as in land_fraction < 0.5."
        )
    inside = mask.fillna(0).astype(bool).compute()
    for dim in inside.dims:
        if dim in fixed or dim not in like.dims:
            if (inside.any([dim]) != inside.all([dim])).any():
                raise SurflowError(
                    f"The mask changes along {dim!r}, and a domain must stay the same. Use "
                    f"mask.any({dim!r}), and make the cells that it then adds NaN in the data."
                )
            inside = inside.any([dim])
    inside = align_like(inside, like, "the mask")
    if not inside.any():
        raise SurflowError("The mask is false everywhere. It must be true within the domain.")
    return inside


def _label_like(
    mask: np.ndarray, data: Field, like: xr.DataArray, dims: Sequence[str]
) -> xr.DataArray:
    """A plain array is laid out as the user's own maps are."""
    own = data if isinstance(data, xr.DataArray) else data.get(like.name, like)
    order = [dim for dim in own.dims if dim in dims]
    shape = tuple(own.sizes[dim] for dim in order)
    if mask.shape != shape:
        raise SurflowError(
            f"The mask has shape {mask.shape}, and a map has {shape}. Give it as a DataArray."
        )
    coords = {name: one for name, one in own.coords.items() if one.ndim and {*one.dims} <= {*order}}
    return xr.DataArray(mask, coords, order)


def observed_domain(array: xr.DataArray, kept: Collection[Hashable]) -> tuple[xr.DataArray, bool]:
    """The cells that some map has, and whether the others are surely land and not holes.

    Args:
        kept: the dimensions of the domain. The others count maps.
    """
    present = array.notnull()
    places = [dim for dim in array.dims if dim in kept]
    repeats = [dim for dim in array.dims if dim not in kept]
    # Together, so that Dask reads the data once.
    counts, with_values = dask.compute(present.sum(repeats), present.any(places).sum())
    maps = int(with_values)
    inside = counts > 0
    if inside.all() or not maps:
        return inside, bool(maps)
    holes = 1 - float(counts.sum() / inside.sum()) / maps
    return inside, maps >= FEWEST_MAPS and holes**maps < CHANCE


def within_domain(
    dataset: xr.Dataset, inside: xr.DataArray, spared: Collection[str] = ()
) -> xr.Dataset:
    """Put NaN outside a mask from `read_mask`, and keep the packing, which `where` would drop.

    Args:
        spared: the variables that stay whole.
    """
    masked = {}
    for name, array in dataset.data_vars.items():
        if name not in spared and array.dtype.kind in "iuf" and set(inside.dims) <= set(array.dims):
            masked[name] = array.copy(data=array.variable.where(inside.variable).data)
    return dataset.assign(masked)
