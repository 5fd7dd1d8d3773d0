"""Argmax flows, multinomial diffusion and the exact model, for sequences of tokens."""

import math

from .. import layers, maps, splits
from ..core import Layer
from ..densities import Categorical, Diffusion, Normal
from ..flow import Flow
from ..layers.labels import Reserve
from ..nets import Convolutions
from ..spaces import Labels, Space

MAX_BASE = 16  # more classes than this are written as digits


def causal(space: Space, context: Space | None) -> Flow:
    return Flow(space, [Reserve()], Categorical(Convolutions(96, 4, causal=True), autoregressive=True), context)


def diffusion(space: Space, context: Space | None) -> Flow:
    return Flow(space, [Reserve()], Diffusion(Convolutions(96, 4)), context)


def argmax(space: Space, context: Space | None) -> Flow:
    """Couplings tie each position's scores together, and the base gives each position those before it."""
    assert isinstance(space, Labels)
    digits = math.ceil(math.log(space.classes - 1, MAX_BASE) - 1e-9)
    stack: list[Layer] = [Reserve(), *[layers.Digits(digits)] * (digits > 1)]
    stack.append(layers.Draw(splits.Argmax(), Normal(hidden=Convolutions(64, 1))))
    stack += [layers.Coupling(maps.Affine(), Convolutions(48, 0), swap) for swap in (False, True)]
    return Flow(space, stack, Normal(hidden=Convolutions(64, 3, causal=True), autoregressive=True), context)
