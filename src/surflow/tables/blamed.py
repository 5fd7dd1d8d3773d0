"""The table that `anomalies` returns, and its cells in words."""

import math

import numpy as np
import pandas as pd

from surflow.conditionals.anomalies.surprise import LEAST_TAIL
from surflow.conditionals.column.predictive import has_numbers
from surflow.schema.columns import ColumnInfo
from surflow.schema.frames import to_values

COLUMNS = ["score", "p_value", "column", "value", "low", "high"]


class BlamedCells:
    """The blamed cells of a frame's rows, as they are found.

    Args:
        has_texts: whether some column's labels are texts, so that the values are not all numbers.
    """

    def __init__(self, frame: pd.DataFrame, has_texts: bool) -> None:
        self.frame = frame
        self.names = np.full(len(frame), None, object)
        self.values = np.full(len(frame), np.nan, object if has_texts else float)
        self.ranges = np.full((2, len(frame)), np.nan)
        self.likeliest = np.full(len(frame), None, object)

    def blame(self, column: ColumnInfo, rows: np.ndarray, ends: np.ndarray) -> None:
        """Blame this column in these rows.

        Args:
            ends: (2, rows) the expected range, or twice a label's position. A copy's is in the
                units of its original.
        """
        series = self.frame[column.name].iloc[rows]
        self.names[rows] = column.name
        if not column.labels:
            self.values[rows] = to_values(series, column)
            self.ranges[:, rows] = _in_own_units(column, ends)
            self.likeliest[rows] = None
            return
        if self.values.dtype != object:
            series = pd.to_numeric(series.astype(object), errors="coerce")
        self.values[rows] = series.to_numpy(self.values.dtype, na_value=np.nan)
        self.likeliest[rows] = np.array([*column.labels, None], object)[ends[0].astype(int)]
        self.ranges[:, rows] = self.likeliest[rows] if has_numbers(column) else np.nan

    def table(self, score: np.ndarray) -> pd.DataFrame:
        """The `COLUMNS`, and the likeliest label for `spell_cells`."""
        p_value = np.exp(-score).clip(min=LEAST_TAIL)
        arrays = [score, p_value, self.names, self.values, *self.ranges, self.likeliest]
        named = zip([*COLUMNS, "likeliest"], arrays, strict=True)
        return pd.DataFrame({name: pd.Series(array, dtype=array.dtype) for name, array in named})


def _in_own_units(column: ColumnInfo, ends: np.ndarray) -> np.ndarray:
    if column.copy_of is None:
        return ends
    _, slope, offset = column.copy_of
    ends = slope * (ends if slope > 0 else ends[::-1]) + offset
    return ends if column.decimals is None else ends.round(column.decimals)


def each_fault_once(found: pd.DataFrame) -> pd.DataFrame:
    """The rows that have a cell to blame. In a series, a fault that lasts keeps only its first."""
    found = found.dropna(subset="column")
    if "fault" not in found:
        return found
    return found[(found.fault == "spike") | ~found.duplicated(["score", "column", "fault"])]


def with_one_type(found: pd.DataFrame) -> pd.DataFrame:
    """The result with texts in the columns that mix them with numbers, as Arrow and files need."""

    def as_texts(series: pd.Series) -> pd.Series:
        return series.map(_spell, na_action="ignore").astype("string")

    return found.assign(**{name: as_texts(found[name]) for name in found.select_dtypes(object)})


def _spell(value: object, digits: int = 15) -> str:
    """A cell as text, with a number to so many significant digits."""
    return f"{value:.{digits}g}" if isinstance(value, float) else str(value)


def spell_cells(found: pd.DataFrame) -> list[tuple[str, str]]:
    """What was observed and what was expected, for each row of `BlamedCells.table`."""
    texts = []
    for row in found.itertuples():
        ends = (row.low, row.high) if row.likeliest is None else (row.likeliest, row.likeliest)
        texts.append(_spell_cell(row.value, *ends))
    return texts


def _spell_cell(value: object, low: object, high: object) -> tuple[str, str]:
    """A value and its range, with enough digits to tell the three apart.

    >>> _spell_cell(117.0, 0.0, 24.3121)
    ('117', '0 to 24.31')
    >>> _spell_cell(1000.25, 1000.031, 1000.118)
    ('1000.25', '1000.03 to 1000.12')
    >>> _spell_cell(180.0, 330.0, 20.0)
    ('180', '330 round to 20')
    >>> _spell_cell("Rome", "Oslo", "Oslo")
    ('Rome', 'Oslo')
    """
    numbers = [cell for cell in (value, low, high) if isinstance(cell, float)]
    gaps = np.diff(np.unique([0.0, *numbers]))
    gaps = gaps[gaps > 0]  # and so not NaN
    size = max(map(abs, numbers[1:]), default=0)
    digits = 4
    if size > 0 and len(gaps):
        whole = math.floor(math.log10(size)) + 1
        digits = min(max(digits, min(whole, 9), whole - math.floor(math.log10(gaps.min()))), 12)
    observed = "a gap" if pd.isna(value) else _spell(value, max(digits, 8))
    ends = dict.fromkeys(_spell(end, digits) for end in (low, high))
    is_wrapped = isinstance(low, float) and isinstance(high, float) and low > high
    return observed, (" round to " if is_wrapped else " to ").join(ends)
