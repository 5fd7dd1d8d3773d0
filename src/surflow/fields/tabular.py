"""`Tabular`: a field's model that hands each observation to a model of a table or of images.

Below, x is always a batch of rows from the grid, of shape (rows, variables, *event), and `rows` is
what the inner model takes: a DataFrame or an array of images.
"""

import math
import warnings
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from surflow.arrays.model import ArrayModel
from surflow.common.alignment import align_like
from surflow.common.arguments import require_count
from surflow.common.errors import SurflowError, SurflowWarning
from surflow.common.registry import register
from surflow.common.types import Field, Table
from surflow.core.ledger import Ledger
from surflow.model.base import NO_KNOWN, NO_MASK
from surflow.model.flow_model import FlowModel
from surflow.report import Exhibits
from surflow.schema.columns import ColumnInfo
from surflow.schema.inspection import Schema
from surflow.tables.model import FrameModel

from .cf.units import measures_nothing
from .exhibits import as_maps, describe_place, first_map, take_rows
from .grid import Grid
from .model import FieldModel, Placement
from .rows import as_frame, as_images, as_observations, column_names, has_values
from .variable import Variable

FEWEST_MAPS = 10  # in which a cell that is always missing is taken for land

InnerRows: TypeAlias = pd.DataFrame | np.ndarray


