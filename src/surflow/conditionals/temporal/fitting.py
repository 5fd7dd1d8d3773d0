"""Choosing a series' memory, and training its likelihood."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from surflow.conditionals.column.coding import VIEWS
from surflow.conditionals.column.outcomes import NUMERIC
from surflow.conditionals.correction.features import ROUNDNESS
from surflow.conditionals.correction.networks import Examples
from surflow.training import Settings, optimize, within

from .augmentation import with_jitter, with_more_gaps
from .climate import Climate, Departures, correlations
from .likelihood import PAST, RESOLUTION, Likelihood
from .memory import LONGEST_GAP, Memory

TIMESCALES = (4, 16, 64, 256)
LEAST_TIMESCALES = 16  # that the record must hold of an average, to learn what that tells
MOST_LAGS = 6
LAG_GAIN = 0.002  # nats a cell, for which a lag is worth its cost
LASTING_DIGITS = 0.1  # the mean product of the roundness of values that lie some steps apart
SELECTIVE = 0.25  # deviations by which another column differs where a column is known
MOST_INPUTS = 2**25  # of all the steps that are trained on
SKETCH_STEPS = 20_000  # from which the memory is chosen


@dataclass(frozen=True)
class Record:
    """A timeline to be fitted.

    Attributes:
        departures: its steps.
        weights: (steps,) which are 0 where the data has no row.
        training, held_out: (steps,) masks of the rows on each side.
        leave_one_out: for each column, what `Climate.fit` gave.
    """

    departures: Departures
    weights: np.ndarray
    training: np.ndarray
    held_out: np.ndarray
    leave_one_out: Sequence[Tensor]


def relations(climate: Climate, departures: Departures) -> np.ndarray:
    """(columns, columns): how much each tells of another, in the same step or in the next."""
    anomalies = departures.anomalies[:, climate.firsts[:, None] + np.arange(VIEWS)]
    anomalies = anomalies.transpose(0, 2, 1).reshape(len(anomalies), -1)
    steps = np.flatnonzero(departures.timeline.ages > 0)
    steps = steps[:: 1 + len(steps) // SKETCH_STEPS]
    columns = len(climate.columns)
    found = np.zeros((columns, columns))
    # Changes tell which columns move together, where slow anomalies would make all look alike.
    for values in (anomalies[steps], anomalies[steps] - anomalies[steps - 1]):
        both = np.abs(correlations(values)).reshape(VIEWS, columns, VIEWS, columns)
        found += both.max((0, 2)) / 2
    np.fill_diagonal(found, 0)
    return found


def selective_columns(climate: Climate, departures: Departures) -> list[int]:
    """The columns that are recorded only under some conditions, as gusts are in a strong wind.

    A simulation has no gaps, so a column that read one of these would see those conditions always.
    """
    scores = climate.scores(departures)
    known = departures.known.astype(float)
    centred = np.nan_to_num(scores) - known * np.nansum(scores, 0) / known.sum(0).clip(1)
    deviations = np.sqrt((centred**2).sum(0) / known.sum(0).clip(1)).clip(1e-6)
    pairs = known.T @ known
    biases = np.abs(known.T @ centred) / pairs.clip(1) / deviations
    # A station that closed has one long gap, and a slow anomaly may differ in it by chance.
    spells = (np.diff(departures.known.astype(int), axis=0) > 0).sum(0)
    is_selective = (biases * (pairs > 30)).max(1) > SELECTIVE + 2 / np.sqrt(spells.clip(1))
    return np.flatnonzero(is_selective[: climate.modelled]).tolist()


def _has_lasting_digits(climate: Climate, departures: Departures) -> bool:
    """Whether some column keeps to its heaps, for a time or throughout."""
    features = climate.firsts[: climate.modelled] + ROUNDNESS
    roundness = departures.normals[:, features] + departures.anomalies[:, features]
    products = roundness[LONGEST_GAP:] * roundness[:-LONGEST_GAP]
    means = np.nansum(products, 0) / np.isfinite(products).sum(0).clip(1)
    return bool(means.max() > LASTING_DIGITS)


def choose_memory(
    climate: Climate, record: Record, rng: np.random.Generator
) -> tuple[list[int], list[int]]:
    """The lags and the timescales. Lags are added while they improve a linear autoregression."""
    departures = record.departures
    ages = departures.timeline.ages
    length = np.quantile(ages[record.training], 0.9)
    timescales = [
        timescale
        for timescale in TIMESCALES
        if timescale <= length / 2 and timescale * LEAST_TIMESCALES <= record.training.sum()
    ]
    candidates = set(range(2, 9))
    for period, _ in climate.cycles:
        if period == round(period) and period <= 2**11:
            candidates |= {round(period) - 1, round(period), round(period) + 1}
    lags = [1, *sorted(lag for lag in candidates if 1 < lag <= length / 3)]

    steps = _at_most(np.flatnonzero(record.training & (ages >= lags[-1])), 5000, rng)
    memory = Memory(climate, lags, timescales)
    inputs = memory.inputs(departures, steps).astype(float)
    grams = []
    counts = []
    for j in range(climate.modelled):
        blocks = [0, *memory.lag_blocks, *memory.average_blocks]
        own = inputs[departures.known[steps, j]][:, [memory.state(j, k)[1] for k in blocks]]
        grams.append(own.T @ own + 1e-6 * np.eye(len(blocks)))
        counts.append(max(len(own), 1))

    def log_error(blocks: list[int]) -> np.ndarray:
        """Each column's log residual deviation, from the inverse of its Gram matrix."""
        used = [0, *blocks, *memory.average_blocks]
        return -np.log(np.linalg.inv(np.array(grams)[:, used][:, :, used])[:, 0, 0]) / 2

    chosen = [1]
    by_chance = np.log(counts) / 2 / np.array(counts)  # Schwarz's criterion
    while len(chosen) < min(MOST_LAGS, len(lags)):
        offered = [block for block in memory.lag_blocks if block not in chosen]
        gains = [log_error(chosen) - log_error([*chosen, block]) - by_chance for block in offered]
        merits = np.clip(gains, 0, None).mean(1)
        if merits.max() < LAG_GAIN:
            break
        chosen.append(offered[merits.argmax()])
    # The second lag is always kept, since it may matter in ways that are not linear.
    return sorted({*lags[:2], *(lags[block - 1] for block in chosen)}), timescales


