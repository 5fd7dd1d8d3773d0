"""Putting a table's rows, in whatever order they come, on the regular grid of their series."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from surflow.common.errors import SurflowError
from surflow.common.types import Data
from surflow.conditionals.temporal.timeline import Timeline
from surflow.schema.columns import ColumnInfo, Label, Name
from surflow.schema.containers import has_names, to_pandas, with_plain_dtypes
from surflow.schema.frames import (
    find_columns,
    is_from_file,
    locate,
    plain_value,
    to_matrix,
    to_values,
)
from surflow.schema.inspection import Schema
from surflow.schema.shapes import is_field
from surflow.tables.copies import solve_originals
from surflow.tables.known import warn

from . import labelled
from .clock import HOUR, Clock

SPARSEST = 100  # steps of the grid for each row,
FEW_STEPS = 200_000  # unless they are no more than these


def as_table(data: Data, time: Name, series: Name | None) -> pd.DataFrame:
    """The data as a DataFrame in its own dtypes. Its time or its series may be in its index."""
    if is_field(data):
        return labelled.to_frame(data, time, series)
    if not has_names(data) and not isinstance(data, pd.Series):
        raise SurflowError("A time series needs a table with named columns, or an xarray object.")
    if isinstance(data, dict) and data and all(map(pd.api.types.is_scalar, data.values())):
        raise SurflowError(
            f"A model of a time series takes a record, with its times in {time!r}, and not one "
            "row. To ask about a row by itself, fit a table, without `time`."
        )
    return to_pandas(data)


def index_level(table: pd.DataFrame, name: Name, is_time: bool) -> int | None:
    """The level of the index that holds the time or the series, unless that is a column."""
    if str(name) in map(str, table.columns):
        return None
    names = list(map(str, table.index.names))
    if str(name) in names:
        return names.index(str(name))
    holds_times = isinstance(table.index, pd.DatetimeIndex | pd.PeriodIndex)
    return 0 if is_time and (holds_times or hasattr(table.index, "calendar")) else None


def with_keys(table: pd.DataFrame, time: Name, series: Name | None) -> pd.DataFrame:
    """The table in plain dtypes, with a column for the time and any series, under these names."""
    frame = table.copy(deep=False)
    for name, is_time in [(series, False), (time, True)]:
        if name is None:
            continue
        level = index_level(table, name, is_time)
        if level is None:
            (label,) = find_columns(table, name)
            frame = frame.rename(columns={label: name})
        else:
            frame.insert(0, name, table.index.get_level_values(level))
    periods = frame[time] if isinstance(frame[time].dtype, pd.PeriodDtype) else None
    frame = with_plain_dtypes(frame)
    return frame if periods is None else frame.assign(**{str(time): periods})


@dataclass(frozen=True)
class Record:
    """A table on its grid.

    Attributes:
        frame: its rows, as `with_keys` gives them.
        timeline: every step from each series' first row to its last.
        steps: (rows,) each row's position in the timeline.
        labels: those of the timeline's series, by their numbers.
    """

    frame: pd.DataFrame
    timeline: Timeline
    steps: np.ndarray
    labels: tuple[Label, ...]

    @property
    def present(self) -> np.ndarray:
        """The rows' positions in the timeline, in rising order."""
        return np.sort(self.steps)

    def by_row(self, of_present: np.ndarray) -> np.ndarray:
        """Values in the order of the rows, from those in the order of `present`."""
        return of_present[np.searchsorted(self.present, self.steps)]

    def by_step(self, of_rows: np.ndarray) -> np.ndarray:
        """(steps,) values from (rows,), with 0 or False for an absent row."""
        values = np.zeros(len(self.timeline), of_rows.dtype)
        values[self.steps] = of_rows
        return values


