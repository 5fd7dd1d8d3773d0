"""`FrameModel`: a trained flow, wrapped so that it takes and returns the user's tables.

Each method reads its table as tensors, runs the flow, and writes the result as a table. `Model`
documents the public ones.
"""

from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from torch import Tensor

from surflow.common.arguments import require_count
from surflow.common.errors import SurflowError
from surflow.common.registry import register
from surflow.common.types import Table
from surflow.conditionals.anomalies.detector import Detector
from surflow.conditionals.autoregressive.density import AutoregressiveTable
from surflow.conditionals.column.outcomes import describe_unusual_values, require_possible
from surflow.conditionals.masked.table import MaskedTable
from surflow.core.ledger import Ledger
from surflow.core.pooling import combined
from surflow.core.randomness import seeded
from surflow.flows.flow import Flow
from surflow.model.base import NO_MASK
from surflow.model.flow_model import FlowModel
from surflow.model.prediction import Prediction
from surflow.report.exhibits import Culprit, Exhibits
from surflow.schema.columns import ColumnInfo, Name
from surflow.schema.containers import (
    Dtypes,
    container_of,
    has_names,
    in_container,
    with_plain_dtypes,
)
from surflow.schema.frames import to_matrix
from surflow.schema.inspection import Schema
from surflow.spaces import Record

from .anomalies import Anomalies
from .cells import Cells
from .conditioned import read_conditions
from .copies import copy_terms, notes_on_copies, solve_originals, with_copy_terms
from .dequantized import DequantizedTable
from .exhibits import blame_columns, strangest_rows, table_exhibits, with_ranges
from .filling import fill_cells, missing_cells
from .impossible import count_samples, judge_samples
from .impute import warn_of_few_proposals
from .known import known_frame
from .normal_scores import matching_positions, warn_of_marginal_scores, warn_of_missing_results
from .predict import predict
from .reader import FrameReader, take_rows
from .rules import name_rules, notes_on_rules, require_rules_kept
from .skill import measure_skill
from .writer import FrameWriter

MAX_PROPOSALS = 100_000
KNOWN_PROPOSALS = 256  # for each row that a model with only its joint draws given known cells
MAX_IMPUTATIONS = 100_000
MAX_VALUES = 10**9  # in the result of one call: 8 GB of float64


