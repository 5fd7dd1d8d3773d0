"""The ledger: where every nat of a score came from. It is plain data, and can be printed."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING

from rich.console import Group

from surflow.common.display import render
from surflow.common.registry import register

from .ledger_text import as_html, as_rich

if TYPE_CHECKING:
    import pandas as pd

_PARTS = ("baseline", "season", "row", "past")


@register("Term")
@dataclass(frozen=True)
class Term:
    """One layer's or one column's share of the score: its mean likelihood contribution.

    Attributes:
        name: of the layer or the column.
        value: its mean over the rows, in nats.
        status: "exact" or "bound".
        reason: what the term is, in words.
        baseline: for a column, its score under its own marginal distribution.
        season, row, past: in a time series, what is added to the baseline in turn by the time of
            day and year with the series and any given columns, by the earlier columns of the row,
            and by the rows before it.
    """

    name: str
    value: float
    status: str
    reason: str
    baseline: float | None = None
    season: float | None = None
    row: float | None = None
    past: float | None = None


@register("Ledger")
@dataclass(frozen=True, repr=False)
class Ledger:
    """A mean log-likelihood and the terms that add up to it. Printing it explains them.

    Attributes:
        rows: how many observations were scored.
        mean_log_likelihood: (1 / rows) Σ log p(x), or a lower bound on it. Higher is better.
        standard_error: of that mean, for independent rows, or in a time series from blocks of rows.
        status: "exact", or "bound" if the true value may be higher.
        measure: what p(x) is: "mass", "density" or "mixed".
        terms: one for each layer or column.
        units: "nats", since logarithms are natural. A nat is 1.443 bits.
        k: the importance samples for each row; 1 for an exact model.
        effective_sample_size: how many of the k carried weight, (Σ w)² / Σ w², on average.
        gain: what the k samples added to the score of one.
        baseline: the score of the same rows with every column on its own, under its marginal. For
            images and sequences, that is a histogram or a normal of each channel in these rows.
            A `Flow` and a model with an operator have none.
        bits_per_dimension: −log₂ p(x) for each value, for discrete data only. It means something
            only together with `lattice`, `scheme` and `k`.
        lattice: the cells whose probabilities are scored.
        scheme: the noise that dequantises them, or None if there is none.
        noise_cost: an estimate, which errs low, of the dequantisation gap: how far that noise
            leaves the score under the true one.
        notes: what happened to values that the model was not fitted for.

    References:
        Theis et al. (2016), A note on the evaluation of generative models.
        <https://arxiv.org/abs/1511.01844>
    """

    rows: int
    mean_log_likelihood: float
    standard_error: float
    status: str
    measure: str
    terms: tuple[Term, ...]
    units: str = "nats"
    k: int = 1
    effective_sample_size: float = 1.0
    gain: float = 0.0
    baseline: float | None = None
    bits_per_dimension: float | None = None
    lattice: str | None = None
    scheme: str | None = None
    noise_cost: float | None = None
    notes: tuple[str, ...] = ()

    def _as_bound(self, why: str) -> "Ledger":
        return replace(self._noting(why), status="bound")

    def _noting(self, *notes: str) -> "Ledger":
        return replace(self, notes=(*self.notes, *notes))

    def to_frame(self) -> "pd.DataFrame":
        """The terms as a DataFrame with a row for each, indexed by its name."""
        import pandas as pd

        frame = pd.DataFrame(map(asdict, self.terms)).set_index("name")
        return frame.drop(columns=[name for name in _PARTS if name not in self._parts])

    @property
    def _parts(self) -> list[str]:
        """Those of the terms' optional numbers that some term has."""
        return [name for name in _PARTS if any(getattr(t, name) is not None for t in self.terms)]

    def __rich__(self) -> Group:
        return as_rich(self)

    def _repr_html_(self) -> str:
        return as_html(self)

    def __repr__(self) -> str:
        return render(self)


def combined(ledgers: Sequence[Ledger]) -> Ledger:
    """The ledger of all the rows, from one model's ledgers of pieces of them."""
    if len(ledgers) == 1:
        return ledgers[0]
    rows = sum(ledger.rows for ledger in ledgers)

    def mean(values: Iterable[float]) -> float:
        pairs = zip(values, ledgers, strict=True)
        return sum(value * ledger.rows for value, ledger in pairs) / rows

    def optional_mean(values: list[float | None]) -> float | None:
        return None if values[0] is None else mean(value or 0 for value in values)

    terms = []
    for pieces in zip(*(ledger.terms for ledger in ledgers), strict=True):
        value = mean(term.value for term in pieces)
        baseline = optional_mean([term.baseline for term in pieces])
        terms.append(replace(pieces[0], value=value, baseline=baseline))
    score = mean(ledger.mean_log_likelihood for ledger in ledgers)
    squares = sum(_sum_of_squares(ledger, score) for ledger in ledgers)
    return replace(
        ledgers[0],
        rows=rows,
        mean_log_likelihood=score,
        standard_error=math.sqrt(squares / (rows - 1) / rows),
        status="exact" if all(ledger.status == "exact" for ledger in ledgers) else "bound",
        terms=tuple(terms),
        effective_sample_size=mean(ledger.effective_sample_size for ledger in ledgers),
        gain=mean(ledger.gain for ledger in ledgers),
        baseline=optional_mean([ledger.baseline for ledger in ledgers]),
        bits_per_dimension=optional_mean([ledger.bits_per_dimension for ledger in ledgers]),
        noise_cost=optional_mean([ledger.noise_cost for ledger in ledgers]),
        notes=_summed_notes(note for ledger in ledgers for note in ledger.notes),
    )


def _sum_of_squares(ledger: Ledger, centre: float) -> float:
    """Σ (score − centre)² over the ledger's rows, from their mean and its standard error."""
    between = ledger.rows * (ledger.mean_log_likelihood - centre) ** 2
    if ledger.rows == 1:
        return between
    within = ledger.rows * (ledger.rows - 1) * ledger.standard_error**2
    return within + between


def _summed_notes(notes: Iterable[str]) -> tuple[str, ...]:
    """Notes that differ only in a count, as in "temp: 3 values missing", become one."""
    counts: Counter[tuple[str, str]] = Counter()
    for note in notes:
        found = re.fullmatch(r"(.*: )([\d,]+) values?( .*)", note, re.DOTALL)
        if found:
            start, count, end = found.groups()
            counts[start, end] += int(count.replace(",", ""))
        else:
            counts[note, ""] = 0
    summed = []
    for (start, end), count in counts.items():
        noun = "value" if count == 1 else "values"
        summed.append(f"{start}{count:,} {noun}{end}" if count else start)
    return tuple(summed)
