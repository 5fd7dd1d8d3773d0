"""The marginal CDF of a column's ordinary numbers. `histograms` fits it."""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from surflow.core.modules import Float64Module
from surflow.kernels.tails import find_pieces

from .axis import Cell

MIN_MASS = 1e-14  # of a piece, so that the heights rise in float64
MIN_SOFTENING = 1e-3  # likewise


class MarginalCDF(Float64Module):
    """The CDF F, held as a rising piecewise-linear function h of the coordinate on the axis.

    The height h is logit F, so heights follow the standard logistic distribution. On a circle h is
    F itself, and heights are uniform. `soften_tails` departs from that beyond the data.

    Args:
        circular: whether the axis is a circle.
        tail_slope: the slope of h beyond the outer knots, on a line. A fitted tail has knots until
            next to no mass is left, so this only gives wild values heights of their own.
    """

    knots: Tensor  # the coordinates at which h bends
    heights: Tensor  # h at the knots

    def __init__(self, circular: bool, tail_slope: float) -> None:
        super().__init__()
        self.circular = circular
        self.tail_slope = tail_slope
        # Until it is fitted h has no bend, since a cell might span one.
        self.register_float64("knots", [0, 1])
        self.register_float64("heights", [0, 1 if circular else tail_slope])

    def height(self, coordinate: Tensor) -> Tensor:
        """h at each coordinate."""
        knot, height, slope = self._piece(self.knots, self.heights, coordinate, self.tail_slope)
        return height + slope * (coordinate - knot)

    def coordinate(self, height: Tensor) -> Tensor:
        """The coordinate at which h reaches each height."""
        start, knot, slope = self._piece(self.heights, self.knots, height, 1 / self.tail_slope)
        return knot + slope * (height - start)

    def cell(self, cell: Cell) -> Cell:
        """A cell of the axis as a cell of heights. No cell spans a knot, so one slope serves."""
        middle = (cell.lower + cell.upper) / 2
        knot, height, slope = self._piece(self.knots, self.heights, middle, self.tail_slope)
        lower = height + slope * (cell.lower - knot)
        upper = height + slope * (cell.upper - knot)
        return Cell(lower, upper, cell.log_width + slope.log())

    def log_mass(self, cell: Cell, discrete: bool) -> Tensor:
        """The log mass of a cell of heights, or the log density if the column is not discrete.

        The mass σ(upper) - σ(lower) is computed as σ(upper) σ(-lower) (1 - exp(-width)), which
        keeps its digits in narrow cells and far tails.
        """
        if self.circular:
            return cell.log_width
        log_inside = cell.log_width
        if discrete:
            log_inside = torch.log(-torch.expm1(-cell.log_width.exp()))
        return logsigmoid(cell.upper) + logsigmoid(-cell.lower) + log_inside

    def _piece(
        self, inputs: Tensor, outputs: Tensor, x: Tensor, tail_slope: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        """For the line through (inputs, outputs): the first point and slope of each x's piece."""
        return find_pieces(inputs, outputs, x, None if self.circular else tail_slope)

    def set_masses(self, knots: Tensor, masses: Tensor, beyond: tuple[float, float]) -> None:
        """Give the pieces between the knots their masses.

        On a line, `beyond` is the mass below the first knot and that above the last.
        """
        masses = masses.clamp(min=MIN_MASS)
        first, last = (masses.new_tensor([max(mass, MIN_MASS)]) for mass in beyond)
        self.knots = knots
        if self.circular:
            cdf = torch.cat([masses.new_zeros(1), masses.cumsum(0)])
            self.heights = cdf / cdf[-1]
            return
        # Each tail is summed from its own end, and so keeps its digits.
        below = torch.cat([first, masses]).cumsum(0)
        above = torch.cat([last, masses.flip(0)]).cumsum(0).flip(0)
        self.heights = below.log() - above.log()

    def soften_tails(self, record: float) -> "MarginalCDF":
        """Beyond the heights ±`record`, rise on average no faster than at `tail_slope`.

        A light tail packs many heights into a short stretch of the axis. A network that reads or
        predicts heights could then follow no trend past the data.

        Returns:
            The map from the new heights to the old ones, which are logit F.
        """
        logits = self.heights
        last = len(logits) - 1
        inner = torch.searchsorted(logits, logits.new_tensor([-record, record])).tolist()
        first_inner = max(inner[0] - 1, 0)
        last_inner = min(max(inner[1], first_inner + 1), last)
        heights = logits.clone()
        for start, end, tail in [
            (first_inner, 0, slice(first_inner)),
            (last_inner, last, slice(last_inner + 1, None)),
        ]:
            if start != end:
                slope = (logits[end] - logits[start]) / (self.knots[end] - self.knots[start])
                factor = (self.tail_slope / slope).clamp(MIN_SOFTENING, 1)
                heights[tail] = logits[start] + factor * (logits[tail] - logits[start])
        self.heights = heights

        bends = sorted({0, first_inner, last_inner, last})
        steepening = MarginalCDF(circular=False, tail_slope=1.0)
        steepening.knots = heights[bends]
        steepening.heights = logits[bends]
        return steepening
