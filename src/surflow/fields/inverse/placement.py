"""Finding where some data lies, and which of its fine cells are land."""

import warnings

import numpy as np
import xarray as xr

from surflow.common.errors import SurflowError, SurflowWarning
from surflow.common.types import Field
from surflow.fields.domain import observed_domain, read_mask
from surflow.fields.model import Placement

from .problem import InverseProblem


def place_fine(
    problem: InverseProblem, data: Field, mask: object = None
) -> tuple[xr.DataArray, Placement]:
    """Select a fine field. If training had land, another region's is what none of its maps has."""
    array, on_training_grid = problem.geometry.select(data, coarse=False)
    if mask is not None:
        return array, Placement(on_training_grid, read_domain(problem, mask, data, array))
    if on_training_grid or not problem.has_land:
        return array, Placement(on_training_grid)
    domain, _ = observed_domain(array, problem.geometry.fine.dims)
    return array, Placement(False, domain.to_numpy())


def warn_of_unknown_coasts(problem: InverseProblem, placement: Placement) -> None:
    """Observations do not show which cells of a block are land."""
    if problem.has_land and not placement.on_training_grid and placement.domain is None:
        message = (
            "This is not the training grid, so its coasts are unknown, and whole blocks are "
            "filled. Pass mask=, which is true at the fine cells that can have values."
        )
        warnings.warn(message, SurflowWarning, stacklevel=2)


def read_domain(
    problem: InverseProblem, mask: object, data: Field, like: xr.DataArray
) -> np.ndarray:
    """The user's mask in the shape of one fine field, of which `like` has the coordinates."""
    if not problem.keeps_coasts:
        raise SurflowError(
            "This model keeps no coasts, so it takes no mask. Fit maps anew with one."
        )
    dims = problem.geometry.fine.dims
    domain = read_mask(mask, data, like, problem.geometry.map_dims, set(like.dims) - set(dims))
    return domain.variable.set_dims({dim: like.sizes[dim] for dim in dims}).to_numpy()
