"""A table model's search for wrong rows and cells, from the user's table to the result."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from surflow.common.types import Table
from surflow.conditionals.anomalies.detector import Detector
from surflow.conditionals.anomalies.judge import HARD_BREACH, NOBODY, SOFT_BREACH
from surflow.conditionals.column.predictive import has_numbers
from surflow.core.randomness import seeded
from surflow.schema.columns import ColumnInfo
from surflow.schema.containers import container_of, in_container
from surflow.schema.frames import to_matrix, to_values
from surflow.schema.rules.check import copy_errors

from .blamed import COLUMNS, BlamedCells, with_one_type
from .cells import Cells
from .copies import copies_in, solve_originals
from .detection import detector_from_samples, expected_ranges, judge_of
from .known import known_frame
from .reader import FrameReader

VALUES_AT_ONCE = 2**18
LEAST_ROWS_AT_ONCE = 1024
LOOSE_COPY = 2.5  # cells, within which a copy agrees if the model has no rule for it
CLEARLY = 1.0  # nats


class Anomalies:
    """Scores rows, and names the cell to blame in each.

    Args:
        reader, cells: the model's.
        detector: the one from its fit. Without it, one is made from samples when first needed.
    """

    def __init__(self, reader: FrameReader, cells: Cells, detector: Detector | None) -> None:
        self.reader = reader
        self.cells = cells
        self.judge = judge_of(cells)
        self.fitted = detector
        self.columns = [*reader.modelled, *reader.given]
        self.positions = {column.name: j for j, column in enumerate(self.columns)}
        usable = [column for column in reader.schema.values() if column.modelled or column.copy_of]
        self.usable = [column.name for column in usable]
        self.has_texts = not all(map(has_numbers, usable))

    @cached_property
    def _from_samples(self) -> Detector:
        with seeded(0):
            return detector_from_samples(self.cells)

    @property
    def _detector(self) -> Detector:
        return self.fitted or self._from_samples.to(self._device)

    @property
    def _device(self) -> torch.device:
        return self.cells.codings[0].log_frequencies.device

    def table(self, rows: Table) -> Table:
        """The result of `Model.anomalies`, in the rows' container."""
        found = self.frame(known_frame(self.reader, rows))[COLUMNS]
        if not any(isinstance(value, str) for value in found.value.unique()):
            found = found.astype({"value": float})
        library, *_ = container_of(rows).split()
        is_foreign = library in ("polars", "pyarrow")
        return in_container(with_one_type(found), library) if is_foreign else found

    @torch.no_grad()
    def frame(self, rows: pd.DataFrame) -> pd.DataFrame:
        """`BlamedCells.table` for a plain frame. Its dtypes depend only on the model."""
        # A model that has only its joint draws proposals for the gaps.
        with seeded(0), self.cells.job(len(rows)):
            pieces = [self._examine(piece) for piece in self._pieces(rows)]
        return pd.concat(pieces, ignore_index=True).set_axis(rows.index)

    def _pieces(self, rows: pd.DataFrame) -> Iterator[pd.DataFrame]:
        """Runs of rows with all the columns, under the model's names for them."""
        labels = {str(label): label for label in rows.columns}
        size = max(VALUES_AT_ONCE // len(self.usable), LEAST_ROWS_AT_ONCE)
        for start in range(0, len(rows) or 1, size):
            piece = rows.iloc[start : start + size]
            absent = np.full(len(piece), np.nan)
            cells = {
                name: piece[labels[str(name)]].array if str(name) in labels else absent
                for name in self.usable
            }
            yield pd.DataFrame(cells).set_axis(piece.index)

    def _examine(self, frame: pd.DataFrame) -> pd.DataFrame:
        result = BlamedCells(frame, self.has_texts)
        if not len(frame):
            return result.table(np.empty(0))
        recorded = to_matrix(frame, self.columns)
        solved = solve_originals(self.reader.schema, frame, self.columns, recorded.copy())
        x = torch.from_numpy(solved).to(self._device)

        detector = self._detector
        findings = self.judge.examine(x, detector.new_label_rates)
        blamed = self.judge.blame(x, findings, detector.new_label_rates).cpu().numpy()
        disputes = list(self._disputes(frame))
        for copy, rows in disputes:
            penalty = HARD_BREACH if any(rule.declared for rule in copy.rules) else SOFT_BREACH
            findings.breaches[rows, self._source(copy)] += penalty
            blamed[rows] = self._source(copy)

        ranges = self._expected(x, blamed)
        for j in np.unique(blamed[blamed != NOBODY]).tolist():
            rows = np.flatnonzero(blamed == j)
            ends = ranges[:, rows]
            result.blame(self.columns[j], rows, ends)
            for copy in copies_in(self.reader.schema, frame):
                if self._source(copy) == j:  # it may have stood in for its original
                    has_copy = ~np.isnan(to_values(frame[copy.name].iloc[rows], copy))
                    told = np.isnan(recorded[rows, j]) & has_copy
                    result.blame(copy, rows[told], ends[:, told])
        for copy, rows in disputes:
            j = self._source(copy)
            rows = rows[blamed[rows] == j]
            if len(rows):
                rows = rows[~self._fits_better(copy, frame.iloc[rows], x[rows])]
                result.blame(copy, rows, np.tile(solved[rows, j], (2, 1)))
        return result.table(detector.score(x, findings).cpu().numpy())

    @torch.no_grad()
    def expect(self, frame: pd.DataFrame, x: Tensor, blamed: np.ndarray) -> pd.DataFrame:
        """Like `frame` without the scores, for rows x and the positions of the cells to blame."""
        result = BlamedCells(next(self._pieces(frame)), self.has_texts)
        ranges = self._expected(x, blamed)
        for j in np.unique(blamed).tolist():
            rows = np.flatnonzero(blamed == j)
            result.blame(self.columns[j], rows, ranges[:, rows])
        return result.table(np.full(len(x), np.nan))

    def _expected(self, x: Tensor, blamed: np.ndarray) -> np.ndarray:
        return expected_ranges(self.cells, x, torch.from_numpy(blamed).to(x.device)).cpu().numpy()

    # Copies

    def _source(self, copy: ColumnInfo) -> int:
        assert copy.copy_of
        return self.positions[copy.copy_of[0]]

    def _disputes(self, frame: pd.DataFrame) -> Iterator[tuple[ColumnInfo, np.ndarray]]:
        """Each copy that disagrees with its original, and the positions of the rows where."""
        for copy in copies_in(self.reader.schema, frame):
            errors = copy_errors(frame, self.columns[self._source(copy)], copy)
            rows = np.flatnonzero(errors > (0 if copy.rules else LOOSE_COPY))
            if len(rows):
                yield copy, rows

    def _fits_better(self, copy: ColumnInfo, frame: pd.DataFrame, x: Tensor) -> np.ndarray:
        """In which rows the other cells clearly side with a copy, and against its original."""
        assert copy.copy_of
        _, slope, offset = copy.copy_of
        j = self._source(copy)
        from_copy = x.clone()
        from_copy[:, j] = x.new_tensor((to_values(frame[copy.name], copy) - offset) / slope)
        surprises, breaches = self.judge.examine(
            torch.cat([x, from_copy]), self._detector.new_label_rates
        )
        against_original, against_copy = (surprises + breaches)[:, j].chunk(2)
        return (against_copy < against_original - CLEARLY).cpu().numpy()
