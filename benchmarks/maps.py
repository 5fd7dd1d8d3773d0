"""Whole maps: downscaling, cloud holes, bits a value, injected faults and speed.

For `downscaling`, set SURFLOW_RELEASE to the `src` folder of a release to compare with.
"""

import itertools
import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import torch
import xarray as xr
from common import example, in_new_process, peak_megabytes, row, run, timed
from scipy.interpolate import griddata
from scipy.ndimage import distance_transform_edt, gaussian_filter, minimum_filter
from scipy.spatial import KDTree

import surflow as sf

PICTURES = {name: example(name, "fields") for name in ("downscaling", "clouds")}

from clouds import under_clouds  # noqa: E402  (`example` has put their folder on the path)
from downscaling import cases  # noqa: E402

MEMBERS = 39  # the second and the second last then enclose 90%
GRID = ("latitude", "longitude")


def crps(members, truth):
    """The fair one, which for one member is its absolute error."""
    n = len(members)
    weights = (2 * np.arange(n) - n + 1) / max(n * (n - 1), 1)
    return np.abs(members - truth).mean() - (weights @ np.sort(members, 0)).mean()


def coverage(members, truth):
    ties = (members == truth).sum(0)
    rank = (members < truth).sum(0) + np.random.default_rng(0).integers(ties + 1)
    return np.mean((rank >= 2) & (rank <= len(members) - 2))


def rmse(estimate, truth):
    return np.sqrt(np.mean((estimate - truth) ** 2))


# ---- Downscaling


def block_means(maps, side):
    return xr.DataArray(maps).coarsen(dim_1=side, dim_2=side).mean().values


def bicubic(coarse, side):
    """Land takes the nearest sea's value first."""
    nearest = distance_transform_edt(
        np.isnan(coarse[0]), return_distances=False, return_indices=True
    )
    filled = torch.tensor(coarse[:, *nearest])[None]
    return torch.nn.functional.interpolate(filled, scale_factor=side, mode="bicubic")[0].numpy()


def fine_power(maps, side):
    """The variance of what the block means leave."""
    maps = maps.reshape(-1, *maps.shape[-2:])
    return np.nanmean((maps - bicubic(block_means(maps, side), side)) ** 2)


def finest_power(maps):
    """The same for second differences, which a checkerboard would dominate."""
    return sum(np.nanmean(np.diff(maps, 2, axis) ** 2) for axis in (-1, -2))


def rainfarm(coarse, side):
    from pysteps.downscaling import rainfarm

    np.random.seed(0)  # noqa: NPY002  (it has no other seed)
    return np.array([[rainfarm.downscale(one, side) for one in coarse] for _ in range(MEMBERS)])


def reconstruct(folder, name, path):
    """Save one case's members. A release runs this too, and knows no mask."""
    train, test, side = cases(folder)[name]
    model = sf.fit(train, operator=sf.operators.Coarsen(side))
    knows_masks = "mask" in model.reconstruct.__code__.co_varnames
    mask = {"mask": test[0].notnull()} if knows_masks else {}
    np.save(path, model.reconstruct(model.observe(test), n=MEMBERS, seed=0, **mask))


def downscaling(folder):
    sources = {"surflow": str(Path(sf.__path__[0]).parent)}
    if "SURFLOW_RELEASE" in os.environ:
        sources["the release"] = os.environ["SURFLOW_RELEASE"]
    row(
        "case", "method", "CRPS", "MAE", "RMSE", "90% cover", "power", "finest", "range", "sea lost"
    )
    for name, (train, test, side) in cases(folder / "fields").items():
        truth = test.values.astype(float)
        coarse = block_means(truth, side)
        smooth = bicubic(coarse, side).clip(
            *{"rain": (0, None), "sea ice": (0, 1)}.get(name, (0, None))
        )
        ensembles = {"bicubic": smooth[None]}
        if "temperature" in name:
            past = train.values[-(10 if name == "air temperature" else MEMBERS) :].astype(float)
            residuals = past - bicubic(block_means(past, side), side)
            ensembles["bicubic and past residuals"] = smooth + residuals[:, None]
        if name == "rain":
            ensembles["RainFARM"] = rainfarm(coarse, side)
        for version, source in sources.items():
            with tempfile.NamedTemporaryFile(suffix=".npy") as file:
                command = [
                    sys.executable,
                    __file__,
                    "--reconstruct",
                    folder / "fields",
                    name,
                    file.name,
                ]
                subprocess.run(command, env=os.environ | {"PYTHONPATH": source}, check=True)
                ensembles[version] = np.load(file.name)

        for method, members in ensembles.items():
            members = np.where(np.isnan(truth), np.nan, members)
            judged = np.isfinite(members[0])
            drawn = members[:, judged]
            observed = truth[judged]
            seen = np.where(judged, truth, np.nan)
            row(
                name,
                method,
                f"{crps(drawn, observed):.4f}",
                f"{np.abs(drawn.mean(0) - observed).mean():.4f}",
                f"{rmse(drawn.mean(0), observed):.4f}",
                f"{coverage(drawn, observed):.0%}" if len(drawn) == MEMBERS else "",
                f"{fine_power(members[:5], side) / fine_power(seen, side):.2f}",
                f"{finest_power(members) / finest_power(seen):.2f}",
                f"{drawn.min():.4g} to {drawn.max():.4g}",
                f"{1 - judged.sum() / np.isfinite(truth).sum():.1%}",
            )


