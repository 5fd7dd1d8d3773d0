"""What the conditional models of maps and of profiles take: a conditioning field, and examples."""

from typing import NamedTuple, TypeAlias

from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

Span: TypeAlias = tuple[float, float] | None


class Conditioning(NamedTuple):
    """What is known of some fields before their values are scored or drawn.

    Attributes:
        field: the conditioning field, on the grid of the values, such as the means of pairs of
            cells. It is NaN where the values are missing.
        site_features: static features of each place, on a grid of any fineness.
        share: for pairs of cells, the first one's share of the pair's weight.
        span: for drawing pairs, the least and the greatest value that is wanted.
    """

    field: Tensor
    site_features: Tensor
    share: Tensor | None = None
    span: Span = None


class Examples(NamedTuple):
    """A batch of training data for a conditional model."""

    values: Tensor
    conditioning: Conditioning
    held_out: Tensor  # 1 at the places that are held out and 0 elsewhere, on the finest grid


def average_onto(x: Tensor, like: Tensor) -> Tensor:
    """The means of x over the cells of another field's grid."""
    return adaptive_avg_pool2d(x, (like.shape[2], like.shape[3]))
