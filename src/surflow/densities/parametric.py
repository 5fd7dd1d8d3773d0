"""The base of densities whose parameters are learned constants, or come from a network.

A subclass only says how to score and sample for given parameters. Where those come from is settled
here: from nothing, from the context, or also from the coordinates before each one.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from surflow.common.errors import SurflowError
from surflow.core.batches import batch_shape
from surflow.core.interfaces import Density
from surflow.core.score_function import note_choice
from surflow.nets.choice import Hidden, build_conditioner, coordinate_axis
from surflow.nets.features import Features
from surflow.nets.grids import GridDesign
from surflow.spaces import Space
from surflow.spaces.layout import Layout


class Parametric(Density):
    """A family of distributions, with `size` parameters for each coordinate.

    Parameters have the shape (*batch, *space.shape, size). A density that learns nothing has None.

    Args:
        hidden: the network that reads the context; () is linear. None ignores the context.
        autoregressive: let each coordinate also depend on those before it. With causal
            convolutions, each position of a sequence depends on the positions before it.
        learn: False for a density with no parameters at all.

    Attributes:
        support: the kind of space on which the family lives.
        layout: arranges observations as the network's (coordinates, rows).
        earlier: for an autoregressive density, turns an observation into the network's inputs.
    """

    support: type[Space]
    _like: Tensor  # has the density's dtype and device

    def __init__(
        self, hidden: Hidden | None, autoregressive: bool = False, learn: bool = True
    ) -> None:
        super().__init__()
        self.hidden = (64, 64) if autoregressive and hidden is None else hidden
        self.axis = coordinate_axis(hidden)
        self.autoregressive = autoregressive
        self.learn = learn or self.hidden is not None
        if autoregressive and isinstance(hidden, GridDesign) and not hidden.causal:
            raise SurflowError(
                "An autoregressive density needs widths, or nets.Convolutions(causal=True)."
            )
        self.register_buffer("_like", torch.empty(0), persistent=False)

    # What a subclass provides.

    def starting_parameters(self) -> Tensor:
        """The parameters before any training: (size,) for all coordinates, or one row for each."""
        raise NotImplementedError

    def fit_parameters(self, x: Tensor, weights: Tensor | None) -> Tensor | None:
        """Learn from (rows, coordinates) data. Returns new (coordinates, size) ones, if any."""
        return None

    def log_prob_with(self, x: Tensor, parameters: Tensor | None) -> Tensor:
        """The score of each observation under these parameters."""
        raise NotImplementedError

    def sample_with(self, shape: tuple[int, ...], parameters: Tensor | None) -> Tensor:
        """Draws under these parameters. `shape` includes the space's own."""
        raise NotImplementedError

    # Where the parameters come from.

    def build(self, space: Space, context: Space | None) -> None:
        if not isinstance(space, self.support):
            remedy = f", or put {space.way_to_real} before it" if space.way_to_real else ""
            raise SurflowError(
                f"it lives on {self.support.__name__}, so on {space} it would lose mass or miss "
                f"values. Use a density on {type(space).__name__}{remedy}."
            )
        self.space = space
        self.context = context
        context_read = None if self.hidden is None else context
        has_inputs = context_read or self.autoregressive
        self.layout = Layout(space, context_read, self.axis if has_inputs else None)

        inputs = self.layout.features
        ranks = None
        if self.autoregressive:
            self.earlier = Features(space)
            self.inputs = Layout(self.earlier.space, None, self.axis)
            inputs += self.inputs.size
            if not self.layout.grid:
                ranks = self._input_ranks()
        if self.learn:
            start = self.starting_parameters().expand(self.layout.size, -1)
            self.network = build_conditioner(self.hidden, inputs, start, self.layout, ranks)

    def _drawing_order(self) -> Tensor:
        """When each coordinate is drawn. The channels at one position of a sequence go together."""
        shape = self.layout.grid or self.space.shape
        return torch.arange(math.prod(shape), device=self._like.device).view(shape)

    def _input_ranks(self) -> Tensor:
        """For each input of a masked network, the first coordinate that may depend on it."""
        features_each = self.inputs.size // self.space.size
        own = 1 + self._drawing_order().repeat_interleave(features_each, 0).flatten()
        return torch.cat([own, own.new_zeros(self.layout.features)])

    def compute_parameters(self, context: Tensor | None) -> Tensor | None:
        """The parameters of a density that is not autoregressive.

        They have only the context's batch axes, so that many draws cost one run of the network.
        """
        if not self.learn:
            return None
        if self.layout.context is None or context is None:
            return self.layout.from_columns(self.network(None), ())
        batch = self.layout.context.batch(context)
        inputs = self.layout.context_columns(context, batch)
        return self.layout.from_columns(self.network(inputs), batch)

    def _autoregressive_parameters(self, x: Tensor, context: Tensor | None) -> Tensor:
        """Each coordinate's parameters, given the context and the coordinates of x before it."""
        batch = self.space.batch(x)
        earlier = self.earlier(self._like.dtype, x)
        if self.layout.grid:  # a causal convolution sees its own position, so shift by one
            earlier = pad(earlier, (1, -1))
        inputs = self.inputs.to_columns(earlier)
        if self.layout.context is not None and context is not None:
            inputs = torch.cat([inputs, self.layout.context_columns(context, batch)])
        return self.layout.from_columns(self.network(inputs), batch)

    def per_coordinate(self, values: Tensor) -> Tensor:
        """One value for each of the layout's coordinates, shaped to broadcast with observations."""
        if not self.layout.grid:
            return values.view(self.space.shape)
        if self.layout.channels_first:
            return values.view(-1, *(1 for _ in self.layout.grid))
        return values

    # The interface of a density.

    def log_prob(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        if self.autoregressive:
            return self.log_prob_with(x, self._autoregressive_parameters(x, context))
        return self.log_prob_with(x, self.compute_parameters(context))

    def sample(self, n: int | tuple[int, ...], context: Tensor | None = None) -> Tensor:
        shape = (*batch_shape(n, context, self.context), *self.space.shape)
        if not self.autoregressive:
            return self.sample_with(shape, self.compute_parameters(context))

        # Each pass draws every coordinate, and keeps the one whose predecessors are settled.
        x = self.space.cast(self._like.new_zeros(shape), self._like.dtype)
        order = self._drawing_order()
        for step in range(order.numel()):
            drawn = self.sample_with(shape, self._autoregressive_parameters(x, context))
            x = torch.where(order == step, drawn, x)
        return x

    def draw(
        self, n: int | tuple[int, ...], context: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        if self.autoregressive:
            return super().draw(n, context)
        # One run of the network serves both the draws and their scores.
        parameters = self.compute_parameters(context)
        shape = (*batch_shape(n, context, self.context), *self.space.shape)
        x = self.sample_with(shape, parameters)
        if self.pathwise:
            return x, self.log_prob_with(x, parameters)
        score = self.log_prob_with(x.detach(), parameters)
        note_choice(score)
        return x.detach(), score

    @torch.no_grad()
    def initialize(
        self, x: Tensor, context: Tensor | None = None, weights: Tensor | None = None
    ) -> None:
        if self.autoregressive:
            self.earlier.initialize(x, weights)
        if self.learn:
            rows = self.layout.to_columns(x).T
            fitted = self.fit_parameters(rows, self.layout.column_weights(weights))
            if fitted is not None:
                self.network.reset_output(fitted)


class Coordinatewise(Parametric):
    """A product of one distribution for each coordinate, so the score is the sum of theirs."""

    def coordinate_log_prob(self, x: Tensor, parameters: Tensor | None) -> Tensor:
        """The score of each coordinate, as (*batch, *space.shape)."""
        raise NotImplementedError

    def log_prob_with(self, x: Tensor, parameters: Tensor | None) -> Tensor:
        return self.space.total(self.coordinate_log_prob(x, parameters))
