"""Layers, each of which adds one term to a flow's score."""

from .elementwise import Autoregressive, Coupling, Marginal
from .linear import Householder, Linear, Permutation, Rotation
from .support import Unbound

__all__ = [
    "Autoregressive",
    "Coupling",
    "Householder",
    "Linear",
    "Marginal",
    "Permutation",
    "Rotation",
    "Unbound",
]
