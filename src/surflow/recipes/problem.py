"""What a recipe is given, and how it keeps to the time allowed."""

import math
import time
import warnings
from dataclasses import dataclass, replace

from torch import Tensor

from ..errors import SurflowWarning
from ..flow import Flow
from ..learning import seconds_to_score
from ..spaces import Record
from ..training import Progress, Settings, Task, optimize


@dataclass(frozen=True)
class Problem:
    """What is to be fitted. The first `training` rows are for training, and the others are held out."""

    space: Record
    given: Record | None
    x: Tensor
    context: Tensor | None
    weights: Tensor
    training: int
    deadline: float = math.inf
    progress: Progress | None = None
    dequantization: str = "auto"

    def held_out(self) -> tuple[Tensor, Tensor | None, Tensor]:
        rows = slice(self.training, None)
        return self.x[rows], None if self.context is None else self.context[rows], self.weights[rows]

    def within(self, share: float) -> "Problem":
        """The same problem, with this share of the time that is left."""
        now = time.monotonic()
        return replace(self, deadline=now + share * (self.deadline - now))

    def train(self, flow: Flow, tasks: list[Task], settings: Settings, steps: float, trial: bool = False) -> None:
        """Train for at most `steps`; or, given a deadline, until just enough time is left to finish the fit."""
        deadline = self.deadline
        if deadline < math.inf:
            deadline -= min(4 * seconds_to_score(flow, *self.held_out()[:2]), (deadline - time.monotonic()) / 2)
            steps = steps if trial else math.inf
        if not optimize(tasks, replace(settings, steps=steps, deadline=deadline), self.progress) and not trial:
            message = "The time limit passed before training began, so the model has only its first fit."
            warnings.warn(message, SurflowWarning, stacklevel=2)
