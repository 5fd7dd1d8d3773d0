"""The training loop.

It trains tasks. A task is a module with one or more parts that share no parameters, such as the networks of a
table's columns. Each part is judged on held-out rows, stops when it stalls, and keeps its own best state.
"""

import copy
import math
import numbers
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import rich.console
import rich.progress
import torch
from torch import Tensor, nn

from .errors import SurflowError, SurflowWarning

Progress = Callable[[float, float], None]  # the share done, and the best held-out score
CHUNK_ROWS = 2048
MAX_GRADIENT = 5.0
STAGES = [(1, 0.8), (0.3, 0.95), (0.08, 1), (0.02, 1)]  # shares of the learning rate, and of the budget
DECAY = 0.6  # over this last share of the steps or the time, the rate falls to zero in any case
PATIENCE, MIN_GAIN = 8, 1e-3  # a part stalls after so many checks without a gain of so many nats
WARM_UP = 20  # steps


@dataclass(frozen=True)
class Rows:
    """Tensors that share their first axis, and a weight for each row."""

    tensors: tuple[Tensor, ...]
    weights: Tensor

    def subset(self, rows: Any) -> "Rows":
        return Rows(tuple(tensor[rows] for tensor in self.tensors), self.weights[rows])


@dataclass(frozen=True)
class Task:
    """With more than one part, the module has a single parameter, with one row for each part.

    `score(module, parts, *tensors)` gives log-likelihoods of shape (parts, rows), for the parts whose indices
    it is given, or for all of them if it is given None.
    """

    module: nn.Module
    score: Callable[..., Tensor]
    rows: Rows
    held_out: Rows
    names: Sequence[str] = ("the model",)


@dataclass(frozen=True)
class Settings:
    batch_size: int = 256
    learning_rate: float = 3e-3
    weight_decay: float = 0.0
    steps: float = 10_000  # at most
    deadline: float = math.inf  # on the monotonic clock
    epoch: int | None = None  # rows between checks, where that is fewer than all


class _Diverged(Exception):
    pass


class _Learner:
    """The running average of a task's parameters, and the best average of each part so far."""

    def __init__(self, task: Task) -> None:
        self.task, self.parts = task, len(task.names)
        self.average = copy.deepcopy(task.module).eval()
        self.live: list[Tensor] = [p for p in task.module.parameters() if p.requires_grad]
        self.averaged: list[Tensor] = [p for p in self.average.parameters() if p.requires_grad]
        self.best = [p.detach().clone() for p in self.live]
        self.weights = (task.rows.weights / task.rows.weights.mean()).to(self.live[0].dtype)
        self._activate(list(range(self.parts)))
        self.best_scores = self._held_out_scores().nan_to_num(-math.inf, neginf=-math.inf).tolist()
        self.resume(0)

    def resume(self, step: int) -> None:
        """Start every part again from its best state."""
        self._copy(self.live, self.best)
        self._copy(self.averaged, self.best)
        self._activate(list(range(self.parts)))
        self.started = step
        self.marks = [(step, score) for score in self.best_scores]  # each part's last real gain

    def add_gradient(self, batch: Tensor) -> None:
        tensors = [tensor.index_select(0, batch) for tensor in self.task.rows.tensors]
        scores = self.task.score(self.task.module, self.subset, *tensors)
        scores.backward((self.weights.index_select(0, batch) / -len(batch)).to(scores.dtype).expand_as(scores))
        gradients = [p.grad for p in self.live if p.grad is not None]
        if self.parts == 1:
            norms = nn.utils.get_total_norm(gradients, foreach=True)[None]
        else:
            (gradient,) = gradients
            norms = gradient.norm(dim=1)
        if not math.isfinite(scores.detach().sum().item() + norms.sum().item()):
            raise _Diverged(self._cause(batch, scores, norms))
        # Each part's gradient is limited, so that one wild row cannot undo its fit.
        limit = (MAX_GRADIENT / norms).clamp(max=1)
        torch._foreach_mul_(gradients, limit[0]) if self.parts == 1 else gradient.mul_(limit[:, None])

    @torch.no_grad()
    def update_average(self, step: int) -> None:
        """Over roughly the last tenth of the steps."""
        torch._foreach_lerp_(self.averaged, self.live, max(1 / (1 + (step - self.started) / 10), 0.002))

    def _cause(self, batch: Tensor, scores: Tensor, norms: Tensor) -> str:
        for part, row in (~scores.isfinite()).nonzero().tolist():
            name = self.task.names[self.active[part]]
            return f"{name} scored {scores[part, row].item()} on training row {int(batch[row])}"
        return f"the gradient of {self.task.names[int(norms.nan_to_num(math.inf).argmax())]} is not finite"

    def check(self, step: int, patience: float) -> None:
        scores = dict(zip(self.active, self._held_out_scores().tolist(), strict=True))
        improved = [part for part, score in scores.items() if score > self.best_scores[part]]
        self._copy(self.best, self.averaged, improved)
        for part in improved:
            self.best_scores[part] = scores[part]
            if scores[part] > self.marks[part][1] + MIN_GAIN:
                self.marks[part] = step, scores[part]
        patience = max(patience, (step - self.started) / 4)
        self._activate([part for part in self.active if step - self.marks[part][0] < patience])

    def _activate(self, parts: list[int]) -> None:
        self.active = parts
        self.subset = None if len(parts) == self.parts else torch.tensor(parts, device=self.live[0].device)

    @torch.no_grad()
    def _held_out_scores(self) -> Tensor:
        rows = self.task.held_out
        chunks = zip(*(tensor.split(CHUNK_ROWS) for tensor in rows.tensors), strict=True)
        scores = torch.cat([self.task.score(self.average, self.subset, *chunk) for chunk in chunks], 1)
        return scores.double() @ rows.weights.double() / rows.weights.sum()

    @torch.no_grad()
    def _copy(self, targets: Sequence[Any], sources: Sequence[Any], parts: list[int] | None = None) -> None:
        chosen = ... if parts is None or len(parts) == self.parts else parts
        if chosen != []:
            for target, source in zip(targets, sources, strict=True):
                target[chosen] = source[chosen]