@register("fields.Tabular")
class Tabular(FieldModel):
    """A model of a field whose observations are independent rows of a table, or images.

    Args:
        columns: the description of each of the training data's variables.
        grid: how the field is divided into observations.
        inner: the model of those observations.
    """

    def __init__(self, columns: tuple[ColumnInfo, ...], grid: Grid, inner: FlowModel) -> None:
        super().__init__(Schema(columns), grid)
        self._inner = inner

    # ---- From the grid's rows to the inner model, and back

    def _as_rows(self, observations: np.ndarray) -> InnerRows:
        if isinstance(self._inner, ArrayModel):
            return as_images(observations)
        return as_frame(self._grid, observations)

    def _present_rows(self, x: np.ndarray) -> InnerRows | None:
        """Convert the observations that have values, or return None if none has."""
        observations = self._grid.to_tiles(x)
        observations = observations[has_values(self._grid, observations)]
        return self._as_rows(observations) if len(observations) else None

    def _map_present(
        self, function: Callable[[InnerRows], object], x: np.ndarray, shape: tuple[int, ...] = ()
    ) -> np.ndarray:
        """Run a function on the observations that have values, and give the others NaN.

        Args:
            shape: that of the function's result for one observation.
        """
        observations = self._grid.to_tiles(x)
        present = has_values(self._grid, observations)
        result = np.full((len(observations), *shape), np.nan)
        if present.any():
            result[present] = function(self._as_rows(observations[present]))
        return result

    def _map_cells(self, function: Callable[[InnerRows], Table], x: np.ndarray) -> np.ndarray:
        """Run a function from rows to rows, and give each modelled cell of x its new value."""
        grid = self._grid
        shape = (len(grid.variables), *grid.observation_shape)
        tiles = self._map_present(lambda rows: as_observations(grid, function(rows)), x, shape)
        return grid.from_tiles(tiles, self._modelled_part(x).shape)

    def _modelled_part(self, x: np.ndarray) -> np.ndarray:
        return x[:, : len(self._grid.variables)]

    def _map_field(
        self,
        function: Callable[[np.ndarray], np.ndarray],
        arrays: list[xr.DataArray],
        seed: int | None,
        variables: Sequence[Variable] | None = None,
    ) -> Field:
        """Run a function from x to new modelled values over whole arrays, and label the result."""
        result = self._grid.apply(function, arrays, self._row_sizes(arrays[0]), seed)
        return self._to_field(result, arrays[0], variables)

    def _row_sizes(self, like: xr.DataArray) -> dict[str, int]:
        """Give the dimensions and lengths of the modelled values in one row of this array."""
        event = {dim: like.sizes[dim] for dim in self._grid.dims}
        return {"variable": len(self._grid.variables)} | event

    def _to_field(
        self, result: xr.DataArray, like: xr.DataArray, variables: Sequence[Variable] | None = None
    ) -> Field:
        """Put a result that has a value for each cell on the coordinates of `like`."""
        if edges := self._describe_edges(like):
            message = f"The model gives no value for the cells that fill no patch: {edges}."
            warnings.warn(message, SurflowWarning, stacklevel=2)
        coords = self._grid.event_coords(like, dict.fromkeys(self._grid.dims, 1))
        return self._grid.to_field(result.assign_coords(coords), variables)

    def _select_given(self, given: Field | None) -> list[xr.DataArray]:
        """Pick out the variables that the model is conditional on, if there are any."""
        if not self._grid.given:
            return []
        if given is None:
            name = self._grid.given[0].name
            raise SurflowError(f"This model is conditional: it needs {name!r} as given.")
        return self._grid.select(given, self._grid.given)

    # ---- Scoring

    def _row_scores(self, x: np.ndarray, placement: Placement, k: int) -> np.ndarray:
        return self._map_present(partial(self._inner.log_prob, k=k), x)

    def _row_terms(self, x: np.ndarray, placement: Placement) -> np.ndarray:
        return self._map_present(self._inner.terms, x, (len(self._term_names),))

    def _row_ledger(self, x: np.ndarray, placement: Placement, k: int) -> Ledger | None:
        rows = self._present_rows(x)
        return None if rows is None else self._inner.ledger(rows, k=k)

    # ---- Normal scores

    def gaussianize(self, data: Field, *, missing: bool = True, seed: int | None = None) -> Field:
        arrays = self._grid.select(data)
        function = partial(self._gaussianize_cells, missing=missing)
        z = self._map_field(function, arrays, seed, self._grid.score_variables())
        return self._grid.arrangement(data).restore(z)

    def _gaussianize_cells(self, x: np.ndarray, missing: bool) -> np.ndarray:
        z = self._map_cells(partial(self._inner.gaussianize, missing=missing), x)
        return np.where(np.isnan(self._modelled_part(x)), np.nan, z)

    def degaussianize(self, z: Field, *, given: Field | None = None, missing: bool = True) -> Field:
        grid = self._grid
        scores = grid.select(z, self._grid.score_variables())
        conditions = [
            align_like(array, scores[0], "what is given") for array in self._select_given(given)
        ]
        arrays = [array.transpose(..., *grid.dims) for array in xr.broadcast(*scores, *conditions)]
        field = self._map_field(partial(self._degaussianize_cells, missing=missing), arrays, None)
        return grid.arrangement(z).restore(field)

    def _degaussianize_cells(self, z: np.ndarray, missing: bool) -> np.ndarray:
        def degaussianize(rows: InnerRows) -> Table:
            if isinstance(self._inner, FrameModel):
                given = rows if self._grid.given else None
                return self._inner._from_normal_scores(rows, given, allow_nan=True, missing=missing)
            return self._inner.degaussianize(rows, missing=missing)

        values = self._map_cells(degaussianize, z)
        return np.where(np.isnan(self._modelled_part(z)), np.nan, values)

    # ---- Imputing and sampling

    def impute(
        self,
        data: Field,
        *,
        n: int | None = None,
        k: int = 64,
        mask: object = None,
        seed: int | None = None,
    ) -> Field | list[Field]:
        if mask is not None:
            raise SurflowError(NO_MASK)
        count = 1 if n is None else n
        require_count("n", count, 1)
        arrays = self._grid.select(data)
        arrangement = self._grid.arrangement(data)
        self._warn_of_holes(arrays[0])
        copies: list[Field] = []
        for number in range(count):
            own_seed = None if seed is None else seed + number
            field = self._map_field(partial(self._impute_cells, k=k), arrays, own_seed)
            copies.append(arrangement.restore(self._without_land(field, arrays)))
        return copies[0] if n is None else copies

    def _repeats(self, array: xr.DataArray) -> list[Hashable]:
        """For patches, the dimensions that count maps, if enough tell land from holes."""
        dims = [dim for dim in array.dims if dim not in self._grid.dims]
        maps = math.prod(array.sizes[dim] for dim in dims)
        return dims if self._grid.patch and maps >= FEWEST_MAPS else []

    def _without_land(self, field: Field, arrays: list[xr.DataArray]) -> Field:
        """Put NaN back at the cells that none of the maps has."""
        dims = self._repeats(arrays[0])
        if not dims:
            return field
        sea = {one.name: one.notnull().any(dims).variable for one in arrays}
        if isinstance(field, xr.DataArray):
            return field.copy(data=field.where(sea[field.name]).data)
        return field.copy(data={name: one.where(sea[name]).data for name, one in field.items()})

    def _warn_of_holes(self, array: xr.DataArray) -> None:
        if self._grid.patch and not self._repeats(array):
            message = (
                "Patches are filled one by one, and in so few maps land is filled too. To fill "
                "maps without seams, fit them with grid= and mask=."
            )
            warnings.warn(message, SurflowWarning, stacklevel=3)

    def _impute_cells(self, x: np.ndarray, k: int) -> np.ndarray:
        drawn = self._map_cells(partial(self._inner.impute, k=k), x)
        known = self._modelled_part(x)
        return np.where(np.isnan(known), drawn, known)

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
        require_count("The number of samples", n, 0)
        grid = self._grid
        conditions = self._select_given(given)
        if given is None:
            return self._sample_observations(n, missing, seed)

        # If the modelled variables come too, the samples are missing where they are, as over land.
        names = given.data_vars if isinstance(given, xr.Dataset) else [getattr(given, "name", None)]
        if not grid.given or all(variable.name in names for variable in grid.variables):
            arrays = grid.select(given)
        else:
            unmasked = xr.zeros_like(conditions[0])
            arrays = [unmasked] * len(grid.variables) + conditions
        sizes = {"sample": n} | self._row_sizes(arrays[0])
        result = grid.apply(partial(self._sample_cells, n=n, missing=missing), arrays, sizes, seed)
        field = self._to_field(result.transpose("sample", ...), arrays[0])
        return grid.arrangement(given).restore(field)

    def _sample_observations(self, n: int, missing: bool, seed: int | None) -> Field:
        """Draw n single observations. A patch has no place, so it gets no coordinates."""
        grid = self._grid
        values = as_observations(grid, self._inner.sample(n, missing=missing, seed=seed))
        result = xr.DataArray(values, dims=["sample", "variable", *grid.dims])
        untiled = [coord for coord in grid.coords if not set(coord.dims) & set(grid.tiled_dims)]
        coords = {coord.name: coord.to_array() for coord in untiled}
        return grid.to_field(result.assign_coords(coords))

    def _sample_cells(self, x: np.ndarray, n: int, missing: bool) -> np.ndarray:
        """Draw (rows, n, modelled variables, *event), with NaN wherever x has it."""
        grid = self._grid
        shape = (n, len(grid.variables), *grid.observation_shape)

        def draw(rows: InnerRows) -> np.ndarray:
            if grid.given:
                samples = self._inner.sample(n, given=rows, missing=missing)
            else:
                samples = self._inner.sample(n * len(rows), missing=missing)
            return as_observations(grid, samples).reshape(len(rows), *shape)

        tiles = self._map_present(draw, x, shape)
        missing = np.isnan(self._modelled_part(x))
        values = grid.from_tiles(tiles, (len(x), n, *missing.shape[1:]))
        return np.where(missing[:, None], np.nan, values)

    # ---- What `report` and `compare` ask for

    @property
    def _term_names(self) -> list[str]:
        return self._inner._term_names

    @property
    def _schemes(self) -> str | None:
        return self._inner._schemes

    @property
    def _rows_shown(self) -> int:
        return self._inner._rows_shown

    def _status_on(self, data: Field) -> str:
        for x in self._grid.batches(self._grid.select(data)):
            rows = self._present_rows(x)
            if rows is not None and self._inner._status_on(rows) == "bound":
                return "bound"
        return self._inner._flow.status

    def _exhibits(
        self,
        data: Field,
        given: Field | None,
        scores: Field,
        typical: np.ndarray,
        worst: np.ndarray,
    ) -> Exhibits:
        assert isinstance(scores, xr.DataArray)
        grid = self._grid
        arrays = grid.select(data)

        # The inner model sees only the chosen observations: the worst, and then the typical.
        chosen = np.concatenate([worst, typical])
        observations = take_rows(map(grid.to_tiles, grid.batches(arrays)), chosen)
        inner_worst, inner_typical = np.split(np.arange(len(chosen)), [len(worst)])
        inner_scores = scores.to_numpy().ravel()[chosen]
        rows = self._as_rows(observations)
        exhibits = self._inner._exhibits(rows, None, inner_scores, inner_typical, inner_worst)

        exhibits.culprits = [
            culprit._replace(where=describe_place(scores, position))
            for culprit, position in zip(exhibits.culprits, worst, strict=True)
        ]
        for variable in grid.variables:
            units = dict(variable.attrs).get("units", "")
            if units and not measures_nothing(units):
                exhibits.units |= dict.fromkeys(column_names(grid, variable), units)
        for array in arrays[: min(len(grid.variables), 2)]:
            title = f"{array.name}: the first map"
            exhibits.maps += as_maps(title, first_map(array).to_numpy(), array)
        exhibits.maps += as_maps("the scores", first_map(scores).to_numpy(), scores, "nats")
        return exhibits
