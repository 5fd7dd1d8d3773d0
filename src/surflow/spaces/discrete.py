"""Discrete spaces, whose scores are log probabilities. Their tensors hold floats, as all do."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from surflow.common.errors import SurflowError
from surflow.common.registry import register
from surflow.schema.columns import MAX_CELLS, OFF_LATTICE

from .base import Shape, Space

MAX_CLASSES = 2**24  # float32 must tell a label from the next


class _Discrete(Space):
    @property
    def measure(self) -> str:
        return "mass"

    @property
    def lattice(self) -> str:
        return "labels"


def _enumerate_indices(counts: Tensor) -> Tensor:
    """List every tensor of whole numbers with 0 ≤ entry < counts, along a new first axis."""
    # The entries are the digits of 0, 1, 2, … in a mixed radix.
    radices = counts.flatten()
    periods = radices.cumprod(0)
    place_values = periods // radices
    numbers = torch.arange(int(periods[-1]))[:, None]
    digits = numbers % periods // place_values
    return digits.view(-1, *counts.shape).double()


@register("spaces.Labels")
@dataclass(frozen=True, init=False, repr=False)
class Labels(_Discrete):
    """Categorical data: every coordinate is one of 0 to `classes` - 1, which have no order.

    Args:
        shape: a number of coordinates, or the sizes of one observation's axes.
        classes: the number of categories, which is the same for all coordinates.
    """

    classes: int

    way_to_real = "layers.Draw(splits.Argmax())"
    unitless = True

    def __init__(self, shape: Shape, classes: int = 2) -> None:
        super().__init__(shape)
        if not hasattr(classes, "__index__") or not 2 <= classes <= MAX_CLASSES:
            raise SurflowError(
                f"Labels need two or more classes, up to {MAX_CLASSES:,}, not {classes!r}."
            )
        self._set(classes=int(classes))

    def _repr_arguments(self) -> list[str]:
        return [str(self.classes)]

    @property
    def log_count(self) -> float:
        return self.size * math.log(self.classes)

    def members(self) -> Tensor:
        return _enumerate_indices(torch.full(self.shape, self.classes))

    def restrict(self, x: Tensor) -> tuple[Tensor, Tensor]:
        outside = x != x.round().clamp(0, self.classes - 1)
        return x.masked_fill(outside, 0), self.total(outside) > 0

    def features(self, x: Tensor) -> Tensor:
        """One-hot vectors, or the labels themselves if they are binary."""
        if self.classes == 2:
            return x
        one_hot = x[..., None] == torch.arange(self.classes, device=x.device)
        return self._merge_into_first_axis(one_hot.to(x))


@register("spaces.Lattice")
@dataclass(frozen=True, init=False, repr=False)
class Lattice(_Discrete):
    """Quantized data, such as pixels, counts or rounded measurements: x = origin + i × step.

    The index i is a whole number. Values are kept in float64, whatever the model's dtype.
    `layers.Dequantize` leads from here to a continuous space. Each of `step`, `origin` and `cells`
    is one number, or one for each column or channel along the first axis.

    Args:
        shape: a number of coordinates, or the sizes of one observation's axes.
        step: the distance between neighbouring values.
        origin: the value at i = 0.
        cells: the number of values, which limits i to 0 to `cells` - 1. By default any i is
            possible, even a negative one.

    Examples:
        >>> Lattice((1, 28, 28), cells=256)
        Lattice((1, 28, 28), step=1, origin=0, cells=256)
    """

    # Each has a single entry if it is the same all along the first axis.
    step: tuple[float, ...]
    origin: tuple[float, ...]
    cells: tuple[float, ...] | None

    way_to_real = "layers.Dequantize()"

    def __init__(
        self,
        shape: Shape,
        step: float | Sequence[float] = 1.0,
        origin: float | Sequence[float] = 0.0,
        cells: int | Sequence[int] | None = None,
    ) -> None:
        super().__init__(shape)
        self._set(
            step=self._parse_setting("step", step),
            origin=self._parse_setting("origin", origin),
            cells=None if cells is None else self._parse_setting("number of cells", cells),
            unitless=cells is not None,
        )
        counts = self.cells or ()
        if min(self.step) <= 0 or any(count < 1 or count % 1 for count in counts):
            raise SurflowError(
                f"A lattice needs a positive step and whole cells, not {step} and {cells}."
            )
        if max(counts, default=0) > MAX_CELLS:
            raise SurflowError(
                f"A lattice may have {MAX_CELLS:.3g} cells, not {cells}. Use a continuous space."
            )

    def _parse_setting(self, name: str, value: float | Sequence[float]) -> tuple[float, ...]:
        values = np.atleast_1d(np.asarray(value, float))
        if values.shape not in ((1,), self.shape[:1]) or not np.isfinite(values).all():
            raise SurflowError(
                f"A lattice's {name} is one finite number or {self.shape[0]}, not {value!r}."
            )
        if (values == values[0]).all():
            values = values[:1]  # so that a lattice equals itself however it was written
        return tuple(values.tolist())

    def _repr_arguments(self) -> list[str]:
        arguments = []
        for name, values in [("step", self.step), ("origin", self.origin), ("cells", self.cells)]:
            if values:
                text = ", ".join(f"{value:.10g}" for value in values)
                arguments.append(f"{name}=({text})" if len(values) > 1 else f"{name}={text}")
        return arguments

    @property
    def lattice(self) -> str:
        return ", ".join(self._repr_arguments()).replace("=", " ")

    def spread(self, setting: tuple[float, ...], like: Tensor) -> Tensor:
        """Make `step`, `origin` or `cells` a float64 tensor that broadcasts against observations.

        It is on the device of `like`.
        """
        values = like.new_tensor(setting, dtype=torch.float64)
        return values.view(-1, *[1] * (len(self.shape) - 1))

    def position(self, x: Tensor) -> Tensor:
        """Measure values in steps from the origin: (x - origin) / step."""
        return (x.double() - self.spread(self.origin, x)) / self.spread(self.step, x)

    def value(self, position: Tensor) -> Tensor:
        """Undo `position`: origin + position × step."""
        return self.spread(self.origin, position) + position * self.spread(self.step, position)

    def nearest(self, position: Tensor) -> Tensor:
        """The index i of each position's cell, [i - ½, i + ½), or of the nearest end cell."""
        index = (position + 0.5).floor()
        if self.cells is None:
            return index
        return index.clamp(min=0).minimum(self.spread(self.cells, index) - 1)

    @property
    def log_count(self) -> float | None:
        if self.cells is None:
            return None
        return sum(map(math.log, self.cells)) * self.size / len(self.cells)

    def members(self) -> Tensor:
        assert self.cells
        counts = self.spread(self.cells, torch.empty(0)).expand(self.shape).long()
        return self.value(_enumerate_indices(counts))

    def cast(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        return x.double()

    def restrict(self, x: Tensor) -> tuple[Tensor, Tensor]:
        position = self.position(x)
        index = self.nearest(position.nan_to_num(0, 0, 0))
        on_lattice = (position - index).abs() <= OFF_LATTICE  # false for NaN
        return self.value(index), self.total(~on_lattice) > 0

    def features(self, x: Tensor) -> Tensor:
        """The positions, scaled to [-1, 1) if the number of cells is limited."""
        if self.cells is None:
            return self.position(x)
        return 2 * self.position(x) / self.spread(self.cells, x) - 1


@register("spaces.Permutations")
class Permutations(_Discrete):
    """The n! orders of n items: an observation is a vector of the numbers 0 to n - 1, each once.

    Args:
        n: the number of items.
    """

    unitless = True

    def __init__(self, n: int) -> None:
        super().__init__((n,))

    @property
    def log_count(self) -> float:
        return math.lgamma(self.size + 1)

    @property
    def lattice(self) -> str:
        return "permutations"

    def members(self) -> Tensor:
        return torch.tensor(list(itertools.permutations(range(self.size))), dtype=torch.float64)

    def restrict(self, x: Tensor) -> tuple[Tensor, Tensor]:
        identity = torch.arange(self.size).to(x)
        outside = (x.sort().values != identity).any(-1)
        return torch.where(outside[..., None], identity, x), outside

    def features(self, x: Tensor) -> Tensor:
        """The numbers, scaled to [-1, 1)."""
        return 2 * x / self.size - 1
