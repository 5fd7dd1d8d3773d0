"""Chooses a report's plots, and renders them as pictures that the page carries within itself."""

import base64
import io
import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from surflow import plots
from surflow.core.ledger import Ledger
from surflow.plots.scores import MAX_BARS
from surflow.plots.style import INK, MODEL, as_label
from surflow.schema.columns import Name
from surflow.training import LearningCurve

from .exhibits import Band, Exhibits, Map
from .verification import draw_ranks, draw_spectra, draw_spread

MAX_MARGINALS = 24
MAX_PAIRS = 4

# The search for dependent pairs reads at most so many columns and rows, in so many bins.
PAIR_COLUMNS = 60
PAIR_ROWS = 5000
PAIR_BINS = 8

_STYLE: dict[Any, object] = {
    "svg.fonttype": "none",  # the browser has more scripts than Matplotlib's font
    "svg.hashsalt": "surflow",  # the same ids in every run
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.edgecolor": "#8a94a0",
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.color", "ytick.color"], INK),
}


class Picture(NamedTuple):
    """The attributes of an HTML image."""

    source: str  # a data URL
    description: str


def draw_pictures(
    ledger: Ledger, curves: Sequence[LearningCurve], exhibits: Exhibits
) -> dict[str, list[Picture]]:
    """All of a report's pictures, by the name of the page's gallery that shows them."""
    height = 1.1 + 0.24 * min(len(ledger.terms), MAX_BARS)
    waterfall = _render(partial(plots.ledger, ledger), "The ledger as a waterfall", (4.6, height))
    pictures = {"ledger": [waterfall]}
    pictures["curves"] = [
        _render(partial(plots.learning_curve, curve), f"Learning {curve.name}", (3.6, 2.5))
        for curve in curves
    ]
    pictures["images"] = [
        _render(partial(_draw_images, title, images), title, (3.4, 3.6))
        for title, images in exhibits.images.items()
    ]
    pictures["maps"] = [
        _render(partial(_draw_map, field, exhibits.maps), field.title, (3.6, 2.9))
        for field in exhibits.maps
    ]
    for found in exhibits.verifications:
        drawings = {"Spread against error": draw_spread, "Rank histogram": draw_ranks}
        if found.spectra:
            drawings["Power spectrum"] = draw_spectra
        pictures[f"verification {found.name}"] = [
            _render(partial(draw, found), f"{title}: {found.name}", (3.2, 2.5))
            for title, draw in drawings.items()
        ]
    for name, bands in exhibits.bands.items():
        pictures[f"time {name}"] = [
            _render(partial(_draw_band, band), f"{band.title}: {name}", (3.2, 2.3))
            for band in bands
        ]
    if exhibits.real is not None:
        pictures["marginals"] = _marginal_pictures(exhibits.real, exhibits.samples)
        pictures["pairs"] = _pair_pictures(exhibits.real, exhibits.samples)
    if exhibits.z is not None:
        pictures["calibration"] = _calibration_pictures(exhibits.z)
    return pictures


def _render(
    draw: Callable[..., object], description: str, inches: tuple[float, float], panels: int = 1
) -> Picture:
    """Call `draw` with a new figure's axes, and render that as SVG, whatever the user's style."""
    defaults = {key: value for key, value in matplotlib.rcParamsDefault.items() if key != "backend"}
    no_metadata = dict.fromkeys(["Date", "Creator", "Format", "Type"])
    svg = io.BytesIO()
    with matplotlib.rc_context(defaults | _STYLE), warnings.catch_warnings():
        # These are about characters that Matplotlib's font lacks, which the browser will draw.
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure = Figure(inches, layout="constrained")
        draw(figure.subplots(1, panels))
        figure.savefig(svg, format="svg", dpi=160, metadata=no_metadata)
    encoded = base64.b64encode(svg.getvalue()).decode()
    return Picture(f"data:image/svg+xml;base64,{encoded}", description)


def _marginal_pictures(real: pd.DataFrame, samples: pd.DataFrame) -> list[Picture]:
    """One for each column or, if there are too many, for evenly spaced ones."""
    names = list(real)
    count = min(len(names), MAX_MARGINALS)
    pictures = []
    for position in np.linspace(0, len(names) - 1, count).astype(int):
        name = names[position]
        draw = partial(plots.marginal, real, samples, name)
        pictures.append(_render(draw, f"The distribution of {name}", (2.8, 2.0)))
    return pictures


def _pair_pictures(real: pd.DataFrame, samples: pd.DataFrame) -> list[Picture]:
    return [
        _render(partial(plots.pair, real, samples, x, y), f"{y} against {x}", (4.8, 2.6), panels=2)
        for x, y in most_dependent_pairs(real)
    ]


