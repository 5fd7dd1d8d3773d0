"""What each column of a table is, and what a model will do with it."""

import reprlib
import unicodedata
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from rich.table import Table

from ..columns import MAX_LABELS, Column, ColumnInfo, Name, parse_column, require_few_columns
from ..display import grid, render
from ..errors import SurflowError, SurflowWarning
from .codes import fill_code
from .frames import find_columns, locate, plain_value, to_numbers
from .numbers import describe_numbers

ENOUGH_ROWS = 20  # to tell a row number, a copy or free text from a coincidence
_DECORATED_NUMBER = (
    r"[<>~$€£(]?\s*[-+−]?\s*[$€£]?\d[\d.,'\s]*(?:[eEdD][-+]?\d+)?\s*(?:[%)€]|°\w?)?"  # as in $1,200 or 45%
    r"|[-+]?\d+[.,]\d+\s*[\w/]{1,5}"  # as in 2.5 mm
)
_DATE = r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{1,2}:\d\d|[A-Za-z]{3,}\.?[ -]\d.*\d\d|\d[ -][A-Za-z]{3,}[ -]\d\d"

Declarations = Mapping[Any, str | Column]


class Schema(Mapping[Name, ColumnInfo]):
    """A table's columns by name, in order. Printing it shows the evidence."""

    def __init__(self, columns: Iterable[ColumnInfo]) -> None:
        self._columns = {column.name: column for column in columns}

    def __getitem__(self, name: Name) -> ColumnInfo:
        return self._columns[name]

    def __iter__(self) -> Iterator[Name]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    def __rich__(self) -> Table:
        rows = [
            (
                c.name,
                c.summary,
                f"{c.missing:.1%}" if c.missing > 0.001 else "<0.1%" * (c.missing > 0),
                c.evidence,
            )
            for c in self.values()
        ]
        return grid(["column", "kind", "missing", "evidence"], rows, right=[2])

    def __repr__(self) -> str:
        return render(self)


def describe_columns(
    frame: pd.DataFrame, columns: Declarations, left_out: Mapping[Any, str], given: Sequence[Any], rows: int = 0
) -> list[ColumnInfo]:
    """`rows` are those of the whole table, if the frame is a sample."""
    require_few_columns(frame.shape[1] - len(left_out))
    if frame.empty:
        raise SurflowError(f"The data has no {'rows' if frame.shape[1] else 'columns'}.")
    if not isinstance(columns, Mapping):
        raise SurflowError("columns must map names to kinds, as in {'wind_dir': 'circular:360'}.")
    declared = {}
    for label, declaration in zip(find_columns(frame, columns), columns.values(), strict=True):
        try:
            declared[label] = parse_column(declaration)
        except SurflowError as error:
            raise SurflowError(f"Column {label!r}: {error}") from None
    found = {}
    for label, series in frame.items():
        name = plain_value(label)
        info = ColumnInfo(name, "ignored", missing=float(series.isna().mean()), evidence=left_out.get(label, ""))
        if label not in left_out:
            info = _describe(info, series, declared.get(label), label in given, rows or len(frame))
        found[label] = info
    if len(frame) >= ENOUGH_ROWS:
        _mark_copies(frame, found, kept={*declared, *given})
    return list(found.values())


def _describe(info: ColumnInfo, series: pd.Series, declared: Column | None, given: bool, rows: int) -> ColumnInfo:
    present, dtype = series.dropna(), series.dtype
    info = replace(info, dtype=str(dtype))
    if present.empty:
        return replace(info, kind="empty", evidence="It has no values. Left out.")
    if declared and declared.kind == "categorical":
        return _labelled(info, present, "Declared categorical.")
    # A density on a single value would be a spike, so saying "continuous" does not stop a constant being one.
    if declared is None or (declared == Column("continuous") and present.nunique() == 1):
        if dtype.kind in "mM" or (dtype.kind == "O" and parse_times(present.iloc[:200]) is not None):
            reason = "Dates or times. Left out; add columns such as the month to model them."
            return replace(info, kind="timestamp", evidence=reason)
        try:
            distinct = present.nunique()
        except TypeError:
            raise SurflowError(f"Column {info.name!r} holds lists or other containers. Ignore it.") from None
        if distinct == 1:
            if dtype.kind == "f":
                to_numbers(series)
            reason = f"Always {plain_value(present.iloc[0])!r}. It costs nothing, and samples repeat it."
            return replace(_labelled(info, present, ""), kind="constant", evidence=reason)
        if dtype.kind == "b" or isinstance(dtype, pd.CategoricalDtype):
            return _labelled(info, present, "")
        if dtype.kind == "O" and not _mostly_numbers(present):
            if len(present) >= ENOUGH_ROWS and distinct > len(present) / 2:
                reason = f"{distinct:,} different texts. Left out, unless declared categorical."
                return replace(info, kind="text", evidence=reason)
            return _labelled(info, present, "")
    numbers = to_numbers(present)
    if declared is None and not given and not info.missing and _counts_rows(numbers, rows):
        return replace(info, kind="row number", evidence="It counts the rows. Left out, unless declared.")
    if (code := fill_code(numbers)) is not None and not (declared and declared.atoms):
        how = f"use --missing={code:.7g}" if series.index.name == "line" else "replace it with NaN"
        message = f"{locate(present, numbers == code)}, far from its other values. If that stands for a gap, {how}."
        warnings.warn(message, SurflowWarning, stacklevel=2)
    keeps_dtype = dtype.kind in "iuf" or info.dtype == "object"
    described = describe_numbers(info if keeps_dtype else replace(info, dtype="float64"), numbers, declared)
    return described or _labelled(info, present, "A few repeated numbers, taken as labels.")


