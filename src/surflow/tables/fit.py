"""Fitting a table, in six steps: read, describe, split, build, train and wrap."""

from collections.abc import Callable
from contextlib import nullcontext

import torch

from surflow.common.errors import SurflowError
from surflow.common.types import FilePath, Table
from surflow.conditionals.anomalies.detector import Detector
from surflow.conditionals.autoregressive.density import AutoregressiveTable
from surflow.conditionals.masked.table import MaskedTable
from surflow.core.randomness import numpy_generator
from surflow.flows.flow import Flow
from surflow.kernels.dispatch import job_of
from surflow.model.options import Options
from surflow.training import Rows

from .build import build_problem
from .cells import Cells
from .describe import describe_table
from .detection import fit_detector
from .methods.choice import recipe
from .methods.masked import has_time_for_masked, leaving_time, train_masked
from .methods.problem import Problem
from .methods.validation import validation_ledger
from .model import FrameModel
from .read import read_table
from .split import Split, split_table


def fit_table(data: Table | FilePath, options: Options) -> FrameModel:
    """Fit a model to a table in memory, or to Parquet data of any size."""
    is_exact = options.method in ("auto", "autoregressive")
    if options.dequantization != "auto" and is_exact:
        raise SurflowError(
            f"The method {options.method!r} puts no noise on a lattice, so it takes no "
            "dequantization."
        )
    train_flow = recipe(options.method)  # first, so that a wrong method fails before any reading
    rng = numpy_generator()

    source = read_table(data, options, rng)
    description = describe_table(source, options)
    split = split_table(description, rng)
    modelled = sum(column.modelled for column in description.schema)
    # Training the other flows by their references can lose more time than compiling takes.
    has_choice = is_exact or options.method == "rbig"
    with job_of(len(source.frame) * modelled) if has_choice else nullcontext():
        return _fit_split(split, train_flow, options, is_exact)


def _fit_split(
    split: Split, train_flow: Callable[[Problem], Flow], options: Options, is_exact: bool
) -> FrameModel:
    problem = build_problem(split, options)
    with_masked = options.any_cell and (is_exact or problem.only_labels)
    with_masked = with_masked and has_time_for_masked(problem)
    flow = train_flow(leaving_time(problem) if with_masked else problem)
    masked = None
    detector = None
    if with_masked and isinstance(flow.base, AutoregressiveTable):
        masked = train_masked(problem, flow.base)
        cells = Cells(flow.base, flow.base, masked)
        detector = fit_detector(cells, problem.training_rows(), problem.held_out())
    return wrap_flow(flow, split, problem.held_out(), masked, detector)


@torch.no_grad()
def wrap_flow(
    flow: Flow, split: Split, held_out: Rows, masked: MaskedTable | None, detector: Detector | None
) -> FrameModel:
    """Make the model that takes and returns the user's tables, and score the held-out rows."""
    source = split.description.source
    schema = split.description.schema
    model = FrameModel(schema, flow, source.container, source.dtypes, masked, detector).eval()
    ledger = validation_ledger(flow, held_out)
    ledger = model._annotate_ledger(ledger, held_out.x, held_out.context)
    model.validation_ledger = ledger._noting(*split.notes)
    return model
