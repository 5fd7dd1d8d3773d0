"""Verifying an ensemble of maps against the truth, beside what a user would otherwise do.

References:
    Ferro (2014), Fair scores for ensemble forecasts.
    <https://doi.org/10.1002/qj.2270>
"""

from collections.abc import Mapping

import numpy as np
import xarray as xr
from numpy.lib.stride_tricks import sliding_window_view
from scipy.interpolate import griddata
from scipy.signal import periodogram
from scipy.spatial import QhullError

from surflow.core.randomness import numpy_generator
from surflow.report.exhibits import Errors, Verification

from .cf.units import measures_nothing

MEMBERS = 19  # their range holds 90% of the values, and their ranks fill 20 bins
SPREAD_BINS = 10
SEGMENTS = (32, 16, 8, 4)  # cells in a line of the spectrum: the longest that the land leaves


def verify(
    like: xr.DataArray,
    task: str,
    truth: np.ndarray,
    members: np.ndarray,
    judged: np.ndarray,
    peers: Mapping[str, np.ndarray],
) -> Verification:
    """Measure an ensemble's errors, spread, ranks and spectrum.

    Args:
        like: the variable, for its name and units.
        task: a sentence that says what was predicted from what.
        truth: (maps, height, width).
        members: (members, maps, height, width).
        judged: of the truth's shape, the cells whose errors count.
        peers: other ensembles by their names. That of "interpolation" also gets a spectrum.
    """
    observed = truth[judged]
    drawn = members[:, judged]
    errors = {"this model": _errors(drawn, observed)}
    errors |= {name: _errors(own[:, judged], observed) for name, own in peers.items()}

    # The ensemble's mean is itself uncertain, which adds to its error.
    variances = drawn.var(0, ddof=1) * (1 + 1 / len(drawn))
    squares = (drawn.mean(0) - observed) ** 2
    bins = [own for own in np.array_split(variances.argsort(), SPREAD_BINS) if len(own)]
    ties = (drawn == observed).sum(0)
    ranks = (drawn < observed).sum(0) + numpy_generator().integers(ties + 1)

    fields = {"data": truth[None], "this model": members[:4]}
    fields |= {name: own for name, own in peers.items() if name == "interpolation"}
    wavelengths, spectra = _spectra(np.isfinite(truth + members[0]), fields)
    units = str(like.attrs.get("units", ""))
    return Verification(
        name=str(like.name),
        units="" if measures_nothing(units) else units,
        task=task,
        cells=len(observed),
        errors=errors,
        spreads=np.sqrt([variances[own].mean() for own in bins]),
        errors_by_spread=np.sqrt([squares[own].mean() for own in bins]),
        ranks=np.bincount(ranks, minlength=len(drawn) + 1) / len(ranks),
        wavelengths=wavelengths,
        spectra=spectra,
    )


def _errors(members: np.ndarray, observed: np.ndarray) -> Errors:
    """For (members, cells). The CRPS is the fair one, and of one member its absolute error."""
    count = len(members)
    weights = (2 * np.arange(count) - count + 1) / max(count * (count - 1), 1)
    crps = np.abs(members - observed).mean() - (weights @ np.sort(members, 0)).mean()
    rmse = np.sqrt(np.square(members.mean(0) - observed).mean())
    return Errors(max(float(crps), 0.0), float(rmse))


def _spectra(
    present: np.ndarray, fields: Mapping[str, np.ndarray]
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Welch's estimate, from the stretches of rows and of columns that have no gap."""
    for length in SEGMENTS:

        def segments(x: np.ndarray, length: int = length) -> list[np.ndarray]:
            lines = [own for own in (x, x.swapaxes(-1, -2)) if own.shape[-1] >= length]
            return [sliding_window_view(own, length, -1)[..., :: length // 2, :] for own in lines]

        whole = [own.all(-1) for own in segments(present)]
        if sum(own.sum() for own in whole) < 10:
            continue
        spectra = {}
        for name, x in fields.items():
            chosen = [own[:, kept] for own, kept in zip(segments(x), whole, strict=True)]
            _, power = periodogram(np.concatenate(chosen, 1), window="hann", detrend="linear")
            spectra[name] = power.mean((0, 1))[1:]
        return length / np.arange(1, length // 2 + 1), spectra
    return np.empty(0), {}


def climatological_ensemble(truth: np.ndarray, normal: np.ndarray | float) -> np.ndarray:
    """The normal, with anomalies that are drawn from anywhere in the truth."""
    anomalies = truth - normal
    shape = (MEMBERS, *truth.shape)
    return normal + numpy_generator().choice(anomalies[np.isfinite(anomalies)], shape)


def interpolated(holed: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Fill the `wanted` cells of (maps, height, width) linearly, or else from the nearest cell."""
    filled = holed.copy()
    for own, gaps in zip(filled, wanted, strict=True):
        known = np.isfinite(own)
        if not known.any():
            own[gaps] = np.nanmean(holed)
            continue
        arguments = (np.argwhere(known), own[known], np.argwhere(gaps))
        nearest = griddata(*arguments, "nearest")
        try:
            linear = griddata(*arguments, "linear")
        except QhullError:  # the known cells lie on a line
            linear = nearest
        own[gaps] = np.where(np.isnan(linear), nearest, linear)
    return filled
