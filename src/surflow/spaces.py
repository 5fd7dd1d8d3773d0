"""Spaces: the shape of one observation and the values it can take, which imply the measure of its score."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from .columns import ColumnInfo
from .errors import SurflowError
from .registry import register

__all__ = ["Interval", "Positive", "Real", "Space"]

Shape = int | tuple[int, ...]


@dataclass(frozen=True, init=False)
class Space:
    """The base of all spaces. `shape` is a number of coordinates or a tuple of sizes."""

    shape: tuple[int, ...]

    def __init__(self, shape: Shape) -> None:
        sizes = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
        if not sizes or not all(hasattr(size, "__index__") and size > 0 for size in sizes):
            raise SurflowError(f"A space's shape is one or more positive whole numbers, not {shape!r}.")
        object.__setattr__(self, "shape", tuple(int(size) for size in sizes))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.shape[0] if len(self.shape) == 1 else self.shape})"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def measure(self) -> str:
        """What a score on this space is the log of: "density", "mass" or "mixed"."""
        return "density"

    def cast(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        """Observations as a model of this dtype reads them."""
        return x.to(dtype)

    def restrict(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        """x with values outside the space moved inside, and which observations had any (None if none can)."""
        return x, None

    def total(self, values: Tensor) -> Tensor:
        """The sum over each observation's coordinates."""
        return values.sum(tuple(range(-len(self.shape), 0)))


@register("spaces.Real")
class Real(Space):
    """Every coordinate is any real number."""


@register("spaces.Positive")
class Positive(Space):
    """Every coordinate is zero or more."""

    def restrict(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return x.masked_fill(x < 0, 1), self.total(x < 0) > 0


@register("spaces.Interval")
@dataclass(frozen=True, init=False, repr=False)
class Interval(Space):
    """Every coordinate lies between `lower` and `upper`."""

    lower: float
    upper: float

    def __init__(self, shape: Shape, lower: float = 0.0, upper: float = 1.0) -> None:
        super().__init__(shape)
        if not -math.inf < lower < upper < math.inf:
            raise SurflowError(f"An interval needs finite ends in rising order, not {lower} and {upper}.")
        object.__setattr__(self, "lower", float(lower))
        object.__setattr__(self, "upper", float(upper))

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, {self.lower:g}, {self.upper:g})"

    def restrict(self, x: Tensor) -> tuple[Tensor, Tensor]:
        outside = (x < self.lower) | (x > self.upper)
        return x.masked_fill(outside, (self.lower + self.upper) / 2), self.total(outside) > 0


@register("spaces.Record")
@dataclass(frozen=True, init=False, repr=False)
class Record(Space):
    """A table's row, in float64: numbers as recorded, a label as its position, and NaN for a gap."""

    columns: tuple[ColumnInfo, ...]

    def __init__(self, columns: tuple[ColumnInfo, ...]) -> None:
        super().__init__(len(columns))
        object.__setattr__(self, "columns", tuple(columns))

    @property
    def measure(self) -> str:
        measures = {column.measure for column in self.columns}
        return measures.pop() if len(measures) == 1 else "mixed"

    def cast(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        return x.double()  # a cell's position needs more digits than a network does