def parse_times(texts: pd.Series) -> pd.Series | None:
    """The values as times, if every one is spelled like a date or a time."""
    spelled = texts.astype(str)
    if not spelled.str.contains(_DATE).all():
        return None
    with warnings.catch_warnings(action="ignore"):  # pandas remarks on the formats it guesses
        times = pd.to_datetime(spelled, errors="coerce", utc=True)
        if times.isna().any():
            times = pd.to_datetime(spelled, errors="coerce", utc=True, dayfirst=True)
        if times.isna().any():
            times = pd.to_datetime(spelled, errors="coerce", utc=True, format="mixed")
    return times if times.notna().all() else None


def _mostly_numbers(present: pd.Series) -> bool:
    """Is this a column of numbers, even if some are misspelled? It must not become labels unnoticed."""
    counts = present.astype(str).str.strip().value_counts()
    texts = counts.index.to_series()
    numeric = (pd.to_numeric(texts, errors="coerce").notna() | texts.str.fullmatch(_DECORATED_NUMBER)).to_numpy()
    return bool(counts[numeric].sum() >= counts.sum() / 2 or numeric.mean() > 0.8)


def _counts_rows(numbers: np.ndarray, rows: int) -> bool:
    """Whole numbers that never repeat: all of a range in any order, or most of one in rising order."""
    if len(numbers) < ENOUGH_ROWS or (numbers != numbers.round()).any():
        return False
    span = np.ptp(numbers) + 1
    rising = bool((np.diff(numbers) > 0).all())
    return bool(span <= 2 * rows if rising else span <= 1.5 * rows and pd.Index(numbers).is_unique)


def _labelled(info: ColumnInfo, present: pd.Series, reason: str) -> ColumnInfo:
    labels = sorted({plain_value(value) for value in present.unique()}, key=lambda v: (isinstance(v, str), v))
    if len(labels) > MAX_LABELS:
        raise SurflowError(f"Column {info.name!r} has {len(labels):,} labels; the limit is {MAX_LABELS:,}.")
    if present.dtype.kind == "f" and np.isinf(present).any():
        raise SurflowError(f"{locate(present, np.isinf(present))}. Correct the value, or leave a gap.")
    if isinstance(present.dtype, pd.CategoricalDtype):
        categories = tuple(map(plain_value, present.dtype.categories))
        info = replace(info, categories=categories, dtype="ordered " * bool(present.dtype.ordered) + "category")
    spellings: dict[str, Any] = {}
    for label in labels:
        plain = unicodedata.normalize("NFKC", str(label)).casefold().strip(" .")
        if (first := spellings.setdefault(plain, label)) != label and len(plain) > 1:
            message = f"Column {info.name!r} has the labels {first!a} and {label!a}, which are kept apart."
            warnings.warn(f"{message} If they mean the same, correct the data.", SurflowWarning, stacklevel=2)
            break
    shown = ", ".join(reprlib.repr(label) for label in labels[:4]) + ", ..." * (len(labels) > 4)
    evidence = f"{reason} {len(labels):,} labels: {shown}".strip()
    return replace(info, kind="categorical", labels=tuple(labels), evidence=evidence)


def _mark_copies(frame: pd.DataFrame, found: dict[Any, ColumnInfo], kept: set[Any]) -> None:
    """A column that repeats another, perhaps in other units, would add a score without limit."""
    originals: dict[Any, list[Any]] = {}
    for label in sorted(found, key=lambda label: label not in kept):
        info = found[label]
        if not info.modelled or info.kind == "constant":
            continue
        values = frame[label] if info.labels else pd.Series(to_numbers(frame[label]))
        # Columns in a one-to-one relation have the same pattern of repeats, and a linear one the same ranks.
        pattern = pd.factorize(values.iloc[:500])[0].tobytes(), bool(info.labels)
        ranks = (
            None
            if info.labels
            else (values.iloc[:8].rank() * 2 - 1 - values.iloc[:8].count()).abs().to_numpy().tobytes()
        )
        for source in originals.setdefault((pattern, ranks), []) if label not in kept else ():
            if line := _relation(frame[source], frame[label], bool(info.labels)):
                how = "" if line == (1, 0) else f" times {line[0]:.6g}, plus {line[1]:.6g}"
                evidence = f"A copy of {source!r}{how}. Left out of the score, and rebuilt in samples."
                found[label] = replace(info, kind="copy", copy_of=(found[source].name, *line), evidence=evidence)
                break
        else:
            originals.setdefault((pattern, ranks), []).append(label)


def _relation(source: pd.Series, other: pd.Series, labelled: bool) -> tuple[float, float] | None:
    """The slope and offset that turn one column into the other, if any do."""
    present = source.notna()
    if not present.equals(other.notna()) or present.sum() < ENOUGH_ROWS:
        return None
    if (source[present].to_numpy() == other[present].to_numpy()).all():
        return 1.0, 0.0
    if labelled:
        return None
    x, y = to_numbers(source[present]), to_numbers(other[present])
    if np.ptp(x) == 0:
        return None
    slope = float(np.dot(x - x.mean(), y - y.mean()) / np.dot(x - x.mean(), x - x.mean()))
    offset = float(y.mean() - slope * x.mean())
    close = np.abs(y - slope * x - offset).max() <= 1e-5 * np.abs(y - np.median(y)).mean()
    return (float(f"{slope:.13g}"), round(offset, 12 - int(np.log10(np.abs(y).max())))) if close else None
