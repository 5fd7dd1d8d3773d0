"""`FieldModel`: what all models of fields share, which is scores on the data's own coordinates."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import xarray as xr

from surflow.common.arguments import require_count
from surflow.common.display import encodable
from surflow.common.errors import SurflowError
from surflow.common.types import Field
from surflow.core.ledger import Ledger
from surflow.core.pooling import combined
from surflow.core.randomness import seeded
from surflow.model.base import Model
from surflow.schema.inspection import Schema

from . import cf
from .coordinates import as_valid_cf
from .grid import Grid

if TYPE_CHECKING:
    from surflow.report.page import Report

OTHER_GRID = "This is not the training grid, so what was learnt of each place is not used."


class Placement(NamedTuple):
    """Where some data lies.

    Attributes:
        on_training_grid: whether it is known to lie there.
        domain: of the shape of a fine field, true where it can have values. With None it is
            training's, or on another grid every cell.
    """

    on_training_grid: bool
    domain: np.ndarray | None = None


class FieldModel(Model[Field]):
    """A model that takes xarray objects and scores each observation in them.

    A subclass scores NumPy arrays of shape (rows, variables, *event), in `_row_scores`,
    `_row_terms` and `_row_ledger`. This class gets those arrays from the data, and labels the
    results. An observation that is wholly missing scores NaN.

    Args:
        schema: the description of the training data's variables.
        grid: that of the data that is scored.
    """

    def __init__(self, schema: Schema, grid: Grid) -> None:
        super().__init__(schema)
        self._grid = grid
        self._modelled = tuple(schema[variable.name] for variable in grid.variables)
        self._given = tuple(schema[variable.name] for variable in grid.given)

    def __repr__(self) -> str:
        return encodable(f"Model of {self._observation}\n{self.schema!r}")

    def log_prob(self, data: Field, *, k: int = 1, seed: int | None = None) -> xr.DataArray:
        require_count("k", k, 1)

        def score(x: np.ndarray, placement: Placement) -> np.ndarray:
            return self._row_scores(x, placement, k)

        return as_valid_cf(self._per_observation(score, data, seed))

    def terms(self, data: Field, *, seed: int | None = None) -> xr.DataArray:
        names = self._term_names
        terms = self._per_observation(self._row_terms, data, seed, term=len(names))
        return as_valid_cf(terms.assign_coords(term=names))

    def ledger(self, data: Field, *, k: int = 1, seed: int | None = None) -> Ledger:
        require_count("k", k, 1)
        arrays, placement = self._select(data)
        with seeded(seed):
            parts = [self._row_ledger(x, placement, k) for x in self._grid.batches(arrays)]
        ledgers = [part for part in parts if part]
        if not ledgers:
            raise SurflowError("No observation in the data has values to score.")
        ledger = combined(ledgers)
        return ledger._noting(*self._ledger_notes(data, arrays[0], ledger.rows))

    def report(
        self,
        data: Field,
        *,
        given: Field | None = None,
        title: str = "Model report",
        k: int = 1,
        seed: int | None = 0,
    ) -> "Report":
        # The exhibits pair scores with observations by their positions.
        data = self._grid.in_training_order(data, self._block_sides)
        return super().report(data, given=given, title=title, k=k, seed=seed)

    # ---- What a subclass supplies

    def _row_scores(self, x: np.ndarray, placement: Placement, k: int, /) -> np.ndarray:
        """Score each observation in the rows x with k importance samples: (observations,)."""
        raise NotImplementedError

    def _row_terms(self, x: np.ndarray, placement: Placement, /) -> np.ndarray:
        """Divide each observation's score into its terms: (observations, terms)."""
        raise NotImplementedError

    def _row_ledger(self, x: np.ndarray, placement: Placement, k: int, /) -> Ledger | None:
        """Make the ledger of the observations in the rows x, or None if none has values."""
        raise NotImplementedError

    def _select(self, data: Field) -> tuple[list[xr.DataArray], Placement]:
        """Pick the variables out of the data, as `Grid.select` does.

        Returns:
            The arrays, and where they lie. Only a model that has learnt something of each place
            needs to find that out.
        """
        return self._grid.select(data), Placement(on_training_grid=False)

    @property
    def _block_sides(self) -> dict[str, int]:
        """The sides of an operator's blocks in the data that is scored."""
        return {}

    # ---- Labelling the results

    @property
    def _observation(self) -> str:
        sizes = zip(self._grid.observation_shape, self._grid.dims, strict=True)
        shape = " × ".join(f"{size} {dim}" for size, dim in sizes)
        return f"observations of {shape}" if shape else "grid points"

    def _per_observation(
        self,
        function: Callable[[np.ndarray, Placement], np.ndarray],
        data: Field,
        seed: int | None,
        **sizes: int,
    ) -> xr.DataArray:
        """Run a scoring method on the data, and put each score at its observation's coordinates.

        Args:
            sizes: the lengths of any dimensions that the result has for one observation.
        """
        grid = self._grid
        arrays, placement = self._select(data)
        first = arrays[0]
        tiles = {dim: first.sizes[dim] // side for dim, side in grid.tile_sides.items()}
        scores = grid.apply(lambda x: function(x, placement), arrays, tiles | sizes, seed)
        scores = scores.assign_coords(grid.event_coords(first, grid.tile_sides))
        scores = scores.rename("log_likelihood")
        scores = scores.assign_attrs(units="1", long_name="log-likelihood in nats")
        if edges := self._describe_edges(first):
            scores = scores.assign_attrs(comment=f"Not scored, since they fill no patch: {edges}.")
        return grid.arrangement(data, self._block_sides).restore(scores, grid.tile_sides)

    def _ledger_notes(self, data: Field, array: xr.DataArray, scored: int) -> list[str]:
        """Say what a ledger's rows are, and what in the data went unscored.

        Args:
            array: one of the data's variables, from `_select`.
            scored: the number of rows in the ledger.
        """
        grid = self._grid
        notes = [
            f"The rows are {self._observation}. "
            "Neighbours are alike, so the standard error is too low."
        ]
        variables = (*grid.variables, *grid.given)
        codes = {variable.name: variable.missing_values for variable in variables}
        notes += cf.missing_value_notes(data, codes)

        rows = math.prod(size for dim, size in array.sizes.items() if dim not in grid.dims)
        tiles = math.prod(array.sizes[dim] // side for dim, side in grid.tile_sides.items())
        total = rows * tiles
        if total > scored:
            notes.append(
                f"Not scored, since they have no values: {total - scored:,} of {total:,} rows."
            )
        if edges := self._describe_edges(array):
            notes.append(f"Not scored, since they fill no patch: {edges}.")
        return notes

    def _describe_edges(self, array: xr.DataArray) -> str | None:
        """Say in words which of the array's cells fill no patch, or return None if all do."""
        remainders = {dim: array.sizes[dim] % side for dim, side in self._grid.tile_sides.items()}
        edges = [f"{count} of {dim}" for dim, count in remainders.items() if count]
        return f"the last {' and '.join(edges)}, in the order of training" if edges else None
