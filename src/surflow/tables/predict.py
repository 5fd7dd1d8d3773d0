"""Setting up the prediction of one of a table's columns."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
import torch

from surflow.common.errors import SurflowError
from surflow.common.types import Table
from surflow.conditionals.column.conditional import Conditional
from surflow.model.predicted import Predicted
from surflow.model.prediction import Prediction
from surflow.schema.columns import ColumnInfo, Name
from surflow.schema.containers import container_of, has_names
from surflow.schema.inspection import Schema

from .cells import Cells
from .known import closest_name, list_names, read_known
from .reader import FrameReader

MAX_ROWS_AT_ONCE = 4096  # their mixtures stay in the processor's cache


def predict(reader: FrameReader, cells: Cells, rows: Table, target: Name | None) -> Prediction:
    """Read and check the rows, and leave all other work until a question is asked."""
    column = find_target(reader.schema, reader.modelled, target)
    modelled_name = column.copy_of[0] if column.copy_of else column.name
    j = [modelled.name for modelled in reader.modelled].index(modelled_name)
    x, index = read_known(reader, cells.codings, rows, column.name)

    # The target's own cells were not read, so any that are known were told by a copy.
    certain = None if np.isnan(x[:, j]).all() else x[:, j].copy()
    x[:, j] = np.nan
    coding = cells.codings[j]
    if certain is not None and column.labels:
        certain[certain >= len(column.labels)] = np.nan

    predicted = Predicted(
        column,
        coding,
        partial(_conditional, cells, j, x),
        min(cells.rows_at_once, MAX_ROWS_AT_ONCE),
        index,
        cells.source,
        is_labelled=isinstance(rows, pd.DataFrame | pd.Series),
        container=container_of(rows) if has_names(rows) else "frame",
        certain=certain,
    )
    return Prediction(predicted)


def _conditional(cells: Cells, j: int, x: np.ndarray, rows: slice) -> Conditional:
    device = cells.codings[j].log_frequencies.device
    with cells.job(len(x)):
        return cells.conditional(j, torch.from_numpy(x[rows].copy()).to(device))


def find_target(schema: Schema, modelled: Sequence[ColumnInfo], target: Name | None) -> ColumnInfo:
    """The column of this name, or the only modelled one, if it can be predicted."""
    names = [str(column.name) for column in modelled]
    if target is None:
        if len(names) > 1:
            raise SurflowError(f"Name the target, which is one of {list_names(names)}.")
        return modelled[0]
    if not isinstance(target, str | int | np.integer):
        kind = type(target).__name__
        raise SurflowError(
            f"The target is the name of one column, not a {kind}. It follows the rows."
        )

    columns = {str(name): column for name, column in schema.items()}
    column = columns.get(str(target))
    if column is None:
        meant = closest_name(target, list(columns))
        remedy = f"Is it {meant!r}?" if meant else f"It predicts {list_names(names)}."
        raise SurflowError(f"The model has no column {target!r}. {remedy}")
    source = schema[column.copy_of[0]] if column.copy_of else column
    if source.modelled and source not in modelled:
        role = "is given" if source is column else f"copies the given column {source.name!r}"
        raise SurflowError(
            f"Column {column.name!r} {role}, so the model has no distribution for it. It predicts "
            f"{list_names(names)}. Fit without given or target to predict any column."
        )
    if not source.modelled:
        raise SurflowError(f"Cannot predict column {column.name!r}: {column.evidence}")
    return column
