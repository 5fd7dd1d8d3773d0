"""Finding samples that could not be true, for a report.

Samples are judged by the limits and rules that the report's data shows, since a model from an older
file has few of its own.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from surflow.conditionals.column.coding import ColumnCoding
from surflow.conditionals.column.outcomes import Outcomes
from surflow.report.exhibits import Breach, Plausibility
from surflow.schema.columns import ColumnInfo, are_atoms
from surflow.schema.frames import to_matrix
from surflow.schema.inspection import Schema
from surflow.schema.limits import MIN_ROWS, find_range
from surflow.schema.numbers import describe_numbers
from surflow.schema.rules.check import breaks
from surflow.schema.rules.collect import with_rules

from .known import USUAL, central_range

SAMPLES = 20_000  # that are examined, unless they would hold more than so many values
VALUES = 1_000_000
DATA_ROWS = 50_000  # the most that are searched for limits and rules
RARE = 1e-4  # the chance that a sound model draws any value that counts as far, in one column
HEAVY = 0.5  # Hill's estimate of a tail's shape is trusted from here on
FAR = 4.0  # times the record's distance from the median: nothing nearer counts as far


def count_samples(columns: int) -> int:
    """How many samples to draw for a table of this width."""
    return min(SAMPLES, VALUES // columns)


def judge_samples(
    schema: Schema,
    modelled: Sequence[ColumnInfo],
    data: pd.DataFrame,
    samples: pd.DataFrame,
    codings: Iterable[ColumnCoding] = (),
) -> Plausibility:
    """List the ways in which samples leave what the data and the model's schema allow.

    Args:
        schema: all the training data's columns.
        modelled: those that the model draws.
        data: the report's rows.
        samples: rows from the model.
        codings: the model's, which tell what was usual in training.
    """
    coding_of = {coding.column.name: coding for coding in codings}
    data = data.iloc[:: 1 + len(data) // DATA_ROWS]
    breaches = []
    for column in modelled:
        if column.labels or column.period:
            continue
        real, drawn = (to_matrix(frame, [column])[:, 0] for frame in (data, samples))
        real = real[~np.isnan(real)]
        drawn = drawn[~np.isnan(drawn)]
        if len(real) >= MIN_ROWS and len(drawn):
            coding = coding_of.get(column.name)
            usual = central_range(coding, USUAL) if coding else (math.inf, -math.inf)
            breaches += _judge_column(column, real, drawn, usual)
    breaches += _judge_rules(schema, modelled, data, samples)
    return Plausibility(len(samples), breaches)


def _judge_rules(
    schema: Schema, modelled: Sequence[ColumnInfo], data: pd.DataFrame, samples: pd.DataFrame
) -> Iterator[Breach]:
    """The breaches of the model's own rules, and of those that are found in the data."""
    searched = [replace(column, rules=()) for column in schema.values() if column.modelled]
    found = Schema(with_rules(data, searched, declared=(), find=True)).rules
    drawn_names = {column.name for column in modelled}
    judged = set()
    for rule in [*schema.rules, *found]:
        if rule.text in judged or drawn_names.isdisjoint(rule.columns):
            continue
        judged.add(rule.text)
        in_samples = int(breaks(rule, samples, schema).sum())
        if in_samples:
            in_data = int(breaks(rule, data, schema).sum())
            what = f"the rule {rule.text} is broken"
            yield Breach(what, in_samples, len(samples), in_data, len(data), rule in schema.rules)


def _judge_column(
    column: ColumnInfo, real: np.ndarray, drawn: np.ndarray, usual: tuple[float, float]
) -> list[Breach]:
    """The breaches in one column, of which neither side has missing values.

    `usual` is the range of all but the extremes of the training data.
    """
    # The model's atoms are values of its training data, whether or not these rows have them.
    unjudged = drawn[~are_atoms(drawn, column.atoms)]
    breaches = []
    for limit in _find_limits(column, real, len(drawn), usual):
        outside = limit.excludes(unjudged)
        if outside.any():
            found = unjudged[outside]
            furthest = found[np.abs(found - np.median(real)).argmax()]
            what = f"{column.name} {limit.breach}, such as {furthest:z.6g}"
            in_data = int(limit.excludes(real[~are_atoms(real, column.atoms)]).sum())
            sure = not limit.doubtful[0] <= furthest <= limit.doubtful[1]
            breaches.append(Breach(what, len(found), len(drawn), in_data, len(real), sure))
        unjudged = unjudged[~outside]  # a value counts under the first limit that it breaks
    return breaches


