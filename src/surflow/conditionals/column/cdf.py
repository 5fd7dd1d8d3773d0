"""A column's values to normal scores and back, through its conditional CDF.

The normal score is the randomised probability integral transform (PIT), also called the randomised
quantile residual. With F the CDF and u uniform on (0, 1),

    z = Φ⁻¹(F(x⁻) + u P(x)).

So a discrete value becomes a draw between the CDF's values at its two edges, and z is standard
normal if the model is right. Every mass is summed from the nearer end of the distribution, so that
the far tails keep their digits.

References:
    Dunn and Smyth (1996), Randomized Quantile Residuals.
    <https://doi.org/10.2307/1390802>
"""

import math
from functools import cached_property

import torch
from torch import Tensor

from surflow.core.randomness import uniform_like

from .conditional import Conditional, both_sides
from .outcomes import NUMERIC

# Enough to bring a reserved outcome back from its score, and too little for noise ever to hit it.
RESERVE_MASS = 1e-10
BELOW = 1.0  # the signs of the two tails
ABOVE = -1.0


class ConditionalCDF:
    """The CDF of a conditional distribution, with all of the column's outcomes on one line.

    Each outcome but the numeric part is a jump of the CDF. Atoms lie at their values, a missing
    value at the marginal's median, and values past an inferred bound at the far ends. The numeric
    part rises between the jumps. Labels lie in the order of their codes.

    Args:
        conditional: the distribution of each row.
        reserve_mass: the mass of each outcome that training never showed.
        missing: whether a missing value takes its share of the scores. If not, the CDF is that of
            the values given that there is one, and a missing value has the score NaN.

    Attributes:
        codes, places: (jumps,) the outcome of each jump and its coordinate, in rising order.
        masses: (jumps, rows) the size of each jump.
        numeric_mass: (rows,) the mass of the numeric part, or None for a labelled column.
        jumps_below, jumps_above: (jumps + 1, rows). Entry i is the mass of the first i jumps, and
            that of all the other jumps.
    """

    def __init__(
        self, conditional: Conditional, reserve_mass: float = RESERVE_MASS, missing: bool = True
    ) -> None:
        self.conditional = conditional
        self.coding = conditional.coding
        self.outcomes = self.coding.outcomes
        self.missing = missing

        learned = conditional.probabilities
        reserved_shape = (self.outcomes.count - len(learned), learned.shape[1])
        masses = torch.cat([learned, learned.new_full(reserved_shape, reserve_mass)])
        if not missing:
            masses[self.outcomes.missing] = 0
        masses = masses / masses.sum(0)

        places = self._place_outcomes(masses)
        self.codes = places.argsort(stable=True)
        self.numeric_mass: Tensor | None = None
        if self.outcomes.numeric:
            self.codes = self.codes[1:]  # the numeric part sorts first, and is no jump
            self.numeric_mass = masses[NUMERIC]
        self.places = places[self.codes]
        self.masses = masses[self.codes]

        zero = torch.zeros_like(masses[:1])
        self.jumps_below = torch.cat([zero, self.masses.cumsum(0)])
        self.jumps_above = torch.cat([self.masses.flip(0).cumsum(0).flip(0), zero])

    @cached_property
    def beside_jumps(self) -> Tensor:
        """(2, jumps, rows): the whole mass below and above each jump."""
        in_jumps = torch.stack([self.jumps_below[:-1], self.jumps_above[1:]])
        if self.numeric_mass is None:
            return in_jumps
        places = self.places[:, None].expand_as(self.masses)
        tails = torch.stack([self._numeric_tails(place) for place in places], 1)
        return in_jumps + self.numeric_mass * tails

    def _numeric_tails(self, coordinate: Tensor) -> Tensor:
        """(2, rows): the fractions of the numeric part below and above each row's coordinate."""
        return self.conditional.numeric_tail(coordinate, both_sides(coordinate))

    def _place_outcomes(self, like: Tensor) -> Tensor:
        """The coordinate of each outcome on the axis, with -inf for the numeric part."""
        outcomes = self.outcomes
        places = like.new_zeros(outcomes.count)
        if not outcomes.numeric:
            return places

        axis = self.coding.axis
        median_height = like.new_tensor([0.5 if axis.circular else 0.0])
        values = like.new_tensor(outcomes.values)
        values[outcomes.missing] = axis.value(self.coding.marginal.coordinate(median_height))[0]
        has_value = ~values.isnan()
        values = values[has_value]

        # A jump comes just before its value's cell, unless the value is past the last cell.
        lower, upper = self._edges(values)
        if not axis.circular:
            past_last_cell = upper.isinf() & (axis.value(upper.clamp(*axis.ends)) < values)
            lower = torch.where(past_last_cell, upper, lower)
        places[has_value] = lower.clamp(-1e300, 1e300)

        for code, place in zip(outcomes.beyond, (-1e301, 1e301), strict=True):
            if code is not None:
                places[code] = place
        places[NUMERIC] = -math.inf
        return places

    def _edges(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The edges of each value's cell on the axis. A lattice's end cells take the tails."""
        lower, upper, _ = self.coding.axis.cell(x)
        ends = self.coding.axis.open_ends(x)
        if ends is None:
            return lower, upper
        first, last = ends
        return lower.masked_fill(first, -1e300), upper.masked_fill(last, math.inf)

    def normal_score(self, x: Tensor, share: Tensor | None = None) -> Tensor:
        """The normal score of each row's value.

        Args:
            x: (rows,) values.
            share: (rows,) u, which is how far through its cell each value lies. None draws it.
        """
        codes = self.outcomes.classify(x)
        if share is None:
            share = uniform_like(x)
        share = share * (1 - 2e-6) + 1e-6  # clear of the edges, where rounding could cross over

        # First as if every value were a jump.
        jump_of_code = torch.zeros(self.outcomes.count, dtype=torch.long, device=x.device)
        jump_of_code[self.codes] = torch.arange(len(self.codes), device=x.device)
        jump = jump_of_code[codes]
        mass = _select(self.masses, jump)
        below = _select(self.jumps_below, jump) + share * mass
        above = _select(self.jumps_above, jump + 1) + (1 - share) * mass

        if self.numeric_mass is not None:
            # The numeric part is cut within a number's cell, or at a jump's place.
            is_number = codes == NUMERIC
            edges = self._edges(self.coding.only_ordinary(x, codes))
            lower, upper = (edge.where(is_number, self.places[jump]) for edge in edges)
            fractions = self._numeric_tails(lower)
            if self.coding.column.step:
                fractions = fractions.lerp(self._numeric_tails(upper), share)
            passed = torch.searchsorted(self.places, lower, right=True)
            below = torch.where(is_number, _select(self.jumps_below, passed), below)
            above = torch.where(is_number, _select(self.jumps_above, passed), above)
            below = below + self.numeric_mass * fractions[0]
            above = above + self.numeric_mass * fractions[1]
            for side, code in enumerate(self.outcomes.beyond):
                if code is not None:
                    # Of this outcome's mass, 1 / (1 + d) lies further out than the distance d.
                    near, far = self.coding.distance_past(x.nan_to_num(0), side)
                    outer = mass * (1 / (1 + near)).lerp(1 / (1 + far), share)
                    below = torch.where(codes == code, 1 - outer if side else outer, below)
                    above = torch.where(codes == code, outer if side else 1 - outer, above)

        smaller_tail = below.minimum(above).clamp(min=1e-300)
        z = torch.special.ndtri(smaller_tail) * torch.where(below < above, 1, -1)
        if self.missing:
            return z
        return z.masked_fill(codes == self.outcomes.missing, math.nan)

    def value(self, z: Tensor) -> Tensor:
        """The value whose cell holds each row's normal score: the quantile at Φ(z)."""
        from_below = z < 0
        tail = torch.special.erfc(z.abs() / math.sqrt(2)) / 2

        # Count, from the nearer end, the jumps that the tail reaches and those that it passes.
        below, above = self.beside_jumps
        starts = torch.where(from_below, below, above)
        reached = (starts <= tail).sum(0)
        passed = (starts + self.masses <= tail).sum(0)
        jumps = len(self.codes)
        last_reached = (reached - 1).clamp(min=0)
        codes = self.codes[torch.where(from_below, last_reached, jumps - 1 - last_reached)]
        x = z.new_tensor(self.outcomes.values)[codes]

        if self.numeric_mass is None:
            if self.missing:
                return x
            # The scores of a new label, past all the others, must give a label too.
            return x.nan_to_num(math.inf).clamp(max=len(self.coding.column.labels) - 1)

        for side, code in enumerate(self.outcomes.beyond):
            if code is not None:
                x = torch.where(codes == code, self._value_past_bound(tail, side), x)

        # A tail that passes every jump that it reaches ends in the numeric part.
        passed_below = _select(self.jumps_below, passed)
        passed_above = _select(self.jumps_above, jumps - passed)
        in_jumps = torch.where(from_below, passed_below, passed_above)
        sign = from_below.to(z) * 2 - 1
        numbers = self.conditional.numeric_quantile((tail - in_jumps) / self.numeric_mass, sign)
        return torch.where(reached == passed, numbers, x)

    def _value_past_bound(self, tail: Tensor, side: int) -> Tensor:
        """The value past the lower (0) or upper (1) bound that has this much mass further out."""
        column = self.coding.column
        mass = self.masses[-1] if side else self.masses[0]
        distance = (mass / tail.clamp(min=1e-300) - 1) * self.coding.axis.scale
        if column.step:
            distance = (distance.floor() + 1) * column.step
        outwards = 1 if side else -1
        x = distance * outwards + tail.new_tensor(column.bounds[side])
        return x if column.decimals is None else x.round(decimals=column.decimals)


def _select(table: Tensor, index: Tensor) -> Tensor:
    """For each row r, table[index[r], r]."""
    return table.gather(0, index[None])[0]
