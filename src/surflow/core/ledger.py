"""The ledger: where every nat of a score came from. It is plain data, and can be printed."""

import html
import math
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from rich.console import Group

from surflow.common.display import grid, plain, render
from surflow.common.registry import register

if TYPE_CHECKING:
    import pandas as pd

LEVEL = 0.005  # nats: a smaller difference from the baseline is printed as none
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
        return _as_rich(self)

    def _repr_html_(self) -> str:
        return _as_html(self)

    def __repr__(self) -> str:
        return render(self)


# A ledger in words, for a terminal, a notebook and the report.


class Cells(NamedTuple):
    """The table of a ledger. Its first column has the names, and the numbers follow."""

    headings: list[str]
    terms: list[list[str]]
    total: list[str]
    numbers: range  # the positions of the columns that hold them


def verdict(ledger: Ledger) -> str:
    """Whether the model is any good, and against what."""
    rows = "1 row" if ledger.rows == 1 else f"{ledger.rows:,} rows"
    score = ledger.mean_log_likelihood
    if score == -math.inf:
        return f"On {rows}, the score is -inf: the model holds at least one of them impossible."
    is_bound = ledger.status == "bound"
    at_least = "at least " if is_bound else ""
    if ledger.baseline is None or not math.isfinite(score - ledger.baseline):
        return (
            f"On {rows}, the score is {at_least}{score:,.2f} nats a row. "
            "It has no baseline: judge it by another model's score of the same rows."
        )

    gain = score - ledger.baseline
    baseline = "the baseline, which takes each value by itself"
    if gain >= LEVEL:
        return (
            f"On {rows}, the model beats {baseline}, by {at_least}{gain:,.2f} nats a row: "
            f"it finds a typical row {_factor(gain)} times as probable."
        )
    if gain > -LEVEL:
        return f"On {rows}, the model is level with {baseline}."
    if is_bound:
        return (
            f"On {rows}, the model is not shown to beat {baseline}: "
            f"the lower bound on its score is {-gain:,.2f} nats a row behind."
        )
    return f"On {rows}, the model is worse than {baseline}, by {-gain:,.2f} nats a row."


def _factor(nats: float) -> str:
    if nats > math.log(1e6):
        return "over a million"
    factor = math.exp(nats)
    return f"{factor:.2f}" if factor < 2 else f"{float(f'{factor:.2g}'):,g}"


def units(ledger: Ledger) -> str:
    """What a score is."""
    measure = "probability" if ledger.measure == "mass" else "probability density"
    text = (
        f"A score is the natural log of a row's {measure}, in units called nats. "
        "Higher is better: 0.69 more is twice as probable."
    )
    if ledger.measure != "mass":
        text += " A density depends on the data's units, so only differences mean something."
    return text


def cells(ledger: Ledger) -> Cells:
    """The terms and their total. A column that would be the same for every term is left out."""
    gains = [name for name in ledger._parts if name != "baseline"]
    sums = {name: sum(getattr(term, name) or 0 for term in ledger.terms) for name in gains}
    error = ""
    if math.isfinite(ledger.standard_error):
        error = f"± {ledger.standard_error:.3f} (standard error)"
    total = replace(
        ledger.terms[0],
        name="total",
        value=ledger.mean_log_likelihood,
        status=ledger.status,
        reason=error,
        baseline=ledger.baseline,
        **sums,
    )

    numbers = {"score": "value"}
    if ledger.baseline is not None:
        numbers["baseline"] = "baseline"
    numbers |= {f"+ {name}": name for name in gains}
    words = {"status": "status"} if ledger.status == "bound" else {}
    words["what is scored"] = "reason"

    is_by_column = "baseline" in ledger._parts
    # A layer that only moves or rotates values has nothing to add.
    shown = [term for term in ledger.terms if is_by_column or term.value or term.status != "exact"]
    rows = []
    for term in (*(shown or ledger.terms), total):
        row = [term.name]
        row += [_number(getattr(term, field)) for field in numbers.values()]
        row += [getattr(term, field) for field in words.values()]
        rows.append(row)
    first = "column" if is_by_column else "term"
    return Cells([first, *numbers, *words], rows[:-1], rows[-1], range(1, len(numbers) + 1))


def _number(value: float | None) -> str:
    # Adding zero turns the -0.0 of a tiny loss into 0.0.
    return "" if value is None else f"{round(value, 3) + 0.0:.3f}"


def remarks(ledger: Ledger) -> list[str]:
    """The sentences under the table: only those that apply to this model."""
    found = []
    is_by_column = "baseline" in ledger._parts
    if ledger.status == "bound":
        found.append(
            'A "bound" rests on random draws or leaves something out, so the true score may be '
            'higher. An "exact" term does neither.'
        )
    elif not is_by_column:
        found.append("No term rests on random draws, so the score is exact: it is not a bound.")
    if ledger.k > 1:
        found.append(
            f"Averaging k = {ledger.k} draws for each row gained {ledger.gain:.3f} over one draw. "
            f"About {ledger.effective_sample_size:.1f} of them carried weight."
        )
    # Where the terms are columns, each says what its cells are.
    if ledger.bits_per_dimension is not None and not is_by_column:
        found.append(_bits(ledger, ledger.bits_per_dimension))
    if ledger.noise_cost is not None:
        found.append(f"That noise still costs about {ledger.noise_cost:.3f} nats a row, or more.")
    return [*found, *ledger.notes]


def _bits(ledger: Ledger, bits: float) -> str:
    """Bits per dimension, with all that two such figures must share to be compared."""
    text = f"That is {bits:.3f} bits a value, to store the data as recorded ({ledger.lattice})."
    if ledger.scheme:
        text += f" The flow adds noise within each step: {ledger.scheme}; k = {ledger.k}."
    return text


def _as_rich(ledger: Ledger) -> Group:
    table = cells(ledger)
    drawn = grid(table.headings, [*table.terms, table.total], right=table.numbers)
    drawn.rows[-2].end_section = True
    drawn.rows[-1].style = "bold"
    opening = [plain(verdict(ledger)), plain(units(ledger)), plain("")]
    closing = [plain(remark) for remark in remarks(ledger)]
    if closing:
        closing.insert(0, plain(""))
    return Group(*opening, drawn, *closing)


def _as_html(ledger: Ledger) -> str:
    table = cells(ledger)

    def row(texts: list[str], tag: str) -> str:
        sides = ["right" if j in table.numbers else "left" for j in range(len(texts))]
        content = "".join(
            f'<{tag} style="text-align:{side}">{html.escape(text)}</{tag}>'
            for text, side in zip(texts, sides, strict=True)
        )
        return f"<tr>{content}</tr>"

    def paragraph(sentences: list[str]) -> str:
        return f"<p>{'<br>'.join(map(html.escape, sentences))}</p>"

    terms = "".join(row(texts, "td") for texts in table.terms)
    content = (
        f"{paragraph([verdict(ledger), units(ledger)])}"
        f"<table><thead>{row(table.headings, 'th')}</thead><tbody>{terms}</tbody>"
        f"<tfoot>{row(table.total, 'th')}</tfoot></table>{paragraph(remarks(ledger))}"
    )
    # The classes keep a notebook from reading a name between dollar signs as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{content}</div>'
