"""What the bijections of a real vector have in common."""

import torch
from torch import Tensor

from ..core import Layer
from ..errors import SurflowError
from ..spaces import Real, Space
from ..stats import shares


class VectorLayer(Layer):
    """A bijection of `Real`, written for matrices of (coordinates, rows).

    That is the kernels' layout. Results are transposed views, so a stack of such layers copies nothing.
    """

    def build(self, space: Space, context: Space | None) -> Space:
        if not isinstance(space, Real):
            raise SurflowError(f"it maps the whole line, and its input is {space}. Put layers.Unbound() before it.")
        self.shape = space.shape
        self.create(space.size, context.size if context else 0)
        return space

    def create(self, size: int, features: int) -> None:
        raise NotImplementedError

    def encode_columns(self, x: Tensor, context: Tensor | None) -> tuple[Tensor, Tensor]:
        """The output, and each row's term or one that they share."""
        raise NotImplementedError

    def decode_columns(self, z: Tensor, context: Tensor | None) -> Tensor:
        raise NotImplementedError

    def fit_columns(self, x: Tensor, context: Tensor | None, shares: Tensor) -> None:
        pass

    def encode(self, x: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        z, term = self.encode_columns(*self._as_columns(x, context))
        if x.ndim == 2 and len(self.shape) == 1:  # the usual case, spared the reshaping's autograd nodes
            return z.T, term if term.ndim else term.expand(len(x))
        return z.T.reshape(x.shape), term.expand(z.shape[1]).reshape(x.shape[: -len(self.shape)])

    def decode(self, z: Tensor, context: Tensor | None = None) -> Tensor:
        return self.decode_columns(*self._as_columns(z, context)).T.reshape(z.shape)

    @torch.no_grad()
    def initialize(self, x: Tensor, context: Tensor | None = None, weights: Tensor | None = None) -> None:
        x, context = self._as_columns(x, context)
        self.fit_columns(x, context, shares(weights, x.T))

    def _as_columns(self, x: Tensor, context: Tensor | None) -> tuple[Tensor, Tensor | None]:
        batch = x.shape[: -len(self.shape)]
        if context is not None:
            context = context.expand(*batch, -1).reshape(-1, context.shape[-1]).T
        if x.ndim != 2 or len(self.shape) != 1:
            x = x.reshape(-1, torch.Size(self.shape).numel())
        return x.T, context
