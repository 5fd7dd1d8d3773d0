"""What one cell tells its neighbours: a few numbers that depend on its value alone.

In order, they are:

    2      its place in each of the column's two views (for an angle, its cosine and sine)
    1      on a lattice, how much commoner its cell is than those around it. That tells a round
           reading from a precise one, and so the resolution that is in use
    some   indicators of its label or atom

They are read from a table, so that a kernel can compute them as well.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from surflow.conditionals.column.coding import ON_AXIS, ON_MARGINAL, VIEWS, ColumnCoding
from surflow.conditionals.column.outcomes import NUMERIC

# These are part of the model file's format: other values would change the scores of saved models.
ROUNDNESS = VIEWS  # its position among the features
UNITS = (1.0, 1.8)  # of the two places, in those of the views. The second is a logistic's deviation
FURTHEST = (12.0, 8.0)  # of the two places
FURTHEST_ATOM = 1.7  # in the second
MOST_INDICATORS = 6
SMOOTHING = 0.15  # deviations on each side, over which a cell is compared with those around it
GRID = 64  # points of the table in each deviation, besides those at the marginal's knots


class Table(NamedTuple):
    values: np.ndarray  # (points,) ordinary numbers, in rising order
    of_numbers: np.ndarray  # (points, features), to be interpolated
    of_outcomes: np.ndarray  # (outcomes, features), for the labels and atoms


class CellFeatures:
    """The features of one column's values. The coding must be fitted before they are first read.

    Attributes:
        outcomes: how many a present value can have.
        has_numbers: whether ordinary numbers occur, and not only labels or atoms.
        width: the number of features.
    """

    def __init__(self, coding: ColumnCoding) -> None:
        self.coding = coding
        self.outcomes = coding.outcomes.missing
        self.has_numbers = coding.outcomes.numeric and not coding.column.listed
        self.circular = self.has_numbers and coding.axis.circular
        self.indicators = min(self.outcomes - 1, MOST_INDICATORS)
        self.width = ROUNDNESS + 1 + self.indicators

    @property
    def share_of_numbers(self) -> float:
        """That of the ordinary numbers among the values of training, beside the atoms."""
        return self.coding.log_frequencies[: self.outcomes].softmax(0)[NUMERIC].item()

    def tensor(self, values: np.ndarray) -> Tensor:
        """A contiguous copy on the coding's device."""
        return torch.from_numpy(values.copy()).to(self.coding.log_frequencies.device)

    def read(self, x: np.ndarray) -> np.ndarray:
        """(steps, features) for (steps,) values. A gap and a new label give NaN."""
        table = self.table
        outcomes = self.coding.outcomes
        codes = outcomes.classify(self.tensor(x)).cpu().numpy()
        is_learnt = (codes >= 0) & (codes < self.outcomes)
        features = table.of_outcomes[np.where(is_learnt, codes, 0)]
        is_known = is_learnt
        if outcomes.numeric:  # a value past a bound is still a number
            is_known = ~np.isnan(x) & (codes != outcomes.missing)
            is_number = is_known & ((codes == NUMERIC) | ~is_learnt)
            numbers = self._as_tabulated(x[is_number])
            for feature in range(ROUNDNESS + 1):
                interpolated = np.interp(numbers, table.values, table.of_numbers[:, feature])
                features[is_number, feature] = interpolated
        features[~is_known] = np.nan
        return features

    def _as_tabulated(self, x: np.ndarray) -> np.ndarray:
        """The numbers at the middles of their cells, and angles within their first turn."""
        column = self.coding.column
        origin = column.origin or 0
        if column.step:
            x = origin + np.floor((x - origin) / column.step + 0.5) * column.step
        if column.period:
            x = origin + (x - origin + 1e-9 * column.period) % column.period
        return x

    def coordinates(self) -> Tensor:
        """Points of the axis, between which its map to the values and the marginal are straight.

        The map is only nearly so, next to a bound and far out.
        """
        knots = self.coding.marginal.knots
        low, high = (0, 1) if self.circular else (-FURTHEST[ON_AXIS], FURTHEST[ON_AXIS])
        grid = torch.linspace(low, high, round(GRID * max(high - low, 4)) + 1).to(knots)
        return torch.cat([knots, grid]).unique()

    @cached_property
    def table(self) -> Table:
        coding = self.coding
        frequencies = coding.log_frequencies[: self.outcomes].softmax(0)
        of_outcomes = frequencies.new_zeros(self.outcomes, self.width)
        first = int(coding.outcomes.numeric)
        commonest = frequencies[first:].argsort(descending=True, stable=True)[: self.indicators]
        of_outcomes[first + commonest, ROUNDNESS + 1 + torch.arange(self.indicators)] = 1

        atoms = frequencies.new_tensor(coding.column.atoms)
        if not self.has_numbers:  # labels take their normal scores in the order of their codes
            mid_cdf = (frequencies.cumsum(0) - frequencies / 2).clamp(1e-4, 1 - 1e-4)
            of_outcomes[:, :VIEWS] = torch.special.ndtri(mid_cdf)[:, None]
            values = atoms if len(atoms) else frequencies.new_zeros(1)
            of_numbers = of_outcomes[-len(values) :]
        else:
            values = self._tabulated_values()
            of_numbers = of_outcomes.new_zeros(len(values), self.width)
            of_numbers[:, :VIEWS] = self._places(values).T
            if coding.column.step and not self.circular:
                of_numbers[:, ROUNDNESS] = self._roundness(values)
            if len(atoms) and not self.circular:
                of_outcomes[1:, ON_AXIS] = coding.axis.linear(atoms).clamp(-12, 12)
                heights = self._places(atoms)[ON_MARGINAL]
                of_outcomes[1:, ON_MARGINAL] = heights.clamp(-FURTHEST_ATOM, FURTHEST_ATOM)
        features = (tensor.float().cpu().numpy() for tensor in (of_numbers, of_outcomes))
        return Table(values.cpu().numpy(), *features)

    def _tabulated_values(self) -> Tensor:
        """The values at `coordinates`, and on a lattice those of the cells on both sides."""
        axis = self.coding.axis
        column = self.coding.column
        coordinates = self.coordinates()
        if column.period:
            turns = coordinates
            if column.step:
                cells = round(column.period / column.step)
                turns = (coordinates * cells).round() / cells
            return ((column.origin or 0) + column.period * turns).unique()
        if not column.step:
            return axis.value(coordinates).unique()
        positions = axis.position_at(coordinates)
        cell = axis.cell_at(torch.cat([positions.floor(), positions.ceil()]))
        return axis.value((cell.lower + cell.upper) / 2).unique()

    def _places(self, x: Tensor) -> Tensor:
        """(views, points) for values that are read as ordinary numbers."""
        centres = self.coding.views(x, torch.full_like(x, NUMERIC, dtype=torch.long)).centres
        if self.circular:
            angle = 2 * math.pi * centres[ON_AXIS]
            return torch.stack([angle.cos(), angle.sin()])
        furthest = x.new_tensor(FURTHEST)[:, None]
        return (centres / x.new_tensor(UNITS)[:, None]).clamp(-furthest, furthest)

    def _roundness(self, x: Tensor) -> Tensor:
        marginal = self.coding.marginal
        cell = self.coding.axis.cell(x)
        margin = (cell.upper - cell.lower).clamp(min=SMOOTHING)
        rise = marginal.height(cell.upper + margin) - marginal.height(cell.lower - margin)
        smooth_slope = rise / (cell.upper - cell.lower + 2 * margin)
        log_slope = marginal.cell(cell).log_width - cell.log_width
        return (log_slope - smooth_slope.log()).nan_to_num(0).clamp(-4, 4) / 2
