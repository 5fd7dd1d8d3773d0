"""`MapModel`: the fitted model of whole maps."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr

from surflow.common.arguments import require_count
from surflow.common.display import encodable
from surflow.common.errors import SurflowError
from surflow.common.registry import register
from surflow.common.types import Field
from surflow.conditionals.spatial.density import MapDensity
from surflow.conditionals.spatial.faults import SHAPES, Findings
from surflow.core.ledger import Ledger
from surflow.core.pooling import combined
from surflow.core.randomness import numpy_generator, seeded
from surflow.fields import cf
from surflow.fields.coordinates import as_valid_cf
from surflow.fields.domain import observed_domain
from surflow.fields.model import FieldModel
from surflow.report import Exhibits
from surflow.schema.columns import ColumnInfo
from surflow.schema.inspection import Schema

from . import tasks
from .accounts import describe_model, tile_ledger
from .exhibits import collect_exhibits
from .layout import Layout
from .stack import Stack

NEEDS_MASK = (
    "{} too few maps to tell land from holes, so filling needs the domain. Pass mask=, which is "
    "true at the cells that can have values."
)


@register("fields.MapModel")
class MapModel(FieldModel):
    """A model of maps of any size, in which each cell depends on its neighbours.

    Args:
        columns: the description of each of the training data's variables.
        layout: its grid, time and domain.
        density: the model of the arrays.
    """

    _rows_shown = 10_000

    def __init__(
        self, columns: tuple[ColumnInfo, ...], layout: Layout, density: MapDensity
    ) -> None:
        super().__init__(Schema(columns), layout.grid)
        self._layout = layout
        self._density = density

    def __repr__(self) -> str:
        return encodable(f"Model of maps along {' and '.join(self._grid.dims)}\n{self.schema!r}")

    def _stack(self, data: Field) -> Stack:
        return self._layout.stack(self._layout.select(data))

    def _run(
        self, task: tasks.Task, stack: Stack, dim: str, size: int, seed: int | None = 0
    ) -> xr.DataArray:
        """Run one of `tasks` on every tile. It gives `size` results a cell, along `dim`."""
        function = partial(task, self._density, stack.setting)
        return stack.label(stack.tiling.map(function, size, seed), dim)

    # ---- Scores

    def log_prob(self, data: Field, *, k: int = 1, seed: int | None = None) -> xr.DataArray:
        require_count("k", k, 1)
        terms = self.terms(data)
        return as_valid_cf(terms.sum("term", min_count=1, keep_attrs=True))

    def terms(self, data: Field, *, seed: int | None = None) -> xr.DataArray:
        names = self._term_names
        terms = self._run(tasks.log_prob, self._stack(data), "term", len(names))
        terms = terms.assign_coords(term=names).rename("log_likelihood")
        terms = terms.assign_attrs(units="1", long_name="log-likelihood in nats")
        return as_valid_cf(self._layout.restore(terms, data).transpose(..., "term"))

    def ledger(self, data: Field, *, k: int = 1, seed: int | None = None) -> Ledger:
        require_count("k", k, 1)
        stack = self._stack(data)
        tiling = stack.tiling
        parts = [
            tile_ledger(self._density, stack.setting, window, tiling.load(window))
            for window in tiling.windows()
        ]
        if not any(parts):
            raise SurflowError("No cell of the domain has a value to score.")
        variables = (*self._grid.variables, *self._grid.given)
        codes = {variable.name: variable.missing_values for variable in variables}
        notes = describe_model(self._density, stack.setting) + cf.missing_value_notes(data, codes)
        ledger = combined([part for part in parts if part])
        return replace(ledger, notes=(*notes, *ledger.notes))

    def gaussianize(self, data: Field, *, missing: bool = True, seed: int | None = None) -> Field:
        z = self._run(tasks.normal_scores, self._stack(data), "variable", len(self._modelled), seed)
        return self._layout.restore(self._grid.to_field(z, self._grid.score_variables()), data)

    def degaussianize(self, z: Field, *, given: Field | None = None, missing: bool = True) -> Field:
        raise SurflowError(
            "A model of whole maps does not degaussianize. To draw maps, use sample."
        )

    def anomalies(self, rows: Field) -> xr.Dataset:
        names = self._term_names
        stack = self._stack(rows)
        found = self._run(tasks.examine, stack, "variable", len(Findings._fields) * len(names))
        score, shape, low, high = (
            found[start : start + len(names)] for start in range(0, len(found), len(names))
        )
        value = stack.label(stack.x, "variable")[: len(names)].where(score.notnull())
        units = dict(self._grid.variables[0].attrs).get("units") if len(names) == 1 else None
        in_units = {"units": units} if units else {}
        flags = {
            "flag_values": np.arange(len(SHAPES), dtype=float),
            "flag_meanings": " ".join(SHAPES),
        }
        p_value = score.copy(data=np.exp(-score.data))
        findings = xr.Dataset(
            {
                "score": score.assign_attrs(long_name="-log p, which is higher where stranger"),
                "p_value": p_value.assign_attrs(long_name="share of sound cells as strange"),
                "value": value.assign_attrs(in_units, long_name="observed value"),
                "low": low.assign_attrs(in_units, long_name="lower end of the expected 99%"),
                "high": high.assign_attrs(in_units, long_name="upper end of the expected 99%"),
                "fault": shape.assign_attrs(flags, long_name="shape that fits the finding best"),
            }
        ).assign_coords(variable=names)
        if len(names) == 1:
            findings = findings.squeeze("variable", drop=True)
        return as_valid_cf(self._layout.restore(findings, rows))

    # ---- Draws

    def impute(
        self,
        data: Field,
        *,
        n: int | None = None,
        k: int = 64,
        mask: object = None,
        seed: int | None = None,
    ) -> Field | list[Field]:
        count = 1 if n is None else n
        require_count("n", count, 1)
        arrays = self._layout.select(data)
        stack = self._layout.stack(arrays, self._domain_to_fill(data, arrays, mask))
        members = self._layout.restore(self._filled(stack.repeated(count), seed), data)
        copies: list[Field] = [members.isel(sample=number) for number in range(count)]
        return copies[0] if n is None else copies

    def _domain_to_fill(
        self, data: Field, arrays: list[xr.DataArray], mask: object
    ) -> xr.DataArray | None:
        """The user's mask, or another region's own land, or None for what training showed."""
        layout = self._layout
        like = arrays[0]
        if mask is not None:
            return layout.read_mask(mask, data, like)
        if layout.locate(like):
            if not layout.is_sure:
                raise SurflowError(NEEDS_MASK.format("The model was fitted to"))
            return None
        if layout.domains.all():
            return None
        domain, is_sure = observed_domain(like, layout.domain_dims)
        if not is_sure:
            raise SurflowError(NEEDS_MASK.format("This is not the training grid, and there are"))
        return domain

    def _filled(self, stack: Stack, seed: int | None) -> Field:
        x = stack.tiling.update(partial(tasks.fill, self._density, stack.setting), seed)
        return self._grid.to_field(stack.label(x, "variable"))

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
            raise SurflowError("To draw maps given some of their cells, use impute.")
        require_count("The number of samples", n, 1)
        grid = self._grid
        if given is None:
            if grid.given:
                name = grid.given[0].name
                raise SurflowError(f"This model is conditional: it needs {name!r} as given.")
            with seeded(seed):
                return self._filled(self._at_any_time(n), None)

        dataset = cf.as_dataset(given)
        has_land = isinstance(given, xr.DataArray) and not grid.given
        has_land |= grid.variables[0].name in dataset.data_vars
        if not has_land:
            dataset = self._with_blank_maps(dataset)
        template = given if has_land else dataset
        arrays = self._layout.select(template)
        domain = None
        if has_land and not self._layout.locate(arrays[0]):
            domain, _ = observed_domain(arrays[0], self._layout.domain_dims)
        for j in range(len(grid.variables)):
            arrays[j] = xr.full_like(arrays[j], math.nan, float)
        stack = self._layout.stack(arrays, domain).repeated(n)
        return self._layout.restore(self._filled(stack, seed), template)

    def _with_blank_maps(self, dataset: xr.Dataset) -> xr.Dataset:
        """Add the modelled variables, on the coordinates of the given ones and of training."""
        grid = self._grid
        absent = {coord.name: coord.to_array() for coord in grid.coords}
        if not set(grid.dims) & set(dataset.dims):
            dataset = dataset.assign_coords(absent)
        sizes = dict(dataset.sizes)
        sizes = {dim: size for dim, size in sizes.items() if self._counts_maps(dataset, dim)}
        sizes |= {
            dim: dataset.sizes.get(dim, size)
            for dim, size in zip(grid.dims, grid.shape, strict=True)
        }
        blank = xr.Variable(list(sizes), np.broadcast_to(math.nan, list(sizes.values())))
        return dataset.assign({variable.name: blank for variable in grid.variables})

    def _counts_maps(self, dataset: xr.Dataset, dim: object) -> bool:
        names = [variable.name for variable in (*self._grid.given, *self._layout.layers)]
        names += [self._layout.clock.name] if self._layout.clock else []
        used = any(dim in dataset[name].dims for name in names if name in dataset.variables)
        return used and dim not in self._grid.dims

    def _at_any_time(self, n: int) -> Stack:
        """n empty maps for each layer of the training grid, at random times of the year and day."""
        layout = self._layout
        layers = {layer.name: layer.to_array() for layer in layout.layers}
        blank = self._with_blank_maps(xr.Dataset(coords=layers))
        untimed = replace(layout, clock=None)
        stack = untimed.stack(untimed.select(blank)).repeated(n)
        if layout.clock is None:
            return stack
        harmonics = layout.clock.at(*numpy_generator().random((2, n)))
        shape = (*stack.setting.layers.shape, 1, layout.clock.harmonics)
        harmonics = np.broadcast_to(
            np.expand_dims(harmonics, tuple(range(1, len(shape) - 1))), shape
        )
        return replace(stack, setting=replace(stack.setting, harmonics=harmonics))

    # ---- What `report` and `compare` need

    @property
    def _observation(self) -> str:
        return "grid points"

    @property
    def _term_names(self) -> list[str]:
        return [variable.name for variable in self._grid.variables]

    @property
    def _schemes(self) -> str | None:
        return None

    def _status_on(self, data: Field) -> str:
        return "exact"

    def _exhibits(
        self,
        data: Field,
        given: Field | None,
        scores: Field,
        typical: np.ndarray,
        worst: np.ndarray,
    ) -> Exhibits:
        return collect_exhibits(self._density, self._layout, self._layout.select(data))
