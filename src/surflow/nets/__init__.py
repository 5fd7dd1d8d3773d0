"""Conditioners: the networks that give a scalar map or a density its parameters.

Wherever an argument is called `hidden`, it takes the widths of a dense network's hidden layers,
such as `(64, 64)`, or one of the networks listed here.
"""

from .grids import Convolutions, Equivariant
from .own import Network

__all__ = ["Convolutions", "Equivariant", "Network"]