def fit_likelihood(
    climate: Climate, record: Record, deadline: float, rng: np.random.Generator
) -> Likelihood:
    """Choose the model's shape, fit its regressions and train its networks."""
    departures = record.departures
    selective = selective_columns(climate, departures)
    order = sorted(range(climate.modelled), key=selective.__contains__)
    related = []
    for j, strengths in enumerate(relations(climate, departures)[: climate.modelled]):
        strengths[climate.modelled :] += 1  # the user named the given columns for a reason
        ranked = np.argsort(-strengths, kind="stable").tolist()
        related.append([other for other in ranked if other != j and other not in selective])
    lags, timescales = choose_memory(climate, record, rng)
    is_long = record.training.sum() > 40_000
    likelihood = Likelihood(
        climate,
        climate.rules.reorder(order),
        related,
        lags,
        timescales,
        _has_lasting_digits(climate, departures),
        hidden=64 if is_long else 32,
        members=1 if climate.modelled > 16 else 2 if is_long or climate.modelled > 4 else 3,
        components=16 if is_long else 8,
    ).to(climate.trends.device)

    chosen = _choose_steps(likelihood.memory, record, rng)
    count = int(chosen.is_training.sum())
    batch_size = 256 if count > 8000 else 128
    weight_decay = min(max(2000 / count, 0.1), 2)
    for level in range(likelihood.fullest + 1):
        settings = Settings(batch_size, 1e-2, weight_decay, epoch=min(count, 20_000))
        if level < PAST:
            budget = min(400, 100 + count / 20)
            settings = replace(settings, steps=budget, deadline=within(deadline, 0.1), name=None)
        else:
            budget = min(4000, 15 * math.sqrt(count)) * (1 if deadline == math.inf else 5)
            limit = within(deadline, 1 / (likelihood.fullest + 1 - level))
            name = "the past's networks" if level == PAST else "the networks that read digits"
            settings = replace(settings, steps=budget, deadline=limit, name=name)
        if level == RESOLUTION:
            jittered, leave_one_out = with_jitter(climate, departures, record.leave_one_out, rng)
            record = replace(record, departures=jittered, leave_one_out=leave_one_out)
            chosen = _choose_steps(likelihood.memory, record, rng)
        _train_head(likelihood, level, record, chosen, settings)
    return likelihood.eval()


