"""Fitting a `MapDensity`: marginals, climatology, covariances, networks and calibration."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from surflow.conditionals.autoregressive.constants import DEFAULT_CONSTANTS
from surflow.conditionals.column.coding import ON_AXIS, ColumnCoding
from surflow.conditionals.column.outcomes import NUMERIC
from surflow.conditionals.correction.features import CellFeatures
from surflow.conditionals.correction.networks import Examples
from surflow.core.randomness import numpy_generator
from surflow.schema.columns import ColumnInfo
from surflow.training import Rows, Settings, now, optimize, within

from .cells import CellModel
from .climatology import fit_climatology
from .density import MapDensity, Networks
from .evidence import Evidence
from .hiding import Round, hidden_rounds, reading_rounds, under_clouds
from .kriging import in_batches
from .maps import Maps

MARGINAL_CELLS = 2**19
EXAMPLES = 300_000
EXAMPLES_A_SECOND = 30_000  # under a time limit, there are no more for each second of it
HELD_OUT_EXAMPLES = 16_000
REGRESSION_EXAMPLES = 20_000
CALIBRATION_CELLS = 40_000
STEPS = 4000
ANYWHERE_SHARE = 0.25  # of the examples, steps and time, beside networks that know each place
MANY_CELLS = 50_000  # from which the networks are larger


class Record(NamedTuple):
    """The training data.

    Attributes:
        maps: in the order of time within each layer.
        held_out: (maps, height, width) the cells on which training is stopped.
        layers: (maps,) the layer of each map, such as its level.
        harmonics: (maps, harmonics) of each map's time.
    """

    maps: Maps
    held_out: np.ndarray
    layers: np.ndarray
    harmonics: np.ndarray


def fit_density(
    columns: Sequence[ColumnInfo],
    modelled: int,
    timed: bool,
    record: Record,
    device: torch.device,
    deadline: float,
) -> MapDensity:
    """Fit the model. The arguments are as in `MapDensity`."""
    maps, held_out, layers, harmonics = record
    codings = [ColumnCoding(column, DEFAULT_CONSTANTS.column) for column in columns]
    leave_one_out = [_fit_coding(one, maps.x[:, j], held_out) for j, one in enumerate(codings)]

    # Each place needs some maps that were not held out, so regions leave no climatology.
    is_held = np.asarray(held_out.any((1, 2)))
    fitted = None
    if (is_held == held_out.all((1, 2))).all():
        features = [CellFeatures(coding) for coding in codings]
        plain = Evidence(maps, features, modelled, [])
        values = np.stack([plain.cells(j)[..., 0] for j in range(len(columns))], 1)
        limit = within(deadline, 0.1)
        fitted = fit_climatology(values, layers, harmonics, ~is_held, maps.wraps, limit)

    is_large = np.isfinite(maps.x[:, 0]).sum() > MANY_CELLS
    density = MapDensity(
        tuple(columns),
        modelled,
        timed,
        harmonics.shape[1] if fitted else None,
        hidden=96 if is_large else 48,
        depth=3 if is_large else 2,
        constants=DEFAULT_CONSTANTS,
    )
    for own, coding in zip(density.codings, codings, strict=True):
        own.load_state_dict(coding.state_dict())
    if fitted and density.climatology:
        density.climatology.load_state_dict(fitted[0].state_dict())
    by_variable = np.moveaxis(maps.x[:, :modelled], 1, 0)
    density.extremes = torch.tensor([[np.nanmin(x), np.nanmax(x)] for x in by_variable])
    density.to(device)

    share = ANYWHERE_SHARE if fitted else 1
    trainer = _Trainer(held_out, leave_one_out, share, "for any region" if fitted else "")
    trainer.train(density.anywhere, density.evidence(maps), within(deadline, share))
    if fitted and density.by_place:
        trainer = _Trainer(held_out, leave_one_out, 1, "for the training region")
        evidence = density.evidence(replace(maps, normals=fitted[1]))
        trainer.train(density.by_place, evidence, deadline)
    return density.eval()


def _fit_coding(coding: ColumnCoding, x: np.ndarray, held_out: np.ndarray) -> np.ndarray:
    """Fit it to some of the cells, and give each cell's `leave_one_out`."""
    cells = np.flatnonzero(~np.isnan(x))
    if len(cells) > MARGINAL_CELLS:
        extremes = [np.nanargmin(x), np.nanargmax(x)]
        some = numpy_generator().choice(cells, MARGINAL_CELLS, replace=False)
        cells = np.union1d(some, extremes)
    values = torch.from_numpy(x.ravel()[cells])
    training = torch.from_numpy(~held_out.ravel()[cells])
    codes = coding.outcomes.classify(values)
    fractions = coding.fit(values, codes, torch.ones_like(values), training | ~training.any())
    leave_one_out = np.zeros(x.shape, np.float32)
    if fractions is not None:
        leave_one_out.ravel()[cells] = fractions
    return leave_one_out


