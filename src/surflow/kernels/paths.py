"""Drawing a series step by step: each cell's inputs, its networks and its quantile in one loop.

In PyTorch every cell would cost some hundred calls. `conditionals.temporal.simulation` has that
reference implementation, `memory` describes the inputs, and `packing` makes the arguments. They
are arrays whose first axis is the modelled column, padded to one size.
"""

import math
from typing import NamedTuple

import numpy as np

from .compiled.quantiles import (
    COORDINATE,
    HEIGHT,
    VALUE,
    bracket,
    cdf,
    find_envelope,
    invert,
    look_up,
)
from .compiled.quantiles import sigmoid as logistic
from .compiled.simd import one_thread, serial
from .constants import MAX_LOG_SCALE, MIN_LOG_SCALE

OUTCOMES, NUMBERS = range(2)  # a column's two factors
STEP, ORIGIN, PERIOD, LEAST, MOST = range(5)  # along `Columns.lattices`
NUMBER = -1  # the outcome of an ordinary number
SWEEPS = 4  # of bound propagation


class Networks(NamedTuple):
    weights: np.ndarray  # (columns, factors, members, parameters), as in `kernels.networks`
    sizes: np.ndarray  # (columns, factors, 5): those of `kernels.networks`, and the outputs in use
    reads: np.ndarray  # (columns, inputs)
    read_counts: np.ndarray
    priors: np.ndarray  # (columns, outcomes) added to the logits
    predictors: np.ndarray  # (columns, predictors)
    slopes: np.ndarray  # (columns, views, predictors), which are 0 in the padding
    frames: np.ndarray  # (columns, views, 5): the intercept, two limits, the spread and the unit


class Columns(NamedTuple):
    tables: np.ndarray  # (columns, 4, points), as in `kernels.quantiles`
    points: np.ndarray  # how many each has, which is 0 without ordinary numbers
    limits: np.ndarray  # (columns, 2, 3) for `find_envelope`, or NaN without an envelope
    lattices: np.ndarray  # (columns, 5)
    jumps: np.ndarray  # (columns, jumps, 3): each label's or atom's code, coordinate and number
    jump_counts: np.ndarray
    feature_tables: np.ndarray  # (columns, 1 + features, points): values, and their features
    feature_points: np.ndarray
    outcome_features: np.ndarray  # (columns, outcomes, features)
    envelope_constants: np.ndarray
    circle: np.ndarray  # the windings, and the widest scale


class Layout(NamedTuple):
    order: np.ndarray
    spans: np.ndarray  # (all columns + 1,) where each column's features start in a state
    harmonics: int
    lags: np.ndarray
    rates: np.ndarray  # of the averages
    damping: np.ndarray  # the factor by which each is read
    usual_changes: np.ndarray
    usual_size: float


class Rules(NamedTuple):
    """Inequalities Σ coefficient × number ≤ constant. An equation is two of them."""

    starts: np.ndarray  # (inequalities + 1,) of their terms
    columns: np.ndarray  # (terms,)
    coefficients: np.ndarray  # (terms,)
    constants: np.ndarray  # (inequalities,)
    is_member: np.ndarray  # (all columns,)
    ranges: np.ndarray  # (2, all columns) the least and the greatest number of each


