"""The linear steps of a forward operator, each with a model of the detail that it loses.

Tensors of fields are (fields, levels, height, width). `weights` are the areas of the finest cells,
which are 0 on land, and `site_features` are static features of those cells.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_max_pool2d, pad

from surflow import splits
from surflow.core.modules import ModuleList
from surflow.spaces import Real
from surflow.spaces.blocks import from_blocks, to_blocks

from .conditioning import Conditioning, Span
from .constants import InverseConstants
from .profiles import ProfileFlow
from .rasters import Raster, Rasters

ConditionalModel = Raster | ProfileFlow


class Factor(NamedTuple):
    """One factor of some fields' density, p(values | conditioning), with the model of it."""

    model: ConditionalModel
    values: Tensor
    conditioning: Conditioning

    def log_prob(self, fields: int) -> Tensor:
        """Its log for each of so many fields, summed over any levels that are separate maps."""
        return self.model.log_prob(self.values, self.conditioning).view(fields, -1).sum(1)


def levels_as_maps(x: Tensor, levels: int) -> Tensor:
    """Each level as a map of its own. Something that the levels share is repeated."""
    return x.flatten(0, 1)[:, None] if x.shape[1] == levels else x.repeat_interleave(levels, 0)


class Stage(nn.Module):
    """A linear map from fine fields x to coarse ones y, with a model of x given y.

    log p(x | y) is the sum of the logs of its factors, plus `log_jacobian`.
    """

    def observe(self, x: Tensor, weights: Tensor) -> Tensor:
        """The coarse fields y."""
        raise NotImplementedError

    def factors(self, x: Tensor, weights: Tensor, site_features: Tensor) -> Iterator[Factor]:
        """The factors of p(detail | y)."""
        raise NotImplementedError

    def log_jacobian(self, x: Tensor) -> Tensor | float:
        """That of x → (y, detail), for each field, as far as the factors do not count it."""
        raise NotImplementedError

    def refine(self, y: Tensor, weights: Tensor, site_features: Tensor, span: Span) -> Tensor:
        """A draw of x, which `observe` maps to y exactly. Block means keep it in any `span`."""
        raise NotImplementedError


class Retrieval(Stage):
    """A matrix along the levels. The detail is in an orthonormal basis of its null space."""

    def __init__(self, matrix: np.ndarray, constants: InverseConstants) -> None:
        super().__init__()
        self.split = splits.Linear(matrix)
        coarse, null_space = self.split.build(Real((len(self.split.basis), 1, 1)))
        self.coarse_levels = coarse.size
        self.detail = ProfileFlow(null_space.size, coarse.size, constants)

    def observe(self, x: Tensor, weights: Tensor) -> Tensor:
        return self.split.split(x)[0]

    def factors(self, x: Tensor, weights: Tensor, site_features: Tensor) -> Iterator[Factor]:
        y, detail = self.split.split(x)
        yield Factor(self.detail, detail, Conditioning(y, site_features))

    def log_jacobian(self, x: Tensor) -> Tensor:
        places = x[:, 0].isfinite().sum((1, 2))
        return self.split.log_volume * places.double()

    def refine(self, y: Tensor, weights: Tensor, site_features: Tensor, span: Span) -> Tensor:
        return self.split.merge(y, self.detail.sample(Conditioning(y, site_features)))


