"""Fitting a time series: its grid, its climate, its likelihood, its gaps and its faults."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from surflow.common.errors import SurflowError
from surflow.common.types import Data, FilePath
from surflow.conditionals.column.outcomes import require_possible
from surflow.conditionals.temporal import fitting
from surflow.conditionals.temporal.climate import Climate
from surflow.conditionals.temporal.faults import Faults
from surflow.conditionals.temporal.hiding import fit_gaps
from surflow.conditionals.temporal.region import Region
from surflow.conditionals.temporal.stability import (
    damp_slow_averages,
    match_correlations,
    match_frequencies,
)
from surflow.conditionals.temporal.timeline import Timeline
from surflow.core.randomness import numpy_generator
from surflow.io.parquet import Parquet, is_parquet
from surflow.model.options import Options
from surflow.schema.columns import Name
from surflow.schema.containers import FRAMES, container_of, dtypes_of
from surflow.schema.frames import find_columns
from surflow.schema.inspection import Schema
from surflow.schema.shapes import is_field
from surflow.tables.known import warn
from surflow.tables.read import Source, read_table
from surflow.training import now, within
from surflow.training.holdout import default_share, hold_out

from .clock import Clock
from .describe import choose_cycles, describe_record, describe_series, lacks_season
from .model import SeriesModel
from .records import RecordReader, as_table, require_series, with_keys

MIN_ROWS = 50
LEAST_HELD_OUT = 0.1  # the share of the time, so that it falls in several seasons
TRIAL_CELLS = 2**16  # of each simulation by which long ones are tuned
LEDGER_CELLS = 2**16
CELLS_A_SECOND = 4000  # that each of the last steps of a fit with a time limit may take on
DRAWS_A_SECOND = 16_000  # cells that can be simulated in about a third of one


def fit_series(
    data: Data | FilePath, options: Options, time: Name | bool | pd.Index, series: Name | None
) -> SeriesModel:
    """Fit a model to one or more series. `fit` documents the arguments."""
    if options.method not in ("auto", "autoregressive") or options.dequantization != "auto":
        raise SurflowError("A time series has one method, which is exact. Leave out the choice.")
    rng = numpy_generator()
    if isinstance(data, Parquet) or is_parquet(data):
        parquet = data if isinstance(data, Parquet) else Parquet(str(data))
        data = parquet.sample(parquet.rows, rng)
    name = _time_name(data, time, series)
    source = _read(data, options, name, series, rng)
    frame = source.frame

    labels = None
    numbers = np.zeros(len(frame), int)
    if series is not None:
        require_series(frame[series])
        labels = describe_series(frame[series])
        numbers, _ = pd.factorize(frame[series])
    clock = Clock.infer(frame[name], numbers)
    RecordReader(Schema([]), (), name, labels, clock).arrange(frame)  # refuses bad times early
    description = describe_record(source, options, name, labels, clock)
    reader = RecordReader(
        Schema(description.schema), tuple(description.columns), name, labels, clock
    )
    record = reader.arrange(frame)
    timeline = record.timeline
    require_possible(description.columns, torch.from_numpy(timeline.x), "in the data")

    span = int(np.ptp(timeline.times)) + 1
    notes = list(filter(None, [lacks_season(clock, span)]))
    if notes and span > (clock.year or 0) / 24:  # of a few days nobody would expect it
        warn(notes[0])
    is_held = _held_out(source, timeline.times[record.steps], rng)
    weights = record.by_step(source.weights)
    training = record.by_step(~is_held)
    held_out = record.by_step(is_held)

    count = len(record.labels)
    climate = Climate(description.modelled, description.given, choose_cycles(clock, span), count)
    climate = climate.to(options.device)
    with torch.no_grad():
        leave_one_out = climate.fit(timeline, weights, training)
        departures = climate.read(timeline)
        fitted = fitting.Record(departures, weights, training, held_out, leave_one_out)
        scores = climate.scores(departures)[training, : climate.modelled]
        region = Region.find(timeline.take(training), scores, count)

        last_cells = CELLS_A_SECOND * 0.03 * (options.deadline - now())
        deadline = within(options.deadline, 0.88)
        likelihood = fitting.fit_likelihood(climate, fitted, within(deadline, 0.45), rng)
        gaps = fit_gaps(climate, region, fitted, deadline)
        trial_cells = min(last_cells, TRIAL_CELLS)
        damp_slow_averages(likelihood, departures, trial_cells, rng)
        cells_left = DRAWS_A_SECOND * (options.deadline - now())
        match_frequencies(likelihood, departures, min(cells_left, 4 * TRIAL_CELLS), rng)
        if region is not None:
            match_correlations(likelihood, region, timeline, trial_cells, rng)
        faults = Faults(climate.modelled).to(options.device)
        faults.fit(likelihood, gaps, timeline, held_out, last_cells)

    container = "frame" if is_field(data) else container_of(data)
    model = SeriesModel(
        description.schema,
        clock,
        (int(timeline.times.min()), int(timeline.times.max())),
        _months_seen(clock, timeline),
        climate,
        likelihood,
        gaps,
        faults,
        container if container in FRAMES else "frame",
        () if is_field(data) else dtypes_of(data),
    )
    held_rows = np.flatnonzero(is_held)
    most = max(int(min(4 * last_cells, LEDGER_CELLS)) // climate.modelled, 500)
    held_rows = held_rows[:: math.ceil(len(held_rows) / most)]
    ledger, _ = model._ledger_of(record, held_rows)
    model.validation_ledger = ledger._noting(*notes)
    return model


def _time_name(data: Data, time: Name | bool | pd.Index, series: Name | None) -> Name:
    """The name of the time. An index without one is called "time"."""
    index = getattr(data, "index", None)
    if time is True or (isinstance(time, pd.Index) and time.equals(index)):
        time = getattr(index, "name", None) or "time"
    for name in (time, series):
        if not isinstance(name, str | int | None) or isinstance(name, bool):
            raise SurflowError(
                "time and series are each the name of one column or of the index. Build a time "
                "from its parts first, as with pandas.to_datetime."
            )
    if time == series:
        raise SurflowError(f"Column {time!r} cannot be both the time and the series.")
    assert isinstance(time, str | int)
    return time


def _read(
    data: Data, options: Options, time: Name, series: Name | None, rng: np.random.Generator
) -> Source:
    """Read the table. Other rows to validate on join it, since they have a place in its time."""
    frame = with_keys(as_table(data, time, series), time, series)
    validation = options.validation
    if isinstance(validation, str | int) and validation == time:  # as it is by default
        validation = None
    if isinstance(validation, pd.DataFrame) or is_field(validation) or is_parquet(validation):
        if not isinstance(options.weights, str | int | None):
            raise SurflowError("With other rows to validate on, the weights must be a column.")
        if is_parquet(validation):
            validation = pd.read_parquet(validation)
        others = with_keys(as_table(validation, time, series), time, series)
        validation = np.arange(len(frame) + len(others)) >= len(frame)
        frame = pd.concat([frame, others[find_columns(others, frame.columns)]])
    source = read_table(frame, replace(options, validation=validation), rng)
    if isinstance(source.validation, pd.DataFrame):
        raise SurflowError("Give the other rows to validate on as a pandas DataFrame, or a mask.")
    if len(source.frame) < MIN_ROWS:
        raise SurflowError(
            f"The data has too few rows: {len(source.frame)}, and a series needs {MIN_ROWS}."
        )
    return source


def _held_out(source: Source, times: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """(rows,) which to hold out. By default they are blocks of time, in all the series."""
    validation = source.validation
    if isinstance(validation, np.ndarray):
        if not 0 < validation.sum() < len(times) - MIN_ROWS / 2:
            raise SurflowError("The held-out rows must be some of the rows, and leave enough.")
        return validation
    if isinstance(validation, str | int):
        (label,) = find_columns(source.frame, validation)
        return hold_out(len(times), rng, groups=source.frame[label])
    assert isinstance(validation, float | None)
    share = max(default_share(len(times)), LEAST_HELD_OUT) if validation is None else validation
    return hold_out(len(times), rng, share, pd.Series(times, name="time"))


def _months_seen(clock: Clock, timeline: Timeline) -> tuple[int, ...]:
    """The twelfths of the year in which the record has a value."""
    times = timeline.times[~np.isnan(timeline.x).all(1)]
    return tuple(np.unique(clock.twelfths(times)).tolist())
