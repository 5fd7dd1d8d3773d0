"""A stack of maps of several variables, as plain arrays."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

NONE = -1  # in place of the position of a map that is not there


class Normals(NamedTuple):
    """What is usual at the maps' places and times. The maps are of each variable's first feature.

    Attributes:
        means: (maps, variables, height, width) over all times.
        seasons: the same for the time of year and day, to be added to those.
        sites: (layers, variables, features, height, width); see `climatology`.
        layers: (maps,) the layer of each map, such as its level.
        harmonics: (maps, harmonics) of each map's time.
    """

    means: np.ndarray
    seasons: np.ndarray
    sites: np.ndarray
    layers: np.ndarray
    harmonics: np.ndarray


@dataclass
class Maps:
    """Whole maps, or the same part of each.

    Attributes:
        x: (maps, variables, height, width) float64, with NaN for an unknown cell. A label is its
            position. The modelled variables come first, and then the given ones.
        domain: of the same shape, false where a variable has no values, as on land.
        before, after: (maps,) the positions of the maps one step earlier and later, or `NONE`.
        columns: (width,) the position of each column in the whole map.
        wraps: whether the last column adjoins the first.
        normals: on the training grid, what the model has learnt of each place.
    """

    x: np.ndarray
    domain: np.ndarray
    before: np.ndarray
    after: np.ndarray
    columns: np.ndarray
    wraps: bool
    normals: Normals | None = None

    def __len__(self) -> int:
        return len(self.x)

    @property
    def shape(self) -> tuple[int, int]:
        """The height and the width."""
        return self.x.shape[2], self.x.shape[3]
