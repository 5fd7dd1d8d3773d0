"""The base class of the bijections that treat an observation as a real vector."""

import torch
from torch import Tensor

from surflow.common.errors import SurflowError
from surflow.core.interfaces import Layer
from surflow.core.stats import shares
from surflow.spaces import Real, Space
from surflow.spaces.layout import Layout


class VectorLayer(Layer):
    """A bijection of `Real`, which a subclass writes for matrices of (coordinates, rows).

    Each row of the data is a column of such a matrix, and a context is (features, rows). That is
    the kernels' layout. Results are transposed views, so a stack of these layers copies nothing.

    Args:
        axis: the axis to act along, with the same map at every position on the others: 0 for an
            image's channels, or -1 for the features of a set's items. By default the whole
            observation is one vector.
    """

    def __init__(self, axis: int | None = None) -> None:
        super().__init__()
        self.axis = axis

    def create_parameters(self, size: int, features: int) -> None:
        """Make the parameters, for columns of `size` coordinates with so many context features."""
        raise NotImplementedError

    def encode_columns(self, x: Tensor, context: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return z and log |det ∂z/∂x|, which is (rows,), or a scalar if all rows share it."""
        raise NotImplementedError

    def decode_columns(self, z: Tensor, context: Tensor | None) -> Tensor:
        """Return the x that `encode_columns` takes to z."""
        raise NotImplementedError

    def generate_columns(self, z: Tensor, context: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return x and log |det ∂z/∂x|. Override it if one pass can find both."""
        x = self.decode_columns(z, context)
        _, term = self.encode_columns(x, context)
        return x, term

    def fit_columns(self, x: Tensor, context: Tensor | None, shares: Tensor) -> None:
        """Set the parameters from data. `shares` holds the rows' weights, which sum to 1."""

    def build(self, space: Space, context: Space | None) -> Space:
        if not isinstance(space, Real):
            raise SurflowError(
                f"it maps the whole line, and its input is {space}. "
                f"Put {space.way_to_real} before it."
            )
        self.layout = Layout(space, context, self.axis)
        self.create_parameters(self.layout.size, self.layout.features)
        return space

    def encode(self, x: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        batch = self.layout.space.batch(x)
        z, term = self.encode_columns(*self.to_columns(x, context))
        return self.layout.from_columns(z, batch), self.layout.total(term, batch)

    def decode(self, z: Tensor, context: Tensor | None = None) -> Tensor:
        batch = self.layout.space.batch(z)
        x = self.decode_columns(*self.to_columns(z, context))
        return self.layout.from_columns(x, batch)

    def generate(self, z: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        batch = self.layout.space.batch(z)
        x, term = self.generate_columns(*self.to_columns(z, context))
        return self.layout.from_columns(x, batch), self.layout.total(term, batch)

    @torch.no_grad()
    def initialize(
        self, x: Tensor, context: Tensor | None = None, weights: Tensor | None = None
    ) -> None:
        columns, context = self.to_columns(x, context)
        weights = self.layout.column_weights(weights)
        self.fit_columns(columns, context, shares(weights, columns.T))

    def to_columns(self, x: Tensor, context: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """Arrange observations and their context as this layer's matrices."""
        columns = self.layout.to_columns(x)
        if context is None or not self.layout.features:
            return columns, None
        features = self.layout.context_columns(context, self.layout.space.batch(x))
        return columns, features.to(x.dtype)
