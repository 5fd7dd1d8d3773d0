"""xarray objects and NetCDF files: their CF attributes, their coordinates, and Dask."""

import json

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from distributed import Client, LocalCluster
from scipy import stats

import surflow as sf
from surflow.fields import grid as grids
from surflow.fields.holdout import hold_out_cells

LAND = np.add.outer(np.arange(12), np.arange(10)) < 4


def write_ocean(path, seed):
    """Packed with a negative scale. Land is a fill value in one variable, a flag in the other."""
    rng = np.random.default_rng(seed)
    warmth = rng.normal(size=(12, 12, 10))
    with netCDF4.Dataset(path, "w") as file:
        for name, size, units in [
            ("time", 12, "days since 2000-01-01"),
            ("lat", 12, "degrees_north"),
            ("lon", 10, "degrees_east"),
        ]:
            file.createDimension(name, size)
            file.createVariable(name, "f8", name)[:] = np.arange(size)
            file[name].units = units
        file["time"].calendar = "360_day"
        file.createVariable("crs", "i4").grid_mapping_name = "latitude_longitude"
        sst = file.createVariable("sst", "i2", ("time", "lat", "lon"), fill_value=-999)
        sst.setncatts(
            {
                "scale_factor": -0.25,
                "add_offset": 10.1,
                "units": "degC",
                "valid_min": np.int16(-100),
                "grid_mapping": "crs",
            }
        )
        ice = file.createVariable("ice", "u1", ("time", "lat", "lon"), fill_value=255)
        ice.setncatts(
            {
                "scale_factor": np.float32(0.01),
                "units": "1",
                "valid_range": np.uint8([0, 100]),
                "flag_values": np.uint8([251, 254]),
            }
        )
        file.set_auto_maskandscale(False)
        sst[:] = np.where(LAND, -999, (8 * warmth).round())
        sst[0, 5, 5] = -200
        ice[:] = np.where(
            LAND, 254, (40 + 30 * warmth + 5 * rng.normal(size=warmth.shape)).round().clip(0, 100)
        )


@pytest.fixture(scope="module")
def ocean(tmp_path_factory):
    write_ocean(path := tmp_path_factory.mktemp("ocean") / "ocean.nc", 0)
    return xr.load_dataset(path)


@pytest.fixture(scope="module")
def pointwise(ocean):
    return sf.fit(ocean, time_limit=2)


def test_steps_and_missing_values_come_from_the_attributes(ocean, tmp_path):
    schema = sf.inspect(ocean)
    assert (schema["sst"].step, schema["ice"].step, schema["crs"].kind) == (0.25, 0.01, "ignored")
    assert (schema["sst"].origin - 10.1) / 0.25 % 1 == pytest.approx(0)
    assert schema["ice"].missing == pytest.approx(LAND.mean()) and 0 in schema["ice"].atoms
    assert schema["sst"].missing == pytest.approx(
        LAND.mean() + 1 / 1440
    )  # one value is under valid_min
    write_ocean(tmp_path / "raw.nc", 0)
    assert sf.inspect(xr.load_dataset(tmp_path / "raw.nc", mask_and_scale=False)) == schema


def test_the_attributes_are_checked_against_the_values(ocean, rng):
    changed = ocean["sst"].copy(data=ocean["sst"].values + rng.normal(size=ocean["sst"].shape))
    assert sf.inspect(changed)["sst"].kind == "continuous"
    coarser = ocean["sst"].copy(data=10.1 + 0.75 * rng.integers(-20, 20, ocean["sst"].shape))
    assert sf.inspect(coarser)["sst"].step == 0.75
    codes = xr.DataArray(rng.choice([1, 2, 4], 99), name="class", attrs={"flag_values": [1, 2, 4]})
    assert sf.inspect(codes)["class"].kind == "categorical"
    kelvin = xr.DataArray(rng.normal(288, 1, 200_000).astype(np.float32), name="t")
    assert sf.inspect(kelvin)["t"].kind == "continuous"  # float32's own spacing is no step


