"""Coarse maps, and ensembles of the fine ones that keep their bounds and coasts.

Run it with the folder of the fields.
"""

import sys
from pathlib import Path

import xarray as xr
from shapes import panels, save

import surflow as sf


def cases(folder):
    """By name: the training maps, the held-out ones, and the factor."""
    air = xr.load_dataset(Path(folder, "air-temperature-a1b.nc"))["air_temperature"][:, :36, :48]
    sst = xr.load_dataset(Path(folder, "ostia-monthly.nc"))["surface_temperature"]
    (rain,) = xr.load_dataset(Path(folder, "stage-iv-rain.nc")).data_vars.values()
    rain = rain[:, :116, :84]
    ice = xr.load_dataset(Path(folder, "sea-ice-north.nc"))["cdr_seaice_conc"]
    ice = ice.copy(data=ice.where(ice <= 1).values)  # land is flagged
    return {
        "air temperature": (air[:200], air[200:], 4),
        "sea temperature": (sst[:42], sst[42:], 3),
        "rain": (rain[:18], rain[18:], 4),
        "sea ice": (ice[..., :152], ice[..., 152:], 4),
    }


def main(folder):
    looks = {
        "air temperature": ({}, {"cmap": "RdYlBu_r", "origin": "lower"}),
        "sea temperature": ({"longitude": slice(80, 140)}, {"cmap": "RdYlBu_r", "origin": "lower"}),
        "rain": ({}, {"cmap": "Blues", "norm": "symlog", "origin": "lower"}),
        "sea ice": ({}, {"cmap": "Blues_r"}),
    }
    for (name, (train, test, factor)), row in zip(cases(folder).items(), panels(4, 4), strict=True):
        model = sf.fit(train, operator=sf.operators.Coarsen(factor))
        truth = test[-1]
        observed = model.observe(truth)
        members = model.reconstruct(observed, n=2, mask=truth.notnull(), seed=0)
        shown = {
            "observed": observed,
            "member 1": members[0],
            "member 2": members[1],
            "truth": truth,
        }
        region, style = looks[name]
        limits = {"vmin": truth.sel(region).min(), "vmax": truth.sel(region).max()}
        for (title, field), axes in zip(shown.items(), row, strict=True):
            image = field.sel(region)
            if name == "sea ice":  # from Svalbard to Greenland
                image = image[
                    len(image) * 3 // 7 : len(image) * 11 // 14, : image.shape[1] * 3 // 4
                ]
            axes.imshow(image, aspect="auto", interpolation="nearest", **limits, **style)
            axes.set(xticks=[], yticks=[], facecolor="tan")
            axes.set_title(f"{name}: {title}", fontsize=9)
    save("downscaling")


if __name__ == "__main__":
    main(sys.argv[1])
