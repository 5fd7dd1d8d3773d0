"""A series' report: its record beside simulations of the same times."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from surflow.conditionals.temporal.likelihood import Likelihood
from surflow.conditionals.temporal.simulation import Simulator
from surflow.conditionals.temporal.timeline import Timeline
from surflow.core.randomness import numpy_generator
from surflow.report.exhibits import Band, Culprit, Exhibits
from surflow.schema.columns import ColumnInfo
from surflow.tables.blamed import each_fault_once, spell_cells
from surflow.tables.exhibits import table_exhibits
from surflow.tables.impossible import judge_samples
from surflow.tables.writer import FrameWriter

from .clock import Clock
from .ensembles import Ensemble
from .records import Record, RecordReader

SHOWN_ROWS = 10_000
SHOWN_COLUMNS = 4
SIMULATED_CELLS = 2**20
MOST_STEPS = 20_000  # the latest of one series are shown
MEMBERS = (10, 40)
FAN_MEMBERS = 200
LEAST_YEARS = 3


def series_exhibits(
    likelihood: Likelihood,
    reader: RecordReader,
    writer: FrameWriter,
    record: Record,
    findings: pd.DataFrame,
    scores: np.ndarray,
    count: int,
) -> Exhibits:
    """Simulate the series that has the most values, and list `count` of the strangest rows."""
    climate = likelihood.climate
    timeline = record.timeline
    has_values = ~np.isnan(timeline.x[:, : climate.modelled]).all(1)
    series = int(np.bincount(timeline.series, has_values).argmax())
    steps = np.flatnonzero((timeline.series == series) & has_values)
    steps = np.arange(max(steps[0], steps[-1] + 1 - MOST_STEPS), steps[-1] + 1)
    shown = timeline.take(steps)

    simulator = Simulator(likelihood)
    members = int(np.clip(SIMULATED_CELLS // shown.x.size, *MEMBERS))
    paths = _draw(simulator, shown.take(slice(0)), shown, members)
    samples = writer.frame(paths.reshape(-1, paths.shape[2])[: 10 * SHOWN_ROWS].copy())
    paths[:, np.isnan(shown.x)] = np.nan

    present = np.intersect1d(steps, record.steps)[-SHOWN_ROWS:]
    z = likelihood.normal_scores(timeline, present, missing=True)
    names = [column.name for column in writer.modelled]
    exhibits = table_exhibits(
        writer.modelled,
        writer.given,
        writer.frame(timeline.x[present]),
        writer.frame(paths[0, present - steps[0]]),
        pd.DataFrame(z, columns=names),
        _culprits(reader, record, findings, scores, count),
    )
    exhibits.two_sample_sides = None  # that test needs independent rows
    exhibits.plausibility = judge_samples(
        reader.schema, writer.modelled, record.frame, samples, climate.codings
    )

    on_lines = [j for j, own in enumerate(climate.features) if own.has_numbers and not own.circular]
    columns = [j for j in on_lines if j < climate.modelled][:SHOWN_COLUMNS]
    lead = min(round(2 * (reader.clock.day or 10)), 96, len(shown) // 3)
    fan = _draw(
        simulator,
        shown.take(slice(len(shown) - lead)),
        shown.take(slice(len(shown) - lead, None)),
        FAN_MEMBERS,
    )
    for j in columns:
        column = climate.columns[j]
        values = np.vstack([shown.x[:, j], paths[..., j]])
        if np.isfinite(values[0]).sum() > 2:
            bands = list(_bands(column, reader.clock, shown.times, values))
            exhibits.bands[str(column.name)] = [
                *bands,
                _fan(column, reader.clock, values[0], fan[..., j]),
            ]
    which = "" if reader.series is None else f" of the series {record.labels[series]!r}"
    exhibits.remarks["time"] = (
        f"The record{which} beside {members} simulations of the same {len(shown):,} steps, which "
        "have its gaps. A band holds 90% of them, so the record should leave it at times."
    )
    return exhibits


def _draw(simulator: Simulator, history: Timeline, future: Timeline, members: int) -> np.ndarray:
    """(members, steps, columns) over the future's steps, with its given columns."""
    times = range(future.times[0], future.times[0] + len(future)) if len(future) else range(0)
    if not times:
        return np.empty((members, 0, future.x.shape[1]))
    given = future.x[:, simulator.climate.modelled :]
    ensemble = Ensemble(simulator, None, times, future.series[:1], [history], [given])
    pieces = [
        piece.x.reshape(-1, future.x.shape[1])
        for piece in ensemble.pieces(members, numpy_generator())
    ]
    return np.concatenate(pieces).reshape(members, len(future), -1)


