"""A conditional flow for the vector at each place, such as a profile or a spectrum.

Places are independent, and each vector depends on the conditioning field at its own place alone.
"""

import torch
from torch import Tensor, nn

from surflow import layers, maps
from surflow.common.errors import SurflowError
from surflow.core.interfaces import Layer
from surflow.core.randomness import random_permutation
from surflow.densities import Normal
from surflow.flows.flow import Flow
from surflow.nets.features import Features
from surflow.spaces import Interval, Real
from surflow.training import Rows, Task, whole_score

from .conditioning import Conditioning, Examples, average_onto
from .constants import InverseConstants

MAX_TRAINING_VALUES = 2**23
ROWS_AT_ONCE = 2**13
MAX_OFFSET = 0.499999  # in steps: just inside the interval that rounds to a value


class ProfileFlow(nn.Module):
    """The distribution of fields of shape (fields, size, height, width), place by place.

    The flow starts as the conditional Gaussian, and its couplings learn what that misses.

    Args:
        size: the length of a vector.
        condition_size: the conditioning field's levels, or 0 if it only marks the missing values.
        constants: the sizes of the flow.
        step: for a vector that was rounded to the conditioning field, the step of that rounding.
            The flow is then of its offsets from the rounded values, in steps.
    """

    def __init__(
        self, size: int, condition_size: int, constants: InverseConstants, step: float | None = None
    ) -> None:
        super().__init__()
        self.size = size
        self.step = step
        self.value_scaler = Features(Real(size))
        self.condition_scaler = Features(Real(condition_size)) if condition_size else None

        stack: list[Layer] = [layers.Unbound()] if step else []
        stack.append(layers.Linear())
        stack.append(layers.Marginal(maps.Affine(), constants.profile_affine_hidden))
        for swap in (False, True) if size > 1 else (False,):
            mixture = maps.LogitMixture(constants.profile_components)
            stack.append(layers.Coupling(mixture, constants.profile_coupling_hidden, swap))
        stack.append(layers.Linear())
        space = Interval(size, -0.5, 0.5) if step else Real(size)
        self.flow = Flow(space, stack, Normal(), condition_size)

    def log_prob(self, values: Tensor, conditioning: Conditioning) -> Tensor:
        """Each field's log-density, of shape (fields,). Places with a missing value add nothing."""
        conditions = _as_rows(conditioning.field)
        complete = conditions.isfinite().all(1)
        inputs = self._flow_inputs(_as_rows(values)[complete], conditions[complete])
        batches = zip(*(tensor.split(ROWS_AT_ONCE) for tensor in inputs), strict=True)
        flow_scores = torch.cat([self.flow.log_prob(*batch) for batch in batches])
        if self.step:
            log_scale = self.size * conditions.new_tensor(self.step).log()
        else:
            log_scale = self.value_scaler.scale.log().sum()
        scores = conditions.new_zeros(len(conditions))
        scores[complete] = flow_scores.double() - log_scale
        return scores.view(len(values), -1).sum(1)

    def sample(self, conditioning: Conditioning) -> Tensor:
        """One field for each conditioning field."""
        field = conditioning.field
        conditions = _as_rows(field)
        complete = conditions.isfinite().all(1)
        batches = conditions[complete].split(ROWS_AT_ONCE)
        draws = torch.cat([self._sample_flow(batch) for batch in batches]).double()
        rows = conditions.new_full((len(conditions), self.size), torch.nan)
        if self.step:
            rows[complete] = conditions[complete] + self.step * draws.clamp(-MAX_OFFSET, MAX_OFFSET)
        else:
            rows[complete] = self.value_scaler.centre + self.value_scaler.scale * draws
        return rows.view(len(field), *field.shape[2:], self.size).movedim(-1, 1)

    def training_task(self, batches: list[Examples], deadline: float) -> Task:
        """Initialise the flow, and return its task on a random set of places."""
        values, conditioning, held_out = batches[0]  # any other has the same places, in patches
        conditions = _as_rows(conditioning.field)
        chosen = conditions.isfinite().all(1).nonzero()[:, 0]
        chosen = chosen[random_permutation(len(chosen))[: MAX_TRAINING_VALUES // self.size]]
        is_held = average_onto(held_out, values).flatten()[chosen] > 0.5
        if not 0 < is_held.sum() < len(is_held) - 10:
            raise SurflowError(
                "Too few profiles are without gaps, on one side or the other of the held-out "
                "blocks."
            )
        vectors = _as_rows(values)[chosen]
        conditions = conditions[chosen]
        self.value_scaler.initialize(vectors[~is_held], None)
        if self.condition_scaler:
            self.condition_scaler.initialize(conditions[~is_held], None)

        inputs = self._flow_inputs(vectors, conditions)
        tensors = tuple(tensor.to(torch.get_default_dtype()) for tensor in inputs)
        rows = Rows(tensors, torch.ones_like(conditions[:, 0]))
        training = rows.subset(~is_held)
        self.flow.initialize(*training.tensors)
        return Task(self.flow, whole_score, training, rows.subset(is_held))

    def _flow_inputs(self, vectors: Tensor, conditions: Tensor) -> tuple[Tensor, ...]:
        """The flow's data, and its context if it has one."""
        if self.step:
            x = ((vectors - conditions) / self.step).clamp(-MAX_OFFSET, MAX_OFFSET)
        else:
            x = self.value_scaler(torch.float64, vectors)
        if self.condition_scaler:
            return x, self.condition_scaler(torch.float64, conditions)
        return (x,)

    def _sample_flow(self, conditions: Tensor) -> Tensor:
        if self.condition_scaler:
            return self.flow.sample((), self.condition_scaler(torch.float64, conditions))
        return self.flow.sample(len(conditions))


def _as_rows(fields: Tensor) -> Tensor:
    """From (fields, levels, height, width) to (places, levels)."""
    return fields.movedim(1, -1).flatten(0, 2)
