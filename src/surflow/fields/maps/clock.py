"""The times of maps: which follow each other, and where in the year and the day they lie."""

from dataclasses import dataclass

import netCDF4
import numpy as np
import xarray as xr

from surflow.common.errors import SurflowError
from surflow.common.registry import register

YEARLY = 3  # pairs of harmonics
DAILY = 2
TOLERANCE = 0.25  # of a step, since months differ in length


@register("fields.Clock")
@dataclass(frozen=True)
class Clock:
    """The time of a model of maps.

    Attributes:
        name: that of the coordinate or the dimension.
        step: the usual time between two maps, in days if the times are dates.
        yearly, daily: the number of pairs of harmonics of each cycle.
    """

    name: str
    step: float
    yearly: int
    daily: int

    @staticmethod
    def of(times: xr.DataArray) -> "Clock":
        """Find the step, and the cycles that the record resolves and covers."""
        dates = _as_dates(times)
        ticks = np.unique(_ticks(times))
        step = float(np.median(np.diff(ticks))) if len(ticks) > 1 else 1.0
        days = 0 if dates is None else np.ptp(ticks) + step
        yearly = YEARLY if days >= 360 and step < 200 else 0
        daily = DAILY if days >= 2 and step < 0.6 else 0
        return Clock(str(times.name), step, yearly, daily)

    @property
    def harmonics(self) -> int:
        return 2 * (self.yearly + self.daily)

    def read(self, times: xr.DataArray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The order that sorts some times; whether each then follows the last; their harmonics."""
        ticks = _ticks(times)
        order = ticks.argsort()
        steps = np.diff(ticks[order], prepend=-np.inf)
        if np.isnan(ticks).any():
            raise SurflowError(f"A map has no value of {self.name!r}. Drop it.")
        if (steps == 0).any():
            repeated = times.to_numpy().ravel()[order][steps == 0][0]
            raise SurflowError(f"Two maps have the {self.name!r} {repeated}. Keep one of them.")
        follows = np.abs(steps / self.step - 1) < TOLERANCE
        if not self.harmonics:
            return order, follows, np.zeros((len(ticks), 0))
        dates = _as_dates(times)
        if dates is None:
            raise SurflowError(f"{self.name!r} held dates in training, and here it does not.")
        of_day = ticks % 1
        of_year = (dates.dt.dayofyear.to_numpy() - 1 + of_day) / dates.dt.days_in_year.to_numpy()
        return order, follows, self.at(of_year, of_day)[order]

    def at(self, of_year: np.ndarray, of_day: np.ndarray) -> np.ndarray:
        """(times, harmonics) for these fractions of the year and of the day."""
        cycles = [(k, of_year) for k in range(1, self.yearly + 1)]
        cycles += [(k, of_day) for k in range(1, self.daily + 1)]
        cycles.sort(key=lambda cycle: cycle[0])
        waves = [wave(2 * np.pi * k * phase) for k, phase in cycles for wave in (np.cos, np.sin)]
        return np.reshape(waves, (self.harmonics, len(of_year))).T


def _as_dates(times: xr.DataArray) -> xr.DataArray | None:
    """The times as dates along one dimension, or None if they are plain numbers."""
    flat = xr.DataArray(times.to_numpy().ravel(), attrs=times.attrs)
    if flat.dtype.kind in "iuf" and " since " in str(flat.attrs.get("units")):
        try:
            flat = xr.decode_cf(flat.to_dataset(name="times"))["times"]
        except ValueError:  # as for months, which have no one length
            return None
    return flat if flat.dtype.kind == "M" or hasattr(flat.to_numpy()[0], "calendar") else None


def _ticks(times: xr.DataArray) -> np.ndarray:
    """Days since 1970 for dates and durations, and otherwise the numbers themselves."""
    dates = _as_dates(times)
    values = (times if dates is None else dates).to_numpy().ravel()
    if values.dtype.kind == "M":
        values = values - np.datetime64("1970-01-01")
    if values.dtype.kind == "m":
        return values / np.timedelta64(1, "D")
    if dates is not None:
        return np.asarray(
            netCDF4.date2num(values, "days since 1970-01-01", values[0].calendar), float
        )
    if values.dtype.kind not in "iuf":
        raise SurflowError(
            f"{times.name!r} holds neither dates nor numbers. Convert it with pandas.to_datetime."
        )
    return values.astype(float)
