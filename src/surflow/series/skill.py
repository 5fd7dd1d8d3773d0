"""For a report: how well single values are restored, beside a straight line between neighbours."""

import numpy as np
import torch

from surflow.conditionals.column.skill import forecast_scores
from surflow.conditionals.temporal.gaps import Gaps
from surflow.core.randomness import random_permutation
from surflow.report.exhibits import Skill, Skills

from .questions import hidden_cells
from .records import Record

ROWS = 1000
MOST_COLUMNS = 8


@torch.no_grad()
def measure_skill(gaps: Gaps, record: Record) -> Skills:
    """Hide values that have one before and one after them, in the columns that lie on a line."""
    climate = gaps.climate
    timeline = record.timeline
    on_lines = [
        j
        for j, own in enumerate(climate.features[: climate.modelled])
        if own.has_numbers and not own.circular and climate.columns[j].kind != "constant"
    ]
    is_within_a_run = (np.diff(timeline.times) == 1) & (np.diff(timeline.series) == 0)
    has_neighbours = is_within_a_run[:-1] & is_within_a_run[1:]

    skills = []
    for j in on_lines[:MOST_COLUMNS]:
        x = timeline.x[:, j]
        line_errors = x[1:-1] - (x[:-2] + x[2:]) / 2
        steps = np.flatnonzero(has_neighbours & np.isfinite(line_errors)) + 1
        if len(steps) < 2:
            continue
        steps = steps[random_permutation(len(steps))[:ROWS].numpy()]
        conditional = hidden_cells(gaps, timeline, j, steps)(slice(None))
        loss, covered = forecast_scores(conditional, climate.features[j].tensor(x[steps]))
        skill = Skill(
            column=str(climate.columns[j].name),
            is_labelled=False,
            rows=len(steps),
            loss=loss.mean().item(),
            baseline_loss=_crps_of_own_errors(line_errors[steps - 1]),
            coverage=covered.mean().item(),
        )
        skills.append(skill)
    return Skills(
        columns=skills,
        left_out=max(len(on_lines) - MOST_COLUMNS, 0),
        task="restore one hidden value from those before, after and beside it",
        baseline="a straight line between its neighbours",
    )


def _crps_of_own_errors(errors: np.ndarray) -> float:
    """The mean CRPS of a point forecast that takes its spread from these, its own errors.

    That is half the mean distance between two of them, and never more than their mean size.
    """
    return float(np.abs(errors[:, None] - errors).mean() / 2)
