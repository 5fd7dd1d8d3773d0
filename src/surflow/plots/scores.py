"""Plots of a model's score: the terms that make it up, and how it rose in training."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from surflow.core.ledger import Ledger, Term
from surflow.training import LearningCurve

from .style import ALERT, INK, MODEL, as_label, prepare_axes

MAX_BARS = 30
_BAR_STYLES: dict[str, dict[str, Any]] = {
    "exact": {"facecolor": MODEL},
    "bound": {"facecolor": "#fde8cf", "edgecolor": ALERT, "hatch": "////"},
}


def ledger(ledger: Ledger, ax: Axes | None = None) -> Axes:
    """Draw a ledger as a waterfall chart: each term's bar starts where the one before it ends.

    The last bar is their total, the mean log-likelihood. Bars of bounds are hatched. Of more than
    30 terms, the smallest are merged into one.

    Args:
        ledger: from a model's or a flow's `ledger`.
        ax: the axes to draw on. By default, those of a new figure.
    """
    ax = prepare_axes(ax)
    terms = _merge_smallest(ledger.terms)
    total = replace(terms[0], name="total", value=ledger.mean_log_likelihood, status=ledger.status)
    bars = [*terms, total]
    numbers = [f"{term.value:,.2f}" for term in bars]
    margin = 10 + 6.5 * max(map(len, numbers))  # in points, right of the axes, for the numbers

    start = 0.0
    for row, term in enumerate(bars):
        is_total = term is total
        if is_total:
            start = 0.0
        width = term.value if math.isfinite(term.value) else 0
        ax.barh(row, width, 0.68, start, **_BAR_STYLES[term.status], alpha=1 if is_total else 0.8)
        start += width
        if not is_total:  # a line leads on to the next bar
            ax.plot([start, start], [row - 0.34, row + 1.34], color=INK, linewidth=0.5)
        ax.annotate(
            numbers[row],
            (1, row),
            xycoords=("axes fraction", "data"),
            xytext=(margin, 0),
            textcoords="offset points",
            ha="right",
            va="center",
            weight=700 if is_total else 400,
        )

    ax.set_yticks(range(len(bars)), [as_label(term.name, 20) for term in bars])
    ax.get_yticklabels()[-1].set_fontweight("bold")
    ax.use_sticky_edges = False
    ax.set(xlabel="score, nats a row", ylim=(len(terms) + 0.6, -0.6))
    ax.axvline(0, color=INK, linewidth=0.6)
    ax.spines["left"].set_visible(False)
    ax.tick_params(left=False)
    if ledger.status == "bound":
        keys = [Patch(**style, label=status) for status, style in _BAR_STYLES.items()]
        ax.legend(handles=keys, ncols=2, loc=(0, 1.02), frameon=False, borderpad=0)
    return ax


def _merge_smallest(terms: Sequence[Term]) -> list[Term]:
    """At most `MAX_BARS` terms with the same sum: the largest in their order, then the others."""
    if len(terms) <= MAX_BARS:
        return list(terms)
    largest = sorted(terms, key=lambda term: -abs(term.value))[: MAX_BARS - 1]
    kept = [term for term in terms if term in largest]
    merged = [term for term in terms if term not in largest]
    all_exact = all(term.status == "exact" for term in merged)
    value = sum(term.value for term in merged)
    return [*kept, Term(f"{len(merged):,} others", value, "exact" if all_exact else "bound", "")]


def learning_curve(curve: LearningCurve, ax: Axes | None = None) -> Axes:
    """Draw what the held-out rows gained in log-likelihood as training went on.

    A curve that ends level has learned what it can. One that still climbs needed more time.

    Args:
        curve: one of a model's `learning_curves`.
        ax: the axes to draw on. By default, those of a new figure.
    """
    ax = prepare_axes(ax)
    ax.plot(curve.steps, curve.gains, color=MODEL)
    title = as_label(curve.name, 40)
    ax.set(xlabel=f"{curve.unit}s", ylabel="held-out gain, nats a row", title=title)
    best = np.nanmax(curve.gains)
    if best > 0:
        lowest_shown = max(np.nanmin(curve.gains), -best)  # a deep dip must not flatten the rest
        ax.set_ylim(lowest_shown - best / 20, best * 1.08)
    return ax
