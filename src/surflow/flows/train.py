"""Training a hand-built flow by maximum likelihood, with early stopping on held-out rows."""

import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import torch
from torch import Tensor

from surflow.common.arguments import require_count
from surflow.common.errors import SurflowError, SurflowWarning
from surflow.common.types import Array, Table
from surflow.core.devices import as_tensor
from surflow.core.ledger import Ledger
from surflow.core.randomness import default_generator, numpy_generator, random_permutation, seeded
from surflow.training import Rows, Settings, Task, now, optimize, running, within
from surflow.training.holdout import hold_out

from .accounting import flow_ledger
from .chunking import row_chunks
from .flow import Flow

Augment: TypeAlias = Callable[[Tensor], Tensor]
Validation: TypeAlias = float | Table | tuple[Table, Table | None] | None

DEFAULT_STEPS = 10_000
INITIAL_VALUES = 2**20  # `initialize` sees so many values,
INITIAL_ROWS = 256  # and at least so many rows
TIMED_VALUES = 20_000  # scored to learn how long scoring takes


def train(
    flow: Flow,
    x: Table,
    context: Table | None = None,
    *,
    weights: Array | None = None,
    validation: Validation = None,
    initialize: bool = True,
    augment: Callable[[Tensor], Tensor] | None = None,
    k: int = 1,
    steps: int | None = None,
    time_limit: float | None = None,
    batch_size: int = 256,
    learning_rate: float = 3e-3,
    seed: int | None = 0,
    progress: bool | None = None,
) -> Ledger:
    """Fit a flow by maximum likelihood, and leave it in its best state on held-out rows.

    It maximises the weighted mean of the flow's score, which is a lower bound on the log-likelihood
    if the flow draws noise. Training ends when the held-out rows stop gaining, on Ctrl-C, or after
    `steps` or `time_limit`. With neither, it takes at most 10,000 steps.

    Args:
        flow: it is trained in place.
        x: observations of shape (rows, *space.shape).
        context: for a conditional flow, of shape (rows, *context.shape).
        weights: of shape (rows,). Rows of weight 0 are dropped.
        validation: the share of the rows to hold out; or other rows, paired with their context if
            there is one. The default share falls from a fifth to a twentieth as the rows grow.
        initialize: first set the layers from the data. Turn it off to go on training.
        augment: applied afresh to each batch of rows, and once to the held-out ones.
        k: importance samples for each row, for a flow that gives a bound.
        steps: of gradient descent, at most.
        time_limit: in seconds.
        batch_size: rows for each step.
        learning_rate: the highest rate of AdamW. It falls in stages.
        seed: makes the split, the batches and any noise repeatable.
        progress: whether to show a progress bar. By default it is shown on a terminal.

    Returns:
        The ledger of the held-out rows.

    Examples:
        >>> from surflow import densities, layers, maps, spaces
        >>> x = 5 + 2 * torch.randn(500, 1, generator=torch.Generator().manual_seed(0))
        >>> flow = Flow(spaces.Real(1), [layers.Marginal(maps.Affine())], densities.Normal())
        >>> ledger = train(flow, x, steps=10)
        >>> ledger.rows, round(ledger.mean_log_likelihood)
        (100, -2)

    References:
        Loshchilov and Hutter (2019), Decoupled Weight Decay Regularization.
        <https://arxiv.org/abs/1711.05101>
    """
    require_count("k", k, 1)
    if steps is not None:
        require_count("steps", steps, 1)
    require_count("batch_size", batch_size, 1)
    if not 0 < learning_rate < math.inf:
        raise SurflowError(f"The learning rate must be a positive number, not {learning_rate!r}.")
    if initialize and not all(parameter.requires_grad for parameter in flow.parameters()):
        message = (
            "Frozen layers are initialized from the data too. "
            "To keep their weights, pass initialize=False."
        )
        warnings.warn(message, SurflowWarning, stacklevel=2)
    with running(time_limit, progress) as run, seeded(seed):
        default_steps = math.inf if time_limit else DEFAULT_STEPS
        settings = Settings(
            batch_size, learning_rate, steps=steps or default_steps, deadline=run.deadline
        )
        ledger, _ = train_rows(
            flow, x, context, weights, validation, settings, initialize, augment, k
        )
    return ledger


