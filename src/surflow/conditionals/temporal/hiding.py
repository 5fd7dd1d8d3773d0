"""Training the model for gaps, by hiding known cells in patterns like those of real gaps."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from surflow.conditionals.column.coding import ON_MARGINAL
from surflow.conditionals.correction.features import CellFeatures
from surflow.conditionals.correction.networks import Examples
from surflow.core.randomness import numpy_generator
from surflow.training import Rows, Settings, now, optimize, within

from .climate import Climate, correlations
from .fitting import Record
from .gaps import MARGIN, Gaps, read_evidence
from .region import Region
from .smoother import ROUNDS
from .surroundings import Evidence
from .timeline import near, steps_since

# The shares of the cells that are hidden: one by one; for each doubling of a run's length, in one
# column and in all at once; and at most, as the record's own gaps at another time.
SINGLY = 0.03
IN_ONE_COLUMN = 0.016
IN_ALL_COLUMNS = 0.003
LIKE_THE_GAPS = 0.12
LONGEST_RUN = 512
ALONE = 0.15  # the share of the time in which the other series are hidden

CELLS_AT_ONCE = 2**18  # of the stretch in which one epoch's cells are hidden
EPOCH_ROWS = (1024, 2**15)
EPOCH_INPUTS = 2**24
HELD_OUT_ROUNDS = 8
MANY_CELLS = 100_000  # of one group, from which the networks are larger and train for longer
ENSEMBLE_GROUPS = 16  # the most that each get several networks,
ENSEMBLE_SECONDS = 30  # and the least time in which they do

ALIKE_CORRELATION = 0.4
COMMON_ATOM = 0.05
ALIKE_SCALE = 1.8  # the greatest ratio of two alike columns' deviations


def fit_gaps(climate: Climate, region: Region | None, record: Record, deadline: float) -> Gaps:
    """Fit the autoregressions, and train the networks that correct them."""
    rng = numpy_generator()
    evidence = read_evidence(climate, region, record.departures.timeline)
    strengths = np.abs(correlations(evidence.z[:: 1 + len(evidence) // 20_000, ON_MARGINAL]))
    related = []
    for j, own in enumerate(strengths[: climate.modelled]):
        related.append([other for other in np.argsort(-own, kind="stable").tolist() if other != j])
    groups = _alike_columns(climate, strengths)
    coordinates = len(strengths)
    order = int(
        np.clip(record.training.sum() // (100 * coordinates), 1, 2 if coordinates > 12 else 4)
    )
    is_large = _training_cells(record, groups) > MANY_CELLS
    affords_ensemble = len(groups) <= ENSEMBLE_GROUPS and deadline - now() > ENSEMBLE_SECONDS
    gaps = Gaps(
        climate,
        region,
        related,
        groups,
        order,
        hidden=128 if is_large else 64,
        depth=3 if is_large else 2,
        members=3 if affords_ensemble else 1,
    ).to(climate.trends.device)

    steps = _stretch(evidence, rng)
    some = evidence.take(steps)
    limit = within(deadline, 0.3)
    for view, gaussian in enumerate(gaps.gaussians):
        rounds = ROUNDS if limit == math.inf or limit - now() > 2 else 2
        ages = some.departures.timeline.ages
        gaussian.fit(some.z[:, view], some.known, ages, record.training[steps], rng, rounds)

    if gaps.networks.factors:
        _train(gaps, evidence, record, deadline)
    return gaps.eval()


def _training_cells(record: Record, groups: list[list[int]]) -> int:
    """Those of the largest group."""
    return int(record.training.sum()) * max(map(len, groups))


def _alike_columns(climate: Climate, strengths: np.ndarray) -> list[list[int]]:
    """Group the columns that seem to be one quantity at different places."""

    def are_alike(j: int, k: int) -> bool:
        pair = [climate.features[j], climate.features[k]]
        if any(own.circular or not own.has_numbers for own in pair):
            return False
        (kind, scale), (other_kind, other_scale) = map(_kind_and_scale, pair)
        is_as_wide = abs(math.log(scale / other_scale)) < math.log(ALIKE_SCALE)
        return kind == other_kind and is_as_wide and strengths[j, k] > ALIKE_CORRELATION

    groups: list[list[int]] = []
    for j in range(climate.modelled):
        for group in groups:
            if 2 * sum(are_alike(j, k) for k in group) > len(group):
                group.append(j)
                break
        else:
            groups.append([j])
    # Two or three alike columns are as likely to be different quantities in the same units.
    large = [group for group in groups if len(group) > 3]
    for group in large:  # the first sets the number of outcomes
        group.sort(key=lambda j: -climate.features[j].outcomes)
    return large + [[j] for group in groups if len(group) <= 3 for j in group]


def _kind_and_scale(features: CellFeatures) -> tuple[list[float], float]:
    """Whether a numeric column has a lattice, with its common atoms; and its deviation."""
    coding = features.coding
    column = coding.column
    shares = coding.log_frequencies[1 : features.outcomes].exp().tolist()
    atoms = [atom for atom, share in zip(column.atoms, shares, strict=True) if share > COMMON_ATOM]
    return [bool(column.step), *atoms], coding.axis.scale.item() * (column.step or 1)


def _stretch(evidence: Evidence, rng: np.random.Generator) -> np.ndarray:
    """The positions of all the steps or, if they are too many, of a few random runs of them."""
    most = max(CELLS_AT_ONCE // evidence.known.shape[1], 8 * LONGEST_RUN)
    if len(evidence) <= 1.5 * most:
        return np.arange(len(evidence))
    length = max(most // 8, 4 * LONGEST_RUN)
    starts = rng.choice(np.flatnonzero(evidence.departures.known.any(1)), most // length)
    return np.unique((starts[:, None] + np.arange(length) - length // 2) % len(evidence))


def hide_cells(known: np.ndarray, columns: int, rng: np.random.Generator) -> np.ndarray:
    """Draw a (steps, coordinates) mask. Only the first `columns` belong to the series itself."""
    steps = len(known)

    def runs(share: float, length: int, width: int) -> np.ndarray:
        begins = rng.random((steps + length, width), np.float32) < share / length
        return (steps_since(begins) < length)[length:]

    hidden = np.zeros_like(known)
    own = hidden[:, :columns]
    own |= rng.random(own.shape, np.float32) < SINGLY
    longest = min(LONGEST_RUN, steps / 16)
    for octave in range(max(math.ceil(math.log2(longest)), 1)):
        length = round(2 ** (octave + rng.random()))
        for share, width in [(IN_ONE_COLUMN, columns), (IN_ALL_COLUMNS, 1)]:
            count = rng.poisson(share * steps * width / length)
            cells = rng.integers(-length, steps, (count, 1)) + np.arange(length)
            chosen = rng.integers(columns, size=(count, 1)) if width > 1 else slice(None)
            own[cells % steps, chosen] = True

    real = ~np.roll(known[:, :columns], rng.integers(steps), 0)
    share = LIKE_THE_GAPS / max(real.mean(), 1e-9)
    own |= real if share >= 1 else real & runs(-math.log(1 - share), math.ceil(longest), 1)
    hidden[:, columns:] = runs(ALONE, math.ceil(longest), 1)
    return hidden


class Hidden(NamedTuple):
    """Some hidden cells of one group's columns: their inputs, weights and `Examples`."""

    inputs: Tensor
    weights: Tensor
    codes: Tensor
    cells: Tensor
    log_stretch: Tensor

    @classmethod
    def joined(cls, parts: Sequence["Hidden"]) -> "Hidden":
        return cls(*map(torch.cat, zip(*parts, strict=True)))

    def resampled(self, count: int, rng: np.random.Generator) -> "Hidden":
        """So many, by systematic resampling, which takes each about as often as its weight says."""
        if not len(self.weights):
            blank = Hidden(*(field.new_ones(count, *field.shape[1:]) for field in self))
            return blank._replace(codes=-blank.codes)  # this code applies to no network
        totals = self.weights.cumsum(0).cpu().numpy()
        levels = (rng.permutation(count) + rng.random()) / count * totals[-1]
        chosen = np.searchsorted(totals, levels).clip(max=len(totals) - 1)
        return Hidden(*(field[chosen] for field in self))


