"""Fitting fine fields together with a forward operator: describe, hold out, train and validate."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from surflow.common.errors import SurflowError, SurflowWarning
from surflow.common.types import Field
from surflow.core.randomness import numpy_generator, random_permutation
from surflow.fields import cf
from surflow.fields.describe import describe_fields
from surflow.fields.domain import observed_domain, read_mask, within_domain
from surflow.fields.grid import Grid
from surflow.fields.holdout import hold_out_cells
from surflow.fields.model import Placement
from surflow.fields.names import as_names, quote_names
from surflow.fields.observations import EventDims, Patch, build_grid
from surflow.fields.thinning import thin
from surflow.model.options import Options, absent
from surflow.operators import Chain
from surflow.schema.codes import Code
from surflow.schema.columns import ColumnInfo
from surflow.training import within

from .arguments import choose_event_dims, choose_variable, declared_codes
from .bounds import CLIP_ADVICE
from .constants import InverseConstants
from .factorised import Batch, StaticFields
from .geometry import map_dims_of, trim_to_blocks, window_of
from .model import InverseModel
from .placement import read_domain
from .problem import InverseProblem
from .weights import align_operator

ENOUGH_VALUES = 2**21  # of fine fields. With fewer, shifted copies are added
MIN_MAPS = 20  # for a mean at each place
ROUNDING = 1e-4  # of the largest value: a few steps of a field that is packed into 16 bits


def fit_operator(
    data: Field,
    options: Options,
    event_dims: EventDims,
    patch: Patch,
    operator: Chain,
    mask: object = None,
) -> InverseModel:
    """Do the work of `surflow.fit` for fine fields and an operator. It documents the arguments."""
    is_automatic = options.method == "auto" and options.dequantization == "auto"
    if not absent(options.given) or options.weights is not None or not is_automatic:
        raise SurflowError(
            "A fit with an operator takes no given variables, weights, method or dequantization."
        )
    if isinstance(mask, str):
        options = replace(options, ignore=[*as_names(options.ignore), mask])
    array = choose_variable(data, options)
    dims = choose_event_dims(array, as_names(event_dims), operator)
    map_dims = map_dims_of(dims, operator)
    operator = align_operator(operator, array, dims, map_dims)
    window = window_of(map_dims, operator)

    whole = trim_to_blocks(array, window).to_dataset()
    dataset = thin(whole, numpy_generator, dims).compute()
    if mask is not None:
        inside = read_mask(mask, data, whole[array.name], map_dims, set(array.dims) - set(dims))
        dataset = within_domain(dataset, inside)
    column = _describe_variable(dataset, array, options, declared_codes(array, data, options))
    grid = _build_fine_grid(data, dataset, column, dims, patch, window)
    (array,) = grid.select(dataset)
    keeps_bounds = bool(map_dims) and not operator.retrievals
    zero_inflated = keeps_bounds and _is_zero_inflated(array, column)
    if zero_inflated:
        column = replace(column, bounds=(0.0, column.bounds[1]))
    atoms = tuple(atom for atom in column.atoms if keeps_bounds and atom in column.bounds)
    _require_no_other_atoms(column, atoms)
    column = replace(column, atoms=atoms)

    rows, held_out = _hold_out(grid, array, options, window)
    held_out_by_row = held_out.reshape(len(rows), -1)
    whole_rows_held = bool((held_out_by_row.std(1) == 0).all())  # so every place is trained on
    by_place = bool(map_dims) and whole_rows_held and len(rows) >= MIN_MAPS
    model = InverseModel(column, grid, operator, zero_inflated, by_place, InverseConstants())
    problem = model.to(options.device)._problem
    held_places = problem.to_fields(held_out.astype(float))[:, :1]
    if mask is None:
        domain = observed_domain(grid.select(whole)[0], dims)[0].to_numpy()
    else:
        domain = read_domain(problem, mask, data, array)
    _train(problem, problem.to_fields(rows), held_places, domain, options.deadline)

    validation_rows = np.where(held_out, rows, np.nan)[held_out_by_row.any(1)]
    ledger = model._scorer.ledger(validation_rows, Placement(on_training_grid=True), k=1)
    if ledger and not (whole_rows_held or grid.patch):
        ledger = ledger._noting("A row is only the held-out part of a map.")
    unused = [
        name
        for name in cf.as_dataset(data).data_vars
        if name not in (array.name, mask if isinstance(mask, str) else None)
    ]
    if ledger and unused:
        note = f"An operator acts on one variable. Left out: {quote_names(unused)}."
        ledger = ledger._noting(note)
    model.validation_ledger = ledger
    return model


def _describe_variable(
    dataset: xr.Dataset, array: xr.DataArray, options: Options, codes: tuple[Code, ...]
) -> ColumnInfo:
    declared = {name: kind for name, kind in options.columns.items() if name == array.name}
    (column,) = describe_fields(dataset, declared, (), missing_values=codes)
    if column.kind not in ("continuous", "rounded"):
        raise SurflowError(
            f"An operator needs a field of numbers, and {column.name!r} is {column.kind}."
        )
    return column


def _build_fine_grid(
    data: Field,
    dataset: xr.Dataset,
    column: ColumnInfo,
    dims: list[str],
    patch: Patch,
    window: Mapping[str, int],
) -> Grid:
    """The grid, with any patch checked to tile just the map, in whole blocks."""
    if patch is None:
        return build_grid(data, dataset, [column], (), dims, None)
    sides = np.asarray(patch, object).tolist()
    if not np.ndim(patch):  # one side for all the map's dimensions
        sides = (sides,) * len(window)
    grid = build_grid(data, dataset, [column], (), dims, sides)
    tiles_the_map = 0 < len(grid.patch) == len(window)
    if not tiles_the_map or any(np.mod(grid.patch, list(window.values()))):
        raise SurflowError(
            f"A patch tiles the map in whole blocks, and {patch} does not: the factor is {window}."
        )
    return grid


def _is_zero_inflated(array: xr.DataArray, column: ColumnInfo) -> bool:
    """Whether the field is never negative, and piles up at zero.

    Numerical noise or packing leaves some dry cells of rain just below zero, which is reported.
    """
    least = float(array.min())
    tiny = ROUNDING * float(array.max())
    if -tiny <= least < 0 and any(abs(atom) <= tiny for atom in column.atoms):
        message = (
            f"{column.name!r} piles up at zero like rain, but is below it in "
            f"{int((array < 0).sum()):,} cells, down to {least:.3g}, so its reconstructions could "
            f"be negative. {CLIP_ADVICE.format('min=0')}"
        )
        if not column.step:  # an atom would be a spike in the density
            raise SurflowError(message)
        warnings.warn(message, SurflowWarning, stacklevel=2)
    # An inferred bound at zero may only say that the values are positive, as a temperature's are.
    reaches_zero = column.bounds[0] == 0 and (least == 0 or column.hard_bounds[0])
    return least >= 0 and (0 in column.atoms or reaches_zero)


def _require_no_other_atoms(column: ColumnInfo, kept: tuple[float, ...]) -> None:
    others = [atom for atom in column.atoms if atom not in kept]
    if others and not column.step:
        raise SurflowError(
            f"Many values of {column.name!r} are exactly {others[0]:g}, where this model's density "
            "would grow a spike. Only block means keep such values, and only at a bound. Mask "
            "them, or declare a step."
        )


def _hold_out(
    grid: Grid, array: xr.DataArray, options: Options, window: dict[str, int]
) -> tuple[np.ndarray, np.ndarray]:
    """All the rows, with those of any validation data, and which of their values are held out."""
    rows = np.concatenate(list(grid.batches([array])))
    if isinstance(options.validation, xr.Dataset | xr.DataArray):
        validation = replace(grid, patch=()).select(options.validation)
        others = np.concatenate(list(grid.batches(validation)))
        held_out = np.concatenate([np.zeros(rows.shape), np.ones(others.shape)])
        return np.concatenate([rows, others]), held_out
    # A patch, or else a block, is held out as a whole, with all its levels.
    sides = dict(zip(window, grid.patch, strict=False)) or window
    levels = set(grid.dims) - set(window)
    held_out = hold_out_cells(array, options.validation, sides, levels, array.notnull())
    return rows, held_out.reshape(rows.shape)


def _train(
    problem: InverseProblem, x: Tensor, held_out: Tensor, domain: np.ndarray, deadline: float
) -> None:
    """Fit the climatology, the density for any grid, and any density for the training grid."""
    inside = problem.to_fields(domain[None, None].astype(float)) > 0
    x = problem.bounds.snap(x).clamp(problem.bounds.low, problem.bounds.high).where(inside, np.nan)
    problem.climatology.fit(x, held_out, inside, problem.by_place)
    assert problem.extremes is not None
    problem.extremes.fit(x)
    x, _ = problem.dequantize(x)
    deadline = within(deadline, 0.9)  # the rest is for the validation ledger

    def train_density(on_training_grid: bool, time_share: float, name: str) -> None:
        density, static = problem.density_for(x, Placement(on_training_grid, domain))
        batches = [Batch(x, static, held_out)]
        if not on_training_grid:
            batches = [_with_shifted_blocks(batches[0], problem.operator.factors)]
        if problem.geometry.fine.patch:  # patches are scored alone, and whole maps reconstructed
            held_patches = problem.geometry.to_patches(held_out, coarse=False)
            batches.append(Batch(*problem.to_patches(x, static), held_patches))
        density.fit(batches, within(deadline, time_share), name)

    train_density(False, 0.3 if problem.by_place else 1, "for any region")
    if problem.by_place:
        train_density(True, 1, "for the training region")


def _with_shifted_blocks(batch: Batch, sides: tuple[int, int]) -> Batch:
    """Add copies in which the blocks start elsewhere, which is new data for the detail."""
    shifts = list(np.ndindex(sides))
    count = min(len(shifts), math.ceil(ENOUGH_VALUES / int(batch.fields.isfinite().sum())))
    chosen = [shifts[0], *(shifts[1 + k] for k in random_permutation(len(shifts) - 1)[: count - 1])]

    def copies(x: Tensor) -> Tensor:
        return torch.cat([x.roll(shift, (2, 3)) for shift in chosen])

    if count == 1:
        return batch
    fields = copies(batch.fields)
    for copy, (down, across) in zip(fields.chunk(count), chosen, strict=True):
        copy[:, :, :down] = math.nan  # these came round from the far edge
        copy[..., :across] = math.nan
    mean, weights, site_features = batch.static
    static = StaticFields(
        mean[:1].expand(len(fields), -1, -1, -1),
        copies(weights),
        site_features[:1].expand(len(fields), -1, -1, -1),
    )
    return Batch(fields, static, copies(batch.held_out))