class ChosenSteps(NamedTuple):
    """The steps on which a head is trained or stopped: their positions, inputs and two masks."""

    steps: np.ndarray
    inputs: Tensor
    is_training: np.ndarray
    has_past: np.ndarray


def _choose_steps(memory: Memory, record: Record, rng: np.random.Generator) -> ChosenSteps:
    departures = record.departures
    gapped, is_hidden = with_more_gaps(memory.climate, departures, rng)
    most = max(MOST_INPUTS // memory.width, 4000)
    training = _at_most(np.flatnonzero(record.training & ~is_hidden), most, rng)
    held_out = _at_most(np.flatnonzero(record.held_out), min(most // 4, 10_000), rng)
    steps = np.r_[training, held_out]
    inputs = np.vstack([memory.inputs(gapped, training), memory.inputs(departures, held_out)])
    has_past = np.r_[memory.has_past(gapped)[training], memory.has_past(departures)[held_out]]
    is_training = np.arange(len(steps)) < len(training)
    return ChosenSteps(steps, memory.climate.features[0].tensor(inputs), is_training, has_past)


def _unless_empty(mask: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
    return mask if mask.any() else otherwise


def _train_head(
    likelihood: Likelihood, level: int, record: Record, chosen: ChosenSteps, settings: Settings
) -> None:
    """Fit one head's regressions, and train its networks."""
    steps, inputs, is_training, has_past = chosen
    counts = has_past | (level < PAST)
    sides = [_unless_empty(side & counts, side) for side in (is_training, ~is_training)]
    climate = likelihood.climate
    head = likelihood.heads[level]
    tensor = climate.features[0].tensor
    weights = tensor(record.weights[steps])
    training, held_out = map(tensor, sides)
    examples = []
    for j, features in enumerate(climate.features[: climate.modelled]):
        x = tensor(record.departures.timeline.x[steps, j])
        numeric = features.coding.outcomes.classify(x) == NUMERIC
        if features.has_numbers and (numeric & training).any():
            anomalies = record.departures.anomalies[steps, climate.spans[j]][:, :VIEWS]
            targets = tensor(np.nan_to_num(anomalies).T).double()
            predictors = inputs[:, head.predictors[j]].T.double()
            is_lattice = features.coding.column.step and not features.circular
            cells = features.coding.axis.scale if is_lattice else None
            rows = (numeric & training, numeric & held_out)
            head.regressions[j].fit(targets, predictors, weights, *rows, cells)
        leave_one_out = record.leave_one_out[j][steps]
        examples.append(Examples.of(features, x, leave_one_out, head.start(j, inputs)))

    by_side = []
    for side in (training, held_out):
        own = [Examples(*(field[side] for field in each)) for each in examples]
        by_side.append(head.networks.rows(inputs[side], own, weights[side]))
    tasks = head.networks.tasks(*by_side)
    if tasks:
        with torch.enable_grad():
            optimize(tasks, settings)


def _at_most(steps: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    return steps if len(steps) <= count else np.sort(rng.choice(steps, count, replace=False))
