"""`InverseModel`: the fitted model of a field with a forward operator."""

import numpy as np
import torch
import xarray as xr

from surflow.common.arguments import require_count
from surflow.common.errors import SurflowError
from surflow.common.registry import register
from surflow.common.types import Field
from surflow.core.ledger import Ledger
from surflow.fields.grid import Grid
from surflow.fields.model import FieldModel, Placement
from surflow.model.base import NO_KNOWN
from surflow.operators import Chain
from surflow.report import Exhibits
from surflow.schema.columns import ColumnInfo
from surflow.schema.inspection import Schema

from .constants import InverseConstants
from .exhibits import collect_exhibits
from .placement import place_fine
from .problem import NOT_IDENTIFIED, InverseProblem
from .reconstruction import observe_field, reconstruct_field, sample_field
from .scores import FineScorer, ObservationScorer


@register("fields.InverseModel")
class InverseModel(FieldModel):
    """A fine field's density, as p(observation) p(detail | observation), which can reconstruct.

    It holds the fitted `InverseProblem`, and passes each method on to `scores`, `reconstruction`
    or `exhibits`.

    Args:
        column: the description of the fine variable.
        fine: its grid. If the operator has a retrieval, the first event dimension is the levels.
        operator: the forward operator, with its weights in that grid's order.
        zero_inflated: whether the field is never negative and has exact zeros.
        by_place: whether there is a second density for the training grid, which knows each place.
        constants: the sizes of the densities.
        observed_only: whether the data that is scored and sampled is the operator's output.
        prior: for that case, another model of the fine field. This one's own density then only
            proposes the detail.
    """

    _rows_shown = 10_000
    _fewest_rows = 1  # a single map has many cells

    def __init__(
        self,
        column: ColumnInfo,
        fine: Grid,
        operator: Chain,
        zero_inflated: bool,
        by_place: bool,
        constants: InverseConstants,
        observed_only: bool = False,
        prior: FieldModel | None = None,
    ) -> None:
        problem = InverseProblem(column, fine, operator, zero_inflated, by_place, constants)
        scorer = ObservationScorer(problem, prior) if observed_only else FineScorer(problem)
        super().__init__(Schema([scorer.column]), problem.geometry.grid(coarse=observed_only))
        self._observed_only = observed_only
        self._prior = prior  # as a submodule, so that it is moved and saved with this one
        self._problem = problem
        self._scorer = scorer
        # A model file reads the dtype from this.
        self.register_buffer("_like", torch.empty(0), persistent=False)

    # ---- Draws

    def observe(self, fine: Field, *, mask: object = None, seed: int | None = None) -> Field:
        return observe_field(self._problem, fine, mask, seed)

    def reconstruct(
        self, observed: Field, *, n: int = 20, mask: object = None, seed: int | None = None
    ) -> Field:
        require_count("n", n, 1)
        members = reconstruct_field(self._problem, observed, n, mask, seed)
        return members.assign_attrs(comment=NOT_IDENTIFIED) if self._observed_only else members

    def sample(
        self,
        n: int,
        *,
        given: Field | None = None,
        known: Field | None = None,
        missing: bool = True,
        seed: int | None = None,
    ) -> Field:
        if known is not None:
            raise SurflowError(NO_KNOWN)
        require_count("The number of samples", n, 1)
        if given is not None:
            raise SurflowError(
                "This model takes nothing as given. To condition on observations, use reconstruct."
            )
        fine = sample_field(self._problem, n, seed)
        return self.observe(fine, seed=seed) if self._observed_only else fine

    def gaussianize(self, data: Field, *, missing: bool = True, seed: int | None = None) -> Field:
        raise SurflowError(
            "A model with an operator does not gaussianize. Fit the field without one."
        )

    # ---- What `FieldModel` needs for scores

    @property
    def _block_sides(self) -> dict[str, int]:
        return self._problem.geometry.block_sides(coarse=self._observed_only)

    def _select(self, data: Field) -> tuple[list[xr.DataArray], Placement]:
        if self._observed_only:
            array, on_training_grid = self._problem.geometry.select(data, coarse=True)
            placement = Placement(on_training_grid)
        else:
            array, placement = place_fine(self._problem, data)
        for dim, side in self._grid.tile_sides.items():
            if array.sizes[dim] < side:
                raise SurflowError(
                    f"The dimension {dim!r} has {array.sizes[dim]} entries, and a patch has {side}."
                )
        return [array], placement

    def _row_scores(self, x: np.ndarray, placement: Placement, k: int) -> np.ndarray:
        return self._scorer.log_prob(x, placement, k)

    def _row_terms(self, x: np.ndarray, placement: Placement) -> np.ndarray:
        return self._scorer.terms(x, placement)

    def _row_ledger(self, x: np.ndarray, placement: Placement, k: int) -> Ledger | None:
        return self._scorer.ledger(x, placement, k)

    # ---- What `report` and `compare` need

    @property
    def _term_names(self) -> list[str]:
        return [account.name for account in self._scorer.accounts]

    @property
    def _schemes(self) -> str | None:
        return self._scorer.scheme

    def _status_on(self, data: Field) -> str:
        return self._scorer.status

    def _exhibits(
        self,
        data: Field,
        given: Field | None,
        scores: Field,
        typical: np.ndarray,
        worst: np.ndarray,
    ) -> Exhibits:
        assert isinstance(scores, xr.DataArray)
        coarse = self._observed_only
        return collect_exhibits(self, self._problem, coarse, data, scores, typical, worst)