# ---- Cloud holes


def interpolate(anomalies, holes):
    filled = anomalies.copy()
    for own, gaps in zip(filled, holes, strict=True):
        arguments = (np.argwhere(np.isfinite(own)), own[np.isfinite(own)], np.argwhere(gaps))
        linear = griddata(*arguments)
        own[gaps] = np.where(np.isnan(linear), griddata(*arguments, "nearest"), linear)
    return filled


def krige(anomalies, holes, length=12.0, stretch=1.0, nugget=1e-3):
    """Ordinary kriging from 40 cells, with a Matérn covariance of order 3/2."""

    def covariance(distance):
        return (1 + distance / length) * np.exp(-distance / length)

    filled = anomalies.copy()
    for own, gaps in zip(filled, holes, strict=True):
        known = np.argwhere(np.isfinite(own)) * [stretch, 1]
        distances, nearest = KDTree(known).query(np.argwhere(gaps) * [stretch, 1], 40)
        places = known[nearest]
        among = covariance(np.linalg.norm(places[:, :, None] - places[:, None], axis=-1))
        # A large constant takes the place of the constraint on the weights' sum.
        weights = np.linalg.solve(
            among + nugget * np.eye(40) + 100, covariance(distances)[..., None] + 100
        )
        own[gaps] = (weights[..., 0] * own[np.isfinite(own)][nearest]).sum(1)
    return filled


def dineof(anomalies, holes, modes):
    """Beckers and Rixen (2003): refill the gaps from ever more empirical orthogonal functions."""
    sea = np.isfinite(anomalies).any(0)
    x = anomalies[:, sea]
    gaps = np.isnan(x)
    x = np.nan_to_num(x)
    for count in range(1, modes + 1):
        for _ in range(20):
            vectors = np.linalg.eigh(x @ x.T)[1][:, -count:]
            x = np.where(gaps, vectors @ (vectors.T @ x), x)
    filled = anomalies.copy()
    filled[:, sea] = x
    return filled


def seasonal_normal(monthly, holes):
    """Each place's mean and two harmonics, fitted again after filling the holes."""
    angles = 2 * np.pi * np.arange(len(monthly))[:, None] / 12 * [1, 2]
    design = np.column_stack([np.ones(len(monthly)), np.cos(angles), np.sin(angles)])
    normal = np.nanmean(monthly, 0)
    for _ in range(3):
        filled = normal + interpolate(monthly - normal, holes)
        normal = np.tensordot(design @ np.linalg.pinv(design), filled, 1)
    return normal


def tuned(method, settings, anomalies):
    """The method, with the settings that best fill more holes in the same data."""
    holed = under_clouds(xr.DataArray(anomalies), seed=1).values
    holes = np.isnan(holed) & np.isfinite(anomalies)
    if method is krige:  # it fills map by map, so a few will do
        holes[np.arange(len(holes)) % 9 > 0] = False
        chosen = holes.any((1, 2))
        holed, holes, anomalies = holed[chosen], holes[chosen], anomalies[chosen]
    return min(settings, key=lambda own: rmse(method(holed, holes, *own)[holes], anomalies[holes]))


