"""Turns one column into features for later columns, and into a target for its own networks.

The features of all the columns lie in one (features, rows) tensor, in the order in which the
columns are modelled. So whatever comes before a column's own features is what it may depend on.
A labelled column's features only indicate its outcome. A numeric column's are, in order:

    2      the residual of its linear prediction, and that residual's log size
           (for an angle, its cosine and sine)
    1      the log mean square of the row's residuals so far
    2      its value in each view (for an angle, the cosine and sine of twice the angle)
    0 or 1 on a lattice, how common its cell is
    2 each on a large lattice, the sine and cosine of its value at each frequency in `waves`
    some   indicators of its outcome
    some   on a small lattice, indicators of its cell
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd
import torch
from torch import Tensor

from surflow.conditionals.column.axis import LatticeAxis
from surflow.conditionals.column.coding import ON_AXIS, ON_MARGINAL, ColumnCoding, Views
from surflow.conditionals.column.mixture import FAR, scale_cells
from surflow.conditionals.column.outcomes import NUMERIC
from surflow.core.modules import Float64Module
from surflow.core.stats import shares, take_last
from surflow.kernels.constants import LABEL_UNIT
from surflow.schema.columns import ColumnInfo

from .constants import TableConstants
from .polynomial import StepwiseRegression
from .regression import Regression

RESIDUAL_FEATURES = 3  # the first of a numeric column, which also depend on earlier columns
MEAN_SQUARE = 2  # the position among those of the log mean square residual
LOG_SIZE_OFFSET = 0.7  # brings the mean log size of a standard normal residual near to 0
LOGISTIC_DEVIATION = 1.8


@dataclass
class Target:
    """One column's rows, as its networks are scored on them.

    Only a numeric column has the entries after `codes`. They hold harmless values in rows that are
    no ordinary number.

    Attributes:
        codes: (rows,) the outcomes.
        cells: (3, views, rows) lower edges, upper edges and widths, measured from the linear
            prediction in units of its spread.
        log_stretch: (rows,) the log of the factor by which those widths were stretched.
        log_marginal: (rows,) the marginal log p(x | numeric).
    """

    codes: Tensor
    cells: Tensor | None = None
    log_stretch: Tensor | None = None
    log_marginal: Tensor | None = None


class CodingFits:
    """Fits codings to one set of rows, and remembers each column's for further models of them."""

    def __init__(self, weights: Tensor, training: int) -> None:
        self.weights = weights
        self.is_training = torch.arange(len(weights), device=weights.device) < training
        self._fits: dict[int, tuple[ColumnCoding, Tensor | None]] = {}

    def fit(self, coding: ColumnCoding, x: Tensor) -> Tensor | None:
        """Fit the coding to its (rows,) values, and return what `ColumnCoding.fit` does."""
        key = id(coding.column)  # a given column may have the name of a modelled one
        if key not in self._fits:
            codes = coding.outcomes.classify(x)
            self._fits[key] = coding, coding.fit(x, codes, self.weights, self.is_training)
        first, leave_one_out = self._fits[key]
        if first is not coding:
            coding.load_state_dict(first.state_dict())
        return leave_one_out


