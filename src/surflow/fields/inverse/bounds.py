"""A fine field's bounds in its likelihood: values at them, within them and past them."""

import math

from torch import Tensor
from torch.nn.functional import interpolate, max_pool2d

from surflow.core.randomness import uniform_like
from surflow.schema.columns import ColumnInfo

RESERVE = 1e-4  # of an inferred bound's probability, for the values past it
ROUNDING = 1e-6  # of a bound's size, as float32 may move a value that lies on it
CLIP_ADVICE = "If that is rounding error, remove it with .clip({})."


class Bounds:
    """The bounds that a model keeps. Fields are (fields, levels, height, width).

    Args:
        column: the description of the fine variable.
        limits: the lower and the upper bound, each a number or None.
        zero_inflated: whether the field is never negative and has exact zeros.
    """

    def __init__(
        self, column: ColumnInfo, limits: tuple[float | None, float | None], zero_inflated: bool
    ) -> None:
        self.column = column
        low, high = limits
        self.low = -math.inf if low is None else low
        self.high = math.inf if high is None else high
        self.is_hard = (column.hard_bounds[0] or zero_inflated, column.hard_bounds[1])

    def __bool__(self) -> bool:
        return math.isfinite(self.low) or math.isfinite(self.high)

    def excess(self, x: Tensor) -> list[Tensor]:
        """How far each value lies past the lower bound and past the upper, or 0."""
        pairs = [(self.low - x, self.low), (x - self.high, self.high)]
        return [past.where(past > ROUNDING * abs(bound), 0) for past, bound in pairs]

    def snap(self, x: Tensor) -> Tensor:
        """Put the values that only rounding has moved off a bound back on it."""
        for bound in filter(math.isfinite, (self.low, self.high)):
            x = x.masked_fill((x - bound).abs() <= ROUNDING * abs(bound) / 10, bound)
        return x

    def is_continuous(self, x: Tensor) -> Tensor:
        """Which values are neither missing nor at a bound."""
        return (x > self.low) & (x < self.high)

    def confine(self, x: Tensor, scale: float) -> tuple[Tensor, Tensor]:
        """Move the values past a bound onto it, and give each field's term for that.

        This is an inference surjection. A declared bound has nothing beyond it. An inferred one
        gives up a little of its own probability, which falls off as a Lomax distribution.
        """
        term = x.new_zeros(len(x))
        confined = self.snap(x).clamp(self.low, self.high)
        step = self.column.step
        sides = zip(self.excess(x), (self.low, self.high), self.is_hard, strict=True)
        for past, bound, is_hard in sides:
            if is_hard:
                term = term.masked_fill((past > 0).flatten(1).any(1), -math.inf)
            elif math.isfinite(bound):
                near = (past - (step or 0)).clamp(min=0) / scale
                beyond = (
                    math.log(RESERVE * (step or 1) / scale) - near.log1p() - (past / scale).log1p()
                )
                on_it = math.log1p(-RESERVE) * (confined == bound)
                term = term + beyond.where(past > 0, on_it).sum((1, 2, 3))
        return confined, term

    def dequantize(self, x: Tensor, block: tuple[int, int]) -> tuple[Tensor, Tensor]:
        """Add uniform noise within the lattice's cells, and give each field's term, −log q.

        Values at a bound stay there. But a mean of values at opposite bounds would be an atom that
        the model lacks, so in such a block those at the upper bound get the half cell under it.
        """
        step = self.column.step
        if not step:
            return x, x.new_zeros(len(x))
        noise = step * (uniform_like(x) - 0.5)
        is_noisy = self.is_continuous(x)
        is_halved = (x == self.high) & self.in_blocks_with(x == self.low, block)
        x = (x + is_noisy * noise - is_halved * noise.abs()).clamp(self.low, self.high)
        widths = is_noisy.double() * math.log(step) + is_halved.double() * math.log(step / 2)
        return x, widths.sum((1, 2, 3))

    @staticmethod
    def in_blocks_with(marked: Tensor, block: tuple[int, int]) -> Tensor:
        """Which cells share a block with one that is marked."""
        any_in_block = max_pool2d(marked.float(), block)
        return interpolate(any_in_block, marked.shape[2:], mode="nearest-exact") > 0

    def refusal(self, observed: Tensor, slack: float) -> str | None:
        """Why no field within the bounds could give these observations, or None if one could.

        An inferred bound on which no values pile up refuses nothing.

        Args:
            slack: how far the operator's rounding may move an observation.
        """
        sides = zip(self.excess(observed), (self.low, self.high), self.is_hard, strict=True)
        for side, (past, bound, is_hard) in enumerate(sides):
            if (is_hard or bound in self.column.atoms) and past.max() > slack:
                value = observed.flatten()[past.argmax()]
                name, keyword = [("lower", "min"), ("upper", "max")][side]
                return (
                    f"An observation is {value:g}, which this field cannot give: its {name} bound "
                    f"is {bound:g}. {CLIP_ADVICE.format(f'{keyword}={bound:g}')}"
                )
        return None
