"""The quantile of one cell's numeric part, for the kernel that simulates a series.

`conditionals.column.conditional.Conditional` and its `Envelope` specify it. Here the marginal's
weight is 0, and the column's axis and marginal are read from a table.

Shapes:
    mixture: (3, views, components): weights, locations and scales, in the views' units.
    table: (4, points): rising coordinates on the axis, and at each the marginal's height, logit F
        and the column's value. All are straight between the points.
    envelope: (2, 3): for the lower and the upper side, the envelope's start, its ratio and its
        weight. A start at infinity means that there is none.
"""

import math

import numpy as np

from .simd import serial

COORDINATE, HEIGHT, LOGIT_CDF, VALUE = range(4)
REFINEMENTS = 3  # of false position, within one piece of the table


@serial
def sigmoid(x: float) -> float:
    return 1 / (1 + math.exp(-x))


@serial
def bracket(points: np.ndarray, x: float) -> tuple[int, float]:
    """The piece of the rising points that holds x, and how far through it x lies, from 0 to 1."""
    low = 0
    high = len(points) - 1
    while high - low > 1:
        middle = (low + high) // 2
        if points[middle] <= x:
            low = middle
        else:
            high = middle
    width = max(points[high] - points[low], 1e-300)
    return low, min(max((x - points[low]) / width, 0.0), 1.0)


@serial
def read(table: np.ndarray, row: int, piece: int, share: float) -> float:
    return table[row, piece] + share * (table[row, piece + 1] - table[row, piece])


@serial
def look_up(table: np.ndarray, source: int, x: float, target: int) -> float:
    piece, share = bracket(table[source], x)
    return read(table, target, piece, share)


@serial
def _mixed_cdf(mixture: np.ndarray, coordinate: float, height: float) -> float:
    total = 0.0
    for view in range(2):
        point = height if view else coordinate
        for k in range(mixture.shape[2]):
            standardised = (point - mixture[1, view, k]) / mixture[2, view, k]
            if standardised > 36:
                total += mixture[0, view, k]
            elif standardised > -36:
                total += mixture[0, view, k] * sigmoid(standardised)
    return total


@serial
def cdf(
    mixture: np.ndarray, table: np.ndarray, envelope: np.ndarray, piece: int, share: float
) -> float:
    """The mass below a point of the table, within the envelope."""
    coordinate = read(table, COORDINATE, piece, share)
    below = _mixed_cdf(mixture, coordinate, read(table, HEIGHT, piece, share))
    if envelope[0, 0] <= coordinate <= envelope[1, 0]:
        return below
    side = int(coordinate > envelope[1, 0])
    own = 1 - below if side else below
    limit = envelope[side, 1] * sigmoid((1 - 2 * side) * read(table, LOGIT_CDF, piece, share))
    limited = envelope[side, 2] * limit + (1 - envelope[side, 2]) * min(own, limit)
    return 1 - limited if side else limited


@serial
def invert(mixture: np.ndarray, table: np.ndarray, envelope: np.ndarray, level: float) -> float:
    """The column's value, unrounded, at which `cdf` reaches a level."""
    low = 0
    high = table.shape[1] - 1
    under = -1.0
    over = 2.0
    while high - low > 1:
        middle = (low + high) // 2
        reached = cdf(mixture, table, envelope, middle, 0.0)
        if reached <= level:
            low, under = middle, reached
        else:
            high, over = middle, reached
    if under < 0:
        under = cdf(mixture, table, envelope, low, 0.0)
    if over > 1:
        over = cdf(mixture, table, envelope, low, 1.0)

    left = 0.0
    right = 1.0
    share = 0.5
    for _ in range(REFINEMENTS + 1):
        fraction = min(max((level - under) / max(over - under, 1e-300), 0.0), 1.0)
        share = left + fraction * (right - left)
        reached = cdf(mixture, table, envelope, low, share)
        if abs(reached - level) <= 1e-5 * min(level, 1 - level):
            break
        if reached <= level:
            left, under = share, reached
        else:
            right, over = share, reached
    return read(table, VALUE, low, share)


@serial
def find_envelope(
    mixture: np.ndarray,
    table: np.ndarray,
    limits: np.ndarray,
    constants: np.ndarray,
    envelope: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Write the envelope around a mixture.

    Args:
        limits: (2, 3) for each side, the soonest and the latest start, counted outwards, and the
            coordinate of the marginal's decile.
        constants: the bulk's scales, its two weights, the height of a decile, and the two
            distances between which the envelope's weight falls.
        scratch: (2, at least all the components).
    """
    bulk_scales, least, most = constants[0], constants[1], constants[2]
    distance = 0.0
    for side in range(2):
        decile = limits[side, 2]
        below = _mixed_cdf(mixture, decile, look_up(table, COORDINATE, decile, HEIGHT))
        ratio = (1 - below if side else below) * (1 + math.exp(constants[3]))
        distance = max(distance, abs(math.log(max(ratio, 1e-300))))
    weight = min(max((constants[5] - distance) / (constants[5] - constants[4]), 0.0), 1.0)

    for side in range(2):
        outwards = 2 * side - 1
        count = 0
        for view in range(2):
            for k in range(mixture.shape[2]):
                end = mixture[1, view, k] + bulk_scales * outwards * mixture[2, view, k]
                if view:
                    end = look_up(table, HEIGHT, end, COORDINATE)
                _insert(scratch, count, min(outwards * end, limits[side, 1]), mixture[0, view, k])
                count += 1
        through = 0.0
        bulk = 0.0
        for k in range(count):
            before = min(max(through, least), most)
            through += scratch[1, k]
            bulk += (min(max(through, least), most) - before) * scratch[0, k]
        start = outwards * max(bulk / (most - least), limits[side, 0])

        piece, share = bracket(table[COORDINATE], start)
        below = _mixed_cdf(mixture, start, read(table, HEIGHT, piece, share))
        marginal = sigmoid(-outwards * read(table, LOGIT_CDF, piece, share))
        envelope[side, 0] = start
        envelope[side, 1] = max(1 - below if side else below, 0.0) / max(marginal, 1e-300)
        envelope[side, 2] = weight


@serial
def _insert(pairs: np.ndarray, count: int, key: float, weight: float) -> None:
    """Add a pair to the first `count` columns, which are sorted by their keys."""
    place = count
    while place and pairs[0, place - 1] > key:
        pairs[0, place] = pairs[0, place - 1]
        pairs[1, place] = pairs[1, place - 1]
        place -= 1
    pairs[0, place] = key
    pairs[1, place] = weight
