"""Forward operators: likelihoods against Gaussian closed forms, ensembles against observations."""

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import surflow as sf
from surflow.fields.inverse import factorised
from surflow.operators import Coarsen, Column, Linear, Quantize


@pytest.fixture(autouse=True, scope="module")
def short_training():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(factorised, "STEPS", 60)
        yield


def correlated(n, rho=0.8):
    return rho ** np.abs(np.subtract.outer(range(n), range(n)))


def gaussian_maps(n, seed, side=12):
    root = np.linalg.cholesky(correlated(side))
    values = 280 + root @ np.random.default_rng(seed).normal(size=(n, side, side)) @ root.T
    coords = {"lat": np.linspace(10, 65, side), "lon": np.arange(side) * 2.0}
    return xr.DataArray(values, coords, ("time", "lat", "lon"), "t", {"units": "K"})


def rain_maps(n, seed):
    return (gaussian_maps(n, seed) - 280).clip(0).rename("rain").assign_attrs(units="mm") ** 2


def profiles(n, seed):
    values = np.random.default_rng(seed).multivariate_normal(np.arange(5), correlated(5), n)
    return xr.DataArray(values, {"level": np.arange(5)}, ("time", "level"), "t", {"units": "K"})


def block_means(field, side, weights=1):
    weights = weights * xr.ones_like(field)
    return (field * weights).coarsen(lat=side, lon=side).reduce(np.sum) / weights.coarsen(
        lat=side, lon=side
    ).sum()


def assert_reproduces(found, observed, tolerance=1e-9):
    assert (
        abs(found - observed.values).max() < tolerance
        and (found.isnull() == observed.isnull().values).all()
    )


@pytest.fixture(scope="module")
def downscaling():
    return sf.fit(gaussian_maps(400, 0), operator=Coarsen(2))


def test_the_ledger_divides_a_gaussian_field_as_its_covariance_does(downscaling):
    test, covariance = gaussian_maps(200, 1), np.kron(correlated(12), correlated(12))
    means = np.kron(*[np.kron(np.eye(6), [0.5, 0.5])] * 2)
    x = test.values.reshape(200, -1) - 280
    whole = stats.multivariate_normal(cov=covariance).logpdf(x).mean()
    seen = stats.multivariate_normal(cov=means @ covariance @ means.T).logpdf(x @ means.T).mean()
    ledger = downscaling.ledger(test)
    assert (ledger.status, [term.name for term in ledger.terms]) == (
        "exact",
        ["observation", "detail"],
    )
    assert -0.06 < (ledger.terms[0].value - seen) / 36 < 0.005
    assert -0.06 < (ledger.mean_log_likelihood - whole) / 144 < 0.002
    assert downscaling.log_prob(test).mean() == pytest.approx(ledger.mean_log_likelihood)


def test_members_reproduce_the_observation_are_calibrated_and_have_no_seams(downscaling, tmp_path):
    test = gaussian_maps(30, 2)
    observed = downscaling.observe(test)
    xr.testing.assert_allclose(observed, block_means(test, 2))
    downscaling.save(tmp_path / "m.surflow")
    members = sf.load(tmp_path / "m.surflow").reconstruct(observed, n=39, seed=0)
    xr.testing.assert_identical(members, downscaling.reconstruct(observed, n=39, seed=0))
    assert (members.dims, members.units) == (("sample", *test.dims), "K") and members["lat"].equals(
        test["lat"]
    )
    assert_reproduces(block_means(members, 2), observed)
    below = (members < test).sum("sample")
    assert ((below >= 2) & (below <= 37)).mean() == pytest.approx(0.9, abs=0.03)
    for dim in ("lat", "lon"):  # steps across the blocks' borders are no larger than those within
        steps = members.diff(dim) ** 2
        assert steps.isel({dim: slice(1, None, 2)}).mean() == pytest.approx(0.4, rel=0.1)


def test_another_region_gaps_dask_and_a_grid_that_does_not_divide(downscaling):
    other = gaussian_maps(4, 3, side=17)
    other[:, 3, 3] = np.nan
    with pytest.warns(sf.SurflowWarning, match="last 1 of 'lat' and 1 of 'lon'"):
        observed = downscaling.observe(other.chunk(time=2))
    members = downscaling.reconstruct(observed, n=2)
    assert members.chunks is not None and members.isnull().sum() == 2 * 4 * 4
    np.testing.assert_allclose(members["lat"], other["lat"][:16])
    assert_reproduces(block_means(members.compute(), 2), observed.compute())
    assert "have a gap" in downscaling.ledger(other[:, :16, :16]).notes[0]
    with pytest.raises(sf.SurflowError, match="is in 'degC'"):
        downscaling.reconstruct(observed.assign_attrs(units="degC"))


def test_rain_stays_positive_dry_blocks_stay_dry_and_weighted_means_are_kept(monkeypatch):
    monkeypatch.setattr(factorised, "STEPS", 200)
    train, test = rain_maps(100, 0), rain_maps(20, 1)
    areas = np.cos(np.deg2rad(train["lat"]))
    model = sf.fit(train, operator=Coarsen(3, areas), patch=6)
    observed = model.observe(test)
    members = model.reconstruct(observed, n=5, seed=0)
    assert_reproduces(observed, block_means(test, 3, areas))
    assert_reproduces(block_means(members, 3, areas), observed)
    assert members.min() == 0 and ((block_means(members, 3) == 0) == (observed == 0).values).all()
    assert (members == 0).mean() == pytest.approx(np.mean(test.values == 0), abs=0.06)
    assert (model.ledger(test).measure, model.log_prob(test).shape) == ("mixed", (20, 2, 2))
    negative = (test - 1).coarsen(lat=6, lon=6).min() < 0
    np.testing.assert_array_equal(np.isneginf(model.log_prob(test - 1)), negative)
    monkeypatch.setattr(factorised, "STEPS", 10)
    rounded = sf.fit(train.round(1), operator=Coarsen(2)).ledger(test.round(1), k=4)
    assert (rounded.status, rounded.measure, rounded.lattice) == ("bound", "mass", "step 0.1")


