"""What the report shows of a model of maps: holes cut into the data and filled, and samples."""

import math
from collections.abc import Hashable

import numpy as np
import pandas as pd
import xarray as xr
from scipy.ndimage import maximum_filter

from surflow.conditionals.spatial.density import MapDensity
from surflow.conditionals.spatial.hiding import clouds
from surflow.core.randomness import numpy_generator
from surflow.fields.exhibits import as_maps, describe_place, two_sample_tiles
from surflow.fields.verification import MEMBERS, climatological_ensemble, interpolated, verify
from surflow.model.base import WORST_ROWS
from surflow.report import Exhibits
from surflow.report.exhibits import Culprit

from . import tasks
from .layout import Layout
from .stack import Stack

SHOWN_CELLS = 2**16
SHOWN_VARIABLES = 3
CLOUD = 6  # cells
APART = 9  # the side of a square in which only the strangest cell is listed
TILE = 6  # the side of the tiles that the two-sample test compares


def collect_exhibits(density: MapDensity, layout: Layout, arrays: list[xr.DataArray]) -> Exhibits:
    """Examine as much of the data as is quick.

    Args:
        arrays: the report's data, from `Layout.select`.
    """
    arrays = _some(arrays)
    stack = layout.stack(arrays)
    window = stack.whole
    x = np.asarray(stack.x)
    by_map = (-1, *x.shape[-3:])
    maps = stack.setting.maps(window, x, density.columns, density.climatology)
    truth = np.where(maps.domain, x.reshape(by_map), np.nan)[:, : density.modelled]

    def run(task: tasks.Task, values: np.ndarray) -> np.ndarray:
        results = task(density, stack.setting, window, values.reshape(x.shape))
        return results.reshape(len(truth), -1, *maps.shape)

    def filled(hidden: np.ndarray) -> np.ndarray:
        values = x.reshape(by_map).copy()
        values[:, : density.modelled] = np.where(hidden[:, None], np.nan, truth)
        return np.where(np.isnan(truth), np.nan, run(tasks.fill, values)[:, : density.modelled])

    hidden = clouds((len(truth), *maps.shape), CLOUD, numpy_generator(), share=0.25)
    members = np.stack([filled(hidden) for _ in range(MEMBERS)])
    samples = filled(np.ones_like(hidden))
    scores = run(tasks.log_prob, x)
    findings = np.split(run(tasks.examine, x), 4, 1)

    exhibits = Exhibits(_strangest(stack, arrays, truth, scores, findings))
    names = [str(array.name) for array in arrays[: density.modelled]]
    exhibits.real, exhibits.samples, exhibits.z = (
        pd.DataFrame(np.moveaxis(own, 1, -1).reshape(-1, len(names)), columns=names).dropna(
            how="all"
        )
        for own in (truth, samples, run(tasks.normal_scores, x))
    )
    height, width = (min(TILE, side) for side in maps.shape)
    real_tiles = two_sample_tiles(truth, height, width)
    exhibits.two_sample_sides = (real_tiles[::2], two_sample_tiles(samples, height, width)[1::2])

    fullest = np.isfinite(truth).sum((1, 2, 3)).argmax()
    for j, array in enumerate(arrays[: min(density.modelled, SHOWN_VARIABLES)]):
        holed = np.where(hidden, np.nan, truth[:, j])
        shown = {
            "the data": truth[:, j],
            "with holes cut": holed,
            "those filled": members[0, :, j],
            "a map drawn whole": samples[:, j],
        }
        for title, values in shown.items():
            exhibits.maps += as_maps(title, values[fullest], array)
        exhibits.maps += as_maps("anomalies", findings[0][fullest, j], array, "−log p")

        features = density.features[j]
        judged = hidden & np.isfinite(truth[:, j])
        if not features.has_numbers or features.circular or not judged.any():
            continue
        normal = np.full_like(holed, np.nanmean(truth[:, j]))
        if maps.normals:
            level = features.tensor(maps.normals.means[:, j] + maps.normals.seasons[:, j])
            normal = features.coding.axis.value(level.double()).cpu().numpy()
        peers = {
            "interpolation": normal[None] + interpolated(holed - normal, judged),
            "climatology": climatological_ensemble(truth[:, j], normal),
        }
        task = (
            "Holes like clouds were cut into a quarter of the data, and filled. The interpolation "
            f"is linear{', in the anomalies from the climatology' if maps.normals else ''}."
        )
        exhibits.verifications.append(
            verify(array, task, truth[:, j], members[:, :, j], judged, peers)
        )

    exhibits.units = {one.name: one.units for one in exhibits.verifications if one.units}
    if truth[:, 0].size >= SHOWN_CELLS // 2:
        exhibits.remarks["unlikely"] = f"Only {truth[:, 0].size:,} cells of the data were searched."
    return exhibits


def _some(arrays: list[xr.DataArray]) -> list[xr.DataArray]:
    """A block of about `SHOWN_CELLS`, around the place and the time that have the most values."""
    present = arrays[0].notnull()
    room = SHOWN_CELLS
    block: dict[Hashable, slice] = {}
    for dim in (*present.dims[-2:], *reversed(present.dims[:-2])):
        is_first = dim == present.dims[-2]
        length = min(present.sizes[dim], math.isqrt(room) if is_first else max(room, 1))
        counts = present.isel(block).sum([own for own in present.dims if own != dim]).to_numpy()
        start = int(np.convolve(counts, np.ones(length), "valid").argmax())
        block[dim] = slice(start, start + length)
        room //= length
    return [array.isel(block).compute() for array in arrays]


def _strangest(
    stack: Stack,
    arrays: list[xr.DataArray],
    truth: np.ndarray,
    scores: np.ndarray,
    findings: list[np.ndarray],
) -> list[Culprit]:
    """The cells with the least p-values, one from each neighbourhood."""
    surprise, _, low, high = findings
    surprise = np.nan_to_num(surprise, nan=-1)
    is_peak = (surprise >= 0) & (surprise == maximum_filter(surprise, (1, 1, APART, APART)))
    peaks = np.flatnonzero(is_peak)
    culprits = []
    for position in peaks[np.argsort(-surprise.ravel()[peaks])[:WORST_ROWS]]:
        index = np.unravel_index(position, truth.shape)
        own_map, j, row, column = index
        cell = np.ravel_multi_index((own_map, row, column), truth[:, 0].shape)
        culprit = Culprit(
            where=describe_place(stack.like, int(cell)),
            score=float(scores[index]),
            part=str(arrays[j].name),
            value=f"{truth[index]:.6g}",
            term=float(scores[index]),
            usual=float(np.nanmedian(scores[:, j])),
            expected=f"{low[index]:.6g} to {high[index]:.6g}",
            p_value=math.exp(-surprise[index]),
        )
        culprits.append(culprit)
    return culprits
