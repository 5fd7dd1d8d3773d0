"""Spikes, blobs and stripes: cells that do not fit the map around them.

A wrong patch vouches for itself, since each of its cells fits the next. So a cell is judged several
times, each time without the cells in some shape around it. Along a row or a column, the normal
scores are also summed, which shows a faint stripe. A smooth bump makes its own surroundings look
rough, so it is also set against the usual bumps of its place. Held-out cells calibrate each
statistic, and then the most surprising of them. That last step is done apart for the coasts, where
fields vary more and a cell has fewer neighbours.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy.ndimage import minimum_filter, uniform_filter1d
from torch import Tensor

from surflow.conditionals.anomalies.calibration import Calibration
from surflow.conditionals.anomalies.surprise import expected_range, outside_support, surprise
from surflow.conditionals.column.cdf import ConditionalCDF
from surflow.conditionals.column.conditional import Conditional
from surflow.core.modules import Float64Module, ModuleList

from .cells import CellModel, Question
from .climatology import BUMP_WIDTH, BUMPS
from .coasts import high_pass
from .evidence import Evidence
from .kriging import in_batches
from .orders import KNOWN, NEARBY, NEVER

# These are part of the model file's format.
SHAPES = {
    "spike": NEARBY,
    "blob": NEARBY._replace(shape="disc", size=2.5),
    "patch": NEARBY._replace(shape="disc", size=6.0),
    "row": NEARBY._replace(shape="row"),
    "column": NEARBY._replace(shape="column"),
}
BUMP = list(SHAPES).index("blob")  # the shape that is reported for a bump
STATISTICS = len(SHAPES) + 1
STRIPE = 15  # cells over which a row or a column is summed
COAST = 3  # the side of the square in which a coastal cell has land
FEWEST_COASTAL = 100  # held-out cells, for a calibration of their own
OUTSIDE = 30.0  # the surprise of a value that no sample would hold

_AXES = {"row": 2, "column": 1}


class Findings(NamedTuple):
    """For each cell, -log p, the position of the shape to blame, and the range that it expected."""

    score: np.ndarray
    shape: np.ndarray
    low: np.ndarray
    high: np.ndarray


class FaultCalibration(Float64Module):
    """What the held-out cells of one variable gave for each statistic.

    Attributes:
        correlations: (STATISTICS,) the mean correlation between the normal scores that are summed.
            It lets a stripe that has gaps be compared with a whole one.
    """

    correlations: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.shapes = ModuleList(Calibration(least_scale=0.2) for _ in range(STATISTICS))
        self.register_float64("correlations", torch.zeros(STATISTICS))
        self.open = Calibration(least_scale=0.5)
        self.coastal = Calibration(least_scale=0.5)

    @torch.no_grad()
    def fit(self, model: CellModel, evidence: Evidence, wanted: np.ndarray) -> None:
        """Calibrate on the (maps, height, width) cells that are `wanted`."""
        wanted = wanted & evidence.known(model.variable)
        if not wanted.any():
            return
        question, cells = _ask(model, evidence, wanted)
        sums, counts = _sums(model, question, cells)
        pairs = (counts * (counts - 1)).sum(1).clamp(min=1)
        self.correlations = ((sums.square() - counts).sum(1) / pairs).clamp(0, 1) * (pairs > 1)
        statistics = self._statistics(sums, counts)
        weights = torch.ones_like(statistics[0])
        for calibration, own in zip(self.shapes, statistics, strict=True):
            calibration.fit(own, weights)
        worst = self._surprises(statistics).amax(0)
        is_coastal = _is_coastal(model, question, cells)
        for calibration, own in [(self.open, ~is_coastal), (self.coastal, is_coastal)]:
            if own.sum() < FEWEST_COASTAL:
                own = torch.ones_like(own)
            calibration.fit(worst[own], weights[own])

    @torch.no_grad()
    def examine(self, model: CellModel, evidence: Evidence, wanted: np.ndarray) -> Findings:
        """Judge the (maps, height, width) cells that are `wanted`. The others' findings are NaN."""
        findings = Findings(*np.full((len(Findings._fields), *wanted.shape), np.nan))
        wanted = wanted & evidence.known(model.variable)
        if not wanted.any():
            return findings
        question, cells = _ask(model, evidence, wanted)
        index = question.locate(cells)
        worst, blamed = self._surprises(self._statistics(*_sums(model, question, cells))).max(0)
        is_coastal = _is_coastal(model, question, cells)
        score = torch.where(is_coastal, self.coastal.surprise(worst), self.open.surprise(worst))
        is_outside, _ = outside_support(model.features.coding, _values(model, question, cells))
        findings.score[index] = score.maximum(OUTSIDE * is_outside).cpu().numpy()
        findings.shape[index] = blamed.masked_fill(blamed == len(SHAPES), BUMP).cpu().numpy()

        for shape, search in enumerate(SHAPES.values()):
            for own in in_batches(cells[findings.shape[index] == shape]):
                low, high = expected_range(model.conditional(question._replace(search=search), own))
                findings.low[question.locate(own)] = low.cpu().numpy()
                findings.high[question.locate(own)] = high.cpu().numpy()
        return findings

    def _statistics(self, sums: Tensor, counts: Tensor) -> Tensor:
        return sums.abs() / (counts + self.correlations[:, None] * counts * (counts - 1)).sqrt()

    def _surprises(self, statistics: Tensor) -> Tensor:
        pairs = zip(self.shapes, statistics, strict=True)
        return torch.stack([calibration.surprise(own) for calibration, own in pairs])


