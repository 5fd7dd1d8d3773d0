"""`fit`: from a user's table and options to a trained model."""

import numbers
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import torch

from .accounting import draw_up
from .columns import Name
from .core import seeded
from .errors import SurflowError
from .holdout import default_share, hold_out_groups, hold_out_rows
from .models import ArrayModel, FrameModel, Model
from .recipes import METHODS, recipe
from .recipes.arrays import IMAGE_METHODS, SEQUENCE_METHODS, architecture, trained
from .recipes.problem import Problem
from .schema.arrays import ArrayInfo, describe_images, describe_tokens, dimensions
from .schema.frames import as_frame, container_of, find_columns, locate, to_matrix, to_numbers
from .schema.inspection import Declarations, describe_columns
from .schema.spikes import warn_of_spikes
from .spaces import Record
from .table.outcomes import require_possible
from .training import deadline_after, progress_bar

MIN_ROWS, SPIKE_ROWS = 10, 100_000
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
    time_limit: float | None = None,
    seed: int | None = 0,
    device: str | torch.device = "cpu",
    progress: bool | None = None,
) -> Model:
    """Fit a probability model to a table, to images of shape (N, H, W) or (N, C, H, W), or to sequences.

    Args:
        columns: kinds by name, such as "rounded:0.1" or a `Column`. The others are inferred, as by `inspect`.
        ignore: columns to leave out.
        given: columns to condition on. They are not scored. For images and sequences, a label for each.
        weights: a weight for each row, or the name of the column that holds them.
        validation: the rows on which training is stopped: a share, other rows, or the name of a column whose
            groups or time blocks stay together. That column is left out unless it is declared or given.
        method: "auto" or "autoregressive", the exact table model; or the flows "rbig", "gaussianization" and
            "spline", which are exact on continuous data and give a bound on discrete data. For images, "flow++"
            (which "auto" chooses), "realnvp" or "gaussianization". For sequences of tokens, "causal", which is
            exact, "argmax" or "diffusion".
        dequantization: the noise with which a flow meets a lattice: "uniform", "variational" (learned), or "auto".
        time_limit: seconds for the whole call. Without it, the same seed gives the same model.
        progress: whether to draw a bar on standard error. By default, only on a terminal.
    """
    deadline = deadline_after(time_limit)
    if method not in METHODS:
        raise SurflowError(f"There is no method {method!r}. Choose from {', '.join(METHODS)}.")
    if dequantization not in SCHEMES:
        raise SurflowError(f"dequantization is one of {', '.join(SCHEMES)}, not {dequantization!r}.")
    images = method in ("realnvp", "flow++") or dimensions(data) > 2
    if dequantization != "auto" and not images and method in ("auto", "autoregressive", *SEQUENCE_METHODS):
        raise SurflowError(f"The method {method!r} puts no noise on a lattice, so it takes no dequantization.")
    if images or method in SEQUENCE_METHODS:
        if images and method not in IMAGE_METHODS:
            raise SurflowError(
                f"The method {method!r} does not take images. Choose from {', '.join(IMAGE_METHODS)}."
            )
        if not _absent(ignore) or (columns and not images):
            raise SurflowError("Images and sequences have no columns to ignore, and only channels can be declared.")
        given = None if _absent(given) else given
        info = describe_images(data, given, columns or {}) if images else describe_tokens(data, given)
        with seeded(seed):
            flow = architecture(method, info.space, info.context, dequantization)
            rows = _tensors(info, data, given, device)
            model: Model = ArrayModel(info, flow.to(device))
            weights = _on_device(_weights(weights, pd.DataFrame(index=range(len(rows[0])))), device)
            _require_rows(int((weights > 0).sum()))
            if not (validation is None or isinstance(validation, numbers.Real)):
                others, labels = validation if isinstance(validation, tuple) else (validation, None)
                validation = _tensors(info, others, labels, device)
            model.validation_ledger = trained(flow, *rows, weights, validation, deadline, progress)
        return model.eval()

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
    _require_rows(len(frame))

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
            warn_of_spikes(f"Column {column.name!r}", column, *counted, uniform_noise=dequantization == "uniform")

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
        problem = Problem(
            Record(tuple(modelled)), given_space, x, context, weights, training, deadline, report, dequantization
        )
        model = FrameModel(tuple(schema), recipe(method)(problem), container_of(data)).eval()
        with torch.no_grad():
            held_out = problem.held_out()[:2]
            model.validation_ledger = model._with_columns(draw_up(model._flow, *held_out, 1), *held_out)
    return model


def _absent(option: Any) -> bool:
    return option is None or (isinstance(option, list | tuple) and not option)


def _require_rows(rows: int) -> None:
    if rows < MIN_ROWS:
        raise SurflowError(f"The data has too few rows: {rows}, and a fit needs at least {MIN_ROWS}.")


def _tensors(info: ArrayInfo, data: Any, given: Any, device: str | torch.device) -> tuple[Any, Any]:
    x = info.read(data)
    labels = info.read_labels(given, len(x))
    return _on_device(x, device), None if labels is None else _on_device(labels, device)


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
