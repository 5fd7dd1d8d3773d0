"""What CF attributes say of a variable, also after xarray has worked on it."""

import warnings

import netCDF4
import numpy as np
import pytest
import xarray as xr

import surflow as sf
from surflow.fields import cf, thinning
from surflow.fields.exhibits import describe_place


def write_packed(path, codes, dtype, fill=None, **attrs):
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("y", codes.shape[0])
        file.createDimension("x", codes.shape[1])
        variable = file.createVariable("v", dtype, ("y", "x"), fill_value=fill)
        variable.setncatts(attrs)
        variable.set_auto_maskandscale(False)
        variable[:] = codes
    return xr.load_dataset(path)["v"]


@pytest.fixture
def ice(rng, tmp_path):
    """Concentrations in percent, with the first 8 of 20 rows coast and land."""
    codes = rng.integers(0, 101, (20, 30))
    codes[:8] = rng.choice([253, 254], (8, 30))
    limits = {"valid_range": np.uint8([0, 100]), "flag_values": np.uint8([251, 253, 254])}
    return write_packed(
        tmp_path / "ice.nc", codes, "u1", 255, scale_factor=np.float32(0.01), units="1", **limits
    )


def saved_again(array, path):
    array.to_netcdf(path)
    return xr.load_dataarray(path)


@pytest.mark.parametrize(
    ("change", "step"),
    [
        (lambda ice, path: ice.where(ice >= 0), 0.01),
        (lambda ice, path: ice.where(ice <= 1), 0.01),
        (lambda ice, path: ice.astype(float).chunk(y=7), 0.01),
        (lambda ice, path: (100 * ice).assign_attrs(ice.attrs), 1),
        (lambda ice, path: saved_again(ice.astype(float), path / "again.nc"), 0.01),
        (
            lambda ice, path: xr.load_dataarray(path / "ice.nc", mask_and_scale=False).astype(
                float
            ),
            0.01,
        ),
    ],
)
def test_flags_apply_after_the_packing_is_dropped(ice, tmp_path, change, step):
    changed = change(ice, tmp_path)
    column = sf.inspect(changed)["v"]
    assert (column.missing, column.step) == pytest.approx((0.4, step))
    kept = cf.mask_missing(cf.as_dataset(changed)["v"])
    assert kept[:8].isnull().all() and kept[8:].notnull().all()


def test_flags_that_arithmetic_has_mixed_in_are_refused(ice):
    anomalies = (ice - ice.mean("y")).assign_attrs(ice.attrs)
    with pytest.raises(sf.SurflowError, match=r"flags of 'v' are in packed units.*mask the flags"):
        sf.inspect(anomalies)
    assert sf.inspect(xr.Dataset({"v": anomalies, "w": ice}), ignore="v")["w"].missing == 0.4


def test_a_packed_range_is_never_applied_to_unpacked_values(rng, tmp_path):
    codes = rng.integers(13_000, 16_000, (20, 30))
    limits = np.uint16([7500, 65535])
    kelvin = write_packed(tmp_path / "a.nc", codes, "u2", 0, scale_factor=0.02, valid_range=limits)
    assert sf.inspect(kelvin)["v"].missing == 0
    assert sf.inspect(kelvin.astype("f4"))["v"].missing == 0
    shifted = (kelvin - 273.15).assign_attrs(kelvin.attrs)
    with pytest.warns(sf.SurflowWarning, match="are not applied"):
        assert sf.inspect(shifted)["v"].missing == 0


def test_unlisted_codes_beyond_the_range_stay_missing(rng, tmp_path):
    codes = rng.integers(0, 70, (20, 30))
    codes[:5] = 254
    leaves = write_packed(
        tmp_path / "a.nc", codes, "u1", 255, scale_factor=0.1, valid_range=np.uint8([0, 100])
    )
    with pytest.warns(sf.SurflowWarning, match="150 of the 600"):
        assert sf.inspect(leaves.astype("f4"))["v"].missing == 0.25


def test_values_beyond_the_valid_range_are_counted(rng, one_step):
    anomalies = xr.DataArray(rng.normal(size=(20, 30)), name="v", attrs={"valid_min": 0.0})
    said = f"{int((anomalies < 0).sum())} of the 600 values of 'v'"
    with pytest.warns(sf.SurflowWarning, match=said):
        assert said in sf.inspect(anomalies)["v"].evidence
    with pytest.warns(sf.SurflowWarning, match=said):
        model = sf.fit(anomalies)
    with pytest.warns(sf.SurflowWarning, match=said):
        model.log_prob(anomalies)
    with pytest.warns(sf.SurflowWarning, match="Some values of 'v' are outside"):
        assert said in " ".join(model.ledger(anomalies.chunk(7)).notes)


