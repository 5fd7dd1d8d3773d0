"""What is normal at each time of day and year in each series, and the anomalies that are left.

Every feature of every column is regressed on harmonics of the cycles. A series' own coefficients
are shrunk towards those of all the series together, which also serve for an unseen one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise, starmap

import numpy as np
import torch
from torch import Tensor

from surflow.common.arguments import require_count
from surflow.common.registry import register
from surflow.conditionals.autoregressive.constants import DEFAULT_CONSTANTS, TableConstants
from surflow.conditionals.column.coding import ON_AXIS, ON_MARGINAL, ColumnCoding
from surflow.conditionals.correction.features import CellFeatures
from surflow.conditionals.rules import RuleSet
from surflow.core.modules import Float64Module, ModuleList
from surflow.schema.columns import ColumnInfo

from .timeline import Steps, Timeline

# The steps' worth of evidence that a series is like the others: in level, and in each harmonic.
LEVEL_PRIOR = 10.0
HARMONIC_PRIOR = 100.0
TREND_BLOCKS = 10  # of time, whose mean anomalies are tested for a slope
TREND_T = 4.5  # Student's t, which chance exceeds in 0.2% of records with independent blocks
LEAST_TREND = 0.2  # deviations of the anomalies, over the whole record

Cycle = tuple[float, int]  # a period in steps, and the number of its harmonics


@dataclass(frozen=True)
class Departures:
    """A timeline, divided into what is normal and what is not.

    Attributes:
        harmonics: (steps, harmonics) of the cycles.
        normals: (steps, features) of all the columns, side by side.
        anomalies: the features less their normals, with NaN in gaps.
        log_spreads: (steps, columns) how much each series varies, beside all of them together.
        known: (steps, columns).
    """

    timeline: Timeline
    harmonics: np.ndarray
    normals: np.ndarray
    anomalies: np.ndarray
    log_spreads: np.ndarray
    known: np.ndarray

    def take(self, steps: Steps) -> "Departures":
        arrays = (self.harmonics, self.normals, self.anomalies, self.log_spreads, self.known)
        return Departures(self.timeline.take(steps), *(array[steps] for array in arrays))


@register("series.Climate")
class Climate(Float64Module):
    """All that is fitted to each column alone.

    Args:
        modelled, given: the columns.
        cycles: the longest first.
        series: how many there are.
        constants: those of the codings, and of the networks that use them.

    Attributes:
        codings, features: those of the modelled columns, and then those of the given ones.
        spans: where each column's features lie among all of them.
        firsts: (columns,) where each span starts.
        coefficients: (series + 1, 1 + harmonics, features). The last are for an unseen series.
        log_spreads: (series + 1, columns).
        persistence: (features,) each anomaly's correlation with that of the step before.
        usual_changes: (columns,) the mean size of the change of the first anomaly in one step.
        trends: (columns,) its change over the whole record, or 0 if chance explains that.
    """

    codings: ModuleList[ColumnCoding]
    coefficients: Tensor
    log_spreads: Tensor
    persistence: Tensor
    usual_changes: Tensor
    trends: Tensor

    def __init__(
        self,
        modelled: Sequence[ColumnInfo],
        given: Sequence[ColumnInfo],
        cycles: Sequence[Cycle],
        series: int,
        constants: TableConstants = DEFAULT_CONSTANTS,
    ) -> None:
        super().__init__()
        for _, harmonics in cycles:
            require_count("The number of harmonics", harmonics, 1, 16)
        self.columns = [*modelled, *given]
        self.modelled = len(modelled)
        self.cycles = cycles
        self.series = series
        self.constants = constants
        self.rules = RuleSet(modelled, given)
        self.codings = ModuleList(ColumnCoding(column, constants.column) for column in self.columns)
        self.features = [CellFeatures(coding) for coding in self.codings]
        edges = list(accumulate((features.width for features in self.features), initial=0))
        self.spans = list(starmap(slice, pairwise(edges)))
        self.firsts = np.array(edges[:-1])
        self.width = edges[-1]
        self.owners = np.repeat(np.arange(len(self.columns)), np.diff(edges))
        self.harmonic_count = self.harmonics(np.zeros(1, int)).shape[1]

        shape = (series + 1, 1 + self.harmonic_count, self.width)
        self.register_float64("coefficients", torch.zeros(shape))
        self.register_float64("log_spreads", torch.zeros(series + 1, len(self.columns)))
        self.register_float64("persistence", torch.zeros(self.width))
        self.register_float64("usual_changes", torch.ones(len(self.columns)))
        self.register_float64("trends", torch.zeros(len(self.columns)))

    def harmonics(self, times: np.ndarray) -> np.ndarray:
        """(steps, harmonics). With two cycles, the shorter changes its shape over the longer."""
        waves = []
        for period, count in self.cycles:
            phases = 2 * np.pi * (times % period / period)[:, None] * np.arange(1, count + 1)
            waves.append(np.stack([np.cos(phases), np.sin(phases)], 2).reshape(-1, 2 * count))
        if len(waves) == 2:
            longer, shorter = waves
            waves += [longer[:, [k]] * shorter[:, :4] for k in range(2)]
        return np.hstack([np.empty((len(times), 0)), *waves]).astype(np.float32)

    def read(self, timeline: Timeline) -> Departures:
        """Take the normals out of a timeline's features."""
        features = self.features_of(timeline.x)
        harmonics = self.harmonics(timeline.times)
        series = timeline.series.clip(max=self.series)
        coefficients = as_array(self.coefficients)
        normals = coefficients[series, 0]
        for k, harmonic in enumerate(harmonics.T, 1):
            normals += harmonic[:, None] * coefficients[series, k]
        log_spreads = as_array(self.log_spreads)[series]
        known = ~np.isnan(features[:, self.firsts])
        return Departures(timeline, harmonics, normals, features - normals, log_spreads, known)

    def features_of(self, x: np.ndarray) -> np.ndarray:
        """(steps, features) from (steps, columns)."""
        return np.hstack([own.read(values) for own, values in zip(self.features, x.T, strict=True)])

    def scores(self, departures: Departures) -> np.ndarray:
        """(steps, columns) the anomalies in the marginal's view, where skew is gone."""
        return departures.anomalies[:, self.firsts + ON_MARGINAL]

    # Fitting

    def fit(self, timeline: Timeline, weights: np.ndarray, training: np.ndarray) -> list[Tensor]:
        """Fit to the training steps. The other steps with a weight are held out.

        Returns:
            For each column, the (steps,) `leave_one_out` of `ColumnCoding.views`.
        """
        leave_one_out = []
        for features, values in zip(self.features, timeline.x.T, strict=True):
            coding = features.coding
            x = features.tensor(values)
            codes = coding.outcomes.classify(x)
            found = coding.fit(x, codes, features.tensor(weights), features.tensor(training))
            leave_one_out.append(torch.zeros_like(x) if found is None else found)
        self._fit_normals(timeline.take(training), weights[training] / weights[training].mean())
        departures = self.read(timeline)
        self._fit_spreads(departures.take(training))
        self._fit_persistence(departures.take(training))
        self._fit_trends(departures)
        return leave_one_out

    def _fit_normals(self, timeline: Timeline, weights: np.ndarray) -> None:
        design = np.hstack([np.ones((len(timeline), 1)), self.harmonics(timeline.times)])
        features = self.features_of(timeline.x)
        priors = np.array([LEVEL_PRIOR] + [HARMONIC_PRIOR] * self.harmonic_count)
        bounds = np.searchsorted(timeline.series, np.arange(self.series + 1))
        coefficients = np.zeros(self.coefficients.shape)
        for span in self.spans:
            known = ~np.isnan(features[:, span.start])
            weighted = design * (weights * known)[:, None]
            y = np.nan_to_num(features[:, span])
            shared = np.linalg.solve(weighted.T @ design + np.diag(priors / 50), weighted.T @ y)
            coefficients[:, :, span] = shared
            residuals = y - design @ shared
            for series, own in enumerate(starmap(slice, pairwise(bounds))):
                gram = weighted[own].T @ design[own] + np.diag(priors)
                products = weighted[own].T @ residuals[own]
                coefficients[series, :, span] += np.linalg.solve(gram, products)
        self.coefficients = self.coefficients.new_tensor(coefficients)

    def _fit_spreads(self, departures: Departures) -> None:
        series = departures.timeline.series
        for j, scores in enumerate(self.scores(departures).T):
            known = departures.known[:, j]
            squares = scores[known].astype(float) ** 2 + 1e-9
            totals = np.bincount(series[known], squares / mean(squares), self.series + 1)
            counts = np.bincount(series[known], minlength=self.series + 1)
            ratios = (totals + HARMONIC_PRIOR) / (counts + HARMONIC_PRIOR)
            self.log_spreads[:, j] = self.log_spreads.new_tensor(np.log(ratios))

    def _fit_persistence(self, departures: Departures) -> None:
        steps = np.flatnonzero(departures.timeline.ages > 0)
        now = departures.anomalies[steps]
        before = departures.anomalies[steps - 1]
        squares = np.nansum((now**2 + before**2) / 2, 0, float)
        correlations = np.nansum(now * before, 0, float) / squares.clip(1e-9)
        self.persistence = self.persistence.new_tensor(correlations.clip(0, 0.9999))
        changes = np.abs(now - before)[:, self.firsts + ON_AXIS]
        usual = [max(mean(own[~np.isnan(own)]), 1e-4) for own in changes.T]
        self.usual_changes = self.usual_changes.new_tensor(usual)

    def _fit_trends(self, departures: Departures) -> None:
        for j, anomalies in enumerate(departures.anomalies[:, self.firsts + ON_AXIS].T):
            known = departures.known[:, j]
            if self.features[j].has_numbers and not self.features[j].circular and known.any():
                self.trends[j] = _trend(departures.timeline.times[known], anomalies[known])


