"""`SeriesModel`: a model of time series, wrapped so that it takes and returns the user's tables.

`Model` documents the public methods.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from surflow.common.arguments import require_count
from surflow.common.errors import SurflowError
from surflow.common.registry import register
from surflow.common.types import Data, Table
from surflow.conditionals.column.outcomes import require_possible
from surflow.conditionals.temporal.climate import Climate
from surflow.conditionals.temporal.faults import Faults
from surflow.conditionals.temporal.gaps import Gaps
from surflow.conditionals.temporal.likelihood import Likelihood
from surflow.core.ledger import Ledger
from surflow.core.randomness import numpy_generator, seeded
from surflow.model.base import NO_MASK, Model
from surflow.model.prediction import Prediction
from surflow.report.exhibits import Exhibits
from surflow.schema.columns import ColumnInfo, Name
from surflow.schema.containers import Dtypes, container_of, in_container
from surflow.schema.inspection import Schema
from surflow.schema.shapes import is_field
from surflow.tables.blamed import COLUMNS, with_one_type
from surflow.tables.model import MAX_IMPUTATIONS, require_room
from surflow.tables.predict import find_target
from surflow.tables.rules import require_rules_kept
from surflow.tables.writer import FrameWriter

from . import labelled
from .accounts import row_terms, series_ledger
from .clock import Clock
from .exhibits import SHOWN_ROWS, series_exhibits
from .filling import WholeTable
from .generator import MAX_STEPS, SAMPLE, Generator
from .questions import findings_table, predicted_cells
from .records import Record, RecordReader
from .skill import measure_skill


@register("series.SeriesModel")
class SeriesModel(Model[Data]):
    """A model of one or more time series.

    Args:
        columns: all the training data's columns, with its time and any series.
        clock: the grid of its times.
        extent: the first and the last step of the training data.
        months: the twelfths of the year in which that has values.
        climate, likelihood, gaps, faults: the fitted parts.
        container: the kind of table that ensembles are.
        dtypes: the training data's, where the columns do not tell them.
    """

    _kind = "series"

    def __init__(
        self,
        columns: tuple[ColumnInfo, ...],
        clock: Clock,
        extent: tuple[int, int],
        months: tuple[int, ...],
        climate: Climate,
        likelihood: Likelihood,
        gaps: Gaps,
        faults: Faults,
        container: str = "frame",
        dtypes: Dtypes = (),
    ) -> None:
        super().__init__(Schema(columns))
        self._climate = climate
        self._likelihood = likelihood
        self._gaps = gaps
        self._faults = faults
        self._modelled = tuple(climate.columns[: climate.modelled])
        self._given = tuple(climate.columns[climate.modelled :])
        keys = {column.kind: column for column in columns}
        time = keys["time"].name
        self._reader = RecordReader(
            self.schema, (*climate.columns,), time, keys.get("series"), clock
        )
        self._writer = FrameWriter(self.schema, self._modelled, self._given, container, dtypes)
        parts = (likelihood, gaps.region, self._reader, self._writer)
        self._generator = Generator(*parts, extent, months)
        self._in_memory = replace(self._generator, in_memory=True)
        self.register_buffer("_like", torch.empty(0), persistent=False)

    def __repr__(self) -> str:
        return f"Model of a time series of {len(self._modelled)} columns, exact\n{self.schema!r}"

    @property
    def _term_names(self) -> list[str]:
        return [str(column.name) for column in self._modelled]

    def _like_input(self, data: Data, table: pd.DataFrame) -> Any:
        """A table with a row for each of the data's, in its container."""
        if is_field(data):
            return labelled.on_coordinates(data, self._reader.time, self._reader.series_name, table)
        library, *_ = container_of(data).split()
        return in_container(table, library) if library in ("polars", "pyarrow") else table

    # Scoring

    def _terms(self, data: Data, k: int = 1) -> pd.DataFrame:
        require_count("k", k, 1)
        record = self._reader.read(data)
        rows = np.arange(len(record.frame))
        (terms,) = row_terms(
            self._likelihood, self.schema, record, rows, [self._likelihood.fullest]
        )
        return pd.DataFrame(terms, record.frame.index, self._term_names)

    def log_prob(self, data: Data, *, k: int = 1, seed: int | None = None) -> Data:
        return self._as_scores(data, self._terms(data, k).to_numpy().sum(1))

    def _as_scores(self, data: Data, scores: np.ndarray) -> Data:
        if not is_field(data):
            return scores
        return self._like_input(data, pd.DataFrame({"log_likelihood": scores}))["log_likelihood"]

    def terms(self, data: Data, *, seed: int | None = None) -> Data:
        terms = self._like_input(data, self._terms(data))
        return terms.to_dataarray("term") if is_field(data) else terms

    def ledger(self, data: Data, *, k: int = 1, seed: int | None = None) -> Ledger:
        ledger, _ = self._ledger_and_scores(data, k=k)
        return ledger

    def _ledger_and_scores(
        self, data: Data, *, k: int = 1, seed: int | None = None
    ) -> tuple[Ledger, Data]:
        require_count("k", k, 1)
        record = self._reader.read(data)
        ledger, scores = self._ledger_of(record, np.arange(len(record.frame)))
        return ledger, self._as_scores(data, scores)

    @torch.no_grad()
    def _ledger_of(self, record: Record, rows: np.ndarray) -> tuple[Ledger, np.ndarray]:
        return series_ledger(self._likelihood, self.schema, record, rows)

    def gaussianize(self, data: Data, *, missing: bool = True, seed: int | None = None) -> Data:
        record = self._read_possible(data, "the data")
        with seeded(seed):
            z = self._likelihood.normal_scores(record.timeline, record.present, missing)
        names = [column.name for column in self._modelled]
        return self._like_input(data, pd.DataFrame(record.by_row(z), record.frame.index, names))

    def degaussianize(self, z: Data, *, given: Data | None = None, missing: bool = True) -> Data:
        raise SurflowError("A time series is not degaussianized. Use simulate or forecast.")

    def _read_possible(self, data: Data, where: str, partly: bool = False) -> Record:
        """Read rows that answers rest on, and refuse those that break a declared bound or rule."""
        record = self._reader.read(data, partly)
        require_possible(self._climate.columns, torch.from_numpy(record.timeline.x), f"in {where}")
        require_rules_kept(self.schema, record.frame, where)
        return record

    # Looking both ways

    def impute(
        self,
        data: Data,
        *,
        n: int | None = None,
        k: int = 64,
        mask: object = None,
        seed: int | None = None,
    ) -> Data | list[Data]:
        if mask is not None:
            raise SurflowError(NO_MASK)
        count = 1 if n is None else n
        require_count("n", count, 1, MAX_IMPUTATIONS)
        require_count("k", k, 1)
        record = self._read_possible(data, "the data")
        require_room(int(count) * len(record.timeline), record.frame.shape[1])
        whole = WholeTable.of(self._reader.table(data), record, self._reader)
        results = []
        with seeded(seed):
            order = self._likelihood.order
            for x in self._gaps.impute(record.timeline, order, int(count), numpy_generator()):
                filled = whole.filled(x, self._writer)
                filled.attrs["effective_sample_size"] = float(k)
                results.append(self._as_filled(data, filled))
        return results[0] if n is None else results

    def _as_filled(self, data: Data, filled: pd.DataFrame) -> Data:
        if is_field(data):
            return labelled.with_values(data, self._reader.time, self._reader.series_name, filled)
        return in_container(filled, container_of(data))

    def predict(self, rows: Data, target: Name | None = None) -> Prediction:
        column = find_target(self.schema, self._modelled, target)
        record = self._read_possible(rows, "the rows", partly=True)
        predicted = predicted_cells(self._gaps, record, column)
        is_pandas = isinstance(rows, pd.DataFrame | pd.Series)
        container = "frame" if is_pandas or is_field(rows) else container_of(rows)
        return Prediction(replace(predicted, is_labelled=is_pandas, container=container))

    def anomalies(self, rows: Data) -> Data:
        found = self._findings(rows)[[*COLUMNS, "fault"]]
        if not any(isinstance(value, str) for value in found.value.unique()):
            found = found.astype({"value": float})
        is_pandas = isinstance(rows, pd.DataFrame | pd.Series | dict)
        return self._like_input(
            rows, found if is_pandas or is_field(rows) else with_one_type(found)
        )

    def _findings(self, rows: Data) -> pd.DataFrame:
        record = self._reader.read(rows, partly=True)
        findings = self._faults.find(self._likelihood, self._gaps, record.timeline)
        return findings_table(findings, record, self._modelled)

    # Ensembles

    def forecast(
        self,
        history: Data,
        *,
        steps: int,
        n: int = 100,
        given: Data | None = None,
        seed: int | None = None,
    ) -> Table:
        record = self._read_possible(history, "the history")
        pieces = self._in_memory.forecast(record, steps, n, given, seed)
        return self._joined(
            pieces, self._writer.container_for(None if is_field(history) else history)
        )

    def simulate(
        self,
        start: object,
        end: object,
        *,
        n: int = 1,
        given: Data | None = None,
        seed: int | None = None,
    ) -> Table:
        times = self._reader.clock.steps_between(start, end)
        pieces = self._in_memory.simulate(times, n, given, seed)
        return self._joined(pieces, self._writer.container)

    def sample(
        self,
        n: int,
        *,
        given: Data | None = None,
        known: Data | None = None,
        missing: bool = True,
        seed: int | None = None,
    ) -> Table:
        if known is not None or self._given:
            raise SurflowError(
                "A time series takes known cells in impute, and given ones in simulate or forecast."
            )
        require_count("The number of samples", n, 1, MAX_STEPS)
        first, _ = self._generator.extent
        pieces = self._in_memory.simulate(range(first, first + n), 1, given, seed)
        return self._joined(
            (piece.drop(columns=SAMPLE) for piece in pieces), self._writer.container
        )

    def _joined(self, pieces: Iterator[pd.DataFrame], container: str) -> Table:
        return in_container(pd.concat(pieces, ignore_index=True), container)

    # The report

    def _converted(self, data: Data) -> pd.DataFrame:
        return self._reader.table(data)

    @property
    def _rows_shown(self) -> int:
        return SHOWN_ROWS

    @property
    def _schemes(self) -> None:
        return None

    def _status_on(self, data: Data) -> str:
        return "exact"

    def _exhibits(
        self, data: Data, given: Data | None, scores: Data, typical: np.ndarray, worst: np.ndarray
    ) -> Exhibits:
        record = self._reader.read(data)
        findings = self._findings(data)
        parts = (self._likelihood, self._reader, self._writer)
        exhibits = series_exhibits(*parts, record, findings, np.asarray(scores), len(worst))
        exhibits.skills = measure_skill(self._gaps, record)
        return exhibits
