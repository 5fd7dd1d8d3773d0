"""The ledger of maps. A row is a cell, with a term for each variable."""

import math
from dataclasses import replace

import numpy as np

from surflow.conditionals.autoregressive.density import describe_term
from surflow.conditionals.column.outcomes import describe_unusual_values
from surflow.conditionals.spatial.density import MapDensity
from surflow.conditionals.spatial.maps import Maps
from surflow.core.ledger import Ledger, Term
from surflow.fields.model import OTHER_GRID
from surflow.spaces import Record

from .stack import Setting, core_cells
from .tiles import Window


def tile_ledger(
    density: MapDensity, setting: Setting, window: Window, x: np.ndarray
) -> Ledger | None:
    """The ledger of one tile, or None if it has no values."""
    maps = setting.maps(window, x, density.columns, density.climatology)
    wanted = core_cells(window)
    ledger = cells_ledger(density, maps, wanted)
    outside = ~np.isnan(x.reshape(maps.x.shape)) & ~maps.domain & wanted[:, None]
    if ledger and (count := int(outside.sum())):
        noun = "value" if count == 1 else "values"
        return ledger._noting(f"Not scored: {count:,} {noun} outside the domain.")
    return ledger


def cells_ledger(density: MapDensity, maps: Maps, wanted: np.ndarray) -> Ledger | None:
    """The ledger of those (maps, height, width) cells that are `wanted` and have a value."""
    by_variable = density.log_prob(maps, wanted)
    is_scored = ~np.isnan(by_variable)
    scores = np.nansum(by_variable, 1)[is_scored.any(1)]
    if not len(scores):
        return None

    columns = [replace(column, missing=0.0) for column in density.columns[: density.modelled]]
    terms = []
    notes = []
    for j, column in enumerate(columns):
        x = density.features[j].tensor(maps.x[:, j][is_scored[:, j]])
        value = float(np.nansum(by_variable[:, j])) / len(scores)
        alone = density.codings[j].marginal_log_prob(x).sum().item() / len(scores)
        terms.append(Term(str(column.name), value, "exact", describe_term(column), alone))
        notes += describe_unusual_values(column, x)

    space = Record(tuple(columns))
    is_discrete = space.measure == "mass"
    has_error = len(scores) > 1 and np.isfinite(scores).all()
    bits = -float(scores.sum() / is_scored.sum()) / math.log(2)
    return Ledger(
        rows=len(scores),
        mean_log_likelihood=float(scores.mean()),
        standard_error=float(scores.std(ddof=1)) / math.sqrt(len(scores))
        if has_error
        else math.nan,
        status="exact",
        measure=space.measure,
        terms=tuple(terms),
        baseline=sum(term.baseline or 0 for term in terms),
        bits_per_dimension=bits if is_discrete else None,
        lattice=space.lattice if is_discrete else None,
        notes=tuple(notes),
    )


def describe_model(density: MapDensity, setting: Setting) -> list[str]:
    """The notes that say what a row is, and what it was scored given."""
    sources = ["the cells before it"]
    if density.modelled > 1:
        sources.append("the earlier variables")
    if density.timed:
        sources.append("the map before")
    if density.climatology and setting.location:
        sources.append("its own climatology")
    sources += [str(column.name) for column in density.columns[density.modelled :]]
    notes = [
        f"A row is a cell of a map, scored given {', '.join(sources)}. "
        "Gaps are passed over. Neighbours are alike, so the standard error is too low."
    ]
    if density.climatology and not setting.location:
        notes.append(OTHER_GRID)
    return notes
