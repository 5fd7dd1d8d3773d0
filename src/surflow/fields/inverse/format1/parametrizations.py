"""The one free number in a cell of a map: how it gives the cell's values, and how they give it.

A raster model predicts one number for each cell. That number is the cell's value (`Value`), how a
pair of finer cells differs given its mean (`Pair`), or where a value lay before it was rounded
(`Unrounded`). Every tensor here has the cells along its first axis.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor


class Cells(NamedTuple):
    """What is known at some cells before their values are. Each has the shape (cells,)."""

    condition: Tensor  # the conditioning field
    reference: Tensor  # a typical value of the neighbourhood
    share: Tensor  # for a pair, the first value's share of the weight


@dataclass(frozen=True)
class Parametrization:
    """A change of variables between a cell's values and (its condition, one free number).

    Attributes:
        zero_inflated: whether the field is never negative, and may be exactly zero.
    """

    zero_inflated: bool

    values_per_cell = 1

    @property
    def link(self) -> str:
        """The function that maps the number's range to the real line."""
        raise NotImplementedError

    def allowed_outcomes(self, condition: Tensor) -> Tensor:
        """Whether the number can be continuous, exactly 0 and exactly 1, as (cells, 3)."""
        raise NotImplementedError

    def encode(self, values: Tensor, cells: Cells) -> tuple[Tensor, Tensor | float]:
        """The number for values of shape (cells, values_per_cell), and the log-Jacobian."""
        raise NotImplementedError

    def decode(self, number: Tensor, cells: Cells) -> Tensor:
        """The values that `encode` maps to this number."""
        raise NotImplementedError

    def is_free(self, condition: Tensor, share: Tensor) -> Tensor:
        """Which cells have a number to score or to draw."""
        return condition.isfinite()

    def forced_values(self, condition: Tensor, share: Tensor) -> Tensor:
        """The values of the cells that are not free."""
        return condition[:, None]


class Value(Parametrization):
    """The value less its neighbourhood's reference; or if zero-inflated, the value itself."""

    @property
    def link(self) -> str:
        return "log" if self.zero_inflated else "identity"

    def allowed_outcomes(self, condition: Tensor) -> Tensor:
        allowed = condition.new_tensor([True, self.zero_inflated, False]).bool()
        return allowed.expand(len(condition), -1)

    def encode(self, values: Tensor, cells: Cells) -> tuple[Tensor, Tensor | float]:
        number = values[:, 0] if self.zero_inflated else values[:, 0] - cells.reference
        return number, 0.0

    def decode(self, number: Tensor, cells: Cells) -> Tensor:
        values = number if self.zero_inflated else number + cells.reference
        return values[:, None]


class Pair(Parametrization):
    """Two values a and b, given their weighted mean m = s a + (1 − s) b, where s is the share.

    The number is the difference a − b, as in a Haar wavelet transform, and the Jacobian is 1.

    If zero-inflated, it is the first value's fraction of the total, s a / m, which keeps both from
    going negative. It is exactly 0 or 1 if one of them is zero, and m = 0 leaves nothing free.

    A share of 1 marks a cell that has no partner.
    """

    values_per_cell = 2

    @property
    def link(self) -> str:
        return "logit" if self.zero_inflated else "identity"

    def allowed_outcomes(self, condition: Tensor) -> Tensor:
        allowed = condition.new_tensor([True, self.zero_inflated, self.zero_inflated]).bool()
        return allowed.expand(len(condition), -1)

    def encode(self, values: Tensor, cells: Cells) -> tuple[Tensor, Tensor | float]:
        first, second = values.unbind(1)
        if not self.zero_inflated:
            return first - second, 0.0
        mean, _, share = cells
        fraction = torch.where(second == 0, 1, share * first / mean)
        # If one value is zero, the mean is the only continuous coordinate left.
        jacobian = share * (1 - share) / mean
        jacobian = torch.where(first == 0, 1 - share, jacobian)
        jacobian = torch.where(second == 0, share, jacobian)
        return fraction, jacobian.log()

    def decode(self, number: Tensor, cells: Cells) -> Tensor:
        mean, _, share = cells
        if self.zero_inflated:
            return torch.stack([mean * number / share, mean * (1 - number) / (1 - share)], 1)
        return torch.stack([mean + (1 - share) * number, mean - share * number], 1)

    def is_free(self, condition: Tensor, share: Tensor) -> Tensor:
        can_differ = condition > 0 if self.zero_inflated else condition.isfinite()
        return can_differ & (share < 1)

    def forced_values(self, condition: Tensor, share: Tensor) -> Tensor:
        return torch.stack([condition, torch.where(share < 1, condition, torch.nan)], 1)


@dataclass(frozen=True)
class Unrounded(Parametrization):
    """A value that was rounded to the condition, by its position in the rounding interval.

    The position runs from 0 to 1. If zero-inflated, the interval starts no lower than zero, and
    the value may be exactly that.
    """

    step: float

    @property
    def link(self) -> str:
        return "logit"

    def allowed_outcomes(self, condition: Tensor) -> Tensor:
        always = torch.ones_like(condition, dtype=torch.bool)
        return torch.stack([always, (condition == 0) & self.zero_inflated, ~always], 1)

    def encode(self, values: Tensor, cells: Cells) -> tuple[Tensor, Tensor | float]:
        lower, width = self._interval(cells.condition)
        is_atom = (values[:, 0] == 0) & self.zero_inflated
        return (values[:, 0] - lower) / width, -width.log() * ~is_atom

    def decode(self, number: Tensor, cells: Cells) -> Tensor:
        lower, width = self._interval(cells.condition)
        # Just inside the ends, so that the value rounds to the condition again.
        position = torch.where(number > 0, number.clamp(1e-6, 1 - 1e-6), 0)
        return (lower + width * position)[:, None]

    def _interval(self, rounded: Tensor) -> tuple[Tensor, Tensor]:
        """The lower end and the width of the interval that rounds to each value."""
        lower = rounded - self.step / 2
        if self.zero_inflated:
            lower = lower.clamp(min=0)
        return lower, rounded + self.step / 2 - lower
