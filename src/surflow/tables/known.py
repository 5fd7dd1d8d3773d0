"""Reading the cells on which a question is conditioned. Absent and empty cells are unknown."""

import difflib
import inspect
import traceback
import warnings
from collections.abc import Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from surflow.common.errors import SurflowError, SurflowWarning
from surflow.common.types import Table
from surflow.conditionals.column.coding import ColumnCoding
from surflow.conditionals.column.outcomes import IMPOSSIBLE, NUMERIC
from surflow.kernels.dispatch import references_only
from surflow.schema.columns import ColumnInfo, Name
from surflow.schema.containers import (
    as_frame,
    container_of,
    has_names,
    to_pandas,
    with_plain_dtypes,
)
from surflow.schema.frames import locate, to_values
from surflow.schema.inspection import Schema
from surflow.schema.rules.check import breaks
from surflow.schema.rules.declared import describe_row
from surflow.schema.rules.syntax import quote

from .reader import FrameReader
from .rules import require_rules_kept

# A value draws a warning if it is rare, and lies beyond the usual range by half of its width.
USUAL = 1e-3  # the marginal's mass on each side of that range
RARE = 1e-6  # its mass beyond a rare value
PACKAGE = Path(__file__).parents[1]
CHECKED_ROWS = 2**16  # at a time


class Known(NamedTuple):
    """Rows with some known cells.

    Attributes:
        x: (rows, modelled + given columns), with NaN where a cell is unknown.
        index: the rows' labels.
    """

    x: np.ndarray
    index: pd.Index


def read_known(
    reader: FrameReader, codings: Sequence[ColumnCoding], rows: Table, target: Name | None = None
) -> Known:
    """Read conditions, refuse impossible ones, and warn of those far from the training data.

    A column that is unknown takes its value from a copy of it, if that is known.

    Args:
        reader: the model's.
        codings: those of the modelled columns, and then those of the given ones.
        rows: a table, or one row as a dict of scalars or a Series.
        target: a column whose own cells are not read.
    """
    schema = reader.schema
    frame = known_frame(reader, rows, target)
    labels = _labels(frame, target)

    transposed = np.full((len(codings), len(frame)), np.nan)
    for values, coding in zip(transposed, codings, strict=True):
        source = coding.column
        copies = [c for c in schema.values() if c.copy_of and c.copy_of[0] == source.name]
        for column in [source, *copies]:
            if str(column.name) in labels:
                series = frame[labels[str(column.name)]]
                own = _in_units_of(source, column, series)
                check_values(coding, series, own)
                np.copyto(values, own, where=np.isnan(values))
    _check_rules(schema, frame[list(labels.values())])
    return Known(transposed.T, frame.index)


def known_frame(reader: FrameReader, rows: Table, target: Name | None = None) -> pd.DataFrame:
    """Read rows as `read_known` does, and check their columns' names but not their values."""
    frame = _as_frame(reader, rows, target)
    _check_names(reader.schema, _labels(frame, target), target, is_typed=isinstance(rows, Mapping))
    return frame


def _labels(frame: pd.DataFrame, target: Name | None) -> dict[str, Name]:
    return {str(label): label for label in frame.columns if str(label) != str(target)}


def _as_frame(reader: FrameReader, rows: Table, target: Name | None) -> pd.DataFrame:
    names = {str(name) for name in reader.schema}
    if isinstance(rows, pd.Series):
        if str(rows.name) in names and not names.issuperset(map(str, rows.index)):
            return with_plain_dtypes(rows.to_frame())  # one column
        if names.intersection(label for label in rows.index if isinstance(label, str)):
            return pd.DataFrame(rows.to_dict(), index=[rows.name or 0])  # as `frame.iloc[0]` gives
    if isinstance(rows, Mapping):
        if not any(pd.api.types.is_list_like(value) for value in rows.values()):
            return as_frame(pd.DataFrame(dict(rows), index=[0]))
        return reader.frame(dict(rows))
    if isinstance(rows, list) and rows and all(isinstance(row, dict) for row in rows):
        return as_frame(pd.DataFrame(rows))
    if has_names(rows) or getattr(rows, "name", None) in names:
        return as_frame(rows)
    if container_of(rows) == "vector" and len(names) > 2:
        raise SurflowError(
            "A flat array could be one row or one column. Give a dict such as {name: values}, or "
            "an array of shape (rows, columns)."
        )
    if target is None:
        return reader.frame(rows)

    # An array may lack the target's column, as the X of a regression does.
    frame = to_pandas(rows)
    kept = [name for name, column in reader.schema.items() if column.modelled or column.copy_of]
    for columns in (list(reader.schema), kept):
        inputs = [name for name in columns if name != target]
        if frame.shape[1] == len(inputs) and frame.shape[1] != len(kept):
            return with_plain_dtypes(frame.set_axis(inputs, axis=1))
    return reader.frame(rows)