class _Limit(NamedTuple):
    """What the data shows of a column's possible values.

    Attributes:
        breach: what is said of a value that it excludes.
        excludes: marks such values.
        doubtful: the interval in which the data may lack them only by chance.
    """

    breach: str
    excludes: Callable[[np.ndarray], np.ndarray]
    doubtful: tuple[float, float] = (math.inf, -math.inf)


def _find_limits(
    column: ColumnInfo, real: np.ndarray, draws: int, usual: tuple[float, float]
) -> Iterator[_Limit]:
    """The limits of these values, with the surest first."""
    values, counts = np.unique(real, return_counts=True)
    blank = ColumnInfo(column.name, column.kind, dtype=column.dtype)
    shown = describe_numbers(blank, values, counts, None) or blank

    known = find_range(shown, values, counts)
    if known:
        breach = f"is outside {known.low:g} to {known.high:g}"
        slack = max(shown.tolerance, column.tolerance)
        yield _Limit(breach, partial(_is_outside, known.low - slack, known.high + slack))

    ordinary = real[~are_atoms(real, shown.atoms)]
    if len(ordinary) >= MIN_ROWS:
        least = min(-_furthest_plausible(-ordinary, draws), values[0])
        most = max(_furthest_plausible(ordinary, draws), values[-1])
        breach = f"is far outside the data's {values[0]:z.6g} to {values[-1]:z.6g}"
        yield _Limit(breach, partial(_is_outside, least, most))

    if shown.listed:
        anywhere = (-math.inf, math.inf)
        yield _Limit("is off the data's list", lambda x: ~are_atoms(x, shown.atoms), anywhere)
        return
    for side, bound in enumerate(shown.bounds):
        if bound is None:
            continue
        # A mild month has no frost, but that is no limit if the training data had some.
        past = usual[1] - bound if side else bound - usual[0]
        if past > (column.step or 0):
            continue
        # A temperature may be positive by chance, but would not fall as far under zero as that.
        reach = max(abs(float(np.median(real)) - bound), float(np.ptp(values)) / 4)
        breach = f"is {'over' if side else 'under'} {bound:z.7g}"
        yield _Limit(breach, partial(_is_beyond, shown, side), (bound - reach, bound + reach))


def _is_outside(least: float, most: float, x: np.ndarray) -> np.ndarray:
    return (x < least) | (x > most)


def _is_beyond(column: ColumnInfo, side: int, x: np.ndarray) -> np.ndarray:
    """Which values lie past the column's lower (0) or upper (1) bound, and are no atoms."""
    outcomes = Outcomes(column)
    codes = outcomes.classify(torch.tensor(x)).numpy()
    return (codes == outcomes.beyond[side]) & (x != column.bounds[side])


def _furthest_plausible(real: np.ndarray, draws: int) -> float:
    """A value that so many draws from the data's own distribution would hardly ever pass.

    The k largest distances from the median are continued as a generalised Pareto tail, to the level
    that is passed with probability p: d (1 + H ((k / np)^ξ − 1) / ξ). Here d is the least of them
    and H is Hill's estimate. The shape ξ is H, or less for a light tail, which H overstates.
    """
    median = float(np.median(real))
    k = math.isqrt(len(real))
    distances = np.sort(real)[-k - 1 :] - median
    least_far = FAR * max(distances[-1], np.ptp(real) / 2)
    if not 0 < distances[0] < distances[-1]:  # too many are the same for a tail to show
        return median + FAR * least_far
    hill = float(np.log(distances[1:] / distances[0]).mean())
    shape = max(hill * min(1, hill / HEAVY), 1e-6)
    log_rarity = math.log(k * draws / (len(real) * RARE))
    growth = math.expm1(min(shape * log_rarity, 300)) / shape
    return median + max(least_far, float(distances[0]) * (1 + hill * growth))
