"""Step 2 of a table's fit: find each column's kind, and whether it is modelled or given."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from surflow.common.errors import SurflowError
from surflow.model.options import Options, absent
from surflow.schema.columns import ColumnInfo, Name
from surflow.schema.frames import find_columns, to_matrix
from surflow.schema.inspection import Schema, describe_columns
from surflow.schema.spikes import warn_of_spikes

from .inspection import IGNORED
from .read import Source
from .rules import add_rules, require_rules_kept

SPIKE_ROWS = 100_000  # the most rows that are searched for spikes


@dataclass(frozen=True)
class Description:
    """A table with its columns described.

    Attributes:
        source: the table.
        schema: all its columns, including those that are left out.
        modelled: the columns that are scored.
        given: the columns that the scores are conditional on.
    """

    source: Source
    schema: tuple[ColumnInfo, ...]
    modelled: tuple[ColumnInfo, ...]
    given: tuple[ColumnInfo, ...]

    @property
    def columns(self) -> list[ColumnInfo]:
        """The columns that training reads, the modelled ones first."""
        return [*self.modelled, *self.given]


def describe_table(source: Source, options: Options) -> Description:
    """Describe the columns and their rules, and warn of values that would grow a spike."""
    frame = source.frame
    given_labels = _labels(frame, options.given)
    targets = _labels(frame, options.target)
    schema = describe_columns(
        frame,
        options.columns,
        _reasons_to_leave_out(frame, options, given_labels),
        given_labels,
        source.total_rows,
        options.missing_values,
        options.trace,
        targets,
    )
    schema = add_rules(frame, schema, options.rules, options.find_rules)
    if isinstance(source.validation, pd.DataFrame):
        require_rules_kept(Schema(schema), source.validation, "the validation data")
    if targets:
        given_labels = _inputs(dict(zip(frame, schema, strict=True)), targets, given_labels)
    given = [column for label, column in zip(frame, schema, strict=True) if label in given_labels]
    modelled = [column for column in schema if column.modelled and column not in given]
    _require_usable(schema, modelled, given)

    numeric = [column for column in modelled if not column.labels]
    thinned = frame.iloc[:: 1 + len(frame) // SPIKE_ROWS]
    uniform_noise = options.dequantization == "uniform"
    for column, x in zip(numeric, to_matrix(thinned, numeric).T, strict=True):
        values, counts = np.unique(x[np.isfinite(x)], return_counts=True)
        subject = f"Column {column.name!r}"
        warn_of_spikes(subject, column, values, counts, uniform_noise=uniform_noise)
    return Description(source, tuple(schema), tuple(modelled), tuple(given))


def _labels(frame: pd.DataFrame, names: Any) -> list[Name]:
    """Find the frame's labels for an option that names columns."""
    return find_columns(frame, () if absent(names) else names)


def _inputs(columns: dict[Name, ColumnInfo], targets: list[Name], given: list[Name]) -> list[Name]:
    """List the columns from which the target is predicted, which are all the usable others."""
    if len(targets) > 1:
        raise SurflowError("The target is one column. Without a target, any can be predicted.")
    (target,) = targets
    if target in given:
        raise SurflowError(f"Column {target!r} cannot be both the target and given.")
    if not columns[target].modelled:
        raise SurflowError(f"Cannot predict column {target!r}: {columns[target].evidence}")
    usable = [label for label, column in columns.items() if column.modelled or label in given]
    return [label for label in usable if label != target]


def _reasons_to_leave_out(
    frame: pd.DataFrame, options: Options, given_labels: list[Name]
) -> dict[Name, str]:
    reasons = dict.fromkeys(_labels(frame, options.ignore), IGNORED)
    if isinstance(options.weights, str | int):
        (label,) = find_columns(frame, options.weights)
        reasons[label] = "It holds the rows' weights."
    if isinstance(options.validation, str | int):
        (label,) = find_columns(frame, options.validation)
        if label not in [*given_labels, *find_columns(frame, options.columns)]:
            reasons[label] = "It only chooses the validation rows."
    return reasons


def _require_usable(
    schema: list[ColumnInfo], modelled: list[ColumnInfo], given: list[ColumnInfo]
) -> None:
    for column in given:
        if not column.modelled:
            raise SurflowError(f"Cannot condition on column {column.name!r}: {column.evidence}")
    if not modelled:
        reasons = [f"{c.name!r} is {'given' if c in given else c.kind}" for c in schema[:10]]
        raise SurflowError(f"No column is left to model: {'; '.join(reasons)}.")
