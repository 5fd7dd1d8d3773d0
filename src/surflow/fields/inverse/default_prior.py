"""The prior for want of any other: a smooth field, with independent noise as its detail.

It is given by example, as fine fields that reproduce the observations.
"""

import math
from collections.abc import Hashable

import numpy as np
import torch
import xarray as xr
from torch import Tensor
from torch.nn.functional import interpolate

from surflow.common.alignment import order_like
from surflow.common.errors import SurflowError
from surflow.core.randomness import normal_like, uniform_like
from surflow.fields import cf
from surflow.operators import Chain, Coarsen, Linear
from surflow.schema.columns import Bounds
from surflow.spaces.blocks import from_blocks, to_blocks

from .coordinates import refined_coords
from .weights import as_data_array, labelled_matrix


def synthesize_fine_fields(
    observed: xr.DataArray, named_dims: list[str], operator: Chain, bounds: Bounds
) -> tuple[xr.DataArray, list[str]]:
    """Fine fields that give these observations, and their event dimensions.

    Args:
        observed: the operator's output.
        named_dims: the user's `event_dims`. One that the observations lack names the levels.
        operator: the forward operator.
        bounds: those that block means keep.
    """
    observed = observed.compute()
    level_dims = _level_dims(observed, named_dims, operator)
    retrieval_dims = _retrieval_dims(observed, operator)
    map_dims = [dim for dim in named_dims if dim in observed.dims and dim not in retrieval_dims]
    if not map_dims and (max(operator.factors) > 1 or not operator.retrievals):
        map_dims = [str(dim) for dim in observed.dims if dim not in retrieval_dims][-2:]
    observed = observed.transpose(..., *retrieval_dims, *map_dims)
    row_dims = observed.dims[: observed.ndim - len(retrieval_dims) - len(map_dims)]
    row_shape = observed.shape[: len(row_dims)]

    height, width = (1, 1, *(observed.sizes[dim] for dim in map_dims))[-2:]
    y = torch.tensor(observed.to_numpy(), dtype=torch.float64)
    y = y.reshape(math.prod(row_shape), -1, height, width)
    zero_inflated = bool(map_dims and not operator.retrievals and observed.min() == 0)
    x = _invert(y, operator, zero_inflated, is_line=len(map_dims) < 2)
    if bounds != (None, None) and not operator.retrievals:
        sides = (1, operator.factors[1]) if len(map_dims) < 2 else operator.factors
        x = _shrink_into(x, bounds, sides)

    level_shape = x.shape[1:2] if level_dims else ()
    values = x.numpy().reshape(*row_shape, *level_shape, *x.shape[4 - len(map_dims) :])
    coords: dict[Hashable, xr.Variable] = {
        name: coord.variable
        for name, coord in observed.coords.items()
        if set(coord.dims) <= set(row_dims)
    }
    window = dict(zip(map_dims[::-1], operator.factors[::-1], strict=False))
    coords |= refined_coords(observed, window)
    attrs = {key: observed.attrs[key] for key in cf.KEPT_ATTRS if key in observed.attrs}
    event_dims = level_dims + map_dims
    fields = xr.DataArray(values, coords, [*row_dims, *event_dims], observed.name, attrs)

    for dim in level_dims:
        matrix = labelled_matrix(operator.retrievals[0], dim)
        if dim in matrix.coords:
            fields = fields.assign_coords({dim: matrix[dim]})
    if operator.weights is not None and np.ndim(operator.weights) <= len(map_dims):
        fields = _with_coords_of(as_data_array(operator.weights, map_dims), fields)
    return fields, event_dims


def _level_dims(observed: xr.DataArray, named_dims: list[str], operator: Chain) -> list[str]:
    """The name of the dimension that a retrieval acts along, in a list that is empty without."""
    if not operator.retrievals:
        return []
    absent = [dim for dim in named_dims if dim not in observed.dims]
    return absent[:1] or [operator.retrievals[0].dim or "level"]


