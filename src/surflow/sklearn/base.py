"""What the estimators share: scikit-learn's checks of X, and the call of `surflow.fit`."""

import warnings
from collections.abc import Mapping
from typing import Self, TypeAlias

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from surflow.api import fit
from surflow.common.errors import SurflowError, SurflowWarning
from surflow.common.types import Table
from surflow.inspection import inspect
from surflow.model.base import Model
from surflow.model.options import MIN_ROWS
from surflow.schema.columns import MAX_CELLS, ColumnInfo, Name
from surflow.schema.inspection import Declarations

RandomState: TypeAlias = int | np.random.RandomState | None


class Estimator(BaseEstimator):
    """Validation of X by scikit-learn's rules, and a call of `surflow.fit`."""

    model_: Model
    method: str
    time_limit: float | None
    random_state: RandomState

    def _validated(self, X: Table, fitting: bool = False) -> pd.DataFrame:
        """Check X, and return it as a frame of floats under the training data's names."""
        if not fitting:
            check_is_fitted(self)
        allow_nan = self.__sklearn_tags__().input_tags.allow_nan
        array = validate_data(
            self,
            X,
            reset=fitting,
            dtype=[np.float64, np.float32],
            ensure_all_finite="allow-nan" if allow_nan else True,
            ensure_min_samples=MIN_ROWS if fitting else 1,
        )
        return pd.DataFrame(array, columns=getattr(self, "feature_names_in_", None))

    def _fit(
        self, frame: pd.DataFrame, columns: Declarations | None, target: Name | None = None
    ) -> Self:
        seed = draw_seed(self.random_state)
        # The validation split must not depend on the order that the rows came in.
        order = np.random.default_rng(seed).permutation(sorted_positions(frame))
        frame = frame.iloc[order].reset_index(drop=True)
        self.model_ = fit(
            frame,
            columns=_declare_every_feature(frame, columns),
            target=target,
            method=self.method,
            time_limit=self.time_limit,
            seed=seed,
            progress=False,
        )
        empty = [name for name, column in self.model_.schema.items() if column.kind == "empty"]
        if empty:
            message = f"The features {empty} have no values, so the estimator will ignore them."
            warnings.warn(message, SurflowWarning, stacklevel=3)
        return self


def draw_seed(random_state: RandomState) -> int:
    return int(check_random_state(random_state).randint(2**31))


def sorted_positions(frame: pd.DataFrame) -> np.ndarray:
    """Order the rows by their values."""
    return np.lexsort(frame.to_numpy().T)


def _declare_every_feature(frame: pd.DataFrame, columns: Declarations | None) -> Declarations:
    """Add a declaration for each feature that `fit` would leave out, such as a row number."""
    if not isinstance(columns, Mapping | None):
        raise SurflowError("columns must map names to kinds, as in {'wind_dir': 'circular:360'}.")
    declared = dict(columns or {})
    with warnings.catch_warnings(action="ignore", category=SurflowWarning):  # fit gives them again
        while True:  # once a copy is declared, its original counts as the copy
            left_out = [
                column
                for column in inspect(frame, columns=declared).values()
                if not column.modelled and column.kind != "empty" and column.name not in declared
            ]
            if not left_out:
                return declared
            for column in left_out:
                declared[column.name] = _kind_to_declare(column, frame[column.name].dropna())


def _kind_to_declare(column: ColumnInfo, values: pd.Series) -> str:
    if column.labels:
        return "categorical"
    whole = (values % 1 == 0).all() and values.abs().max() < MAX_CELLS
    return "rounded" if column.step or whole else "continuous"
