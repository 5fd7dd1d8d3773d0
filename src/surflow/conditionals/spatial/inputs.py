"""From the kriging of a cell to its network's inputs, and the start that the network corrects.

Most inputs are in units of the local scale, which is how rough the neighbours are. So one network
serves calm and stormy places alike. The numbers here are part of the model file's format.
"""

import torch
from torch import Tensor, nn

from surflow.conditionals.correction.features import UNITS, CellFeatures
from surflow.conditionals.correction.networks import Start

from .kriging import NEAREST, Kriged
from .orders import NEIGHBOURS

SHOWN = 16  # of the cell's own innovations
SHOWN_OF_COVARIATE = 5
# The local scale lies between these multiples of the typical one. With no upper limit, rough draws
# could make the next ones rougher without end.
CALMEST = 0.05
ROUGHEST = 50.0
WINDOW = (-1.2, -0.4, 0.4, 1.2)  # spreads around the mean, at which the marginal's height is read
WIDE = 8.0
LIMIT = 7.0  # of a standardised input

# The first innovation is the level of the field, and says nothing of its roughness.
_WEIGHTS = torch.tensor([0.0] + [1 / (3 + k) for k in range(1, NEIGHBOURS)], dtype=torch.float32)


class Standardizer(nn.Module):
    """Centres and scales a network's inputs, and limits them to about their range in training."""

    centres: Tensor
    scales: Tensor
    limits: Tensor

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.register_buffer("centres", torch.zeros(inputs))
        self.register_buffer("scales", torch.ones(inputs))
        self.register_buffer("limits", torch.tensor([[-LIMIT], [LIMIT]]).repeat(1, inputs))

    def fit(self, inputs: Tensor) -> None:
        self.centres.copy_(inputs.mean(0))
        self.scales.copy_(inputs.std(0, correction=0).clamp(min=0.4))
        extremes = torch.stack(inputs.aminmax(dim=0)).to(self.centres)
        self.limits.copy_(((extremes - self.centres) / self.scales).clamp(-LIMIT, LIMIT))

    def forward(self, inputs: Tensor) -> Tensor:
        return (inputs.to(self.centres) - self.centres).div_(self.scales).clamp_(*self.limits)


def count_inputs(features: CellFeatures, covariates: int) -> int:
    """The number of columns that `describe` gives."""
    own = count_kriging_inputs() + 5 + (features.width - 2) * (1 + NEAREST)
    return own + covariates * (8 + SHOWN_OF_COVARIATE)


def count_kriging_inputs() -> int:
    """The number of columns that `describe_kriging` gives."""
    return SHOWN + 3 * NEAREST + 8


def local_scales(kriged: Kriged) -> Tensor:
    """(rows, whitened channels): the root mean square of the innovations, the nearest first."""
    weight = (kriged.slots >= 0).float() @ _WEIGHTS
    squares = kriged.innovations.square() @ _WEIGHTS
    prior_weight = (0.8 - weight[:, None]).clamp(min=0)  # that of the typical scale, which is 1
    mean_squares = (squares + prior_weight) / (weight[:, None] + prior_weight)
    return (mean_squares + CALMEST**2).sqrt().clamp(max=ROUGHEST)


def covariate_errors(kriged: Kriged, at_cell: Tensor) -> Tensor:
    """(rows, covariates): each one's own kriging error at the cell, or 0 if it is unknown there."""
    count = kriged.innovations.shape[1] - 1
    errors = at_cell[:, 1 : 1 + count] - kriged.means[:, 1 : 1 + count]
    return errors * at_cell[:, 1 + count : 1 + 2 * count]


def with_regression(kriged: Kriged, at_cell: Tensor, slopes: Tensor) -> Kriged:
    """Krige only what a regression on the first covariates leaves. This is regression kriging.

    A cell keeps plain kriging if the regression makes its neighbours much rougher.
    """
    count = kriged.innovations.shape[1] - 1
    slopes = nn.functional.pad(slopes, (0, count - len(slopes)))
    known_slopes = slopes * at_cell[:, 1 + count : 1 + 2 * count]
    own = kriged.innovations[:, 0]
    left = own - (known_slopes[..., None] * kriged.innovations[:, 1:]).sum(1)
    holds = left.square() @ _WEIGHTS <= 2 * own.square() @ _WEIGHTS + CALMEST**2
    kriged.means[:, 0] += holds * (covariate_errors(kriged, at_cell) @ slopes)
    kriged.innovations[:, 0] = left.where(holds[:, None], own)
    return kriged