class BlockMeans(Stage):
    """Block means, as a series of halvings along the two axes in turn, like a Haar transform.

    A halving replaces each pair of neighbours by its weighted mean, and so loses one number for
    each pair, which a raster model predicts. A block whose side is no power of two is padded with
    cells of no weight, as land is. Each level is a map of its own.

    Args:
        sides: a block's height and width.
        weighted: whether to use the weights. If not, all cells of the domain weigh the same.
        levels: the number of levels.
        rasters: makes the raster models.
    """

    def __init__(self, sides: Sequence[int], weighted: bool, levels: int, rasters: Rasters) -> None:
        super().__init__()
        self.sides = sides
        self.weighted = weighted
        vertical, horizontal = (math.ceil(math.log2(side)) for side in sides)  # halvings
        self.padded_sides = (2**vertical, 2**horizontal)
        self.windows: list[tuple[int, int]] = []  # the shape of each halving's pairs, finest first
        for done in range(max(vertical, horizontal)):
            if done < horizontal:
                self.windows.append((1, 2))
            if done < vertical:
                self.windows.append((2, 1))
        self.halvings = ModuleList(rasters.pairs(levels) for _ in self.windows)

    def observe(self, x: Tensor, weights: Tensor) -> Tensor:
        weights = self._cell_weights(weights, x.shape[2:])
        totals = to_blocks((x * weights).where(weights > 0, 0), self.sides).sum(-1)
        return totals / to_blocks(weights, self.sides).sum(-1)

    def factors(self, x: Tensor, weights: Tensor, site_features: Tensor) -> Iterator[Factor]:
        levels = x.shape[1]
        shares = self._shares(weights, x.shape[2:], levels)
        site_features = site_features.repeat_interleave(levels, 0)
        x = _resize_blocks(levels_as_maps(x, levels), self.sides, self.padded_sides, torch.nan)
        for halving, window, share in zip(self.halvings, self.windows, shares, strict=True):
            first, second = to_blocks(x, window).unbind(-1)
            x = torch.where(share < 1, share * first + (1 - share) * second, first)
            x = torch.where(share > 0, x, second)
            pairs = torch.cat([first, second], 1)
            yield Factor(halving, pairs, Conditioning(x, site_features, share))

    def log_jacobian(self, x: Tensor) -> float:
        return 0.0  # each pair's is in its factor

    def refine(self, y: Tensor, weights: Tensor, site_features: Tensor, span: Span) -> Tensor:
        levels = y.shape[1]
        grid = [blocks * side for blocks, side in zip(y.shape[2:], self.sides, strict=True)]
        shares = self._shares(weights, grid, levels)
        site_features = site_features.repeat_interleave(levels, 0)
        finest_first = list(zip(self.halvings, self.windows, shares, strict=True))
        x = levels_as_maps(y, levels)
        for halving, window, share in reversed(finest_first):
            pairs = halving.sample(Conditioning(x, site_features, share, span))
            x = from_blocks(pairs.movedim(1, -1)[:, None], window)
        return _resize_blocks(x, self.padded_sides, self.sides, 0).view(len(y), levels, *grid)

    def _cell_weights(self, weights: Tensor, grid: Sequence[int]) -> Tensor:
        if self.weighted:
            return weights
        return (adaptive_max_pool2d(weights, list(grid)) > 0).to(weights)

    def _shares(self, weights: Tensor, grid: Sequence[int], levels: int) -> Iterator[Tensor]:
        """For each halving, the first cell's share of each pair's weight; 0 or 1 beside land."""
        weights = levels_as_maps(self._cell_weights(weights, grid), levels)
        weights = _resize_blocks(weights, self.sides, self.padded_sides, 0)
        for window in self.windows:
            pairs = to_blocks(weights, window)
            weights = pairs.sum(-1)
            # A pole's cell may weigh next to nothing, and must not be taken for padding.
            share = (pairs[..., 0] / weights).clamp(1e-12, 1 - 1e-12)
            yield share.where(pairs[..., 0] > 0, 0).where(pairs[..., 1] > 0, 1)


def _resize_blocks(x: Tensor, old: Sequence[int], new: Sequence[int], fill: float) -> Tensor:
    """Pad or crop each block of the maps at its far edges, from the old sides to the new."""
    blocks = to_blocks(x, old).unflatten(-1, old)
    resized = pad(blocks, [0, new[1] - old[1], 0, new[0] - old[0]], value=fill)
    return from_blocks(resized.flatten(-2), new)
