"""Observing, reconstructing and sampling xarray fields: the draws, put on coordinates.

Results come back in the order of the user's data, and lazily if Dask holds it.
"""

from collections.abc import Hashable
from functools import partial

import numpy as np
import xarray as xr

from surflow.common.errors import SurflowError
from surflow.common.types import Field
from surflow.core.randomness import seeded
from surflow.fields.model import Placement

from .coordinates import refined_coords, training_coords
from .placement import place_fine, read_domain, warn_of_unknown_coasts
from .problem import InverseProblem


def observe_field(problem: InverseProblem, field: Field, mask: object, seed: int | None) -> Field:
    """Apply the forward operator to a fine field, with its noise and rounding."""
    geometry = problem.geometry
    fine = geometry.fine
    coarse = geometry.coarse
    array, placement = place_fine(problem, field, mask)
    sizes = dict(zip(coarse.dims, coarse.shape, strict=True))
    sizes |= {dim: array.sizes[dim] // side for dim, side in geometry.window.items()}

    observe = partial(problem.observe_rows, placement=placement)
    result = fine.apply(observe, [array], {"variable": 1} | sizes, seed)
    observed = coarse.to_field(result.assign_coords(geometry.coarse_coords(array, coarse.dims)))
    return fine.arrangement(field, geometry.window).restore(observed, geometry.window)


def reconstruct_field(
    problem: InverseProblem, observed: Field, n: int, mask: object, seed: int | None
) -> Field:
    """Draw n fine fields for each observation, along a new dimension "sample"."""
    geometry = problem.geometry
    fine = geometry.fine
    coarse = geometry.coarse
    array, on_training_grid = geometry.select(observed, coarse=True)
    if "sample" in array.dims:
        raise SurflowError("The observations already have a dimension 'sample'. Rename it.")
    sizes = dict(zip(fine.dims, fine.shape, strict=True))
    sizes |= {dim: array.sizes[dim] * side for dim, side in geometry.window.items()}

    # Training's coordinates are exact. Another region has only those of the levels in common.
    coords: dict[Hashable, xr.Variable | xr.DataArray] = {**refined_coords(array, geometry.window)}
    if on_training_grid:
        coords.update(training_coords(fine, coarse, array))
    else:
        for coord in fine.coords:
            if not set(coord.dims) & set(geometry.map_dims):
                coords[coord.name] = coord.to_array()

    domain = None
    if mask is not None:
        like = xr.DataArray(np.broadcast_to(0, list(sizes.values())), coords, list(sizes))
        domain = read_domain(problem, mask, like, like)
    placement = Placement(on_training_grid, domain)
    warn_of_unknown_coasts(problem, placement)

    reconstruct = partial(problem.reconstruct_rows, placement=placement, n=n)
    result = coarse.apply(reconstruct, [array], {"sample": n, "variable": 1} | sizes, seed)
    members = fine.to_field(result.transpose("sample", ...).assign_coords(coords))
    return coarse.arrangement(observed).restore_refined(members, geometry.window)


def sample_field(problem: InverseProblem, n: int, seed: int | None) -> Field:
    """Draw n fine fields on the training grid, along a new dimension "sample"."""
    fine = problem.geometry.fine
    with seeded(seed):
        rows = problem.sample_rows(n)
    result = xr.DataArray(rows, dims=["sample", "variable", *fine.dims])
    coords = {coord.name: coord.to_array() for coord in fine.coords}
    return fine.to_field(result.assign_coords(coords))