def describe_kriging(kriged: Kriged, scale: Tensor, spread: Tensor) -> list[Tensor]:
    """(rows, some) inputs on the first channel's neighbours: their values and where they lie."""
    innovations = kriged.innovations[:, 0] / scale[:, None]
    mean = kriged.means[:, :1]
    nearest = (kriged.nearest[:, 0] - mean) / spread[:, None]
    is_found = kriged.slots >= 0
    distances = kriged.offsets.square().sum(1).log1p() / 2
    directions = kriged.offsets * (distances / distances.exp())[:, None]
    summary = [
        innovations[:, 1:5].square().mean(1).add(0.01).log(),
        scale.log(),
        kriged.deviations.log(),
        is_found.float().mean(1),
        distances[kriged.slots[:, 0]],
        distances[kriged.slots[:, 7]],
        distances[kriged.slots[:, 15]],
    ]
    return [
        innovations[:, 1 : SHOWN + 1],
        nearest.asinh(),
        directions[kriged.slots[:, :NEAREST]].flatten(1),
        torch.stack(summary, 1),
        (mean / spread[:, None]).clamp(-4, 4),  # far from any neighbour, the mean draws a cell back
    ]


def describe(
    features: CellFeatures, kriged: Kriged, at_cell: Tensor, normal: Tensor, size: float
) -> tuple[Tensor, Start]:
    """The (rows, inputs) of some cells, and their start.

    Args:
        features: those of the cells' variable.
        kriged: the kriging of a canvas from `Evidence`.
        at_cell: (rows, channels) that canvas at the cells themselves. Only the covariates are read.
        normal: (rows,) what was taken from the first feature to make it an anomaly.
        size: the root mean square of all those anomalies.
    """
    covariates = kriged.innovations.shape[1] - 1
    scales = local_scales(kriged)
    scale = scales[:, 0]
    spread = (kriged.deviations * scale).clamp(max=4 * size)
    spread = spread.where(kriged.slots[:, 0] >= 0, size).hypot(_least_spread(features))
    level = kriged.means[:, 0] + normal
    others = slice(1 + 2 * covariates, None)
    second = kriged.means[:, others][:, 0]
    start, phase = _start(features, level, second, spread)

    centre, width = (part[1].float().cpu() for part in start)
    skew = (second * UNITS[1] - centre) / width
    summary = [level, second, skew.asinh(), (width / spread).log(), phase]
    inputs = describe_kriging(kriged, scale, spread)
    inputs.append(torch.stack(summary, 1))
    inputs.append(kriged.means[:, others][:, 1:])
    inputs.append(kriged.nearest[:, others][:, 1:].flatten(1))
    if covariates:
        inputs.append(_describe_covariates(kriged, at_cell, scales, spread))
    return torch.cat(inputs, 1), start


def _describe_covariates(kriged: Kriged, at_cell: Tensor, scales: Tensor, spread: Tensor) -> Tensor:
    """Each covariate's own kriging error at the cell, and how well its neighbours' match ours."""
    count = scales.shape[1] - 1
    values = slice(1, 1 + count)
    flags = slice(1 + count, 1 + 2 * count)
    errors = at_cell[:, values] - kriged.means[:, values]
    standard_errors = (errors / (kriged.deviations[:, None] * scales[:, values])).clamp(-6, 6)
    innovations = kriged.innovations / scales[..., None]
    weighted = innovations[:, :1] * (_WEIGHTS / _WEIGHTS.sum())
    correlations = (innovations[:, values] * weighted).sum(2).clamp(-1, 1)
    parts = [
        (errors / spread[:, None]).clamp(-6, 6),
        standard_errors,
        correlations,
        correlations * standard_errors,
        (scales[:, values] / scales[:, :1]).log(),
        at_cell[:, values],
        at_cell[:, flags],
        kriged.means[:, flags],
        innovations[:, values, 1 : SHOWN_OF_COVARIATE + 1].flatten(1),
    ]
    return torch.cat(parts, 1)


def _least_spread(features: CellFeatures) -> Tensor:
    """A fifth of a step on a lattice, in the units of the first feature."""
    coding = features.coding
    if features.has_numbers and coding.column.step and not features.circular:
        return (0.2 / coding.axis.scale).float().cpu()
    return torch.tensor(1e-6, dtype=torch.float32)


def _start(
    features: CellFeatures, level: Tensor, second: Tensor, spread: Tensor
) -> tuple[Start, Tensor]:
    """The start in both views, and where the mean lies among the marginal's heaps."""
    like = features.coding.log_frequencies
    if features.circular or not features.has_numbers:
        means = torch.stack([level, second]).to(like)
        return Start.of(features, means, torch.ones_like(means)), torch.zeros_like(level)
    mean = level.to(like)
    deviation = spread.to(like)
    # Where only some cells of a lattice occur, the height is a staircase. A window smooths it.
    # The window may lie on one stair, so a far wider one sets the least width.
    window = like.new_tensor([*WINDOW, -WIDE, WIDE])[:, None]
    *heights, far_below, far_above = features.coding.marginal.height(mean + window * deviation)
    centre = torch.stack(heights).mean(0)
    least = (far_above - far_below) / (8 * WIDE) + 1e-6 * deviation
    width = ((heights[-1] - heights[0]) / (WINDOW[-1] - WINDOW[0])).hypot(least)
    phase = ((heights[1] + heights[2]) / 2 - centre) / width
    start = Start(torch.stack([mean, centre]), torch.stack([deviation, width]))
    return start, phase.float().cpu()
