"""Choosing the model of a map of numbers, by the format of the model file."""

from typing import NamedTuple, TypeAlias

from .bounds import Bounds
from .constants import InverseConstants
from .format1 import parametrizations
from .format1.raster import RasterAutoregression
from .kriged import KrigedMaps
from .numbers import Pair, Unrounded, Value

Raster: TypeAlias = KrigedMaps | RasterAutoregression


class Rasters(NamedTuple):
    """Makes the models of one density's maps.

    Attributes:
        bounds: the fine field's.
        constants: the sizes of the models.
        by_place: whether each place of the training grid has its own regressions.
    """

    bounds: Bounds
    constants: InverseConstants
    by_place: bool

    def pairs(self, levels: int) -> Raster:
        """For pairs of cells, given their means."""
        if not self.constants.kriged:
            return RasterAutoregression(parametrizations.Pair(bool(self.bounds)), self.constants)
        pair = Pair(self.bounds.low, self.bounds.high)
        return KrigedMaps(pair, self.constants, levels * self.by_place)

    def values(self, levels: int, conditional: bool, step: float | None = None) -> Raster:
        """For values by themselves, or given others that are near them or rounded to a `step`."""
        if not self.constants.kriged:
            has_zeros = bool(self.bounds)
            old: parametrizations.Parametrization = parametrizations.Value(has_zeros)
            if step:
                old = parametrizations.Unrounded(has_zeros, step)
            return RasterAutoregression(old, self.constants, conditional)
        low = self.bounds.low
        high = self.bounds.high
        number = Unrounded(low, high, step) if step else Value(low, high)
        return KrigedMaps(number, self.constants, levels * self.by_place, conditional)
