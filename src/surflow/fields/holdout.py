"""Choosing a field's held-out cells: blocks of time or regions, since neighbours are alike."""

import numbers
from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd
import xarray as xr

from surflow.common.errors import SurflowError
from surflow.core.randomness import numpy_generator
from surflow.model.options import Validation
from surflow.training.holdout import hold_out

from .names import quote_names

DEFAULT_SHARE = 0.1
FEWEST_TIMES = 10  # with fewer, regions are held out
REGIONS = 7  # along each of two dimensions


def hold_out_cells(
    array: xr.DataArray,
    validation: Validation,
    sides: Mapping[str, int],
    whole: Collection[str],
    present: xr.DataArray,
) -> np.ndarray:
    """Draw the cells to hold out: blocks of time if there are enough times, and otherwise regions.

    Args:
        array: a variable of the training data.
        validation: the share to hold out, or the dimension to divide, or None for the defaults.
        sides: for some dimensions, how many successive entries stay together, as a patch's do.
        whole: the dimensions that are never divided.
        present: a mask of the cells that have values. Only they count towards the share.

    Returns:
        A mask of the array's shape.
    """
    # How many pieces each dimension can be divided into.
    pieces = {
        str(dim): size // sides.get(str(dim), 1)
        for dim, size in array.sizes.items()
        if dim not in whole
    }
    pieces = {dim: count for dim, count in pieces.items() if count > 1}
    dims = _dims_to_divide(array, validation, pieces)

    # Number the groups: each piece along one dimension, or each region over two.
    groups = xr.DataArray(0)
    for dim in dims:
        piece = np.arange(array.sizes[dim]) // sides.get(dim, 1)
        piece = np.minimum(piece, pieces[dim] - 1)  # the remainder joins the last piece
        if len(dims) > 1:
            piece = piece * REGIONS // pieces[dim]
        groups = groups * REGIONS + xr.DataArray(piece, dims=dim)
    cell_groups = groups.variable.set_dims(array.sizes).to_numpy()

    share = float(validation) if isinstance(validation, numbers.Real) else DEFAULT_SHARE
    labels = cell_groups[present.to_numpy()]
    named = pd.Series(labels, name=" and ".join(dims))
    held = hold_out(len(labels), numpy_generator(), share, named)
    return np.isin(cell_groups, np.unique(labels[held]))


def _dims_to_divide(
    array: xr.DataArray, validation: Validation, pieces: Mapping[str, int]
) -> list[str]:
    """Choose the dimension that the user named, or else the time, or else the last two."""
    if isinstance(validation, str):
        if validation not in pieces:
            raise SurflowError(
                f"validation can name one of the dimensions {quote_names(pieces)}, "
                f"not {validation!r}."
            )
        return [validation]
    if not pieces:
        raise SurflowError("The data is a single observation. Give fewer event_dims, or a patch.")
    for dim, count in pieces.items():
        if count >= FEWEST_TIMES and is_time(array[dim]):
            return [dim]
    return list(pieces)[-2:]


def is_time(coord: xr.DataArray) -> bool:
    """Recognise a time by its type (dates of other calendars are objects), name or CF units."""
    return (
        coord.dtype.kind in "MO"
        or "time" in str(coord.name).lower()
        or " since " in str(coord.attrs.get("units"))
    )
