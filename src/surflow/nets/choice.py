"""Builds the conditioner that an argument called `hidden` asks for."""

from collections.abc import Sequence

from torch import Tensor

from surflow.common.errors import SurflowError
from surflow.spaces.layout import Layout

from .dense import Conditioner, Constant, Dense
from .grids import GridDesign, GridNetwork
from .own import Network, OwnNetwork

# The widths of a dense network, or the description of another.
Hidden = Sequence[int] | GridDesign | Network


def coordinate_axis(hidden: Hidden | None) -> int | None:
    """The axis of an observation that holds the coordinates of one position, for this network.

    That is 0 for channels and -1 for a set's features. It is None for any other network or none,
    since those take an observation whole.
    """
    if not isinstance(hidden, Sequence | GridDesign | Network | None):
        raise SurflowError(
            "hidden takes widths such as (64, 64), or a network from surflow.nets, not "
            f"{hidden!r}. For a module of your own, subclass nets.Network."
        )
    return hidden.axis if isinstance(hidden, GridDesign) else None


def build_conditioner(
    hidden: Hidden | None, inputs: int, start: Tensor, layout: Layout, ranks: Tensor | None = None
) -> Conditioner:
    """Build a network from (inputs, rows) to parameters of shape (coordinates, size, rows).

    Args:
        hidden: the kind of network. With None, the parameters ignore the inputs.
        inputs: how many values it reads from each row. With 0, it is likewise constant.
        start: the parameters that it gives for every input until trained, (coordinates, size).
        layout: how the rows make up observations, for a network that looks across positions.
        ranks: for an autoregressive network, the first coordinate that may depend on each input.
    """
    if hidden is None or not inputs:
        return Constant(start)
    if isinstance(hidden, Sequence):
        return Dense(inputs, hidden, start, ranks)
    if ranks is not None:
        raise SurflowError("an autoregressive conditioner must be dense. Give hidden as widths.")
    if isinstance(hidden, Network):
        return OwnNetwork(hidden, inputs, start)
    return GridNetwork(hidden, inputs, start, layout.grid)
