"""One ledger from the ledgers of pieces of the data, which were scored one after another."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from .ledger import Ledger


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
