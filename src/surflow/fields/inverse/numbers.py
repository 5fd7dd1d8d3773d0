"""The one free number in a cell of a map: its limits, and how it gives the cell's values.

That number is the cell's value (`Value`), how a pair of finer cells differs given its mean
(`Pair`), or where a value lay before it was rounded (`Unrounded`). Every tensor here has the cells
along its first axis. `condition` is the conditioning field, and for a pair `share` is the first
cell's share of the weight.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from surflow.conditionals.spatial.bounded import AT_LOWER, AT_UPPER, INSIDE

SNAP = 1e-12  # of a bound's size: a mean of values at the bound may miss it by this much


@dataclass(frozen=True)
class Number:
    """A change of variables between a cell's values and (its condition, one number).

    Attributes:
        low, high: the field's bounds, which may be infinite. Values may lie exactly on them.
    """

    low: float
    high: float

    values_per_cell = 1

    @property
    def is_bounded(self) -> bool:
        return math.isfinite(self.low) or math.isfinite(self.high)

    def is_free(self, condition: Tensor, share: Tensor) -> Tensor:
        """Which cells have a number to score or to draw."""
        return condition.isfinite()

    def forced_values(self, condition: Tensor, share: Tensor) -> Tensor:
        """The (cells, values_per_cell) values of those that have none."""
        return condition[:, None]

    def limits(self, condition: Tensor, share: Tensor) -> tuple[Tensor, Tensor]:
        """The number's (cells, 2) limits, and whether it can lie exactly on each."""
        limits = condition.new_tensor([self.low, self.high]) - condition[:, None]
        return limits, limits.isfinite()

    def encode(
        self, values: Tensor, condition: Tensor, share: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The number, its outcome and the log-Jacobian."""
        value = values[:, 0]
        outcomes = _outcomes(self._is_at(value, self.low), self._is_at(value, self.high))
        return value - condition, outcomes, torch.zeros_like(value)

    def decode(self, number: Tensor, outcomes: Tensor, condition: Tensor, share: Tensor) -> Tensor:
        """The values that `encode` maps to this number and outcome."""
        value = (condition + number).clamp(self.low, self.high)
        value = value.masked_fill(outcomes == AT_LOWER, self.low)
        return value.masked_fill(outcomes == AT_UPPER, self.high)[:, None]

    def _is_at(self, x: Tensor, bound: float) -> Tensor:
        return (x - bound).abs() <= SNAP * abs(bound) if math.isfinite(bound) else x.isinf()


class Value(Number):
    """The value less its condition."""


@dataclass(frozen=True)
class Unrounded(Number):
    """The same for a value that was rounded to its condition, with this `step`."""

    step: float

    @property
    def is_bounded(self) -> bool:
        return True

    def is_free(self, condition: Tensor, share: Tensor) -> Tensor:
        return (condition + self._reach > self.low) & (condition - self._reach < self.high)

    def limits(self, condition: Tensor, share: Tensor) -> tuple[Tensor, Tensor]:
        limits, _ = super().limits(condition, share)
        return limits.clamp(-self._reach, self._reach), limits.abs() < self._reach

    @property
    def _reach(self) -> float:
        """Just under half a step, so that the value rounds to the condition again."""
        return self.step * (0.5 - 1e-7)


class Pair(Number):
    """Two values a and b, given their weighted mean m = s a + (1 − s) b, where s is the share.

    The number is a − b, as in a Haar transform, and the Jacobian is 1. It reaches a limit when
    either value reaches a bound. A mean at a bound leaves nothing free. Nor does a share of 0 or 1,
    which marks a cell whose partner is land or padding.
    """

    values_per_cell = 2

    def is_free(self, condition: Tensor, share: Tensor) -> Tensor:
        is_inside = (condition > self.low) & (condition < self.high)
        is_at_bound = self._is_at(condition, self.low) | self._is_at(condition, self.high)
        return is_inside & ~is_at_bound & (share > 0) & (share < 1)

    def forced_values(self, condition: Tensor, share: Tensor) -> Tensor:
        for bound in (self.low, self.high):
            condition = condition.masked_fill(self._is_at(condition, bound), bound)
        has_weight = torch.stack([share > 0, share < 1], 1)
        return condition[:, None].where(has_weight, math.nan)

    def limits(self, condition: Tensor, share: Tensor) -> tuple[Tensor, Tensor]:
        by_first, by_second = self._limits_by_value(condition, share)
        lower = by_first[:, 0].maximum(by_second[:, 0])
        upper = by_first[:, 1].minimum(by_second[:, 1])
        limits = torch.stack([lower, upper], 1)
        return limits, limits.isfinite()

    def encode(
        self, values: Tensor, condition: Tensor, share: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        first, second = values.unbind(1)
        first_low, second_low = self._is_at(values, self.low).unbind(1)
        first_high, second_high = self._is_at(values, self.high).unbind(1)
        outcomes = _outcomes(first_low | second_high, first_high | second_low)
        # If one value is at a bound, the mean is the only continuous coordinate left.
        jacobian = torch.where(second_low | second_high, share, 1)
        jacobian = torch.where(first_low | first_high, 1 - share, jacobian)
        return first - second, outcomes, jacobian.log()

    def decode(self, number: Tensor, outcomes: Tensor, condition: Tensor, share: Tensor) -> Tensor:
        by_first, by_second = self._limits_by_value(condition, share)
        limits, _ = self.limits(condition, share)
        side = (outcomes == AT_UPPER).long()[:, None]
        is_atom = outcomes != INSIDE
        limit = limits.gather(1, side)[:, 0]
        number = torch.where(is_atom, limit, number)
        bounds = number.new_tensor([self.low, self.high])
        first = condition + (1 - share) * number
        second = condition - share * number
        first = bounds[side[:, 0]].where(is_atom & (by_first.gather(1, side)[:, 0] == limit), first)
        is_second = is_atom & (by_second.gather(1, side)[:, 0] == limit)
        second = bounds[1 - side[:, 0]].where(is_second, second)
        return torch.stack([first, second], 1).clamp(self.low, self.high)

    def _limits_by_value(self, mean: Tensor, share: Tensor) -> tuple[Tensor, Tensor]:
        """The (cells, 2) limits that keep the first value within the bounds, and the second."""
        room = mean.new_tensor([self.low, self.high]) - mean[:, None]
        return room / (1 - share[:, None]), -room.flip(1) / share[:, None]


def _outcomes(at_lower: Tensor, at_upper: Tensor) -> Tensor:
    return torch.where(at_lower, AT_LOWER, torch.where(at_upper, AT_UPPER, INSIDE))