def test_results_keep_coordinates_units_and_the_land_mask(ocean, pointwise):
    scores, z = pointwise.log_prob(ocean), pointwise.gaussianize(ocean, seed=0)
    samples = pointwise.sample(3, given=ocean, seed=0)
    assert scores.dims == ("time", "lat", "lon") and samples["sst"].dims == ("sample", *scores.dims)
    for result in (scores, z["ice"], samples["ice"]):
        assert (result.isnull() == LAND).all() and result["time"].equals(ocean["time"])
    assert (samples["sst"].units, z["sst"].units) == ("degC", "1") and 0 <= samples[
        "ice"
    ].min() < samples["ice"].max() <= 1
    assert pointwise.ledger(ocean).mean_log_likelihood == pytest.approx(scores.mean())
    xr.testing.assert_allclose(pointwise.terms(ocean).sum("term", min_count=1), scores)
    xr.testing.assert_allclose(
        pointwise.degaussianize(z)["ice"], ocean["ice"].where(~LAND), atol=1e-6
    )
    assert abs(pointwise.impute(ocean, seed=0)["sst"][0, 5, 5] - 10.1) < 10
    turned = pointwise.log_prob(ocean.transpose("lon", "time", "lat"))
    xr.testing.assert_allclose(turned.transpose(*scores.dims), scores, atol=1e-5)


def test_a_ledger_from_pieces_is_the_ledger_of_the_whole(ocean, pointwise, monkeypatch):
    shifted = ocean.assign(ice=ocean["ice"].copy(data=ocean["ice"].values + 0.003))
    whole = pointwise.ledger(shifted)
    monkeypatch.setattr(grids, "BATCH_VALUES", 500)
    pieces = pointwise.ledger(shifted)
    assert (pieces.rows, set(pieces.notes)) == (whole.rows, set(whole.notes)) and len(
        whole.notes
    ) > 1
    for name in ("mean_log_likelihood", "standard_error", "baseline", "bits_per_dimension"):
        assert getattr(pieces, name) == pytest.approx(getattr(whole, name))