def _hide(
    gaps: Gaps, evidence: Evidence, record: Record, steps: np.ndarray, side: np.ndarray
) -> list[Hidden]:
    """Hide cells among these steps. Each group gets its own that the mask `side` marks."""
    evidence = evidence.take(steps)
    hidden = hide_cells(evidence.known, len(gaps.climate.columns), numpy_generator())
    around = gaps.surroundings(evidence.without(hidden))
    is_example = hidden & evidence.known & side[steps, None]

    def of_column(j: int) -> Hidden:
        own = np.flatnonzero(is_example[:, j])
        features = gaps.climate.features[j]
        inputs, start = gaps.unpack(j, gaps.describe(around, j, own))
        x = features.tensor(evidence.departures.timeline.x[own, j])
        leave_one_out = record.leave_one_out[j][steps[own]]
        weights = features.tensor(record.weights[steps[own]])
        return Hidden(inputs, weights, *Examples.of(features, x, leave_one_out, start))

    return [Hidden.joined(list(map(of_column, group))) for group in gaps.groups]


def _as_rows(gaps: Gaps, groups: list[Hidden], count: int) -> list[Rows]:
    """So many rows, each with an example of each group."""
    rng = numpy_generator()
    chosen = [own.resampled(count, rng) for own in groups]
    inputs = torch.cat([own.inputs for own in chosen], 1)
    examples = [Examples(own.codes, own.cells, own.log_stretch) for own in chosen]
    return gaps.networks.rows(inputs, examples, inputs.new_ones(count))


