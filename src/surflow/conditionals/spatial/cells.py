"""One variable's distribution at a cell, given the cells that are known."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from surflow.conditionals.autoregressive.constants import TableConstants
from surflow.conditionals.autoregressive.factors import Size
from surflow.conditionals.column.coding import ON_AXIS
from surflow.conditionals.column.conditional import Conditional
from surflow.conditionals.column.outcomes import NUMERIC
from surflow.conditionals.correction.features import CellFeatures
from surflow.conditionals.correction.networks import CellNetworks, Start

from .climatology import SITE_FEATURES
from .evidence import Covariate, Evidence
from .inputs import (
    Standardizer,
    count_inputs,
    covariate_errors,
    describe,
    local_scales,
    with_regression,
)
from .kriging import Canvas, Kriged, krige
from .orders import Search

COMPONENTS = 8
REDRAWS = 4


class Sources(NamedTuple):
    """What a variable's cells see besides their own neighbours.

    Attributes:
        before, after: whether they see the map one step earlier, and the one a step later.
        others: the positions of the other variables that they see.
        harmonics: with a climatology, the number of its harmonics. Without one it is None.
    """

    before: bool
    after: bool
    others: Sequence[int]
    harmonics: int | None

    @property
    def covariates(self) -> int:
        """The number of covariates."""
        normals = 0 if self.harmonics is None else 1 + bool(self.harmonics)
        return self.regressors + normals

    @property
    def regressors(self) -> int:
        """The number of the first covariates, which are not the climatology."""
        return self.before + self.after + len(self.others)


class Question(NamedTuple):
    """Some maps of one variable, laid out, and where their cells look for neighbours."""

    evidence: Evidence
    maps: np.ndarray  # the position in the evidence of each of the canvas's maps
    canvas: Canvas
    search: Search

    def locate(self, cells: np.ndarray) -> tuple[np.ndarray, ...]:
        """From positions in the flattened canvas to the evidence's maps, rows and columns."""
        own_map, row, column = np.unravel_index(cells, self.canvas.turns.shape)
        return self.maps[own_map], row, column


