"""The mixture of logistics with which a network describes the numeric part of a column.

With σ the logistic function, weights π, locations μ and scales s, its CDF is

    F(t) = Σₖ πₖ σ((t - μₖ) / sₖ).

A network gives raw parameters of shape (networks, 3, components, rows): logits, locations and log
scales. They are standardised, that is, measured from a centre in units of a spread. The components
are divided evenly between the column's two views, and each view has its own centre and spread.

References:
    Salimans et al. (2017), PixelCNN++: Improving the PixelCNN with Discretized Logistic Mixture
    Likelihood and Other Modifications.
    <https://arxiv.org/abs/1701.05517>
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from surflow.core.randomness import uniform_like
from surflow.core.stats import choose
from surflow.kernels.constants import MAX_LOG_SCALE, MIN_LOG_SCALE
from surflow.kernels.tails import mixture_fields, mixture_tails

from .axis import Cell
from .coding import VIEWS
from .constants import ColumnConstants

FAR = 1e12  # stands for infinity in the kernel that scores cells
LOG_NARROW = -30.0  # the mass of a cell this narrow gives the density to 9 digits


class Mixture(NamedTuple):
    """A mixture for each row. Each field is (views, components, rows), in that view's units.

    A row's weights add up to 1 over both views together.
    """

    weights: Tensor
    locations: Tensor
    scales: Tensor

    @classmethod
    def from_parameters(cls, parameters: Tensor, centres: Tensor, spreads: Tensor) -> "Mixture":
        """The average of several networks' mixtures, which has the components of them all.

        Args:
            parameters: (networks, 3, components, rows) raw parameters.
            centres: (views, rows) the points from which the locations are measured.
            spreads: (views, 1) or (views, rows), the units of the locations and the scales.
        """
        return cls(*mixture_fields(parameters.unflatten(2, (VIEWS, -1)), centres, spreads))

    def tails(self, points: Tensor) -> Tensor:
        """(2, rows): the mass below and above each row's point, which is (views, rows)."""
        return mixture_tails(*self, points)


class MixtureDraw(NamedTuple):
    value: Tensor
    component: Tensor  # the index of the component that it came from
    level: Tensor  # the uniform draw: the value is this quantile of that component


def sample_mixture(weights: Tensor, locations: Tensor, scales: Tensor) -> MixtureDraw:
    """Draw from mixtures of logistics: a component k, then u uniform, and so μₖ + sₖ logit(u).

    The arguments are (components, *batch), and the results (*batch,). Values are float64.
    """
    component = choose(weights)
    location = locations.gather(0, component[None])[0].double()
    scale = scales.gather(0, component[None])[0]
    level = uniform_like(location).clamp(min=1e-17)  # 0 has no logit
    return MixtureDraw(location + scale * level.logit(), component, level)


def bounded_scales(log_scales: Tensor) -> Tensor:
    """The scales in float64, within the limits that the kernel applies when it scores cells."""
    return log_scales.double().clamp(MIN_LOG_SCALE, MAX_LOG_SCALE).exp()


def starting_parameters(components: int, circular: bool) -> Tensor:
    """The (3, components) raw parameters of an untrained network, the same in both views.

    On a circle the components are evenly spaced. On a line they are together close to a standard
    normal, as the residuals of a regression often are.
    """
    count = components // VIEWS
    if circular:
        locations = torch.arange(count) / count
        log_scales = torch.zeros(count)
    else:
        locations = 0.85 * torch.special.ndtri((torch.arange(count) + 0.5) / count)
        # A logistic's variance is s² π² / 3. It makes up what the locations lack of 1.
        squared_scale = 3 * (1 - locations.square().mean()) / math.pi**2
        log_scales = torch.full((count,), 0.5 * math.log(squared_scale))
    return torch.stack([torch.zeros(count), locations, log_scales]).repeat(1, VIEWS)


def wrap_parameters(parameters: Tensor, constants: ColumnConstants) -> Tensor:
    """Raw parameters for a circle, in which each component appears once for every winding.

    A wrapped density is Σₙ p(t + n) over whole turns n, here from -windings to windings. The copies
    share their component's weight, so the result's mass within one turn is 1 / (2 windings + 1).
    """
    logits, locations, log_scales = parameters.unsqueeze(3).unbind(1)
    turns = torch.arange(-constants.windings, constants.windings + 1).to(parameters)[:, None]
    locations = locations % 1 + turns
    log_scales = logsigmoid(log_scales) + math.log(constants.widest_on_a_circle)
    return torch.stack(torch.broadcast_tensors(logits, locations, log_scales), 1).flatten(2, 3)


def scale_cells(cells: Cell, spreads: Tensor, discrete: bool) -> tuple[Tensor, Tensor]:
    """Cells in units of each view's spread, in the form that the kernel scores.

    The kernel knows only masses. So a continuous value becomes a very narrow cell, and a cell that
    is narrower still is widened to that.

    Args:
        cells: each field is (views, rows).
        spreads: (views, 1) or (views, rows).
        discrete: whether the column has a lattice.

    Returns:
        (3, views, rows) lower edges, upper edges and widths; and (rows,) the log of the factor by
        which the widths were stretched, which must be taken off the kernel's log mass.
    """
    log_width = cells.log_width - spreads.log()
    log_stretch = LOG_NARROW - log_width.detach().amax(0)
    if discrete:
        log_stretch = log_stretch.clamp(min=0)
    width = (log_width + log_stretch).exp().clamp(1e-22, FAR)
    return torch.stack([cells.lower / spreads, cells.upper / spreads, width]), log_stretch
