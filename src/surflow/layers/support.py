"""From a bounded space to the whole line."""

import math

import torch
from torch import Tensor

from ..core import Layer
from ..errors import SurflowError
from ..registry import register
from ..spaces import Interval, Positive, Real, Space


@register("layers.Unbound")
class Unbound(Layer):
    """The logarithm on `Positive`, and the logit on an `Interval`.

    A value exactly at an end is read as the smallest normal float's distance from it, so it scores finitely.
    """

    def build(self, space: Space, context: Space | None) -> Space:
        if not isinstance(space, Positive | Interval):
            raise SurflowError(f"it takes Positive or Interval, not {space}.")
        self.space = space
        return Real(space.shape)

    def encode(self, x: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        space, tiny = self.space, torch.finfo(x.dtype).tiny
        if isinstance(space, Positive):
            z = x.clamp(min=tiny).log()
            return z, -space.total(z)
        below, above = (x - space.lower).clamp(min=tiny).log(), (space.upper - x).clamp(min=tiny).log()
        return below - above, space.total(math.log(space.upper - space.lower) - below - above)

    def decode(self, z: Tensor, context: Tensor | None = None) -> Tensor:
        space = self.space
        if isinstance(space, Positive):
            return z.exp()
        length = space.upper - space.lower
        return torch.where(z < 0, space.lower + length * z.sigmoid(), space.upper - length * (-z).sigmoid())
