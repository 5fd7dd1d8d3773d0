"""Densities whose parameters are constants, or come from a network."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..choices import note_choice
from ..core import Density, batch_shape
from ..errors import SurflowError
from ..features import Features
from ..layout import Layout
from ..nets.choice import Hidden, axis_of, conditioner
from ..nets.grids import Network
from ..spaces import Space


class Parametric(Density):
    """A subclass says how to score and sample, given parameters of shape (*batch, *space.shape, size).

    Args:
        hidden: the network that reads the context; () is linear. None ignores the context.
        learn: False for a density with no parameters at all.
    """

    support: type[Space]
    _like: Tensor

    def __init__(self, hidden: Hidden | None, learn: bool = True) -> None:
        super().__init__()
        self.hidden, self.axis, self.learn = hidden, axis_of(hidden), learn or hidden is not None
        self.register_buffer("_like", torch.empty(0), persistent=False)

    def start(self) -> Tensor:
        """(size,) parameters for each coordinate before any training, or (coordinates, size)."""
        raise NotImplementedError

    def score(self, x: Tensor, parameters: Any) -> Tensor:
        raise NotImplementedError

    def pick(self, shape: tuple[int, ...], parameters: Any) -> Tensor:
        """A sample of this whole shape."""
        raise NotImplementedError

    def fit(self, x: Tensor, weights: Tensor | None) -> Tensor | None:
        """Learn from the (rows, coordinates) data, and return (coordinates, size) parameters if they change."""
        return None

    def build(self, space: Space, context: Space | None) -> None:
        if not isinstance(space, self.support):
            remedy = f", or put {space.way_to_real} before it" if space.way_to_real else ""
            raise SurflowError(
                f"it lives on {self.support.__name__}, so on {space} it would lose mass or miss values. "
                f"Use a density on {type(space).__name__}{remedy}."
            )
        self.space, self.context = space, context
        self.layout = self._layout(None if self.hidden is None else context)
        if self.learn:
            self.network = self._conditioner(self.start().expand(self.layout.size, -1))

    def _layout(self, read: Space | None) -> Layout:
        return Layout(self.space, read, self.axis if read else None)

    def _conditioner(self, start: Tensor) -> Any:
        return conditioner(self.hidden, self.layout.features, start, self.layout)

    def parameters_for(self, context: Tensor | None) -> Tensor | None:
        """They have only the context's batch axes, so that many draws cost one run of the network."""
        if not self.learn:
            return None
        if self.layout.context is None or context is None:
            return self.layout.restored(self.network(None), ())
        batch = self.layout.context.batch(context)
        return self.layout.restored(self.network(self.layout.context_columns(context, batch)), batch)

    def log_prob(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        return self.score(x, self.parameters_for(context))

    def sample(self, n: int | tuple[int, ...], context: Tensor | None = None) -> Tensor:
        return self.pick(self._shape(n, context), self.parameters_for(context))

    def draw(self, n: int | tuple[int, ...], context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        parameters = self.parameters_for(context)
        x = self.pick(self._shape(n, context), parameters)
        if self.pathwise:
            return x, self.score(x, parameters)
        note_choice(score := self.score(x.detach(), parameters))
        return x.detach(), score

    @torch.no_grad()
    def initialize(self, x: Tensor, context: Tensor | None = None, weights: Tensor | None = None) -> None:
        if self.learn:
            rows = self.layout.columns(x).T
            weights = None if weights is None else weights.repeat_interleave(len(rows) // len(x))
            if (fitted := self.fit(rows, weights)) is not None:
                self.network.restart(fitted)

    def _shape(self, n: int | tuple[int, ...], context: Tensor | None) -> tuple[int, ...]:
        return *batch_shape(n, context, self.context), *self.space.shape

    def per_coordinate(self, values: Tensor) -> Tensor:
        """One value for each of the layout's coordinates, shaped to broadcast against observations."""
        if not self.layout.grid:
            return values.view(self.space.shape)
        return values.view(-1, *[1] * len(self.layout.grid)) if self.layout.channels_first else values


class Coordinatewise(Parametric):
    """Each coordinate has a distribution of its own.

    Args:
        autoregressive: let it also depend on the coordinates before it. Otherwise they are independent.
            With causal convolutions, it depends on the positions before it.
    """

    def __init__(self, hidden: Hidden | None, autoregressive: bool, learn: bool = True) -> None:
        super().__init__((64, 64) if autoregressive and hidden is None else hidden, learn)
        self.autoregressive = autoregressive

    def each(self, x: Tensor, parameters: Any) -> Tensor:
        """Each coordinate's score."""
        raise NotImplementedError

    def score(self, x: Tensor, parameters: Any) -> Tensor:
        return self.space.total(self.each(x, parameters))

    def _layout(self, read: Space | None) -> Layout:
        if self.autoregressive and isinstance(self.hidden, Network):
            if not self.hidden.causal:
                raise SurflowError("an autoregressive density needs widths, or nets.Convolutions(causal=True).")
            return Layout(self.space, read, self.axis)
        return super()._layout(read)

    def _conditioner(self, start: Tensor) -> Any:
        if not self.autoregressive:
            return super()._conditioner(start)
        self.earlier = Features(self.space)
        self.inputs = Layout(self.earlier.space, None, self.axis)
        if self.layout.grid:
            return conditioner(self.hidden, self.inputs.size + self.layout.features, start, self.layout)
        own = 1 + self._order().repeat_interleave(self.earlier.space.size // self.space.size, 0).flatten()
        ranks = torch.cat([own, own.new_zeros(self.layout.features)])
        return conditioner(self.hidden, len(ranks), start, self.layout, ranks)

    def _order(self) -> Tensor:
        """When each coordinate is drawn. The channels of one position in a sequence are drawn together."""
        shape = self.layout.grid or self.space.shape
        return torch.arange(math.prod(shape), device=self._like.device).view(shape)

    def _parameters_after(self, x: Tensor, context: Tensor | None) -> Tensor:
        batch, earlier = self.space.batch(x), self.earlier(self._like.dtype, x)
        inputs = self.inputs.columns(pad(earlier, (1, -1)) if self.layout.grid else earlier)
        if self.layout.context is not None and context is not None:
            inputs = torch.cat([inputs, self.layout.context_columns(context, batch)])
        return self.layout.restored(self.network(inputs), batch)

    def log_prob(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        return self.score(
            x, self._parameters_after(x, context) if self.autoregressive else self.parameters_for(context)
        )

    def sample(self, n: int | tuple[int, ...], context: Tensor | None = None) -> Tensor:
        if not self.autoregressive:
            return super().sample(n, context)
        x = self.space.cast(self._like.new_zeros(self._shape(n, context)), self._like.dtype)
        order = self._order()
        for j in range(order.numel()):
            x = torch.where(order == j, self.pick(x.shape, self._parameters_after(x, context)), x)
        return x

    def draw(self, n: int | tuple[int, ...], context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return Density.draw(self, n, context) if self.autoregressive else super().draw(n, context)

    @torch.no_grad()
    def initialize(self, x: Tensor, context: Tensor | None = None, weights: Tensor | None = None) -> None:
        if self.autoregressive:
            self.earlier.initialize(x, weights)
        super().initialize(x, context, weights)
