"""Drawing the unknown cells of maps, one after another, each then counting as known.

This is sequential simulation on multiple grids. Cells far apart come first and are drawn together,
and the lattice is then halved, so a draw has structure at every scale and no seams.

References:
    Tran (1994), Improving variogram reproduction on dense simulation grids.
    <https://doi.org/10.1016/0098-3004%2894%2990069-8>
"""

import numpy as np
import torch

from surflow.core.randomness import numpy_generator

from .cells import CellModel
from .density import MapDensity
from .evidence import Evidence
from .kriging import in_batches
from .maps import NONE, Maps
from .orders import ANYWHERE, KNOWN, NEVER, by_turn, coarse_to_fine

BEYOND = 0.25  # of their range: how far a draw may pass the extremes of training and of the maps


@torch.no_grad()
def fill(density: MapDensity, maps: Maps, wanted: np.ndarray) -> None:
    """Draw the gaps of the modelled variables within their domains, and write them into `maps.x`.

    Args:
        wanted: (maps, height, width) the cells to fill. The others are only neighbours.
    """
    evidence = density.evidence(maps)
    modelled = slice(density.modelled)
    gaps = np.isnan(maps.x[:, modelled]) & maps.domain[:, modelled] & wanted[:, None]
    limits = [_limits(density, j, maps.x[:, j]) for j in range(density.modelled)]
    for chosen in _rounds(maps, density.modelled, gaps.any((1, 2, 3))):
        for j, model in enumerate(density.networks(maps).around):
            if gaps[chosen, j].any():
                _draw(model, evidence, chosen, gaps[chosen, j], limits[j])


def _limits(density: MapDensity, j: int, x: np.ndarray) -> tuple[float, float]:
    """The least and the greatest draw of variable j, which are values that it can have."""
    low, high = density.extremes[j].tolist()
    low = np.fmin.reduce(x, None, initial=low)
    high = np.fmax.reduce(x, None, initial=high)
    margin = BEYOND * (high - low)
    if step := density.columns[j].step:
        margin = step * round(margin / step)
    return low - margin, high + margin


def _rounds(maps: Maps, modelled: int, has_gaps: np.ndarray) -> list[np.ndarray]:
    """Group the maps so that no two of a round are next to each other in time.

    Those with some values take two rounds. An empty one waits for its neighbour on one side.
    """
    is_empty = np.isnan(maps.x[:, :modelled]).all((1, 2, 3))
    rounds = np.zeros(len(maps), int)
    for own in range(len(maps)):  # a map's position comes after that of the one before it
        before = maps.before[own]
        if before != NONE:
            rounds[own] = max(rounds[before] + 1, 2) if is_empty[own] else rounds[before] == 0
        elif is_empty[own]:
            rounds[own] = 2
    return [np.flatnonzero(has_gaps & (rounds == number)) for number in np.unique(rounds[has_gaps])]


def in_turn(known: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """(maps, height, width) turns: the known cells first, and then the gaps from coarse to fine."""
    down, across = numpy_generator().integers(ANYWHERE.radius, size=2)
    _, height, width = known.shape
    order = coarse_to_fine(height, width, (down, across))
    return np.where(gaps, order, np.where(known, KNOWN, NEVER))


def _draw(
    model: CellModel,
    evidence: Evidence,
    maps: np.ndarray,
    gaps: np.ndarray,
    limits: tuple[float, float],
) -> None:
    j = model.variable
    question = model.ask(evidence, maps, in_turn(evidence.known(j)[maps], gaps), ANYWHERE)
    canvas = question.canvas
    flat = canvas.values.reshape(-1, canvas.values.shape[-1])
    for together in by_turn(np.flatnonzero(gaps), canvas.turns):
        for cells in in_batches(together):
            x = model.sample(question, cells, *limits).cpu().numpy()
            features = evidence.write(j, question.locate(cells), x)
            flat[cells, 0] = features[:, 0]
            flat[cells, 1 - features.shape[1] :] = features[:, 1:]