def test_dask_input_is_scored_lazily_locally_and_on_a_cluster(ocean, pointwise, model, records):
    lazy, wanted = pointwise.log_prob(ocean.chunk(time=4)), pointwise.log_prob(ocean)
    assert lazy.chunks[0] == (4, 4, 4)
    xr.testing.assert_allclose(lazy.compute(), wanted, atol=1e-5)
    with (
        LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        xr.testing.assert_allclose(lazy.compute(), wanted, atol=1e-5)
        rows = records[:100]
        chances = client.submit(lambda: model.predict(rows, "rain").above(1)).result()
        np.testing.assert_allclose(chances, model.predict(rows, "rain").above(1), atol=1e-5)
        assert client.submit(model.impute, rows).result().notna().all(axis=None)


def test_profiles_patches_and_given_coordinates(rng):
    covariance = 0.8 ** np.abs(np.subtract.outer(range(4), range(4)))
    values = (
        rng.multivariate_normal(np.zeros(4), covariance, (40, 9, 7)) + np.arange(9)[:, None, None]
    )
    field = xr.DataArray(
        values, {"y": np.arange(9.0), "level": [1, 2, 3, 4]}, ("time", "y", "x", "level"), "t"
    )
    profiles = sf.fit(field, event_dims="level", given="y", method="rbig")
    truth = stats.multivariate_normal(cov=covariance).logpdf(values - np.arange(9)[:, None, None])
    assert profiles.log_prob(field).mean() == pytest.approx(truth.mean(), abs=0.05)
    drawn = profiles.sample(200, given=field["y"], seed=0)
    assert (
        drawn.dims == ("sample", "y", "level")
        and abs(drawn.mean(["sample", "level"]) - field["y"]).max() < 0.3
    )

    patches = sf.fit(field, event_dims=["y", "x"], patch=2, method="rbig")
    scores, rows = (
        patches.log_prob(field),
        pd.DataFrame([values[3, 2:4, 4:6, 1].ravel()], columns=list(patches._inner.schema)[:4]),
    )
    assert dict(scores.sizes) == {"time": 40, "level": 4, "y": 4, "x": 3} and list(scores["y"]) == [
        0.5,
        2.5,
        4.5,
        6.5,
    ]
    assert scores[3, 1, 1, 2] == pytest.approx(patches._inner.log_prob(rows)[0], abs=1e-4)
    assert "the last 1 of y and 1 of x" in patches.ledger(field).notes[-1]
    back = patches.degaussianize(patches.gaussianize(field)).transpose(*field.dims)
    xr.testing.assert_allclose(back[:, :8, :6], field[:, :8, :6], atol=1e-5)
    for call, cause in [
        (lambda: sf.fit(field, event_dims="height"), "not 'height'. There are 'time'"),
        (lambda: sf.fit(field, event_dims=["y", "x"], patch=8), "does not fit"),
        (lambda: profiles.log_prob(field.rename(level="z")), "no dimension 'level'"),
        (lambda: profiles.log_prob(field.assign_coords(level=[1, 2, 3, 5])), "other values"),
        (lambda: sf.compare(profiles, patches, field), "4 level and the other"),
        (lambda: sf.fit(values, patch=2), "need an xarray object"),
    ]:
        with pytest.raises(sf.SurflowError, match=cause):
            call()


def test_other_units_are_refused_and_other_spellings_are_not(ocean, pointwise):
    with pytest.raises(
        sf.SurflowError, match="'sst' is in 'K', but the model was fitted in 'degC'"
    ):
        pointwise.log_prob(ocean.assign(sst=ocean["sst"].assign_attrs(units="K")))
    spelled = ocean.assign(sst=ocean["sst"].assign_attrs(units="degrees_Celsius"))
    xr.testing.assert_equal(pointwise.log_prob(spelled), pointwise.log_prob(ocean))


def test_held_out_data_comes_in_blocks_of_time_or_else_of_space():
    field = xr.DataArray(np.zeros((100, 28, 28)), dims=("time", "y", "x"))
    by_time, by_region = (hold_out_cells(f, None, {}, (), f.notnull()) for f in (field, field[:2]))
    assert (by_time == by_time[:, :1, :1]).all() and by_time.mean() == pytest.approx(0.1)
    assert (
        by_region == by_region[:1, ::4, ::4].repeat(4, 1).repeat(4, 2)
    ).all() and 0.05 < by_region.mean() < 0.15


def test_the_commands_read_and_write_netcdf(surflow):
    write_ocean("ocean.nc", 1)
    assert json.loads(surflow("inspect ocean.nc --json").out)["sst"]["step"] == 0.25
    surflow("fit ocean.nc -o m.surflow --variable sst --method rbig")
    assert (
        json.loads(surflow("score m.surflow ocean.nc -o scores.nc --json").out)["rows"]
        == 12 * 110 - 1
    )
    surflow("gaussianize m.surflow ocean.nc -o z.nc")
    surflow("sample m.surflow -n 2 --given ocean.nc -o samples.nc")
    for path, name in [("scores.nc", "log_likelihood"), ("z.nc", "sst"), ("samples.nc", "sst")]:
        with netCDF4.Dataset(path) as file:
            assert (file.Conventions, file["time"].calendar, file["lat"].units) == (
                "CF-1.8",
                "360_day",
                "degrees_north",
            )
            assert (
                file[name][:].mask[..., LAND].all()
                and file[file[name].grid_mapping].grid_mapping_name
            )
            assert (
                "_FillValue" not in file["lat"].ncattrs()
                and "valid_min" not in file[name].ncattrs()
            )
    assert "name it .nc" in surflow("gaussianize m.surflow ocean.nc -o z.csv", 2).err
    assert "no variable 'salt'" in surflow("inspect ocean.nc --variable salt", 2).err

    surflow("fit ocean.nc -o op.surflow --variable sst --operator coarsen:2 --time-limit 1")
    surflow("observe op.surflow ocean.nc -o coarse.nc")
    surflow("reconstruct op.surflow coarse.nc -n 3 -o fine.nc")
    fine, coarse = (xr.load_dataset(path)["sst"] for path in ("fine.nc", "coarse.nc"))
    means = fine.coarsen(lat=2, lon=2).mean()  # at a coast, of the sea cells
    np.testing.assert_allclose(means, coarse.expand_dims(sample=3), atol=1e-9)
    assert "Cannot read the operator" in surflow("fit ocean.nc -o x --operator blur:2", 2).err
