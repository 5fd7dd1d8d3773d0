"""The plots and the checks of an ensemble of maps."""

import math

import numpy as np
from matplotlib.axes import Axes

from surflow.plots.style import INK, MODEL, as_label

from .checks import Check
from .exhibits import Verification

SPREAD_LIMIT = 1.4  # the greatest ratio of spread to error, or of error to spread
POWER_LIMIT = 2.0  # the same for the fine-scale power of the members and of the data
FINE = 4.0  # cells: the longest wavelength of the fine scale
GREY = "#8a94a0"


def check_verification(found: Verification, named: bool) -> list[Check]:
    """Check the spread and the fine scale. If `named`, titles name the variable."""
    of = f" of {found.name}" if named else ""
    own, *_ = found.errors.values()
    checks = []
    if own.rmse > 0:
        ratio = math.sqrt(np.mean(found.spreads**2)) / own.rmse
        finding = (
            f"The drawn maps' spread is {ratio:.2f} times their mean's error, where 1 is right. "
            f"Their 90% range holds {found.coverage:.0%} of the values."
        )
        passed = 1 / SPREAD_LIMIT < ratio < SPREAD_LIMIT
        checks.append(Check(passed, f"Spread{of}", finding, "verification"))

    is_fine = found.wavelengths <= FINE
    if found.spectra and (power := found.spectra["data"][is_fine].sum()) > 0:
        ratio = found.spectra["this model"][is_fine].sum() / power
        finding = (
            f"In detail up to {FINE:g} cells across, drawn maps have {ratio:.0%} of the data's "
            "variance."
        )
        passed = 1 / POWER_LIMIT < ratio < POWER_LIMIT
        checks.append(Check(passed, f"Roughness{of}", finding, "verification"))
    return checks


def draw_spread(found: Verification, ax: Axes) -> None:
    """Cells in tenths by their spread. A calibrated ensemble lies on the diagonal."""
    top = 1.05 * max(found.spreads.max(), found.errors_by_spread.max()) or 1
    ax.plot([0, top], [0, top], color=GREY, linewidth=1)
    ax.plot(found.spreads, found.errors_by_spread, color=MODEL, marker="o", markersize=4)
    units = as_label(f", {found.units}", 16) if found.units else ""
    ax.set(title="Spread against error", xlabel=f"spread{units}", ylabel=f"RMSE{units}")


def draw_ranks(found: Verification, ax: Axes) -> None:
    """It is flat if the truth is like one more member."""
    count = len(found.ranks)
    ax.bar(np.arange(1, count + 1), found.ranks, color=MODEL, width=0.85)
    ax.axhline(1 / count, color=INK, linewidth=1)
    ax.locator_params("x", integer=True)
    ax.set(
        title="Rank histogram", xlabel="rank of the truth among drawn maps", ylabel="share of cells"
    )


def draw_spectra(found: Verification, ax: Axes) -> None:
    colours = {"data": INK, "this model": MODEL}
    floor = 1e-12 * max(power.max() for power in found.spectra.values()) or 1e-300
    for name, power in found.spectra.items():
        ax.loglog(found.wavelengths, power.clip(floor), color=colours.get(name, GREY), label=name)
    ax.set_xticks([2, 4, 8, 16, 32][: round(math.log2(found.wavelengths[0]))])
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter("")
    ax.invert_xaxis()
    ax.set(title="Power spectrum", xlabel="wavelength, cells", ylabel="power")
    ax.legend(frameon=False, fontsize=8)
