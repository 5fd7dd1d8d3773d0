"""Fields are matched to training by their coordinates, and results come back as the data came."""

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import surflow as sf
from surflow.fields.inverse import factorised as detail
from surflow.operators import Coarsen, Column, Linear
from surflow.training import loop

pytestmark = [
    pytest.mark.filterwarnings("ignore:The factor does not divide"),
    pytest.mark.filterwarnings("ignore:The model gives no value"),
    pytest.mark.filterwarnings("ignore:.*one proposal had most"),
]
LAYERS = xr.DataArray([0.6, 0.3, 0.1], {"level": [1000, 500, 100]})


@pytest.fixture(autouse=True, scope="module")
def short_training():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(detail, "STEPS", 2)
        patch.setattr(loop, "STAGES", [(1, 1e-9)])
        yield


def globe(seed=0, times=24):
    """Every level, latitude and longitude has a mean of its own, so that a mismatch shows."""
    coords = {
        "level": [1000, 500, 100],
        "lat": np.arange(-40.1, 41, 20),
        "lon": np.arange(0, 360, 45.0),
    }
    mean = (
        np.random.default_rng(9).normal(0, 3, (3, 5, 8)) + np.array([280, 250, 210])[:, None, None]
    )
    values = mean + np.random.default_rng(seed).normal(size=(times, 3, 5, 8))
    return xr.DataArray(values, coords, ("time", "level", "lat", "lon"), "t")


def from_the_dateline(field):
    return field.assign_coords(lon=(field["lon"] + 180) % 360 - 180).sortby("lon")


def canonical(field):
    if "lon" in field.coords:
        field = field.assign_coords(lon=field["lon"] % 360)
    return field.sortby(list(field.indexes)).transpose(*sorted(field.dims))


def assert_same(found, wanted):
    xr.testing.assert_allclose(canonical(found), canonical(wanted), rtol=1e-5, atol=1e-4)


KINDS = {
    "points": {"given": ["lat", "lon"], "method": "rbig"},
    "profiles": {"event_dims": "level", "given": "lon", "method": "rbig"},
    "patches": {"event_dims": ["lat", "lon"], "patch": 2, "method": "rbig"},
    "images": {"event_dims": ["lat", "lon"], "patch": 4, "method": "realnvp"},
    "blocks": {"operator": Coarsen(2, np.cos(np.deg2rad(globe()["lat"])))},
    "columns": {"operator": Column(LAYERS) >> Coarsen(2)},
}


@pytest.fixture(scope="module")
def models():
    return {kind: sf.fit(globe(), **options) for kind, options in KINDS.items()}


@st.composite
def rearranged(draw, field):
    if draw(st.booleans()):
        field = from_the_dateline(field)
    if draw(st.booleans()):
        field = field.assign_coords(lat=field["lat"].astype(np.float32))
    for dim in ("level", "lat", "lon"):
        positions = list(range(field.sizes[dim]))
        field = field.isel(
            {dim: draw(st.sampled_from([positions[::-1], positions]) | st.permutations(positions))}
        )
    return field.transpose(*draw(st.permutations(field.dims)))


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=6, derandomize=True, deadline=None, database=None)
@given(other=rearranged(globe(1, times=2)))
def test_reordering_coordinates_or_dimensions_changes_no_score(models, kind, other):
    assert_same(models[kind].log_prob(other), models[kind].log_prob(globe(1, times=2)))


def turned(field):
    return from_the_dateline(field).isel(lat=slice(None, None, -1)).transpose("lon", ..., "lat")


@pytest.mark.parametrize("kind", ["profiles", "patches"])
def test_results_come_back_on_the_datas_own_coordinates(models, kind):
    model = models[kind]
    field = globe(1, times=2)
    other = turned(field).isel(level=[2, 0, 1])
    z = model.gaussianize(other)
    back = model.degaussianize(z, given=field["lon"] if kind == "profiles" else None)
    for result in (z, back, model.impute(other), model.sample(1, given=other)[0]):
        assert result.dims == other.dims and result.coords.equals(other.coords)
    assert_same(z, model.gaussianize(field))
    assert abs(back - other).max() < 1e-3


def test_observations_and_members_follow_the_order_of_their_input(models):
    model = models["columns"]
    field = globe(1, times=2)[:, :, :4]
    other = turned(field)
    observed = model.observe(other)
    xr.testing.assert_allclose(observed, other.dot(LAYERS).coarsen(lat=2, lon=2).mean())
    members = model.reconstruct(observed, n=1, seed=0)
    for dim in ("lat", "lon"):
        np.testing.assert_allclose(members[dim], other[dim])
    assert_same(members, model.reconstruct(model.observe(field), n=1, seed=0))
    alone = sf.fit(observed, operator=KINDS["columns"]["operator"], observed=True, prior=model)
    assert_same(alone.log_prob(observed, seed=0), alone.log_prob(model.observe(field), seed=0))