def _trend(times: np.ndarray, anomalies: np.ndarray) -> float:
    """The change along a straight line through the means of blocks of time, if it is clear."""
    blocks = (times - times.min()) * TREND_BLOCKS // (np.ptp(times) + 1)
    counts = np.bincount(blocks)
    filled = np.flatnonzero(counts)
    if len(filled) < TREND_BLOCKS - 2:
        return 0.0
    means = np.bincount(blocks, anomalies)[filled] / counts[filled]
    (slope, _), covariance = np.polyfit(filled, means, 1, cov=True)
    change = slope * TREND_BLOCKS
    is_clear = slope**2 > TREND_T**2 * covariance[0, 0]
    return change if is_clear and abs(change) > LEAST_TREND * anomalies.std() else 0.0


def as_array(buffer: Tensor) -> np.ndarray:
    """A fitted buffer as float32, like the features that it is used with."""
    return buffer.float().cpu().numpy()


def mean(values: np.ndarray) -> float:
    """The mean, or 1 if there are no values."""
    return float(values.mean()) if len(values) else 1.0


def correlations(values: np.ndarray, least_pairs: int = 10) -> np.ndarray:
    """Of the (steps, columns) anomalies, over the steps at which both of two columns are known."""
    known = (~np.isnan(values)).astype(float)
    filled = np.nan_to_num(values).astype(float)
    squares = (filled**2).T @ known
    found = filled.T @ filled / np.sqrt(squares * squares.T).clip(1e-12)
    return np.where(known.T @ known >= least_pairs, found, 0)
