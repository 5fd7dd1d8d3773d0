"""Splits in which a whole interval of fine values has one coarse value: rounding and ReLU."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from surflow.common.registry import register
from surflow.core.randomness import normal_like
from surflow.core.stats import quantiles
from surflow.spaces import Interval, Lattice, Positive, Real, Rectified, Space

from .base import Split

# Offsets are kept just under half a step, so that rounding in float64 cannot change the cell.
MAX_OFFSET = 0.5 - 2**-20


@register("splits.Round")
class Round(Split):
    """The rounding surjection, which is quantization under `Drop` and dequantization under `Draw`.

        fine = coarse + step × u
        J = -Σ log step, over the coordinates

    The coarse value is the nearest point of a `Lattice`. The rest u is the offset from it, in
    steps, and lies in [-½, ½). Both have the fine value's shape. The fine values are float64, so
    that each stays in its cell. Their space depends on the lattice:

    - With a limited number of cells, they are rescaled to fill the unit `Interval`, so that no mass
      lies beyond the end cells. The step in J is then 1 / cells.
    - Otherwise they are `Real`, and keep their units. If zero lies outside their quartiles,
      `Draw`'s `initialize` shifts them by whole steps to put their median at 0, which float32
      layers need.

    Args:
        step: the lattice's step, as for `spaces.Lattice`. By default `Draw` takes the whole lattice
            from its input's space, and `Drop` uses 1.
        origin: the lattice's origin, likewise.

    References:
        Theis et al. (2016), A note on the evaluation of generative models.
        <https://arxiv.org/abs/1511.01844>
    """

    rest_name = "the offsets within cells"
    dequantizes = True
    centre: Tensor  # the shift of each column or channel, in whole steps

    def __init__(
        self, step: float | Sequence[float] | None = None, origin: float | Sequence[float] = 0.0
    ) -> None:
        super().__init__()
        self.step = step
        self.origin = origin
        self.data_lattice: Lattice | None = None  # known only if the data is the coarse side

    def fine_space(self, coarse: Space) -> Space:
        self.require(coarse, Lattice)
        assert isinstance(coarse, Lattice)
        if self.step is None:
            self.data_lattice = coarse
        else:
            cells = coarse.cells
            lattice = Lattice(coarse.shape, self.step, self.origin, cells)  # type: ignore[arg-type]
            self.data_lattice = lattice
        return Interval(coarse.shape) if coarse.cells else Real(coarse.shape)

    def build(self, fine: Space) -> tuple[Space, ...]:
        if self.data_lattice is None:
            self.require(fine, Real)
            step = 1.0 if self.step is None else self.step
            self.lattice = Lattice(fine.shape, step, self.origin)
        else:
            self.lattice = self.data_lattice
        channels, *grid = fine.shape
        self.register_buffer("centre", torch.zeros(channels, *[1] * len(grid), dtype=torch.long))
        if self.lattice.cells:
            widths = tuple(1 / cells for cells in self.lattice.cells)
        else:
            widths = self.lattice.step
        self.log_cell_volume = sum(map(math.log, widths)) * fine.size / len(widths)
        return self.lattice, Interval(fine.shape, -0.5, 0.5)

    def split(self, fine: Tensor) -> tuple[Tensor, ...]:
        lattice = self.lattice
        if lattice.cells:
            position = fine.double() * lattice.spread(lattice.cells, fine) - 0.5
        else:
            position = lattice.position(fine)
        index = lattice.nearest(position.detach())
        return lattice.value(index + self.centre), position - index

    def merge(self, coarse: Tensor, *rest: Tensor) -> Tensor:
        lattice = self.lattice
        index = lattice.position(coarse).round() - self.centre
        position = index + rest[0].double().clamp(-MAX_OFFSET, MAX_OFFSET)
        if lattice.cells:
            return (position + 0.5) / lattice.spread(lattice.cells, coarse)
        return lattice.value(position)

    def log_jacobian(self, coarse: Tensor, *rest: Tensor) -> float:
        return -self.log_cell_volume

    def initialize(self, coarse: Tensor, weights: Tensor | None) -> None:
        if self.lattice.cells:
            return
        channel_means = coarse.reshape(len(coarse), len(self.centre), -1).mean(2).T
        lower, medians, upper = quantiles(channel_means, weights, [0.25, 0.5, 0.75]).T
        # Data around zero stays there, since a later layer may fold it about zero.
        medians = medians.where(lower * upper > 0, 0).view(self.centre.shape)
        steps = medians / self.lattice.spread(self.lattice.step, coarse)
        self.centre.copy_(steps.round())


@register("splits.Rectify")
class Rectify(Split):
    """The ReLU surjection, which under `Draw` models zero-inflated or censored data.

        coarse = max(fine, 0)
        rest = -fine, where fine ≤ 0
        J = 0

    The fine value is `Real`, the coarse one `Rectified` and the rest `Positive`, all of one shape.
    The rest is the depth below zero of each coordinate that became 0. At the other coordinates it
    is random padding.

    References:
        Nielsen et al. (2020), SurVAE Flows: Surjections to Bridge the Gap between VAEs and Flows.
        <https://arxiv.org/abs/2007.02731>
    """

    rest_name = "the depths below zero"

    def fine_space(self, coarse: Space) -> Space:
        self.require(coarse, Rectified)
        return Real(coarse.shape)

    def build(self, fine: Space) -> tuple[Space, ...]:
        self.require(fine, Real)
        return Rectified(fine.shape), Positive(fine.shape)

    def split(self, fine: Tensor) -> tuple[Tensor, ...]:
        padding = normal_like(fine).abs()
        return fine.relu(), torch.where(fine > 0, padding, -fine)

    def merge(self, coarse: Tensor, *rest: Tensor) -> Tensor:
        return torch.where(coarse == 0, -rest[0], coarse)

    def used(self, coarse: Tensor) -> Tensor:
        return coarse == 0
