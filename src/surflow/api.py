"""`fit` and `load`: they tell the kind of data, and hand it to that kind's folder.

Tables go to `tables`, images and token sequences to `arrays`, and xarray objects to `fields`.
Anything with a time and no grid goes to `series`. Each is imported only when it is needed: that
saves time, and xarray is optional.
"""

from collections.abc import Iterable, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

from surflow.common.errors import SurflowError
from surflow.common.registry import REGISTRY
from surflow.common.types import Data, Field, FilePath
from surflow.core import modelfile
from surflow.core.devices import usable_device
from surflow.core.randomness import seeded
from surflow.model.base import Model
from surflow.model.options import (
    TOKEN_METHODS,
    Given,
    Names,
    Options,
    Validation,
    Weights,
    absent,
    require_method,
    require_table,
    require_table_for_codes,
    rule_texts,
)
from surflow.operators import Chain, Operator
from surflow.schema.columns import Name
from surflow.schema.inspection import Declarations
from surflow.schema.shapes import dimensions, is_field
from surflow.training import running
from surflow.training.checkpoint import Checkpoint

# Importing a class registers it. These modules import them all, and the likeliest come first.
MODEL_MODULES = (
    "densities",
    "layers",
    "tables.model",
    "series.model",
    "arrays.model",
    "fields.tabular",
    "fields.inverse.model",
    "fields.maps.model",
)


def fit(
    data: Data | FilePath,
    *,
    columns: Declarations | None = None,
    ignore: Names = (),
    missing_values: object = None,
    trace: Mapping[Name, float] | None = None,
    rules: str | Iterable[str] = (),
    find_rules: bool = True,
    target: Name | None = None,
    time: Name | bool | None = None,
    series: Name | None = None,
    grid: Iterable[str] | None = None,
    mask: Data | str | None = None,
    given: Given = (),
    weights: Weights = None,
    validation: Validation = None,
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
    checkpoint: FilePath | None = None,
) -> Model:
    """Fit a probability model to a table, a time series, images, sequences or fields.

    It maximises the likelihood, Σ log p(row), and stops when held-out rows gain no more. A table's
    default is an autoregressive model, p(row) = Π p(column | the columns before it), in which a
    rounded value gets the exact mass of its cell under a mixture of logistics. Ctrl-C ends the
    training, and gives the best model so far.

    Args:
        data: a pandas, polars or Arrow table; an array of shape (rows, columns); the path of
            Parquet data, which may be larger than memory; images of shape (N, H, W) or
            (N, C, H, W); tokens of shape (N, length); or an xarray object.
        columns: kinds by name, such as "rounded:0.1" or a `Column`. The others are inferred, as
            by `inspect`.
        ignore: columns to leave out.
        missing_values: codes that stand for a missing value: one or a list for all columns, or
            either by name, as in {"gust": 999.9}. The model reads them so in later data too.
        trace: detection limits by name, as in {"precip": 0.01}. Cells such as "T" or "<0.01", and
            numbers between 0 and the limit, are one outcome. Samples give it as half the limit.
        rules: relations that every row of a table keeps, such as "tmin <= tavg <= tmax",
            "total = net + tax" or "station -> height". A row that breaks one has probability 0.
        find_rules: whether to add the rules that the data shows. A row that breaks one of those
            scores low, but finitely.
        target: the one column of a table that is to be predicted. The whole fit is spent on it,
            and the other columns are given.
        time: the column, index or coordinate that holds the times, or True for an index without a
            name. Each row is then scored given the rows before it, and the model can `forecast`
            and `simulate`. The times must lie on a regular grid, in which rows may be absent.
        series: with `time`, the column or dimension that tells several series apart, such as a
            station's name.
        grid: the two dimensions of a field's maps, such as ("lat", "lon"). Each cell is then scored
            given the cells before it and, with `time`, the map before. The model can fill holes,
            find anomalies and draw whole maps.
        mask: with `grid` or `operator`, true at the cells that can have values, such as the sea: a
            DataArray, or a variable's name. By default they are those that any map has.
        given: columns to condition on. They are not scored. For images and sequences, a label for
            each.
        weights: a weight for each row, or the name of the column that holds them. A Series is
            matched to the rows by its index.
        validation: the rows on which training is stopped: a share, a mask, other rows, or the
            name of a column whose groups or time blocks stay together. That column is left out
            unless it is declared or given. For a field, a dimension; by default, blocks of time
            or regions are held out.
        method: "auto" or "autoregressive", the exact table model; or the flows "rbig",
            "gaussianization" and "spline", which are exact on continuous data and give a bound on
            discrete data. For images, "flow++" (which "auto" chooses), "realnvp" or
            "gaussianization". For sequences of tokens, "causal", which is exact, "argmax" or
            "diffusion". The manual's bibliography has the paper of each.
        dequantization: the noise with which a flow meets a lattice: "uniform", "variational"
            (learned), or "auto".
        event_dims: the dimensions of one observation in an xarray object. By default each grid
            point is a row.
        patch: the side of the tiles into which maps are cut.
        operator: a forward operator from `surflow.operators`. The model can then observe fields,
            and reconstruct them.
        observed: whether the data is the operator's output. Its detail then comes from `prior`,
            or else is a guess.
        prior: a fitted model of the fine field, for `observed=True`.
        time_limit: seconds for the whole call.
        seed: without a time limit, the same seed gives the same model.
        device: where the model is trained and stays, such as "cuda".
        progress: whether to draw a bar on standard error. By default, only on a terminal.
        checkpoint: a file to which the training's state is written every 30 seconds. If it exists,
            the same call goes on from there. Delete it once the model is saved.

    Examples:
        >>> import surflow as sf
        >>> weather = sf.example_weather()[["temp", "dewp"]]
        >>> model = sf.fit(weather[:300])
        >>> model.ledger(weather[300:400]).status
        'exact'
        >>> model.sample(5, seed=0).shape
        (5, 2)

    References:
        Uria et al. (2013), RNADE: The real-valued neural autoregressive density-estimator.
        <https://arxiv.org/abs/1306.0186>
    """
    require_method(method, dequantization)
    if (observed and operator is None) or (prior is not None and not observed):
        raise SurflowError(
            "observed=True needs the operator that made the data, and a prior needs observed=True."
        )
    if checkpoint is not None and seed is None:
        raise SurflowError("A fit with a checkpoint needs a seed, to start in the same way again.")
    for_arrays = method in ("realnvp", "flow++", *TOKEN_METHODS)
    if mask is not None and grid is None and operator is None:
        raise SurflowError(
            "mask goes with grid or operator. Otherwise use where(mask) on the data."
        )
    is_series = time is not None and time is not False and grid is None
    if not is_series:
        if series is not None and grid is None:
            raise SurflowError("A series needs its time. To condition on a column, use given.")
        require_table_for_codes(data, missing_values, trace, for_arrays)
    saved = None
    if checkpoint is not None:
        saved = Checkpoint(Path(checkpoint), [method, str(seed), str(time_limit)])

    with running(time_limit, progress, saved) as run, seeded(seed):
        options = Options(
            columns={} if columns is None else columns,
            ignore=ignore,
            given=given,
            weights=weights,
            validation=validation,
            method=method,
            dequantization=dequantization,
            deadline=run.deadline,
            device=usable_device(device),
            missing_values=missing_values,
            trace=trace,
            rules=rule_texts(rules),
            find_rules=find_rules,
            target=target,
        )
        for_fields = not (absent(event_dims) and patch is None and operator is None)
        if (options.rules or target is not None) and not is_series:
            require_table(data, "rules and target", for_arrays)
        model: Model
        if grid is not None:
            if for_fields or series is not None or not is_field(data):
                raise SurflowError(
                    "grid needs an xarray object, and goes with no event_dims, patch, operator or "
                    "series."
                )
            from surflow.fields.maps.fit import fit_maps

            model = fit_maps(data, options, grid, time, mask)
        elif is_series:
            if for_fields:
                raise SurflowError("event_dims, patch and operator are not for a time series.")
            from surflow.series.fit import fit_series

            model = fit_series(data, options, time, series)
        elif is_field(data):
            model = _fit_field(data, options, event_dims, patch, operator, observed, prior, mask)
        elif for_fields:
            raise SurflowError(
                "event_dims, patch and operator need an xarray object, whose dimensions have names."
            )
        elif for_arrays or dimensions(data) > 2:
            from surflow.arrays.fit import fit_array

            model = fit_array(data, options)
        else:
            from surflow.tables.fit import fit_table

            model = fit_table(data, options)
    model.learning_curves = tuple(run.curves)
    model._interrupted = run.interrupted
    return model.eval()


