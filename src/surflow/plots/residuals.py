"""Plots of normal scores (quantile residuals), which show where a model is wrong.

`Model.gaussianize` gives the scores. Under the true model they are independent and standard normal.
"""

import numpy as np
import pandas as pd
import torch
from matplotlib.axes import Axes

from surflow.common.types import Table
from surflow.schema.containers import as_frame

from .style import ALERT, DATA, MODEL, as_label, prepare_axes

LEVELS = np.linspace(0, 1, 101)  # the probabilities at which calibration is judged
MAX_LINES = 60  # columns that `calibration` draws
MAX_NAMES = 20  # columns that `dependence` names


def miscalibration(z: Table) -> pd.DataFrame:
    """The share of each column's scores under Φ⁻¹(p), minus p, with a row for each p in `LEVELS`.

    Missing scores are left out, and so is a column that has no others.
    """
    quantiles = torch.special.ndtri(torch.from_numpy(LEVELS)).numpy()
    errors = {}
    for name, column in as_frame(z).items():
        if column.count():
            scores = np.sort(column.dropna())
            errors[name] = np.searchsorted(scores, quantiles) / len(scores) - LEVELS
    return pd.DataFrame(errors, LEVELS)


def calibration(z: Table, ax: Axes | None = None) -> Axes:
    """Draw whether a tenth of the values lie under the model's 10% quantile, and so on.

    Each column has a line: the share of its scores under Φ⁻¹(p), minus p, in percentage points.
    That is a P-P plot of the probability integral transform with its diagonal subtracted, and its
    largest distance from zero is about the Kolmogorov-Smirnov statistic. The worst column is
    orange, and the grey band is three standard errors wide on each side. Of more than 60 columns,
    the worst are drawn.

    Args:
        z: normal scores from `Model.gaussianize`, (rows, columns).
        ax: the axes to draw on. By default, those of a new figure.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> z = np.random.default_rng(0).normal(size=(500, 2)) * [1, 2]  # column 1 is too wide
        >>> calibration(z, Figure().subplots()).lines[-1].get_label()
        ' worst: 1'

    References:
        Dunn and Smyth (1996), Randomized Quantile Residuals.
        <https://doi.org/10.2307/1390802>
    """
    ax = prepare_axes(ax)
    frame = as_frame(z)
    percent = 100 * LEVELS
    errors = 100 * miscalibration(frame)
    worst_first = errors.abs().max().sort_values(ascending=False).index
    worst = worst_first[0]

    band = 300 * np.sqrt(LEVELS * (1 - LEVELS) / len(frame))
    ax.fill_between(percent, -band, band, color=DATA, alpha=0.45, linewidth=0, label="chance")
    others = errors[worst_first[1:MAX_LINES]].to_numpy()
    ax.plot(percent, others, color=MODEL, linewidth=0.7, alpha=0.7)
    name = as_label(worst, 16)
    if len(worst_first) > 1:
        name = f"worst: {name}"
    # A legend leaves out a label that starts with an underscore, so this starts with a space.
    ax.plot(percent, errors[worst], color=ALERT, label=f" {name}")

    limit = 1.5 * max(errors.abs().max().max(), band.max())
    ax.set(
        xlabel="predicted quantile, %",
        ylabel="share under it, minus predicted",
        ylim=(-limit, limit),
    )
    ax.legend(
        frameon=False, ncols=2, loc="upper left", handlelength=1, columnspacing=1, borderpad=0
    )
    return ax


def gaussianity(z: Table, ax: Axes | None = None) -> Axes:
    """Draw a normal Q-Q plot of all the scores together, out into the tails.

    Points that are steeper than the diagonal at its ends show that the model's tails are too
    light. Scores beyond ±8 are drawn at ±8.

    Args:
        z: normal scores from `Model.gaussianize`, of any shape. Only finite ones are drawn.
        ax: the axes to draw on. By default, those of a new figure.
    """
    ax = prepare_axes(ax)
    scores = np.asarray(z, float).ravel()
    scores = np.sort(scores[np.isfinite(scores)])
    levels = (torch.arange(len(scores)).double() + 0.5) / len(scores)
    expected = torch.special.ndtri(levels).numpy()
    # Points that are evenly spaced along the axis keep the tails and thin out the centre.
    evenly_spaced = np.linspace(expected[0], expected[-1], 120)
    shown = np.unique(np.searchsorted(expected, evenly_spaced).clip(max=len(scores) - 1))
    ax.axline((0, 0), slope=1, color=DATA)
    ax.plot(expected[shown], scores[shown].clip(-8, 8), ".", color=MODEL, markersize=4)
    ax.set(xlabel="expected, as a normal quantile", ylabel="normal score")
    return ax


def dependence(z: Table, ax: Axes | None = None) -> Axes:
    """Draw the correlation matrix of the scores, without its diagonal.

    A correlation that is not near zero is dependence that the model has missed. The colours end at
    ±0.3, and up to 20 columns are named.

    Args:
        z: normal scores from `Model.gaussianize`, (rows, columns).
        ax: the axes to draw on. By default, those of a new figure.
    """
    ax = prepare_axes(ax)
    correlations = as_frame(z).corr()
    columns = len(correlations)
    off_diagonal = correlations.mask(np.eye(columns, dtype=bool))
    image = ax.imshow(off_diagonal, cmap="RdBu_r", vmin=-0.3, vmax=0.3)
    names = [as_label(name, 12) for name in correlations] if columns <= MAX_NAMES else []
    ax.set_xticks(range(len(names)), names, rotation=90, size="x-small")
    ax.set_yticks(range(len(names)), names, size="x-small")
    ax.figure.colorbar(image, ax=ax, label="correlation left", shrink=0.85, extend="both")
    return ax
