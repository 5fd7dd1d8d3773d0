"""Finding the faults of a sensor: spikes, stuck readings and shifts of level.

Each kind has its own evidence, for each cell:

    a spike    its surprise given all the other cells, as in a table
    stuck      -log of the probability of all the repeats in its run of equal values. A dry spell
               is likely, and so has little
    a shift    the size of the offset of the stretch that it lies in: see `shifts`

Each is turned into a p-value by its distribution in the record. The least of the three is then
corrected for being the least, as for independent tests.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from surflow.common.registry import register
from surflow.conditionals.anomalies.calibration import Calibration
from surflow.conditionals.anomalies.judge import HARD_BREACH, SOFT_BREACH, broken_rules
from surflow.conditionals.anomalies.surprise import (
    expected_range,
    outside_support,
    surprise,
    without_extra_digits,
)
from surflow.conditionals.column.outcomes import NUMERIC
from surflow.core.modules import Float64Module, ModuleList

from . import shifts
from .gaps import CELLS_AT_ONCE, Gaps
from .likelihood import Likelihood
from .surroundings import Evidence
from .timeline import Timeline, near

KINDS = ("spike", "stuck", "shift")
SPIKE, STUCK, SHIFT = range(3)
NOBODY = -1

SUSPECT = 7.0  # the surprise from which a cell is no witness for its neighbours
SURELY_STUCK = 12.0  # the same for the evidence of a run
SURELY_SHIFTED = 6.0  # and for a shift, in deviations
FAR_ODDER = math.log(100)  # the surprise by which another column's spike outweighs those
NEIGHBOURS = 2  # steps on each side, among which only the oddest cell is a suspect
MOST_FOR_A_REPEAT = 8.0  # nats, which is also what a repeat of a continuous value counts
SPELLS = 0.5  # the share that counts for a label or an atom, whose long runs hold so many steps
LEAST_NUMBERS = 0.8  # the share of ordinary numbers without which a column, like rain, has no level
CALIBRATION_CELLS = 2**16  # at most,
CALIBRATION_STEPS = 3000  # and at least, if there is the time
RUNS = 8


class Findings(NamedTuple):
    """For each of some steps.

    Attributes:
        scores: -log p.
        columns: the position of the column to blame, or `NOBODY`.
        kinds: the position of its fault among the `KINDS`.
        ranges: (2, steps) the range in which that cell was expected.
    """

    scores: np.ndarray
    columns: np.ndarray
    kinds: np.ndarray
    ranges: np.ndarray


@register("series.Faults")
class Faults(Float64Module):
    """Weighs the evidence against each step of a timeline.

    Args:
        columns: the number of modelled columns.

    Attributes:
        rates: (kinds,) the shares of the record's steps that have any evidence of each.
        views: (columns,) the one in which shifts are sought, where the pulls have lighter tails.
        spreads: (columns, lengths) for `shifts`.
        calibrations: one for each kind.
    """

    rates: Tensor
    views: Tensor
    spreads: Tensor
    calibrations: ModuleList[Calibration]

    def __init__(self, columns: int) -> None:
        super().__init__()
        self.register_float64("rates", torch.ones(len(KINDS)))
        self.register_float64("views", torch.zeros(columns))
        self.register_float64("spreads", torch.full((columns, len(shifts.LENGTHS)), math.inf))
        self.calibrations = ModuleList(
            Calibration(least_scale, least_p=1e-3) for least_scale in (1.0, 1.0, 0.3)
        )

    @torch.no_grad()
    def fit(
        self,
        likelihood: Likelihood,
        gaps: Gaps,
        timeline: Timeline,
        held_out: np.ndarray,
        most: float,
    ) -> None:
        """Calibrate on at most so many of the held-out cells, and for long faults on all steps."""
        evidence = gaps.read(timeline)
        pulls = _pulls(gaps, evidence)
        for j, spreads in enumerate(self.spreads):
            own = pulls[evidence.known[:, j], :, j]
            kurtoses = (own**4).sum(0) / (own**2).sum(0).clip(1e-30) ** 2
            view = self.views[j] = int(kurtoses.argmin())
            runs = [pulls[steps, view, j] for steps in _known_runs(gaps, evidence, j)]
            deviation = evidence.z[evidence.known[:, j], view, j].std() if runs else 0
            response = gaps.gaussians[view].level_precisions()[j] * deviation
            spreads[:] = torch.from_numpy(shifts.measure_spreads(runs, response))

        has_cells = evidence.known[:, : len(self.spreads)].any(1)
        count = max(int(min(most, CALIBRATION_CELLS)) // len(self.spreads), 200)
        steps = _in_runs(held_out & has_cells, count)
        # A few held-out steps tell less of the tail than the slightly optimistic training steps.
        lacking = min(count, CALIBRATION_STEPS) - len(steps)
        steps = np.union1d(steps, _in_runs(~held_out & has_cells, lacking))
        found, _ = self._examine(likelihood, gaps, evidence, steps)
        strongest = self.spreads.new_tensor(found.max(2))
        for kind, (calibration, own) in enumerate(zip(self.calibrations, strongest, strict=True)):
            own = own[steps if kind == SPIKE else has_cells]
            calibration.fit(own, torch.ones_like(own))
            self.rates[kind] = (own > 0).double().mean() if kind != SPIKE else 1

    @torch.no_grad()
    def find(self, likelihood: Likelihood, gaps: Gaps, timeline: Timeline) -> Findings:
        """Judge every step."""
        evidence = gaps.read(timeline)
        steps = np.arange(len(timeline))
        found, witnesses = self._examine(likelihood, gaps, evidence, steps)
        surprises = self._surprises(found)
        scores = self._corrected(surprises.amax(0)).cpu().numpy()

        # A fault that lasts makes cells look odd too, so it is named unless one is far odder.
        kinds = surprises.argmax(0).cpu().numpy()
        for kind, sure in [(SHIFT, SURELY_SHIFTED), (STUCK, SURELY_STUCK)]:
            is_sure = found[kind] > sure
            other = (found[SPIKE] * ~is_sure).max(1)
            other_surprise = self.calibrations[SPIKE].surprise(self.spreads.new_tensor(other))
            is_far_odder = (other_surprise > surprises[kind] + FAR_ODDER).cpu().numpy()
            has_other = is_far_odder | (other > 2 * SOFT_BREACH)
            kinds[is_sure.any(1) & ~has_other] = kind
        columns = found[kinds, steps].argmax(1)
        has_cells = (~np.isnan(timeline.x[:, : found.shape[2]])).any(1)
        columns[~has_cells] = NOBODY

        ranges = np.full((2, len(steps)), np.nan)
        blamed = columns[:, None] == np.arange(found.shape[2])
        for own, j, described in gaps.leave_out(witnesses, blamed):
            trusted = np.where(witnesses.known[own, : timeline.x.shape[1]], timeline.x[own], np.nan)
            others = gaps.climate.features[j].tensor(trusted)
            conditional = gaps.climate.rules.restrict(gaps.conditional(j, described), j, others)
            ranges[:, own] = torch.stack(expected_range(conditional)).cpu()
        return Findings(scores * has_cells, columns, kinds, ranges)

    def _surprises(self, found: np.ndarray) -> Tensor:
        """(kinds, steps) -log p of each step's strongest (kinds, steps, columns) evidence."""
        pairs = zip(self.calibrations, self.spreads.new_tensor(found.max(2)), strict=True)
        return torch.stack([own.surprise(values) * (values > 0) for own, values in pairs])

    def _corrected(self, surprise: Tensor) -> Tensor:
        """-log of the chance that some kind is as surprising. One that is rarely met adds less."""
        chances = (-surprise.clamp(max=30)).exp().minimum(self.rates[:, None].clamp(min=1e-3))
        some = -(-chances).log1p().sum(0).expm1()
        return some.log().abs() + (surprise - 30).clamp(min=0)

    def _examine(
        self, likelihood: Likelihood, gaps: Gaps, evidence: Evidence, steps: np.ndarray
    ) -> tuple[np.ndarray, Evidence]:
        """The (kinds, all steps, columns) evidence, with spikes sought only at these steps.

        Also gives the cells that can be trusted to tell about the others.
        """
        timeline = evidence.departures.timeline
        columns = len(self.spreads)
        wanted = np.zeros((len(timeline), columns), bool)
        wanted[steps] = ~np.isnan(timeline.x[steps, :columns])
        stuck = _stuck(likelihood, timeline)
        witnesses = evidence.without(stuck > SURELY_STUCK)
        spikes = _spikes(gaps, witnesses, wanted)

        # A wrong cell makes its neighbours look odd, so they are judged again without it.
        is_suspect = _suspects(spikes, _pulls(gaps, witnesses)[:, :, :columns])
        has_suspect = is_suspect.sum(1) > 0
        witnesses = witnesses.without(is_suspect)
        again = wanted & near(has_suspect, 2 * NEIGHBOURS)[:, None]
        spikes[again] = _spikes(gaps, witnesses, again)[again]
        # A second wrong cell in a suspect's row would otherwise pass for a shift.
        witnesses = witnesses.without((spikes > SUSPECT) & has_suspect[:, None])
        spikes += _breaches(gaps, timeline) * wanted

        shifted = np.zeros_like(spikes)
        pulls = _pulls(gaps, witnesses)
        for j, spreads in enumerate(self.spreads.cpu().numpy()):
            for own in _known_runs(gaps, witnesses, j):
                sizes = shifts.find_shifts(pulls[own, int(self.views[j]), j], spreads)
                between = np.arange(own[0], own[-1] + 1)  # with the suspects, as at a shift's edges
                after = np.searchsorted(own, between)
                before = after - (own[after] != between)
                shifted[between, j] = np.maximum(sizes[before], sizes[after])
        shifted *= evidence.known[:, :columns]
        # A column that is off pulls the other way at the columns that go with it.
        shifted *= shifted == shifted.max(1, keepdims=True)
        return np.stack([spikes, stuck, shifted]), witnesses.without(shifted > SURELY_SHIFTED)