@one_thread
def draw_paths(
    networks: Networks,
    columns: Columns,
    layout: Layout,
    rules: Rules,
    seasons: np.ndarray,
    known_states: np.ndarray,
    known_numbers: np.ndarray,
    levels: np.ndarray,
    undamped: int,
    recent: np.ndarray,
    averages: np.ndarray,
    numbers: np.ndarray,
    outcomes: np.ndarray,
) -> None:
    """Draw the unknown modelled cells of some steps, in each of some paths.

    Args:
        seasons: (steps, season width).
        known_states: (steps, state width), right for the given columns and for known anomalies.
        known_numbers: (steps, all columns), with NaN where a cell is unknown.
        levels: (paths, steps, modelled columns) at which the quantiles are read.
        undamped: how many of the first steps read the averages as they are.
        recent: (paths, longest lag, state width) the states so far, the latest first. Updated.
        averages: (paths, timescales, state width). Updated.
        numbers, outcomes: (paths, steps, modelled columns), to be written for the drawn cells.
    """
    season_width = seasons.shape[1]
    width = known_states.shape[1]
    inputs = np.zeros(season_width + width * (1 + len(layout.lags) + len(layout.rates)), np.float32)
    state = inputs[season_width : season_width + width]
    row = np.empty(known_numbers.shape[1])
    bounds = np.empty((2, len(row)))
    most_outputs = networks.sizes[:, :, 3].max()
    layers = np.zeros((3, max(networks.sizes[:, :, 1].max(), most_outputs)), np.float32)
    most_components = networks.weights.shape[2] * most_outputs * int(2 * columns.circle[0] + 1)
    work = (layers, np.empty(networks.priors.shape[1]), np.empty(5 * most_components + 6))

    for path in range(len(levels)):
        for step in range(len(seasons)):
            _copy(seasons[step], inputs)
            _copy(known_states[step], state)
            for block in range(len(layout.lags)):
                _copy(
                    recent[path, layout.lags[block] - 1],
                    inputs[season_width + (1 + block) * width :],
                )
            for block in range(len(layout.rates)):
                start = len(inputs) - (len(layout.rates) - block) * width
                factor = np.float32(1) if step < undamped else layout.damping[block]
                for feature in range(width):
                    inputs[start + feature] = factor * averages[path, block, feature]
            _copy(known_numbers[step], row)

            for j in layout.order:
                if math.isnan(row[j]):
                    low, high = _interval(rules, row, j, bounds)
                    level = levels[path, step, j]
                    outcome, row[j] = _draw(
                        networks, columns, layout, j, inputs, level, low, high, work
                    )
                    outcomes[path, step, j] = outcome
                    numbers[path, step, j] = row[j]
                    _write_anomalies(columns, layout, j, outcome, row[j], inputs, state)
                _write_change(layout, j, recent[path, 0], state)

            for lag in range(recent.shape[1] - 1, 0, -1):
                _copy(recent[path, lag - 1], recent[path, lag])
            _copy(state, recent[path, 0])
            for block in range(len(layout.rates)):
                average = averages[path, block]
                for feature in range(width):
                    moved = average[feature] + layout.rates[block] * (
                        state[feature] - average[feature]
                    )
                    average[feature] = moved if abs(moved) > 1e-20 else 0


@serial
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for index in range(len(source)):
        target[index] = source[index]


# A cell's state


@serial
def _write_anomalies(
    columns: Columns,
    layout: Layout,
    j: int,
    outcome: int,
    number: float,
    inputs: np.ndarray,
    state: np.ndarray,
) -> None:
    table = columns.feature_tables[j]
    piece, share = bracket(table[0, : columns.feature_points[j]], number)
    for feature in range(layout.spans[j + 1] - layout.spans[j]):
        if outcome == NUMBER:
            own = table[1 + feature]
            value = own[piece] + share * (own[piece + 1] - own[piece])
        else:
            value = columns.outcome_features[j, outcome, feature]
        position = layout.spans[j] + feature
        state[position] = value - inputs[layout.harmonics + position]


@serial
def _write_change(layout: Layout, j: int, previous: np.ndarray, state: np.ndarray) -> None:
    count = len(layout.spans) - 1
    gap = layout.spans[-1] + j
    first = layout.spans[j]
    change = math.asinh((state[first] - previous[first]) / layout.usual_changes[j])
    is_change = previous[gap] == 0
    state[gap] = 0
    state[gap + count] = change * is_change
    state[gap + 2 * count] = (abs(change) - layout.usual_size) * is_change


# The rules


@serial
def _interval(rules: Rules, row: np.ndarray, j: int, bounds: np.ndarray) -> tuple[float, float]:
    """What the given and the earlier cells leave to column j, by bound propagation."""
    if not rules.is_member[j]:
        return -math.inf, math.inf
    for k in range(len(row)):
        for side in range(2):
            bounds[side, k] = rules.ranges[side, k] if math.isnan(row[k]) else row[k]
    bounds[0, j] = -math.inf
    bounds[1, j] = math.inf
    for _ in range(SWEEPS):
        has_moved = False
        for rule in range(len(rules.constants)):
            terms = range(rules.starts[rule], rules.starts[rule + 1])
            for term in terms:
                k = rules.columns[term]
                if not math.isnan(row[k]):
                    continue
                room = rules.constants[rule]
                for other in terms:
                    if other != term:
                        coefficient = rules.coefficients[other]
                        room -= coefficient * bounds[int(coefficient < 0), rules.columns[other]]
                side = int(rules.coefficients[term] > 0)
                bound = room / rules.coefficients[term]
                if (2 * side - 1) * (bounds[side, k] - bound) > 0:
                    bounds[side, k] = bound
                    has_moved = True
        if not has_moved:
            break
    return bounds[0, j], bounds[1, j]