def _fit_field(
    data: Field,
    options: Options,
    event_dims: str | Iterable[str] | None,
    patch: int | tuple[int, ...] | None,
    operator: Operator | Sequence[Operator] | None,
    observed: bool,
    prior: Model | None,
    mask: object,
) -> Model:
    from surflow.fields.fit import fit_field
    from surflow.fields.inverse.fit import fit_operator
    from surflow.fields.inverse.fit_observed import fit_observations

    if operator is None:
        return fit_field(data, options, event_dims, patch)
    chain = Chain(operator if isinstance(operator, Sequence) else [operator])
    if observed:
        if mask is not None:
            raise SurflowError(
                "A mask is of the fine cells, so give it to reconstruct or the prior."
            )
        return fit_observations(data, options, event_dims, patch, chain, prior)
    return fit_operator(data, options, event_dims, patch, chain, mask)


def load(path: FilePath, *, device: str | torch.device = "cpu") -> Any:
    """Open a file that `Model.save` or `Flow.save` wrote. It runs no code from the file.

    Args:
        path: a model file of this release or an earlier one.
        device: where the model is put, whichever it was trained on.

    Returns:
        The `Model` or the `Flow`.
    """
    model, record = modelfile.load(path, _import_classes)
    if isinstance(model, Model):
        try:
            model.validation_ledger, model.learning_curves = record
        except (TypeError, ValueError):
            raise SurflowError(
                f"Cannot load {path}: it was altered, and has no record of its training."
            ) from None
    return model.to(usable_device(device))


def _import_classes(names: set[str]) -> None:
    for module in MODEL_MODULES:
        unknown = names - REGISTRY.keys()
        is_of_field = any(name.startswith("fields.") for name in names)
        if not unknown or (module.startswith("fields.") and not is_of_field):
            return
        import_module(f"surflow.{module}")
