"""For a report: how well each column is predicted from the others, beside its marginal."""

import torch
from torch import Tensor

from surflow.conditionals.column.skill import forecast_scores
from surflow.core.randomness import random_permutation
from surflow.report.exhibits import Skill, Skills

from .cells import Cells
from .detection import marginal_of

MOST_CELLS = 8000
ROWS = (200, 1000)
JOINT_CELLS = 600  # a model with only its joint scores a row 200 times for each cell
JOINT_ROWS = (40, 300)
JOINT_WIDTH = 20  # a wider row costs it more


@torch.no_grad()
def measure_skill(cells: Cells, x: Tensor) -> Skills:
    """Score some of the (rows, modelled + given columns), in as many columns as is quick."""
    modelled = len(cells.table.codings)
    budget, (fewest, most) = MOST_CELLS, ROWS
    if cells.masked is None:
        budget, (fewest, most) = JOINT_CELLS * JOINT_WIDTH // max(modelled, JOINT_WIDTH), JOINT_ROWS
    count = min(max(budget // modelled, fewest), most, cells.rows_at_once)
    x = x[random_permutation(len(x), x.device)[:count]]
    columns = range(min(max(budget // fewest, 1), modelled))

    skills = []
    for j, conditional in zip(columns, cells.conditionals(x), strict=False):
        coding = conditional.coding
        rows = (~x[:, j].isnan()).nonzero()[:, 0]
        if coding.column.kind == "constant" or not len(rows):
            continue
        values = x[rows, j]
        loss, covered = forecast_scores(conditional.take(rows), values)
        distinct, places = values.unique(return_inverse=True)
        loss_alone, _ = forecast_scores(marginal_of(coding, len(distinct)), distinct)
        scores = torch.stack([loss, loss_alone[places], covered])[:, ~loss.isnan()]
        if scores.shape[1]:
            name = str(coding.column.name)
            is_labelled = bool(coding.column.labels)
            skills.append(Skill(name, is_labelled, scores.shape[1], *scores.mean(1).tolist()))
    return Skills(
        columns=skills,
        left_out=modelled - len(columns),
        task="predict one cell from the rest of its row",
        baseline="the column's overall distribution",
    )
