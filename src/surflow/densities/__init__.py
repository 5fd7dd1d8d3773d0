"""Densities for bases, decoders and the rests of splits."""

from .discrete import Bernoulli, Categorical, DiscretizedLogistic, PlackettLuce
from .normal import GaussianMixture, HalfNormal, Normal, RectifiedNormal
from .table import Table
from .uniform import Uniform

__all__ = [
    "Bernoulli",
    "Categorical",
    "DiscretizedLogistic",
    "GaussianMixture",
    "HalfNormal",
    "Normal",
    "PlackettLuce",
    "RectifiedNormal",
    "Table",
    "Uniform",
]