@dataclass(frozen=True)
class RecordReader:
    """Reads the tables that a user hands to a model of a series.

    Attributes:
        schema: all the training data's columns.
        columns: those that the timeline holds: the modelled ones, and then the given ones.
        time: the name of the time.
        series: the column that tells the series apart, if there is one.
    """

    schema: Schema
    columns: tuple[ColumnInfo, ...]
    time: Name
    series: ColumnInfo | None
    clock: Clock

    @property
    def series_name(self) -> Name | None:
        return None if self.series is None else self.series.name

    def table(self, data: Data) -> pd.DataFrame:
        return as_table(data, self.time, self.series_name)

    def frame(self, data: Data) -> pd.DataFrame:
        return with_keys(self.table(data), self.time, self.series_name)

    def read(self, data: Data, partly: bool = False) -> Record:
        """Read the data. With `partly`, an absent column is a gap in every row."""
        frame = self.frame(data)
        if partly:
            names = set(map(str, frame.columns))
            absent = [column.name for column in self.columns if str(column.name) not in names]
            frame = frame.reindex(columns=[*frame.columns, *absent]) if absent else frame
        return self.arrange(frame)

    def arrange(self, frame: pd.DataFrame) -> Record:
        """Put the rows of a plain frame on the grid."""
        if not len(frame):
            raise SurflowError("The data has no rows.")
        times = self.clock.steps(frame[self.time])
        series, labels = self.number_series(frame)
        order = np.lexsort([times, series])
        self._require_distinct(frame, order, times, series)

        numbers, starts = np.unique(series[order], return_index=True)
        firsts = times[order][starts]
        lengths = times[order][np.r_[starts[1:], len(order)] - 1] - firsts + 1
        if lengths.sum() > max(SPARSEST * len(frame), FEW_STEPS):
            self._refuse_sparse(frame, order, times, series, lengths.sum())
        offsets = lengths.cumsum() - lengths - firsts
        steps = times + offsets[np.searchsorted(numbers, series)]

        x = np.full((lengths.sum(), len(self.columns)), np.nan)
        x[steps] = solve_originals(self.schema, frame, self.columns, to_matrix(frame, self.columns))
        all_times = np.arange(len(x)) - offsets.repeat(lengths)
        return Record(frame, Timeline(x, all_times, numbers.repeat(lengths)), steps, labels)

    def number_series(self, frame: pd.DataFrame) -> tuple[np.ndarray, tuple[Label, ...]]:
        """Each row's series, and the labels of those numbers. New ones follow the model's own."""
        if self.series is None:
            return np.zeros(len(frame), np.int64), ("",)
        cells = frame[self.series.name]
        require_series(cells)
        known = self.series.labels
        numbers = to_values(cells, replace(self.series, missing_values=())).astype(np.int64)
        is_new = numbers == len(known)
        codes, unseen = pd.factorize(cells[is_new])
        numbers[is_new] += codes
        if len(unseen):
            others = f" and {len(unseen) - 1:,} more" if len(unseen) > 1 else ""
            warn(
                f"The model was not fitted to the series {plain_value(unseen[0])!r}{others}. An "
                "unseen series starts from the climate of all the others together."
            )
        return numbers, (*known, *map(plain_value, unseen))

    def _require_distinct(
        self, frame: pd.DataFrame, order: np.ndarray, times: np.ndarray, series: np.ndarray
    ) -> None:
        repeats = np.flatnonzero((np.diff(times[order]) == 0) & (np.diff(series[order]) == 0))
        if not len(repeats):
            return
        column = frame[self.time]
        first, second = order[repeats[0] :][:2]
        word = "line" if is_from_file(column) else "row"
        moment = self.clock.times(times[[first]])[0]
        is_clock_change = self.clock.day and self.clock.interval <= HOUR and not self.clock.zone
        is_clock_change = is_clock_change and moment.hour <= 3 and len(repeats) < len(frame) / 100
        if is_clock_change and moment.month in (3, 4, 9, 10, 11):
            remedy = "If the clocks went back then, give the times in UTC or with their time zone."
        elif self.series is None and len(repeats) > len(frame) / 4:
            remedy = "If the table holds several stations, name their column as the series."
        else:
            remedy = "Drop the duplicates, or average them."
        raise SurflowError(
            f"{locate(column, np.arange(len(frame)) == second)}, the same step of {self.clock} as "
            f"in {word} {frame.index[first]}. Duplicate times: {len(repeats):,}. {remedy}"
        )

    def _refuse_sparse(
        self,
        frame: pd.DataFrame,
        order: np.ndarray,
        times: np.ndarray,
        series: np.ndarray,
        steps: int,
    ) -> None:
        jumps = np.diff(times[order]) * (np.diff(series[order]) == 0)
        after = np.arange(len(frame)) == order[jumps.argmax() + 1]
        raise SurflowError(
            f"{locate(frame[self.time], after)}, which comes {jumps.max():,} steps of {self.clock} "
            f"after the time before it. The {len(frame):,} rows would span {steps:,} steps, and "
            f"the limit is {SPARSEST} for each. Correct the time, or make each stretch a series."
        )


def require_series(cells: pd.Series) -> None:
    if cells.isna().any():
        raise SurflowError(f"{locate(cells, cells.isna())}. Every row needs its series: drop it.")
