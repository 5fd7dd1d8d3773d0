"""A user's own network as a conditioner."""

import torch
from torch import Tensor, nn

from surflow.common.errors import SurflowError
from surflow.core.randomness import default_generator

from .dense import Conditioner


class Network:
    """Subclass this to use a network of your own wherever an argument is called `hidden`.

    It only describes the network, so many layers can take the same one. Each calls `build` for a
    module of its own, and adds a linear output layer that starts at the identity map. To save a
    flow that has it, decorate the subclass with `surflow.register`.

    It cannot be the conditioner of an autoregressive layer or density, whose weights are masked.

    Examples:
        >>> from surflow import Flow, densities, layers, maps, spaces
        >>> class Smooth(Network):
        ...     def build(self, inputs):
        ...         return nn.Sequential(nn.Linear(inputs, 32), nn.SiLU())
        >>> coupling = layers.Coupling(maps.Affine(), hidden=Smooth())
        >>> Flow(spaces.Real(4), [coupling], densities.Normal()).sample(5).shape
        torch.Size([5, 4])
    """

    def build(self, inputs: int) -> nn.Module:
        """Make a new module from (rows, inputs) to (rows, any number of features).

        A row's features must depend on that row alone, and be the same each time, or the flow would
        have no inverse. So batch normalisation and dropout are refused.

        Args:
            inputs: how many values a row has. In a coupling, they are the half of the coordinates
                that is kept, followed by the context.
        """
        raise NotImplementedError


class OwnNetwork(Conditioner):
    """The module that a `Network` builds, and a linear output.

    Args:
        network: the description.
        inputs: how many values it reads from each row.
        start: the parameters that it gives for every input until trained, (coordinates, size).
    """

    def __init__(self, network: Network, inputs: int, start: Tensor) -> None:
        super().__init__()
        self.shape = start.shape
        with default_generator():  # from which torch.nn draws first weights
            self.body = network.build(inputs)
            features = _count_features(self.body, inputs, type(network).__name__)
        self.weight = nn.Parameter(torch.zeros(start.numel(), features))
        self.bias = nn.Parameter(start.reshape(-1, 1).clone())

    def forward(self, h: Tensor) -> Tensor:
        features = self.body(h.T.to(self.weight.dtype).contiguous())
        return torch.addmm(self.bias, self.weight, features.T).unflatten(0, self.shape)

    @property
    def output_layer(self) -> tuple[Tensor, Tensor]:
        return self.weight, self.bias


@torch.no_grad()
def _count_features(body: object, inputs: int, name: str) -> int:
    """Run the module on trial rows, and refuse one that breaks the contract of `Network.build`."""
    if not isinstance(body, nn.Module):
        raise SurflowError(f"{name}.build must return a torch.nn.Module, not {body!r}.")
    rows = torch.linspace(-2, 2, 64 * inputs).view(64, inputs)
    features = body(rows.clone())
    if features.ndim != 2 or len(features) != len(rows):
        raise SurflowError(
            f"the module of {name} turns {tuple(rows.shape)} into {tuple(features.shape)}, and "
            "must give (rows, features)."
        )
    if not torch.allclose(body(rows[:32].clone()), features[:32], rtol=1e-2, atol=1e-3):
        raise SurflowError(
            f"the module of {name} gives a row other features in another batch or call, as batch "
            "normalisation and dropout do, so the flow would have no inverse. LayerNorm is fine."
        )
    return features.shape[1]
