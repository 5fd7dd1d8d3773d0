"""A robust linear prediction of a column, which leaves the networks only what is not linear.

It is a ridge regression, fitted by iteratively reweighted least squares as for Student's t errors.
The penalty is chosen by the absolute error on held-out rows.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from surflow.conditionals.column.coding import VIEWS
from surflow.core.modules import Float64Module
from surflow.core.stats import moments, shares

from .relevance import relevance, sketch
from .stepwise import DEGREES_OF_FREEDOM

MAX_ROWS = 8000
MAX_PREDICTORS = 64
SHORTLIST_ROWS = 1000  # from which the candidates among very many features are picked
RIDGES = [1e-10, 1e-6, 1e-4, 1e-3, 1e-2, 1e-1, 1.0, 1e9]
REWEIGHTINGS = 4
MIN_SPREAD = 1e-5  # keeps the score of a column that others determine finite


class Regression(Float64Module):
    """Predicts a column in both of its views, as slopes · features + intercept.

    Until it is fitted it predicts 0, with a spread of 1.

    Args:
        features: how many of the first features it may read.
        max_inputs: with more features than this, it is fitted to a shortlist of them.
    """

    slopes: Tensor  # (views, features)
    intercepts: Tensor  # (views, 1)
    spreads: Tensor  # (views, 1), of the residuals
    limits: Tensor  # (2, views, 1), the least and the greatest prediction

    def __init__(self, features: int, max_inputs: int) -> None:
        super().__init__()
        self.features = features
        self.wide = features > max_inputs
        self.register_float64("slopes", torch.zeros(VIEWS, features))
        self.register_float64("intercepts", torch.zeros(VIEWS, 1))
        self.register_float64("spreads", torch.ones(VIEWS, 1))
        self.register_float64("limits", torch.zeros(2, VIEWS, 1))

    def predict(self, features: Tensor) -> Tensor:
        """(views, rows) predictions from the table's (features, rows)."""
        return self._unlimited(features).clamp(*self.limits)

    def _unlimited(self, features: Tensor) -> Tensor:
        used = self.slopes.any(0) if self.wide else slice(None)
        return self.slopes[:, used] @ features[: self.features][used] + self.intercepts

    def fit(
        self,
        targets: Tensor,
        features: Tensor,
        weights: Tensor,
        training: Tensor,
        held_out: Tensor,
        cells_per_unit: Tensor | None,
        pooled: bool = False,
    ) -> Tensor | None:
        """Fit one regression for each view.

        Args:
            targets: (views, rows) the column.
            features: the table's (features, rows).
            weights: (rows,).
            training, held_out: (rows,) masks of the rows to fit to, and to choose the penalty on.
            cells_per_unit: for a lattice, how many of its cells make one unit of the axis.
            pooled: whether it may also fit to the held-out rows, which only a subclass does.

        Returns:
            The (views, rows) predictions to train on, if they are not those of `predict`.
        """
        gain = target_gain(cells_per_unit)
        rows = subsample(training.nonzero()[:, 0], MAX_ROWS)
        held = subsample(held_out.nonzero()[:, 0], MAX_ROWS)
        fit_views = _fit_to_shortlist if self.wide else _fit_views
        fitted = fit_views(targets * gain, features[: self.features], weights, rows, held)
        self.slopes = fitted.slopes / gain
        self.intercepts = fitted.intercept[:, None] / gain
        self._set_scales(fitted.spread / gain, targets[:, training], cells_per_unit)
        return None

    def fit_intercepts(
        self, targets: Tensor, weights: Tensor, training: Tensor, cells_per_unit: Tensor | None
    ) -> None:
        """Predict each view's mean, which takes no time. The arguments are those of `fit`."""
        fitted = [moments(target, weights[training]) for target in targets[:, training]]
        means, deviations = map(torch.stack, zip(*fitted, strict=True))
        self.intercepts = means[:, None]
        self._set_scales(deviations.clamp(min=MIN_SPREAD), targets[:, training], cells_per_unit)

    def forget_held_out(self) -> None:
        """Become the regression that the training rows alone give, which this one is already."""

    def _set_scales(self, spreads: Tensor, targets: Tensor, cells_per_unit: Tensor | None) -> None:
        """Keep the (views,) spreads, and limit the predictions by the (views, rows) targets."""
        self.spreads = spreads[:, None]
        if cells_per_unit is not None:  # a spread far under a cell's width means nothing
            self.spreads = self.spreads.clamp(min=cells_per_unit.reciprocal() / 4)

        # Predictors that agreed in every training row may have huge slopes, and a new row may
        # part them.
        low, high = targets.aminmax(dim=1, keepdim=True)
        margin = (high - low) / 2
        self.limits = torch.stack([low - margin, high + margin])


def target_gain(cells_per_unit: Tensor | None) -> float:
    """The factor by which targets are magnified for fitting.

    A cell's mass is at most 1, so a lattice needs no floor on its spread but the cell's width.
    Magnifying the targets puts MIN_SPREAD below that.
    """
    return 1.0 if cells_per_unit is None else max(1.0, 4 * MIN_SPREAD * cells_per_unit.item())


class _Fit(NamedTuple):
    """The regression of one target, or those of several along a first axis."""

    slopes: Tensor
    intercept: Tensor
    spread: Tensor