def clouds(folder):
    sst = xr.load_dataset(folder / "fields/ostia-monthly.nc")["surface_temperature"]
    cloudy = under_clouds(sst)
    holes = (cloudy.isnull() & sst.notnull()).values
    truth = sst.values[holes]
    normals = {
        "means": cloudy.mean("time").values,
        "seasons": seasonal_normal(cloudy.values, holes),
    }
    kriging = list(itertools.product((6, 12, 24), (1, 1.5), (1e-5, 1e-4, 1e-3)))
    peers = {
        "griddata": (interpolate, [()]),
        "kriging": (krige, kriging),
        "DINEOF": (dineof, [(5,), (10,), (15,), (20,), (30,)]),
    }
    row("method", "RMSE", "CRPS", "90% cover", "seconds")
    for (name, (method, settings)), kind in itertools.product(peers.items(), normals):
        anomalies = (cloudy.values - normals[kind]).astype(float)
        best = tuned(method, settings, anomalies)
        filled, seconds = timed(method, anomalies, holes, *best)
        estimate = (filled + normals[kind])[holes]
        scores = [f"{rmse(estimate, truth):.3f}", f"{crps(estimate[None], truth):.3f}"]
        row(f"{name} {best}, less {kind}", *scores, "", f"{seconds:.0f}")

    model, fitting = timed(sf.fit, cloudy, grid=GRID, time="time")
    members, filling = timed(model.impute, cloudy, n=MEMBERS, seed=0)
    members = np.stack(members)
    drawn = members[:, holes]
    scores = [f"{rmse(drawn.mean(0), truth):.3f}", f"{crps(drawn, truth):.3f}"]
    row("surflow", *scores, f"{coverage(drawn, truth):.0%}", f"{fitting:.0f} + {filling:.0f}")
    land = np.isfinite(members[:, sst.isnull().values]).sum()
    print(f"holes left: {np.isnan(drawn).sum()}; land filled: {land}")
    ratio = finest_power(members) / finest_power(sst.values)
    print(f"finest power of the members over the truth's: {ratio:.2f}")


# ---- Bits


def codec_bits(array):
    """pcodec's best over its orders of differences and the two orders of reading, in all."""
    from pcodec import ChunkConfig, DeltaSpec, standalone

    step = array.encoding.get("scale_factor", 0.01)
    codes = np.round((array.values - array.encoding.get("add_offset", 0)) / step)
    specs = [DeltaSpec.auto(), *map(DeltaSpec.try_consecutive, range(5))]
    sizes = []
    for ordered in (codes, codes.swapaxes(-1, -2)):
        present = ordered[np.isfinite(ordered)].astype(np.int32)
        for spec in specs:
            config = ChunkConfig(compression_level=12, delta_spec=spec)
            sizes.append(8 * len(standalone.simple_compress(present, config)))
    return min(sizes)


def bits(folder):
    era = xr.load_dataset(folder / "fields/era-interim-uvz.nc")
    oisst = xr.load_dataset(folder / "fields/oisst.nc")
    (rain,) = xr.load_dataset(folder / "fields/stage-iv-rain.nc").data_vars.values()
    *ice, _ = cases(folder / "fields")["sea ice"]
    west, east = oisst.isel(lon=slice(120)), oisst.isel(lon=slice(120, None))
    products = {
        "ERA-Interim": (era.isel(month=0), era.isel(month=1), None),
        "OISST, four variables": (west, east, None),
        "OISST, temperature alone": (west[["sst"]], east[["sst"]], None),
        "sea ice": (ice[0].to_dataset(), ice[1].to_dataset(), None),
        "radar rain": (rain[:18].to_dataset(), rain[18:].to_dataset(), "time"),
    }
    row("product", "pcodec", "surflow", "less by", "by variable", "seconds to fit")
    for name, (train, test, time) in products.items():
        grid = next(iter(train.values())).dims[-2:]
        model, seconds = timed(sf.fit, train, grid=grid, time=time)
        terms = model.terms(test) / -np.log(2)
        count = sum(int(array.count()) for array in test.values())
        assert terms.count() == count
        ours = float(terms.sum()) / count
        theirs = sum(map(codec_bits, test.values())) / count
        each = []
        for key, array in test.items():
            own = float(terms.sel(term=key).mean())
            each.append(f"{codec_bits(array) / int(array.count()):.2f} / {own:.2f}")
        row(
            name,
            f"{theirs:.2f}",
            f"{ours:.2f}",
            f"{1 - ours / theirs:.0%}",
            ", ".join(each),
            f"{seconds:.0f}",
        )


# ---- Faults


