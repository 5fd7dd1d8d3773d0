"""What is done to one tile. Each function maps a window's values to the tile's results."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from surflow.conditionals.column.outcomes import require_possible
from surflow.conditionals.spatial import filling
from surflow.conditionals.spatial.density import MapDensity

from .labels import as_values
from .stack import Setting, core_cells, core_of
from .tiles import Window

Task: TypeAlias = Callable[[MapDensity, Setting, Window, np.ndarray], np.ndarray]


def log_prob(density: MapDensity, setting: Setting, window: Window, x: np.ndarray) -> np.ndarray:
    """The term of each modelled variable."""
    maps = setting.maps(window, x, density.columns, density.climatology)
    return core_of(window, density.log_prob(maps, core_cells(window)))


def normal_scores(
    density: MapDensity, setting: Setting, window: Window, x: np.ndarray
) -> np.ndarray:
    """The normal score of each modelled variable."""
    maps = setting.maps(window, x, density.columns, density.climatology)
    return core_of(window, density.normal_scores(maps, core_cells(window)))


def examine(density: MapDensity, setting: Setting, window: Window, x: np.ndarray) -> np.ndarray:
    """Each field of `Findings` in turn, for each modelled variable."""
    maps = setting.maps(window, x, density.columns, density.climatology)
    findings = density.examine(maps, core_cells(window))
    for ends in (findings.low, findings.high):
        for j in range(density.modelled):
            ends[:, j] = as_values(ends[:, j], density.columns[j])
    return core_of(window, np.concatenate(findings, 1))


def fill(density: MapDensity, setting: Setting, window: Window, x: np.ndarray) -> np.ndarray:
    """All the variables, with the gaps drawn. Values outside the domain stay too."""
    maps = setting.maps(window, x, density.columns, density.climatology)
    cells = np.moveaxis(maps.x, 1, -1).reshape(-1, len(density.columns))
    require_possible(density.columns, density.features[0].tensor(cells), "in the data")
    filling.fill(density, maps, core_cells(window))
    drawn = np.stack([as_values(maps.x[:, j], own) for j, own in enumerate(density.columns)], 1)
    known = x.reshape(drawn.shape)
    return core_of(window, np.where(np.isnan(known), drawn, known))
