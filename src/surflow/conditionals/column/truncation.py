"""How much of a cell's distribution lies in a region, and how that part is spread."""

import math
from functools import cached_property

import torch
from torch import Tensor

from .cdf import ABOVE, BELOW
from .conditional import Conditional, both_sides
from .outcomes import NUMERIC
from .region import Region, cell_slack

VALUES_AT_ONCE = 2**15  # listed values whose scores are computed together
LEAST_MASS = 1e-300


class NumericInterval:
    """The numeric part of a conditional between two values, renormalised.

    Masses are summed from the nearer end of the distribution, so that an interval far out in a
    tail keeps its digits.

    Attributes:
        edges: (2, rows) coordinates that enclose the cells from `least` to `most`.
    """

    def __init__(self, base: Conditional, least: Tensor, most: Tensor, slack: Tensor) -> None:
        self.base = base
        low = self._edge(least, BELOW, slack)
        high = self._edge(most, ABOVE, slack).maximum(low)
        self.edges = torch.stack([low, high])

    @cached_property
    def _tails(self) -> Tensor:
        """(2, 2, rows): for each edge, the mass below it and above it."""
        return torch.stack([self._tails_at(side, scored=False) for side in range(2)])

    @cached_property
    def outer(self) -> Tensor:
        """(2, rows): the mass beyond each edge."""
        return torch.stack([self._tails[0, 0], self._tails[1, 1]])

    @cached_property
    def inner(self) -> Tensor:
        """(2, rows): the mass on the interval's side of each edge."""
        return torch.stack([self._tails[0, 1], self._tails[1, 0]])

    @cached_property
    def mass(self) -> Tensor:
        """(rows,): the interval's share of the numeric part."""
        return _between(*self.outer, *self.inner)

    def scored_mass(self) -> Tensor:
        """The same under `log_prob`, which has a reserve for wild values."""
        below_low, above_low = self._tails_at(0, scored=True)
        below_high, above_high = self._tails_at(1, scored=True)
        return _between(below_low, above_high, above_low, below_high)

    def _tails_at(self, side: int, scored: bool) -> Tensor:
        edge = self.edges[side]
        if self._is_open(side):
            return edge.new_tensor([[side], [1 - side]]).expand(-1, len(edge))
        if scored:
            return self.base.scored_tails(edge)
        return self.base.numeric_tail(edge, both_sides(edge))

    def _is_open(self, side: int) -> bool:
        """Whether no row has an edge on this side. Most rules bound only one."""
        return bool((self.edges[side] == self.base.coding.axis.ends[side]).all())

    def _edge(self, end: Tensor, sign: float, slack: Tensor) -> Tensor:
        """The coordinate beyond which lie the ordinary numbers `BELOW` or `ABOVE` this end."""
        axis = self.base.coding.axis
        column = axis.column
        start, stop = axis.ends
        finite = end.nan_to_num(0, posinf=0, neginf=0)
        lower, upper, _ = axis.cell(finite)
        if column.step:
            # Atoms and bounds take cells away, so the nearest one may lie on either side.
            is_inside = sign * (axis.value((lower + upper) / 2) - end) >= -cell_slack(column, slack)
            open_ends = axis.open_ends(finite)
            if open_ends is not None:
                lower = lower.masked_fill(open_ends[0], start)
                upper = upper.masked_fill(open_ends[1], stop)
            edge = torch.where(is_inside == (sign == BELOW), lower, upper)
        else:
            edge = lower
            if column.bounds[0] is not None:
                edge = edge.masked_fill(end <= column.bounds[0], start)
            if column.bounds[1] is not None:
                edge = edge.masked_fill(end >= column.bounds[1], stop)
        return edge.masked_fill(end == -math.inf, start).masked_fill(end == math.inf, stop)

    def tail(self, coordinate: Tensor, sign: Tensor) -> Tensor:
        """The interval's share on one side of each coordinate, as `Conditional.numeric_tail`."""
        start, direction = self._start(sign)
        reached = self.base.numeric_tail(coordinate.clamp(*self.edges), sign * direction)
        return (direction * (reached - start) / self.mass.clamp(min=LEAST_MASS)).clamp(0, 1)

    def quantile(self, tail: Tensor, sign: Tensor) -> Tensor:
        """The value at which `tail` is reached."""
        start, direction = self._start(sign)
        return self.base.numeric_quantile(start + direction * tail * self.mass, sign * direction)

    def _start(self, sign: Tensor) -> tuple[Tensor, Tensor]:
        """The smaller tail at the edge where a tail of this sign starts; 1 if it is the outer."""
        outer = torch.where(sign > 0, self.outer[0], self.outer[1])
        inner = torch.where(sign > 0, self.inner[0], self.inner[1])
        is_outer = outer < 0.5
        return torch.where(is_outer, outer, inner), is_outer.to(outer) * 2 - 1