# The networks


@serial
def _run(
    networks: Networks, j: int, factor: int, member: int, inputs: np.ndarray, layers: np.ndarray
) -> np.ndarray:
    """One network's outputs."""
    weights = networks.weights[j, factor, member]
    sizes = networks.sizes[j, factor]
    hidden = sizes[1]
    h = layers[0, :hidden]
    _copy(weights[:hidden], h)
    for place in range(networks.read_counts[j]):
        _add(weights[(1 + place) * hidden :], inputs[networks.reads[j, place]], h)
    for unit in range(hidden):
        h[unit] *= logistic(h[unit])

    start = (1 + sizes[0]) * hidden
    for layer in range(1, sizes[2] + 1):
        size = sizes[3] if layer == sizes[2] else hidden
        sums = layers[1, :size]
        _copy(weights[start : start + size], sums)
        for unit in range(hidden):
            _add(weights[start + (1 + unit) * size :], h[unit], sums)
        start += (1 + hidden) * size
        if layer < sizes[2]:
            for unit in range(hidden):
                h[unit] += sums[unit] * logistic(sums[unit])
    return layers[1, : sizes[4]]


@serial
def _add(row: np.ndarray, multiplier: float, sums: np.ndarray) -> None:
    for index in range(len(sums)):
        sums[index] += multiplier * row[index]


@serial
def _probabilities(
    networks: Networks, j: int, inputs: np.ndarray, layers: np.ndarray, probabilities: np.ndarray
) -> None:
    """Those of the outcomes, up to a factor. A missing value is among them, but is never drawn."""
    count = networks.sizes[j, OUTCOMES, 4]
    for outcome in range(len(probabilities)):
        probabilities[outcome] = 0.0 if count else 1.0
    for member in range(networks.weights.shape[2] if count else 0):
        logits = _run(networks, j, OUTCOMES, member, inputs, layers)
        _add(networks.priors[j], np.float32(1), logits)
        _normalise(logits)
        for outcome in range(count):
            probabilities[outcome] += logits[outcome]


@serial
def _normalise(logits: np.ndarray) -> None:
    """A softmax in place."""
    greatest = logits[0]
    for logit in logits:
        greatest = max(greatest, logit)
    total = 0.0
    for index in range(len(logits)):
        logits[index] = math.exp(max(logits[index] - greatest, -80))
        total += logits[index]
    for index in range(len(logits)):
        logits[index] /= total


@serial
def _centre(networks: Networks, layout: Layout, j: int, view: int, inputs: np.ndarray) -> float:
    """The normal plus the predicted anomaly of one of a column's places."""
    frame = networks.frames[j, view]
    anomaly = frame[0]
    for place in range(networks.predictors.shape[1]):
        anomaly += networks.slopes[j, view, place] * inputs[networks.predictors[j, place]]
    return min(max(anomaly, frame[1]), frame[2]) + inputs[layout.harmonics + layout.spans[j] + view]