class CellModel(nn.Module):
    """Kriging, and the networks that correct it into a `Conditional`.

    Args:
        variable: its position among the maps' variables.
        features: those of its values.
        sources: what else its cells see.
        size: that of the networks.
        constants: the other numbers that shape them.

    Attributes:
        furthest: how many spreads from its kriged mean a draw may lie. Few examples lay further.
        slopes: (regressors,) of the regression on those covariates' kriging errors.
    """

    furthest: Tensor
    slopes: Tensor

    def __init__(
        self,
        variable: int,
        features: CellFeatures,
        sources: Sources,
        size: Size,
        constants: TableConstants,
    ) -> None:
        super().__init__()
        self.variable = variable
        self.features = features
        self.sources = sources
        inputs = count_inputs(features, sources.covariates)
        if sources.harmonics is not None:
            inputs += SITE_FEATURES + min(sources.harmonics, 2)
        self.standardizer = Standardizer(inputs)
        reads = [range(inputs)]
        self.networks = CellNetworks([[features]], reads, size, COMPONENTS, False, constants)
        self.register_buffer("furthest", torch.tensor(math.inf))
        self.register_buffer("slopes", torch.zeros(sources.regressors))

    def covariates(self, evidence: Evidence, maps: np.ndarray) -> list[Covariate]:
        """Those of some maps, in the order of `Sources`."""
        j = self.variable
        sources = self.sources
        covariates = []
        if sources.before:
            covariates.append(evidence.guess(j).take(evidence.maps.before[maps]))
        if sources.after:
            covariates.append(evidence.guess(j).take(evidence.maps.after[maps]))
        covariates += [evidence.guess(other).take(maps) for other in sources.others]
        if normals := evidence.maps.normals:
            everywhere = np.ones((len(maps), *evidence.maps.shape), bool)
            covariates.append(Covariate(normals.means[maps, j], everywhere))
            if sources.harmonics:
                covariates.append(Covariate(normals.seasons[maps, j], everywhere))
        return covariates

    def ask(
        self, evidence: Evidence, maps: np.ndarray, turns: np.ndarray, search: Search
    ) -> Question:
        """Lay out some maps, whose cells have these (maps, height, width) turns."""
        canvas = evidence.canvas(self.variable, maps, self.covariates(evidence, maps), turns)
        return Question(evidence, maps, canvas, search)

    def _krige(self, question: Question, cells: np.ndarray) -> tuple[Kriged, Tensor]:
        """The kriging of some cells, and the canvas at those cells themselves."""
        evidence, _, canvas, search = question
        table = evidence.covariances[self.variable].table(*evidence.maps.shape)
        at_cell = canvas.values.reshape(-1, canvas.values.shape[-1])[cells]
        return krige(table, canvas, cells, search), torch.from_numpy(at_cell)

    def fit_slopes(self, examples: Iterable[tuple[Question, np.ndarray]]) -> None:
        """Regress the cells' kriging errors on those of the covariates, in local scales."""
        if not len(self.slopes):
            return
        rows = []
        for question, cells in examples:
            kriged, at_cell = self._krige(question, cells)
            own = at_cell[:, :1] - kriged.means[:, :1]
            errors = torch.cat([own, covariate_errors(kriged, at_cell)[:, : len(self.slopes)]], 1)
            spread = kriged.deviations * local_scales(kriged)[:, 0].hypot(torch.ones(()))
            rows.append((errors / spread[:, None])[kriged.slots[:, 0] >= 0].double())
        errors = torch.cat(rows)
        gram = errors.T @ errors
        ridge = gram.diagonal()[1:] * (1e-4 + 10 / max(len(errors), 1)) + 1e-6 * gram[0, 0] + 1e-30
        self.slopes.copy_(torch.linalg.solve(gram[1:, 1:] + ridge.diag(), gram[1:, 0]))

    def describe(self, question: Question, cells: np.ndarray) -> tuple[Tensor, Start]:
        """The raw inputs and the start, at positions in the flattened canvas."""
        evidence = question.evidence
        j = self.variable
        index = question.locate(cells)
        kriged, at_cell = self._krige(question, cells)
        if len(self.slopes):
            kriged = with_regression(kriged, at_cell, self.slopes.cpu().float())
        normal = torch.from_numpy(evidence.normal(j, index))
        size = evidence.covariances[j].size.item()
        inputs, start = describe(self.features, kriged, at_cell, normal, size)
        if normals := evidence.maps.normals:
            own_map, row, column = index
            sites = normals.sites[normals.layers[own_map], j, :, row, column]
            place = np.column_stack([sites, normals.harmonics[own_map, :2]])
            inputs = torch.cat([inputs, torch.from_numpy(place).float()], 1)
        return inputs, start

    def conditional(
        self, question: Question, cells: np.ndarray, marginal_weight: float = 0.0
    ) -> Conditional:
        """The distribution of each cell. A weight for the marginal limits a wild value's cost."""
        inputs, start = self.describe(question, cells)
        inputs = self.standardizer(inputs)
        return self.networks.conditional(0, self.features, inputs, start, None, marginal_weight)

    def sample(self, question: Question, cells: np.ndarray, low: float, high: float) -> Tensor:
        """Draw a value for each cell, and again where it is wild.

        A draw becomes the neighbour of later ones. They would take a wild one for a sign of rough
        weather, and surround it with more.

        Args:
            low, high: the limits of what is not wild.
        """
        inputs, start = self.describe(question, cells)
        inputs = self.standardizer(inputs)
        conditional = self.networks.conditional(0, self.features, inputs, start, None, 0.0)
        x = conditional.sample()
        if self.features.circular or not self.features.has_numbers:
            return x
        coding = self.features.coding
        centre = start.centres[ON_AXIS]
        reach = self.furthest * start.spreads[ON_AXIS]
        least = coding.axis.value(centre - reach).clamp(low, high)
        most = coding.axis.value(centre + reach).clamp(low, high)
        for redraw in range(REDRAWS + 1):
            is_wild = ((x < least) | (x > most)) & (coding.outcomes.classify(x) == NUMERIC)
            wild = is_wild.nonzero()[:, 0]
            if not len(wild):
                break
            if redraw < REDRAWS:
                x[wild] = conditional.take(wild).sample()
            else:
                x[wild] = coding.axis.value(centre[wild]).clamp(low, high)
        return x
