"""Describing a whole table: `describe_columns` reads the user's options and each column in turn."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
from rich.console import Group, RenderableType

from surflow.common.display import grid, render
from surflow.common.errors import SurflowError

from .codes import Code, is_coded, parse_codes
from .columns import Column, ColumnInfo, Name, parse_column, require_few_columns
from .copies import ENOUGH_ROWS, mark_copies
from .frames import find_columns, locate, plain_value, read_traces
from .kinds import infer_kind
from .rule import Rule
from .traces import parse_limit

# A mapping's type of key is invariant, so `Name` would refuse a user's dict[str, ...].
Declarations = Mapping[Any, str | Column]


class Schema(Mapping[Name, ColumnInfo]):
    """What each column of a table is: a read-only mapping from names to `ColumnInfo`, in order.

    `inspect` returns one, and a fitted model keeps its own as `schema`. Printing it shows each
    column's kind, its share of missing values, and the evidence for that reading; and then the
    `rules` between the columns.

    Examples:
        >>> import surflow as sf
        >>> schema = sf.inspect({"sky": ["clear", "rain"] * 5, "temp": [k / 2 for k in range(10)]})
        >>> {name: column.kind for name, column in schema.items()}
        {'sky': 'categorical', 'temp': 'rounded'}
        >>> schema["temp"].evidence
        'All 10 distinct values lie on steps of 0.5.'
    """

    def __init__(self, columns: Iterable[ColumnInfo]) -> None:
        self._columns = {column.name: column for column in columns}

    def __getitem__(self, name: Name) -> ColumnInfo:
        return self._columns[name]

    def __iter__(self) -> Iterator[Name]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    @property
    def rules(self) -> tuple[Rule, ...]:
        """The rules between the columns, declared or found.

        Each prints as its text. Its `declared` says which it is, and its `evidence` why it is
        believed. Its other attributes are not public.
        """
        return tuple(rule for column in self.values() for rule in column.rules)

    def __rich__(self) -> RenderableType:
        rows = [
            (column.name, column.summary, _format_missing(column.missing), column.evidence)
            for column in self.values()
        ]
        columns = grid(["column", "kind", "missing", "evidence"], rows, right=[2])
        if not self.rules:
            return columns
        rules = grid(["rule", "evidence"], [(rule.text, rule.evidence) for rule in self.rules])
        return Group(columns, "", rules)

    def __repr__(self) -> str:
        return render(self)


def _format_missing(share: float) -> str:
    if share > 0.001:
        return f"{share:.1%}"
    return "<0.1%" if share > 0 else ""


def describe_columns(
    frame: pd.DataFrame,
    columns: Declarations,
    left_out: Mapping[Name, str],
    given: Sequence[Name],
    rows: int = 0,
    missing_values: object = None,
    trace: Mapping[Any, float] | None = None,
    targets: Sequence[Name] = (),
) -> list[ColumnInfo]:
    """A description of each of the frame's columns, in order.

    Args:
        frame: the table, in plain dtypes.
        columns: the user's declarations, by name.
        left_out: the columns to ignore, each with the reason to show.
        given: the conditioning columns. They are never taken for copies, nor numbers among them
            for times or row numbers.
        rows: the length of the whole table, if the frame is a sample of it.
        missing_values: a code or a list of codes for all columns, or either by name.
        trace: detection limits, by name.
        targets: the column that is to be predicted, if any. It is never taken for a copy.
    """
    require_few_columns(frame.shape[1] - len(left_out))
    if frame.empty:
        raise SurflowError(f"The data has no {'rows' if frame.shape[1] else 'columns'}.")
    declared = _declarations_by_column(frame, columns)
    codes = _codes_by_column(frame, missing_values)
    limits = _limits_by_column(frame, trace)
    found = {}
    for name, series in frame.items():
        plain_name: Any = plain_value(name)  # pandas also allows a float as a name
        info = ColumnInfo(plain_name, "ignored", missing=float(series.isna().mean()))
        if name in left_out:
            found[name] = replace(info, evidence=left_out[name])
            continue
        info = replace(info, missing_values=codes.get(name, ()), trace=limits.get(name))
        present, remarks = _present_values(info, series)
        missing = (len(series) - len(present)) / len(series)
        info = replace(info, missing=missing, dtype=str(present.dtype))
        info = infer_kind(info, present, declared.get(name), name in given, rows or len(frame))
        if remarks:
            info = replace(info, evidence=" ".join([info.evidence, *remarks]).strip())
        found[name] = info
    if len(frame) >= ENOUGH_ROWS:
        mark_copies(frame, found, kept={*declared, *given, *targets})
    return list(found.values())


def _declarations_by_column(frame: pd.DataFrame, columns: Declarations) -> dict[Name, Column]:
    if not isinstance(columns, Mapping):
        raise SurflowError("columns must map names to kinds, as in {'wind_dir': 'circular:360'}.")
    declared = {}
    for name, declaration in zip(find_columns(frame, columns), columns.values(), strict=True):
        try:
            declared[name] = parse_column(declaration)
        except SurflowError as error:
            raise SurflowError(f"Column {name!r}: {error}") from None
    return declared


def _codes_by_column(frame: pd.DataFrame, missing_values: object) -> dict[Name, tuple[Code, ...]]:
    if not isinstance(missing_values, Mapping):
        return dict.fromkeys(frame.columns, parse_codes(missing_values))
    names = find_columns(frame, missing_values)
    return dict(zip(names, map(parse_codes, missing_values.values()), strict=True))


def _limits_by_column(
    frame: pd.DataFrame, trace: Mapping[Hashable, float] | None
) -> dict[Name, float]:
    if trace is None:
        return {}
    if not isinstance(trace, Mapping):
        raise SurflowError('trace must map names to detection limits, as in {"precip": 0.01}.')
    pairs = zip(find_columns(frame, trace), trace.values(), strict=True)
    return {name: parse_limit(name, limit) for name, limit in pairs}


def _present_values(info: ColumnInfo, series: pd.Series) -> tuple[pd.Series, list[str]]:
    """The cells that are not missing, with traces as numbers; and sentences that count both."""
    present = series.dropna()
    remarks = []
    for code in info.missing_values:
        coded = is_coded(present, [code])
        if coded.any():
            present = present[~coded]
            remarks.append(f"The code {code!r} marks a gap in {_format_rows(coded.sum())}.")
    if info.trace:
        present = read_traces(present, info.trace)
        negative = present < 0
        if negative.any():
            raise SurflowError(
                f"{locate(present, negative)}, but an amount with a detection limit is zero or "
                "more. Correct it, or name it as a code for a gap."
            )
        traces = _format_rows((present == info.trace / 2).sum())
        remarks.append(f"A trace, between 0 and {info.trace:.7g}, in {traces}.")
    elif remarks and present.dtype == object:
        present = present.infer_objects()  # the codes may have been its only texts
    return present, remarks


def _format_rows(count: int) -> str:
    return "1 row" if count == 1 else f"{count:,} rows"