def _calibration_pictures(z: pd.DataFrame) -> list[Picture]:
    chosen = {
        "Calibration": plots.calibration,
        "Normal scores against normal quantiles": plots.gaussianity,
    }
    if z.shape[1] > 1:
        chosen["Correlations of the normal scores"] = plots.dependence
    return [_render(partial(plot, z), title, (3.6, 2.9)) for title, plot in chosen.items()]


def _draw_images(title: str, images: np.ndarray, ax: Axes) -> None:
    plots.images(images, ax).set_title(title)


def _draw_band(band: Band, ax: Axes) -> None:
    """Draw the record over the members' median and their central 50% and 90%."""
    levels = pd.DataFrame(band.members).quantile([0.05, 0.25, 0.5, 0.75, 0.95]).to_numpy()
    for low, high in [levels[[0, 4]], levels[[1, 3]]]:
        ax.fill_between(band.x, low, high, color=MODEL, alpha=0.22, linewidth=0)
    ax.plot(band.x, levels[2], color=MODEL, linewidth=1, label="simulated")
    ax.plot(band.x, band.record, color=INK, linewidth=1.2, marker=".", markersize=3, label="record")
    ax.locator_params("x", integer=True)  # months, hours and steps
    if band.log == "x":
        ax.set_xscale("log")
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_formatter("")
    if band.log == "y":
        ax.set_yscale("symlog", linthresh=1)
        ax.yaxis.set_major_formatter("{x:g}")
    ax.set(title=band.title, xlabel=band.x_label, ylabel=as_label(band.y_label, 24))
    ax.legend(frameon=False, fontsize=8)


def _draw_map(field: Map, all_maps: Sequence[Map], ax: Axes) -> None:
    """Draw a map with colours that span the central 99% of all the maps on its scale."""
    on_scale = [other.values.ravel() for other in all_maps if other.scale == field.scale]
    values = np.concatenate(on_scale)
    finite = values[np.isfinite(values)]
    low, high = np.quantile(finite, [0.005, 0.995]) if len(finite) else (0, 1)
    colours = matplotlib.colormaps["magma" if field.scale in ("nats", "−log p") else "viridis"]
    height, width = field.values.shape
    square_cells = 1 / 4 < height / width < 4
    image = ax.imshow(
        field.values.clip(low, high),
        colours.with_extremes(bad="#e6e9ed"),  # for missing values
        vmin=low,
        vmax=high,
        interpolation="nearest",
        aspect=1 if square_cells else "auto",
    )
    ax.figure.colorbar(image, ax=ax, label=as_label(field.scale, 30), shrink=0.8)
    ax.set(title=as_label(field.title, 40), xticks=[], yticks=[])


def most_dependent_pairs(table: pd.DataFrame) -> Iterator[tuple[Name, Name]]:
    """Up to `MAX_PAIRS` pairs of columns, in falling order of their bins' mutual information.

    No column is in more than two.
    """
    rows = table.iloc[:, :PAIR_COLUMNS].sample(min(len(table), PAIR_ROWS), random_state=0)
    bins = {name: _assign_bins(column) for name, column in rows.items()}
    dependence = {
        (x, y): _total_information(bins[x], bins[y]) for x, y in itertools.combinations(bins, 2)
    }
    used: list[Name] = []  # a column is here once for each of its pairs
    for x, y in sorted(dependence, key=lambda pair: -dependence[pair]):
        has_room = len(used) < 2 * MAX_PAIRS and used.count(x) < 2 and used.count(y) < 2
        if has_room and dependence[x, y] > 0:
            used += [x, y]
            yield x, y


def _assign_bins(column: pd.Series) -> np.ndarray:
    """Each value's bin, by its rank among numbers or its frequency among labels; -1 if missing."""
    if column.dtype.kind in "iuf":
        quantiles = column.rank(pct=True).to_numpy(float, na_value=np.nan)
        bins = (quantiles * PAIR_BINS).clip(max=PAIR_BINS - 1)
        return np.nan_to_num(bins, nan=-1).astype(int)
    return column.value_counts().index.get_indexer(column).clip(max=PAIR_BINS - 1)


def _total_information(a: np.ndarray, b: np.ndarray) -> float:
    """The mutual information of two columns of bins, times the number of rows that have both."""
    both = (a >= 0) & (b >= 0)
    counts = np.bincount(a[both] * PAIR_BINS + b[both], minlength=PAIR_BINS**2)
    counts = counts.reshape(PAIR_BINS, PAIR_BINS)
    if_independent = np.outer(counts.sum(1), counts.sum(0)) / max(1, counts.sum())
    seen = counts > 0
    return float(counts[seen] @ np.log(counts[seen] / if_independent[seen]))
