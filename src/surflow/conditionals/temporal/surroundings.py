"""What the networks are told about a gap: the Gaussian answer, and what that one cannot know.

An autoregression of a few lags misses slow offsets between columns, changes of variability, and
relations that are not linear. So a gap is also described by the nearest known values, by averages
over windows on both sides of it, and by the other columns of its own step.

The order and the scales of these inputs are part of the model file's format.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from surflow.conditionals.column.coding import ON_MARGINAL, VIEWS
from surflow.conditionals.correction.features import FURTHEST, ROUNDNESS
from surflow.kernels.averages import moving_average

from .climate import Climate, Departures
from .smoother import Autoregression
from .timeline import Steps, steps_since

ONE_SIDED = (2, 12)  # the timescales of the windows that look back and ahead apart,
TWO_SIDED = (48, 192)  # and of those that look both ways at once
DAYS = (2, 8)  # the same in days, for the steps at the same time of day
OTHERS = 8  # the most other coordinates that are described
FAR = 4096  # steps, beyond which a known value is as good as none


@dataclass(frozen=True)
class Evidence:
    """What is known of a timeline, with a coordinate for each column and for each regional mean.

    Attributes:
        departures: its steps. Only `known` tells which of their cells may be read.
        z: (steps, views, coordinates) anomalies.
        known: (steps, coordinates).
    """

    departures: Departures
    z: np.ndarray
    known: np.ndarray

    def __len__(self) -> int:
        return len(self.known)

    def take(self, steps: Steps) -> "Evidence":
        return Evidence(self.departures.take(steps), self.z[steps], self.known[steps])

    def without(self, hidden: np.ndarray) -> "Evidence":
        """The same, with the cells of a (steps, first coordinates) mask unknown."""
        known = self.known.copy()
        known[:, : hidden.shape[1]] &= ~hidden
        return Evidence(self.departures, self.z, known)


def count_inputs(climate: Climate, coordinates: int) -> int:
    windows = 2 * len(ONE_SIDED) + len(TWO_SIDED) + (len(DAYS) if _day(climate) else 0)
    return 10 + climate.harmonic_count + 2 * 5 + 6 * windows + 5 * min(OTHERS, coordinates - 1)


def _day(climate: Climate) -> int:
    """The steps in the shortest cycle, if they are a whole number that is not too large, or 0."""
    period = min((period for period, _ in climate.cycles), default=0)
    return round(period) if period == round(period) and period <= 2**11 else 0


class Surroundings:
    """The Gaussian answers for all the gaps of some evidence, and the inputs for any of them.

    Attributes:
        smoothed: one for each view.
        means, deviations: (steps, views, coordinates) of the anomalies.
    """

    def __init__(
        self, climate: Climate, gaussians: Sequence[Autoregression], evidence: Evidence
    ) -> None:
        self.climate = climate
        self.gaussians = gaussians
        self.evidence = evidence
        self.timeline = evidence.departures.timeline
        self.smoothed = [
            gaussian.smooth(evidence.z[:, view], evidence.known, self.timeline.ages)
            for view, gaussian in enumerate(gaussians)
        ]
        self.means = np.stack([own.means for own in self.smoothed], 1, dtype=np.float32)
        self.deviations = np.stack([own.deviations() for own in self.smoothed], 1, dtype=np.float32)

    @cached_property
    def _pulls(self) -> np.ndarray:
        """(steps, coordinates) how odd each known cell is among the others, in deviations."""
        gaussian = self.gaussians[ON_MARGINAL]
        pull = gaussian.pull(self.smoothed[ON_MARGINAL].means, self.timeline.ages)
        return np.arcsinh((pull / np.sqrt(gaussian.precisions())).astype(np.float32))

    @cached_property
    def _residuals(self) -> np.ndarray:
        """(steps, views, coordinates) from the other cells of the same step."""
        pairs = zip(self.gaussians, self.smoothed, strict=True)
        residuals = [gaussian.row_residuals(own.means) for gaussian, own in pairs]
        return np.stack(residuals, 1, dtype=np.float32)

    def answer(self, j: int, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The (steps, views) means of column j's places, and their deviations."""
        normals = self.evidence.departures.normals[steps, self.climate.spans[j]]
        means = normals[:, :VIEWS] + self.means[steps, :, j]
        furthest = np.array(FURTHEST, np.float32)
        deviations = self.deviations[steps, :, j]
        features = self.climate.features[j]
        if features.has_numbers and features.coding.column.step and not features.circular:
            # A spread far under a cell's width means nothing.
            deviations = np.hypot(deviations, 0.25 / features.coding.axis.scale.item())
        return means.clip(-furthest, furthest), deviations

    def inputs(self, j: int, steps: np.ndarray, related: Sequence[int]) -> np.ndarray:
        """(steps, inputs) for some gaps of column j."""
        departures = self.evidence.departures
        known = self.evidence.known[:, j]
        means, deviations = self.answer(j, steps)
        span = self.climate.spans[j]
        normals = departures.normals[steps, span]
        blocks = [means, np.log(deviations) / 2 + 0.7, normals[:, :VIEWS], normals[:, -1:]]
        blocks += [departures.log_spreads[steps, j, None], departures.harmonics[steps]]
        blocks.append(self.evidence.known[steps].mean(1, keepdims=True) - 0.5)
        blocks.append(np.abs(self._pulls[steps]).mean(1, keepdims=True))

        # A column with no indicator repeats its roundness in that place.
        extras = [span.start + ROUNDNESS, min(span.start + ROUNDNESS + 1, span.stop - 1)]
        kinds = np.where(known[:, None], departures.anomalies[:, extras], 0)
        blocks += self._nearest(j, steps, kinds, deviations)
        blocks += self._windows(j, steps, kinds, deviations)
        for other in related[:OTHERS]:
            blocks += self._of_other(other, steps)
        return np.hstack(blocks, dtype=np.float32)

    def _nearest(
        self, j: int, steps: np.ndarray, kinds: np.ndarray, deviations: np.ndarray
    ) -> list[np.ndarray]:
        """The nearest known cell on each side: how far it is, and how unlike the answer."""
        known = self.evidence.known[:, j]
        before = steps_since(known)[steps]
        after = steps_since(known[::-1])[::-1][steps]
        sides = [(-1, before, self.timeline.ages), (1, after, self.timeline.remaining)]
        blocks = []
        for sign, distances, room in sides:
            exists = (distances <= room[steps])[:, None]
            nearest = steps + sign * distances * exists[:, 0]
            differences = (self.means[nearest, :, j] - self.means[steps, :, j]) / deviations
            log_distances = np.log(np.where(exists, distances[:, None].clip(1, FAR), FAR))
            blocks += [np.arcsinh(differences), kinds[nearest], log_distances / 2 - 1]
        return blocks

    def _windows(
        self, j: int, steps: np.ndarray, kinds: np.ndarray, deviations: np.ndarray
    ) -> list[np.ndarray]:
        """Means over the known cells nearby, of the residuals, the pulls' sizes and the kinds."""
        known = self.evidence.known[:, j, None]
        residuals = self._residuals[:, :, j]
        sizes = np.abs(self._pulls[:, j, None]) - 0.6
        values = np.hstack([residuals, 2 * sizes, kinds, np.ones_like(sizes)]) * known
        mirrored = np.ascontiguousarray(values[::-1])

        def sides(timescale: int, stride: int = 1) -> tuple[np.ndarray, np.ndarray]:
            back = moving_average(values, self.timeline.ages, timescale, stride)
            ahead = moving_average(mirrored, self.timeline.remaining[::-1], timescale, stride)
            return back[steps], ahead[len(values) - 1 - steps]

        sums = [side for timescale in ONE_SIDED for side in sides(timescale)]
        sums += [np.add(*sides(timescale)) / 2 for timescale in TWO_SIDED]
        day = _day(self.climate)
        sums += [np.add(*sides(timescale, day)) / 2 for timescale in DAYS if day]
        blocks = []
        for total in sums:
            share = total[:, -1:]
            averages = total[:, :-1] / (share + 0.01)
            offsets = (averages[:, :VIEWS] - residuals[steps]) / deviations
            blocks += [np.arcsinh(offsets), averages[:, VIEWS:], 2 * share - 1]
        return blocks

    def _of_other(self, other: int, steps: np.ndarray) -> list[np.ndarray]:
        """Another coordinate in the same steps: its places, its anomaly and its pull."""
        places = self.means[steps, :, other]
        anomaly = places[:, ON_MARGINAL, None]
        if other < len(self.climate.columns):
            normals = self.evidence.departures.normals[steps, self.climate.spans[other]]
            places = places + normals[:, :VIEWS]
        is_gap = ~self.evidence.known[steps, other, None]
        return [places.clip(-6, 6), anomaly, is_gap, self._pulls[steps, other, None]]