@pytest.mark.parametrize(
    ("dtype", "attrs"), [("i2", {"scale_factor": 0.01}), ("i4", {}), ("f4", {})]
)
def test_unwritten_cells_are_missing_as_in_the_netcdf_library(rng, tmp_path, dtype, attrs):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("y", 20)
        file.createDimension("x", 30)
        variable = file.createVariable("v", dtype, ("y", "x"))
        variable.setncatts(attrs)
        variable[:14] = rng.normal(20, 5, (14, 30))
        wanted = variable[:].astype(float).filled(np.nan)
    with pytest.warns(sf.SurflowWarning, match=r"180 of the 600 .* never written"):
        found = cf.mask_missing(xr.load_dataarray(tmp_path / "a.nc"))
    np.testing.assert_allclose(found, wanted, 1e-6)


def test_bytes_and_values_in_memory_have_no_default_fill(rng, tmp_path):
    saturated = np.where(rng.random((20, 30)) < 0.2, 255, rng.integers(200, 255, (20, 30)))
    assert sf.inspect(write_packed(tmp_path / "a.nc", saturated, "u1"))["v"].missing == 0
    assert sf.inspect(xr.DataArray((saturated + 65280).astype("u2"), name="v"))["v"].missing == 0


@pytest.mark.parametrize(
    ("a", "b", "same"),
    [
        ("m/s", "m s-1", True),
        ("m.s-1", "meters per second", True),
        ("kg m**-2 s**-1", "kg/m2/s", True),
        ("W/m^2", "W m-2", True),
        ("mm/day", "mm d-1", True),
        ("hPa", "mb", True),
        ("degree_C", "Degrees Celsius", True),
        ("Kelvin", "K", True),
        ("%", "percent", True),
        ("1e-3", "0.001", True),
        ("none", "1", True),
        ("gpm", "gpm", True),
        ("K", "degC", False),
        ("degF", "degC", False),
        ("hPa", "Pa", False),
        ("%", "1", False),
        ("0.1 mm", "mm", False),
        ("m/s", "km/h", False),
        ("mW", "MW", False),
        ("kg m-2", "mm", False),
        ("gpm", "m", False),
        ("9**9**9", "m", False),
    ],
)
def test_spellings_of_units(a, b, same):
    assert cf.same_units(a, b) == cf.same_units(b, a) == same


@pytest.mark.parametrize("units", ["none", "None", "-", "unitless", "class"])
def test_classes_with_a_word_for_no_units_are_labels(rng, units):
    attrs = {"flag_values": np.int8([10, 20, 40]), "units": units}
    column = sf.inspect(xr.DataArray(rng.choice([10, 20, 40], 99), name="cover", attrs=attrs))[
        "cover"
    ]
    assert (column.kind, sorted(column.labels), column.missing) == ("categorical", [10, 20, 40], 0)


def test_a_place_in_time_is_a_date_of_its_calendar():
    attrs = {"units": "hours since 1970-01-01", "calendar": "360_day"}
    hours = [24 * (126 * 360 + 59.0), 24 * (126 * 360 + 59.0) + 6]
    scores = xr.DataArray([0, 0], {"time": ("time", hours, attrs)})
    assert [describe_place(scores, at) for at in (0, 1)] == [
        "time 2096-02-30",
        "time 2096-02-30 06:00:00",
    ]
    assert describe_place(xr.decode_cf(scores.to_dataset(name="s"))["s"], 0) == "time 2096-02-30"


def curvilinear(rng, times, corners):
    """As NEMO writes it: the corners are the largest variables."""
    surface = ("y", "x")
    lon = rng.uniform(0, 360, (12, 10))
    return xr.Dataset(
        {
            "nav_lon": (surface, lon, {"bounds": corners}),
            corners: ((*surface, "nvertex"), lon[..., None] + [-1, 1, 1, -1]),
            "e1e2t": (surface, rng.uniform(1, 2, (12, 10))),
            "tos": (
                ("time", *surface),
                rng.normal(size=(times, 12, 10)),
                {"coordinates": "nav_lon", "cell_measures": "area: e1e2t"},
            ),
        }
    )


def unstructured(rng):
    topology = {
        "cf_role": "mesh_topology",
        "node_coordinates": "node_x node_y",
        "face_node_connectivity": "face_nodes",
        "face_coordinates": "face_x",
    }
    return xr.Dataset(
        {
            "mesh": ((), 0, topology),
            "node_x": ("node", rng.normal(size=200)),
            "node_y": ("node", rng.normal(size=200)),
            "face_x": ("face", rng.normal(size=90)),
            "face_nodes": (("face", "corner"), rng.integers(200, size=(90, 4))),
            "tos": ("face", rng.normal(size=90), {"mesh": "mesh", "location": "face"}),
        }
    )


