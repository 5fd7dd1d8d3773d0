"""Training a hand-built flow: on data, or towards an unnormalised log-density."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .accounting import draw_up
from .choices import choice_gradient, noting_choices
from .core import require_count, seeded
from .errors import SurflowError
from .flow import CHUNK_VALUES, Flow
from .holdout import default_share, hold_out_rows
from .importance import piece_sizes, weigh
from .ledger import Ledger
from .training import MAX_GRADIENT, WARM_UP, Rows, Settings, Task, deadline_after, optimize, progress_bar

INITIAL_VALUES, INITIAL_ROWS = 2**20, 256  # `initialize` sees so many values, and at least so many rows


def train(
    flow: Flow,
    x: Any,
    context: Any = None,
    *,
    weights: Any = None,
    validation: Any = None,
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
    """Maximise the flow's score, and leave it in its best state on held-out rows. Returns their ledger.

    Training ends when they stop gaining, or after `steps` or `time_limit` seconds; with neither, 10,000 steps.

    Args:
        x, context, weights: one entry for each row.
        validation: the share of the rows to hold out; or other rows, paired with their context if there is one.
        initialize: first set the layers from the data. Turn it off to go on training.
        augment: applied afresh to each batch of rows, and once to the held-out ones.
        k: importance samples for each row, for a flow that gives a bound.
    """
    deadline = deadline_after(time_limit)
    for name, count in {"k": k, "steps": 1 if steps is None else steps, "batch_size": batch_size}.items():
        require_count(name, count, 1)
    if not 0 < learning_rate < math.inf:
        raise SurflowError(f"The learning rate must be a positive number, not {learning_rate!r}.")
    vary = augment or (lambda rows: rows)
    with seeded(seed), progress_bar(progress) as report, torch.enable_grad():
        rows = _rows(flow, x, context, weights)
        if augment is None:
            flow.space.require_members(rows.tensors[0])
        rows, held_out = _divided(flow, rows, validation)
        held_out = Rows((vary(held_out.tensors[0]), *held_out.tensors[1:]), held_out.weights)
        judged = held_out.tensors[0], None if context is None else held_out.tensors[1]
        if initialize:
            some = torch.randperm(len(rows.weights))[: max(INITIAL_ROWS, INITIAL_VALUES // flow.space.size)]
            given = None if context is None else rows.tensors[1][some]
            flow.initialize(vary(rows.tensors[0][some]), given, rows.weights[some])

        def score(flow: Flow, parts: None, x: Tensor, context: Tensor | None = None) -> Tensor:
            if torch.is_grad_enabled():
                return _objective(flow, vary(x), context, k)[None]
            return held_out_score(flow, x, context, k)

        if deadline < math.inf:
            deadline -= min(3 * seconds_to_score(flow, *judged, k), (deadline - time.monotonic()) / 2)
        if any(parameter.requires_grad for parameter in flow.parameters()):
            settings = Settings(
                batch_size, learning_rate, 0.0, steps or (math.inf if time_limit else 10_000), deadline
            )
            optimize([Task(flow, score, rows, held_out)], settings, report)
        with torch.no_grad():
            return draw_up(flow, *judged, 1 if flow.status == "exact" else k)


@torch.no_grad()
def seconds_to_score(flow: Flow, x: Tensor, context: Tensor | None = None, k: int = 1) -> float:
    """An estimate for all these rows. The first run is not counted, since it may compile kernels."""
    for rows in (1, min(len(x), max(2, 20_000 // (k * flow.space.size)))):
        start = time.monotonic()
        flow.log_prob(x[:rows], None if context is None else context[:rows], k=k, seed=0)
    return (time.monotonic() - start) * len(x) / rows


def _objective(flow: Flow, x: Tensor, context: Tensor | None, k: int) -> Tensor:
    return flow.objective(x, context) if k == 1 else flow.log_prob(x, context, k=k)


def held_out_score(flow: Flow, x: Tensor, context: Tensor | None, k: int = 1) -> Tensor:
    """With the same noise every time, so that two states of a flow differ by less of it."""
    with seeded(0):
        return torch.cat([_objective(flow, *chunk, k) for chunk in flow.chunks(x, context, k)])[None]


def _rows(flow: Flow, x: Any, context: Any, weights: Any = None) -> Rows:
    device = next(flow.buffers()).device
    tensors = tuple(torch.as_tensor(t, device=device) for t in (x, context) if t is not None)
    n = len(tensors[0]) if tensors[0].ndim else 0
    if (context is None) != (flow.context is None):
        raise SurflowError(f"This flow takes {'no context' if flow.context is None else 'a context for each row'}.")
    if [t.shape for t in tensors] != [(n, *space.shape) for space in (flow.space, flow.context) if space] or not n:
        shapes = " and ".join(str(tuple(t.shape)) for t in tensors)
        raise SurflowError(f"Training needs rows of shape {flow.space.shape} along one first axis, not {shapes}.")
    weights = torch.ones(n, device=device) if weights is None else torch.as_tensor(weights, device=device).float()
    if weights.shape != (n,) or not (weights.isfinite().all() and weights.min() >= 0 and weights.max() > 0):
        raise SurflowError(f"The weights must be {n} finite numbers, zero or more, and not all zero.")
    return Rows(tensors, weights) if weights.min() > 0 else Rows(tensors, weights).subset(weights > 0)


def _divided(flow: Flow, rows: Rows, validation: Any) -> tuple[Rows, Rows]:
    if not (validation is None or isinstance(validation, float)):
        return rows, _rows(flow, *(validation if isinstance(validation, tuple) else (validation, None)))
    n, rng = len(rows.weights), np.random.default_rng(int(torch.randint(2**62, ())))
    held = torch.from_numpy(hold_out_rows(n, default_share(n) if validation is None else validation, rng))
    return rows.subset(~held), rows.subset(held)


@dataclass(frozen=True)
class Normalizer:
    """The log of a target's integral, estimated by importance sampling from a flow.

    Attributes:
        lower_bound: the mean log weight. The gap up to `value` estimates KL(flow‖target).
        effective_share: of the samples. If it is small the flow fits poorly, and the standard error is too low.
            A mode that the flow misses altogether shows in none of these figures.
    """

    value: float
    standard_error: float
    lower_bound: float
    effective_share: float

    def __float__(self) -> float:
        return self.value


def approximate(
    flow: Flow,
    log_density: Callable[[Tensor], Tensor],
    *,
    steps: int = 3000,
    batch_size: int = 256,
    learning_rate: float = 1e-2,
    anneal: float = 0.5,
    samples: int = 100_000,
    seed: int | None = 0,
) -> Normalizer:
    """Fit an exact flow to an unnormalised log-density by reverse KL, and estimate the log normaliser.

    Args:
        log_density: a differentiable function from a batch of observations to one number for each.
        anneal: the share of the steps over which the target cools from a flat one, so that modes are not missed.
        samples: for the estimate.
    """
    for name, count, least in [("steps", steps, 0), ("batch_size", batch_size, 2), ("samples", samples, 2)]:
        require_count(name, count, least)
    if flow.status != "exact" or flow.context is not None:
        raise SurflowError("Reverse KL needs the density of the flow's own samples: an exact flow with no context.")

    def log_weights(n: int, coldness: float = 1.0) -> Tensor:
        with noting_choices() as noted:
            x, log_q = flow.draw(n)
        if (target := log_density(x)).shape != (n,):
            raise SurflowError(
                f"log_density gave the shape {tuple(target.shape)} for {n} observations, not ({n},)."
            )
        weights = coldness * target - log_q
        return weights + choice_gradient(weights[None], sum(noted, torch.zeros_like(weights))[None])

    with seeded(seed), torch.enable_grad():
        parameters = [parameter for parameter in flow.parameters() if parameter.requires_grad]
        optimizer = torch.optim.Adam([{"params": parameters}], betas=(0.9, 0.99), fused=True)
        for step in range(steps if parameters else 0):
            optimizer.param_groups[0]["lr"] = learning_rate * min(1, (step + 1) / WARM_UP, 2 - 2 * step / steps)
            loss = -log_weights(batch_size, min(1, 0.01 + step / (anneal * steps)) if anneal else 1).mean()
            loss.backward()
            if not (loss + torch.nn.utils.clip_grad_norm_(parameters, MAX_GRADIENT)).isfinite():
                optimizer.zero_grad()
                raise SurflowError(
                    f"At step {step + 1} the loss or its gradient is not finite. The log-density must be finite on "
                    f"all of {flow.space}; if its support is smaller, build the flow on that."
                )
            optimizer.step()
            optimizer.zero_grad()
        with torch.no_grad():
            draws = torch.cat(
                [log_weights(n) for n in piece_sizes(samples, CHUNK_VALUES // flow.space.size)]
            ).double()
    weighed = weigh(draws[None])
    share = weighed.effective_number.item() / samples
    error = math.sqrt(max(0, 1 / share - 1) / samples)
    return Normalizer(weighed.log_sum.item() - math.log(samples), error, draws.mean().item(), share)