def _culprits(
    reader: RecordReader, record: Record, findings: pd.DataFrame, scores: np.ndarray, count: int
) -> list[Culprit]:
    """The strangest rows. A fault that lasts is listed once."""
    found = each_fault_once(findings.reset_index(drop=True)).nlargest(count, "score")
    culprits = []
    for row, (observed, expected) in zip(found.itertuples(), spell_cells(found), strict=True):
        keys = [reader.time] if reader.series is None else [reader.time, reader.series.name]
        where = ", ".join(str(record.frame[key].iloc[row.Index]) for key in keys)
        part = str(row.column) if row.fault == "spike" else f"{row.column} ({row.fault})"
        blamed = Culprit(where, scores[row.Index], part, observed, math.nan, math.nan)
        culprits.append(blamed._replace(expected=expected, p_value=row.p_value))
    return culprits


def _bands(
    column: ColumnInfo, clock: Clock, times: np.ndarray, values: np.ndarray
) -> Iterator[Band]:
    """From (1 + members, steps) values, of which the first are the record."""
    name = str(column.name)
    table = pd.DataFrame(values.T)

    def band(title: str, x_label: str, y_label: str, curves: pd.DataFrame, log: str = "") -> Band:
        record, *members = curves.to_numpy().T
        return Band(
            title, x_label, y_label, curves.index.to_numpy(), record, np.array(members), log
        )

    anomalies = table
    if clock.year and clock.year >= 4 and len(times) >= clock.year / 2:
        months = clock.twelfths(times) + 1
        yield band("Seasonal cycle", "month", f"mean {name}", table.groupby(months).mean())
        anomalies = anomalies - anomalies.groupby(months).transform("mean")
    if clock.day:
        hours = clock.hours(times)
        x_label = "hour (UTC)" if clock.zone else "hour"
        yield band("Daily cycle", x_label, f"mean {name}", table.groupby(hours).mean())
        anomalies = anomalies - anomalies.groupby(hours).transform("mean")

    lags = np.unique(np.geomspace(1, max(min(len(times) / 10, 400), 2), 30).round().astype(int))
    variances = (anomalies**2).mean().clip(lower=1e-300)
    correlations = pd.DataFrame(
        [(anomalies * anomalies.shift(lag)).mean() / variances for lag in lags], lags
    )
    yield band(
        "Autocorrelation of anomalies",
        f"lag, in steps of {clock}",
        "correlation",
        correlations,
        "x",
    )

    floor = column.bounds[0]
    if floor is not None and floor in column.atoms:
        states = {f"Spells at {floor:g}": table == floor, f"Spells over {floor:g}": table > floor}
    else:
        states = {"Spells over the normal": anomalies > 0}
    for title, is_in in states.items():
        counts = pd.DataFrame(
            {member: _spell_counts(own.to_numpy()) for member, own in is_in.items()}
        )
        counts = counts.fillna(0).iloc[: 2 * max(counts[0].count(), 1)]
        yield band(title, "length, in steps", "spells at least so long", counts, "y")

    if clock.year and clock.year >= 4:
        years = table.groupby(times // clock.year)
        maxima = years.max()[years.count()[0] > 0.8 * clock.year]
        if len(maxima) >= LEAST_YEARS:
            periods = (len(maxima) + 1) / np.arange(len(maxima), 0, -1)
            ranked = pd.DataFrame(np.sort(maxima, 0), periods)
            yield band("Annual maxima", "return period, in years", name, ranked, "x")


def _spell_counts(is_in: np.ndarray) -> pd.Series:
    """For each length from 1, the number of runs that are at least so long."""
    edges = np.flatnonzero(np.diff(np.r_[0, is_in, 0]))
    counts = np.bincount(edges[1::2] - edges[::2], minlength=2)[::-1].cumsum()[::-1][1:]
    return pd.Series(counts, np.arange(1, len(counts) + 1))


def _fan(column: ColumnInfo, clock: Clock, record: np.ndarray, paths: np.ndarray) -> Band:
    lead = paths.shape[1]
    shown = record[-2 * lead :] if lead else record[:0]
    members = np.full((len(paths), len(shown)), np.nan)
    members[:, len(shown) - lead :] = paths
    x = np.arange(len(shown)) + 1 + lead - len(shown)
    return Band(
        "A forecast of the last steps",
        f"lead, in steps of {clock}",
        str(column.name),
        x,
        shown,
        members,
    )