def _check_names(
    schema: Schema, labels: Mapping[str, Name], target: Name | None, is_typed: bool
) -> None:
    """Keep a misspelt name from counting as an unknown column.

    A table often has further columns, such as an id. So a stray name is refused only if it is like
    that of an absent column, if no name is right, or if it `is_typed` into a dict.
    """
    columns = {str(name): column for name, column in schema.items()}
    usable = [name for name, column in columns.items() if column.modelled or column.copy_of]
    absent = [name for name in usable if name not in labels and name != str(target)]
    strays = [name for name in labels if name not in columns]
    if not absent:
        return
    unused = [name for name in labels if name in columns and name not in usable]
    if unused and is_typed:
        message = f"The model does not use column {unused[0]!r}: {columns[unused[0]].evidence}"
        warn(message)
    if not strays:
        return

    for stray in strays:
        meant = closest_name(stray, absent)
        if meant is not None:
            raise SurflowError(
                f"The model has no column {stray!r}. Rename it if it is {meant!r}, or else drop it."
            )
    if is_typed or not set(usable).intersection(labels):
        raise SurflowError(f"The model has no column {strays[0]!r}. It has {list_names(usable)}.")
    message = (
        f"The model has no column {list_names(strays)}. The rows lack {list_names(absent)}, which "
        "will count as unknown."
    )
    warn(message)


def closest_name(name: object, names: Sequence[str]) -> str | None:
    """The one of these names that this is probably a misspelling of."""
    folded = {candidate.strip().casefold(): candidate for candidate in names}
    matches = difflib.get_close_matches(str(name).strip().casefold(), folded, 1, cutoff=0.75)
    return folded[matches[0]] if matches else None


def list_names(names: Sequence[Name], most: int = 20) -> str:
    return ", ".join(map(repr, names[:most])) + (", ..." if len(names) > most else "")


def _in_units_of(source: ColumnInfo, column: ColumnInfo, series: pd.Series) -> np.ndarray:
    """The cells of the source column itself, or of a copy of it, as the source's values."""
    if column.copy_of is None or source.labels:
        return to_values(series, source)
    _, slope, offset = column.copy_of
    values = (to_values(series, column) - offset) / slope
    # The conversion must not move a value off its atom or its lattice point, or past its bound.
    slack = 1e-9 * abs(offset / slope) + column.tolerance / abs(slope)
    for special in [*source.atoms, *(bound for bound in source.bounds if bound is not None)]:
        values[np.isclose(values, special, rtol=1e-9, atol=slack)] = special
    return values if source.decimals is None else values.round(source.decimals)


def check_values(coding: ColumnCoding, series: pd.Series, values: np.ndarray) -> None:
    """Refuse values beyond a declared bound, and warn of those on which training has little."""
    device = coding.log_frequencies.device
    pieces = torch.from_numpy(values.copy()).split(CHECKED_ROWS)
    marks = [_mark_unusual(coding, piece.to(device)).cpu() for piece in pieces]
    is_impossible, is_far = torch.cat(marks, 1).numpy()
    column = coding.column
    if is_impossible.any():
        raise SurflowError(
            f"{locate(series, is_impossible)}, beyond the declared bounds {column.bounds} of "
            f"{column.name!r}. Correct it, or leave it unknown."
        )
    if not is_far.any():
        return
    if column.labels:
        cause = "a label that training never showed"
    else:
        low, high = central_range(coding, USUAL)
        cause = (
            f"far outside the training data, where {column.name!r} is about {low:.4g} to {high:.4g}"
        )
    warn(f"{locate(series, is_far)}, {cause}. {_distrust(is_far)}")


def _mark_unusual(coding: ColumnCoding, x: torch.Tensor) -> torch.Tensor:
    """(2, rows): which values are impossible, and which are far from all the training values."""
    outcomes = coding.outcomes
    codes = outcomes.classify(x)
    is_far = codes > outcomes.missing
    if outcomes.numeric and not coding.axis.circular:
        low, high = central_range(coding, USUAL)
        lowest, highest = central_range(coding, RARE)
        margin = (high - low) / 2
        is_outside = (x < min(low - margin, lowest)) | (x > max(high + margin, highest))
        is_far |= is_outside & (codes == NUMERIC)
    return torch.stack([codes == IMPOSSIBLE, is_far])


@references_only()  # two values repay no kernel
def central_range(coding: ColumnCoding, tail: float) -> tuple[float, float]:
    """The range of a column's atoms, and of its ordinary numbers but for a tail on each side."""
    values = list(coding.column.atoms)
    if not coding.column.listed:
        heights = coding.log_frequencies.new_tensor([tail, 1 - tail]).logit()
        values += coding.axis.value(coding.marginal.coordinate(heights)).tolist()
    return min(values), max(values)


def _check_rules(schema: Schema, frame: pd.DataFrame) -> None:
    """Refuse known cells that break a declared rule, and warn of those that break a found one."""
    require_rules_kept(schema, frame, "the known cells")
    for rule in schema.rules:
        is_broken = breaks(rule, frame, schema)
        if is_broken.any():
            row = describe_row(frame, int(is_broken.argmax()), rule.columns)
            cause = f"The training data keeps the rule {quote(rule.text)}, which is broken in {row}"
            warn(f"{cause}. {_distrust(is_broken)}")


def _distrust(rows: np.ndarray) -> str:
    count = int(rows.sum())
    answers = "The answer for that row is" if count == 1 else f"The answers for {count:,} rows are"
    return f"{answers} not to be trusted."


def warn(message: str) -> None:
    """Warn at the user's own line, however deep in the library this is called."""
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(inspect.currentframe()))
    depth = sum(1 for _ in takewhile(lambda file: Path(file).is_relative_to(PACKAGE), files))
    warnings.warn(message, SurflowWarning, stacklevel=depth + 1)
