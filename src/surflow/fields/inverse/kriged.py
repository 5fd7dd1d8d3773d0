"""A map of numbers given a conditioning field, cell by cell.

    p(map | conditioning field) = Π over cells p(cell | earlier cells, conditioning field)

Each number has the same three steps. The conditioning field gives a linear prediction and a spread.
The errors of the earlier cells are kriged, as in a model of whole maps. A network corrects the sum
into a distribution within the number's limits.

Given a field, cells take sixteen turns, so a chain of draws is never longer than that. Without one
they go by diagonal wavefronts.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from surflow.common.errors import SurflowError
from surflow.conditionals.autoregressive.factors import Size
from surflow.conditionals.spatial import orders
from surflow.conditionals.spatial.bounded import INSIDE, BoundedFactor
from surflow.conditionals.spatial.covariance import Covariance, EmpiricalCovariance
from surflow.conditionals.spatial.inputs import (
    Standardizer,
    count_kriging_inputs,
    describe_kriging,
    local_scales,
)
from surflow.conditionals.spatial.kriging import CELLS_AT_ONCE, Canvas, krige
from surflow.core.randomness import random_permutation
from surflow.training import Rows, Task

from .conditioning import Conditioning, Examples, average_onto
from .constants import InverseConstants
from .numbers import Number
from .trend import Stencils, Trend

MAX_TRAINING_CELLS = 150_000
NEAR = orders.Search(4, orders.NEIGHBOURS)
WILD = 8.0  # spreads, beyond which an error tells its neighbours no more


class _Work(NamedTuple):
    """Some maps, flattened to cells, and the state of their scoring or drawing."""

    condition: Tensor
    share: Tensor
    site_features: Tensor  # (maps, features, height, width)
    stencils: Stencils
    free: Tensor  # the positions of the cells that have a number
    prediction: Tensor
    spread: Tensor
    canvas: Canvas  # of the errors, in spreads


class _Frame(NamedTuple):
    """For some cells: the network's inputs, and the point and unit from which it measures."""

    inputs: Tensor
    centre: Tensor
    unit: Tensor
    limits: Tensor
    has_atom: Tensor


