"""The recipe for the exact table model, p(row) = Π p(column given the columns before it).

It chooses the networks' sizes from the table's shape, and for a small table the columns' order.
"""

import math
from dataclasses import replace
from functools import partial

import torch

from surflow.conditionals.autoregressive.constants import DEFAULT_CONSTANTS
from surflow.conditionals.autoregressive.density import AutoregressiveTable
from surflow.conditionals.autoregressive.encoder import CodingFits
from surflow.conditionals.autoregressive.folds import FoldTask
from surflow.flows.flow import Flow
from surflow.training import Rows, Settings, Task, current_run, now, optimize
from surflow.training.holdout import FOLDS
from surflow.training.tasks import MIN_GAIN

from .problem import Problem

MANY_ROWS = 8000
MANY_COLUMNS = 30
VALUES_A_SECOND = 20_000  # the pace at which a wide table's small model trains until it stalls
PRODUCTS = 12  # of features, that a column's regression may select
STACKED_ROWS = 30_000  # the most for which a lone column's centre is learnt first
STACKED_INPUTS = 500  # and about the most inputs
EMBEDDED_LABELS = 2**16  # the most labels times modelled columns
FOLD_EPOCH = 1500  # the most rows between checks of an ensemble over folds
TRIAL_STEPS = 150  # the most for each order that is tried

Order = tuple[int, ...]


def autoregressive(problem: Problem) -> Flow:
    """Train the exact table model.

    Few rows leave time to choose an order, and to train an ensemble over folds for each column.
    """
    if _suits_a_stack(problem):
        return _one_number(problem)
    if problem.space.size > MANY_COLUMNS:
        return _train(problem, _wide_table(problem), _settings(problem))
    if problem.training > MANY_ROWS:
        table = AutoregressiveTable(
            hidden=64,
            components=32,
            outcome_members=3,
            waves=(3, 7),
            frequencies=8 if problem.space.size == 1 else 0,
            embeddings=_can_embed(problem),
        )
        return _train(problem, table, _settings(problem))

    fits = CodingFits(problem.rows.weights, problem.training)
    orders = _orders(problem)
    order = orders[0]
    if len(orders) > 1:
        order, trial = _best_order(problem, orders, fits)
        if current_run().interrupted:
            return trial
    table = AutoregressiveTable(
        order,
        hidden=32,
        components=8,
        members=FOLDS,
        outcome_members=FOLDS,
        frequencies=4,
        embeddings=_can_embed(problem),
        products=PRODUCTS,
    )
    return _train(problem, table, _few_rows(problem), by_folds=True, fits=fits)


def _suits_a_stack(problem: Problem) -> bool:
    """Whether the problem is to predict one number on a line, from rows that are not too many."""
    column, *others = problem.space.columns
    if others or column.labels or column.listed or column.period:
        return False
    if problem.given is None or problem.folds is None or problem.training > STACKED_ROWS:
        return False
    limit = DEFAULT_CONSTANTS.one_hot_limit
    inputs = sum(
        min(len(given.labels) - 1, limit) if given.labels else 2 for given in problem.given.columns
    )
    return 0 < inputs <= STACKED_INPUTS


def _can_embed(problem: Problem) -> bool:
    """Whether every network can have a vector for every label without slowing each step much."""
    columns = [*problem.space.columns, *(problem.given.columns if problem.given else ())]
    counts = [len(column.labels) for column in columns]
    labels = sum(count for count in counts if count >= DEFAULT_CONSTANTS.one_hot_limit)
    return labels * problem.space.size <= EMBEDDED_LABELS


def _one_number(problem: Problem) -> Flow:
    """Spend the fit on one column: first on its centre, and then on its spread and shape."""
    table = AutoregressiveTable(
        hidden=32,
        components=8,
        members=FOLDS,
        outcome_members=FOLDS,
        embeddings=_can_embed(problem),
        products=PRODUCTS,
        stack_hidden=64,
    )
    flow = _train(problem, table, _few_rows(problem), by_folds=True)
    if table.pooled:  # otherwise the held-out rows have judged the whole ensemble
        table.narrow_to_ensemble()
    return flow


def _train_stack(problem: Problem, task: Task) -> None:
    """Train for a number of steps that grows with the rows, or until the errors stop falling."""
    rows = len(task.rows)
    steps = max(1000, round(40 * math.sqrt(rows)))
    settings = Settings(
        batch_size=256 if rows > 4000 else 128,
        learning_rate=0.02,
        weight_decay=0.1,
        steps=steps,
        deadline=problem.within(0.7).deadline,
        patience=steps // 4,
        name=None,
    )
    with torch.enable_grad():
        optimize([task], settings)


