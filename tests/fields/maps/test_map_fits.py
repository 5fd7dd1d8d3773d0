"""The kinds of data that a fit with a grid takes: masks, levels, seasons and several variables."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from seas import gaussian, ice, is_sea, small_budget

import surflow as sf
from surflow.fields.maps import fit
from surflow.fields.maps.clock import Clock

GRID = ("lat", "lon")


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    small_budget(monkeypatch, steps=4, examples=1500)


def test_a_single_map_needs_the_mask_to_be_filled(rng):
    whole = gaussian(1, 0, 30, 30)[0]
    sea = is_sea(whole)
    holed = whole.where(sea & (rng.random(whole.shape) < 0.8))
    model = sf.fit(holed, grid=GRID)
    with pytest.raises(sf.SurflowError, match=r"too few maps to tell land from holes.*mask="):
        model.impute(holed)
    upside_down = holed[::-1]
    for mask in (sea, sea[::-1].T, sea.where(sea), sea.values[::-1]):
        assert (model.impute(upside_down, mask=mask).notnull() == sea).all()

    dataset = holed.where(sea, -5.0).to_dataset().assign(sea=sea.astype(int))
    model = sf.fit(dataset, grid=GRID, mask="sea")
    assert (model.log_prob(dataset).notnull() == holed.notnull()).all()
    assert (model.sample(1)["t"].notnull() == sea).all()
    assert (model.impute(dataset)["t"].where(~sea, -5) == -5).all()
    # What lies on land is neither an atom nor a gap.
    assert model.schema["t"].atoms == ()
    assert model.schema["t"].missing == pytest.approx(0.2, abs=0.04)


def test_each_level_has_its_own_land_and_mean():
    deep = (gaussian(20, 1) - 10).where(is_sea(gaussian(1, 0)))
    levels = xr.concat([gaussian(20, 0), deep], pd.Index([0, 500], name="depth")).rename("t")
    model = sf.fit(levels, grid=GRID, time="time")
    samples = model.sample(8, seed=0)
    assert (samples.notnull() == levels.notnull().any("time")).all()
    np.testing.assert_allclose(samples.mean(["sample", *GRID]), [0, -10], atol=1.5)
    scores = model.log_prob(levels)
    assert scores.dims == levels.dims
    xr.testing.assert_allclose(model.log_prob(levels.sel(depth=500)), scores.sel(depth=500))
    with pytest.raises(sf.SurflowError, match="'depth' has other values"):
        model.log_prob(levels.assign_coords(depth=[0, 400]))
    with pytest.raises(sf.SurflowError, match="needs that coordinate"):
        model.log_prob(levels.isel(depth=0, drop=True))


def test_each_place_has_its_own_season_in_any_calendar(rng):
    months = xr.date_range("2001-01-01", periods=72, freq="MS", calendar="360_day", use_cftime=True)
    field = gaussian(72, 0).assign_coords(time=months)
    season = 5 * np.cos(2 * np.pi * np.arange(72) / 12)[:, None, None] * rng.normal(size=(12, 12))
    model = sf.fit(field + season, grid=GRID, time=True)
    drawn = model.sample(4, given=field[[0, 6]], seed=0).mean("sample")
    assert abs(drawn - season[[0, 6]]).mean() < 0.3 * abs(season[0]).mean()
    encoded = field.assign_coords(time=("time", 30.0 * np.arange(72)))
    encoded["time"].attrs = {"units": "days since 2001-01-01", "calendar": "360_day"}
    np.testing.assert_allclose(model.log_prob(encoded[:3]), model.log_prob(field[:3]))
    with pytest.raises(sf.SurflowError, match="needs its coordinate 'time'"):
        model.log_prob(field.isel(time=0, drop=True))


@pytest.mark.parametrize(
    ("times", "cycles", "follows"),
    [
        (pd.date_range("2001", periods=60, freq="h").delete(2), (0, 2), [0, 1, 0, 1]),
        (pd.date_range("2001", periods=24, freq="ME"), (3, 0), [0, 1, 1, 1]),
        ([1990, 1991, 1992, 1995], (0, 0), [0, 1, 1, 0]),
    ],
)
def test_the_clock_finds_the_step_and_the_cycles(times, cycles, follows):
    times = xr.DataArray(times, name="time")
    clock = Clock.of(times)
    assert (clock.yearly, clock.daily) == cycles
    assert clock.read(times)[1][:4].tolist() == follows


def test_a_variable_learns_from_the_others_and_from_what_is_given(monkeypatch, rng):
    small_budget(monkeypatch, steps=200, examples=5000)

    def pair(n, seed):
        first = gaussian(n, seed, 20, 20)
        relief = gaussian(n, seed + 1, 20, 20).rename("relief")
        second = first + relief + 0.1 * gaussian(n, seed + 9, 20, 20, rho=0)
        return xr.Dataset({"a": first, "b": second, "relief": relief})

    model = sf.fit(pair(7, 0), grid=GRID, given="relief")
    test = pair(3, 2)
    terms = model.terms(test)
    xr.testing.assert_allclose(terms.sum("term"), model.log_prob(test))
    # Its neighbours alone could give b no more than −0.8 nats, and the truth is 0.88.
    assert terms.sel(term="b").mean() > 0.2
    holed = test.assign(a=test["a"].where(rng.random(test["a"].shape) < 0.8))
    assert (model.impute(holed, seed=0)["a"] - test["a"]).where(holed["a"].isnull()).std() < 0.3
    drawn = model.sample(2, given=test[["relief"]], seed=0)
    assert list(drawn) == ["a", "b"] and drawn["b"].shape == (2, 3, 20, 20)
    assert model.anomalies(test)["p_value"].sizes["variable"] == 2
    with pytest.raises(sf.SurflowError, match="needs 'relief' as given"):
        model.sample(1)


def test_atoms_labels_angles_and_a_constant_keep_their_kinds():
    base = gaussian(6, 0).drop_attrs()
    dataset = xr.Dataset(
        {
            "ice": ice(6, 1),
            "cover": (base > 0) * 10 + (base > 1) * 10,
            "heading": (40 * base).round() % 360,
            "flat": base * 0 + 7,
        }
    )
    model = sf.fit(dataset, grid=GRID, columns={"cover": "categorical", "heading": "circular:360"})
    drawn = model.impute(dataset.where(base < 0.5), seed=0)
    assert (drawn["ice"].min(), drawn["ice"].max()) == (0, 1)
    assert set(np.unique(drawn["cover"])) <= {0, 10, 20} and (drawn["flat"] == 7).all()
    assert ((drawn["heading"] >= 0) & (drawn["heading"] < 360)).all()
    strange = dataset.assign(cover=dataset["cover"].where(base != base[0, 5, 5], 30))
    assert np.isfinite(model.log_prob(strange)).all()
    assert model.anomalies(strange)["p_value"].sel(variable="cover")[0, 5, 5] < 1e-6


def test_large_data_is_thinned_in_runs_and_other_data_can_validate(monkeypatch):
    monkeypatch.setattr(fit, "MAX_VALUES", 144 * 24)
    with pytest.warns(sf.SurflowWarning, match="24 of the 80 along 'time'"):
        model = sf.fit(
            gaussian(80, 0).chunk(time=9), grid=GRID, time="time", validation=gaussian(3, 1)
        )
    assert model.validation_ledger.rows == 3 * 144
    assert "the map before" in model.validation_ledger.notes[0]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"grid": "lat"}, "two dimensions of a map"),
        ({"grid": ("lat", "x")}, "'t' has 'time', 'lat', 'lon'"),
        ({"time": "date"}, "no time 'date'"),
        ({"patch": 2}, "goes with no event_dims"),
        ({"method": "rbig"}, "takes no weights, method"),
        ({"mask": gaussian(12, 0) > 0}, "The mask changes along 'time'"),
        ({"mask": gaussian(1, 0)[0]}, "must be true or 1"),
        ({"mask": gaussian(1, 0)[0] > 9}, "false everywhere"),
        ({"mask": np.ones((3, 3))}, r"has shape \(3, 3\)"),
        ({"mask": is_sea(gaussian(1, 0, 5, 5))}, "Cannot match the mask"),
        ({"mask": "sea"}, "no variable 'sea'"),
        ({"grid": None, "mask": "sea"}, "mask goes with grid or operator"),
    ],
)
def test_refusals_name_the_cause(options, cause):
    with pytest.raises(sf.SurflowError, match=cause):
        sf.fit(gaussian(12, 0), **{"grid": GRID} | options)


def test_the_commands_fit_fill_and_check_maps(surflow, rng):
    field = gaussian(3, 0)
    sea = is_sea(field)
    holed = field.where(sea).where(rng.random(field.shape) < 0.7)
    holed.to_dataset().assign(sea=sea.astype("i1")).to_netcdf("holed.nc")
    sea.astype("i1").rename("sea").to_netcdf("sea.nc")
    surflow("fit holed.nc -o m.surflow --grid lat --grid lon --time time --variable t")
    assert "needs the domain" in surflow("impute m.surflow holed.nc -o out.nc", 2).err
    for mask in ("sea", "sea.nc", "holed.nc:sea"):
        surflow(f"impute m.surflow holed.nc -o out.nc --mask {mask}")
        assert (xr.load_dataset("out.nc")["t"].notnull() == sea).all()

    surflow("fit holed.nc -o m.surflow --grid lat --grid lon --mask sea")
    surflow("sample m.surflow -n 2 -o out.nc")
    assert (xr.load_dataset("out.nc")["t"].notnull() == sea).all()
    holed[1, 1, 4] = 40
    holed.to_netcdf("spike.nc")
    lines = surflow("anomalies m.surflow spike.nc").out.splitlines()
    assert "time 2001-01-02, lat 11, lon 8" in lines[2] and "observed 40" in lines[2]
    surflow("anomalies m.surflow spike.nc -o out.nc")
    assert xr.load_dataset("out.nc")["p_value"][1, 1, 4] < 1e-3
    assert "A row is a cell" in surflow("score m.surflow spike.nc -o out.nc").out


def test_patches_leave_land_alone_or_say_that_they_cannot(one_step):
    field = gaussian(12, 0).where(is_sea(gaussian(1, 0)))
    model = sf.fit(field, patch=2)
    assert (model.impute(field).notnull() == field.notnull()).all()
    with pytest.warns(sf.SurflowWarning, match="fit them with grid="):
        model.impute(field[:2])
