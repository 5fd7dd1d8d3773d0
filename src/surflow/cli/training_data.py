"""Reading the data of `surflow fit` and `surflow inspect`, where no model says what kind it is."""

from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import pandas as pd

from surflow.common.errors import SurflowError
from surflow.io.formats import is_field_path
from surflow.io.images.reading import holds_images, read_arrays
from surflow.io.options import Reading, split_entry
from surflow.io.parquet import Parquet, is_parquet
from surflow.io.tables import KnownColumns, TableFile
from surflow.schema.columns import Name
from surflow.schema.frames import find_columns

from .paths import read_field, warn_of_unused_options

if TYPE_CHECKING:
    import xarray as xr

TrainingData: TypeAlias = "pd.DataFrame | Parquet | np.ndarray | xr.Dataset"

# The table options that the library is given too, so that other kinds of data do not ignore them.
_PASSED_ON = ("missing", "trace")


def read_training_data(
    path: Path,
    reading: Reading,
    declared: dict[str, str],
    ignore: Sequence[str],
    variables: Sequence[str],
    given: Sequence[str] = (),
    as_sequences: bool = False,
) -> tuple[TrainingData, Sequence[str] | np.ndarray | None]:
    """Read a field, a table, images or sequences. Parquet data and fields stay on the disk.

    Args:
        path: a file or a folder.
        reading: the options for a table.
        declared: the kinds from --column, by name.
        ignore: the columns to leave out.
        variables: those to read from a NetCDF or .npz file.
        given: the columns or variables to condition on, or where the labels of images are.
        as_sequences: whether an array holds sequences, and not a table.

    Returns:
        The data, and what `fit` takes as `given`: the same names, or the labels of the images.
    """
    if is_field_path(path):
        warn_of_unused_options(reading, path, used=_PASSED_ON)
        return read_field(path, [*variables, *given] if variables else []), given

    categorical = {name for name, kind in declared.items() if kind.strip().lower() == "categorical"}
    texts = {*categorical, *ignore}
    known = KnownColumns(is_text=lambda name: name in texts, numbers=set(declared) - categorical)
    table = TableFile(path, reading, known)
    if is_parquet(path):
        for _ in table.pieces():  # a full pass refuses any undeclared code for a missing value
            pass
        return Parquet(path, table.mask_codes), given
    if holds_images(path) or variables or as_sequences:
        if len(given) > 1 or len(variables) > 1:
            raise SurflowError(
                "Images and sequences take one --variable, and one set of labels as --given."
            )
        warn_of_unused_options(reading, path, used=_PASSED_ON)
        return read_arrays(path, variables[0] if variables else None, given[0] if given else None)
    return table.whole(), given


def check_columns(data: TrainingData, names: Sequence[str]) -> None:
    """Refuse a table that lacks a column which an option names."""
    if isinstance(data, pd.DataFrame):
        find_columns(data, names)


def missing_codes(
    reading: Reading, data: TrainingData
) -> list[str] | dict[Hashable, list[str]] | None:
    """--missing as the `missing_values` of `fit` and `inspect`, so that the model remembers it."""
    if not any(split_entry(entry).column for entry in reading.missing or ()):
        return reading.codes or None
    names = _column_names(data)
    # An unknown name is passed on too, for the library to refuse.
    known = set(map(str, names))
    for entry in reading.codes:
        name = split_entry(entry).column
        if name and name not in known:
            names.append(name)
    codes = {name: reading.for_column(name).codes for name in names}
    return {name: own for name, own in codes.items() if own}


def detection_limits(reading: Reading) -> dict[Name, float] | None:
    """--trace as the `trace` of `fit` and `inspect`."""
    return dict(reading.detection_limits().items()) or None


def _column_names(data: TrainingData) -> list[Hashable]:
    """The columns of a table, or the variables of a field. An array has none."""
    if isinstance(data, Parquet):
        return list(data.names)
    return [] if isinstance(data, np.ndarray) else list(data)
