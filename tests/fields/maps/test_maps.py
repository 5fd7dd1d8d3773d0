"""Whole maps: the likelihood, the filling and the samples against Gaussian closed forms."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xarray as xr
from scipy import stats
from scipy.ndimage import minimum_filter
from seas import correlated, gaussian, is_sea, small_budget

import surflow as sf
from surflow.fields.maps import tiles

GRID = ("lat", "lon")
SIZES = {"height": 14, "width": 16}
MEMORY = 0.7


def sea(n, seed):
    """A fixed rough pattern, and on it anomalies that persist."""
    field = gaussian(n, seed, memory=MEMORY, **SIZES)
    pattern = np.random.default_rng(99).normal(size=field.shape[1:])
    return (280 + pattern + field).where(is_sea(field)).assign_attrs(units="K").rename("t")


def with_holes(field, seed, share=0.25):
    return field.where(gaussian(len(field), seed, **SIZES).values < stats.norm.isf(share))


@pytest.fixture(scope="module")
def plain():
    with pytest.MonkeyPatch.context() as patch:
        small_budget(patch, steps=100, examples=20_000)
        return sf.fit(gaussian(200, 0), grid=GRID)


@pytest.fixture(scope="module")
def ocean():
    with pytest.MonkeyPatch.context() as patch:
        small_budget(patch, steps=300, examples=30_000)
        return sf.fit(with_holes(sea(200, 0), 1), grid=GRID, time="time")


def test_the_terms_add_up_to_nearly_the_true_likelihood_on_maps_of_any_size(plain):
    for height, width in [(12, 12), (20, 7)]:
        test = gaussian(100, 1, height, width)
        covariance = np.kron(correlated(height), correlated(width))
        truth = stats.multivariate_normal(cov=covariance).logpdf(test.values.reshape(100, -1))
        scores = plain.log_prob(test)
        assert scores.dims == test.dims and scores["lon"].equals(test["lon"])
        assert -0.03 < (scores.sum(GRID) - truth).mean() / (height * width) < 0.003
        ledger = plain.ledger(test)
        assert (ledger.status, ledger.rows) == ("exact", test.size)
        assert ledger.mean_log_likelihood == pytest.approx(float(scores.mean()))
    z = plain.gaussianize(test)
    assert z.std() == pytest.approx(1, abs=0.03) and abs((z * z.shift(lon=1)).mean()) < 0.05


def test_a_small_map_with_steps_atoms_and_a_gap_has_mass_one(monkeypatch):
    small_budget(monkeypatch, steps=10)
    levels = (3 + 3 * gaussian(60, 0, 6, 6)).round().clip(0, 5)
    column = sf.Column("rounded", 1, bounds=(0, 5), atoms=[0, 5])
    model = sf.fit(levels, grid=GRID, columns={"t": column})
    values = np.array(
        [[*cells, np.nan, last] for *cells, last in itertools.product(range(6), repeat=3)]
    )
    maps = xr.DataArray(values.reshape(-1, 2, 2), dims=("map", *GRID), name="t")
    assert np.exp(model.log_prob(maps).sum(GRID)).sum() == pytest.approx(1, abs=2e-3)
    assert np.isneginf(model.log_prob(maps[:1] + 6)[0, 0, 0])
    assert set(np.unique(model.sample(20, seed=0))) == set(range(6))
    with pytest.raises(sf.SurflowError, match="beyond its declared bounds"):
        model.impute(maps[:1] + 6)


def test_a_term_depends_only_on_earlier_cells_and_the_map_before(ocean):
    test = sea(4, 2)
    changed = test.copy()
    changed[2, 2, 8] += 1
    moved = (abs(ocean.log_prob(changed) - ocean.log_prob(test)) > 0).values
    assert not moved[:2].any() and not moved[2].ravel()[: 2 * 16 + 8].any()
    assert moved[2, 2, 9] and moved[2, 3, 8] and moved[3, 2, 8]


def test_the_map_before_and_the_climatology_give_their_true_gains(ocean):
    test = sea(60, 2)
    inside = is_sea(test).values.ravel()
    covariance = np.kron(correlated(14), correlated(16))[inside][:, inside]
    alone = -stats.multivariate_normal(cov=covariance).entropy() / inside.sum()
    assert ocean.log_prob(test[::2]).mean() == pytest.approx(alone, abs=0.07)
    assert ocean.log_prob(test)[1:].mean() == pytest.approx(
        alone - np.log(1 - MEMORY**2) / 2, abs=0.1
    )
    elsewhere = test.assign_coords(lat=test["lat"] + 50)
    assert "not the training grid" in " ".join(ocean.ledger(elsewhere).notes)
    assert ocean.log_prob(elsewhere).mean() < ocean.log_prob(test).mean() - 0.3
    part = {"lat": slice(0, 5)}  # a part of the grid keeps its climatology
    xr.testing.assert_allclose(
        ocean.log_prob(test[:1].isel(part)), ocean.log_prob(test[:1]).isel(part)
    )


def test_a_hole_is_filled_as_the_conditional_gaussian_would_fill_it(plain):
    truth = gaussian(1, 3)[0]
    hole = np.zeros((12, 12), bool)
    hole[3:9, 4:9] = True
    members = np.stack(plain.impute(truth.where(~hole), n=600, seed=0))
    np.testing.assert_array_equal(members[:, ~hole], np.tile(truth.values[~hole], (600, 1)))
    precision = np.linalg.inv(np.kron(correlated(12), correlated(12)))
    inside = hole.ravel()
    covariance = np.linalg.inv(precision[inside][:, inside])
    mean = -covariance @ precision[inside][:, ~inside] @ truth.values[~hole]
    assert np.mean((members[:, hole].mean(0) - mean) ** 2) < 0.1 * covariance.diagonal().mean()
    assert np.abs(np.cov(members[:, hole].T) - covariance).mean() < 0.02


def test_whole_maps_have_the_fields_covariance(plain, ocean):
    samples = plain.sample(1000, seed=0)
    assert (samples.dims, samples.units) == (("sample", *GRID), "K")
    covariance = np.cov(samples.values.reshape(1000, -1).T)
    assert np.abs(covariance - np.kron(correlated(12), correlated(12))).mean() < 0.05

    times = sea(12, 4)
    paths = ocean.sample(10, given=times, seed=0)
    assert paths.dims == ("sample", *times.dims) and (paths.notnull() == is_sea(times)).all()
    anomalies = paths - (sea(1, 0) - gaussian(1, 0, **SIZES)).values[0]
    assert abs(anomalies.mean()) < 0.25 and anomalies.std() == pytest.approx(1, abs=0.15)
    assert (anomalies * anomalies.shift(time=1)).mean() > MEMORY / 2


def test_every_hole_is_filled_and_no_land_with_calibrated_members(ocean):
    truth = sea(30, 5)
    holed = with_holes(truth, 6)
    holed[7] = np.nan
    members = xr.concat(ocean.impute(holed, n=19, seed=0), "member")
    assert (members.notnull() == is_sea(truth)).all()
    assert ((members == holed) | holed.isnull()).all()
    gaps = holed.isnull() & truth.notnull()
    covered = (members.min("member") < truth) & (truth < members.max("member"))
    assert covered.where(gaps).mean() == pytest.approx(0.9, abs=0.04)
    # The map that is wholly missing learns from those on both sides.
    assert ((members.mean("member") - truth)[7] ** 2).mean() < 0.75
    assert ocean.log_prob(holed)[7].isnull().all()


def test_p_values_are_calibrated_at_coasts_too_and_injected_faults_come_first(ocean):
    test = sea(100, 7)
    holed = with_holes(test, 3)
    found = ocean.anomalies(holed)
    inside = is_sea(test).values
    coast = inside & ~minimum_filter(inside, 3)
    assert (found["p_value"].notnull() == holed.notnull()).all()
    for cells in (coast, inside & ~coast):
        p = found["p_value"].values[:, cells]
        assert np.mean(p[np.isfinite(p)] < 0.05) == pytest.approx(0.05, abs=0.025)

    faults = np.zeros(test[:9].shape)
    faults[1, 3, 12] = 3
    faults[4, 9:13, 2:6] = 3
    faults[7, 1] = 1.5
    found = ocean.anomalies(test[:9] + faults)
    for time in (1, 4, 7):
        worst = found.isel(time=time).isel(found["score"][time].argmax(GRID))
        assert faults[time].ravel()[np.nanargmax(found["score"][time])] and worst["p_value"] < 1e-3
    assert found["fault"].flag_meanings.split()[int(worst["fault"])] == "row"
    assert (
        found["low"][1, 3, 12] < test[1, 3, 12] < found["high"][1, 3, 12] < found["value"][1, 3, 12]
    )


def test_any_order_of_cells_and_times_gives_the_same_results_on_the_datas_coordinates(ocean, rng):
    test = with_holes(sea(6, 8), 9)
    turned = test.isel(lat=slice(None, None, -1), time=rng.permutation(6)).transpose(
        "lon", "time", "lat"
    )
    for method in (
        ocean.log_prob,
        lambda x: ocean.impute(x, seed=0),
        lambda x: ocean.anomalies(x).score,
    ):
        result = method(turned)
        assert result.dims == turned.dims and result["time"].equals(turned["time"])
        xr.testing.assert_allclose(result.reindex_like(test).transpose(*test.dims), method(test))


@pytest.mark.filterwarnings("ignore:Too many")
def test_chunks_overlap_so_that_scores_are_the_same_and_filling_has_no_seams(
    ocean, plain, monkeypatch
):
    large = gaussian(2, 10, 70, 130).assign_coords(lat=np.arange(70.0) - 60)
    holed = large.where(gaussian(2, 11, 70, 130).values < 0.7)
    lazy = holed.chunk(time=1, lon=65)
    scores = ocean.log_prob(lazy)
    assert scores.chunks[2] == (65, 65)
    xr.testing.assert_allclose(scores.compute(), ocean.log_prob(holed), atol=1e-4)
    found = ocean.anomalies(lazy[:, :6])
    assert found["score"].chunks is not None
    xr.testing.assert_allclose(
        found["score"].compute(), ocean.anomalies(holed[:, :6])["score"], atol=1e-3
    )

    band = large.where(abs(large["lon"] - 129) > 12).chunk(time=1, lon=65)
    (filled,) = plain.impute(band, n=1, seed=0)
    assert filled.chunks is not None
    steps = (filled.compute().diff("lon") ** 2).mean(["time", "lat"])
    assert steps[64] < 0.7 and steps[58:72].mean() == pytest.approx(0.4, rel=0.25)
    assert plain.sample(1, given=band).chunks is not None

    monkeypatch.setattr(tiles, "TILE_CELLS", 2**13)  # in memory too
    xr.testing.assert_allclose(ocean.log_prob(holed), scores.compute(), atol=1e-4)


def test_longitude_wraps_where_the_grid_goes_round_the_globe(monkeypatch):
    small_budget(monkeypatch)
    waves = np.fft.irfft(np.fft.rfft(gaussian(12, 0, 6, 180, rho=0)) / (1 + np.arange(91) ** 1.5))
    globe = gaussian(12, 0, 6, 180).copy(data=waves)
    model = sf.fit(globe, grid=("lon", "lat"))
    changed = globe[:1].copy()
    changed[0, 2, -1] += 0.1
    assert model.log_prob(changed)[0, 3, 0] != model.log_prob(globe[:1])[0, 3, 0]
    assert model.log_prob(changed[..., 1:])[0, 3, 0] == model.log_prob(globe[:1, :, 1:])[0, 3, 0]
    xr.testing.assert_allclose(
        model.log_prob(globe.chunk(lon=64)), model.log_prob(globe), atol=1e-4
    )
    centred = globe.assign_coords(lon=(globe["lon"] + 180) % 360 - 180).sortby("lon")
    np.testing.assert_allclose(model.log_prob(centred).roll(lon=90), model.log_prob(globe))
    samples = model.sample(20, seed=0).transpose(..., "lon").values
    steps = np.square(samples - np.roll(samples, 1, -1)).mean((0, 1))
    assert steps[0] < 2 * steps.mean()


def test_a_file_threads_and_a_seed_give_the_same_draws(ocean, tmp_path):
    holed = with_holes(sea(3, 12), 13)
    ocean.save(tmp_path / "m.surflow")
    loaded = sf.load(tmp_path / "m.surflow")
    xr.testing.assert_identical(loaded.anomalies(holed), ocean.anomalies(holed))
    with ThreadPoolExecutor(3) as pool:
        copies = list(pool.map(lambda seed: loaded.impute(holed, seed=seed), [0, 0, 1]))
    xr.testing.assert_identical(copies[0], ocean.impute(holed, seed=0))
    assert copies[0].equals(copies[1]) and not copies[0].equals(copies[2])


def test_the_report_verifies_even_a_single_map(ocean, few_pictures):
    page = ocean.report(sea(1, 14)[0])
    for words in (
        "mean error, K",
        "interpolation",
        "climatology",
        "Rank histogram",
        "Power spectrum",
    ):
        assert words in page


def test_data_that_does_not_fit_the_model_is_refused_by_name(ocean):
    test = sea(3, 15)
    for data, cause in [
        (test.isel(lon=slice(None, None, 2)), "'lon' has a spacing of 4"),
        (test.isel(time=[0, 1, 1]), "Two maps have the 'time'"),
        (test.assign_attrs(units="degC"), "is in 'degC'"),
        (test.isel(lon=0), "no dimension 'lon'"),
        (test.where(test["lon"] != 4, np.inf), "infinite"),
        (test * np.nan, "No cell"),
    ]:
        with pytest.raises(sf.SurflowError, match=cause):
            ocean.ledger(data)
    assert "outside the domain" in ocean.ledger(test.fillna(280)).notes[-1]
    with pytest.raises(sf.SurflowError, match="too few maps to tell land from holes"):
        ocean.impute(test[:1].assign_coords(lat=test["lat"] + 50))