def _count(groups: list[Hidden]) -> int:
    """The examples of the group that has the most."""
    return max(len(own.weights) for own in groups)


def _train(gaps: Gaps, evidence: Evidence, record: Record, deadline: float) -> None:
    def hide_for_training() -> list[Hidden]:
        steps = _stretch(evidence, numpy_generator())
        return _hide(gaps, evidence, record, steps, record.training)

    most = min(EPOCH_ROWS[1], EPOCH_INPUTS // (gaps.width * len(gaps.groups)))
    first = hide_for_training()
    # Making an example costs more than training on it, so each is used twice.
    count = int(np.clip(2 * _count(first), EPOCH_ROWS[0], max(most, EPOCH_ROWS[0])))

    nearby = np.flatnonzero(near(record.held_out, MARGIN))
    rounds = []
    limit = within(deadline, 0.2)
    for _ in range(HELD_OUT_ROUNDS):
        steps = nearby[_stretch(evidence.take(nearby), numpy_generator())]
        rounds.append(_hide(gaps, evidence, record, steps, record.held_out))
        if sum(map(_count, rounds)) > most // 2 or now() > limit:
            break
    held = list(map(Hidden.joined, zip(*rounds, strict=True)))
    held_count = int(np.clip(_count(held), 1, max(most // 2, 1)))

    cells = _training_cells(record, gaps.groups)
    is_large = cells > MANY_CELLS
    settings = Settings(
        batch_size=512 if is_large else 256,
        learning_rate=3e-3 if is_large else 6e-3,
        weight_decay=float(np.clip(3000 / cells, 0.1, 2)),
        steps=min(2000, 100 + cells // 8) * (1 if deadline == math.inf else 10),
        deadline=deadline,
        epoch=max(count, 8192),
        patience=800 if is_large else 0,  # fresh examples bring slow gains for a long time
        name="the networks for gaps",
    )
    tasks = gaps.networks.tasks(_as_rows(gaps, first, count), _as_rows(gaps, held, held_count))
    if now() < deadline:  # the Gaussians answer by themselves, so this deserves no warning
        with torch.enable_grad():
            optimize(tasks, settings, lambda: _as_rows(gaps, hide_for_training(), count))
