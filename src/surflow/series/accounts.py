"""A series' ledger: each column's score, and what the season, the row and the past add to it."""

import math

import numpy as np
import pandas as pd

from surflow.conditionals.autoregressive.density import describe_term
from surflow.conditionals.column.outcomes import describe_unusual_values
from surflow.conditionals.temporal.likelihood import ROW, SEASON, Likelihood
from surflow.core.ledger import Ledger, Term
from surflow.schema.inspection import Schema
from surflow.spaces import Record as Space
from surflow.tables.copies import copy_terms, notes_on_copies
from surflow.tables.rules import name_rules, notes_on_rules

from .records import Record

BATCHES = 30  # of consecutive rows, whose means give a standard error that allows for their memory


def row_terms(
    likelihood: Likelihood, schema: Schema, record: Record, rows: np.ndarray, levels: list[int]
) -> np.ndarray:
    """(levels, rows, modelled columns) for the rows at these positions in the user's table."""
    climate = likelihood.climate
    steps = record.steps[rows]
    order = steps.argsort()
    terms = likelihood.terms(record.timeline, steps[order], levels)[:, order.argsort()]
    modelled = climate.columns[: climate.modelled]
    added = copy_terms(schema, record.frame.iloc[rows], modelled, climate.constants.column.reserve)
    return terms if added is None else terms + added


def series_ledger(
    likelihood: Likelihood, schema: Schema, record: Record, rows: np.ndarray
) -> tuple[Ledger, np.ndarray]:
    """The ledger and the scores of the rows at these positions, each given all before it."""
    climate = likelihood.climate
    modelled = climate.columns[: climate.modelled]
    in_time = record.steps[rows].argsort()
    rows = rows[in_time]
    by_level = row_terms(likelihood, schema, record, rows, [SEASON, ROW, likelihood.fullest])
    x = climate.features[0].tensor(record.timeline.x[record.steps[rows]].T)

    terms = []
    notes = _describe_model(likelihood, schema)
    for j, column in enumerate(modelled):
        alone = climate.codings[j].marginal_log_prob(x[j]).mean().item()
        means = [alone, *by_level[:, :, j].mean(1).tolist()]
        gains = np.diff(means).tolist() if math.isfinite(means[-1]) else [None] * 3
        terms.append(
            Term(str(column.name), means[-1], "exact", describe_term(column), alone, *gains)
        )
        notes += describe_unusual_values(column, x[j])
    frame = record.frame.iloc[rows]
    notes += notes_on_rules(schema, frame) + notes_on_copies(schema, frame)

    space = Space(tuple(modelled))
    scores = by_level[-1].sum(1)
    is_discrete = space.measure == "mass"
    ledger = Ledger(
        rows=len(rows),
        mean_log_likelihood=float(scores.mean()),
        standard_error=_standard_error(scores),
        status="exact",
        measure=space.measure,
        terms=tuple(terms),
        baseline=sum(term.baseline or 0 for term in terms),
        bits_per_dimension=-scores.mean() / math.log(2) / space.size if is_discrete else None,
        lattice=space.lattice if is_discrete else None,
        notes=tuple(notes),
    )
    return ledger, scores[in_time.argsort()]


def _standard_error(scores: np.ndarray) -> float:
    if len(scores) < 2 or not np.isfinite(scores).all():
        return math.nan
    means = [batch.mean() for batch in np.array_split(scores, min(BATCHES, len(scores)))]
    return float(pd.Series(means).sem())


def _describe_model(likelihood: Likelihood, schema: Schema) -> list[str]:
    climate = likelihood.climate
    given = ", ".join(str(column.name) for column in climate.columns[climate.modelled :])
    first = ["the time of day and year" if climate.cycles else ""]
    first += ["the station" if climate.series > 1 else "", given]
    notes = [
        f"The model adds to the baseline by knowing {', '.join(filter(None, first)) or 'nothing'} "
        '("season"), earlier columns of the same row ("row"), and the rows before ("past").'
    ]
    if given:
        notes.append(f"Given, and not scored: {given}.")
    return notes + name_rules(schema, is_flow=False)
