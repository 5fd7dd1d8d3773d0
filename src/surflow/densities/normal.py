"""The normal density."""

import math

import torch
from torch import Tensor

from ..core import Density, batch_shape
from ..errors import SurflowError
from ..registry import register
from ..spaces import Real, Space


@register("densities.Normal")
class Normal(Density):
    """Independent normal coordinates, all with the same fixed mean and standard deviation."""

    _like: Tensor

    def __init__(self, loc: float = 0.0, scale: float = 1.0) -> None:
        super().__init__()
        if not (math.isfinite(loc) and 0 < scale < math.inf):
            raise SurflowError(f"A normal needs a finite loc and a positive scale, not {loc} and {scale}.")
        self.loc, self.scale = loc, scale
        self.register_buffer("_like", torch.empty(0), persistent=False)

    def build(self, space: Space, context: Space | None) -> None:
        if not isinstance(space, Real):
            raise SurflowError(
                f"it puts mass on the whole line, and {space} would lose some of it. "
                "Add a layer that maps the space onto the line."
            )
        self.space = space

    def log_prob(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        constant = self.space.size * math.log(self.scale * math.sqrt(2 * math.pi))
        return self.space.total((x - self.loc).square()) * (-0.5 / self.scale**2) - constant

    def sample(self, n: int | tuple[int, ...], context: Tensor | None = None) -> Tensor:
        return self._like.new_empty(*batch_shape(n, context), *self.space.shape).normal_(self.loc, self.scale)
