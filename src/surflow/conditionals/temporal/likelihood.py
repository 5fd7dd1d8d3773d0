"""The exact likelihood of a time series: each cell given the earlier steps and columns."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from surflow.common.arguments import require_count
from surflow.common.errors import SurflowError
from surflow.common.registry import register
from surflow.conditionals.autoregressive.factors import MIN_MARGINAL_WEIGHT, Size
from surflow.conditionals.autoregressive.regression import MAX_PREDICTORS, Regression
from surflow.conditionals.column.cdf import RESERVE_MASS, ConditionalCDF
from surflow.conditionals.column.coding import VIEWS
from surflow.conditionals.column.conditional import Conditional
from surflow.conditionals.correction.features import ROUNDNESS
from surflow.conditionals.correction.networks import CellNetworks, Start
from surflow.conditionals.masked.joining import join_rows
from surflow.core.modules import ModuleList

from .climate import Climate
from .memory import Memory
from .timeline import Timeline

# How much a head knows: the season and the given columns; also the row so far; also the past; and
# also how finely the past was recorded.
SEASON, ROW, PAST, RESOLUTION = range(4)

# These are part of the model file's format.
READ_COLUMNS = 6  # the most other columns that a network reads,
REGRESSED_COLUMNS = 16  # and that a regression does
SLOWEST_READ = 64  # timescale that the networks of paths read. Slower ones enter linearly
STEEP_TREND = 1.0  # deviations over the record, beyond which a forecast may follow it further

INPUTS_AT_ONCE = 2**22


class Head(nn.Module):
    """A linear prediction and networks for each modelled column, from some of the inputs.

    Attributes:
        predictors: for each column, the inputs of its regression.
    """

    regressions: ModuleList[Regression]

    def __init__(
        self,
        memory: Memory,
        predictors: list[list[int]],
        reads: list[list[int]],
        size: Size,
        components: int,
    ) -> None:
        super().__init__()
        self.memory = memory
        climate = memory.climate
        self.predictors = predictors
        self.regressions = ModuleList(Regression(len(own), len(own)) for own in predictors)
        groups = [[features] for features in climate.features[: climate.modelled]]
        self.networks = CellNetworks(groups, reads, size, components, True, climate.constants)

    def start(self, j: int, inputs: Tensor) -> Start:
        """Column j's normal plus its predicted anomaly, from the (rows, inputs)."""
        regression = self.regressions[j]
        anomalies = regression.predict(inputs[:, self.predictors[j]].T.double())
        normals = inputs[:, self.memory.normals(j)[:VIEWS]].T
        return Start.of(self.memory.climate.features[j], normals + anomalies, regression.spreads)

    def conditional(
        self, j: int, inputs: Tensor, marginal_weight: float = MIN_MARGINAL_WEIGHT
    ) -> Conditional:
        """Column j's distribution, without the rules."""
        climate = self.memory.climate
        own = inputs[:, self.networks.reads[j]]
        start = self.start(j, inputs)
        reach = None if follows_trend(climate, j) else start.centres.new_zeros(len(inputs))
        return self.networks.conditional(j, climate.features[j], own, start, reach, marginal_weight)


def follows_trend(climate: Climate, j: int) -> bool:
    """Whether a column's bulk may pass its record by far. If not, no simulation can run away."""
    return abs(climate.trends[j].item()) > STEEP_TREND


