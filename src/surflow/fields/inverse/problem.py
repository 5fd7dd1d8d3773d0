"""The fitted state of an inverse problem, and its draws on arrays without coordinates.

Rows are arrays of (rows, 1, *event), as a grid stacks its one variable. Fields are tensors of
(fields, levels, height, width).
"""

import math

import numpy as np
import torch
from torch import Tensor, nn

from surflow.common.errors import SurflowError
from surflow.core.modules import ModuleList
from surflow.fields.grid import Grid
from surflow.fields.model import Placement
from surflow.operators import Chain
from surflow.schema.columns import ColumnInfo

from .bounds import Bounds
from .climatology import Climatology
from .conditioning import Span
from .constants import InverseConstants
from .factorised import FactorisedDensity, StaticFields
from .geometry import Geometry
from .plausibility import Extremes, check_members
from .rasters import Rasters

NOT_IDENTIFIED = (
    "The detail is not identified by these observations: any fine model with the same observations "
    "scores alike. It comes from the prior, so reconstructions are only as good as that."
)


class InverseProblem(nn.Module):
    """A fine variable, its forward operator, and what was learnt of it.

    The first of its densities serves any grid. A second, if there is one, knows each place, and
    serves the training grid.

    Args:
        column: the description of the fine variable.
        fine: its grid.
        operator: the forward operator, with its weights in that grid's order.
        zero_inflated: whether the field is never negative and has exact zeros.
        by_place: whether there is a second density.
        constants: the sizes of the densities.
    """

    def __init__(
        self,
        column: ColumnInfo,
        fine: Grid,
        operator: Chain,
        zero_inflated: bool,
        by_place: bool,
        constants: InverseConstants,
    ) -> None:
        super().__init__()
        self.column = column
        self.operator = operator
        self.zero_inflated = zero_inflated
        self.by_place = by_place
        self.constants = constants
        self.geometry = Geometry(fine, operator)
        self.climatology = Climatology()
        has_map = bool(self.geometry.map_dims)
        limits: tuple[float | None, float | None] = (0.0 if zero_inflated else None, None)
        # A retrieval's null space cannot keep a field within bounds, but block means can.
        if constants.kriged and has_map and not operator.retrievals:
            limits = column.bounds
        self.bounds = Bounds(column, limits, zero_inflated)
        self.extremes = Extremes() if constants.kriged else None
        self.densities = ModuleList[FactorisedDensity]()
        for knows_places in (False, True)[: 1 + by_place]:
            # A patch is scored without its place in the map.
            rasters = Rasters(self.bounds, constants, knows_places and not fine.patch)
            density = FactorisedDensity(operator, self.geometry.levels, has_map, rasters)
            self.densities.append(density)

    @property
    def keeps_coasts(self) -> bool:
        """Whether a block at a coast is the mean of its sea cells, and not a gap."""
        return self.constants.kriged and bool(self.geometry.map_dims)

    @property
    def has_land(self) -> bool:
        """Whether training's blocks had coasts."""
        coarsens = max(self.operator.factors) > 1
        return self.keeps_coasts and coarsens and bool(self.climatology.missing.isnan().any())

    # ---- From rows to what a density takes

    def to_fields(self, rows: np.ndarray) -> Tensor:
        """Fine or coarse rows as fields, on the model's device."""
        map_shape = rows.shape[rows.ndim - len(self.geometry.map_dims) :]
        height, width = (1, 1, *map_shape)[-2:]
        levels = rows[:1].size // (height * width)
        tensor = torch.from_numpy(rows).to(self.climatology.mean.device)
        return tensor.reshape(len(rows), levels, height, width)

    def density_for(
        self, x: Tensor, placement: Placement, coarse: bool = False
    ) -> tuple[FactorisedDensity, StaticFields]:
        """The density that serves these fine or coarse fields, and its static fields for them."""
        if placement.on_training_grid and self.by_place:
            density = self.densities[1]
            mean = self.climatology.mean
            site_features = self.climatology.site_features
        else:
            density = self.densities[0]
            mean = self.climatology.overall_mean
            site_features = x.new_zeros(())
        if self.bounds:  # taking out a mean would move them
            mean = x.new_zeros(())
        weights = x.new_tensor(1 if self.operator.weights is None else self.operator.weights)
        domain = None
        if placement.domain is not None:
            domain = self.to_fields(placement.domain[None, None].astype(float)) > 0
        elif placement.on_training_grid and self.keeps_coasts:
            domain = self.climatology.missing == 0
        if domain is not None:
            weights = weights * (domain.all(1, keepdim=True) if density.joins_levels else domain)
        height, width = x.shape[2:]
        if coarse:
            height *= self.operator.factors[0]
            width *= self.operator.factors[1]
        return density, StaticFields(
            mean.expand(len(x), self.geometry.levels, height, width),
            weights.expand(len(x), weights.shape[1] if weights.ndim == 4 else 1, height, width),
            site_features.expand(len(x), self.constants.site_features, height, width),
        )

    def to_patches(
        self, x: Tensor, static: StaticFields, coarse: bool = False
    ) -> tuple[Tensor, StaticFields]:
        """Cut fields and their static fields alike into the patches that are scored, if any."""
        parts = (self.geometry.to_patches(part, coarse=False) for part in static)
        return self.geometry.to_patches(x, coarse), StaticFields(*parts)

    # ---- The fine variable's lattice

    def dequantize(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Add uniform noise within the lattice's cells, and give each field's term, −log q."""
        return self.bounds.dequantize(x, self.operator.factors)

    def quantize(self, x: np.ndarray) -> np.ndarray:
        """Round fine values to the lattice, if there is one."""
        step = self.column.step
        origin = self.column.origin or 0.0
        if not step:
            return x
        rounded = origin + ((x - origin) / step).round() * step
        return rounded.clip(self.bounds.low, self.bounds.high)

    # ---- Draws

    def observe_rows(self, rows: np.ndarray, placement: Placement) -> np.ndarray:
        """The recorded observations of fine rows, in the shape of fields."""
        x = self.to_fields(rows)
        density, static = self.density_for(x, placement)
        return density.record(self.bounds.snap(density.observe(x, static))).cpu().numpy()

    @torch.no_grad()
    def reconstruct_rows(self, rows: np.ndarray, placement: Placement, n: int) -> np.ndarray:
        """n fine fields for each row of recorded observations, in turn."""
        recorded = self.to_fields(rows)
        self.require_observable(recorded)
        recorded = recorded.repeat_interleave(n, 0)
        density, static = self.density_for(recorded, placement, coarse=True)
        recorded = recorded.masked_fill(density.is_incomplete(recorded), math.nan)
        y = density.denoise(self.bounds.snap(recorded), static)
        members = density.refine(y, static, self._span(y, static))
        check_members(members, self.column, self.extremes)
        return members.cpu().numpy()

    @torch.no_grad()
    def sample_rows(self, n: int) -> np.ndarray:
        """n fine rows on the training grid and the lattice, with training's land mask."""
        missing = self.climatology.missing.expand(n, -1, -1, -1)
        density, static = self.density_for(missing, Placement(on_training_grid=True))
        y = density.sample_observation(missing, static)
        x = density.refine(y, static, self._span(y, static))
        return self.quantize(x.cpu().numpy()).reshape(n, 1, *self.geometry.fine.shape)

    def _span(self, y: Tensor, static: StaticFields) -> Span:
        """The anomalies that are plausible for these block means, if all places share them."""
        mean = static.mean[0]
        if self.extremes is None or self.operator.retrievals or mean.min() < mean.max():
            return None
        low, high = self.extremes.span(y)
        return low - mean.min().item(), high - mean.min().item()

    def require_observable(self, recorded: Tensor) -> None:
        """Refuse observations that no fine field could give."""
        if recorded.isinf().any():
            raise SurflowError("An observation is infinite, which this field cannot give. Mask it.")
        slack = math.inf if self.operator.noise else (self.operator.step or 0) / 2
        if refusal := self.bounds.refusal(recorded, slack):
            raise SurflowError(refusal)