def _ask(model: CellModel, evidence: Evidence, wanted: np.ndarray) -> tuple[Question, np.ndarray]:
    maps = np.flatnonzero(wanted.any((1, 2)))
    turns = np.where(evidence.known(model.variable)[maps], KNOWN, NEVER)
    return model.ask(evidence, maps, turns, NEARBY), np.flatnonzero(wanted[maps])


def _values(model: CellModel, question: Question, cells: np.ndarray) -> Tensor:
    return model.features.tensor(
        question.evidence.maps.x[:, model.variable][question.locate(cells)]
    )


def _sums(model: CellModel, question: Question, cells: np.ndarray) -> tuple[Tensor, Tensor]:
    """Two (STATISTICS, cells): the normal score or its sum along a stripe, and the count."""
    known = question.canvas.turns == KNOWN
    wanted = np.zeros(known.shape, np.float32)
    wanted.ravel()[cells] = 1
    mode = "wrap" if question.canvas.wraps else "constant"
    sums = []
    counts = []
    for name, search in SHAPES.items():

        def summed(values: np.ndarray, name: str = name) -> np.ndarray:
            if name not in _AXES:
                return values
            own_mode = mode if name == "row" else "constant"
            return STRIPE * uniform_filter1d(values, STRIPE, _AXES[name], mode=own_mode)

        needed = known & (summed(wanted) > 0.5)
        z = np.zeros(known.shape)
        for own in in_batches(np.flatnonzero(needed)):
            conditional = model.conditional(question._replace(search=search), own)
            z.ravel()[own] = _normal_score(conditional, _values(model, question, own)).cpu().numpy()
        if name in _AXES:
            z = 2 * np.arcsinh(z / 2)  # one spike makes no stripe
        sums.append(summed(z).ravel()[cells])
        counts.append(summed(needed.astype(float)).ravel()[cells].round())
    sums.append(_bumps(model, question).ravel()[cells])
    counts.append(np.ones(len(cells)))
    return model.features.tensor(np.stack(sums)), model.features.tensor(np.stack(counts))


def _bumps(model: CellModel, question: Question) -> np.ndarray:
    """How far each anomaly stands out, in units of its place's usual. Rain has no usual one."""
    features = model.features
    maps = question.evidence.maps
    anomalies = question.canvas.values[..., 0]
    if not maps.normals or not features.has_numbers or features.circular or features.indicators:
        return np.zeros(anomalies.shape)
    usual = np.exp(maps.normals.sites[maps.normals.layers[question.maps], model.variable, BUMPS])
    return high_pass(anomalies, BUMP_WIDTH, maps.wraps) / usual


def _normal_score(conditional: Conditional, x: Tensor) -> Tensor:
    """That of the middle of each value's cell. For a label or an angle it has no sign."""
    coding = conditional.coding
    if coding.outcomes.numeric and not coding.axis.circular:
        cdf = ConditionalCDF(conditional, missing=False)
        return cdf.normal_score(x, torch.full_like(x, 0.5))
    return -torch.special.ndtri(surprise(conditional, x).neg().exp() / 2)


def _is_coastal(model: CellModel, question: Question, cells: np.ndarray) -> Tensor:
    maps = question.evidence.maps
    modes = ["nearest", "nearest", "wrap" if maps.wraps else "nearest"]
    domain = maps.domain[question.maps, model.variable]
    is_open = minimum_filter(domain, (1, COAST, COAST), mode=modes)
    return model.features.tensor(~is_open.ravel()[cells])
