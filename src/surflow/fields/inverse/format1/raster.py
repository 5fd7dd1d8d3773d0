"""Raster-order autoregression: a map, cell by cell, along each row and from row to row.

    p(map | conditioning field) = Π over cells p(cell | earlier cells, conditioning field)

A cell depends only on a small square around it, and one network serves every cell. So a map of any
size can be scored exactly, and drawn without seams.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from surflow.fields.inverse.conditioning import Conditioning, average_onto
from surflow.fields.inverse.constants import InverseConstants

from .parametrizations import Cells, Parametrization
from .scalar import Scalar

CELLS_AT_ONCE = 2**14


class RasterAutoregression(nn.Module):
    """The distribution of maps of shape (maps, values_per_cell, height, width).

    The work is done on a canvas of shape (maps, height, width, channels), with a margin of NaN so
    that every cell has a whole neighbourhood. Its channels are the cell's values, its condition,
    its share and its site features. A position is an index into the canvas's flattened cells.

    Args:
        parametrization: turns a cell's values into the one number that is predicted.
        constants: the sizes of the neighbourhood and of the network.
        conditional: false if the conditioning field only marks the missing values.
    """

    log_offset: Tensor  # zero-inflated values are compared as log(value + log_offset)

    def __init__(
        self,
        parametrization: Parametrization,
        constants: InverseConstants,
        conditional: bool = True,
    ) -> None:
        super().__init__()
        self.parametrization = parametrization
        self.conditional = conditional
        self.reach = constants.reach
        neighbours = (2 * self.reach + 1) ** 2
        self.earlier = neighbours // 2  # the neighbours that come before the centre

        compared = self.earlier * parametrization.values_per_cell
        if conditional:
            compared += neighbours
        features = compared + neighbours + constants.site_features + 1  # as `_features` joins them
        if parametrization.zero_inflated:
            features += compared
        self.scalar = Scalar(features, parametrization.link, constants.components, constants.hidden)
        self.register_buffer("log_offset", torch.ones(()))

    def log_prob(self, values: Tensor, conditioning: Conditioning) -> Tensor:
        """Each map's log-density, of shape (maps,)."""
        canvas = self._canvas(values, conditioning)
        cells_per_map = canvas.shape[1:3].numel()
        scores = values.new_zeros(len(values))
        for positions in self._free_positions(canvas).split(CELLS_AT_ONCE):
            number, features, allowed, log_jacobian = self._encode(canvas, positions)
            terms = self.scalar.log_prob(number, features, allowed) + log_jacobian
            scores.index_add_(0, positions // cells_per_map, terms)
        return scores

    def sample(self, conditioning: Conditioning) -> Tensor:
        """One map for each conditioning field, by wavefront sampling."""
        parametrization = self.parametrization
        n = parametrization.values_per_cell
        canvas = self._canvas(conditioning.field.expand(-1, n, -1, -1), conditioning)
        flat = canvas.flatten(0, 2)  # a view, through which the draws are written
        flat[:, :n] = parametrization.forced_values(flat[:, n], flat[:, n + 1])
        for positions in self._wavefronts(canvas):
            features, cells = self._features(canvas, positions)
            number = self.scalar.sample(features, parametrization.allowed_outcomes(cells.condition))
            flat[positions, :n] = parametrization.decode(number, cells)
        inside = slice(self.reach, -self.reach)
        return canvas[:, inside, inside, :n].permute(0, 3, 1, 2)

    def _canvas(self, values: Tensor, conditioning: Conditioning) -> Tensor:
        field, site_features, share, _ = conditioning
        if share is None:
            share = field  # it only fills the channel, which nothing but a pair reads
        parts = (values, field, share, average_onto(site_features, values))
        channels = [part.expand(len(values), -1, *values.shape[2:]) for part in parts]
        padded = pad(torch.cat(channels, 1), [self.reach] * 4, value=torch.nan)
        return padded.permute(0, 2, 3, 1).contiguous()

    def _free_positions(self, canvas: Tensor) -> Tensor:
        n = self.parametrization.values_per_cell
        is_free = self.parametrization.is_free(canvas[..., n], canvas[..., n + 1])
        return is_free.flatten().nonzero()[:, 0]

    def _wavefronts(self, canvas: Tensor) -> tuple[Tensor, ...]:
        """The free positions in groups that can each be drawn at once, in the order of drawing.

        A cell sees at most `reach` cells ahead in the rows above it. So each row can run that far
        behind the row above, plus one, and the cells on such a diagonal need none of each other.
        """
        height, width = canvas.shape[1:3]
        positions = self._free_positions(canvas)
        rows = positions // width % height
        columns = positions % width
        fronts, order = (rows * (self.reach + 1) + columns).sort(stable=True)
        sizes = fronts.unique_consecutive(return_counts=True)[1]
        return positions[order].split(sizes.tolist())

    def _encode(
        self, canvas: Tensor, positions: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor | float]:
        """These cells' numbers, features, allowed outcomes and log-Jacobians."""
        parametrization = self.parametrization
        features, cells = self._features(canvas, positions)
        values = canvas.flatten(0, 2)[positions, : parametrization.values_per_cell]
        number, log_jacobian = parametrization.encode(values, cells)
        return number, features, parametrization.allowed_outcomes(cells.condition), log_jacobian

    def _features(self, canvas: Tensor, positions: Tensor) -> tuple[Tensor, Cells]:
        """The network's inputs for these cells, and what the parametrization needs of them."""
        n = self.parametrization.values_per_cell
        zero_inflated = self.parametrization.zero_inflated
        flat = canvas.flatten(0, 2)
        steps = torch.arange(-self.reach, self.reach + 1, device=positions.device)
        neighbours = positions[:, None] + (steps[:, None] * canvas.shape[2] + steps).flatten()
        centre = flat[positions]
        conditions = flat[:, n][neighbours]
        seen = flat[:, :n][neighbours[:, : self.earlier]].flatten(1)
        if self.conditional:
            seen = torch.cat([seen, conditions], 1)

        compared = (seen.clamp(min=0) + self.log_offset).log() if zero_inflated else seen
        if self.conditional:
            reference = compared[:, -1 - self.earlier]  # the cell's own condition
        else:
            reference = compared.nanmean(1).nan_to_num(0)
        # The level of a real field drifts, as with the climate, and tells little about its detail.
        hides_level = self.conditional and not zero_inflated
        level = torch.zeros_like(reference) if hides_level else reference

        differences = (compared - reference[:, None]).nan_to_num(0)
        features = [differences, conditions.isnan(), centre[:, n + 2 :], level[:, None]]
        if zero_inflated:
            features.append(seen == 0)
        return torch.cat(features, 1), Cells(centre[:, n], reference, centre[:, n + 1])