class KrigedMaps(nn.Module):
    """The distribution of maps of shape (maps, values_per_cell, height, width).

    Args:
        number: turns a cell's values into the one number that is predicted.
        constants: the sizes of the stencil and of the network.
        levels: if each place is to have its own regression, the number of levels. Otherwise 0.
        conditional: false if the conditioning field only marks the missing values.
    """

    def __init__(
        self, number: Number, constants: InverseConstants, levels: int, conditional: bool = True
    ) -> None:
        super().__init__()
        self.number = number
        self.reach = constants.reach
        self.levels = levels
        self.conditional = conditional
        self.trend = Trend(constants.reach)
        self.covariance = EmpiricalCovariance(NEAR.radius) if conditional else Covariance()
        inputs = count_kriging_inputs() + constants.site_features + 6
        if conditional:
            inputs += 2 * ((2 * self.reach + 1) ** 2 - 1)
        self.standardizer = Standardizer(inputs)
        size = Size(constants.hidden[0], len(constants.hidden), 1)
        self.factor = BoundedFactor(inputs, size, constants.components, number.is_bounded)

    def log_prob(self, values: Tensor, conditioning: Conditioning) -> Tensor:
        """Each map's log-density, of shape (maps,)."""
        work = self._start(conditioning)
        numbers, outcomes, log_jacobians = self._encode(work, values)
        self._write_errors(work, work.free, numbers[work.free])
        scores = values.new_zeros(len(values))
        if not len(work.free):
            return scores
        # Cells that have the same pattern of neighbours are kriged fastest one after another.
        for cells in self._batches(work) if self.conditional else work.free.split(CELLS_AT_ONCE):
            frame = self._frame(work, cells)
            inputs, *targets = self._example(frame, numbers[cells], outcomes[cells])
            terms = self.factor.log_prob(None, self.standardizer(inputs), *targets)[0]
            terms = terms + log_jacobians[cells] - frame.unit.log() * (outcomes[cells] == INSIDE)
            scores.index_add_(0, cells // values.shape[2:].numel(), terms)
        return scores

    def sample(self, conditioning: Conditioning) -> Tensor:
        """One map for each conditioning field."""
        work = self._start(conditioning)
        values = self.number.forced_values(work.condition, work.share).clone()
        for cells in self._batches(work):
            inputs, centre, unit, limits, has_atom = self._frame(work, cells)
            known = (work.condition[cells], work.share[cells])
            if conditioning.span:
                low, high = conditioning.span
                wanted, _ = replace(self.number, low=low, high=high).limits(*known)
                wanted = (wanted - centre[:, None]) / unit[:, None]
                narrowed = limits.clamp(wanted[:, :1], wanted[:, 1:])
                has_atom = has_atom & (narrowed == limits)
                limits = narrowed
            standard, outcomes = self.factor.sample(self.standardizer(inputs), limits, has_atom)
            values[cells] = self.number.decode(centre + unit * standard, outcomes, *known)
            self._write_errors(work, cells, self.number.encode(values[cells], *known)[0])
        return values.view(*work.stencils.shape, -1).movedim(-1, 1)

    def training_task(self, batches: list[Examples], deadline: float) -> Task | None:
        """Fit what needs no gradients, and return the network's task, if any cell is free."""
        parts: list[tuple[Tensor, ...]] = []
        for values, conditioning, held_out in batches:
            work = self._start(conditioning)
            numbers, outcomes, _ = self._encode(work, values)
            is_held = (average_onto(held_out, values) > 0.5).flatten()
            if not parts:
                if not work.condition[~is_held].isfinite().any():
                    raise SurflowError("Too little of the field has values to fit it.")
                if len(work.free) < 4:  # the field is at its bounds nearly everywhere
                    return None
                if not 0 < is_held[work.free].sum() < len(work.free) / 2:
                    is_held = torch.arange(len(is_held), device=is_held.device) % 5 == 0
                    is_held[work.free[:2]] = is_held.new_tensor([True, False])
                work = self._fit_gaussian(conditioning, work, numbers, is_held, deadline)
            self._write_errors(work, work.free, numbers[work.free])
            chosen = random_permutation(len(work.free))[: MAX_TRAINING_CELLS // len(batches)]
            for cells in work.free[chosen.sort().values].split(CELLS_AT_ONCE):
                example = self._example(self._frame(work, cells), numbers[cells], outcomes[cells])
                parts.append((*example, is_held[cells]))

        inputs, *targets, is_held = (torch.cat(part) for part in zip(*parts, strict=True))
        self.standardizer.fit(inputs)
        rows = Rows((self.standardizer(inputs), *targets), torch.ones_like(inputs[:, 0]))
        return Task(
            self.factor, BoundedFactor.log_prob, rows.subset(~is_held), rows.subset(is_held)
        )

    def _fit_gaussian(
        self,
        conditioning: Conditioning,
        work: _Work,
        numbers: Tensor,
        is_held: Tensor,
        deadline: float,
    ) -> _Work:
        """Fit the trend and the covariance. The work then has the predictions to train on."""
        shape = work.stencils.shape
        training = work.free[~is_held[work.free]]
        some = training[random_permutation(len(training))[:MAX_TRAINING_CELLS]]
        stencils, _ = work.stencils.at(some)
        self.trend.fit(stencils, numbers[some])
        from_other_maps = None
        if self.levels:
            rival = (numbers[some] - self.trend(stencils, some)[0]).abs().mean()
            self.trend.fit(stencils, numbers[some], some % (self.levels * shape[1:].numel()))
            from_other_maps = self.trend.fit_places(
                work.stencils, numbers.view(shape), ~is_held.view(shape), self.levels, rival
            )
            if from_other_maps is None:
                self.trend.fit(stencils, numbers[some])

        work = self._start(conditioning, from_other_maps)
        self._write_errors(work, work.free, numbers[work.free])
        errors = np.full(shape, np.nan, np.float32)
        cells = training.cpu().numpy()
        errors.ravel()[cells] = work.canvas.values.ravel()[cells]
        self.covariance.fit(errors, False, deadline)
        return work

    def _start(self, conditioning: Conditioning, predictions: Tensor | None = None) -> _Work:
        """Lay the maps out. Any `predictions` that are not NaN take the place of the trend's."""
        field, site_features, share, _ = conditioning
        condition = field.flatten()
        share = condition if share is None else share.expand_as(field).flatten()
        is_free = self.number.is_free(condition, share)
        free = is_free.nonzero()[:, 0]
        stencils = Stencils(field[:, 0], self.reach)
        prediction = torch.zeros_like(condition)
        spread = torch.ones_like(condition)
        for cells in free.split(CELLS_AT_ONCE):
            own, own_spread = self.trend(stencils.at(cells)[0], cells)
            if predictions is not None:
                own = own.where(predictions.flatten()[cells].isnan(), predictions.flatten()[cells])
            lower, upper = self.number.limits(condition[cells], share[cells])[0].T
            prediction[cells] = own.clamp(lower, upper)
            spread[cells] = 1 / (1 / own_spread).hypot(3 / (upper - lower))

        maps, height, width = stencils.shape
        order = orders.scattered if self.conditional else orders.wavefronts
        turns = np.where(is_free.view(stencils.shape).cpu(), order(height, width), orders.NEVER)
        errors = np.zeros((maps, height, width, 1), np.float32)
        canvas = Canvas(errors, turns.astype(np.int32), 1, wraps=False)
        # Features that every map shares are pooled once.
        is_shared = site_features.stride(0) == 0
        sites = average_onto(site_features[:1] if is_shared else site_features, field)
        sites = sites.expand(maps, -1, -1, -1)
        return _Work(condition, share, sites, stencils, free, prediction, spread, canvas)

    def _encode(self, work: _Work, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Every cell's number, outcome and log-Jacobian. The number is NaN unless it is free."""
        by_cell = values.movedim(1, -1).flatten(0, 2)
        numbers, outcomes, log_jacobians = self.number.encode(by_cell, work.condition, work.share)
        is_free = self.number.is_free(work.condition, work.share)
        return numbers.where(is_free, torch.nan), outcomes, log_jacobians

    def _write_errors(self, work: _Work, cells: Tensor, numbers: Tensor) -> None:
        errors = ((numbers - work.prediction[cells]) / work.spread[cells]).clamp(-WILD, WILD)
        work.canvas.values.ravel()[cells.cpu().numpy()] = errors.cpu().numpy()

    def _batches(self, work: _Work) -> list[Tensor]:
        """The free cells in groups that can each be drawn at once, in the order of drawing."""
        turns = orders.by_turn(work.free.cpu().numpy(), work.canvas.turns)
        groups = (torch.from_numpy(cells).to(work.free.device) for cells in turns)
        return [cells for group in groups for cells in group.split(CELLS_AT_ONCE)]

    def _frame(self, work: _Work, cells: Tensor) -> _Frame:
        _, height, width = work.stencils.shape
        table = self.covariance.table(height, width)
        search = NEAR if self.conditional else orders.EARLIER
        kriged = krige(table, work.canvas, cells.cpu().numpy(), search)
        scale = local_scales(kriged)[:, 0]
        deviation = kriged.deviations  # no draw enters the unit, so none can make the next wilder
        neighbours = describe_kriging(kriged, torch.ones_like(scale), deviation)

        spread = work.spread[cells]
        condition = work.condition[cells]
        share = work.share[cells]
        limits, has_atom = self.number.limits(condition, share)
        centre = work.prediction[cells] + spread * kriged.means[:, 0].to(spread)
        centre = centre.clamp(*limits.T)
        unit = spread * deviation.to(spread)
        limits = (limits - centre[:, None]) / unit[:, None]

        # A field's level drifts with the climate, so only its distance to a bound is shown.
        typical = self.trend.spread.prod()
        own = [
            (spread / typical).log(),
            scale.log().to(spread),
            (work.prediction[cells] / spread).asinh(),
        ]
        own.append(share if self.number.values_per_cell > 1 else torch.zeros_like(share))
        sites = work.site_features[
            cells // (height * width), :, cells // width % height, cells % width
        ]
        parts = [torch.stack(own, 1), limits.clamp(-300, 300).asinh(), sites]
        if self.conditional:
            stencils, is_known = work.stencils.at(cells)
            parts += [(stencils[:, 1:] / (4 * spread[:, None])).float().asinh(), is_known]
        inputs = [part.to(spread.device, torch.float32) for part in (*neighbours, *parts)]
        return _Frame(torch.cat(inputs, 1), centre, unit, limits, has_atom)

    def _example(self, frame: _Frame, numbers: Tensor, outcomes: Tensor) -> tuple[Tensor, ...]:
        """The raw inputs, and the targets of `BoundedFactor.log_prob`."""
        standard = (numbers - frame.centre) / frame.unit
        return frame.inputs, standard, outcomes, frame.limits, frame.has_atom
