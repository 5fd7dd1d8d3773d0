"""The recipe for the networks that give a cell from any known cells.

They train after the joint, and take about a quarter as long.
"""

import math
import warnings
from dataclasses import replace

import torch

from surflow.common.errors import SurflowWarning
from surflow.conditionals.autoregressive.density import AutoregressiveTable
from surflow.conditionals.masked.constants import MaskedConstants
from surflow.conditionals.masked.fitting import Examples
from surflow.conditionals.masked.table import MaskedTable
from surflow.tables.joint import split_row
from surflow.training import Rows, Settings, current_run, now, optimize, within

from .autoregressive import MANY_COLUMNS, MANY_ROWS
from .problem import Problem

NAME = "the networks for any known cells"
MOST_STEPS = 2000  # without a time limit
COMPARED_COLUMNS = 16  # in a wider table, only the last column's two answers are compared
COMPARED_ROWS = (10, 2000)
SECONDS_A_COLUMN = 0.06  # to fit the Gaussians and calibrate the anomalies, before any training


def has_time_for_masked(problem: Problem) -> bool:
    """Whether the limit allows these networks. A wide table may need all its time for the joint."""
    needed = SECONDS_A_COLUMN * problem.space.size
    if problem.space.size <= MANY_COLUMNS or needed < (problem.deadline - now()) / 3:
        return True
    message = (
        "The time limit is too short to prepare predict, impute and anomalies for so many "
        f"columns, so they will be slow and rough. Allow {math.ceil(needed / 2) * 10} seconds."
    )
    warnings.warn(message, SurflowWarning, stacklevel=5)
    return False


def leaving_time(problem: Problem) -> Problem:
    """The problem for the joint, whose deadline leaves the time to train these networks."""
    if problem.deadline == math.inf:
        return problem
    seconds = problem.deadline - now()
    left = min(0.2 * seconds, max(0.08 * seconds, 6))
    if problem.space.size == 1:  # they serve only rows with unknown inputs
        left /= 2
    if problem.space.size > MANY_COLUMNS:
        left = max(left, SECONDS_A_COLUMN * problem.space.size)
    return replace(problem, deadline=problem.deadline - max(left, 0))


def train_masked(problem: Problem, table: AutoregressiveTable) -> MaskedTable:
    """Train them on the problem's rows, with the codings of the trained table."""
    rows = problem.rows
    x = rows.x if rows.context is None else torch.cat([rows.x, rows.context], 1)
    rows = Rows.of(x, None, rows.weights)
    constants = MaskedConstants(hidden=32 if problem.space.size > MANY_COLUMNS else 48)
    examples = Examples(table, rows, problem.training, constants, within(problem.deadline, 0.4))

    # The Gaussians answer well by themselves, so running out of time here deserves no warning.
    if examples.model.factors and now() < problem.deadline:
        tasks = examples.tasks()
        settings = _settings(problem)
        if now() < settings.deadline:
            optimize(tasks, settings, examples.draw)
    examples.fit_marginal_weights()
    _compare_with_joint(examples.model, table, rows.subset(slice(problem.training, None)))
    return examples.model.eval()


def _settings(problem: Problem) -> Settings:
    """The steps follow the joint's, which tell how much the table has to teach."""
    curves = current_run().curves
    joint_steps = curves[-1].steps[-1] if curves else 0
    steps = min(150 + joint_steps / 5, 60 + problem.training / 3, MOST_STEPS)
    deadline = within(problem.deadline, 0.85)
    if deadline < math.inf:
        steps *= 3
    batch_size = 256 if problem.training > MANY_ROWS else 128
    weight_decay = min(max(1500 / problem.training, 0.1), 2)
    epoch = min(problem.training, 8192) + 2000  # rows between checks
    return Settings(batch_size, 1e-2, weight_decay, steps, deadline, epoch, name=NAME)


@torch.no_grad()
def _compare_with_joint(masked: MaskedTable, table: AutoregressiveTable, held_out: Rows) -> None:
    """Let the joint answer a question that is one of its factors, if it does so better."""
    if len(table.order) == 1:  # the whole fit was spent on that factor
        masked.defers[0] = True
        return
    fewest, most = COMPARED_ROWS
    held_out = held_out.subset(slice(min(most, masked.rows_at_once)))
    unseen = table.without_held_out_rows()
    x = held_out.x
    modelled, context = split_row(table, x)
    evidence = masked.read(x)
    features = unseen.allocate_features((len(x),), context)
    is_earlier = torch.arange(x.shape[1], device=x.device) >= len(table.order)
    for j in table.order:
        values = modelled[:, j].contiguous()
        rows = (evidence.known[:, j] & evidence.known[:, is_earlier].all(1)).nonzero()[:, 0]
        if len(rows) >= fewest and (x.shape[1] <= COMPARED_COLUMNS or j == table.order[-1]):
            own = unseen.conditional(j, features[:, rows])
            own.exclude_missing()
            earlier = masked.hide(evidence, rows, evidence.known[rows] & is_earlier)
            gains = own.log_prob(values[rows])
            gains -= masked.conditional(j, earlier).log_prob(values[rows])
            masked.defers[j] = gains.nan_to_num(0) @ held_out.weights[rows].to(gains) > 0
        unseen.encoders[j].encode(values, features)
        is_earlier[j] = True