class Encoder(Float64Module):
    """One column at its place in the order: its coding, its linear prediction and its features.

    Args:
        column: the column's description.
        previous: the encoder of the column before it, if there is one.
        waves: the frequencies of the sines and cosines of a large lattice.
        constants: those of the table.
        embedded: whether the networks learn a vector for each outcome, if there are many.
        products: the most products of earlier features in its regression.
        predictions: how many features just before its own hold predictions of the column.

    Attributes:
        coding: all that is fitted to the column alone.
        regression: a numeric column's prediction from earlier features.
        start, width: where its features start, and how many they are.
        mean_squares: where each numeric column so far, this one included, keeps the log mean
            square residual. `earlier_mean_squares` leaves this one out.
        earlier_values: where the earlier numeric columns' values are, and any predictions.
        typical_log_mass: the mean marginal score of the ordinary numbers in training.
    """

    start: int
    width: int
    mean_squares: tuple[int, ...]
    earlier_values: tuple[int, ...]
    typical_log_mass: Tensor

    def __init__(
        self,
        column: ColumnInfo,
        previous: "Encoder | None",
        waves: Sequence[float],
        constants: TableConstants,
        embedded: bool = False,
        products: int = 0,
        predictions: int = 0,
    ) -> None:
        super().__init__()
        self.constants = constants
        self.coding = ColumnCoding(column, constants.column)
        self.embedded = embedded and self.coding.outcomes.learned > constants.one_hot_limit
        self.start = (previous.start + previous.width if previous else 0) + predictions
        self.earlier_mean_squares = previous.mean_squares if previous else ()
        self.mean_squares = self.earlier_mean_squares
        self.earlier_values = previous.earlier_values if previous else ()
        if previous and previous.value_feature is not None:
            self.earlier_values += (previous.value_feature,)
        self.earlier_values += tuple(range(self.start - predictions, self.start))
        self.width = self._count_indicators()
        if not self.coding.outcomes.numeric:
            return

        self.regression = self._make_regression(products)
        self.register_float64("typical_log_mass", 0)
        self.mean_squares += (self.start + MEAN_SQUARE,)

        axis = self.coding.axis
        cells = axis.last - axis.first + 1 if isinstance(axis, LatticeAxis) else math.inf
        self.cell_indicators = int(cells) if cells <= constants.small_lattice else 0
        self.waves = waves if column.step and not self.cell_indicators else ()
        self.width += RESIDUAL_FEATURES + 2 + 2 * len(self.waves) + self.cell_indicators
        if column.step:
            self.width += 1

    def _make_regression(self, products: int) -> Regression:
        if not (products and 0 < self.start <= self.constants.max_inputs):
            return Regression(self.start, self.constants.max_inputs)
        # A residual is so like a sum of values that it would be selected in their place.
        residuals = {
            position - MEAN_SQUARE + offset
            for position in self.earlier_mean_squares
            for offset in range(RESIDUAL_FEATURES)
            if position - MEAN_SQUARE + RESIDUAL_FEATURES in self.earlier_values
        }
        singles = sorted(set(range(self.start)) - residuals)
        return StepwiseRegression(self.start, products, singles, self.earlier_values)

    @property
    def value_feature(self) -> int | None:
        """Where the features hold the column's standardised value, if it is a number on a line."""
        on_a_line = self.coding.outcomes.numeric and not self.coding.axis.circular
        return self.start + RESIDUAL_FEATURES if on_a_line else None

    @property
    def angle_features(self) -> list[int]:
        """Where the features hold the column's cosine and sine, if it is an angle."""
        is_angle = self.coding.outcomes.numeric and self.coding.axis.circular
        return [self.start, self.start + 1] if is_angle else []

    @property
    def indicator_features(self) -> range:
        """Where the features hold the `indicators` of the column's outcome."""
        cells = self.cell_indicators if self.coding.outcomes.numeric else 0
        stop = self.start + self.width - cells
        return range(stop - self._count_indicators(), stop)

    @property
    def label_features(self) -> dict[int, int]:
        """If the outcome is embedded, where the features hold its code, and the number of codes."""
        codes = self.coding.outcomes.learned + 1
        return {self.indicator_features[-1]: codes} if self.embedded else {}

    @property
    def plain_features(self) -> list[int]:
        """Where the features hold the column's value and outcome, and nothing that is derived."""
        first = self.start + RESIDUAL_FEATURES
        values = [first, first + 1] if self.coding.outcomes.numeric else []
        return [*self.angle_features, *values, *self.indicator_features]

    def fit(
        self,
        x: Tensor,
        features: Tensor,
        fits: CodingFits,
        pooled: bool = False,
        hurried: bool = False,
    ) -> Target:
        """Fit to the training rows, with the others held out, and then `encode` them all.

        The training rows are encoded under their leave-one-out marginals, so that they look to the
        networks as new rows will. With `pooled`, the regression may use the held-out rows too.
        With `hurried` it has only an intercept.
        """
        coding = self.coding
        codes = coding.outcomes.classify(x)
        weights = fits.weights
        leave_one_out = fits.fit(coding, x)
        if leave_one_out is None:
            return self.encode(x, features)

        numeric = codes == NUMERIC
        rows = numeric & fits.is_training
        held = numeric & ~fits.is_training
        _, centres, log_marginal = coding.views(x, codes, leave_one_out)
        self.typical_log_mass = shares(weights[rows], x[rows]) @ log_marginal[rows]
        prediction = None
        if not coding.axis.circular:
            cells_per_unit = coding.axis.scale if coding.column.step else None
            if hurried:
                self.regression.fit_intercepts(centres, weights, rows, cells_per_unit)
            else:
                prediction = self.regression.fit(
                    centres, features, weights, rows, held, cells_per_unit, pooled
                )
        return self.encode(x, features, leave_one_out, prediction)

    def encode(
        self,
        x: Tensor,
        features: Tensor,
        leave_one_out: Tensor | None = None,
        prediction: Tensor | None = None,
    ) -> Target:
        """Write the column's features, and return it as a target.

        Args:
            x: (rows,) the column's values.
            features: the table's (features, rows), with those of earlier columns filled in.
            leave_one_out: for training rows, what fitting the column's coding returned.
            prediction: likewise, what fitting its regression returned.
        """
        coding = self.coding
        own = features[self.start : self.start + self.width]
        if not coding.outcomes.numeric:
            codes = coding.outcomes.classify(x)
            own[:] = self.indicators(codes)
            return Target(codes)

        # A lattice has few distinct values, and most of the work depends on the value alone.
        discrete = bool(coding.column.step)
        values, value_of_row = _distinct(x) if discrete and leave_one_out is None else (x, None)

        def for_each_row(tensor: Tensor) -> Tensor:
            return tensor if value_of_row is None else take_last(tensor, value_of_row)

        codes = coding.outcomes.classify(values)
        views = coding.views(values, codes, leave_one_out)
        spreads = self.regression.spreads
        cells, log_stretch = scale_cells(views.cells, spreads, discrete)
        cells = for_each_row(cells)
        if prediction is None:
            prediction = self.regression.predict(features)
        prediction = prediction / spreads
        cells[:2] -= prediction

        own[RESIDUAL_FEATURES:] = for_each_row(self._value_features(values, codes, views))
        codes = for_each_row(codes)
        centre = for_each_row(views.centres[ON_AXIS] / spreads[ON_AXIS])
        self._write_residual_features(own, features, codes, centre, prediction[ON_AXIS])
        log_marginal = for_each_row(views.log_marginal)
        return Target(codes, cells.clamp(-FAR, FAR), for_each_row(log_stretch), log_marginal)

    def _write_residual_features(
        self, own: Tensor, features: Tensor, codes: Tensor, centre: Tensor, prediction: Tensor
    ) -> None:
        """Fill in the first of `own`, which tell later columns how regular each row is."""
        circular = self.coding.axis.circular
        if circular:
            own[0] = (2 * math.pi * centre).cos()
            own[1] = (2 * math.pi * centre).sin()
        else:
            residual = (centre - prediction).clamp(-30, 30)
            own[0] = residual.abs().log1p().copysign(residual)
            own[1] = (residual.square() + 0.003).log() / 2 + LOG_SIZE_OFFSET
        own[:2] *= codes == NUMERIC

        # A row's residuals tend to be all large or all small, so their mean square is a feature.
        if circular:  # an angle has no prediction, and counts as a usual residual
            log_square = torch.zeros_like(own[1])
        else:
            log_square = 2 * own[1] - 2 * LOG_SIZE_OFFSET
        count = len(self.earlier_mean_squares)
        if count:
            total = log_square.exp() + count * features[self.earlier_mean_squares[-1]].exp()
            log_square = total.log() - math.log(count + 1)
        own[MEAN_SQUARE] = log_square

    def _value_features(self, x: Tensor, codes: Tensor, views: Views) -> Tensor:
        """Those of a numeric column's (features, rows) that depend on its value alone."""
        axis = self.coding.axis
        numeric = codes == NUMERIC
        if axis.circular:
            double_angle = 4 * math.pi * views.centres[ON_AXIS]
            features = [double_angle.cos() * numeric, double_angle.sin() * numeric]
        else:
            on_axis = axis.linear(x).nan_to_num(0).clamp(-15, 15)
            on_marginal = (views.centres[ON_MARGINAL] / LOGISTIC_DEVIATION).clamp(-8, 8)
            features = [on_axis, on_marginal * numeric]
        if self.coding.column.step:  # tells a round reading from a precise one
            commonness = (views.log_marginal - self.typical_log_mass) / 2
            features.append(commonness.clamp(-4, 4) * numeric)
        for frequency in self.waves:
            phase = frequency * features[1]
            features += [phase.sin() / 2, phase.cos() / 2]

        blocks = [torch.stack(features), self.indicators(codes)]
        if self.cell_indicators:
            assert isinstance(axis, LatticeAxis)
            positions = torch.arange(self.cell_indicators, device=x.device)[:, None] + axis.first
            blocks.append((axis.position(x) == positions) & numeric)
        return torch.cat(blocks)

    def indicators(self, codes: Tensor) -> Tensor:
        """(features, rows) that tell the outcomes with these codes apart.

        They are one-hot. With many outcomes, only the commonest are, and one more feature holds
        the code, for the networks to embed. Without embeddings, the bits of a multiplicative hash
        stand in for it.
        """
        limit = self.constants.one_hot_limit
        if self.coding.outcomes.learned <= limit:
            return codes == torch.arange(self._count_indicators(), device=codes.device)[:, None]
        commonest = self.coding.log_frequencies.argsort(descending=True, stable=True)[:limit, None]
        if self.embedded:
            # Outcomes that training never showed share the last vector, which stays at 0.
            unseen = self.coding.outcomes.learned
            position = codes.where(codes >= 0, unseen).clamp(max=unseen)
            return torch.cat([codes == commonest, position[None] * LABEL_UNIT])
        shifts = torch.arange(self.constants.code_length, device=codes.device)[:, None]
        bits = ((codes * 40503) >> shifts) & 1
        return torch.cat([codes == commonest, bits - 0.5])

    def _count_indicators(self) -> int:
        learned = self.coding.outcomes.learned
        if learned == 1:
            return 0
        if learned <= self.constants.one_hot_limit:
            return learned
        return self.constants.one_hot_limit + (1 if self.embedded else self.constants.code_length)


def _distinct(x: Tensor) -> tuple[Tensor, Tensor | None]:
    """The distinct values and each row's index among them, or x and None if that would not pay."""
    if len(x) < 1000 or not x.is_cpu:
        return x, None
    value_of_row, values = pd.factorize(x.detach().numpy(), use_na_sentinel=False)
    return torch.from_numpy(values), torch.from_numpy(value_of_row)
