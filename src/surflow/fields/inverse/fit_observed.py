"""Fitting the output of a forward operator, when no fine data is at hand.

The observations do not identify the detail, so it comes from a prior. In every case an ordinary fit
to fine fields supplies the densities: fields made up from the observations if there is no prior,
the prior's own training data if it has this operator, and otherwise samples from the prior.
"""

import math
from dataclasses import replace

import numpy as np
import xarray as xr

from surflow.common.errors import SurflowError
from surflow.common.types import Field
from surflow.core.ledger import Ledger
from surflow.core.randomness import numpy_generator
from surflow.fields import cf
from surflow.fields.model import FieldModel
from surflow.fields.names import as_names
from surflow.fields.observations import EventDims, Patch
from surflow.model.options import Options
from surflow.operators import Chain
from surflow.schema.columns import Column

from .arguments import choose_variable, declared_codes
from .default_prior import synthesize_fine_fields
from .fit import fit_operator
from .geometry import Geometry
from .model import InverseModel
from .weights import align_operator

PRIOR_VALUES = 400_000  # drawn from a prior, to learn a proposal for its detail
SCORED = 20  # entries along each dimension that counts observations, for the fit's own ledger


def fit_observations(
    data: Field,
    options: Options,
    event_dims: EventDims,
    patch: Patch,
    operator: Chain,
    prior: object,
) -> InverseModel:
    """Do the work of `surflow.fit` with `observed=True`. It documents the arguments."""
    array = choose_variable(data, options)
    codes = declared_codes(array, data, options)
    options = replace(options, missing_values=None)  # the fine fields below have no codes
    other_prior = None
    if prior is None:
        observed = cf.mask_missing(array, codes)
        declared = options.columns.get(str(array.name))
        column = cf.describe_variable(observed.compute(), declared)
        bounds = (None, None) if operator.noise or operator.retrievals else column.bounds
        fields, dims = synthesize_fine_fields(observed, as_names(event_dims), operator, bounds)
        columns = {}
        if bounds != (None, None) and any(column.hard_bounds):
            columns[column.name] = Column("continuous", bounds=cf.as_declaration(column).bounds)
        fine_model = fit_operator(fields, replace(options, columns=columns), dims, patch, operator)
    elif not (isinstance(prior, FieldModel) and _can_be_prior(prior)):
        raise SurflowError(
            "The prior must be a fitted model of one fine variable, with event_dims and nothing "
            "given."
        )
    elif isinstance(prior, InverseModel):
        _require_same_operator(operator, prior._problem.geometry)
        fine_model = prior
    else:
        other_prior = prior
        fine_model = _fit_to_samples(prior, options, operator)

    # The same densities, under the name, codes and container of the observations.
    fitted = fine_model._problem
    name = str(array.name)
    grid = fitted.geometry.fine
    variable = replace(grid.variables[0], name=name, missing_values=codes)
    model = InverseModel(
        replace(fitted.column, name=name),
        replace(grid, variables=(variable,), single=isinstance(data, xr.DataArray)),
        fitted.operator,
        fitted.zero_inflated,
        fitted.by_place,
        fitted.constants,
        observed_only=True,
        prior=other_prior,
    )
    model._problem.load_state_dict(fitted.state_dict())
    model.to(options.device)
    model.validation_ledger = _ledger_of_subset(model, array)
    return model


def _can_be_prior(model: FieldModel) -> bool:
    return len(model._grid.variables) == 1 and not model._given and bool(model._grid.dims)


def _require_same_operator(operator: Chain, geometry: Geometry) -> None:
    aligned = align_operator(
        operator, geometry.blank_field(), geometry.fine.dims, geometry.map_dims
    )
    if not _are_equal(aligned, geometry.operator):
        raise SurflowError(
            "The prior was fitted with another operator. Fit it with this one, or with none."
        )


def _are_equal(first: Chain, second: Chain) -> bool:
    if list(map(type, first.steps)) != list(map(type, second.steps)):
        return False
    return all(
        np.array_equal(getattr(ours, name, ()), getattr(theirs, name, ()))
        for ours, theirs in zip(first.steps, second.steps, strict=True)
        for name in ("noise", "step", "factors", "weights", "matrix")
    )


def _fit_to_samples(prior: FieldModel, options: Options, operator: Chain) -> InverseModel:
    """Learn to propose the prior's detail, given an observation, from the prior's own samples."""
    grid = prior._grid
    (column,) = prior._modelled
    count = min(20_000, max(200, PRIOR_VALUES // math.prod(grid.observation_shape)))
    samples = prior.sample(count)
    declared = {column.name: cf.as_declaration(column)}
    options = replace(options, columns=declared, validation="sample")
    return fit_operator(samples, options, grid.dims, grid.patch or None, operator)


def _ledger_of_subset(model: InverseModel, array: xr.DataArray) -> Ledger:
    """The ledger of a random few of the observations, since each score needs a reconstruction."""
    generator = numpy_generator()
    chosen = {
        dim: np.sort(generator.permutation(size)[:SCORED])
        for dim, size in array.sizes.items()
        if dim not in model._grid.dims
    }
    subset = array.isel(chosen)
    ledger = model.ledger(subset)
    if subset.size == array.size:
        return ledger
    return ledger._noting(
        f"It is of {subset.size:,} of the {array.size:,} observed values, chosen at random."
    )
