"""Examples for the networks: known cells, with others hidden as they will be in use."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch.nn.functional import interpolate

from .cells import CellModel, Question
from .density import ask_in_reading_order
from .evidence import Covariate, Evidence
from .faults import SHAPES
from .filling import in_turn
from .orders import ANYWHERE, KNOWN, NEVER, stride_of

CELLS_AT_ONCE = 2**18  # in the maps of one round
CELLS_AN_EXAMPLE = 16  # at most, since laying maps out takes time
CLOUD_SIZES = (1, 3, 5, 8, 12, 24)  # in cells
SHIFTS = 6
WITHOUT_THE_PAST = 0.12  # the share of the likelihood's examples that have no map before them

Round = tuple[Question, np.ndarray]  # and the positions of the examples in its canvas


def clouds(
    shape: tuple[int, ...], size: float, rng: np.random.Generator, share: float | None = None
) -> np.ndarray:
    """A (maps, height, width) mask that covers a `share` in blobs, or else a tenth to a half."""
    maps, height, width = shape
    coarse = rng.normal(size=(1, maps, math.ceil(height / size) + 1, math.ceil(width / size) + 1))
    smooth = interpolate(torch.from_numpy(coarse).float(), (height, width), mode="bicubic")
    if share:
        return smooth[0].numpy() > np.quantile(smooth.numpy(), 1 - share)
    return smooth[0].numpy() > rng.uniform(0, 1.1, (maps, 1, 1))


def under_clouds(evidence: Evidence, rng: np.random.Generator) -> Evidence:
    """The same maps with more holes, which are the same in all the modelled variables."""
    modelled = evidence.modelled
    x = evidence.maps.x.copy()
    sizes = rng.choice(CLOUD_SIZES, len(x))
    for size in np.unique(sizes):
        maps = np.flatnonzero(sizes == size)
        hidden = clouds((len(maps), *evidence.maps.shape), size, rng)
        x[maps, :modelled] = np.where(hidden[:, None], np.nan, x[maps, :modelled])
    return Evidence(replace(evidence.maps, x=x), evidence.features, modelled, evidence.covariances)


def reading_rounds(
    model: CellModel, evidence: Evidence, allowed: np.ndarray, rng: np.random.Generator, count: int
) -> Iterator[Round]:
    """About `count` of the `allowed` (maps, height, width) cells, given the earlier ones."""
    maps = rng.permutation(np.flatnonzero(allowed.any((1, 2))))
    maps = maps[: math.ceil(len(maps) * CELLS_AN_EXAMPLE * count / allowed.sum())]
    share = min(count / allowed[maps].sum(), 1)
    for chosen in np.array_split(maps, min(len(maps), math.ceil(allowed.size / CELLS_AT_ONCE))):
        question = ask_in_reading_order(model, evidence, chosen)
        cells = np.flatnonzero(allowed[chosen])
        cells = cells[rng.random(len(cells)) < share]
        yield question, cells
        if model.sources.before:
            canvas = question.canvas
            values = canvas.values.copy()
            values[..., [1, canvas.whitened]] = 0  # the first covariate and its flag
            some = cells[rng.random(len(cells)) < WITHOUT_THE_PAST]
            yield question._replace(canvas=canvas._replace(values=values)), some


def hidden_rounds(
    model: CellModel,
    evidence: Evidence,
    cloudy: Evidence,
    allowed: np.ndarray,
    rng: np.random.Generator,
    count: int,
) -> Iterator[Round]:
    """The same for cells in holes, in empty maps and in the shapes that `faults` leaves out.

    Args:
        cloudy: the evidence `under_clouds`.
    """
    j = model.variable
    kinds: list[int | str] = [
        *CLOUD_SIZES,
        *CLOUD_SIZES[1:-1],
        "shared",
        "shared",
        *["empty"] * 4,
        *SHAPES,
    ]
    candidates = np.flatnonzero(allowed.any((1, 2)))
    at_once = max(1, min(CELLS_AT_ONCE, CELLS_AN_EXAMPLE * count) // allowed[0].size)
    for kind in kinds:
        # A few small maps serve several times, each time with other holes.
        repeats = math.ceil(4 * count / len(kinds) / allowed.sum())
        maps = np.tile(rng.permutation(candidates), repeats)[:at_once]
        known = evidence.known(j)[maps]
        search = SHAPES.get(str(kind), ANYWHERE)
        if kind in SHAPES:
            hidden = known
            turns = np.where(known, KNOWN, NEVER)
        else:
            if kind == "shared":
                hidden = known & ~cloudy.known(j)[maps]
            else:
                hidden = known if isinstance(kind, str) else known & clouds(known.shape, kind, rng)
            turns = in_turn(known, hidden)

        covariates = _mixed_covariates(model, evidence, cloudy, maps, kind == "empty", rng)
        canvas = evidence.canvas(j, maps, covariates, turns)
        # The first cells of an empty map are few and decide much, so they come in many orders.
        orders = SHIFTS if kind == "empty" else 1
        for order in range(orders):
            if order:
                canvas = canvas._replace(turns=in_turn(known, hidden).astype(np.int32))
            cells = np.flatnonzero(hidden & allowed[maps])
            keys = rng.exponential(size=len(cells))
            if kind not in SHAPES:
                keys /= stride_of(canvas.turns.ravel()[cells]) ** (1.8 if orders > 1 else 1)
            wanted = min(math.ceil(count / len(kinds) / orders), len(cells))
            cells = np.sort(cells[keys.argpartition(wanted - 1)[:wanted]])
            yield Question(evidence, maps, canvas, search), cells


def _mixed_covariates(
    model: CellModel,
    evidence: Evidence,
    cloudy: Evidence,
    maps: np.ndarray,
    is_empty: bool,
    rng: np.random.Generator,
) -> list[Covariate]:
    """For each map, a covariate is as it was observed, or has more holes, or is absent.

    The earlier variables are always filled first, so they stay as they are.
    """
    sources = model.sources
    modelled = cloudy.modelled
    may_lack = [True] * (sources.before + sources.after)
    may_lack += [model.variable < other < modelled for other in sources.others]
    mixed = model.covariates(evidence, maps)
    holed = model.covariates(cloudy, maps)
    for position in np.flatnonzero(may_lack):
        draw = rng.random((len(maps), 1, 1))
        is_present = draw > (0.6 if is_empty else 0.12)
        pairs = zip(mixed[position], holed[position], strict=True)
        mixed[position] = Covariate(*(np.where(draw > 0.7, b, a) * is_present for a, b in pairs))
    return mixed
