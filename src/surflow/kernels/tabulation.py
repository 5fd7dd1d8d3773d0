"""Piecewise polynomials for the Gaussianizing maps of mixtures that all rows share.

A fitted map is one fixed function of one number. A polynomial gives it in a fraction of the time
that the sum over its components takes, and its inverse without a search.

The pieces are centred on the multiples of 1 / `PIECES_PER_UNIT` up to `REACH`, in x for the map
and in z for its inverse. Each interpolates the function at Chebyshev points. A piece that would
miss float32's accuracy holds NaN, as does the first, which stands for all values beyond the reach.
The kernels compute those values in full, so the tails are never approximated.

Shapes:
    mixtures: (maps, 3, components, 1).
    table: (maps, pieces, functions, `TERMS`), the coefficients of the powers of the distance from
        the piece's centre, in widths of a piece.

References:
    Trefethen (2019), Approximation Theory and Approximation Practice.
    <https://doi.org/10.1137/1.9781611975949>
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from . import mixture
from .constants import PIECES_PER_UNIT, REACH, TERMS

# Of the last Chebyshev coefficient, which exceeds the error of a series that converges.
VALUE_TOLERANCE = 2e-6
LOG_SLOPE_TOLERANCE = 1e-5


def tabulate_maps(mixtures: Tensor) -> Tensor:
    """The table of z and log dz/dx, as functions of x."""
    x = _nodes(len(mixtures))
    z, log_slope = mixture.encode(x, mixtures)
    table = torch.stack(
        [_interpolate(z, VALUE_TOLERANCE), _interpolate(log_slope, LOG_SLOPE_TOLERANCE)], dim=2
    )
    return _refuse(table, _near_narrow_components(mixtures))


def tabulate_inverses(mixtures: Tensor) -> Tensor:
    """The table of x, as a function of z."""
    x = mixture.decode(_nodes(len(mixtures)), mixtures)
    table = _interpolate(x, VALUE_TOLERANCE)[:, :, None]
    return _refuse(table, torch.tensor(False))


class LastTable:
    """Keeps the latest table that a function made, for as long as the mixtures stay the same."""

    def __init__(self, tabulate: Callable[[Tensor], Tensor]) -> None:
        self.tabulate = tabulate
        self.kept: tuple[Tensor, Tensor] | None = None  # one attribute, which threads swap whole

    def __call__(self, mixtures: Tensor) -> Tensor:
        kept = self.kept
        if kept is None or not torch.equal(kept[0], mixtures):
            kept = mixtures, self.tabulate(mixtures)
            self.kept = kept
        return kept[1]

    def __getstate__(self) -> dict[str, object]:
        """Leave the table out of copies."""
        return {"tabulate": self.tabulate, "kept": None}


def _centres() -> Tensor:
    last = REACH * PIECES_PER_UNIT
    return torch.arange(-last, last + 1, dtype=torch.float64, device="cpu") / PIECES_PER_UNIT


def _offsets() -> Tensor:
    """The Chebyshev points of a piece, in its widths, rounded so that float32 holds every node.

    They include both ends, so a monotone function cannot jump unseen.
    """
    angles = torch.linspace(math.pi, 0, TERMS, dtype=torch.float64, device="cpu")
    return (angles.cos() * 2**15).round() / 2**16


def _nodes(maps: int) -> Tensor:
    nodes = _centres()[:, None] + _offsets() / PIECES_PER_UNIT
    return nodes.flatten().float().expand(maps, -1)


def _interpolate(values: Tensor, tolerance: float) -> Tensor:
    """The coefficients, (maps, pieces, `TERMS`), from the values at the nodes."""
    values = values.unflatten(1, (-1, TERMS)).double()
    from_values = torch.linalg.inv(torch.linalg.vander(_offsets()))
    coefficients = (values @ from_values.T).float()
    # The leading coefficient of the Chebyshev polynomial of degree n on [-½, ½] is 4ⁿ / 2. A
    # function that is even about the centre has no odd terms, so the last two both count.
    last = coefficients[..., -1].abs() * (2 / 4 ** (TERMS - 1))
    last_but_one = coefficients[..., -2].abs() * (2 / 4 ** (TERMS - 2))
    converged = torch.maximum(last, last_but_one / 8) < tolerance
    return torch.where(converged[..., None], coefficients, math.nan)


def _near_narrow_components(mixtures: Tensor) -> Tensor:
    """The pieces, (maps, pieces), in which a component's peak could lie unseen between nodes."""
    _, locations, log_scales = mixtures.unbind(1)
    scales = log_scales.exp()
    narrow = scales < 0.1 / PIECES_PER_UNIT
    near = (locations - _centres().float()).abs() < 0.5 / PIECES_PER_UNIT + 20 * scales
    return (narrow & near).any(1)


def _refuse(table: Tensor, pieces: Tensor) -> Tensor:
    """Fill these pieces with NaN, and put one more such piece first."""
    table = table.masked_fill(pieces[..., None, None], math.nan)
    return torch.cat([torch.full_like(table[:, :1], math.nan), table], dim=1)
