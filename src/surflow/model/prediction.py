"""`Prediction`: the distribution of one column for each of some rows."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from surflow.common.arguments import require_count
from surflow.common.errors import SurflowError
from surflow.common.types import Array, Table
from surflow.conditionals.column.cdf import ABOVE, BELOW
from surflow.conditionals.column.conditional import Conditional
from surflow.conditionals.column.predictive import Predictive, has_numbers, tabulate
from surflow.core.randomness import seeded
from surflow.kernels.dispatch import job_of
from surflow.schema.columns import ColumnInfo, Label
from surflow.schema.containers import in_container
from surflow.schema.frames import to_numbers, to_values

from .predicted import Predicted, parse_levels, possible_values

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_VALUES = 10**9  # in the result of one call: 8 GB of float64
STEPS_A_RESULT = 5  # about so many evaluations of a CDF find a quantile


class Prediction:
    """The distribution of one column for each row, as `Model.predict` returns it.

    Results have an entry for each row, in the rows' order and the column's units. They are computed
    from the distribution and not from draws, given that the cell has a value. A threshold or an
    observed value is one for all the rows, or one for each; a single row takes any number of them.
    Nothing is computed until it is asked for, and then a few thousand rows at a time.

    Labels that are numbers or booleans count as those numbers. Other labels have only
    `probabilities`, `log_prob`, `sample` and `plot`.

    An angle's mean is circular, its quantiles are counted from the opposite direction, and its CRPS
    measures along the shorter arc. Those leave out its atoms, such as a code for calm. `cdf` and
    `above` compare the numbers as they are recorded.

    Attributes:
        column: the description of the predicted column.
        index: the rows' labels.
        source: which of the fit's models gave the answer, in words.

    Examples:
        >>> import surflow as sf
        >>> model = sf.fit({"sky": ["clear", "rain"] * 100, "wet": [False, True] * 100})
        >>> prediction = model.predict({"sky": "rain"}, "wet")
        >>> prediction.mean().round()
        array([1.])
        >>> list(prediction.probabilities())
        [False, True]
    """

    def __init__(self, predicted: Predicted) -> None:
        self._predicted = predicted
        self._latest: tuple[slice, Conditional] | None = None
        self.column: ColumnInfo = predicted.column
        self.index: pd.Index = predicted.index
        self.source: str = predicted.source

    def __len__(self) -> int:
        return len(self.index)

    def __repr__(self) -> str:
        noun = "row" if len(self) == 1 else "rows"
        return f"Prediction of {self.column.name!r} for {len(self):,} {noun}, from {self.source}"

    def mean(self) -> np.ndarray:
        """Compute the expected values, (rows,). For an angle they are circular means."""
        self._require_numbers("mean")
        means = self._compute(lambda conditional: Predictive(conditional).mean())
        return self._unless_certain(self._predicted.from_modelled(means), lambda value: value)

    def median(self) -> np.ndarray:
        """Compute the 50% quantiles, (rows,)."""
        self._require_numbers("median")
        return self.quantile(0.5)

    def quantile(self, q: float | Sequence[float] | np.ndarray) -> np.ndarray:
        """Compute the least value x at which P(X ≤ x) reaches q.

        That is a value that the column can hold: on its steps, within its range, or an atom. An
        angle's interval that crosses the end of the recorded range runs from, say, 330 to 20.

        Args:
            q: a level from 0 to 1, or a list of them.

        Returns:
            (rows,) for one level, and (rows, levels) for a list.
        """
        self._require_numbers("quantiles")
        levels = parse_levels(q)
        own_levels = levels.ravel() if self._predicted.slope > 0 else 1 - levels.ravel()
        rows_at_once = self._predicted.rows_at_once

        def find(conditional: Conditional) -> Tensor:
            return tabulate(conditional, Predictive.quantile, own_levels, rows_at_once)

        found = self._predicted.from_modelled(self._compute(find, shape=(levels.size,)), exact=True)
        found = self._unless_certain(found, lambda value: value[:, None])
        return found.reshape(len(self), *levels.shape)

    def cdf(self, x: float | Array) -> np.ndarray:
        """Compute P(X ≤ x), (rows,).

        Args:
            x: a threshold, or one for each row.
        """
        return self._tail(x, BELOW, strict=False)

    def above(self, x: float | Array) -> np.ndarray:
        """Compute P(X > x), (rows,). Unlike 1 - cdf(x), it keeps its digits when it is tiny.

        Args:
            x: a threshold, or one for each row.
        """
        return self._tail(x, ABOVE, strict=True)

    def _tail(self, x: float | Array, sign: float, strict: bool) -> np.ndarray:
        self._require_numbers("order")
        series = self._predicted.for_each_row(x, "the thresholds")
        is_infinite = series.isin([-np.inf, np.inf]).to_numpy()
        thresholds = np.empty(len(series))
        thresholds[is_infinite] = series[is_infinite]
        thresholds[~is_infinite] = to_numbers(series[~is_infinite], exact=False)
        own_sign = sign if self._predicted.slope > 0 else -sign

        def find(conditional: Conditional, own: Tensor) -> Tensor:
            return Predictive(conditional).tail(own, own_sign, strict)

        def compare(value: np.ndarray) -> np.ndarray:
            is_at_most = (value <= thresholds) | self._predicted.is_same(thresholds, value)
            return np.where(np.isnan(thresholds), np.nan, is_at_most == (sign == BELOW))

        tails = self._compute(find, self._predicted.to_modelled(thresholds))
        return self._unless_certain(tails, compare)

    def probabilities(self) -> Table:
        """Compute the probability of each label, as a table with a column for each.

        A column of numbers has one too, if it can hold at most 1,000 values.
        """
        return in_container(self._probabilities(), self._predicted.container)

    def _probabilities(self) -> pd.DataFrame:
        predicted = self._predicted
        values = possible_values(predicted.coding)
        if values is None:
            raise SurflowError(
                f"Column {self.column.name!r} holds numbers and not labels, so it has no list of "
                "probabilities. Use cdf, above or quantile."
            )

        def find(conditional: Conditional) -> Tensor:
            if self.column.labels:
                return (conditional.probabilities / conditional.probabilities.sum(0)).T
            at_most = partial(Predictive.tail, sign=BELOW, strict=False)
            cdf = tabulate(conditional, at_most, values, predicted.rows_at_once)
            return cdf.diff(prepend=0 * cdf[:, :1]).clamp(min=0)

        table = self._compute(find, shape=(len(values),))
        if predicted.certain is not None:
            is_certain = ~np.isnan(predicted.certain)
            table[is_certain] = predicted.certain[is_certain, None] == values
        return pd.DataFrame(table, self.index, predicted.as_recorded(values))

    def log_prob(self, observed: Label | Table) -> np.ndarray:
        """Compute the log of each observed value's probability or density, (rows,), in nats.

        As in `Model.log_prob`, an outcome that training never showed scores from the reserve.

        Args:
            observed: a value, or one for each row, or a table with the column. NaN gives NaN.
        """
        predicted = self._predicted
        values = self._read(observed, predicted.readable)
        own = values if self.column.labels else predicted.to_modelled(values)
        scores = self._compute(lambda conditional, x: conditional.log_prob(x), own)
        if not self.column.labels and not predicted.coding.column.step:  # a density has units
            scores -= np.log(abs(predicted.slope)) * ~np.isin(own, predicted.coding.column.atoms)
        if predicted.certain is not None:
            log_reserve = np.log(predicted.coding.constants.reserve)
            expected = predicted.from_modelled(predicted.certain, exact=True)
            is_right = predicted.is_same(values, expected)
            certain = np.where(is_right, 0, log_reserve + scores)
            scores = np.where(np.isnan(predicted.certain), scores, certain)
        return np.where(np.isnan(values), np.nan, scores)

    def crps(self, observed: float | Table) -> np.ndarray:
        """Compute the continuous ranked probability score, ∫ (F(t) - 1[t ≥ observed])² dt, (rows,).

        Lower is better. It is in the column's units, and for a sure prediction it is the absolute
        error.

        Args:
            observed: a value, or one for each row, or a table with the column. NaN gives NaN.

        References:
            Gneiting and Raftery (2007), Strictly Proper Scoring Rules, Prediction, and Estimation.
            <https://doi.org/10.1198/016214506000001437>
        """
        self._require_numbers("CRPS")
        predicted = self._predicted
        values = self._read(observed, replace(self.column, labels=()))
        own = predicted.to_modelled(values)
        scores = self._compute(lambda conditional, x: Predictive(conditional).crps(x), own)

        def error(value: np.ndarray) -> np.ndarray:
            period = (predicted.coding.column.period or np.inf) * abs(predicted.slope)
            distance = np.abs(value - values) % period
            return np.minimum(distance, period - distance)

        return self._unless_certain(scores * abs(predicted.slope), error)

    def sample(self, n: int, *, seed: int | None = None) -> np.ndarray:
        """Draw values, (rows, n).

        Args:
            n: the number of draws for each row.
            seed: makes the draws repeatable.
        """
        require_count("The number of samples", n, 0)
        predicted = self._predicted

        def draw(conditional: Conditional) -> Tensor:
            rows = conditional.probabilities.shape[1]
            repeated = torch.arange(rows * n, device=conditional.probabilities.device) // n
            runs = repeated.split(predicted.rows_at_once)
            return torch.cat([conditional.take(run).sample() for run in runs]).view(rows, n)

        with seeded(seed):
            draws = self._compute(draw, shape=(int(n),))
        if predicted.certain is not None:
            certain = predicted.certain[:, None]
            draws = np.where(np.isnan(certain), draws, certain)
        return predicted.as_recorded(draws)

    def plot(self, observed: Label | Table | None = None, ax: "Axes | None" = None) -> "Axes":
        """Draw one row's distribution, or the intervals or label probabilities of many rows.

        Of more than 300 rows, evenly spaced ones are drawn.

        Args:
            observed: what was observed, to draw beside the prediction.
            ax: the Matplotlib axes to draw on. By default, those of a new figure.
        """
        from surflow.plots import predictions as plots  # Matplotlib is slow to import
        from surflow.plots.style import prepare_axes

        if not len(self):
            raise SurflowError("There are no rows to plot.")
        step = math.ceil(len(self) / plots.MAX_ROWS)
        shown = self if step == 1 else Prediction(self._predicted.take(slice(0, None, step)))
        labels = self.column.labels
        as_labels = bool(labels) and (not has_numbers(self.column) or len(labels) <= 2)
        column = self._predicted.readable if as_labels else replace(self.column, labels=())
        values = None if observed is None else self._read(observed, column)[::step]

        ax = prepare_axes(ax)
        if not as_labels:
            draw = plots.draw_distribution if len(self) == 1 else plots.draw_intervals
            draw(ax, shown, values)
        elif len(self) == 1:
            plots.draw_label_bars(ax, column, shown._probabilities().iloc[0], values)
        else:
            plots.draw_label_stacks(ax, column, shown._probabilities(), values)
        return ax

    def _split(self) -> Iterator["Prediction"]:
        """Runs of rows that each answer any number of questions from one pass of the networks."""
        size = self._predicted.rows_at_once
        for start in range(0, len(self), size):
            yield Prediction(self._predicted.take(slice(start, start + size)))

    def _read(self, observed: Label | Table, column: ColumnInfo) -> np.ndarray:
        series = self._predicted.for_each_row(observed, "the observed values")
        return to_values(series, column)

    def _require_numbers(self, what: str) -> None:
        if not has_numbers(self.column):
            raise SurflowError(
                f"Column {self.column.name!r} holds labels, which have no {what}. Use "
                "probabilities, log_prob or sample."
            )

    def _unless_certain(
        self, results: np.ndarray, result_for: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Replace the results of rows whose value is certain by those that follow from it."""
        values = self._predicted.certain_numbers()
        if values is None:
            return results
        is_open = np.isnan(values).reshape(-1, *[1] * (results.ndim - 1))
        return np.where(is_open, results, result_for(values))

    @torch.no_grad()
    def _compute(
        self, function: Callable[..., Tensor], *arguments: np.ndarray, shape: tuple[int, ...] = ()
    ) -> np.ndarray:
        """Apply a function to each piece's conditional and its share of the (rows,) arguments."""
        count = len(arguments[0]) if arguments else len(self)
        if count * math.prod(shape) >= MAX_VALUES:
            raise SurflowError(
                f"The result would hold {count * math.prod(shape):,} values, and one call "
                f"returns fewer than {MAX_VALUES:,}. Ask for fewer, in several calls."
            )
        results = np.empty((count, *shape))
        for rows, conditional in self._pieces(count if results.size else 0):
            own = [
                conditional.probabilities.new_tensor(values[rows].copy()) for values in arguments
            ]
            with job_of(results.size * STEPS_A_RESULT):
                results[rows] = function(conditional, *own).cpu().numpy()
        return results

    def _pieces(self, count: int) -> Iterator[tuple[slice, Conditional]]:
        """Runs of `count` entries with their conditionals. A single row serves every entry."""
        size = self._predicted.rows_at_once
        for start in range(0, count, size):
            rows = slice(start, min(start + size, count))
            if count == len(self):
                yield rows, self._conditional(rows)
            else:
                only = self._conditional(slice(0, 1))
                first = only.probabilities.new_zeros(rows.stop - start, dtype=torch.long)
                yield rows, only.take(first)

    def _conditional(self, rows: slice) -> Conditional:
        """The conditional of some rows. The latest is kept, since few rows get many questions."""
        latest = self._latest
        if latest is None or latest[0] != rows:
            with seeded(0):  # every question must get the same one, also where it takes draws
                latest = self._latest = (rows, self._predicted.conditional(rows))
        return latest[1]
