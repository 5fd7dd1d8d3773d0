"""Steps on tasks that have the same rows, and the state from which they can go on."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .checkpoint import State
from .learner import Learner
from .tasks import Settings, Task


class Trainer:
    def __init__(self, tasks: Sequence[Task], settings: Settings) -> None:
        self.learners = [Learner(task) for task in tasks]
        self.parameters = [p for learner in self.learners for p in learner.live]
        self.optimizer = torch.optim.AdamW(
            self.parameters, betas=(0.9, 0.99), weight_decay=settings.weight_decay, fused=True
        )
        self.steps, self.stage, self.curve = 0, 0, [[0, self.score]]

    @property
    def active(self) -> list[Learner]:
        return [learner for learner in self.learners if learner.active]

    @property
    def score(self) -> float:
        """On the held-out rows, at the last check."""
        return sum(learner.task.share * sum(learner.scores) for learner in self.learners)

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

    def check(self, patience: float) -> None:
        """Judge the parts on the held-out rows. One that has not gained for `patience` steps rests."""
        if self.steps > self.curve[-1][0]:
            for learner in self.active:
                learner.check(self.steps, patience)
            self.curve.append([self.steps, self.score])

    def restart(self) -> None:
        for learner in self.learners:
            learner.restart(self.steps)

    def _copies(self) -> list[Tensor]:
        return [p for learner in self.learners for p in (*learner.best, *learner.live, *learner.averaged)]

    def state(self) -> State:
        learners = [{name: getattr(learner, name) for name in Learner.PROGRESS} for learner in self.learners]
        facts = {"steps": self.steps, "stage": self.stage, "curve": self.curve, "learners": learners}
        moments = self.optimizer.state_dict()["state"]
        tensors = {f"moment {n} {key}": value for n, own in moments.items() for key, value in own.items()}
        return State(facts, tensors | {f"copy {n}": p.detach() for n, p in enumerate(self._copies())})

    @torch.no_grad()
    def restore(self, state: State) -> None:
        self.steps, self.stage, self.curve = (state.facts[name] for name in ("steps", "stage", "curve"))
        for learner, progress in zip(self.learners, state.facts["learners"], strict=True):
            vars(learner).update({name: progress[name] for name in Learner.PROGRESS})
        moments: dict[int, dict[str, Any]] = {}
        for name, value in state.tensors.items():
            if name.startswith("moment"):
                _, number, key = name.split()
                moments.setdefault(int(number), {})[key] = value
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})
        for n, copy in enumerate(self._copies()):
            copy.copy_(state.tensors[f"copy {n}"])