class _Trainer(NamedTuple):
    """Trains one set of `Networks`, with some share of the usual examples and steps."""

    held_out: np.ndarray
    leave_one_out: Sequence[np.ndarray]
    share: float
    name: str

    def train(self, networks: Networks, evidence: Evidence, deadline: float) -> None:
        rng = numpy_generator()
        limit = within(deadline, 0.15)
        for j, covariance in enumerate(networks.covariances):
            values = np.where(self.held_out, np.nan, evidence.cells(j)[..., 0])
            covariance.fit(values, evidence.maps.wraps, limit)

        cloudy = under_clouds(evidence, rng)
        for j in range(evidence.modelled):
            own_deadline = within(deadline, 1 / (evidence.modelled - j))
            known = evidence.known(j)
            held = known & self.held_out
            # A variable may have all its values on one side, as sea ice may.
            sides = [side if side.any() else known for side in (known & ~held, held)]

            model = networks.earlier[j]
            limit = within(own_deadline, 0.45)
            rounds = [partial(reading_rounds, model, evidence, side, rng) for side in sides]
            self._train(model, rounds, self._counts(limit), limit, "likelihood")

            model = networks.around[j]
            limit = within(own_deadline, 0.85)
            rounds = [partial(hidden_rounds, model, evidence, cloudy, side, rng) for side in sides]
            self._train(model, rounds, self._counts(limit, 8 * int(known.sum())), limit, "gaps")

            most = CALIBRATION_CELLS * self._counts(own_deadline, speed=3)[0] // EXAMPLES
            networks.faults[j].fit(model, evidence, _some_cells(sides[1], most, rng))

    def _counts(self, deadline: float, most: float = math.inf, speed: float = 1) -> tuple[int, int]:
        """How many examples to train on, and how many to hold out."""
        count = min(EXAMPLES * self.share, most)
        if deadline < math.inf:
            count = min(count, max(speed * EXAMPLES_A_SECOND * (deadline - now()), 2000))
        return int(count), int(min(count / 3, HELD_OUT_EXAMPLES))

    def _train(
        self,
        model: CellModel,
        sides: Sequence[Callable[[int], Iterable[Round]]],
        counts: tuple[int, int],
        deadline: float,
        job: str,
    ) -> None:
        if not model.networks.factors:  # the variable is constant
            return
        with torch.no_grad():
            model.fit_slopes(sides[0](min(counts[0], REGRESSION_EXAMPLES)))
            pairs = zip(sides, counts, strict=True)
            described = [self._describe(model, rounds(count)) for rounds, count in pairs]
            model.standardizer.fit(described[0][0])
            model.furthest.fill_(_furthest(described[0][1]))
            training, held_out = (self._rows(model, *side) for side in described)
        tasks = model.networks.tasks(training, held_out)
        name = ", ".join(filter(None, [str(model.features.coding.column.name), job, self.name]))
        settings = Settings(
            batch_size=min(512, max(64, len(training[0]) // 32)),
            learning_rate=6e-3,
            weight_decay=0.03,
            steps=STEPS * self.share if deadline == math.inf else 4 * STEPS * self.share,
            deadline=deadline,
            name=name,
        )
        optimize(tasks, settings)

    def _describe(self, model: CellModel, rounds: Iterable[Round]) -> tuple[Tensor, Examples]:
        features = model.features
        j = model.variable
        inputs = []
        examples = []
        for question, chosen in rounds:
            for cells in in_batches(chosen):
                own_inputs, start = model.describe(question, cells)
                index = question.locate(cells)
                x = features.tensor(question.evidence.maps.x[:, j][index])
                leave_one_out = features.tensor(self.leave_one_out[j][index]).double()
                inputs.append(own_inputs)
                examples.append(Examples.of(features, x, leave_one_out, start))
        return torch.cat(inputs), Examples(*map(torch.cat, zip(*examples, strict=True)))

    def _rows(self, model: CellModel, inputs: Tensor, examples: Examples) -> list[Rows]:
        inputs = model.standardizer(inputs)
        return model.networks.rows(inputs, [examples], torch.ones_like(inputs[:, 0]))


def _furthest(examples: Examples) -> float:
    """A distance from the kriged mean, in spreads, that hardly any example's cell lies beyond."""
    if examples.cells.ndim < 3 or not (examples.codes == NUMERIC).any():
        return math.inf
    lower, upper, _ = examples.cells[examples.codes == NUMERIC, :, ON_AXIS].T
    return max(1.2 * lower.maximum(-upper).quantile(0.999).item(), 5.0)


def _some_cells(cells: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    """About so many cells of a (maps, height, width) mask, in squares that share stripes."""
    maps, height, width = cells.shape
    side = 32
    squares = rng.random((maps, math.ceil(height / side), math.ceil(width / side)))
    draws = squares.repeat(side, 1).repeat(side, 2)[:, :height, :width]
    share = min(max(most, 1000) / cells.sum(), 1)
    return cells & (draws <= np.quantile(draws[cells], share))