@register("series.Likelihood")
class Likelihood(nn.Module):
    """p(series) = Π p(cell | the season, the earlier steps, the columns before it in its row).

    A robust regression predicts each cell's anomaly, and small networks turn that into the
    column's own distribution. Two smaller heads know less. They tell the ledger what the season
    and the row add, and the one that knows the row scores the steps that have no past.

    A record's resolution may change over the years, and the digits of the last values tell which
    is in use. That is worth much to a score. But a simulation cannot keep such a habit up, and
    would feed the networks digits unlike any record's. So a further head reads the digits and
    gives the scores, and paths are drawn without it.

    Args:
        climate: the fitted columns.
        order: the modelled columns' positions, in the order in which they are modelled.
        related: for each of those, the other columns that it may read, the most telling first.
        lags, timescales: as in `Memory`.
        reads_digits: whether it has that further head.
        hidden, members, components: the networks' width, how many are averaged, and the logistic
            components of each one's mixture.

    Attributes:
        fullest: the position of the head that gives the scores.
        damping: (timescales,) the factors by which paths read the averages: see `stability`.
        offsets: (modelled columns,) what long paths add to their normal noise: see there too.
    """

    heads: ModuleList[Head]
    damping: Tensor
    offsets: Tensor

    def __init__(
        self,
        climate: Climate,
        order: Sequence[int],
        related: Sequence[Sequence[int]],
        lags: Sequence[int],
        timescales: Sequence[int],
        reads_digits: bool = False,
        hidden: int = 32,
        members: int = 3,
        components: int = 8,
    ) -> None:
        super().__init__()
        for count in (*lags, *timescales, hidden, members, components):
            require_count("A size of the series' model", count, 1, 2**14)
        if sorted(order) != list(range(climate.modelled)):
            raise SurflowError("the order must have each modelled column once")
        self.memory = Memory(climate, lags, timescales)
        self.order = list(order)
        self.related = related
        self.register_buffer("damping", torch.ones(len(timescales)))
        self.register_buffer("offsets", torch.zeros(climate.modelled))
        self.fullest = RESOLUTION if reads_digits else PAST
        columns = range(climate.modelled)
        self.heads = ModuleList()
        for level in range(self.fullest + 1):
            predictors = [self._predictors(j, level) for j in columns]
            reads = [self._reads(j, level) for j in columns]
            size = Size(hidden, 2, members) if level >= PAST else Size(32, 2, 1)
            self.heads.append(Head(self.memory, predictors, reads, size, components))

    @property
    def climate(self) -> Climate:
        return self.memory.climate

    def _is_known_before(self, other: int, j: int, level: int) -> bool:
        if other >= self.climate.modelled:
            return True
        return level > SEASON and self.order.index(other) < self.order.index(j)

    def _predictors(self, j: int, level: int) -> list[int]:
        """Places and indicators: its own past, and then the others', as far as there is room."""
        memory = self.memory

        def linear(column: int, block: int) -> list[int]:
            *anomalies, _, _, _ = memory.state(column, block)
            return anomalies[:VIEWS] + anomalies[ROUNDNESS + 1 :][:1]

        harmonics = range(self.climate.harmonic_count)
        predictors = [*memory.normals(j)[:VIEWS], *harmonics[:4]]
        blocks = [*memory.lag_blocks, *memory.average_blocks] if level >= PAST else []
        for block in blocks:
            predictors += linear(j, block)
        others = self.related[j][:REGRESSED_COLUMNS]
        for other in others:
            if self._is_known_before(other, j, level):
                predictors += linear(other, 0)
            if blocks:
                predictors += linear(other, 1)
        # Another column's present value is read against its own past, so the same blocks matter.
        for block in blocks[1:]:
            for other in others:
                predictors += linear(other, block)
        return predictors[:MAX_PREDICTORS]

    def _reads(self, j: int, level: int) -> list[int]:
        memory = self.memory

        def state(column: int, block: int) -> list[int]:
            *anomalies, gap, change, size = memory.state(column, block)
            if level < RESOLUTION:
                del anomalies[ROUNDNESS]
            if level < PAST:
                return anomalies
            # The averages of the gaps would be unlike any in training once a simulation has none.
            is_average = block in memory.average_blocks
            return [*anomalies, size] if is_average else [*anomalies, gap, change, size]

        pairs = zip(memory.average_blocks, memory.timescales, strict=True)
        averages = [block for block, steps in pairs if steps <= SLOWEST_READ or level > PAST]
        reads = [*range(self.climate.harmonic_count), *memory.normals(j), memory.log_spread(j)]
        reads += memory.identity()
        for block in [*memory.lag_blocks, *averages] if level >= PAST else []:
            reads += state(j, block)
        for other in self.related[j][:READ_COLUMNS]:
            if self._is_known_before(other, j, level):
                reads += [memory.normals(other)[0], *state(other, 0)]
            for block in [1, *averages[1:2]] if level >= PAST else []:
                reads += state(other, block)
        return reads

    # Scoring

    def _pieces(self, timeline: Timeline, steps: np.ndarray) -> Iterator[tuple[Tensor, ...]]:
        """For these steps, a piece at a time: the values, the inputs, and which have a past."""
        memory = self.memory
        tensor = self.climate.features[0].tensor
        size = max(INPUTS_AT_ONCE // memory.width, memory.span)
        for widened, own in timeline.pieces(size, memory.span):
            first, last = np.searchsorted(steps - widened.start, [own.start, own.stop])
            if first < last:
                departures = self.climate.read(timeline.take(widened))
                chosen = steps[first:last] - widened.start
                inputs = memory.inputs(departures, chosen)
                has_past = memory.has_past(departures)[chosen]
                yield tensor(departures.timeline.x[chosen]), tensor(inputs), tensor(has_past)

    def _conditional(
        self, j: int, x: Tensor, inputs: Tensor, has_past: Tensor, level: int, leak: float = 0.0
    ) -> Conditional:
        def from_head(head: int, rows: Tensor) -> Conditional:
            return self.heads[head].conditional(j, inputs[rows])

        conditional = join_rows(
            has_past,
            lambda rows: from_head(level, rows),
            lambda rows: from_head(min(level, ROW), rows),
        )
        if level == SEASON:
            return conditional
        earlier = x.clone()
        earlier[:, self.order[self.order.index(j) :]] = torch.nan
        return self.climate.rules.restrict(conditional, j, earlier, leak)

    @torch.no_grad()
    def terms(self, timeline: Timeline, steps: np.ndarray, levels: Sequence[int]) -> np.ndarray:
        """(levels, steps, modelled columns): each cell's score at these rising positions."""
        pieces = [np.empty((len(levels), 0, len(self.order)))]
        for x, inputs, has_past in self._pieces(timeline, steps):
            terms = x.new_empty(len(levels), len(x), len(self.order))
            for own, level in zip(terms, levels, strict=True):
                for j in self.order:
                    conditional = self._conditional(j, x, inputs, has_past, level)
                    own[:, j] = conditional.log_prob(x[:, j].contiguous())
            pieces.append(terms.cpu().numpy())
        return np.concatenate(pieces, 1)

    @torch.no_grad()
    def column_terms(self, timeline: Timeline, steps: np.ndarray, j: int) -> np.ndarray:
        """(steps,) the `terms` of column j alone."""
        pieces = []
        for x, inputs, has_past in self._pieces(timeline, steps):
            conditional = self._conditional(j, x, inputs, has_past, self.fullest)
            pieces.append(conditional.log_prob(x[:, j].contiguous()))
        return torch.cat(pieces).cpu().numpy()

    @torch.no_grad()
    def normal_scores(self, timeline: Timeline, steps: np.ndarray, missing: bool) -> np.ndarray:
        """(steps, modelled columns), as `ConditionalCDF` gives them."""
        pieces = []
        for x, inputs, has_past in self._pieces(timeline, steps):
            scores = x.new_empty(len(x), len(self.order))
            for j in self.order:
                conditional = self._conditional(j, x, inputs, has_past, self.fullest, RESERVE_MASS)
                cdf = ConditionalCDF(conditional, missing=missing)
                scores[:, j] = cdf.normal_score(x[:, j].contiguous())
            pieces.append(scores)
        return torch.cat(pieces).cpu().numpy()
