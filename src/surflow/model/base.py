"""`Model`: the methods that every fitted model offers, whatever its kind of data."""

import inspect
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from surflow.common.errors import SurflowError
from surflow.common.types import Field, FilePath, Table
from surflow.core import modelfile
from surflow.core.ledger import Ledger
from surflow.core.randomness import random_permutation, seeded
from surflow.report import Exhibits
from surflow.schema.columns import ColumnInfo, Name
from surflow.schema.inspection import Schema
from surflow.training import LearningCurve

from .prediction import Prediction

if TYPE_CHECKING:
    from surflow.report.page import Report

# The containers that a model takes and returns: `Table` (which includes arrays) or `Field`.
DataT = TypeVar("DataT")

WORST_ROWS = 10  # how many of the least likely rows a report lists
NO_KNOWN = "Only a model of a table can sample given known cells."
NO_MASK = "Only a model of maps takes a mask. Fit one, as in fit(field, grid=('lat', 'lon'))."
NO_TIME = "This model knows no time. Fit it with one, as in fit(frame, time='date')."
NO_OPERATOR = "This model has no operator. Fit a field with one, such as operators.Coarsen(4)."


class Model(nn.Module, Generic[DataT]):
    """A fitted probability model, as `fit` and `load` return it.

    A model of a table takes a pandas, polars or Arrow table, or an array. Columns that have names
    are matched by name, and a table that comes back is of the kind that went in.

    A model of a time series takes such tables with their times, or xarray objects. A row's score
    depends on the rows before it, and `impute`, `predict` and `anomalies` look both ways in time.

    A model of images or sequences takes an array of them. If it was fitted with labels, every
    method takes those as `given`. A model of a field takes and returns xarray objects, lazily if
    Dask holds them. Below, a row is one observation: a table's row, an image, a sequence, or a
    field's cell, profile, patch or map.

    Attributes:
        schema: the description of the training data's columns or channels.
        validation_ledger: the ledger of the rows that were held out to stop the training. They
            also chose among its states, so it is slightly optimistic.
        learning_curves: for each training within the fit, what those rows gained as it went.

    Examples:
        >>> import surflow as sf
        >>> model = sf.fit({"sky": ["clear", "clear", "clear", "rain"] * 50})
        >>> clear, rain = model.log_prob({"sky": ["clear", "rain"]})
        >>> bool(clear > rain)
        True
        >>> model.sample(5, seed=0).shape
        (5, 1)
    """

    validation_ledger: Ledger | None = None
    learning_curves: tuple[LearningCurve, ...] = ()
    _kind = "field"  # or "table", "series" or "array". Asking so needs no import of their classes
    _interrupted = False  # whether Ctrl-C ended the fit
    _fewest_rows = 2  # that a report takes
    _modelled: tuple[ColumnInfo, ...]  # the columns that are scored
    _given: tuple[ColumnInfo, ...]  # the columns that the scores are conditional on

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        self.schema = schema

    def log_prob(self, data: DataT, *, k: int = 1, seed: int | None = None) -> DataT:
        """Compute each row's log-likelihood log p(x), in nats.

        Where the model gives a bound, this is the importance-weighted bound log (1/k) Σᵢ exp(sᵢ)
        over k draws sᵢ of the score. Its mean rises with k towards log p(x).

        Args:
            data: the rows to score, with any given columns.
            k: the number of importance samples for each row. It changes no exact score.
            seed: makes the draws of a bound repeatable.

        Returns:
            An array of shape (rows,), or for a field a DataArray on the data's coordinates.

        References:
            Burda et al. (2016), Importance Weighted Autoencoders.
            <https://arxiv.org/abs/1509.00519>
        """
        raise NotImplementedError

    def ledger(self, data: DataT, *, k: int = 1, seed: int | None = None) -> Ledger:
        """Compute the mean log-likelihood, divided into a term for each column or layer.

        The ledger says of each term whether it is exact or a lower bound.

        Args:
            data: the rows to score, with any given columns.
            k: the number of importance samples for each row, as in `log_prob`.
            seed: makes the draws of a bound repeatable.
        """
        raise NotImplementedError

    def terms(self, data: DataT, *, seed: int | None = None) -> DataT:
        """Compute each row's log-likelihood, divided into the terms of the ledger.

        A term far under its usual value shows what makes a row unlikely.

        Args:
            data: the rows to score, with any given columns.
            seed: makes the draws of a bound repeatable.

        Returns:
            A table of shape (rows, terms), or for a field a DataArray with a dimension "term".
        """
        raise NotImplementedError

    def sample(
        self,
        n: int,
        *,
        given: DataT | None = None,
        known: DataT | None = None,
        missing: bool = True,
        seed: int | None = None,
    ) -> DataT:
        """Draw new rows from the model, in the training data's container and dtypes.

        Args:
            n: the number of rows. A conditional model draws n for each row of `given`, in turn,
                and a DataFrame repeats that row's index.
            given: the given columns or labels of a conditional model. For a field, it may be any
                field whose coordinates and land mask the samples are to have.
            known: for a table, values that the samples are to have: a dict of scalars for any
                columns, or rows, with n samples for each. Their absent and missing cells are drawn,
                one after another, so the samples are complete.
            missing: whether cells are missing as often as in the training data. If not, the rows
                are complete. A land mask still applies.
            seed: makes the draws repeatable.
        """
        raise NotImplementedError

    def gaussianize(self, data: DataT, *, missing: bool = True, seed: int | None = None) -> DataT:
        """Map the data to normal scores, which are close to N(0, I) if the model fits.

        The default model of a table gives zⱼ = Φ⁻¹(F(xⱼ given the columns before j)), with F the
        conditional CDF. A discrete value gets a uniform draw within its share of F, which makes
        zⱼ a randomized quantile residual. A flow gives its latent vector.

        Args:
            data: the rows to map, with any given columns.
            missing: whether a missing cell is an outcome, with its share of the scores. If not, it
                stays NaN. A flow mixes the columns, so a row that lacks a number then gets each
                other number's marginal score.
            seed: makes the draws for discrete values repeatable.

        Returns:
            One score for each modelled value, in the kind of container that `data` is.

        References:
            Dunn and Smyth (1996), Randomized Quantile Residuals.
            <https://doi.org/10.2307/1390802>
        """
        raise NotImplementedError

    def degaussianize(self, z: DataT, *, given: DataT | None = None, missing: bool = True) -> DataT:
        """Invert `gaussianize`: find the rows that it maps to these normal scores.

        Args:
            z: normal scores, of the shape that `gaussianize` returns.
            given: the same rows as there, for a conditional model. Two pandas frames are matched
                by index.
            missing: the same as there. If true, some scores stand for a missing value, and a
                warning counts them. If false, every finite score gives a value, and NaN stays
                missing.
        """
        raise SurflowError("This model does not gaussianize.")

    def impute(
        self,
        data: DataT,
        *,
        n: int | None = None,
        k: int = 64,
        mask: object = None,
        seed: int | None = None,
    ) -> DataT | list[DataT]:
        """Fill the missing values of the modelled columns with draws, given each row's other cells.

        A row's gaps are drawn one after another from the distributions that `predict` gives, each
        then counting as known. A flow, or a model from an older file, has only its joint, and uses
        sampling-importance-resampling: a row gets k proposals with weights wᵢ that add up to 1, and
        one is chosen with probability wᵢ. A DataFrame reports the mean effective sample size,
        1 / Σᵢ wᵢ², in `attrs["effective_sample_size"]`. Direct draws have equal weights, and so k.

        In a time series each draw is a path, and the result also has the rows that were absent.
        In maps that were fitted with a `grid`, the holes are drawn from coarse to fine, given the
        cells around them and the maps before and after. Land stays NaN.

        Args:
            data: a table with missing values, with any given columns.
            n: the number of completed copies, for multiple imputation.
            k: the most proposals for each row.
            mask: for maps, the domain to fill, as in `fit`. By default it is training's.
            seed: makes the draws repeatable.

        Returns:
            The completed table, or a list of n of them if n is given.

        References:
            Smith and Gelfand (1992), Bayesian Statistics Without Tears: A Sampling-Resampling
            Perspective.
            <https://www.jstor.org/stable/2684170>
        """
        raise SurflowError("Only a model of a table, a time series or maps with a grid can impute.")

    def predict(self, rows: DataT, target: Name | None = None) -> Prediction:
        """Give the distribution of one column for each row, given the row's other known cells.

        Absent columns and missing cells are unknown, and the answer averages over them. The rows'
        own values of the target are ignored. A value beyond a declared bound or against a declared
        rule is refused, and one far outside the training data draws a warning.

        Args:
            rows: a table with any of the columns, or one row as a dict of scalars. An array has
                all the columns, or all but the target.
            target: the column to predict. A model of one column, as `fit` makes with `target`,
                needs none.
        """
        raise SurflowError("Only a model of a table can predict.")

    def anomalies(self, rows: DataT) -> DataT:
        """Say how strange each row is, and which of its cells is most likely to be wrong.

        A cell is judged by its two-sided tail probability given the row's other cells, and a row
        also by its distance from the training data. The p-value is the share of held-out rows that
        were at least as strange, so 1% of sound rows have p < 0.01. A value that breaks a bound or
        a rule, a new label and a copy that disagrees are anomalies. A missing cell is none.

        Args:
            rows: a table with any of the columns, or one row as a dict of scalars.

        Returns:
            A DataFrame under the rows' index, or a polars or Arrow table if they were one, with
            `score`, which is -log p; `p_value`; the `column` to blame; its `value`; and `low` and
            `high`, which enclose 99% of what the other cells let one expect. Labels that are texts
            have no range. In a time series, `fault` is "spike", "stuck" or "shift".

            For maps, a Dataset with a map of each but `column`, and for several variables a
            dimension "variable". Its `fault` is a CF flag: spike, blob, patch, row or column.
        """
        raise SurflowError(
            "Only a model of a table, a time series or maps with a grid can look for anomalies."
        )

    def forecast(
        self,
        history: DataT,
        *,
        steps: int,
        n: int = 100,
        given: DataT | None = None,
        seed: int | None = None,
    ) -> Table:
        """Draw paths of the steps that follow the last row of each series in a history.

        Args:
            history: the record so far, which may have gaps. A longer one tells more of the slow
                anomalies, up to some hundred steps.
            steps: how many to draw.
            n: the number of paths.
            given: the given columns' values at those steps: rows with their time, and with their
                series unless all share them; or a dict with one value of each for all steps.
            seed: makes the draws repeatable.

        Returns:
            A long table without gaps, with a column "sample" that numbers the paths, the time, and
            any series.
        """
        raise SurflowError(NO_TIME)

    def simulate(
        self,
        start: object,
        end: object,
        *,
        n: int = 1,
        given: DataT | None = None,
        seed: int | None = None,
    ) -> Table:
        """Draw paths of every series from no history, as a weather generator does.

        The model has no term for a trend. If the record has one, a warning says so.

        Args:
            start, end: the first and the last time, such as "2031-01-01". A last date includes
                its whole day.
            n: the number of paths.
            given: as in `forecast`. If it names series, only those are drawn.
            seed: makes the draws repeatable.

        Returns:
            A long table, as from `forecast`.
        """
        raise SurflowError(NO_TIME)

    def observe(self, fine: Field, *, mask: object = None, seed: int | None = None) -> Field:
        """Apply the model's operator to a fine field, with its noise and rounding.

        Args:
            fine: a field like the fine training data.
            mask: true at the fine cells that can have values. A block at a coast is the mean of
                those. By default they are training's, or in another region those that any map has.
            seed: makes the noise repeatable.
        """
        raise SurflowError(NO_OPERATOR)

    def reconstruct(
        self, observed: Field, *, n: int = 20, mask: object = None, seed: int | None = None
    ) -> Field:
        """Draw fine fields from p(fine given observed). Each reproduces the observation.

        Args:
            observed: a field like the operator's output.
            n: the number of fine fields for each observation.
            mask: true at the fine cells that can have values. By default they are training's.
            seed: makes the draws repeatable.

        Returns:
            The fine fields, along a new dimension "sample".
        """
        raise SurflowError(NO_OPERATOR)

    def report(
        self,
        data: DataT,
        *,
        given: DataT | None = None,
        title: str = "Model report",
        k: int = 1,
        seed: int | None = 0,
    ) -> "Report":
        """Make a page that shows whether to trust the model. Its `save(path)` writes it.

        Args:
            data: rows that the model was not fitted to.
            given: the labels of images or sequences, for a model that was fitted with labels.
            title: the page's heading.
            k: the number of importance samples in the page's ledger, as in `log_prob`.
            seed: makes the samples and the choice of rows repeatable.
        """
        from surflow.report.page import render_report  # Matplotlib is slow to import

        if given is not None and "given" not in inspect.signature(self.ledger).parameters:
            raise SurflowError("This model takes what it is given from the data.")
        labels: dict[str, Any] = {} if given is None else {"given": given}
        data = self._converted(data)
        with seeded(seed):
            ledger, log_prob = self._ledger_and_scores(data, k=k, **labels)
            if hasattr(log_prob, "compute"):  # Dask would otherwise score again at each use
                log_prob = log_prob.compute()
            scores = np.asarray(log_prob).ravel()
            typical = _random_finite_rows(scores, self._fewest_rows, self._rows_shown)
            worst = np.argsort(scores)[: min(WORST_ROWS, ledger.rows)]
            exhibits = self._exhibits(data, given, log_prob, typical, worst)
            usual = self.validation_ledger if exhibits.like_validation else None
            curves = self.learning_curves
            return render_report(title, self.schema, ledger, usual, curves, scores, exhibits)

    def save(self, path: FilePath) -> None:
        """Write a model file that `surflow.load` opens.

        Args:
            path: where to write. A file that is there already is replaced only by a whole one.
        """
        modelfile.save(self, path, (self.validation_ledger, self.learning_curves))

    # What `report` and `compare` ask of a subclass.

    def _ledger_and_scores(
        self, data: DataT, *, k: int = 1, seed: int | None = None
    ) -> tuple[Ledger, DataT]:
        """Compute `ledger` and `log_prob`. A subclass may do so in one pass."""
        return self.ledger(data, k=k, seed=seed), self.log_prob(data, k=k, seed=seed)

    def _converted(self, data: DataT) -> DataT:
        """Convert the data once, for a caller of several methods that would each convert it."""
        return data

    @property
    def _rows_shown(self) -> int:
        """The most rows that a report's plots draw."""
        raise NotImplementedError

    def _exhibits(
        self,
        data: DataT,
        given: DataT | None,
        scores: DataT,
        typical: np.ndarray,
        worst: np.ndarray,
    ) -> Exhibits:
        """Collect what a report shows of this kind of data.

        Args:
            data: the report's rows.
            given: their labels, if any.
            scores: their `log_prob`.
            typical: the positions of some random rows.
            worst: the positions of the least likely rows.
        """
        raise NotImplementedError

    @property
    def _observation(self) -> str:
        """What one score is of, in words."""
        return "rows"

    @property
    def _schemes(self) -> str | None:
        """The dequantization noise in words, or None if there is none."""
        raise NotImplementedError

    @property
    def _term_names(self) -> list[str]:
        """The names of the ledger's terms, in order."""
        raise NotImplementedError

    def _status_on(self, data: DataT) -> str:
        """Say whether the scores of this data are "exact" or a "bound".

        That depends on the data, since a draw stands in for some values that training never showed.
        """
        raise NotImplementedError

    def _tensor(self, array: np.ndarray) -> Tensor:
        """Put an array on the model's device."""
        return torch.from_numpy(array).to(next(self.buffers()).device)


def _random_finite_rows(scores: np.ndarray, fewest: int, most: int) -> np.ndarray:
    """Choose at most so many of the rows with a finite score, and give their sorted positions."""
    finite = np.flatnonzero(np.isfinite(scores))
    if len(finite) < fewest:
        needed = "a row" if fewest == 1 else "two rows"
        raise SurflowError(
            f"A report needs {needed} with a finite score, and there are {len(finite)}."
        )
    chosen = random_permutation(len(finite))[:most].numpy()
    return np.sort(finite[chosen])
