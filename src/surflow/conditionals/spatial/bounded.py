"""A number within limits that differ from row to row, which may have atoms at them.

A network gives a mixture of logistics with density f, and two gains g. With B and A the mixture's
masses below and above the limits, and I that between them,

    p(t) = f(t) / Z,    P(lower limit) = g₀ B / Z,    P(upper limit) = g₁ A / Z,

where Z = I + g₀ B + g₁ A. Gains of 1 censor the mixture, and gains of 0 truncate it. A limit that
lies far from the mixture is never drawn, whatever its gain.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from surflow.conditionals.autoregressive.constants import TableConstants
from surflow.conditionals.autoregressive.factors import Factors, Size
from surflow.conditionals.column.mixture import FAR, bounded_scales, starting_parameters
from surflow.core.randomness import uniform_like
from surflow.core.stats import choose
from surflow.kernels.cells import log_cell_mass

INSIDE, AT_LOWER, AT_UPPER = range(3)
NARROW = 1e-6  # the mass of a cell this wide, over its width, is a density
FURTHEST = 1e6  # a limit beyond this is as good as none
MOST_GAIN = 15.0  # as a log


class BoundedFactor(Factors):
    """One network for such a number.

    In every method `limits` is (rows, 2), and `has_atom` is (rows, 2): whether each is an atom.

    Args:
        inputs: the number of its inputs.
        size: that of the network.
        components: those of the mixture, an even number.
        is_bounded: whether any row has a finite limit.
    """

    def __init__(self, inputs: int, size: Size, components: int, is_bounded: bool) -> None:
        mixture = starting_parameters(2 * components, circular=False)[:, :components]
        bias = torch.cat([torch.zeros(2), mixture.flatten()])
        super().__init__([0], [inputs], size, bias, TableConstants(max_inputs=inputs))
        self.is_bounded = is_bounded

    def log_prob(self, networks: Tensor | None, features: Tensor, *targets: Tensor) -> Tensor:
        """(1, rows), from the numbers, their outcomes, the limits and `has_atom`."""
        t, outcomes, limits, has_atom = targets
        log_gains, mixture = self._parameters_for(features, has_atom)
        t = t.to(features.dtype).clamp(-FAR, FAR)
        cells = [torch.stack([t, t, torch.full_like(t, NARROW)])]
        if not self.is_bounded:
            return log_cell_mass(mixture[None], cells[0][None, :, None]) - math.log(NARROW)

        width = limits.clamp(-FURTHEST, FURTHEST).diff()[:, 0].to(t).clamp(min=1e-20)
        lower, upper = limits.to(t).clamp(-FURTHEST, FURTHEST).T
        far = torch.full_like(t, FAR)
        for edges in [(lower, upper, width), (-far, lower, far), (upper, far, far)]:
            cells.append(torch.stack(edges))
        masses = log_cell_mass(mixture.expand(4, -1, -1, -1), torch.stack(cells)[:, :, None])
        density = masses[:1] - math.log(NARROW)
        atoms = masses[2:] + log_gains
        normaliser = torch.cat([masses[1:2], atoms]).logsumexp(0)
        return torch.cat([density, atoms]).gather(0, outcomes[None]) - normaliser

    def sample(self, features: Tensor, limits: Tensor, has_atom: Tensor) -> tuple[Tensor, Tensor]:
        """Draw each row's number, in float64, and its outcome."""
        log_gains, (logits, locations, log_scales) = self._parameters_for(features, has_atom)
        scales = bounded_scales(log_scales)
        lower, upper = (limits.clamp(-FURTHEST, FURTHEST).T[:, None] - locations) / scales
        inside = logsigmoid(upper) + logsigmoid(-lower) + torch.log(-torch.expm1(lower - upper))
        masses = [inside, logsigmoid(lower) + log_gains[0], logsigmoid(-upper) + log_gains[1]]
        chosen = choose((torch.stack(masses) + logits).flatten(0, 1).softmax(0))
        outcomes = chosen // len(logits)
        component = chosen[None] % len(logits)

        # The quantile within the limits, counted from the tail in which they lie.
        lower, upper, location, scale = (
            part.gather(0, component)[0] for part in (lower, upper, locations, scales)
        )
        sign = torch.where(lower + upper > 0, -1, 1)
        level = uniform_like(lower).clamp(1e-16, 1 - 1e-16)
        log_tail = torch.logaddexp(
            logsigmoid(sign * lower) + (-level).log1p(), logsigmoid(sign * upper) + level.log()
        )
        standard = sign * (log_tail - torch.log(-torch.expm1(log_tail)))
        return (location + scale * standard).clamp(*limits.T), outcomes

    def _parameters_for(self, features: Tensor, has_atom: Tensor) -> tuple[Tensor, Tensor]:
        """(2, rows) log gains, and the mixture's (3, components, rows) raw parameters."""
        outputs = self.outputs(None, features)[0]
        log_gains = outputs[:2].clamp(-MOST_GAIN, MOST_GAIN).masked_fill(~has_atom.T, -1e30)
        return log_gains, outputs[2:].unflatten(0, (3, -1))
