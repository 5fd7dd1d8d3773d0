"""The methods of `fit`: for each, an architecture and how it is trained."""

import math
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from .errors import SurflowWarning
from .flow import Flow
from .spaces import Record
from .table.density import Table
from .training import Progress, Settings, Task, optimize

MANY_ROWS, MANY_COLUMNS = 8000, 30


@dataclass(frozen=True)
class Problem:
    """What is to be fitted. The first `training` rows are for training, and the others are held out."""

    space: Record
    given: Record | None
    x: Tensor
    context: Tensor | None
    weights: Tensor
    training: int
    deadline: float
    progress: Progress | None

    def held_out(self) -> tuple[Tensor, Tensor | None, Tensor]:
        rows = slice(self.training, None)
        return self.x[rows], None if self.context is None else self.context[rows], self.weights[rows]

    def within(self, share: float) -> "Problem":
        """The same problem, with this share of the time that is left, and no progress bar."""
        now = time.monotonic()
        return replace(self, deadline=now + share * (self.deadline - now), progress=None)

    def train(self, flow: Flow, tasks: list[Task], settings: Settings, steps: float, trial: bool = False) -> None:
        """Train for at most `steps`; or, given a deadline, until just enough time is left to finish the fit."""
        deadline = self.deadline
        if deadline < math.inf:
            deadline -= 4 * self._seconds_to_score(flow)
            steps = steps if trial else math.inf
        if not optimize(tasks, replace(settings, steps=steps, deadline=deadline), self.progress) and not trial:
            message = "The time limit passed before training began, so the model has only its first fit."
            warnings.warn(message, SurflowWarning, stacklevel=2)

    @torch.no_grad()
    def _seconds_to_score(self, flow: Flow) -> float:
        """An estimate for the held-out rows. The first run is not counted, since it may compile kernels."""
        x, context, _ = self.held_out()
        for rows in (slice(1), slice(2000)):
            start = time.monotonic()
            flow.log_prob(x[rows], None if context is None else context[rows], seed=0)
        return (time.monotonic() - start) * max(1, len(x) / 2000)


def autoregressive(problem: Problem) -> Flow:
    """The exact table model. Few rows leave time for a choice of order and for several networks a column."""
    rows, columns = problem.training, problem.space.size
    if columns > MANY_COLUMNS:
        return _trained(problem, Table(hidden=32, components=16))
    if rows > MANY_ROWS:
        return _trained(problem, Table(hidden=64, components=32, waves=(3, 7)))
    orders = _orders(problem)
    if len(orders) > 1:
        x, context, weights = problem.held_out()
        scores = {}
        for order in orders:
            trial = _trained(problem.within(0.1), Table(order, components=8), steps=400)
            scores[order] = (trial.log_prob(x, context).detach() @ weights).item()
            if time.monotonic() > problem.within(0.5).deadline - 2:
                break
        orders = [max(scores, key=scores.__getitem__)]
    return _trained(problem, Table(orders[0], hidden=32, components=12, members=4))


def _trained(problem: Problem, table: Table, steps: float | None = None) -> Flow:
    flow = Flow(problem.space, [], table, problem.given).to(problem.x.device)
    tasks = table.prepare(problem.x, problem.context, problem.weights, problem.training)
    batch_size = 384 if problem.training > MANY_ROWS else 128
    if tasks:
        settings = Settings(batch_size, learning_rate=1e-2, weight_decay=0.1)
        problem.train(
            flow, tasks, settings, steps or max(6000, 10 * problem.training / batch_size), trial=bool(steps)
        )
    table.set_doubts(*problem.held_out())
    return flow


def _orders(problem: Problem) -> list[tuple[int, ...]]:
    """The columns as they come, which is often cause before effect; coarse ones first; and fine ones first."""
    entropies = []
    for column, x in zip(problem.space.columns, problem.x[: problem.training].T, strict=True):
        groups = x.nan_to_num(math.inf).unique(return_inverse=True)[1]
        masses = torch.bincount(groups, problem.weights[: problem.training])
        entropy = round(torch.special.entr(masses / masses.sum()).sum().item(), 9)
        entropies.append(entropy if column.measure == "mass" else math.inf)
    given = tuple(range(len(entropies)))
    by_entropy = (tuple(sorted(given, key=entropies.__getitem__, reverse=down)) for down in (False, True))
    return list(dict.fromkeys([given, *by_entropy]))


RECIPES: dict[str, Callable[[Problem], Flow]] = {"auto": autoregressive, "autoregressive": autoregressive}