def _retrieval_dims(observed: xr.DataArray, operator: Chain) -> list[str]:
    """The dimension of the last matrix's rows, in a list that is empty if there is none."""
    if not operator.retrievals or operator.retrievals[-1].matrix.ndim != 2:
        return []
    rows = len(operator.retrievals[-1].matrix)
    if observed.sizes.get("retrieval") != rows:
        raise SurflowError(f"The observations need a dimension 'retrieval' of {rows} entries.")
    return ["retrieval"]


def _with_coords_of(weights: xr.DataArray, fields: xr.DataArray) -> xr.DataArray:
    """Take the weights' coordinates, which interpolation from the blocks can only come near."""
    names = [name for name, coord in weights.coords.items() if coord.ndim and name in fields.coords]
    if not names:
        return fields
    weights = weights.isel(order_like(weights, fields, "the operator's weights", tolerance=0.4))
    return fields.assign_coords({name: weights[name].variable for name in names})


def _invert(y: Tensor, operator: Chain, zero_inflated: bool, is_line: bool) -> Tensor:
    """Undo the rounding and then each linear step, on (fields, levels, height, width)."""
    is_atom = (y == 0) & zero_inflated
    x = y + (operator.step or 0) * (uniform_like(y) - 0.5) * ~is_atom
    for step in reversed(operator.linear):
        if isinstance(step, Linear):
            x = _invert_retrieval(x, step)
        elif isinstance(step, Coarsen):
            factors = (1, step.factors[1]) if is_line else step.factors
            x = _invert_block_means(x, factors, zero_inflated)
    return x


def _invert_retrieval(y: Tensor, step: Linear) -> Tensor:
    """The minimum-norm solution, plus noise of its own spread that lies in the null space."""
    matrix = torch.tensor(np.atleast_2d(step.matrix))
    pseudo_inverse = matrix.pinverse()
    x = y.movedim(1, -1) @ pseudo_inverse.T
    spread = (x - x.nanmean((0, 1, 2))).square().nanmean().sqrt()
    noise = spread * normal_like(x)
    observable_noise = noise @ matrix.T @ pseudo_inverse.T
    return (x + noise - observable_noise).movedim(-1, 1)


def _invert_block_means(y: Tensor, factors: tuple[int, ...], zero_inflated: bool) -> Tensor:
    """Bilinear interpolation with noise, corrected so that each block has its mean again."""

    def repeat_in_blocks(values: Tensor) -> Tensor:
        return interpolate(values, scale_factor=factors, mode="nearest-exact")

    x = interpolate(y.nan_to_num(y.nanmean().item()), scale_factor=factors, mode="bilinear")
    if zero_inflated:  # by factors, so that nothing goes negative
        x = x * (0.2 * normal_like(x)).exp()
        return x * repeat_in_blocks(y / to_blocks(x, factors).mean(-1).clamp(min=1e-300))
    spread = (x - repeat_in_blocks(y)).square().nanmean().sqrt() / 2
    x = x + spread * normal_like(x)
    return x + repeat_in_blocks(y - to_blocks(x, factors).mean(-1))


def _shrink_into(x: Tensor, bounds: Bounds, sides: tuple[int, ...]) -> Tensor:
    """Draw each block's cells towards their mean, until they are within the bounds."""
    low = -math.inf if bounds[0] is None else bounds[0]
    high = math.inf if bounds[1] is None else bounds[1]
    blocks = to_blocks(x, sides)
    means = blocks.mean(-1, keepdim=True).clamp(low, high)
    for bound in filter(math.isfinite, (low, high)):
        means = means.masked_fill((means - bound).abs() < 1e-9 * abs(bound), bound)
    detail = blocks - blocks.mean(-1, keepdim=True)
    room = torch.where(detail > 0, high - means, means - low) / detail.abs()
    factors = (0.9 * room.nan_to_num(1).amin(-1, keepdim=True)).clamp(max=1)
    return from_blocks(means + factors * detail, sides)
