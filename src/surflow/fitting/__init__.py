"""`fit`: from a user's data and options to a trained model."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch

from ..columns import Name
from ..core import seeded
from ..errors import SurflowError
from ..models import Model
from ..operators import Chain, Operator
from ..recipes import METHODS
from ..recipes.arrays import SEQUENCE_METHODS
from ..schema.arrays import dimensions, is_field
from ..schema.inspection import Declarations
from ..training import deadline_after
from .arrays import fit_array
from .options import Options, absent
from .tables import fit_table

SCHEMES = ("auto", "uniform", "variational")


def fit(
    data: Any,
    *,
    columns: Declarations | None = None,
    ignore: Name | Iterable[Name] = (),
    given: Any = (),
    weights: Any = None,
    validation: Any = None,
    method: str = "auto",
    dequantization: str = "auto",
    event_dims: str | Iterable[str] | None = None,
    patch: int | tuple[int, ...] | None = None,
    operator: Operator | Sequence[Operator] | None = None,
    observed: bool = False,
    prior: Model | None = None,
    time_limit: float | None = None,
    seed: int | None = 0,
    device: str | torch.device = "cpu",
    progress: bool | None = None,
) -> Model:
    """Fit a probability model to a table, to images, to sequences or to fields.

    Args:
        columns: kinds by name, such as "rounded:0.1" or a `Column`. The others are inferred, as by `inspect`.
        ignore: columns to leave out.
        given: columns to condition on. They are not scored. For images and sequences, a label for each.
        weights: a weight for each row, or the name of the column that holds them.
        validation: the rows on which training is stopped: a share, other rows, or the name of a column whose
            groups or time blocks stay together. That column is left out unless it is declared or given. For a
            field, a dimension; by default, blocks of time or regions are held out.
        method: "auto" or "autoregressive", the exact table model; or the flows "rbig", "gaussianization" and
            "spline", which are exact on continuous data and give a bound on discrete data. For images, "flow++"
            (which "auto" chooses), "realnvp" or "gaussianization". For sequences of tokens, "causal", which is
            exact, "argmax" or "diffusion".
        dequantization: the noise with which a flow meets a lattice: "uniform", "variational" (learned), or "auto".
        event_dims: the dimensions of one observation in an xarray object. By default each grid point is a row.
        patch: the side of the tiles into which maps are cut.
        operator: from `surflow.operators`. The model can then observe fields, and reconstruct them.
        observed: whether the data is the operator's output. Its detail then comes from `prior`, a fitted fine
            model, or else is a guess.
        time_limit: seconds for the whole call. Without it, the same seed gives the same model.
        progress: whether to draw a bar on standard error. By default, only on a terminal.
    """
    deadline = deadline_after(time_limit)
    if method not in METHODS:
        raise SurflowError(f"There is no method {method!r}. Choose from {', '.join(METHODS)}.")
    if dequantization not in SCHEMES:
        raise SurflowError(f"dequantization is one of {', '.join(SCHEMES)}, not {dequantization!r}.")
    if (observed and operator is None) or (prior is not None and not observed):
        raise SurflowError("observed=True needs the operator that made the data, and a prior needs observed=True.")
    declared = {} if columns is None else columns
    options = Options(
        declared, ignore, given, weights, validation, method, dequantization, deadline, device, progress
    )
    with seeded(seed), torch.enable_grad():
        if is_field(data):
            return _fit_field(data, options, event_dims, patch, operator, observed, prior).eval()
        if not (absent(event_dims) and patch is None and operator is None):
            raise SurflowError("event_dims, patch and operator need an xarray object, whose dimensions have names.")
        arrays = method in ("realnvp", "flow++", *SEQUENCE_METHODS) or dimensions(data) > 2
        return (fit_array(data, options) if arrays else fit_table(data, options)).eval()


def _fit_field(
    data: Any, options: Options, dims: Any, patch: Any, operator: Any, observed: bool, prior: Any
) -> Model:
    from .fields import fit_field  # these need xarray, which is optional
    from .operators import fit_observations, fit_operator

    if operator is None:
        return fit_field(data, options, dims, patch)
    chain = Chain(operator if isinstance(operator, list | tuple) else [operator])
    if observed:
        return fit_observations(data, options, dims, patch, chain, prior)
    return fit_operator(data, options, dims, patch, chain)
