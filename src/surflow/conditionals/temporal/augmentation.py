"""Data augmentation: showing a series' networks gaps and digits that its record may lack."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from torch import Tensor

from surflow.conditionals.column.outcomes import NUMERIC
from surflow.conditionals.correction.features import SMOOTHING

from .climate import Climate, Departures
from .memory import LONGEST_GAP
from .timeline import Timeline

GAP_RATE = 0.003  # gaps that are added, for each step
JITTER_SHARE = 0.04  # of each column's values,
JITTER_RUN = 200  # in runs of at most so many steps


def with_more_gaps(
    climate: Climate, departures: Departures, rng: np.random.Generator
) -> tuple[Departures, np.ndarray]:
    """Hide a few short runs of steps, in all the columns or in half. Also gives their mask."""
    steps, columns = departures.known.shape
    is_hidden = np.zeros((steps, columns), bool)
    for start in rng.integers(steps, size=round(GAP_RATE * steps)):
        length = round(LONGEST_GAP ** rng.random() ** 2)
        is_hidden[start : start + length] |= (rng.random(columns) < 0.5) | (rng.random() < 0.5)
    anomalies = np.where(is_hidden[:, climate.owners], np.float32(np.nan), departures.anomalies)
    gapped = replace(departures, anomalies=anomalies, known=departures.known & ~is_hidden)
    return gapped, is_hidden.sum(1) > 0


def with_jitter(
    climate: Climate,
    departures: Departures,
    leave_one_out: Sequence[Tensor],
    rng: np.random.Generator,
) -> tuple[Departures, list[Tensor]]:
    """Move some runs of numbers off their heaps, as a new instrument would.

    From these the networks learn to drop the record's heaps once the latest values miss them.
    Also gives `leave_one_out`, as from `Climate.fit`, without its correction for the moved values.
    """
    timeline = departures.timeline
    x = timeline.x.copy()
    leave_one_out = list(leave_one_out)
    length = min(JITTER_RUN, len(x) // 100 + 1)
    runs = np.arange(len(x)) // length
    for j, features in enumerate(climate.features[: climate.modelled]):
        coding = features.coding
        if not features.has_numbers or features.circular or not coding.column.step:
            continue
        values = features.tensor(x[:, j])
        is_moved = features.tensor((rng.random(runs[-1] + 1) < JITTER_SHARE)[runs])
        is_moved &= coding.outcomes.classify(values) == NUMERIC
        lower, upper, _ = coding.axis.cell(values[is_moved])
        noise = features.tensor(rng.uniform(-SMOOTHING, SMOOTHING, len(lower)))
        values[is_moved] = coding.axis.value((lower + upper) / 2 + noise)
        x[:, j] = values.cpu().numpy()
        leave_one_out[j] = leave_one_out[j].masked_fill(is_moved, 0)
    return climate.read(Timeline(x, timeline.times, timeline.series)), leave_one_out
