"""Layers, each of which adds one term to a flow's score."""

from .elementwise import Autoregressive, Coupling, Marginal
from .linear import Householder, Linear, Permutation, Rotation
from .named import Augment, Dequantize, FactorOut, Fold, MaxPool, Quantize, Sort, Unrectify, Unwrap
from .residual import Planar, Radial
from .shapes import Reshape, Squeeze
from .stochastic import Shuffle, Stochastic
from .support import Unbound
from .surjections import Draw, Drop, Sum

__all__ = [
    "Augment",
    "Autoregressive",
    "Coupling",
    "Dequantize",
    "Draw",
    "Drop",
    "FactorOut",
    "Fold",
    "Householder",
    "Linear",
    "Marginal",
    "MaxPool",
    "Permutation",
    "Planar",
    "Quantize",
    "Radial",
    "Reshape",
    "Rotation",
    "Shuffle",
    "Sort",
    "Squeeze",
    "Stochastic",
    "Sum",
    "Unbound",
    "Unrectify",
    "Unwrap",
]
