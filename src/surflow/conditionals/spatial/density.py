"""The model of whole maps, and its exact likelihood.

    p(map) = Π over variables and cells p(cell | earlier cells, earlier variables, the map before)

The cells are taken in the order of reading. One that is missing is passed over, so the likelihood
is that of the observed cells, given where they are.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from surflow.common.registry import register
from surflow.conditionals.autoregressive.constants import TableConstants
from surflow.conditionals.autoregressive.factors import MIN_MARGINAL_WEIGHT, Size
from surflow.conditionals.column.cdf import ConditionalCDF
from surflow.conditionals.column.coding import ColumnCoding
from surflow.conditionals.column.conditional import Conditional
from surflow.conditionals.correction.features import CellFeatures
from surflow.core.modules import Float64Module, ModuleList
from surflow.schema.columns import ColumnInfo

from .cells import CellModel, Question, Sources
from .climatology import Climatology
from .covariance import Covariance
from .evidence import Evidence
from .faults import FaultCalibration, Findings
from .kriging import in_batches
from .maps import Maps
from .orders import EARLIER, NEVER, reading_order

MOST_OTHERS = 4  # of the modelled variables that one sees: those nearest to it in their order


class Networks(nn.Module):
    """All that is trained for one kind of grid: the training grid, or any other.

    Attributes:
        covariances: for each variable, given ones too.
        earlier: for each modelled variable, a cell given those before it.
        around: the same given any cells, and the maps on both sides in time.
        faults: the calibration of each one's anomalies.
    """

    def __init__(
        self,
        features: Sequence[CellFeatures],
        modelled: int,
        timed: bool,
        harmonics: int | None,
        size: Size,
        constants: TableConstants,
    ) -> None:
        super().__init__()
        self.covariances = ModuleList(Covariance() for _ in features)
        self.earlier = ModuleList[CellModel]()
        self.around = ModuleList[CellModel]()
        self.faults = ModuleList(FaultCalibration() for _ in range(modelled))
        given = list(range(modelled, len(features)))
        for j in range(modelled):
            others = sorted(set(range(modelled)) - {j}, key=lambda other: (abs(other - j), other))
            earlier = [other for other in others if other < j]
            looking_back = Sources(timed, False, earlier[:MOST_OTHERS] + given, harmonics)
            both_ways = Sources(timed, timed, others[:MOST_OTHERS] + given, harmonics)
            self.earlier.append(CellModel(j, features[j], looking_back, size, constants))
            self.around.append(CellModel(j, features[j], both_ways, size, constants))


@register("fields.MapDensity")
class MapDensity(Float64Module):
    """The distribution of maps of several variables.

    Args:
        columns: the description of each variable, the modelled ones first.
        modelled: how many are modelled. The others are given.
        timed: whether a map sees those next to it in time.
        harmonics: the number of the climatology's harmonics, or None if there is no climatology.
        hidden, depth: the size of each network.
        constants: the other numbers that shape the networks.

    Attributes:
        extremes: (modelled, 2) the least and the greatest value of each variable in training.
    """

    extremes: Tensor

    def __init__(
        self,
        columns: Sequence[ColumnInfo],
        modelled: int,
        timed: bool,
        harmonics: int | None,
        hidden: int,
        depth: int,
        constants: TableConstants,
    ) -> None:
        super().__init__()
        self.columns = columns
        self.modelled = modelled
        self.timed = timed
        self.codings = ModuleList(ColumnCoding(column, constants.column) for column in columns)
        self.features = [CellFeatures(coding) for coding in self.codings]
        self.register_float64("extremes", torch.zeros(modelled, 2))
        size = Size(hidden, depth, 1)
        self.anywhere = Networks(self.features, modelled, timed, None, size, constants)
        self.climatology = None
        self.by_place = None
        if harmonics is not None:
            self.climatology = Climatology()
            self.by_place = Networks(self.features, modelled, timed, harmonics, size, constants)

    def networks(self, maps: Maps) -> Networks:
        """Those that know each place, if the maps come with their normals."""
        return self.by_place if maps.normals and self.by_place else self.anywhere

    def evidence(self, maps: Maps) -> Evidence:
        return Evidence(maps, self.features, self.modelled, list(self.networks(maps).covariances))

    def log_prob(self, maps: Maps, wanted: np.ndarray) -> np.ndarray:
        """Each cell's term, as (maps, modelled variables, height, width), or NaN if it is missing.

        Args:
            wanted: (maps, height, width) the cells to score. The others are only neighbours.
        """
        return self._in_reading_order(Conditional.log_prob, maps, wanted)

    def normal_scores(self, maps: Maps, wanted: np.ndarray) -> np.ndarray:
        """The same for each cell's normal score under its term."""

        def normal_score(conditional: Conditional, x: Tensor) -> Tensor:
            return ConditionalCDF(conditional, missing=False).normal_score(x)

        return self._in_reading_order(normal_score, maps, wanted)

    def examine(self, maps: Maps, wanted: np.ndarray) -> Findings:
        """The same for each of the findings of `faults`."""
        evidence = self.evidence(maps)
        networks = self.networks(maps)
        pairs = zip(networks.faults, networks.around, strict=True)
        by_variable = [faults.examine(model, evidence, wanted) for faults, model in pairs]
        return Findings(*(np.stack(same, 1) for same in zip(*by_variable, strict=True)))

    @torch.no_grad()
    def _in_reading_order(
        self,
        function: Callable[[Conditional, Tensor], Tensor],
        maps: Maps,
        wanted: np.ndarray,
    ) -> np.ndarray:
        evidence = self.evidence(maps)
        results = np.full((len(maps), self.modelled, *maps.shape), np.nan)
        chosen = np.flatnonzero(wanted.any((1, 2)))
        for j, model in enumerate(self.networks(maps).earlier):
            question = ask_in_reading_order(model, evidence, chosen)
            x = maps.x[chosen, j]
            for cells in in_batches(np.flatnonzero(wanted[chosen] & ~np.isnan(x))):
                conditional = model.conditional(question, cells, MIN_MARGINAL_WEIGHT)
                values = model.features.tensor(x.ravel()[cells])
                results[:, j][question.locate(cells)] = function(conditional, values).cpu().numpy()
        return results


def ask_in_reading_order(model: CellModel, evidence: Evidence, maps: np.ndarray) -> Question:
    """Lay out some maps so that each cell sees the known ones before it."""
    order = reading_order(evidence.maps.shape[0], evidence.maps.columns)
    known = evidence.known(model.variable)[maps]
    return model.ask(evidence, maps, np.where(known, order, NEVER), EARLIER)