def quick_table(problem: Problem) -> Flow:
    """Train a small table model, for a flow's labels and for estimates that need many fits."""
    # Strong decay keeps mixtures from overfitting few rows, but would keep a softmax from ever
    # being sure.
    weight_decay = 0.1 if problem.only_labels else min(1, 7000 / problem.training)
    steps = max(1500, problem.training / 50)
    table = AutoregressiveTable(hidden=32, components=8)
    settings = replace(_settings(problem), steps=steps, weight_decay=weight_decay, name="labels")
    return _train(problem, table, settings, fixed_steps=True)


def _wide_table(problem: Problem) -> AutoregressiveTable:
    """Choose a small model, which learns most in a short time, unless the limit would outlast it.

    In that case depth pays more than width.
    """
    seconds_needed = problem.training * problem.space.size / VALUES_A_SECOND
    if problem.training > MANY_ROWS and seconds_needed < problem.deadline - now() < math.inf:
        return AutoregressiveTable(
            hidden=32, depth=4, components=16, members=4, embeddings=_can_embed(problem)
        )
    return AutoregressiveTable(hidden=32, components=16, embeddings=_can_embed(problem))


def _orders(problem: Problem) -> list[Order]:
    """List the distinct orders worth trying.

    They are the columns as they come, which is often cause before effect, then by rising entropy
    and by falling entropy. A column with a density counts as having infinite entropy.
    """
    rows = problem.training_rows()
    entropies = []
    for column, x in zip(problem.space.columns, rows.x.T, strict=True):
        _, groups = x.nan_to_num(math.inf).unique(return_inverse=True)
        masses = torch.bincount(groups, rows.weights)
        entropy = torch.special.entr(masses / masses.sum()).sum().item()
        # Rounding keeps equal entropies equal, whatever the order of their sums.
        entropies.append(round(entropy, 9) if column.measure == "mass" else math.inf)
    as_given = tuple(range(len(entropies)))
    coarse_first = tuple(sorted(as_given, key=entropies.__getitem__))
    fine_first = tuple(sorted(as_given, key=entropies.__getitem__, reverse=True))
    return list(dict.fromkeys([as_given, coarse_first, fine_first]))


def _best_order(problem: Problem, orders: list[Order], fits: CodingFits) -> tuple[Order, Flow]:
    """Train a small model in each order, and return the one that held-out rows score highest."""
    held_out = problem.held_out()
    trials = []
    for order in orders:
        allowed = problem.within(0.1)
        table = AutoregressiveTable(order, components=8, embeddings=_can_embed(problem))
        steps = min(TRIAL_STEPS, 25 + problem.training // 10)
        settings = replace(_settings(problem), learning_rate=0.02, steps=steps, name=None)
        flow = _train(allowed, table, settings, fixed_steps=True, fits=fits)
        score = flow.log_prob(held_out.x, held_out.context).detach() @ held_out.weights
        trials.append((score.item(), order, flow))
        if now() > problem.within(0.5).deadline - 2:  # under four seconds are left
            break
    _, order, flow = max(trials, key=lambda trial: trial[0])
    return order, flow


def _settings(problem: Problem) -> Settings:
    batch_size = 384 if problem.training > MANY_ROWS else 128
    steps = max(6000, 10 * problem.training / batch_size)
    return Settings(batch_size, 1e-2, 0.1, steps, name="the columns' networks")


def _few_rows(problem: Problem) -> Settings:
    """Fewer rows need stronger decay, and cannot tell a small gain from luck."""
    weight_decay = max(0.1, min(500 / problem.training, 2.0))
    min_gain = max(MIN_GAIN, min(4 / problem.training, 0.02))
    return replace(
        _settings(problem),
        weight_decay=weight_decay,
        min_gain=min_gain,
        epoch=min(problem.training, FOLD_EPOCH) if problem.space.size > 1 else None,
    )


def _train(
    problem: Problem,
    table: AutoregressiveTable,
    settings: Settings,
    fixed_steps: bool = False,
    by_folds: bool = False,
    fits: CodingFits | None = None,
) -> Flow:
    """Fit the table's marginals, train its networks, and mix the two on rows that are new to them.

    Args:
        fixed_steps: whether to keep to the settings' steps even if there is time for more.
        by_folds: whether to use the problem's folds.
        fits: the codings of earlier models of the same rows.
    """
    rows = problem.rows
    flow = Flow(problem.space, [], table, problem.given).to(rows.x.device)
    folds = problem.folds if by_folds else None
    tasks = table.prepare(
        rows.x,
        rows.context,
        rows.weights,
        problem.training,
        folds,
        partial(_train_stack, problem),
        fits,
        problem.within(0.7).deadline if problem.space.size > MANY_COLUMNS else math.inf,
    )

    def encode(drawn: Rows) -> list[Rows]:
        return table.encode_rows(drawn.x, drawn.context, drawn.weights)

    if tasks:
        problem.train(flow, tasks, settings, encode, fixed_steps)
    for task in tasks:
        if isinstance(task, FoldTask):
            task.fit_marginal_weights()
    if not table.pooled:
        held_out = problem.held_out()
        table.fit_marginal_weights(held_out.x, held_out.context, held_out.weights)
    return flow
