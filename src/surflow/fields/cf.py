"""What the CF conventions say of a variable: its gaps, its packing and its flags."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..columns import Column, ColumnInfo, parse_column
from ..errors import SurflowError, SurflowWarning
from ..schema.inspection import describe_columns

UNNAMED = "values"
KEPT = ("units", "long_name", "standard_name")  # the attributes that are still true of a model's output
_PACKING = {"scale_factor", "add_offset", "_FillValue", "missing_value"}
_SPELLINGS = {"kelvin": "k", "degk": "k", "celsius": "degc", "°c": "degc", "percent": "%"}


def as_dataset(data: Any) -> xr.Dataset:
    if not isinstance(data, xr.Dataset | xr.DataArray):
        raise SurflowError(f"This model takes an xarray object, not a {type(data).__name__}.")
    if isinstance(data, xr.DataArray) and data.name in data.coords:
        return data.coords.to_dataset()
    dataset = data if isinstance(data, xr.Dataset) else data.to_dataset(name=data.name or UNNAMED)
    undecoded = any(_PACKING & set(variable.attrs) for variable in dataset.data_vars.values())
    return xr.decode_cf(dataset) if undecoded else dataset


def same_units(a: str, b: str) -> bool:
    def plain(units: str) -> str:
        text = units.translate(str.maketrans("", "", " *^_."))
        word = text.lower().replace("degrees", "deg").replace("degree", "deg").replace("degcelsius", "degc")
        return _SPELLINGS.get(word, word if word in _SPELLINGS.values() else text)

    return plain(a) == plain(b)


def _packing(array: xr.DataArray) -> tuple[float, float]:
    """The scale and the offset, with the digits that their own type gives them."""
    scale, offset = (
        np.ravel(array.encoding.get(key, none))[0] for key, none in [("scale_factor", 1), ("add_offset", 0)]
    )
    return float(str(scale)), float(str(offset))


def _stored_whole(array: xr.DataArray) -> bool:
    return np.dtype(array.encoding.get("dtype", array.dtype)).kind in "iu"


def _unpacked(array: xr.DataArray, key: str) -> np.ndarray:
    """An attribute's numbers in the variable's units. They are packed, unless floats for whole data."""
    values = np.atleast_1d(array.attrs.get(key, np.empty(0)))
    if values.dtype.kind not in "iuf":
        raise SurflowError(f"The attribute {key} of {array.name!r} is {array.attrs[key]!r}, and must be numbers.")
    if values.dtype.kind == "i" and str(array.encoding.get("_Unsigned")).lower() == "true":
        values = values.astype(values.dtype.str.replace("i", "u"))
    scale, offset = (1, 0) if values.dtype.kind == "f" and _stored_whole(array) else _packing(array)
    return values.astype(float) * scale + offset


def valid_range(array: xr.DataArray) -> tuple[float, float]:
    if len(both := _unpacked(array, "valid_range")) == 2:
        return both.min(), both.max()
    ends = [-np.inf, np.inf]
    for side, key in enumerate(("valid_min", "valid_max")):
        for end in _unpacked(array, key):  # a negative scale turns a packed least value into the greatest
            packed = np.asarray(array.attrs[key]).dtype.kind != "f" or not _stored_whole(array)
            ends[1 - side if packed and _packing(array)[0] < 0 else side] = end
    return ends[0], ends[1]


def holds_flags(array: xr.DataArray) -> bool:
    """Whether its values are codes. Otherwise flags mark the places where it has no value."""
    if "flag_masks" in array.attrs:
        return True
    flags, (low, high) = _unpacked(array, "flag_values"), valid_range(array)
    measured = _packing(array) != (1, 0) or array.attrs.get("units", "1") not in ("", "1")
    return len(flags) > 0 and not measured and bool(((flags >= low) & (flags <= high)).all())


def masked(array: xr.DataArray) -> xr.DataArray:
    """With a gap at each flag and beyond the valid range. xarray has made gaps of the fill values already."""
    (low, high), slack = valid_range(array), abs(_packing(array)[0]) / 2 * _stored_whole(array)
    flags = [] if holds_flags(array) else list(_unpacked(array, "flag_values"))
    if (low, high) == (-np.inf, np.inf) and not flags:
        return array
    valid = (array >= low - slack) & (array <= high + slack)
    for flag in flags:
        valid &= abs(array - flag) > slack
    return array.where(valid)


def describe(array: xr.DataArray, declared: str | Column | None) -> ColumnInfo:
    """A variable, from its attributes as far as its values bear them out."""
    name, values = str(array.name), masked(array).to_numpy().ravel()
    present, notes = values[~np.isnan(values)], []
    if gaps := int(array.count()) - len(present):
        notes.append(f"{gaps / values.size:.1%} are flags or outside the valid range, and count as gaps.")
        if not len(present) and not len(_unpacked(array, "flag_values")):
            message = f"Every value of {name!r} is outside its valid range. Were its units changed?"
            warnings.warn(message, SurflowWarning, stacklevel=2)
    column = None if declared is None else parse_column(declared)
    if column is None and holds_flags(array):
        column, notes = Column("categorical"), ["Its values are flags.", *notes]
    elif column is None and _stored_whole(array) and len(distinct := np.unique(present)) > 1:
        column, about = _packed(array, distinct.astype(float))
        notes.insert(0, about)
    (info,) = describe_columns(pd.DataFrame({name: values}), {name: column} if column else {}, {}, given=[name])
    evidence = info.evidence if declared else info.evidence.removeprefix(f"Declared {info.kind}.")
    return replace(info, evidence=" ".join([*notes, evidence.strip()]))


def _packed(array: xr.DataArray, values: np.ndarray) -> tuple[Column | None, str]:
    scale, offset = _packing(array)
    cells = (values - offset) / abs(scale)
    if np.abs(cells - cells.round()).max() > 0.05:
        return None, f"Its values are not on the packing's steps of {abs(scale):.7g}, so they were changed since."
    spacings = np.diff(np.unique(cells.round())).astype(np.int64)
    every = int(np.gcd.reduce(spacings)) if len(spacings) >= 10 else 1
    about = f"Packed in steps of {abs(scale):.7g}."
    if every > 1:
        about += f" The values use one in {every} of them."
    elif len(spacings) >= 100 and (usual := np.median(spacings)) >= 3 and array.size > 10 * len(values):
        about += f" Its real precision is coarser: the values that occur are usually {usual:.0f} steps apart."
    origin = offset + abs(scale) * (cells[0].round() % every)
    return Column("rounded", abs(scale) * every, origin), about


def as_declared(info: ColumnInfo) -> Column:
    """A variable's description as the declaration of each of its levels or pixels."""
    if info.labels:
        return Column("categorical")
    if info.period:
        return Column("circular", info.step, info.origin, info.period)
    low, high = (bound if hard else None for bound, hard in zip(info.bounds, info.hard_bounds, strict=True))
    return Column(info.kind, info.step, info.origin, bounds=(low, high) if any(info.hard_bounds) else None)
