"""Spaces: the shape of one observation and the values it can take, which imply the measure of its score."""

from .base import Space
from .continuous import Circle, Interval, Ordered, Positive, Real, Rectified
from .discrete import Labels, Lattice, Permutations
from .mixed import Product
from .mixed import Record as Record

__all__ = [
    "Circle",
    "Interval",
    "Labels",
    "Lattice",
    "Ordered",
    "Permutations",
    "Positive",
    "Product",
    "Real",
    "Rectified",
    "Space",
]