def train_rows(
    flow: Flow,
    x: Table,
    context: Table | None,
    weights: Array | None,
    validation: Validation,
    settings: Settings,
    initialize: bool = True,
    augment: Augment | None = None,
    k: int = 1,
) -> tuple[Ledger, Rows]:
    """Do the work of `train` within a run that has begun, and return the held-out rows too."""
    rows = _checked_rows(flow, x, context, weights)
    if augment is None:
        flow.space.require_members(rows.x)
    rows, held_out = _split(flow, rows, validation)
    held_out = held_out.with_x(_augmented(augment, held_out.x))

    if initialize:
        count = max(INITIAL_ROWS, INITIAL_VALUES // flow.space.size)
        some = rows.subset(random_permutation(len(rows))[:count])
        flow.initialize(_augmented(augment, some.x), some.context, some.weights)

    if any(parameter.requires_grad for parameter in flow.parameters()):
        deadline = in_time_to_score(settings.deadline, 3, flow, held_out.x, held_out.context, k)
        task = Task(flow, partial(_task_score, augment, k), rows, held_out)
        optimize([task], replace(settings, deadline=deadline))

    with torch.no_grad():
        draws = 1 if flow.status == "exact" else k
        ledger, _ = flow_ledger(flow, held_out.x, held_out.context, draws)
    return ledger, held_out


@torch.no_grad()
def in_time_to_score(
    deadline: float, times: int, flow: Flow, x: Tensor, context: Tensor | None, k: int = 1
) -> float:
    """Bring a deadline forward, to leave the time to score these rows so many times.

    It never gives up more than half of the time that is left.
    """
    if deadline == math.inf:
        return deadline

    def seconds_for(rows: int) -> float:
        start = now()
        flow.log_prob(x[:rows], None if context is None else context[:rows], k=k, seed=0)
        return now() - start

    timed_rows = min(len(x), max(2, TIMED_VALUES // (k * flow.space.size)))
    if now() > deadline:
        return deadline
    seconds_for(1)  # the first call is not counted, since it may compile kernels
    overhead = seconds_for(1)
    if overhead > (deadline - now()) / 4:  # more timing would take the time that it is to save
        return within(deadline, 0.5)
    timed = seconds_for(timed_rows)
    without_overhead = max(timed - overhead, timed / 10)
    all_rows = timed + without_overhead * (len(x) / timed_rows - 1)
    return deadline - min(times * all_rows, (deadline - now()) / 2)


def _augmented(augment: Augment | None, x: Tensor) -> Tensor:
    if augment is None:
        return x
    with default_generator(x.device):  # so that the user's own draws obey the seed
        return augment(x)


def _task_score(
    augment: Augment | None,
    k: int,
    flow: Flow,
    parts: None,
    x: Tensor,
    context: Tensor | None = None,
) -> Tensor:
    """Score a training batch or, without gradients, held-out rows. The shape is (1, rows)."""
    if torch.is_grad_enabled():
        return _objective(flow, _augmented(augment, x), context, k)[None]
    with seeded(0):  # the same noise every time, so that two states of a flow differ by less of it
        chunks = row_chunks(flow, x, context, k)
        return torch.cat([_objective(flow, rows, given, k) for rows, given in chunks])[None]


def _objective(flow: Flow, x: Tensor, context: Tensor | None, k: int) -> Tensor:
    return flow.objective(x, context) if k == 1 else flow.log_prob(x, context, k=k)


def _checked_rows(
    flow: Flow, x: Table, context: Table | None, weights: Array | None = None
) -> Rows:
    """Check the user's arrays, move them to the flow's device, and drop rows of weight 0."""
    device = next(flow.buffers()).device
    tensors = tuple(as_tensor(values, device) for values in (x, context) if values is not None)
    n = len(tensors[0]) if tensors[0].ndim else 0
    if (context is None) != (flow.context is None):
        wanted = "no context" if flow.context is None else "a context for each row"
        raise SurflowError(f"This flow takes {wanted}.")

    shapes = [tuple(tensor.shape) for tensor in tensors]
    wanted_shapes = [(n, *space.shape) for space in (flow.space, flow.context) if space]
    if shapes != wanted_shapes or not n:
        found = " and ".join(map(str, shapes))
        raise SurflowError(
            f"Training needs rows of shape {flow.space.shape} along one first axis, not {found}."
        )

    if weights is None:
        return Rows(tensors, torch.ones(n, device=device))
    rows = Rows(tensors, _checked_weights(as_tensor(weights, device).float(), n))
    return rows if rows.weights.min() > 0 else rows.subset(rows.weights > 0)


def _checked_weights(weights: Tensor, n: int) -> Tensor:
    finite = weights.shape == (n,) and weights.isfinite().all()
    if not (finite and weights.min() >= 0 and weights.max() > 0):
        raise SurflowError(
            f"The weights must be {n} finite numbers, zero or more, and not all zero."
        )
    return weights


def _split(flow: Flow, rows: Rows, validation: Validation) -> tuple[Rows, Rows]:
    """Return the rows to train on, and the held-out ones."""
    if validation is None or isinstance(validation, float):
        held = torch.from_numpy(hold_out(len(rows), numpy_generator(), validation))
        return rows.subset(~held), rows.subset(held)
    if isinstance(validation, tuple):
        return rows, _checked_rows(flow, *validation)
    return rows, _checked_rows(flow, validation, None)
