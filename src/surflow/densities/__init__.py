"""Densities for bases, decoders and the rests of splits."""

from .diffusion import Diffusion
from .discrete import Bernoulli, Categorical, DiscretizedLogistic, PlackettLuce
from .normal import GaussianMixture, HalfNormal, Normal, RectifiedNormal
from .table import Table
from .uniform import Uniform

__all__ = [
    "Bernoulli",
    "Categorical",
    "Diffusion",
    "DiscretizedLogistic",
    "GaussianMixture",
    "HalfNormal",
    "Normal",
    "PlackettLuce",
    "RectifiedNormal",
    "Table",
    "Uniform",
]
