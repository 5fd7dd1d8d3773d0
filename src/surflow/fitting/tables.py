"""Fitting a table."""

import numbers
from typing import Any

import numpy as np
import pandas as pd
import torch

from ..accounting import draw_up
from ..errors import SurflowError
from ..holdout import default_share, hold_out_groups, hold_out_rows
from ..models import FrameModel
from ..recipes import recipe
from ..recipes.problem import Problem
from ..schema.frames import as_frame, container_of, find_columns, to_matrix
from ..schema.inspection import describe_columns
from ..schema.spikes import warn_of_spikes
from ..spaces import Record
from ..table.outcomes import require_possible
from ..training import progress_bar
from .options import Options, checked_weights, require_rows

SPIKE_ROWS = 100_000


def fit_table(data: Any, options: Options) -> FrameModel:
    given, ignore, columns, weights, validation = (
        options.given,
        options.ignore,
        options.columns,
        options.weights,
        options.validation,
    )
    if options.dequantization != "auto" and options.method in ("auto", "autoregressive"):
        raise SurflowError(
            f"The method {options.method!r} puts no noise on a lattice, so it takes no dequantization."
        )
    frame = as_frame(data)
    given_labels = find_columns(frame, () if given is None else given)
    left_out = dict.fromkeys(find_columns(frame, () if ignore is None else ignore), "Left out, as asked.")
    if isinstance(weights, str | int):
        (label,) = find_columns(frame, weights)
        weights, left_out[label] = frame[label], "It holds the rows' weights."
    if isinstance(validation, str | int):
        (label,) = find_columns(frame, validation)
        if label not in [*given_labels, *find_columns(frame, columns or ())]:
            left_out[label] = "It only chooses the validation rows."
    row_weights = checked_weights(weights, frame.index)
    validation = validation[row_weights > 0] if _is_mask(validation) else validation
    frame, row_weights = frame[row_weights > 0], row_weights[row_weights > 0]
    require_rows(len(frame))

    schema = describe_columns(frame, columns or {}, left_out, given_labels)
    conditions = [column for label, column in zip(frame, schema, strict=True) if label in given_labels]
    modelled = [column for column in schema if column.modelled and column not in conditions]
    if unusable := [column for column in conditions if not column.modelled]:
        raise SurflowError(f"Cannot condition on column {unusable[0].name!r}: {unusable[0].evidence}")
    if not modelled:
        reasons = "; ".join(f"{c.name!r} is {'given' if c in conditions else c.kind}" for c in schema[:10])
        raise SurflowError(f"No column is left to model: {reasons}.")
    for column in modelled:
        if not column.labels:
            values = to_matrix(frame.iloc[:: 1 + len(frame) // SPIKE_ROWS], [column])
            counted = np.unique(values[np.isfinite(values)], return_counts=True)
            warn_of_spikes(
                f"Column {column.name!r}", column, *counted, uniform_noise=options.dequantization == "uniform"
            )

    with progress_bar(options.progress) as report:
        matrix, row_weights, training = _split(frame, [*modelled, *conditions], row_weights, validation)
        x, weights = (options.tensor(array) for array in (matrix, row_weights))
        require_possible([*modelled, *conditions], x, "among the validation rows")
        given_space, context = (Record(tuple(conditions)), x[:, len(modelled) :]) if conditions else (None, None)
        x = x[:, : len(modelled)]
        problem = Problem(
            Record(tuple(modelled)),
            given_space,
            x,
            context,
            weights,
            training,
            options.deadline,
            report,
            options.dequantization,
        )
        model = FrameModel(tuple(schema), recipe(options.method)(problem), container_of(data)).eval()
        with torch.no_grad():
            held_out = problem.held_out()[:2]
            model.validation_ledger = model._with_columns(draw_up(model._flow, *held_out, 1), *held_out)
    return model


def _is_mask(validation: Any) -> bool:
    return isinstance(validation, np.ndarray) and validation.dtype == bool and validation.ndim == 1


def _split(
    frame: pd.DataFrame, columns: list[Any], weights: np.ndarray, validation: Any
) -> tuple[np.ndarray, np.ndarray, int]:
    """The matrix and the weights with the held-out rows last, and the number of training rows."""
    matrix, rng = to_matrix(frame, columns), np.random.default_rng(int(torch.randint(2**62, ())))
    if isinstance(validation, str | int):
        held = hold_out_groups(frame[find_columns(frame, validation)[0]], rng)
    elif _is_mask(validation):
        if not 0 < (held := validation).sum() < len(frame) - 1:
            raise SurflowError("The held-out rows must be some of the rows, and not all.")
    elif validation is None or isinstance(validation, numbers.Real):
        held = hold_out_rows(
            len(frame), default_share(len(frame)) if validation is None else float(validation), rng
        )
    else:
        others = to_matrix(as_frame(validation), columns)
        if not len(others):
            raise SurflowError("The validation data has no rows.")
        return np.concatenate([matrix, others]), np.r_[weights, np.ones(len(others))], len(frame)
    order = np.argsort(held, kind="stable")
    return matrix[order], weights[order], int((~held).sum())