class Trainer:
    """Takes steps on tasks that have the same rows."""

    def __init__(self, tasks: Sequence[Task], settings: Settings) -> None:
        self.learners, self.steps = [_Learner(task) for task in tasks], 0
        self.parameters = [p for learner in self.learners for p in learner.live]
        self.optimizer = torch.optim.AdamW(
            self.parameters, betas=(0.9, 0.99), weight_decay=settings.weight_decay, fused=True
        )

    @property
    def active(self) -> list[_Learner]:
        return [learner for learner in self.learners if learner.active]

    def resume(self, patience: float) -> None:
        self.patience, self.checked = patience, self.steps
        for learner in self.learners:
            learner.resume(self.steps)

    def check(self) -> float:
        """Judge the parts on the held-out rows, and return the best total so far."""
        for learner in self.active if self.checked < self.steps else ():
            learner.check(self.steps, self.patience)
        self.checked = self.steps
        return sum(sum(learner.best_scores) for learner in self.learners)

    def step(self, batch: Tensor, learning_rate: float) -> None:
        self.steps += 1
        active = self.active
        try:
            for learner in active:
                learner.add_gradient(batch)
            self.optimizer.param_groups[0]["lr"] = learning_rate
            self.optimizer.step()
        finally:
            for parameter in self.parameters:
                parameter.grad = None
        for learner in active:
            learner.update_average(self.steps)


def optimize(tasks: Sequence[Task], settings: Settings, progress: Progress | None = None) -> int:
    """Train the tasks, which have the same rows, and leave each part in its best state. Returns the steps taken.

    A stage ends when every part has stalled or its share of the budget is spent. The next starts all parts
    again from their best states, at a lower learning rate.
    """
    trainer, start = Trainer(tasks, settings), time.monotonic()
    batches = _batches(tasks[0].rows.weights, settings.batch_size)
    # Checks come about once an epoch, and never so often that they take much of the time.
    epoch = (settings.epoch or len(tasks[0].rows.weights)) // settings.batch_size
    interval = max(5, min(epoch, max(100, 3 * len(tasks[0].held_out.weights) // settings.batch_size)))

    def spent() -> float:
        allowed = settings.deadline - start
        return max(trainer.steps / settings.steps, (time.monotonic() - start) / allowed if allowed > 0 else 1)

    try:
        for rate, budget in STAGES:
            trainer.resume(patience=interval * (PATIENCE if rate == 1 else PATIENCE / 2))
            while trainer.active and (done := spent()) < budget:
                share = min(rate, (trainer.steps + 1) / WARM_UP, (1 - done) / DECAY)
                trainer.step(next(batches), share * settings.learning_rate)
                if trainer.steps % interval == 0:
                    score = trainer.check()
                    if progress:
                        progress(min(spent(), 1), score)
            trainer.check()
    except _Diverged as cause:
        message = f"Training stopped at step {trainer.steps}: {cause}. The best earlier state is kept."
        warnings.warn(message, SurflowWarning, stacklevel=2)
    finally:
        trainer.resume(patience=0)
    return trainer.steps


def _batches(rows: Tensor, size: int) -> Iterator[Tensor]:
    while True:
        yield from torch.randperm(len(rows), device=rows.device).tensor_split(max(1, round(len(rows) / size)))


def deadline_after(time_limit: float | None) -> float:
    if time_limit is not None and not (isinstance(time_limit, numbers.Real) and time_limit > 0):
        raise SurflowError(f"The time limit must be a positive number of seconds, not {time_limit!r}.")
    return math.inf if time_limit is None else time.monotonic() + float(time_limit)


@contextmanager
def progress_bar(shown: bool | None) -> Iterator[Progress | None]:
    """A bar on standard error; by default, only if that is a terminal."""
    if not (sys.stderr.isatty() if shown is None else shown):
        yield None
        return
    parts = ("{task.description}", rich.progress.BarColumn(), rich.progress.TimeElapsedColumn())
    with rich.progress.Progress(*parts, console=rich.console.Console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task("Fitting", total=1)
        yield lambda done, score: bar.update(
            task, completed=done, description="Fitting" + f", held out {score:.2f}" * (not math.isnan(score))
        )
        bar.update(task, completed=1)
