"""Predictions and anomalies in a series. Both look at all the other cells, before and after."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from surflow.conditionals.column.conditional import Conditional
from surflow.conditionals.column.predictive import has_numbers
from surflow.conditionals.temporal.faults import KINDS, NOBODY, Findings
from surflow.conditionals.temporal.gaps import Gaps
from surflow.conditionals.temporal.timeline import Timeline
from surflow.model.predicted import Predicted
from surflow.schema.columns import ColumnInfo
from surflow.schema.frames import find_columns
from surflow.tables.blamed import BlamedCells
from surflow.tables.predict import MAX_ROWS_AT_ONCE

from .records import Record


def predicted_cells(gaps: Gaps, record: Record, column: ColumnInfo) -> Predicted:
    """One column in each of the user's rows, given all the cells but that one."""
    climate = gaps.climate
    name = column.copy_of[0] if column.copy_of else column.name
    j = [own.name for own in climate.columns].index(name)
    conditional = hidden_cells(gaps, record.timeline, j, record.steps)
    source = "the cells before, after and beside each"
    coding = climate.codings[j]
    return Predicted(column, coding, conditional, MAX_ROWS_AT_ONCE, record.frame.index, source)


def hidden_cells(
    gaps: Gaps, timeline: Timeline, j: int, steps: np.ndarray
) -> Callable[[slice], Conditional]:
    """A function from a slice of these steps to column j's distribution there, were it hidden."""
    climate = gaps.climate
    wanted = np.zeros((len(timeline), climate.modelled), bool)
    wanted[steps, j] = True
    done, _, described = zip(*gaps.leave_out(gaps.read(timeline), wanted), strict=True)
    in_time = np.vstack(described)[np.concatenate(done).argsort()]
    by_step = in_time[steps.argsort().argsort()]

    def conditional(rows: slice) -> Conditional:
        others = climate.features[j].tensor(timeline.x[steps[rows]])
        return climate.rules.restrict(gaps.conditional(j, by_step[rows]), j, others)

    return conditional


def findings_table(
    findings: Findings, record: Record, modelled: tuple[ColumnInfo, ...]
) -> pd.DataFrame:
    """`BlamedCells.table` under the rows' index, with the kind of each fault."""
    frame = record.frame
    result = BlamedCells(frame, has_texts=not all(map(has_numbers, modelled)))
    blamed = findings.columns[record.steps]
    for j in np.unique(blamed[blamed != NOBODY]).tolist():
        rows = np.flatnonzero(blamed == j)
        (label,) = find_columns(frame, modelled[j].name)
        result.blame(replace(modelled[j], name=label), rows, findings.ranges[:, record.steps[rows]])
    table = result.table(findings.scores[record.steps])
    faults = np.array(KINDS, object)[findings.kinds[record.steps]]
    table["fault"] = pd.Series(np.where(blamed == NOBODY, None, faults), dtype=object)
    return table.set_axis(frame.index)
