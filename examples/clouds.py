"""Sea temperatures under clouds: fill the holes, draw a whole map, and find faults.

Run it with the folder of the fields.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter
from shapes import save

import surflow as sf


def under_clouds(field, seed=0):
    """The field without the top quarter of smoothed noise, which is drawn afresh for each map."""
    noise = gaussian_filter(np.random.default_rng(seed).normal(size=field.shape), (0, 2.5, 2.5))
    return field.where(noise < np.quantile(noise, 0.75, (1, 2), keepdims=True))


def main(folder):
    sst = xr.load_dataset(Path(folder, "ostia-monthly.nc"))["surface_temperature"]
    cloudy = under_clouds(sst)
    model = sf.fit(cloudy[:42], grid=("latitude", "longitude"), time="time")

    months = slice(48, 51)
    members = xr.concat(model.impute(cloudy[months], n=20, seed=0), "sample")
    faulty = sst[months].copy()
    faulty[1, 5:10, 250:256] += 1.0
    faulty[1, 12, 150:200] += 0.3
    found = model.anomalies(faulty)

    kelvin = {"cmap": "RdYlBu_r", "vmin": 294, "vmax": 304}
    shown = {
        "observed, K": (cloudy[49], kelvin),
        "one filled member": (members[0, 1], kelvin),
        "the truth": (sst[49], kelvin),
        "the members' spread, K": (members[:, 1].std("sample"), {"cmap": "Purples", "vmax": 0.4}),
        "a map drawn whole, for the same month": (
            model.sample(1, given=sst[49], seed=0)[0],
            kelvin,
        ),
        "−log p, after adding a patch of 1 K and a stripe of 0.3 K": (
            found["score"][1],
            {"cmap": "magma_r", "vmin": 3, "vmax": 14},
        ),
    }
    figure, rows = plt.subplots(len(shown), figsize=(10, 7), layout="constrained")
    for (title, (field, style)), axes in zip(shown.items(), rows, strict=True):
        image = axes.imshow(
            field[:, 40:345], origin="lower", aspect="auto", interpolation="nearest", **style
        )
        axes.set(xticks=[], yticks=[], facecolor="tan")
        axes.set_title(title, fontsize=9)
        figure.colorbar(image, pad=0.01, aspect=6)
    save("clouds")


if __name__ == "__main__":
    main(sys.argv[1])