@register("FrameModel")
class FrameModel(FlowModel):
    """A model of a table.

    It wraps a flow whose base is one of two. `AutoregressiveTable` is the exact model, with a term
    for each column. `DequantizedTable`, for the methods rbig, gaussianization and spline, scores
    labels exactly and numbers by an inner flow, with a term for each of that flow's layers.

    Args:
        columns: all the training data's columns, including those that were left out.
        flow: a flow with no layers, and one of those bases.
        container: the kind of table that the training data was, and so that samples are.
        dtypes: its dtypes, where the columns do not tell them.
        masked: the networks for a cell given any known cells. Without them the joint answers.
        detector: what calibrates `anomalies`. Without it the model's own samples do.
    """

    _kind = "table"

    def __init__(
        self,
        columns: tuple[ColumnInfo, ...],
        flow: Flow,
        container: str,
        dtypes: Dtypes = (),
        masked: MaskedTable | None = None,
        detector: Detector | None = None,
    ) -> None:
        super().__init__(Schema(columns), flow)
        assert isinstance(flow.space, Record) and isinstance(flow.context, Record | None)
        self._modelled = flow.space.columns
        self._given = flow.context.columns if flow.context else ()
        self._reader = FrameReader(self.schema, self._modelled, self._given)
        self._writer = FrameWriter(self.schema, self._modelled, self._given, container, dtypes)
        self._masked = masked
        self._cells = Cells(self._table, self._density, masked)
        self._detector = detector
        self._anomalies = Anomalies(self._reader, self._cells, detector)

    def __repr__(self) -> str:
        return f"Model of {len(self._modelled)} columns, {self._flow.status}\n{self.schema!r}"

    @property
    def _density(self) -> AutoregressiveTable | DequantizedTable:
        assert isinstance(self._flow.base, AutoregressiveTable | DequantizedTable)
        return self._flow.base

    @property
    def _table(self) -> AutoregressiveTable:
        """The base if it is the exact model, and otherwise the base's independent marginals."""
        density = self._density
        return density.marginals if isinstance(density, DequantizedTable) else density

    @property
    def _names(self) -> list[Name]:
        return [column.name for column in self._modelled]

    def _job(self, rows: int) -> AbstractContextManager[None]:
        return self._cells.job(rows)

    # Reading

    def _converted(self, data: Table) -> pd.DataFrame:
        return self._reader.frame(data)

    def _matrix(self, frame: pd.DataFrame) -> Tensor:
        """Convert a frame to (rows, modelled + given columns), with what its copies tell."""
        columns = [*self._modelled, *self._given]
        return self._tensor(solve_originals(self.schema, frame, columns, to_matrix(frame, columns)))

    def _read(self, frame: pd.DataFrame) -> tuple[Tensor, Tensor | None]:
        """Convert a frame to x, (rows, modelled columns), and its context of given columns."""
        matrix = self._matrix(frame)
        width = len(self._modelled)
        context = matrix[:, width:] if self._given else None
        return matrix[:, :width], context

    def _read_given(self, given: Table | None) -> tuple[pd.DataFrame | None, Tensor | None]:
        """Convert `given` to the columns that go back in the result, and to a context."""
        original = self._reader.given_rows(given)
        if given is None or original is None:
            return None, None
        plain = with_plain_dtypes(original)
        require_rules_kept(self.schema, plain, "the given rows")
        same_container = container_of(given) == self._writer.container_for(given)
        given_rows = original if same_container else plain
        return given_rows, self._tensor(to_matrix(plain, self._given))

    # Scoring

    def log_prob(self, data: Table, *, k: int = 1, seed: int | None = None) -> np.ndarray:
        with seeded(seed):
            pieces = self._reader.pieces(data)
            return np.concatenate([self._log_prob_piece(piece, k) for piece in pieces])

    def _log_prob_piece(self, frame: pd.DataFrame, k: int) -> np.ndarray:
        scores = self._log_prob_rows(*self._read(frame), k)
        added = self._copy_terms(frame)
        return scores if added is None else scores + added.sum(1)

    def _copy_terms(self, frame: pd.DataFrame) -> np.ndarray | None:
        """Give the (rows, terms) that copies add by disagreeing, or None if none does."""
        added = copy_terms(self.schema, frame, self._modelled, self._table.constants.column.reserve)
        if added is None or isinstance(self._density, AutoregressiveTable):
            return added
        terms = np.zeros((len(frame), len(self._term_names)))
        terms[:, len(self._density.marginals.labelled)] = added.sum(1)  # the term "columns"
        return terms

    def terms(self, data: Table, *, seed: int | None = None) -> Table:
        frame = self._reader.frame(data)
        with seeded(seed):
            terms = self._terms_of_rows(*self._read(frame))
        added = self._copy_terms(frame)
        if added is not None:
            terms = terms + added
        table = pd.DataFrame(terms, frame.index, self._term_names)
        return in_container(table, container_of(data)) if has_names(data) else table

    def ledger(self, data: Table, *, k: int = 1, seed: int | None = None) -> Ledger:
        with seeded(seed):
            return combined(
                [self._ledger_piece(piece, k)[0] for piece in self._reader.pieces(data)]
            )

    def _ledger_and_scores(
        self, data: Table, *, k: int = 1, seed: int | None = None
    ) -> tuple[Ledger, np.ndarray]:
        with seeded(seed):
            parts = [self._ledger_piece(piece, k) for piece in self._reader.pieces(data)]
        ledgers, scores = zip(*parts, strict=True)
        return combined(ledgers), np.concatenate(scores)

    def _ledger_piece(self, frame: pd.DataFrame, k: int) -> tuple[Ledger, np.ndarray]:
        x, context = self._read(frame)
        with self._job(len(x)):
            ledger, flow_scores = self._flow._ledger_and_scores(x, context, k=k)
            ledger = self._annotate_ledger(ledger, x, context)
        scores = flow_scores.cpu().numpy()
        added = self._copy_terms(frame)
        if added is not None:
            ledger = with_copy_terms(ledger, added, scores)
            scores = scores + added.sum(1)
        notes = [*notes_on_rules(self.schema, frame), *notes_on_copies(self.schema, frame)]
        return ledger._noting(*notes), scores

    def _annotate_ledger(self, ledger: Ledger, x: Tensor, context: Tensor | None) -> Ledger:
        """Add the baseline of independent columns to the flow's ledger, and notes on the values."""
        baselines = self._marginal_terms(x, context).mean(0).tolist()
        if isinstance(self._density, AutoregressiveTable):  # its terms are the columns'
            pairs = zip(ledger.terms, baselines, strict=True)
            terms = tuple(replace(term, baseline=baseline) for term, baseline in pairs)
            ledger = replace(ledger, terms=terms)
        elif self._draws_for_missing(x) and ledger.status == "exact":
            ledger = ledger._as_bound("It is a bound because a draw stands in for each gap.")

        notes = list(ledger.notes)
        if self._given:
            names = ", ".join(str(column.name) for column in self._given)
            notes.append(f"Given, and not scored: {names}.")
        notes += name_rules(self.schema, is_flow=isinstance(self._density, DequantizedTable))
        for column, values in zip(self._modelled, x.T, strict=True):
            notes += describe_unusual_values(column, values)
        return replace(ledger, baseline=sum(baselines), notes=tuple(notes))

    def _marginal_terms(self, x: Tensor, context: Tensor | None) -> np.ndarray:
        """Score each cell under its column's marginal. The result is (rows, modelled columns)."""
        return self._in_chunks(lambda x, _: self._table.marginal_terms(x).T, x, context)

    def _status_on(self, data: Table) -> str:
        x, _ = self._read(self._reader.frame(data))
        return "bound" if self._draws_for_missing(x) else self._flow.status

    def _draws_for_missing(self, x: Tensor) -> bool:
        """Say whether a `DequantizedTable` must draw a missing number, which gives a bound."""
        if isinstance(self._density, AutoregressiveTable):
            return False
        return bool(x[:, self._density.marginals.numeric].isnan().any())

    # Sampling

    def sample(
        self,
        n: int,
        *,
        given: Table | None = None,
        known: Table | None = None,
        missing: bool = True,
        seed: int | None = None,
    ) -> Table:
        if known is not None:
            return self._sample_known(n, given, known, seed)
        given_rows, context = self._read_given(given)
        require_count("The number of samples", n, 0)
        rows = int(n) * (1 if context is None else len(context))
        require_room(rows, len(self._modelled) + len(self._given))
        with seeded(seed):
            x = self._sample_rows(n, context, partial(self._density.sample, missing=missing))
        container = self._writer.container_for(given)
        if given_rows is None:
            return self._writer.table(x, None, pd.RangeIndex(n), container)
        repeated = np.arange(len(given_rows)).repeat(n)
        index = given_rows.index[repeated]
        return self._writer.table(x, take_rows(given_rows, repeated), index, container)

    def _sample_known(self, n: int, given: Table | None, known: Table, seed: int | None) -> Table:
        require_count("The number of samples", n, 0)
        given_rows = None if given is None else self._read_given(given)[0]
        rows, given_rows = read_conditions(self._reader, self._cells.codings, known, given_rows)
        require_room(int(n) * len(rows.x), len(self._cells.codings))
        with seeded(seed), self._job(int(n) * len(rows.x)):
            x, effective = self._cells.sample(self._tensor(rows.x), int(n), KNOWN_PROPOSALS)
        warn_of_few_proposals(
            effective, KNOWN_PROPOSALS, "The default method draws them better.", 4
        )

        repeated = np.arange(len(rows.x)).repeat(n)
        if given_rows is not None:
            given_rows = take_rows(given_rows, repeated)
        is_one_dict = isinstance(known, dict) and len(rows.x) == 1
        index = pd.RangeIndex(n) if is_one_dict else rows.index[repeated]
        container = self._writer.container_for(known, given)
        return self._writer.table(x.cpu().numpy(), given_rows, index, container)

    def impute(
        self,
        data: Table,
        *,
        n: int | None = None,
        k: int = 64,
        mask: object = None,
        seed: int | None = None,
    ) -> Table | list[Table]:
        if mask is not None:
            raise SurflowError(NO_MASK)
        count = 1 if n is None else n
        require_count("n", count, 1, MAX_IMPUTATIONS)
        require_count("k", k, 1, MAX_PROPOSALS)
        original = self._reader.original(data)
        require_room(int(count) * len(original), original.shape[1])
        frame = with_plain_dtypes(original)
        x = self._tensor(to_matrix(frame, self._modelled))
        require_possible(self._modelled, x, "in the data")
        require_rules_kept(self.schema, frame, "the data")

        with seeded(seed), self._job(int(count) * len(x)):
            completions, effective = self._cells.impute(self._matrix(frame), int(count), k)
        warn_of_few_proposals(effective, k)
        mean_effective = effective.mean().item() if len(effective) else float(k)

        masks = missing_cells(self.schema, self._modelled, frame, x)
        container = container_of(data)
        tables = []
        for completion in completions.cpu().numpy():
            imputed = self._writer.columns(completion, frame if self._given else None)
            completed = fill_cells(original, masks, imputed)
            completed.attrs["effective_sample_size"] = mean_effective
            tables.append(in_container(completed, container))
        return tables[0] if n is None else tables

    # Questions

    def predict(self, rows: Table, target: Name | None = None) -> Prediction:
        return predict(self._reader, self._cells, rows, target)

    def anomalies(self, rows: Table) -> Table:
        return self._anomalies.table(rows)

    def _findings(self, rows: Table) -> pd.DataFrame:
        """The anomalies, as `BlamedCells.table` has them."""
        return self._anomalies.frame(known_frame(self._reader, rows))

    # Normal scores

    def gaussianize(self, data: Table, *, missing: bool = True, seed: int | None = None) -> Table:
        frame = self._reader.frame(data)
        x, context = self._read(frame)
        require_possible(self._modelled, x, "in the data")
        require_rules_kept(self.schema, frame, "the data")
        with seeded(seed):
            z = self._in_chunks(partial(self._density.gaussianize, missing=missing), x, context)
        if isinstance(self._density, DequantizedTable) and not missing:
            warn_of_marginal_scores(z[:, self._density.marginals.numeric])
        return in_container(pd.DataFrame(z, frame.index, self._names), container_of(data))

    def degaussianize(self, z: Table, *, given: Table | None = None, missing: bool = True) -> Table:
        return self._from_normal_scores(z, given, allow_nan=False, missing=missing)

    def _from_normal_scores(
        self, z: Table, given: Table | None, allow_nan: bool, missing: bool = True
    ) -> Table:
        """Degaussianize. With `allow_nan`, the exact model reads a NaN score as a missing value."""
        scores, index = self._reader.normal_scores(z)
        reads_nan = allow_nan and isinstance(self._density, AutoregressiveTable)
        if missing and not reads_nan and np.isnan(scores).any():
            raise SurflowError(
                "The Gaussian scores have gaps. If gaussianize made them with missing=False, pass "
                "that here too."
            )
        given_rows, context = self._read_given(given)
        if given_rows is not None and context is not None:
            if len(given_rows) != len(scores):
                raise SurflowError(
                    f"There are {len(scores)} rows of scores, but {len(given_rows)} given rows."
                )
            if all(isinstance(table, pd.DataFrame | pd.Series) for table in (z, given)):
                positions = matching_positions(given_rows.index, index)
                given_rows = take_rows(given_rows, positions)
                context = context[self._tensor(positions)]
        invert = partial(self._density.degaussianize, missing=missing)
        x = self._in_chunks(invert, self._tensor(scores), context)
        warn_of_missing_results(self._modelled, x, scores)
        return self._writer.table(x, given_rows, index, self._writer.container_for(z, given))

    # The report

    def _exhibits(
        self,
        data: Table,
        given: Table | None,
        scores: Table,
        typical: np.ndarray,
        worst: np.ndarray,
    ) -> Exhibits:
        frame = self._reader.frame(data)
        with self._job(len(frame)):
            return self._exhibits_of(frame, np.asarray(scores), typical, worst)

    def _exhibits_of(
        self, frame: pd.DataFrame, scores: np.ndarray, typical: np.ndarray, worst: np.ndarray
    ) -> Exhibits:
        rows = frame.iloc[typical]
        # The first samples are set beside those rows. Rare impossible ones take more to find.
        count = max(len(rows), count_samples(len(self.schema)))
        repeated = rows.iloc[np.arange(count) % len(rows)]
        _, context = self._read(repeated)
        x = self._sample_rows(1 if self._given else count, context)
        samples = pd.DataFrame(self._writer.columns(x, repeated if self._given else None))
        drawn = samples.iloc[: len(rows)]

        culprits = self._culprits(frame, scores, rows, worst)
        z = self.gaussianize(rows)
        exhibits = table_exhibits(self._modelled, self._given, rows, drawn, z, culprits)
        exhibits.plausibility = judge_samples(
            self.schema, self._modelled, frame, samples, self._table.codings
        )
        exhibits.skills = measure_skill(self._cells, self._matrix(rows))
        if isinstance(self._density, DequantizedTable):
            exhibits.remarks["unlikely"] = "In a flow, a column's term is its score on its own."
        return exhibits

    def _culprits(
        self, frame: pd.DataFrame, scores: np.ndarray, typical: pd.DataFrame, worst: np.ndarray
    ) -> list[Culprit]:
        """List the strangest rows. With only a joint that is slow, so list the least likely."""
        if self._detector is not None:
            return strangest_rows(self._anomalies, frame, scores, len(worst))
        unlikely = frame.iloc[worst]
        terms = self._terms_by_column(unlikely)
        culprits = blame_columns(unlikely, scores[worst], terms, self._terms_by_column(typical))
        return with_ranges(self._anomalies, culprits, unlikely, self._matrix(unlikely))

    def _terms_by_column(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Score each entry: by its conditional in the exact model, or else by its marginal."""
        exact = isinstance(self._density, AutoregressiveTable)
        score = self._terms_of_rows if exact else self._marginal_terms
        return pd.DataFrame(score(*self._read(frame)), columns=self._names)


def require_room(rows: int, columns: int) -> None:
    """Refuse a result that would not fit in memory."""
    if rows * columns >= MAX_VALUES:
        raise SurflowError(
            f"The result would hold {rows * columns:,} values, and one call returns fewer than "
            f"{MAX_VALUES:,}. Use a smaller n, in several calls."
        )
