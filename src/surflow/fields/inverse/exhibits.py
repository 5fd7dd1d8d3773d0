"""What the report shows of a model with a forward operator: reconstructions beside the data."""

import math

import numpy as np
import pandas as pd
import torch
import xarray as xr
from torch.nn.functional import interpolate

from surflow.common.types import Field
from surflow.conditionals.spatial.coasts import extended
from surflow.core.randomness import numpy_generator
from surflow.fields.exhibits import (
    as_maps,
    describe_place,
    rank_normal_scores,
    take_rows,
    two_sample_tiles,
)
from surflow.fields.grid import Grid
from surflow.fields.model import FieldModel, Placement
from surflow.fields.verification import MEMBERS, climatological_ensemble, verify
from surflow.report import Exhibits, find_culprits
from surflow.report.exhibits import Verification

from .problem import NOT_IDENTIFIED, InverseProblem

SHOWN_VALUES = 2**16  # in all the fine fields that are reconstructed
MAX_TILE = 8  # the side of the tiles that the two-sample test compares


def collect_exhibits(
    model: FieldModel,
    problem: InverseProblem,
    coarse: bool,
    data: Field,
    scores: xr.DataArray,
    typical: np.ndarray,
    worst: np.ndarray,
) -> Exhibits:
    """Reconstruct some of the data from its observations, and set the results beside it.

    Args:
        model: the model that is reported on.
        problem: its fitted state.
        coarse: whether the data is the operator's output.
        data: the report's data, in training's order.
        scores: its `log_prob`.
        typical: the flat positions of some random scores.
        worst: those of the lowest.
    """
    geometry = problem.geometry
    name = problem.column.name
    exhibits = _explain_worst(model, data, scores, worst)
    (array,), placement = model._select(data)
    count = max(1, SHOWN_VALUES // math.prod(geometry.fine.shape))
    rows = _choose_rows(geometry.grid(coarse), array, scores, typical, count)

    if coarse:
        observed = problem.to_fields(rows).cpu().numpy()
    else:
        rows = rows.clip(problem.bounds.low, problem.bounds.high)
        observed = problem.observe_rows(rows, placement)
    map_shape = observed.shape[4 - len(geometry.map_dims) :]
    observed_rows = observed.reshape(len(rows), 1, observed.shape[1], *map_shape)
    members = problem.reconstruct_rows(observed_rows, placement, MEMBERS)
    members = members.reshape(len(rows), MEMBERS, *members.shape[1:])
    maps = {
        "the observation": observed[0, 0],
        "a reconstruction": members[0, 0, 0],
        "another": members[0, 1, 0],
    }

    if coarse:
        real = observed
        (samples,) = geometry.coarse.select(model.sample(len(rows)))
        drawn = problem.to_fields(samples.to_numpy()).cpu().numpy()
        exhibits.remarks = {"samples": NOT_IDENTIFIED}
    else:
        real = rows.reshape(members[:, 0].shape)
        maps = {"the data": real[0, 0]} | maps
        if verification := _verify(problem, array, placement, real, observed, members):
            exhibits.verifications.append(verification)
        members = problem.quantize(members)
        drawn = members[:, 0]
        exhibits.z = pd.DataFrame({name: rank_normal_scores(real, members)})
        exhibits.remarks = {
            "samples": "The samples are reconstructions from the data's own observations.",
            "calibration": "Here that place is the true value's rank among its reconstructions.",
        }

    exhibits.real = pd.DataFrame({name: real.ravel()})
    exhibits.samples = pd.DataFrame({name: drawn.ravel()})
    exhibits.maps = [one for title, values in maps.items() for one in as_maps(title, values, array)]
    # From different places, since a sample's near copy among the data would mislead a classifier.
    tile = np.minimum(np.minimum(real.shape[2:], drawn.shape[2:]), MAX_TILE).tolist()
    real_tiles = two_sample_tiles(real, *tile)[::2]
    drawn_tiles = two_sample_tiles(drawn, *tile)[1::2]
    exhibits.two_sample_sides = (real_tiles, drawn_tiles)
    # The validation ledger is comparable only if its rows were whole patches or profiles.
    exhibits.like_validation = not coarse and (bool(geometry.fine.patch) or not geometry.map_dims)
    return exhibits


def _verify(
    problem: InverseProblem,
    like: xr.DataArray,
    placement: Placement,
    real: np.ndarray,
    observed: np.ndarray,
    members: np.ndarray,
) -> Verification | None:
    """Judge (fields, members, levels, height, width) reconstructions, each level as a map."""
    truth = real.reshape(-1, *real.shape[2:])
    members = members.swapaxes(0, 1).reshape(MEMBERS, *truth.shape)
    judged = np.isfinite(truth + members[0])
    if not judged.any():
        return None
    task = "The data was reduced to what would be observed, and restored from that."
    peers = {}
    if not problem.operator.retrievals:
        coarse = torch.from_numpy(np.nan_to_num(extended(observed, 2)))
        bicubic = interpolate(coarse, truth.shape[1:], mode="bicubic").numpy()
        peers["interpolation"] = bicubic.reshape(1, *truth.shape).clip(
            problem.bounds.low, problem.bounds.high
        )
        task += " The interpolation is bicubic."
    normal = np.nanmean(real, (0, 2, 3), keepdims=True)
    if placement.on_training_grid and problem.by_place:
        normal = problem.climatology.mean.cpu().numpy()
    normal = np.broadcast_to(normal, real.shape).reshape(truth.shape)
    peers["climatology"] = climatological_ensemble(truth, normal)
    return verify(like, task, truth, members, judged, peers)


def _explain_worst(
    model: FieldModel, data: Field, scores: xr.DataArray, worst: np.ndarray
) -> Exhibits:
    """Exhibits that so far hold the lowest scores, each with its place and the term to blame."""
    values = np.asarray(model.terms(data)).reshape(scores.size, -1)
    terms = pd.DataFrame(values, columns=model._term_names)
    places = [describe_place(scores, position) for position in worst]
    lowest = scores.to_numpy().ravel()[worst]
    return Exhibits(find_culprits(places, lowest, terms.iloc[worst], terms.median()))


def _choose_rows(
    grid: Grid, array: xr.DataArray, scores: xr.DataArray, typical: np.ndarray, count: int
) -> np.ndarray:
    """At most so many whole fields, chosen at random among those that have a typical score."""
    field_size = math.prod(array.sizes[dim] for dim in grid.dims)
    patches_per_field = scores.size * field_size // array.size
    candidates = np.unique(typical // patches_per_field)
    chosen = np.sort(numpy_generator().permutation(candidates)[:count])
    return take_rows(grid.batches([array]), chosen)
