"""A run, which is one call of `fit` or `train`: its clock, progress bar and checkpoint, and Ctrl-C.

A run may hold several trainings. They find it by `current_run`, so no function need pass it on.
"""

import math
import numbers
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import rich.console
import rich.progress

from surflow.common.errors import SurflowError, SurflowWarning
from surflow.core.derivatives import with_gradients
from surflow.kernels.compiling import compiling_until

from .checkpoint import Checkpoint, State
from .curve import LearningCurve

CHECKPOINT_SECONDS = 30.0
COMPILING_SECONDS = 30.0  # with less time left, a kernel that is not compiled yet stays so


class Run:
    """What the trainings of one fit share.

    Attributes:
        deadline: in seconds from the start.
        show: moves the progress bar, given the share that is done and the nats gained.
        curves: the learning curve of each training that has ended.
        untrained: the names of the trainings that the time limit left no step for.
        readings: every value that `now` has given.
        has_model: whether there is a model to keep, so that Ctrl-C need not abort.
        interrupted: whether Ctrl-C was pressed.
    """

    def __init__(
        self, time_limit: float | None = None, checkpoint: Checkpoint | None = None
    ) -> None:
        if time_limit is not None and not (isinstance(time_limit, numbers.Real) and time_limit > 0):
            raise SurflowError(
                f"The time limit must be a positive number of seconds, not {time_limit!r}."
            )
        self.deadline = math.inf if time_limit is None else float(time_limit)
        self.checkpoint = checkpoint
        self.show: Callable[[float, float], None] = lambda done, gain: None
        self.curves: list[LearningCurve] = []
        self.untrained: list[str] = []
        self.readings: list[float] = []
        self.has_model = False
        self.interrupted = False
        self._start = time.monotonic()
        self._last_write = self._start
        self._training = 0  # the number of the present one

    def seconds(self) -> float:
        """Return the time since the start. Decisions use `now`, which a checkpoint can replay."""
        return time.monotonic() - self._start

    def begin_training(self, fingerprint: list[float]) -> State | None:
        """Note that a training begins, and return any state that the checkpoint holds for it."""
        self.has_model = True
        self._fingerprint = fingerprint
        self._resumable = not self.interrupted
        return self.checkpoint.state_for(self._training, fingerprint) if self.checkpoint else None

    def resume_clock(self, saved: State) -> None:
        """Set the clock to the time at which this state was saved."""
        self._start = time.monotonic() - saved.facts["seconds"]

    def checkpoint_if_due(self, state: Callable[[], State]) -> None:
        """Write the checkpoint if it is time to, and once more on Ctrl-C.

        What follows Ctrl-C is cut short, so none of it is written.
        """
        due = self.interrupted or time.monotonic() - self._last_write >= CHECKPOINT_SECONDS
        if self.checkpoint and due and self._resumable:
            self._resumable = not self.interrupted
            self._record(self.checkpoint, state())
            try:
                self.checkpoint.write(self.readings)
            except SurflowError as error:
                warnings.warn(f"{error} The fit goes on without it.", SurflowWarning, stacklevel=2)
            self._last_write = time.monotonic()

    def end_training(self, state: Callable[[], State]) -> None:
        """Keep the final state for the next write, unless the checkpoint is past this training."""
        if self.checkpoint and self._training + 1 >= len(self.checkpoint.states):
            self._record(self.checkpoint, state())
        self._training += 1

    def _record(self, checkpoint: Checkpoint, state: State) -> None:
        facts = state.facts | {"fingerprint": self._fingerprint, "seconds": self.seconds()}
        tensors = {name: tensor.clone() for name, tensor in state.tensors.items()}
        checkpoint.states[self._training :] = [State(facts, tensors)]


_current: ContextVar[Run] = ContextVar("run")


def current_run() -> Run:
    """Return the run in progress or, outside of one, a new run with no limit."""
    return _current.get(None) or Run()


def now() -> float:
    """Return the seconds into the run, for any decision that depends on them.

    A resumed run gets its earlier readings again, so that it decides as it did before.
    """
    run = current_run()
    earlier = run.checkpoint.readings if run.checkpoint else []
    position = len(run.readings)
    reading = earlier[position] if position < len(earlier) else run.seconds()
    run.readings.append(reading)
    return reading


def within(deadline: float, share: float) -> float:
    """Return the deadline for a job that gets this share of the time that is left."""
    start = now()
    return start + share * (deadline - start)


@contextmanager
def running(
    time_limit: float | None, progress: bool | None, checkpoint: Checkpoint | None = None
) -> Iterator[Run]:
    """Begin a run, and warn at its end if Ctrl-C or the time limit cut the training short."""
    run = Run(time_limit, checkpoint)
    token = _current.set(run)
    try:
        shown = sys.stderr.isatty() if progress is None else progress
        with (
            _progress_bar(run, shown),
            _stopping_on_interrupt(run),
            with_gradients(),
            compiling_until(time.monotonic() + (run.deadline - COMPILING_SECONDS)) as limit,
        ):
            yield run
    finally:
        _current.reset(token)
    if run.interrupted:
        message = "Training was interrupted. The model is the best one so far."
        warnings.warn(message, SurflowWarning, stacklevel=4)
    if run.untrained:
        count = len(run.untrained)
        parts = run.untrained[0] if count == 1 else f"{count} parts of the model"
        message = (
            f"The time limit passed before training began for {parts}, so there is only a first "
            "fit. Allow more time."
        )
        warnings.warn(message, SurflowWarning, stacklevel=4)
    if limit.refused and run.deadline < COMPILING_SECONDS:
        message = (
            "The time limit left no time to compile the fast kernels, so the fit took fewer steps "
            "than it could. They are compiled, once for this installation, by a fit with a limit "
            "of a minute or none."
        )
        warnings.warn(message, SurflowWarning, stacklevel=4)


@contextmanager
def _stopping_on_interrupt(run: Run) -> Iterator[None]:
    """Make Ctrl-C end the training as a time limit would.

    Before there is a model, or a second time, it aborts. A user's own handler is left in place.
    """

    def stop(*_: object) -> None:
        if run.interrupted or not run.has_model:
            raise KeyboardInterrupt
        run.interrupted = True

    in_main_thread = threading.current_thread() is threading.main_thread()
    if not (in_main_thread and signal.getsignal(signal.SIGINT) is signal.default_int_handler):
        yield
        return
    signal.signal(signal.SIGINT, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@contextmanager
def _progress_bar(run: Run, shown: bool) -> Iterator[None]:
    if not shown:
        yield
        return
    columns = ("{task.description}", rich.progress.BarColumn(), rich.progress.TimeElapsedColumn())
    console = rich.console.Console(stderr=True)
    with rich.progress.Progress(*columns, console=console, redirect_stdout=False) as bar:
        task = bar.add_task("Fitting", total=1)

        def show(done: float, gain: float) -> None:
            completed = done if run.deadline == math.inf else run.seconds() / run.deadline
            description = f"Fitting, {gain:+.2f} nats on held-out rows"
            bar.update(task, completed=completed, description=description)

        run.show = show
        yield
        bar.update(task, completed=1)
