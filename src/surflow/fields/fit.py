"""Fitting an xarray object, whose observations become the rows of a table or images."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import xarray as xr

from surflow.arrays.fit import fit_array
from surflow.common.alignment import align_like
from surflow.common.errors import SurflowError
from surflow.common.types import Field
from surflow.core.randomness import numpy_generator
from surflow.model.flow_model import FlowModel
from surflow.model.options import Options, Validation, Weights
from surflow.schema.columns import Column, Name
from surflow.tables.fit import fit_table

from . import cf
from .describe import describe_fields
from .grid import Grid
from .holdout import hold_out_cells
from .names import as_names, quote_names
from .observations import EventDims, Patch, build_grid
from .rows import as_frame, as_images, column_names, has_values
from .tabular import Tabular
from .thinning import largest_array, thin

MAX_COLUMNS = 256  # an observation with more values needs an image flow
WEIGHTS = "surflow_weights"  # the name of the weights while they are a coordinate


def fit_field(data: Field, options: Options, event_dims: EventDims, patch: Patch) -> Tabular:
    """Do the work of `surflow.fit` for a field that has no operator.

    Args:
        event_dims: the dimensions within one observation.
        patch: the size of the tiles into which the last of those are cut.
    """
    # Read the data into memory.
    dataset, weights = _read(data, options, event_dims, patch)

    # Describe the variables, and what one observation is.
    ignore = as_names(options.ignore)
    if isinstance(options.weights, str):
        ignore.append(options.weights)
    infos = describe_fields(dataset, options.columns, ignore, options.given, options.missing_values)
    grid = build_grid(data, dataset, infos, options.given, event_dims, patch)
    use_images = _needs_image_flow(grid, options.method)

    # Cut the field into observations, and keep those that have values.
    arrays = grid.select(dataset)
    x = _load_observations(grid, arrays)
    present = has_values(grid, x)
    x = x[present]
    if use_images and np.isnan(x).any():
        raise SurflowError(
            "An image flow cannot take observations with gaps. "
            f"Use a patch of up to {MAX_COLUMNS} values."
        )

    # Split: the held-out observations are those of another field, or a mask over these.
    validation: Validation
    if isinstance(options.validation, xr.Dataset | xr.DataArray):
        others = _load_observations(grid, grid.select(options.validation))
        others = others[has_values(grid, others)]
        validation = as_images(others) if use_images else as_frame(grid, others)
    else:
        validation = _hold_out_observations(grid, arrays, options.validation)[present]
    row_weights = None
    if weights is not None:
        cell_weights = weights.set_dims(arrays[0].sizes).to_numpy()
        row_weights = _mean_per_observation(grid, cell_weights)[present]

    # Build and train the inner model. The codes for missing values are NaN already.
    options = replace(
        options, ignore=(), weights=row_weights, validation=validation, missing_values=None
    )
    declared = {info.name: cf.as_declaration(info) for info in infos if info.modelled}
    fit_inner = _fit_images if use_images else _fit_frame
    inner = fit_inner(grid, x, declared, options)

    # Wrap it, so that it takes and returns fields.
    model = Tabular(tuple(infos), grid, inner)
    model.validation_ledger = inner.validation_ledger
    return model


def _read(
    data: Field, options: Options, event_dims: EventDims, patch: Patch
) -> tuple[xr.Dataset, xr.Variable | None]:
    """Load the data and any weights, both thinned alike if they are too large for memory."""
    dataset = cf.as_dataset(data)
    ignore = as_names(options.ignore)
    largest = largest_array(array for array in cf.quantities(dataset) if array.name not in ignore)
    if options.weights is not None:  # as a coordinate, they are thinned with the data
        dataset = dataset.assign_coords({WEIGHTS: _read_weights(options.weights, dataset, largest)})
    whole = as_names(event_dims)
    if patch and not whole:
        whole = as_names(largest.dims[-2:])
    dataset = thin(dataset, numpy_generator, whole).compute()
    return dataset.drop_vars(WEIGHTS, errors="ignore"), dataset.variables.get(WEIGHTS)


def _read_weights(weights: Weights, dataset: xr.Dataset, like: xr.DataArray) -> xr.Variable:
    """Match the weights to the cells of `like`, some of whose dimensions they may lack."""
    if isinstance(weights, str) and weights in dataset.variables:
        weights = dataset[weights]
    if not isinstance(weights, xr.DataArray):
        raise SurflowError(
            "The weights of a field are a DataArray, "
            f"or a variable of {quote_names(dataset.variables)}."
        )
    if extra := [dim for dim in weights.dims if dim not in like.dims]:
        raise SurflowError(
            f"The weights have a dimension {extra[0]!r}, and the data has {quote_names(like.dims)}."
        )
    return align_like(weights, like, "the weights").variable.to_base_variable()


def _needs_image_flow(grid: Grid, method: str) -> bool:
    """Say whether the method, or the size of an observation, calls for images and not a table."""
    size = len(grid.variables) * math.prod(grid.observation_shape)
    is_map = len(grid.dims) >= 2
    needed = method in ("realnvp", "flow++") or (is_map and size > MAX_COLUMNS)
    if needed and (grid.given or not is_map):
        raise SurflowError(
            "An image flow needs two event_dims and nothing given. "
            f"Up to {MAX_COLUMNS} values make a table."
        )
    return needed


def _load_observations(grid: Grid, arrays: list[xr.DataArray]) -> np.ndarray:
    """Load arrays from `Grid.select` as (observations, variables, *observation_shape)."""
    return grid.to_tiles(np.concatenate(list(grid.batches(arrays))))


def _hold_out_observations(
    grid: Grid, arrays: list[xr.DataArray], validation: Validation
) -> np.ndarray:
    """Draw a mask over all the observations. None is divided between the two sides."""
    whole = set(grid.dims) - set(grid.tiled_dims)
    masks = [array.notnull() for array in arrays[: len(grid.variables)]]
    present = xr.concat(masks, "of", coords="minimal").any("of")
    held = hold_out_cells(arrays[0], validation, grid.tile_sides, whole, present)
    return _mean_per_observation(grid, held) > 0.5


def _mean_per_observation(grid: Grid, values: np.ndarray) -> np.ndarray:
    """Average a value for each of the field's cells over each observation."""
    tiles = grid.to_tiles(values.reshape(-1, 1, *grid.shape))
    return tiles.reshape(len(tiles), -1).mean(1)


def _fit_frame(
    grid: Grid, x: np.ndarray, declared: Mapping[Name, Column], options: Options
) -> FlowModel:
    """Fit the observations as a table, in which each column is declared as its variable is."""
    columns = {
        name: declared[variable.name]
        for variable in (*grid.variables, *grid.given)
        for name in column_names(grid, variable)
    }
    given = [name for variable in grid.given for name in column_names(grid, variable)]
    options = replace(options, columns=columns, given=given, find_rules=False, any_cell=False)
    return fit_table(as_frame(grid, x), options)


def _fit_images(
    grid: Grid, x: np.ndarray, declared: Mapping[Name, Column], options: Options
) -> FlowModel:
    """Fit the observations as images, in which each channel is declared as its variable is."""
    images = as_images(x)
    levels = images.shape[1] // len(grid.variables)
    channels = [declared[variable.name] for variable in grid.variables for _ in range(levels)]
    options = replace(options, columns=dict(enumerate(channels)))

    held = options.validation
    if isinstance(held, np.ndarray) and held.dtype == bool:  # `fit_array` takes images, not a mask
        weights = None if options.weights is None else np.asarray(options.weights)[~held]
        options = replace(options, weights=weights, validation=images[held])
        images = images[~held]
    return fit_array(images, options)
