"""Thinning a dataset that is too large to fit in memory."""

import math
import warnings
from collections.abc import Callable, Collection, Hashable, Iterable

import numpy as np
import xarray as xr

from surflow.common.errors import SurflowWarning

from . import cf

MAX_VALUES = 2**24  # of a variable. A larger one is thinned for the fit
# The fewest entries kept along a dimension: while others can still be thinned, and in any case.
FEWEST_ENTRIES = (100, 20)
THINNING_NOTE = "surflow_thinning"  # the key in a thinned dataset's encoding that says what is kept


def largest_array(arrays: Iterable[xr.DataArray]) -> xr.DataArray:
    """Find the array with the most values, or return a scalar if there are no arrays.

    A tie goes to more dimensions: a map at one time is no larger than the grid's own variables.
    """
    return max(arrays, key=lambda array: (array.size, array.ndim), default=xr.DataArray(0))


def thin(
    dataset: xr.Dataset, rng: Callable[[], np.random.Generator], kept: Collection[str] = ()
) -> xr.Dataset:
    """Keep random entries, in their order, so that no variable has over about `MAX_VALUES` values.

    They are random since a stride would fall in step with the seasons or the hours of the day.

    Args:
        rng: gives the generator, which is made only if it is needed.
        kept: the dimensions that stay whole. Of the others, the first are thinned first.
    """
    largest = largest_array(cf.quantities(dataset))
    counts = _counts_to_keep(largest, kept)
    if not counts:
        return dataset
    generator = rng()
    parts = []
    for dim, count in counts.items():
        length = largest.sizes[dim]
        chosen = generator.choice(length, count, replace=False)
        dataset = dataset.isel({dim: np.sort(chosen)})
        parts.append(f"{count:,} of the {length:,} along {dim!r}")
    note = f"The data is thinned to fit in memory, to a random {' and '.join(parts)}."
    warnings.warn(note, SurflowWarning, stacklevel=2)
    dataset.encoding = dataset.encoding | {THINNING_NOTE: note}
    return dataset


def _counts_to_keep(array: xr.DataArray, kept: Collection[str]) -> dict[Hashable, int]:
    """Decide how many entries stay along each dimension that must be thinned."""
    counts = dict(array.sizes)
    dims = [dim for dim in counts if dim not in kept]
    for fewest in FEWEST_ENTRIES:
        for dim in dims:
            size = max(1, math.prod(counts.values()))
            room = counts[dim] * MAX_VALUES // size
            counts[dim] = min(counts[dim], max(fewest, room))
    return {dim: count for dim, count in counts.items() if count < array.sizes[dim]}
