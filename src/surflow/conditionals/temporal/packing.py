"""A `Likelihood` as the plain arrays that the kernel in `kernels.paths` reads."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from surflow.conditionals.autoregressive.factors import OutcomeFactors
from surflow.conditionals.column import envelope
from surflow.conditionals.column.axis import LatticeAxis
from surflow.conditionals.column.cdf import ConditionalCDF
from surflow.conditionals.column.coding import LATEST, SOONEST, WITH_TREND
from surflow.conditionals.column.conditional import Conditional
from surflow.conditionals.column.predictive import has_numbers
from surflow.conditionals.correction.features import UNITS, CellFeatures
from surflow.kernels import paths
from surflow.schema.rules.check import as_numbers

from .climate import Climate, as_array
from .likelihood import PAST, Head, Likelihood, follows_trend
from .memory import USUAL_SIZE

Packed = tuple[paths.Networks, paths.Columns, paths.Layout, paths.Rules]


@torch.no_grad()
def pack(likelihood: Likelihood) -> Packed:
    """The first arguments of `paths.draw_paths`."""
    climate = likelihood.climate
    memory = likelihood.memory
    layout = paths.Layout(
        order=np.array(likelihood.order),
        spans=np.r_[climate.firsts, climate.width],
        harmonics=climate.harmonic_count,
        lags=np.array(memory.lags),
        rates=1 / np.array(memory.timescales, np.float32),
        damping=as_array(likelihood.damping),
        usual_changes=as_array(climate.usual_changes),
        usual_size=USUAL_SIZE,
    )
    return _networks(likelihood.heads[PAST]), _columns(climate), layout, _rules(climate)


def _stacked(arrays: Sequence[np.ndarray | Tensor | list], dtype: type = float) -> np.ndarray:
    """Along a new first axis, padded with zeros to one shape, in which no size is under 2."""
    plain = [np.asarray(own.cpu() if isinstance(own, Tensor) else own) for own in arrays]
    shape = np.max([own.shape for own in plain], 0).clip(2)
    stacked: np.ndarray = np.zeros((len(plain), *shape), dtype)
    for target, own in zip(stacked, plain, strict=True):
        target[tuple(map(slice, own.shape))] = own
    return stacked


def _networks(head: Head) -> paths.Networks:
    columns = len(head.regressions)
    all_factors = head.networks.factors
    members = max((factors.members for factors in all_factors), default=1)
    parameters = max((factors.weights.shape[1] for factors in all_factors), default=1)
    weights = np.zeros((columns, 2, members, parameters), np.float32)
    sizes = np.zeros((columns, 2, 5), int)
    priors = np.zeros((columns, max(head.networks.counts)), np.float32)
    for factors in all_factors:
        by_column = as_array(factors.weights).reshape(len(factors.columns), members, -1)
        for place, j in enumerate(factors.columns):
            kind = paths.NUMBERS
            used = factors.width
            if isinstance(factors, OutcomeFactors):
                kind = paths.OUTCOMES
                used = head.networks.counts[j]
                priors[j, :used] = as_array(factors.prior[place, :used, 0])
            weights[j, kind, :, : by_column.shape[2]] = by_column[place]
            sizes[j, kind] = [*factors.sizes, used]

    frames = []
    for own in head.regressions:
        units = own.spreads.new_tensor(UNITS)[:, None]
        frames.append(torch.cat([own.intercepts, *own.limits, own.spreads, units], 1))
    return paths.Networks(
        weights,
        sizes,
        _stacked(head.networks.reads, int),
        np.array(list(map(len, head.networks.reads))),
        priors,
        _stacked(head.predictors, int),
        _stacked([own.slopes for own in head.regressions]),
        _stacked(frames),
    )


def _columns(climate: Climate) -> paths.Columns:
    modelled = climate.features[: climate.modelled]
    tables = [_table(own) if own.has_numbers else np.zeros((4, 0)) for own in modelled]
    jumps = list(map(_jumps, modelled))
    feature_tables = [np.vstack([own.table.values, own.table.of_numbers.T]) for own in modelled]
    shape = [envelope.BULK_SCALES, *envelope.BULK_WEIGHTS, envelope.DECILE]
    constants = climate.constants.column
    return paths.Columns(
        tables=_stacked(tables),
        points=np.array([table.shape[1] for table in tables]),
        limits=np.array([_limits(climate, j) for j in range(climate.modelled)]),
        lattices=np.array(list(map(_lattice, modelled))),
        jumps=_stacked(jumps),
        jump_counts=np.array(list(map(len, jumps))),
        feature_tables=_stacked(feature_tables),
        feature_points=np.array([table.shape[1] for table in feature_tables]),
        outcome_features=_stacked([own.table.of_outcomes for own in modelled]),
        envelope_constants=np.array([*shape, envelope.ALIKE, envelope.UNLIKE]),
        circle=np.array([constants.windings, constants.widest_on_a_circle]),
    )


def _table(features: CellFeatures) -> np.ndarray:
    """As in `kernels.quantiles`. Where an atom has taken a cell, the value jumps by a step."""
    coding = features.coding
    axis = coding.axis
    step = coding.column.step or 0
    origin = coding.column.origin or 0
    coordinates = features.coordinates()
    if coding.column.period:
        values = origin + coding.column.period * coordinates - step / 2
    elif isinstance(axis, LatticeAxis):
        taken = coordinates.new_tensor(axis.taken)
        edges = taken - torch.arange(len(taken)).to(taken) - 0.5
        positions = torch.cat([axis.position_at(coordinates), edges - 1e-7, edges + 1e-7]).unique()
        coordinates = axis.cell_at(positions + 0.5).lower.cummax(0).values
        values = origin + step * (positions + (positions[:, None] > edges).sum(1))
    else:
        values = axis.value(coordinates)
    heights = coding.marginal.height(coordinates)
    return torch.stack([coordinates, heights, coding.logit_cdf(heights), values]).cpu().numpy()


def _limits(climate: Climate, j: int) -> np.ndarray:
    coding = climate.codings[j]
    if not coding.has_envelope:
        return np.full((2, 3), np.nan)
    latest = WITH_TREND if follows_trend(climate, j) else LATEST
    heights = coding.height_at(coding.tail_starts.new_tensor([-1, 1]) * envelope.DECILE)
    deciles = coding.marginal.coordinate(heights)[:, None]
    return torch.cat([coding.tail_starts[:, [SOONEST, latest]], deciles], 1).cpu().numpy()


def _lattice(features: CellFeatures) -> list[float]:
    """The step, the origin, the period, and the least and the greatest ordinary number."""
    column = features.coding.column
    step = column.step or 0.0
    origin = column.origin or 0.0
    ends = [-math.inf, math.inf]
    if column.period:
        ends = [origin, origin + column.period - step]
    elif features.has_numbers:
        far = features.coding.log_frequencies.new_tensor(features.coding.axis.ends)
        found = features.coding.axis.value(far).tolist()
        ends = [
            end if bound is None else own
            for end, bound, own in zip(ends, column.bounds, found, strict=True)
        ]
    return [step, origin, column.period or 0.0, *ends]


def _jumps(features: CellFeatures) -> np.ndarray:
    """(jumps, 3): the code, coordinate and number of each label or atom, in rising order."""
    coding = features.coding
    frequencies = coding.log_frequencies[: features.outcomes].exp()[:, None]
    cdf = ConditionalCDF(Conditional(coding, frequencies))
    is_present = cdf.codes < features.outcomes
    codes = cdf.codes[is_present].cpu().numpy()
    numbers = rule_numbers(np.array(coding.outcomes.values)[codes], features)
    return np.column_stack([codes, cdf.places[is_present].cpu().numpy(), numbers])


def rule_numbers(values: np.ndarray, features: CellFeatures) -> np.ndarray:
    """The values as rules count them. A label that is no number counts as its position."""
    column = features.coding.column
    return as_numbers(values, column) if has_numbers(column) else values


def _rules(climate: Climate) -> paths.Rules:
    starts = [0]
    columns: list[int] = []
    coefficients: list[float] = []
    constants = []
    for rule, positions in climate.rules.rules:
        for sign in {"<=": [1], "<": [1], "=": [1, -1]}.get(rule.relation, []):
            columns += positions
            coefficients += [sign * coefficient for coefficient in rule.coefficients]
            starts.append(len(columns))
            steps = [climate.columns[j].step or 0 for j in positions]
            margin = max(1e-3 * max(steps), 1e-9) if rule.relation == "<" else 0
            constants.append(sign * rule.constant - margin)

    ranges = []
    for features in climate.features:
        numbers = _jumps(features)[:, 2].tolist()
        if features.has_numbers:
            numbers += _lattice(features)[paths.LEAST :]
        ranges.append([min(numbers), max(numbers)])
    return paths.Rules(
        np.array(starts),
        np.array(columns, int),
        np.array(coefficients, float),
        np.array(constants, float),
        np.isin(np.arange(len(climate.columns)), columns),
        np.array(ranges).T.copy(),
    )