def faults(folder):
    sst = xr.load_dataset(folder / "fields/ostia-monthly.nc")["surface_temperature"]
    model = sf.fit(sst[:42], grid=GRID, time="time")
    test = sst[42:]
    sea = test[0].notnull().values
    coast = sea & ~minimum_filter(sea, 3, mode=["nearest", "wrap"])
    normal = sst[:42].mean("time").values

    def high_pass(field):
        """The plain method: an anomaly less its smoothed surroundings, over its usual size."""
        anomalies = np.nan_to_num(field.values - normal)
        around = gaussian_filter(anomalies, (0, 3, 3)) / gaussian_filter(1.0 * sea, 3).clip(1e-6)
        return np.where(sea, anomalies - around, np.nan)

    usual = high_pass(sst[:42]).std(0)
    detectors = {
        "surflow": lambda field: model.anomalies(field)["score"].values,
        "high-pass": lambda field: np.abs(high_pass(field)) / usual,
    }
    p = np.exp(-detectors["surflow"](test))
    for level in (0.05, 0.01, 0.001):
        shares = [np.mean(p[:, cells] < level) for cells in (coast, sea & ~coast)]
        print(f"p < {level}: {shares[0]:.2%} of coastal cells, and {shares[1]:.2%} of the others")

    y, x = np.indices(sea.shape)
    shapes = {
        "a smooth blob of 1 K, deviation 1.5 cells": lambda a, b: np.exp(
            -((y - a) ** 2 + (x - b) ** 2) / 4.5
        ),
        "a smooth blob of 2 K, deviation 2.5 cells": lambda a, b: (
            2 * np.exp(-((y - a) ** 2 + (x - b) ** 2) / 12.5)
        ),
        "a disc of 1 K, radius 3": lambda a, b: 1.0 * (np.hypot(y - a, x - b) <= 3),
        "0.3 K along 40 cells of a row": lambda a, b: 0.3 * ((y == a) & (abs(x - b + 0.5) < 20)),
        "0.5 K along a column": lambda a, b: 0.5 * (x == b),
    }
    rng = np.random.default_rng(0)
    centres = np.argwhere(minimum_filter(sea, 5, mode="constant"))
    row("fault", *(f"{name}: ranked first in its map" for name in detectors))
    for name, shape in shapes.items():
        hits = dict.fromkeys(detectors, 0)
        for start in (0, 1, 0, 1):  # every other map, so that those beside it are sound
            added = np.zeros(test.shape)
            for time in range(start, len(test), 2):
                added[time] = rng.choice([-1, 1]) * shape(*rng.choice(centres))
            for detector, score in detectors.items():
                for own, fault in zip(score(test + added)[start::2], added[start::2], strict=True):
                    hits[detector] += abs(fault.flat[np.nanargmax(own)]) > 0.1 * abs(fault).max()
        row(name, *(f"{count} of {2 * len(test)}" for count in hits.values()))


# ---- Speed


def smooth_maps(count, side):
    noise = np.random.default_rng(0).normal(size=(count, side, side)).astype(np.float32)
    values = sum(width * gaussian_filter(noise, (0, width, width)) for width in (1, 4, 16))
    return xr.DataArray(values.round(3), dims=("time", "y", "x"), name="t")


def from_file_to_file(folder, job, name):
    model = sf.load(folder / ("coarse.surflow" if job == "reconstruct" else "maps.surflow"))
    field = xr.open_dataarray(folder / f"{name}.nc", chunks={"time": 1, "y": 1000, "x": 1000})
    call = {
        "log_prob": model.log_prob,
        "impute": lambda x: model.impute(x.where(np.sin(x["x"] / 5) * np.sin(x["y"] / 7) < 0.3)),
        "reconstruct": lambda x: model.reconstruct(model.observe(x.chunk(y=-1, x=-1)), n=1),
    }[job]
    call(field[:1, :40, :40]).compute()
    seconds = timed(lambda: call(field).to_netcdf(folder / "out.nc"))[1]
    return seconds, peak_megabytes()


def speed(_):
    training = smooth_maps(24, 96)
    sizes = {
        "one": (1, 500),
        "ten": (10, 500),
        "million": (1, 1000),
        "stack": (10, 1000),
        "wide": (1, 3000),
    }
    jobs = {
        "log_prob": ["million", "stack", "wide"],
        "impute": ["one", "ten", "million", "wide"],
        "reconstruct": ["one", "ten"],
    }
    row("job", "maps", "seconds", "peak MB")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sf.fit(training, grid=("y", "x"), time="time").save(folder / "maps.surflow")
        sf.fit(training, operator=sf.operators.Coarsen(4)).save(folder / "coarse.surflow")
        for size, shape in sizes.items():
            smooth_maps(*shape).to_netcdf(folder / f"{size}.nc")
        for job, chosen in jobs.items():
            for size in chosen:
                seconds, memory = in_new_process(from_file_to_file, folder, job, size)
                row(job, "{0} of {1} × {1}".format(*sizes[size]), f"{seconds:.1f}", f"{memory:.0f}")


if __name__ == "__main__":
    warnings.filterwarnings("ignore", category=RuntimeWarning)
    if sys.argv[1:2] == ["--reconstruct"]:
        reconstruct(*sys.argv[2:])
    else:
        parts = {part.__name__: part for part in (downscaling, clouds, bits, faults, speed)}
        run(__doc__, parts | {f"{name}-picture": part for name, part in PICTURES.items()})
