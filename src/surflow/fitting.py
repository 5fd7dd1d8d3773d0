"""`fit`: from a user's table and options to a trained model."""

import numbers
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import torch

from .columns import Name
from .core import seeded
from .errors import SurflowError
from .holdout import default_share, hold_out_groups, hold_out_rows
from .model import Model
from .recipes import recipe
from .recipes.problem import Problem
from .schema.frames import as_frame, container_of, find_columns, locate, to_matrix, to_numbers
from .schema.inspection import Declarations, describe_columns
from .spaces import Record
from .table.outcomes import require_possible
from .training import deadline_after, progress_bar

MIN_ROWS = 10


def fit(
    data: Any,
    *,
    columns: Declarations | None = None,
    ignore: Name | Iterable[Name] = (),
    given: Name | Iterable[Name] = (),
    weights: Any = None,
    validation: Any = None,
    method: str = "auto",
    time_limit: float | None = None,
    seed: int | None = 0,
    device: str | torch.device = "cpu",
    progress: bool | None = None,
) -> Model:
    """Fit a probability model to a DataFrame or an array.

    Args:
        columns: kinds by name, such as "rounded:0.1" or a `Column`. The others are inferred, as by `inspect`.
        ignore: columns to leave out.
        given: columns to condition on. They are not scored.
        weights: a weight for each row, or the name of the column that holds them.
        validation: the rows on which training is stopped: a share, other rows, or the name of a column whose
            groups or time blocks stay together. That column is left out unless it is declared or given.
        method: "auto" or "autoregressive", the exact table model; or the flows "rbig", "gaussianization" and
            "spline", which are exact on continuous data and give a bound on discrete data.
        time_limit: seconds for the whole call. Without it, the same seed gives the same model.
        progress: whether to draw a bar on standard error. By default, only on a terminal.
    """
    deadline = deadline_after(time_limit)
    fitter = recipe(method)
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
    row_weights = _weights(weights, frame)
    frame, row_weights = frame[row_weights > 0], row_weights[row_weights > 0]
    if len(frame) < MIN_ROWS:
        raise SurflowError(f"The data has too few rows: {len(frame)}, and a fit needs at least {MIN_ROWS}.")

    schema = describe_columns(frame, columns or {}, left_out, given_labels)
    conditions = [column for label, column in zip(frame, schema, strict=True) if label in given_labels]
    modelled = [column for column in schema if column.modelled and column not in conditions]
    if unusable := [column for column in conditions if not column.modelled]:
        raise SurflowError(f"Cannot condition on column {unusable[0].name!r}: {unusable[0].evidence}")
    if not modelled:
        reasons = "; ".join(f"{c.name!r} is {'given' if c in conditions else c.kind}" for c in schema[:10])
        raise SurflowError(f"No column is left to model: {reasons}.")

    with (
        seeded(seed),
        progress_bar(progress) as report,
        torch.enable_grad(),
    ):
        matrix, row_weights, training = _split(frame, [*modelled, *conditions], row_weights, validation)
        x, weights = (_on_device(array, device) for array in (matrix, row_weights))
        require_possible([*modelled, *conditions], x, "among the validation rows")
        given_space, context = (Record(tuple(conditions)), x[:, len(modelled) :]) if conditions else (None, None)
        x = x[:, : len(modelled)]
        problem = Problem(Record(tuple(modelled)), given_space, x, context, weights, training, deadline, report)
        model = Model(tuple(schema), fitter(problem), container_of(data)).eval()
        model.validation_ledger = model._ledger(*problem.held_out()[:2], k=1, seed=None)
    return model


def _weights(weights: Any, frame: pd.DataFrame) -> np.ndarray:
    if weights is None:
        return np.ones(len(frame))
    if np.shape(weights) != (len(frame),):
        raise SurflowError(f"The weights have shape {np.shape(weights)}, but the data has {len(frame)} rows.")
    series = pd.Series(np.asarray(weights), frame.index, name=getattr(weights, "name", None) or "weights")
    values = to_numbers(series)
    if not (values >= 0).all():
        raise SurflowError(f"{locate(series, ~(values >= 0))}. A weight must be zero or more.")
    return values


def _split(
    frame: pd.DataFrame, columns: list[Any], weights: np.ndarray, validation: Any
) -> tuple[np.ndarray, np.ndarray, int]:
    """The matrix and the weights with the held-out rows last, and the number of training rows."""
    matrix, rng = to_matrix(frame, columns), np.random.default_rng(int(torch.randint(2**62, ())))
    if isinstance(validation, str | int):
        held = hold_out_groups(frame[find_columns(frame, validation)[0]], rng)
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


def _on_device(array: np.ndarray, device: str | torch.device) -> torch.Tensor:
    try:
        return torch.from_numpy(array).to(device)
    except (RuntimeError, AssertionError) as error:  # PyTorch asserts that it was built for the device
        raise SurflowError(f"Cannot use the device {device!r}: {str(error).splitlines()[0]}") from None