def _suspects(spikes: np.ndarray, pulls: np.ndarray) -> np.ndarray:
    """(steps, columns): of odd cells that lie together, the one that is likeliest to be wrong.

    A surprise has a ceiling, which a gross error's neighbours reach too. So the pulls, which have
    none, choose the step, and the surprises the cell within it.
    """
    is_odd = spikes > SUSPECT
    sizes = np.abs(pulls / pulls.std(0).clip(1e-30)).max(1)
    strongest = (sizes * is_odd).max(1)
    around = np.max([np.roll(strongest, k) for k in range(-NEIGHBOURS, NEIGHBOURS + 1)], 0)
    return is_odd & (spikes == spikes.max(1, keepdims=True)) & (strongest == around)[:, None]


def _in_runs(usable: np.ndarray, count: int) -> np.ndarray:
    """About so many of the usable steps, in a few runs, since each run needs its margins."""
    steps = np.flatnonzero(usable)
    if len(steps) <= count or count <= 0:
        return steps[: max(count, 0)]
    return np.concatenate([run[: count // RUNS] for run in np.array_split(steps, RUNS)])


def _spikes(gaps: Gaps, evidence: Evidence, wanted: np.ndarray) -> np.ndarray:
    surprises = np.zeros(wanted.shape)
    for steps, j, described in gaps.leave_out(evidence, wanted):
        features = gaps.climate.features[j]
        x = features.tensor(evidence.departures.timeline.x[steps, j])
        x = without_extra_digits(features.coding, x)
        surprises[steps, j] = surprise(gaps.conditional(j, described), x).cpu()
    return surprises


def _breaches(gaps: Gaps, timeline: Timeline) -> np.ndarray:
    """(steps, modelled columns) the penalties for leaving a column's range or breaking a rule."""
    climate = gaps.climate
    x = climate.features[0].tensor(timeline.x)
    breaches = torch.cat([broken_rules(climate.rules, rows) for rows in x.split(CELLS_AT_ONCE)])
    for j, coding in enumerate(climate.codings):
        is_outside, is_impossible = outside_support(coding, without_extra_digits(coding, x[:, j]))
        breaches[:, j] += SOFT_BREACH * is_outside + HARD_BREACH * is_impossible
    return breaches[:, : climate.modelled].cpu().numpy()


def _stuck(likelihood: Likelihood, timeline: Timeline) -> np.ndarray:
    """(steps, modelled columns): for each repeat, the evidence of its whole run."""
    climate = likelihood.climate
    x = timeline.x[:, : climate.modelled]
    is_repeat = (x == np.roll(x, 1, 0)) & (timeline.ages > 0)[:, None]
    evidence = np.zeros(x.shape)
    for j, features in enumerate(climate.features[: climate.modelled]):
        coding = features.coding
        steps = np.flatnonzero(is_repeat[:, j])
        if not len(steps) or coding.column.kind == "constant":
            continue
        costs = -likelihood.column_terms(timeline, steps, j)
        is_number = coding.outcomes.classify(features.tensor(x[steps, j])).cpu().numpy() == NUMERIC
        is_number &= features.has_numbers
        if not coding.column.step:  # those terms are densities
            costs[is_number] = MOST_FOR_A_REPEAT
        costs[~is_number] *= SPELLS
        runs = (~is_repeat[:, j]).cumsum()[steps]
        evidence[steps, j] = np.bincount(runs, costs.clip(0, MOST_FOR_A_REPEAT))[runs]
    return evidence


def _pulls(gaps: Gaps, evidence: Evidence) -> np.ndarray:
    """(steps, views, coordinates)."""
    ages = evidence.departures.timeline.ages
    pulls = []
    for view, gaussian in enumerate(gaps.gaussians):
        smoothed = gaussian.smooth(evidence.z[:, view], evidence.known, ages)
        pulls.append(gaussian.pull(smoothed.means, ages))
    return np.stack(pulls, 1)


def _known_runs(gaps: Gaps, evidence: Evidence, j: int) -> list[np.ndarray]:
    """The positions of column j's known cells in each run, if it has a level that can shift."""
    features = gaps.climate.features[j]
    if not features.has_numbers or features.circular:
        return []
    if features.share_of_numbers < LEAST_NUMBERS:
        return []
    steps = np.flatnonzero(evidence.known[:, j])
    starts = np.flatnonzero(evidence.departures.timeline.ages == 0)
    edges = np.r_[np.searchsorted(steps, starts), len(steps)]
    return [
        steps[first:last] for first, last in pairwise(edges) if last - first > shifts.LENGTHS[0]
    ]