@serial
def _mixture(
    networks: Networks,
    columns: Columns,
    layout: Layout,
    j: int,
    inputs: np.ndarray,
    layers: np.ndarray,
    room: np.ndarray,
) -> np.ndarray:
    """The members' average, as in `kernels.quantiles`. It is written at the start of `room`."""
    members = networks.weights.shape[2]
    components = networks.sizes[j, NUMBERS, 4] // 3
    is_angle = columns.lattices[j, PERIOD] > 0
    windings = int(columns.circle[0]) if is_angle else 0
    count = members * components // 2 * (2 * windings + 1)
    mixture = room[: 6 * count].reshape(3, 2, count)

    first = _centre(networks, layout, j, 0, inputs)
    second = _centre(networks, layout, j, 1, inputs)
    if is_angle:
        first = math.atan2(second, first) / (2 * math.pi)
        table = columns.tables[j, :, : columns.points[j]]
        second = look_up(table, COORDINATE, first % 1, HEIGHT) - (first < 0)
    for member in range(members):
        outputs = _run(networks, j, NUMBERS, member, inputs, layers)
        _normalise(outputs[:components])
        for component in range(components):
            view, k = divmod(component, components // 2)
            centre = second if view else first
            location = float(outputs[components + component])
            log_scale = float(outputs[2 * components + component])
            if is_angle:
                location = centre + location % 1
                scale = max(logistic(log_scale) * columns.circle[1], math.exp(MIN_LOG_SCALE))
            else:
                spread, unit = networks.frames[j, view, 3], networks.frames[j, view, 4]
                location = unit * (centre + spread * location)
                scale = unit * spread * math.exp(min(max(log_scale, MIN_LOG_SCALE), MAX_LOG_SCALE))
            for winding in range(2 * windings + 1):
                place = (member * (components // 2) + k) * (2 * windings + 1) + winding
                mixture[0, view, place] = outputs[component] / members
                mixture[1, view, place] = location + winding - windings
                mixture[2, view, place] = scale
    return mixture


# The quantile


@serial
def _draw(
    networks: Networks,
    columns: Columns,
    layout: Layout,
    j: int,
    inputs: np.ndarray,
    level: float,
    low: float,
    high: float,
    work: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> tuple[int, float]:
    """The outcome and the number at a level of column j's distribution, between low and high."""
    layers, probabilities, room = work
    _probabilities(networks, j, inputs, layers, probabilities)
    lattice = columns.lattices[j]
    step = lattice[STEP]
    jumps = columns.jumps[j, : columns.jump_counts[j]]
    slack = 1e-6 * step if step else 1e-12 * min(abs(low), abs(high), 1e300)
    total = 0.0
    for jump in jumps:
        probabilities[int(jump[0])] *= low - slack <= jump[2] <= high + slack
        total += probabilities[int(jump[0])]

    # The ordinary numbers that are allowed, and the edges of their cells.
    least = max(low, lattice[LEAST])
    most = min(high, lattice[MOST])
    if step:
        least = lattice[ORIGIN] + step * np.ceil((least - slack - lattice[ORIGIN]) / step)
        most = lattice[ORIGIN] + step * np.floor((most + slack - lattice[ORIGIN]) / step)
    has_numbers = columns.points[j] > 0 and least <= most + slack
    if most - least <= slack and (total or not has_numbers):
        has_numbers = has_numbers and high - low > slack  # an atom at that very point comes first
    if not has_numbers:
        target = level * total
        for jump in jumps:
            target -= probabilities[int(jump[0])]
            if target < 0:
                return int(jump[0]), jump[2]
        return NUMBER, math.nan  # a dead end, which the caller must notice
    if high - low <= slack:
        return NUMBER, least

    table = columns.tables[j, :, : columns.points[j]]
    mixture = _mixture(networks, columns, layout, j, inputs, layers, room)
    envelope = room[-6:].reshape(2, 3)
    envelope[0, 0] = -math.inf
    envelope[1, 0] = math.inf
    if not math.isnan(columns.limits[j, 0, 0]):
        scratch = room[mixture.size :][: 4 * mixture.shape[2]].reshape(2, 2 * mixture.shape[2])
        limits = columns.limits[j]
        find_envelope(mixture, table, limits, columns.envelope_constants, envelope, scratch)

    under = 0.0
    over = 1.0
    numeric = probabilities[0]
    if lattice[PERIOD]:
        under = cdf(mixture, table, envelope, 0, 0.0)
        over = cdf(mixture, table, envelope, table.shape[1] - 2, 1.0)
        numeric /= over - under
    if least > lattice[LEAST] + slack:
        under = cdf(mixture, table, envelope, *bracket(table[VALUE], least - step / 2))
    if most < lattice[MOST] - slack:
        over = cdf(mixture, table, envelope, *bracket(table[VALUE], most + step / 2))
    inside = max(over - under, 1e-300)

    target = level * (total + numeric * inside)
    for jump in jumps:
        if jump[1] <= table[COORDINATE, 0]:
            before = 0.0
        else:
            reached = cdf(mixture, table, envelope, *bracket(table[COORDINATE], jump[1]))
            before = numeric * min(max(reached - under, 0.0), inside)
        if target < before:
            break
        if target < before + probabilities[int(jump[0])]:
            return int(jump[0]), jump[2]
        target -= probabilities[int(jump[0])]
    number = invert(mixture, table, envelope, under + min(target / numeric, inside))
    if step:
        number = lattice[ORIGIN] + step * np.floor((number - lattice[ORIGIN]) / step + 0.5)
    return NUMBER, min(max(number, least), most)