@pytest.mark.parametrize("decode_coords", [False, True, "all"])
def test_the_grids_own_variables_are_no_data(rng, tmp_path, decode_coords):
    ocean = curvilinear(rng, 1, "corner_lon")
    unlinked = curvilinear(rng, 2, "bounds_lon").drop_vars("nav_lon")
    for dataset in (ocean, ocean.isel(time=0), unlinked, unstructured(rng)):
        dataset.to_netcdf(tmp_path / "a.nc")
        schema = sf.inspect(xr.load_dataset(tmp_path / "a.nc", decode_coords=decode_coords))
        assert [name for name, column in schema.items() if column.modelled] == ["tos"]
    assert "cell bounds" in sf.inspect(ocean)["corner_lon"].evidence
    assert sf.inspect(ocean.isel(time=0), columns={"e1e2t": "continuous"})["e1e2t"].modelled


@pytest.mark.parametrize(("period", "times"), [(12, 240), (24, 480)])
def test_thinning_keeps_every_season_and_says_so(rng, monkeypatch, period, times):
    phase = np.arange(times) % period
    values = 10 * phase[:, None, None] + rng.normal(size=(times, 1, 600))
    field = xr.DataArray(values, {"time": np.arange(times)}, ("time", "y", "x"), "v")
    monkeypatch.setattr(thinning, "MAX_VALUES", 120 * 100)
    with pytest.warns(sf.SurflowWarning, match=f"to a random .* of the {times:,} along 'time'"):
        kept = thinning.thin(field.to_dataset(), lambda: rng)
    shares = np.bincount(kept["time"] % period, minlength=period) / kept.sizes["time"]
    assert np.count_nonzero(shares) >= period - 2 and shares.max() < 3 / period
    assert kept.indexes["time"].is_monotonic_increasing and kept["v"].size <= thinning.MAX_VALUES
    with warnings.catch_warnings(action="ignore", category=sf.SurflowWarning):
        assert (
            sf.inspect(field) == sf.inspect(field) and "thinned" in sf.inspect(field)["v"].evidence
        )


def test_rain_with_a_few_cells_just_under_zero_is_fitted(rng, one_step):
    rain = np.where(rng.random((30, 40)) < 0.5, 0, rng.lognormal(-7, 1, (30, 40)))
    rain[0, :5] = -1e-9
    field = xr.DataArray(rain, name="tp")
    model = sf.fit(field)
    assert 0 in model.schema["tp"].atoms and np.isfinite(model.log_prob(field)).all()


def test_a_model_keeps_the_codes_that_the_user_gave(rng, tmp_path, one_step):
    gust = rng.gamma(3, size=(20, 30)).astype("f4")
    gust[:5] = 999.9
    pressure = rng.normal(1000, 0.5, (20, 30)).round(1)
    data = xr.Dataset(
        {"gust": (("y", "x"), gust.astype(float)), "pressure": (("y", "x"), pressure)}
    )
    everywhere = sf.inspect(data, missing_values=999.9)
    assert everywhere["pressure"].missing == (pressure == 999.9).mean() > 0
    sf.fit(data, missing_values={"gust": 999.9}).save(tmp_path / "m")
    model = sf.load(tmp_path / "m")
    assert (model.schema["gust"].missing, model.schema["pressure"].missing) == (0.25, 0)
    masked = data.assign(gust=data["gust"].where(gust < 999))
    xr.testing.assert_equal(model.log_prob(data), model.log_prob(masked))
    assert "150 of the 600 values of 'gust'" in " ".join(model.ledger(data).notes)
    with pytest.raises(sf.SurflowError, match="no variable 'wind'"):
        sf.inspect(data, missing_values={"wind": 0})


@pytest.mark.parametrize("labelled", [True, False])
def test_weights_stay_with_their_cells_through_thinning(rng, monkeypatch, one_step, labelled):
    north = np.arange(400) >= 200
    field = xr.DataArray(
        50 * north[:, None] + rng.normal(size=(400, 10)), dims=("lat", "lon"), name="v"
    )
    weights = xr.DataArray(np.where(north, 1, 1e-6), dims="lat")
    if labelled:
        field["lat"] = weights["lat"] = np.linspace(-80, 80, 400)
        weights = weights[::-1]
    monkeypatch.setattr(thinning, "MAX_VALUES", 1500)
    with pytest.warns(sf.SurflowWarning, match="thinned"):
        model = sf.fit(field, weights=weights)
    assert (model.sample(500, seed=0) > 25).mean() > 0.9