def test_a_block_across_the_users_seam_gives_its_cells_back_to_both_ends():
    field = globe()[:, 0, :4]
    field = field.assign_coords(
        lon=(field["lon"] + 45.1).astype(np.float32)
    )  # a block holds 135 and 180
    model = sf.fit(field, operator=Coarsen(2))
    members = model.reconstruct(model.observe(from_the_dateline(field)), n=1)
    np.testing.assert_array_equal(members["lon"], from_the_dateline(field)["lon"])


def test_another_region_is_turned_to_run_as_in_training(models):
    region = globe(1, times=2).assign_coords(lat=np.arange(5.0), lon=np.arange(172.0, 188, 2))
    assert_same(models["patches"].log_prob(turned(region)), models["patches"].log_prob(region))


def test_the_report_and_the_comparison_of_a_turned_field_are_the_same(models, monkeypatch):
    monkeypatch.setattr("surflow.report.page.render_report", lambda *parts: parts[-1].culprits)
    model = models["patches"]
    field = globe(1, times=3)
    field[1, 0, 0, 0] += 500
    worst = model.report(turned(field))[0]
    assert (
        worst == model.report(field)[0] and worst.where == "time 1, level 1000, lat -30.1, lon 22.5"
    )
    other = sf.fit(turned(globe())[:, :, :, 1:], **KINDS["patches"])
    field = field[:, :, :4]
    wanted = (model.log_prob(field) - other.log_prob(field)).std(ddof=1) / np.sqrt(72)
    assert sf.compare(model, other, turned(field)).standard_error == pytest.approx(wanted)


def maps(y, x, dims=("y", "x")):
    values = np.random.default_rng(0).normal(size=(24, len(y), len(x)))
    return xr.DataArray(values, dict(zip(dims, (y, x), strict=True)), ("time", *dims), "t")


def test_a_grid_is_the_same_within_a_fraction_of_its_spacing():
    field = maps(5_200_000.3 + 10 * np.arange(4), 500_000.3 + 10 * np.arange(4))
    model = sf.fit(field, operator=Coarsen(2))
    moved = field.assign_coords(y=field["y"] + 40)
    np.testing.assert_allclose(
        model.reconstruct(model.observe(moved), n=1)["y"], moved["y"], rtol=0, atol=1e-6
    )
    assert any("not the training grid" in note for note in model.ledger(moved).notes)
    single = field.assign_coords(y=field["y"].astype(np.float32))
    assert model.ledger(single) == model.ledger(field)


def test_longitudes_are_averaged_and_refined_across_their_seam():
    field = maps(np.arange(4.0), np.arange(350, 366) % 360, ("lat", "lon"))
    model = sf.fit(field, operator=Coarsen(4))
    np.testing.assert_allclose(model.observe(field)["lon"], [351.5, 355.5, 359.5, 3.5])
    elsewhere = model.observe(field.assign_coords(lat=field["lat"] + 30))
    np.testing.assert_allclose(model.reconstruct(elsewhere, n=1)["lon"], field["lon"])


def test_a_curvilinear_grid_is_known_when_reversed_and_stays_out_of_the_header(tmp_path):
    y, x = np.mgrid[:41, :40].astype(np.float32)
    field = maps(y[:, 0], x[0]).drop_vars(["y", "x"])
    field = field.assign_coords(
        lat=(("y", "x"), 50 + y / 7 + x / 30), lon=(("y", "x"), 357 + x / 7 - y / 30)
    )
    areas = np.cos(np.deg2rad(field["lat"]))
    sf.fit(field, operator=Coarsen(2, areas[::-1].T)).save(tmp_path / "m")
    assert int.from_bytes((tmp_path / "m").read_bytes()[:8], "little") < 30_000
    model = sf.load(tmp_path / "m")
    other = field[:2, ::-1, ::-1].assign_coords(lon=lambda f: (f["lon"] + 180) % 360 - 180)
    np.testing.assert_allclose(
        model.log_prob(other.transpose("time", "x", "y")), model.log_prob(field[:2])
    )
    wanted = (field[0, :2, :2] * areas[:2, :2]).sum() / areas[:2, :2].astype(float).sum()
    assert model.observe(other)[0, -1, -1] == pytest.approx(wanted)


@pytest.mark.parametrize(
    "weights",
    [LAYERS[::-1], LAYERS[[1, 2, 0]].rename(level="plev"), LAYERS.to_series().sort_index()],
)
def test_a_columns_weights_are_matched_by_level(weights):
    field = globe()[:, :, 0]
    xr.testing.assert_allclose(
        sf.fit(field, operator=Column(weights)).observe(field), field.dot(LAYERS)
    )