def _between(
    below_low: Tensor, above_high: Tensor, above_low: Tensor, below_high: Tensor
) -> Tensor:
    return torch.where(below_low < 0.5, below_high - below_low, above_low - above_high).clamp(min=0)


class Truncation:
    """A conditional given that its value is present and lies in a region.

    In a numeric column, a row's region is of one of three kinds:

    - an interval, whose atoms and ordinary numbers keep their proportions;
    - a list, whose values keep the proportions of their masses or densities;
    - a point, which has all the mass.

    Attributes:
        least, most: (rows,) the first and the last value of the interval.
        present: (outcomes, rows) the base's probability of each outcome but a missing value.
    """

    def __init__(self, base: Conditional, region: Region) -> None:
        self.base = base
        self.region = region
        self.column = base.coding.column
        self.outcomes = base.coding.outcomes
        self.least, self.most = region.ends(self.column)
        self.present = base.probabilities[: self.outcomes.missing]

    @cached_property
    def interval(self) -> NumericInterval:
        return NumericInterval(self.base, self.least, self.most, self.region.slack)

    @cached_property
    def _inside(self) -> Tensor:
        """(outcomes, rows): how much of each outcome's probability the interval or labels hold."""
        if not self.outcomes.numeric:
            return self.present * self.region.allowed[:-1]
        return self._in_interval(self.interval.mass)

    def _in_interval(self, numeric_share: Tensor) -> Tensor:
        atoms = self.present.new_tensor(self.column.atoms)[:, None]
        slack = self.region.slack
        has_atom = (atoms >= self.least - slack) & (atoms <= self.most + slack)
        return self.present * torch.cat([numeric_share[None], has_atom])

    @cached_property
    def is_list(self) -> Tensor:
        """The rows that are not treated as an interval: lists, points and intervals of no mass."""
        region = self.region
        return ~region.allowed[-1] | region.is_point | (self._inside.sum(0) < LEAST_MASS)

    @cached_property
    def _listed_scores(self) -> Tensor:
        """(listed, rows): the base's score of each listed value, wherever a choice needs it."""
        region = self.region
        needed = (region.allowed[:-1] != region.allowed[-1]) & ~region.is_point
        scores = self.present.new_full(needed.shape, -math.inf)
        for pairs in needed.nonzero().split(VALUES_AT_ONCE):
            listed, rows = pairs.T
            if len(rows):
                scores[listed, rows] = self.base.take(rows).log_prob(region.values[listed])
        return scores

    @cached_property
    def points(self) -> tuple[Tensor, Tensor]:
        """The (listed + 1, rows) values that a row of `is_list` can take, and their probabilities.

        The last is the row's point. An interval that has no mass is drawn at its nearer end.
        """
        region = self.region
        is_point = region.allowed[-1] | region.is_point
        nearer_end = torch.where(self.interval.outer[0] < 0.5, self.most, self.least)
        point = nearer_end.nan_to_num(0, posinf=0, neginf=0)
        values = torch.cat([region.values[:, None].expand(-1, len(point)), point[None]])
        scores = self._listed_scores.clamp(min=-1e300)
        scores = scores.masked_fill(is_point | ~region.allowed[:-1], -math.inf)
        return values, torch.cat([scores, is_point[None].to(scores).log()]).softmax(0)

    @cached_property
    def _codes(self) -> Tensor:
        """The outcome of each of the points. One past an inferred bound counts as a number."""
        codes = self.outcomes.classify(self.points[0])
        return codes.masked_fill((codes < 0) | (codes >= self.outcomes.missing), NUMERIC)

    @cached_property
    def probabilities(self) -> Tensor:
        """(outcomes, rows), which add up to 1."""
        inside = self._inside
        if not self.outcomes.numeric:
            inside = inside + LEAST_MASS * self.region.allowed[:-1]
        probabilities = inside / inside.sum(0).clamp(min=LEAST_MASS)
        if not self.outcomes.numeric or not self.is_list.any():
            return probabilities
        of_points = torch.zeros_like(inside).scatter_add(0, self._codes, self.points[1])
        return torch.where(self.is_list, of_points, probabilities)

    @cached_property
    def _numeric_points(self) -> tuple[Tensor, Tensor]:
        """The coordinates of the points, and their shares of the numeric part."""
        values, weights = self.points
        cells = self.base.coding.axis.cell(values)
        weights = weights * (self._codes == NUMERIC)
        return (cells.lower + cells.upper) / 2, weights / weights.sum(0).clamp(min=LEAST_MASS)

    def numeric_tail(self, coordinate: Tensor, sign: Tensor) -> Tensor:
        """As `Conditional.numeric_tail`. A point at the coordinate counts as lying below it."""
        tail = self.interval.tail(coordinate, sign)
        if not self.is_list.any():
            return tail
        places, weights = self._numeric_points
        is_below = places <= coordinate
        of_points = torch.where(sign > 0, (weights * is_below).sum(0), (weights * ~is_below).sum(0))
        return torch.where(self.is_list, of_points, tail)

    def numeric_quantile(self, tail: Tensor, sign: Tensor) -> Tensor:
        """As `Conditional.numeric_quantile`."""
        x = self.least
        if not self.is_list.all():
            tail_of_interval = tail.masked_fill(self.is_list, 0.5)
            x = self.interval.quantile(tail_of_interval, sign).clamp(self.least, self.most)
        if not self.is_list.any():
            return x
        _, weights = self._numeric_points
        level = torch.where(sign > 0, tail, 1 - tail).clamp(1e-15, 1 - 1e-15)
        passed = (weights.cumsum(0)[:-1] < level * weights.sum(0)).sum(0)
        return torch.where(self.is_list, self.points[0].gather(0, passed[None])[0], x)

    def log_prob(self, x: Tensor, score: Tensor) -> Tensor:
        """The score of present values, from their `score` under the base. It counts the reserve."""
        is_point = self.region.is_point
        if not is_point.all():
            score = score - self._log_scored_mass()
        score = score.masked_fill(is_point, 0)
        if self.column.measure == "mass":  # a value between lattice points may have a cell outside
            score = score.clamp(max=0)
        return score.masked_fill(~self.region.contains(self.column, x), -math.inf)

    def _log_scored_mass(self) -> Tensor:
        """The log of the region's mass under the base's `log_prob`."""
        coding = self.base.coding
        has_others = self.region.allowed[-1]
        unreserved = math.exp(coding.log_unreserved) / self.base.probabilities.sum(0)
        if not self.outcomes.numeric:
            mass = unreserved * self._inside.sum(0)
            return (mass + coding.constants.reserve * has_others.to(mass)).clamp(LEAST_MASS).log()

        numeric_share = self.interval.scored_mass()
        mass = unreserved * self._in_interval(numeric_share).sum(0)
        if self.column.listed:  # then the ordinary numbers share a reserve
            mass = mass + coding.constants.reserve * numeric_share
        for side, code in enumerate(self.outcomes.beyond):
            if code is not None:
                mass = mass + coding.constants.reserve * self._share_past_bound(side)
        listed = self._listed_scores.logsumexp(0)
        if self.column.step:  # beside other values, the scores are those of the excluded ones
            mass = mass - listed.exp()
        return torch.where(has_others, mass.clamp(min=LEAST_MASS).log(), listed)

    def _share_past_bound(self, side: int) -> Tensor:
        """The interval's share of the reserve past the lower (0) or upper (1) inferred bound."""
        coding = self.base.coding
        inner, outer = (self.least, self.most) if side else (self.most, self.least)
        outwards = 1 if side else -1
        bound = inner.new_tensor(self.column.bounds[side])
        near, _ = coding.distance_past(inner, side)
        _, far = coding.distance_past(outer, side)
        near = near.masked_fill(outwards * (inner - bound) <= 0, 0).clamp(min=0)
        far = far.masked_fill(outwards * (outer - bound) <= 0, 0)
        return (1 / (1 + near) - 1 / (1 + far)).clamp(min=0)
