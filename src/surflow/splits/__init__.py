"""Splits: each surjection written once, as a bijection fine ↔ (coarse, rest).

The map from the whole value, fine, to the part that is kept, coarse, is the surjection, such as
rounding or sorting. Neither word means a resolution. The rest is what the surjection forgets.
`layers.Drop`, `layers.Draw` and `layers.Sum` each make a layer from a split.
"""

from .base import Split
from .cells import Rectify, Round
from .linear import Linear, Slice
from .maxima import Argmax, Max
from .product import On
from .symmetries import Abs, Sort, Wrap

__all__ = [
    "Abs",
    "Argmax",
    "Linear",
    "Max",
    "On",
    "Rectify",
    "Round",
    "Slice",
    "Sort",
    "Split",
    "Wrap",
]
