"""The picture of the demo's three answers."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from surflow.common.files import replacing
from surflow.plots.style import ALERT, DATA, INK, MODEL, prepare_axes


class Panel(NamedTuple):
    """A stretch of one column, and what the model says of it. Each table is indexed by time."""

    title: str
    units: str
    known: pd.Series
    unseen: pd.Series  # true values that the model was not given
    band: pd.DataFrame  # the model's 5%, 50% and 95% quantiles
    threshold: float | None = None
    flagged: tuple[pd.Timestamp, float] | None = None


def draw_picture(panels: Sequence[Panel], path: Path) -> None:
    figure = Figure((12, 3.5), layout="constrained")
    for panel, ax in zip(panels, figure.subplots(1, len(panels)), strict=True):
        _draw_panel(panel, prepare_axes(ax))
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=len(labels), frameon=False)
    with replacing(path) as draft:
        figure.savefig(draft, format="png", dpi=110)


def _draw_panel(panel: Panel, ax: Axes) -> None:
    low, median, high = panel.band.to_numpy().T
    ax.plot(panel.known, color=INK, label="record")
    ax.plot(panel.band.index, median, color=MODEL, label="model's median")
    ax.fill_between(panel.band.index, low, high, color=MODEL, alpha=0.2, lw=0, label="90% range")
    ax.plot(panel.unseen, ".", color=INK, label="truth, kept from the model")
    if panel.threshold is not None:
        ax.axhline(panel.threshold, color=DATA, linestyle="--", zorder=0)
    if panel.flagged is not None:
        time, value = panel.flagged
        # A wild value would flatten the rest, so it is marked at the edge.
        bottom, top = ax.get_ylim()
        shown = min(max(value, bottom), top)
        ax.plot(pd.Series([shown], [time]), "o", color=ALERT)
        ax.annotate(f"  recorded: {value:.0f}", (dates.date2num(time), shown), va="center", c=ALERT)
    ax.xaxis.set_major_locator(dates.DayLocator())
    ax.xaxis.set_major_formatter(dates.DateFormatter("%d %b"))
    ax.set(title=panel.title, ylabel=panel.units)
