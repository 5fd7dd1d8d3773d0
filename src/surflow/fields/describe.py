"""Describing a dataset: which of its variables are modelled, and what kind of values each holds."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
import xarray as xr

from surflow.common.errors import SurflowError
from surflow.common.types import Field
from surflow.model.options import Given, Names
from surflow.schema.codes import parse_codes
from surflow.schema.columns import ColumnInfo
from surflow.schema.inspection import Declarations, Schema

from . import cf
from .names import as_names, quote_names
from .thinning import THINNING_NOTE, largest_array, thin


def inspect_field(
    data: Field, columns: Declarations, ignore: Names, missing_values: object = None
) -> Schema:
    """Do the work of `surflow.inspect` for a field. A large one is thinned, alike at each call."""
    dataset = thin(cf.as_dataset(data), lambda: np.random.default_rng(0)).compute()
    return Schema(describe_fields(dataset, columns, ignore, (), missing_values))


def describe_fields(
    dataset: xr.Dataset,
    columns: Declarations,
    ignore: Names,
    given: Given = (),
    missing_values: object = None,
) -> list[ColumnInfo]:
    """Describe each data variable, and each given coordinate, as one column.

    The variable with the most values sets the dimensions. Those with other dimensions are described
    as ignored, with the reason.

    Args:
        dataset: the data, in memory.
        columns: the user's declarations, by variable.
        ignore: the variables to leave out.
        given: the variables or coordinates to condition on.
        missing_values: codes for all the variables, or a mapping from some of them to theirs.
    """
    ignored = as_names(ignore)
    given_names = as_names(given)
    declared = {str(name): kind for name, kind in columns.items()}
    if isinstance(missing_values, Mapping):
        codes = missing_values
    else:
        codes = dict.fromkeys([*dataset.data_vars, *given_names], missing_values)
    for name in [*ignored, *given_names, *declared, *codes]:
        if name not in dataset.variables:
            raise SurflowError(
                f"The data has no variable {name!r}. It has {quote_names(dataset.data_vars)}."
            )

    left_out = _reasons_to_leave_out(dataset, declared, ignored, given_names)
    infos = []
    for name in dict.fromkeys([*map(str, dataset.data_vars), *given_names]):
        array = dataset[name]
        if name in given_names and not _is_numeric(array) and cf.names_of(array) is None:
            raise SurflowError(
                f"Cannot condition on {name!r}: it holds no numbers or names. "
                "Derive some, such as the month."
            )
        if name in left_out:
            infos.append(ColumnInfo(name, "ignored", evidence=f"Left out, {left_out[name]}."))
            continue
        info = cf.describe_variable(array, declared.get(name), parse_codes(codes.get(name)))
        if note := dataset.encoding.get(THINNING_NOTE):
            info = replace(info, evidence=f"{info.evidence} {note}")
        infos.append(info)
    return infos


def _reasons_to_leave_out(
    dataset: xr.Dataset, declared: Collection[str], ignored: Collection[str], given: Collection[str]
) -> dict[str, str]:
    """Find the variables that are neither modelled nor given, each with the reason in words."""
    wanted = {*declared, *given, *(array.name for array in cf.quantities(dataset))}
    roles = cf.grid_variables(dataset)
    reasons = {name: f"since it holds {role}" for name, role in roles.items() if name not in wanted}
    reasons |= dict.fromkeys(ignored, "as asked")

    candidates = [
        array
        for name, array in dataset.data_vars.items()
        if name not in reasons and name not in given
    ]
    usable = [array for array in candidates if _is_numeric(array) and array.ndim]
    if not usable:
        raise SurflowError("No variable is left to model: none has numbers along a dimension.")
    dims = largest_array(usable).dims
    for array in candidates:
        if not _is_numeric(array) or set(array.dims) != set(dims):
            reasons[str(array.name)] = f"since it has no numbers along all of {quote_names(dims)}"
    return reasons


def _is_numeric(array: xr.DataArray) -> bool:
    return array.dtype.kind in "iufb"
