"""What `fit` returns: a flow that speaks in the user's own tables or arrays."""

from .. import densities, layers  # noqa: F401  (importing a class registers it for `load`)
from .arrays import ArrayModel
from .base import Model, load
from .frames import FrameModel

__all__ = ["ArrayModel", "FrameModel", "Model", "load"]
