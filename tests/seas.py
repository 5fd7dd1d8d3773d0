"""Maps whose distribution is known, and a budget in which their fits take a second or two."""

import numpy as np
import pandas as pd
import xarray as xr

from surflow.conditionals.spatial import covariance, fitting, hiding
from surflow.fields.inverse import factorised, fit


def small_budget(monkeypatch, steps=40, examples=6000):
    monkeypatch.setattr(fitting, "STEPS", steps)
    monkeypatch.setattr(fitting, "EXAMPLES", examples)
    monkeypatch.setattr(fitting, "CALIBRATION_CELLS", examples)
    monkeypatch.setattr(hiding, "SHIFTS", 1)
    monkeypatch.setattr(factorised, "STEPS", steps)
    monkeypatch.setattr(fit, "ENOUGH_VALUES", 10 * examples)
    if steps < 20:
        monkeypatch.setattr(covariance, "ITERATIONS", 1)
        monkeypatch.setattr(covariance, "NEIGHBOURHOODS", 40)


def correlated(n, rho=0.8):
    return rho ** np.abs(np.subtract.outer(range(n), range(n)))


def gaussian(n, seed, height=12, width=12, rho=0.8, memory=0.0):
    """Unit variance, and correlations rho and `memory` between neighbours in space and in time."""
    roots = [
        np.linalg.cholesky(correlated(*own)) for own in [(n, memory), (height, rho), (width, rho)]
    ]
    noise = np.random.default_rng(seed).normal(size=(n, height, width))
    values = np.tensordot(roots[0], roots[1] @ noise @ roots[2].T, 1)
    coords = {
        "time": pd.date_range("2001-01-01", periods=n),
        "lat": 10.0 + np.arange(height),
        "lon": 2.0 * np.arange(width),
    }
    return xr.DataArray(values, coords, ("time", "lat", "lon"), "t", {"units": "K"})


def is_sea(field):
    """All but a round island and a strip along one edge."""
    y = field["lat"] - field["lat"].mean()
    x = (field["lon"] - field["lon"].mean()) / 2
    return (np.hypot(y, x) > 2.6) & (field["lon"] > 1)


def ice(n, seed, **sizes):
    """Concentrations with atoms at 0 and 1."""
    field = (0.5 + 0.8 * gaussian(n, seed, rho=0.9, **sizes)).clip(0, 1)
    return field.rename("ice").assign_attrs(units="1")