def subsample(rows: Tensor, limit: int) -> Tensor:
    """Fewer than `limit` of the row indices, at random, since every n-th may be one station."""
    if len(rows) < limit:
        return rows
    count = len(rows) // (1 + len(rows) // limit)
    chosen = np.random.default_rng(0).choice(len(rows), count, replace=False)
    return rows[torch.from_numpy(np.sort(chosen)).to(rows.device)]


def _fit_to_shortlist(
    targets: Tensor, features: Tensor, weights: Tensor, rows: Tensor, held: Tensor
) -> _Fit:
    """`_fit_views` on the features that correlate most with the targets. The others get slope 0."""
    some = subsample(rows, SHORTLIST_ROWS)
    candidates = sketch(features[:, some], len(some))
    strength = relevance(candidates, sketch(targets[:, some], len(some)))
    shortlist = strength.topk(min(2 * MAX_PREDICTORS, len(features))).indices
    fitted = _fit_views(targets, features[shortlist], weights, rows, held)
    slopes = features.new_zeros(len(targets), len(features))
    slopes[:, shortlist] = fitted.slopes
    return fitted._replace(slopes=slopes)


def _fit_views(
    targets: Tensor, features: Tensor, weights: Tensor, rows: Tensor, held: Tensor
) -> _Fit:
    """Regress each target on the features, with `rows` and `held` as indices of the data's rows."""
    x = features[:, rows].T
    held_x = features[:, held].T
    fits = [_fit_ridge(x, y[rows], weights[rows], held_x, y[held], weights[held]) for y in targets]
    return _Fit(*map(torch.stack, zip(*fits, strict=True)))


def _fit_ridge(
    x: Tensor, y: Tensor, weights: Tensor, held_x: Tensor, held_y: Tensor, held_weights: Tensor
) -> _Fit:
    """Regress (rows,) y on those of (rows, features) x that correlate most with it."""
    slopes = x.new_zeros(x.shape[1])
    share = shares(weights, y)
    chosen = strongest_predictors(x, y, share)
    x = x[:, chosen]
    held_x = held_x[:, chosen]

    robust = share  # the rows' weights, which fall for rows with large residuals
    for _ in range(REWEIGHTINGS):
        path = RidgePath(x, y, robust, RIDGES)
        errors = held_y[:, None] - held_x @ path.slopes - path.intercepts
        best = strongest_of_the_best(held_weights @ errors.abs())
        residuals = path.residuals[:, best]
        spread = residual_spread(residuals, share)
        robust = shares(share / (DEGREES_OF_FREEDOM + (residuals / spread).square()), y)
    slopes[chosen] = path.slopes[:, best]
    return _Fit(slopes, path.intercepts[best], spread)


class RidgePath:
    """The weighted ridge regressions of (rows,) y on (rows, predictors) x for several penalties.

    One eigendecomposition solves (XᵀWX + λI) β = XᵀWy for every penalty λ. Each result has the
    penalties along its last axis.
    """

    def __init__(self, x: Tensor, y: Tensor, share: Tensor, penalties: list[float]) -> None:
        mean_x = share @ x
        mean_y = share @ y
        self.share = share
        self.centred = x - mean_x
        self.deviations = y - mean_y
        variances, self.directions = torch.linalg.eigh(
            self.centred.T @ (self.centred * share[:, None])
        )
        self.variances = variances.clamp(min=0)[:, None] + x.new_tensor(penalties)
        covariances = self.directions.T @ ((share * self.deviations) @ self.centred)
        self.slopes = self.directions @ (covariances[:, None] / self.variances)
        self.intercepts = mean_y - mean_x @ self.slopes
        self.residuals = y[:, None] - x @ self.slopes - self.intercepts

    def leave_one_out_errors(self) -> Tensor:
        """Each row's error under the regression without it: its residual over 1 - its leverage."""
        distances = (self.centred @ self.directions).square() @ self.variances.reciprocal()
        leverages = self.share[:, None] * (1 + distances)
        # Where a row decides its own fit, that is 0 / 0. The mean's error stands in for it.
        errors = self.residuals / (1 - leverages)
        return errors.where(leverages < 1 - 1e-5, self.deviations[:, None])


def strongest_of_the_best(errors: Tensor) -> int:
    """Of the rising penalties whose errors are as good as the best, the position of the last."""
    return int((errors <= errors.min() * 1.001).nonzero()[-1])


def residual_spread(residuals: Tensor, share: Tensor) -> Tensor:
    """A normal's standard deviation is 1.25 times its mean absolute deviation."""
    return (1.25 * share @ residuals.abs()).clamp(min=MIN_SPREAD)


def strongest_predictors(x: Tensor, y: Tensor, share: Tensor) -> Tensor:
    """The indices of the features that correlate most with y, with rows weighted by `share`."""
    mean, deviation = moments(x, share)
    covariance = (share * (y - share @ y)) @ (x - mean)
    strength = covariance.abs() / deviation.clamp(min=1e-3)
    # Rounded, so that the last digits of equally good predictors do not decide between them.
    return strength.round(decimals=9).argsort(descending=True, stable=True)[:MAX_PREDICTORS]