def test_a_matrix_and_areas_are_matched_by_label():
    field = globe()[:, :, :4]
    kernel = pd.DataFrame([[1, 2, 0], [0, 1, 5]], columns=[100, 1000, 500])
    observed = sf.fit(field, operator=Linear(kernel)).observe(field)
    np.testing.assert_allclose(observed[..., 0], field.sel(level=100) + 2 * field.sel(level=1000))
    areas = globe(5)[0, 0] - 270
    observed = sf.fit(field[:, 0], operator=Coarsen(2, turned(areas))).observe(field[:, 0])
    totals = (field[:, 0] * areas).coarsen(lat=2, lon=2).sum()
    np.testing.assert_allclose(observed, totals / areas[:4].coarsen(lat=2, lon=2).sum())
    alone = sf.fit(observed, operator=Coarsen(2, turned(areas)), observed=True)
    np.testing.assert_allclose(alone.observe(field[:, 0]), observed)


@pytest.mark.parametrize(
    "operator",
    [
        Column(LAYERS.assign_coords(level=[1000, 850, 100])),
        Coarsen(2, xr.DataArray(np.ones(5), {"lat": np.arange(5.0)})),
    ],
)
def test_weights_for_other_places_are_refused(operator):
    with pytest.raises(sf.SurflowError, match=r"Cannot match the operator's weights.*other values"):
        sf.fit(globe(), operator=operator)


def test_rain_just_below_zero_is_counted_and_the_remedy_works():
    rain = maps(np.arange(6), np.arange(6)).clip(0)
    rain[0, 0, :3] = -1e-9
    with pytest.raises(sf.SurflowError, match=r"3 cells, down to -1e-09.*\.clip\(min=0\)"):
        sf.fit(rain, operator=Coarsen(2))
    model = sf.fit(rain.clip(min=0), operator=Coarsen(2))
    assert model.reconstruct(model.observe(rain.clip(min=0)), n=2).min() == 0
    assert "Past the bound of 0: 3 values" in model.ledger(rain).notes[0]


@pytest.mark.parametrize("observed", [False, True])
def test_declared_codes_are_missing_under_an_operator(observed):
    field = maps(np.arange(6), np.arange(6))
    field[::2, 0, 0] = -999
    masked = field.where(field > -999)
    model = sf.fit(field, operator=Coarsen(2), observed=observed, missing_values={"t": -999})
    wanted = sf.fit(masked, operator=Coarsen(2), observed=observed).log_prob(masked, seed=0)
    xr.testing.assert_allclose(model.log_prob(field, seed=0), wanted)


def test_what_is_not_scored_is_counted(models):
    field = globe(1, times=2)[:, :, :4]
    field[0, 0] = np.nan
    field[1, 1, 0, 0] = np.nan
    notes = " ".join(models["blocks"].ledger(field).notes)
    assert "3 values unscored" in notes and "1 of 6 rows" in notes


def test_compare_gives_the_ledgers_status_for_a_field_with_missing_values(models):
    model = models["profiles"]
    field = globe(1, times=2)
    assert sf.compare(model, model, field).statuses == ("exact", "exact")
    field[0, 0, 0, 0] = np.nan
    assert (
        sf.compare(model, model, field).statuses
        == (model.ledger(field).status,) * 2
        == ("bound", "bound")
    )


def test_missing_values_can_be_left_out_of_the_gaussian_scores():
    field = maps(np.arange(6), np.arange(2))
    field[::2, :, 0] = np.nan
    model = sf.fit(field, event_dims="x")
    z = model.gaussianize(field, missing=False)
    assert (z.isnull() == field.isnull()).all()
    xr.testing.assert_allclose(model.degaussianize(z, missing=False), field, atol=1e-3)
    assert (
        model.degaussianize(xr.zeros_like(z) + np.linspace(-3, 3, 6)[:, None], missing=False)
        .notnull()
        .all()
    )


@pytest.mark.parametrize("method", ["sample", "impute", "reconstruct"])
def test_identical_chunks_get_noise_of_their_own_from_the_seed_at_the_call(models, method):
    field = globe(1, times=1)[[0, 0, 0], :, :2, :2]
    field[:, 0, 0, 0] = np.nan
    observed = models["blocks"].observe(globe(1, times=1)[[0, 0, 0], 0])
    draw = {
        "sample": lambda seed: models["patches"].sample(1, given=field.chunk(time=1), seed=seed),
        "impute": lambda seed: models["patches"].impute(field.chunk(time=1), k=2, seed=seed),
        "reconstruct": lambda seed: models["blocks"].reconstruct(
            observed.chunk(time=1), n=1, seed=seed
        ),
    }[method]
    lazy = draw(0)
    assert lazy.chunks is not None
    drawn = lazy.compute()
    assert len({drawn.isel(time=t).to_numpy().tobytes() for t in range(3)}) == 3
    assert drawn.equals(draw(0).compute())
    torch.manual_seed(5)
    first = draw(None)
    second = draw(None)
    torch.manual_seed(5)
    assert draw(None).compute().equals(first.compute()) and not first.equals(second)