@pytest.mark.parametrize(
    "operator", [Column([0.1, 0.2, 0.4, 0.2, 0.1]), Linear([[1, -1, 0, 0, 2], [0, 1, 1, 1, 0]])]
)
def test_profiles_from_a_retrieval_follow_the_conditional_gaussian(operator):
    model, test, a = (
        sf.fit(profiles(4000, 0), operator=operator),
        profiles(1000, 1),
        np.atleast_2d(operator.matrix),
    )
    truth = stats.multivariate_normal(np.arange(5), correlated(5)).logpdf(test).mean()
    assert model.ledger(test).mean_log_likelihood == pytest.approx(truth, abs=0.04)
    observed = model.observe(test[:1])
    members = model.reconstruct(observed, n=4000, seed=0).values[:, 0]
    np.testing.assert_allclose(members @ a.T, (test.values[:1] @ a.T).repeat(4000, 0), atol=1e-9)
    gain = correlated(5) @ a.T @ np.linalg.inv(a @ correlated(5) @ a.T)
    np.testing.assert_allclose(
        members.mean(0), np.arange(5) + gain @ a @ (test.values[0] - np.arange(5)), atol=0.08
    )
    np.testing.assert_allclose(
        np.cov(members.T), correlated(5) - gain @ a @ correlated(5), atol=0.08
    )


@pytest.mark.parametrize("prior", ["same operator", "table", "none"])
def test_observations_alone_give_a_bound_that_nears_their_own_density(prior):
    operator, fine = Column(np.full(5, 0.2), noise=0.3), profiles(3000, 0)
    noisy = fine.mean("level", keep_attrs=True) + np.random.default_rng(1).normal(0, 0.3, 3000)
    options = {
        "same operator": {"operator": operator},
        "table": {"event_dims": "level", "method": "rbig"},
    }
    model = sf.fit(
        noisy,
        operator=operator,
        observed=True,
        prior=sf.fit(fine, **options[prior]) if prior in options else None,
    )
    ledger = model.ledger(noisy, k=16, seed=0)
    truth = stats.norm.logpdf(noisy, 2, (correlated(5).mean() + 0.09) ** 0.5).mean()
    assert ledger.status == "bound" and "not identified" in ledger.notes[0]
    assert -0.03 < ledger.mean_log_likelihood - truth < 0.005
    errors = model.reconstruct(noisy, n=2, seed=0).mean("level") - noisy
    assert errors.std() == pytest.approx(0.3, rel=0.12)


def test_coarse_rain_alone_is_refined_without_going_negative():
    observed = block_means(rain_maps(60, 0), 2).rename("rain")
    model = sf.fit(observed, operator=Coarsen(2), observed=True)
    members = model.reconstruct(observed, n=2, seed=0)
    assert (
        members.min() == 0
        and "not identified" in members.comment
        and model.ledger(observed).status == "bound"
    )
    assert_reproduces(block_means(members, 2), observed)


def test_a_chain_of_column_blocks_and_rounding():
    levels = xr.concat([gaussian_maps(60, seed) for seed in range(3)], "level")
    model = sf.fit(levels, operator=Column([0.5, 0.3, 0.2]) >> Coarsen(2) >> Quantize(0.5))
    column = xr.DataArray([0.5, 0.3, 0.2], dims="level")
    observed = model.observe(levels)
    assert_reproduces(observed, (block_means(levels.dot(column), 2) * 2).round() / 2)
    members = model.reconstruct(observed, n=2, seed=0)
    assert members.dims == ("sample", "time", "level", "lat", "lon")
    assert_reproduces(model.observe(members), observed)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Linear([[1, 2, 3], [2, 4, 6]]), "rank 1"),
        (lambda: Coarsen(2.5), "whole number"),
        (lambda: Quantize(1) >> Coarsen(2), "rounding last"),
        (lambda: sf.fit(profiles(50, 0), operator=Column([0.5, 0.5])), "takes 2 values"),
        (
            lambda: sf.fit(gaussian_maps(30, 0), operator=Coarsen(2), event_dims=["lat", "x"]),
            "no dimension 'x'",
        ),
        (lambda: sf.fit(gaussian_maps(30, 0), operator=Coarsen(4), patch=6), "whole blocks"),
        (
            lambda: sf.fit(gaussian_maps(30, 0), operator=Coarsen(2, np.ones(5))),
            r"weights have shape \(5,\)",
        ),
        (lambda: sf.fit(profiles(900, 0).clip(max=3), operator=Column([0.2] * 5)), "exactly 3"),
        (lambda: sf.fit(gaussian_maps(30, 0), observed=True), "needs the operator"),
    ],
)
def test_refusals_name_the_cause(call, cause):
    with pytest.raises(sf.SurflowError, match=cause):
        call()


def test_a_time_limit_that_leaves_many_parts_untrained_warns_once(rng):
    field = xr.DataArray(rng.normal(size=(12, 8, 8)), dims=("time", "y", "x"), name="t")
    with pytest.warns(sf.SurflowWarning, match="before training began for .* parts") as caught:
        sf.fit(field, operator=sf.operators.Coarsen(4), time_limit=1e-3)
    assert len(caught) == 1
