"""A cell of a series given all the known cells: before it, after it, and in the other columns."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from surflow.common.arguments import require_count
from surflow.common.errors import SurflowError
from surflow.common.registry import register
from surflow.conditionals.autoregressive.factors import MIN_MARGINAL_WEIGHT, Size
from surflow.conditionals.column.cdf import ConditionalCDF
from surflow.conditionals.column.coding import ON_MARGINAL, VIEWS
from surflow.conditionals.column.conditional import Conditional
from surflow.conditionals.column.outcomes import NUMERIC
from surflow.conditionals.column.predictive import Predictive
from surflow.conditionals.correction.networks import CellNetworks, Start
from surflow.core.modules import ModuleList

from .climate import Climate
from .likelihood import follows_trend
from .region import Region
from .smoother import Autoregression
from .surroundings import Evidence, Surroundings, count_inputs
from .timeline import Timeline, near

CELLS_AT_ONCE = 2**14
DRAWS_AT_ONCE = 2**24  # values of the completed timelines
# To judge known cells, each of so many passes hides a few. A prime shares no beat with a day.
PASSES = 13
PIECE_CELLS = 2**17  # that go through the passes together
MARGIN = 200  # steps on each side of a known cell, beyond which nothing tells about it


@register("series.Gaps")
class Gaps(nn.Module):
    """A Gaussian autoregression in each view answers, and networks correct it. `hiding` trains it.

    Args:
        climate: the fitted columns.
        region: the weights of other series, if their mean anomalies are further coordinates.
        related: for each modelled column, the other coordinates, the most telling first.
        groups: the modelled columns that share their networks, such as stations side by side.
        order: the lags of the autoregressions.
        hidden, depth, members, components: the networks' shape, how many are averaged, and the
            logistic components of each one's mixture.
    """

    gaussians: ModuleList[Autoregression]

    def __init__(
        self,
        climate: Climate,
        region: Region | None,
        related: Sequence[Sequence[int]],
        groups: Sequence[Sequence[int]],
        order: int,
        hidden: int = 64,
        depth: int = 2,
        members: int = 1,
        components: int = 8,
    ) -> None:
        super().__init__()
        for count in (order, depth, members, components):
            require_count("A size of the model for gaps", count, 1, 64)
        require_count("hidden", hidden, 1, 2**14)
        if sorted(j for group in groups for j in group) != list(range(climate.modelled)):
            raise SurflowError("the groups must have each modelled column once")
        self._shared = (climate,)  # a tuple keeps its tensors out of this module's state
        self.region = region
        self.related = related
        self.groups = [list(group) for group in groups]
        self.group_of = {j: group for group, columns in enumerate(groups) for j in columns}
        coordinates = len(climate.columns) + (climate.modelled if region else 0)
        self.gaussians = ModuleList(Autoregression(coordinates, order) for _ in range(VIEWS))

        # A row of training inputs holds an example for each group, side by side.
        self.width = count_inputs(climate, coordinates) + max(map(len, groups))
        reads = [range(k * self.width, (k + 1) * self.width) for k in range(len(groups))]
        features = [[climate.features[j] for j in group] for group in groups]
        size = Size(hidden, depth, members)
        self.networks = CellNetworks(features, reads, size, components, False, climate.constants)

    @property
    def climate(self) -> Climate:
        return self._shared[0]

    def read(self, timeline: Timeline) -> Evidence:
        return read_evidence(self.climate, self.region, timeline)

    def surroundings(self, evidence: Evidence) -> Surroundings:
        return Surroundings(self.climate, list(self.gaussians), evidence)

    def describe(self, around: Surroundings, j: int, steps: np.ndarray) -> np.ndarray:
        """(steps, 2 × views + inputs): all that `conditional` needs to know of some gaps."""
        described = np.zeros((len(steps), 2 * VIEWS + self.width), np.float32)
        parts = np.hstack([*around.answer(j, steps), around.inputs(j, steps, self.related[j])])
        described[:, : parts.shape[1]] = parts
        described[:, parts.shape[1] + self.groups[self.group_of[j]].index(j)] = 1
        return described

    def unpack(self, j: int, described: np.ndarray) -> tuple[Tensor, Start]:
        """The networks' inputs and their start, from a description."""
        features = self.climate.features[j]
        means, deviations = features.tensor(described[:, : 2 * VIEWS]).T.double().chunk(2)
        return features.tensor(described[:, 2 * VIEWS :]), Start.of(features, means, deviations)

    @torch.no_grad()
    def conditional(
        self, j: int, described: np.ndarray, marginal_weight: float = MIN_MARGINAL_WEIGHT
    ) -> Conditional:
        """Column j's distribution in the described gaps, without the rules."""
        inputs, start = self.unpack(j, described)
        reach = None if follows_trend(self.climate, j) else start.centres.new_zeros(len(inputs))
        group = self.group_of[j]
        inputs = inputs[:, : len(self.networks.reads[group])]
        features = self.climate.features[j]
        return self.networks.conditional(group, features, inputs, start, reach, marginal_weight)

    def leave_out(
        self, evidence: Evidence, wanted: np.ndarray
    ) -> Iterator[tuple[np.ndarray, int, np.ndarray]]:
        """Describe the cells of a (steps, modelled columns) mask as gaps.

        A cell that is known is hidden together with a few others, which lie far from it.

        Yields:
            Some steps, a column, and the description of those cells.
        """
        is_known = evidence.known[:, : wanted.shape[1]]
        # A gap may be long, so it is conditioned on the whole timeline.
        yield from self._describe_all(evidence, wanted & ~is_known, [wanted & ~is_known])
        wanted = wanted & is_known
        nearby = np.flatnonzero(near(wanted.any(1), MARGIN))
        size = max(PIECE_CELLS // evidence.known.shape[1], 8 * MARGIN)
        for widened, own in evidence.departures.timeline.take(nearby).pieces(size, MARGIN, MARGIN):
            steps = nearby[widened]
            piece = evidence.take(steps)
            chosen = np.zeros_like(wanted[steps])
            chosen[own] = wanted[steps[own]]
            for found, j, described in self._describe_all(
                piece, chosen, self._passes(piece, chosen)
            ):
                yield steps[found], j, described

    def _describe_all(
        self, evidence: Evidence, wanted: np.ndarray, passes: list[np.ndarray]
    ) -> Iterator[tuple[np.ndarray, int, np.ndarray]]:
        """The same, by hiding each of the masks into which `passes` divides the wanted cells."""
        described = [np.empty((n, 2 * VIEWS + self.width), np.float32) for n in wanted.sum(0)]
        places = wanted.cumsum(0) - 1
        for chosen in filter(np.any, passes):
            around = self.surroundings(evidence.without(chosen))
            for j, own in enumerate(described):
                steps = np.flatnonzero(chosen[:, j])
                if len(steps):
                    own[places[steps, j]] = self.describe(around, j, steps)
        for j, own in enumerate(described):
            steps = np.flatnonzero(wanted[:, j])
            for start in range(0, len(steps), CELLS_AT_ONCE):
                yield steps[start : start + CELLS_AT_ONCE], j, own[start : start + CELLS_AT_ONCE]

    def _passes(self, evidence: Evidence, wanted: np.ndarray) -> list[np.ndarray]:
        """Divide a mask of cells, so that closely related columns are never hidden in one step."""
        turns = np.full(evidence.known.shape[1], -1)
        for j, related in enumerate(self.related):
            order = turns[list(related)].tolist()
            ranks = [order.index(turn) if turn in order else len(order) for turn in range(6)]
            turns[j] = np.argmax(ranks)
        times = evidence.departures.timeline.times
        phases = (times[:, None] + 2 * turns[: wanted.shape[1]]) % PASSES
        return [wanted & (phases == phase) for phase in range(PASSES)]

    @torch.no_grad()
    def impute(
        self, timeline: Timeline, order: Sequence[int], n: int, rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        """Complete the modelled columns n times, and give each (steps, modelled + given columns).

        Each gap has the networks' distribution, and the Gaussian is their copula: a path of its
        errors gives the levels at which their quantiles are read. Within a step the columns are
        drawn in `order`, each within what the rules leave to it.
        """
        climate = self.climate
        tensor = climate.features[0].tensor
        x = torch.cat([climate.rules.solve(rows) for rows in tensor(timeline.x).split(2**14)])
        timeline = Timeline(x.cpu().numpy(), timeline.times, timeline.series)
        around = self.surroundings(self.read(timeline))
        gaps = [np.flatnonzero(np.isnan(values)) for values in timeline.x.T]

        at_once = max(1, DRAWS_AT_ONCE // timeline.x.size)
        for done in range(0, n, at_once):
            count = min(at_once, n - done)
            completed = x.repeat(count, 1, 1)
            paths = [self._draw_scores(around, gaps, rng) for _ in range(count)]
            for j in order:
                if len(gaps[j]):
                    scores = tensor(np.stack([path[j] for path in paths]))
                    described = self.describe(around, j, gaps[j])
                    self._fill(j, completed, gaps[j], described, scores)
            yield from completed.cpu().numpy()

    def _draw_scores(
        self, around: Surroundings, gaps: list[np.ndarray], rng: np.random.Generator
    ) -> list[np.ndarray]:
        """One path: for each modelled column, a standard normal score for each of its gaps."""
        features = self.climate.features[: self.climate.modelled]
        errors = {ON_MARGINAL: around.smoothed[ON_MARGINAL].draw_errors(rng)}
        if any(own.circular for own in features):
            errors[1 - ON_MARGINAL] = around.smoothed[1 - ON_MARGINAL].draw_errors(rng)
        scores = []
        for j, own in enumerate(features):
            steps = gaps[j]
            deviations = around.deviations[steps, :, j]
            if own.circular:  # the error across the mean direction
                cosine, sine = around.answer(j, steps)[0].T + 1e-9
                across = cosine * errors[1][steps, j] - sine * errors[0][steps, j]
                scores.append(across / np.hypot(cosine * deviations[:, 1], sine * deviations[:, 0]))
            else:
                scores.append(errors[ON_MARGINAL][steps, j] / deviations[:, ON_MARGINAL])
        return scores

    def _fill(
        self, j: int, completed: Tensor, steps: np.ndarray, described: np.ndarray, scores: Tensor
    ) -> None:
        """Write column j's gaps in the (draws, steps, columns), from (draws, gaps) scores."""
        draws = len(completed)
        at_once = max(1, CELLS_AT_ONCE // draws)
        for start in range(0, len(steps), at_once):
            own = slice(start, start + at_once)
            rows = torch.arange(len(steps[own]), device=scores.device).repeat(draws)
            conditional = self.conditional(j, described[own], marginal_weight=0.0).take(rows)
            others = completed[:, steps[own]].flatten(0, 1)
            conditional = self.climate.rules.restrict(conditional, j, others)
            values = _at_scores(conditional, scores[:, own].flatten())
            completed[:, steps[own], j] = values.view(draws, -1)


def _at_scores(conditional: Conditional, scores: Tensor) -> Tensor:
    """The quantiles at these normal scores. An angle's are counted from behind its mean."""
    coding = conditional.coding
    if not coding.column.period or coding.column.listed:
        return ConditionalCDF(conditional, reserve_mass=0, missing=False).value(scores)
    angles = Predictive(conditional).quantile(torch.special.ndtr(scores))
    drawn = conditional.sample()  # its atoms are no directions, so they have no place in that order
    return torch.where(coding.outcomes.classify(drawn) == NUMERIC, angles, drawn)


def read_evidence(climate: Climate, region: Region | None, timeline: Timeline) -> Evidence:
    """The anomalies of each column in both views, and then any means of the other series."""
    departures = climate.read(timeline)
    z = departures.anomalies[:, np.arange(VIEWS)[:, None] + climate.firsts]
    if region is not None:
        z = np.concatenate([z, region.means(timeline, z[..., : climate.modelled])], 2)
    return Evidence(departures, z, ~np.isnan(z[:, 0]))
