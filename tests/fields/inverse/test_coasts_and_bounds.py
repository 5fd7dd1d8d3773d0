"""Downscaling keeps bounds, atoms and coasts, and stays calm in flat fields."""

from pathlib import Path

import numpy as np
import pytest
import torch
import xarray as xr
from seas import gaussian, ice, is_sea, small_budget

import surflow as sf
from surflow.conditionals.autoregressive.factors import Size
from surflow.conditionals.spatial.bounded import BoundedFactor
from surflow.fields.inverse.bounds import Bounds
from surflow.fields.inverse.constants import InverseConstants
from surflow.fields.inverse.factorised import FactorisedDensity, StaticFields
from surflow.fields.inverse.rasters import Rasters
from surflow.operators import Chain, Coarsen, Quantize
from surflow.schema.columns import ColumnInfo

pytestmark = pytest.mark.filterwarnings("error::surflow.SurflowWarning")


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    small_budget(monkeypatch, steps=10, examples=1000)


def means(field, side):
    return field.coarsen(lat=side, lon=side).mean()


def roughness(field):
    return float(np.sqrt((field.diff("lon") ** 2).mean()))


@pytest.mark.parametrize("kriged", [True, False])
@pytest.mark.parametrize("limits", [(None, None), (0.0, None), (0.0, 1.5)])
def test_a_pair_of_cells_with_unequal_weights_has_mass_one(limits, kriged):
    if limits[1] and not kriged:
        pytest.skip("format 1 has no upper bounds")
    constants = InverseConstants(kriged=kriged)
    bounds = Bounds(ColumnInfo("x", "continuous"), limits, limits[0] == 0)
    operator = Chain([Coarsen((1, 2), weights=[[1, 3]])])
    model = FactorisedDensity(operator, 1, True, Rasters(bounds, constants, False))
    line = torch.linspace(-12, 12, 321, dtype=torch.float64)
    values = line
    widths = torch.full_like(line, 0.075)
    if limits[0] is not None:
        values = line.exp() if limits[1] is None else 1.5 * line.sigmoid()
        widths = widths * values * (1 if limits[1] is None else 1 - values / 1.5)
        atoms = line.new_tensor([limit for limit in limits if limit is not None])
        values = torch.cat([atoms, values])
        widths = torch.cat([torch.ones_like(atoms), widths])
    x = torch.cartesian_prod(values, values).view(-1, 1, 1, 2)
    measure = torch.outer(widths, widths)
    if limits[1]:
        measure[0, 1] = measure[1, 0] = 0  # opposite bounds, which have no mass
    weights = torch.tensor([1.0, 3]).double().expand_as(x)
    static = StaticFields(0 * x, weights, x.new_zeros(len(x), constants.site_features, 1, 2))
    with torch.no_grad():
        observation = model.observation_log_prob(model.observe(x, static), static)
        scores = observation + model.detail_log_prob(x, static)
    assert scores.exp() @ measure.flatten() == pytest.approx(1, abs=5e-3)


@pytest.mark.parametrize("limits", [(-0.5, 1.0), (30.0, 31.0), (-np.inf, -2.0)])
@torch.no_grad()
def test_bounded_draws_follow_their_scores(limits):
    factor = BoundedFactor(2, Size(16, 1, 1), 4, is_bounded=True)
    factor.weights += 0.1 * torch.randn_like(factor.weights)

    def rows(n):
        return torch.ones(n, 2), torch.tensor([limits]).double().expand(n, 2), torch.ones(n, 2) > 0

    t, outcomes = factor.sample(*rows(40_000))
    grid = torch.linspace(max(limits[0], -25), limits[1], 2001).double()
    inputs, *targets = rows(2003)
    scored = torch.cat([torch.zeros(2001).long(), torch.tensor([1, 2])])
    p = factor.log_prob(None, inputs, torch.cat([grid, grid[:2]]), scored, *targets)[0].exp()
    cdf = torch.cumulative_trapezoid(p[:-2].double(), grid)
    assert cdf[-1] + p[-2:].sum() == pytest.approx(1, abs=1e-3)
    np.testing.assert_allclose(outcomes.bincount(minlength=3)[1:] / 40_000, p[-2:], atol=0.01)
    drawn = (t[outcomes == 0, None] <= grid[1::100]).sum(0) / 40_000
    np.testing.assert_allclose(drawn, cdf[::100], atol=0.01)


@pytest.mark.parametrize("step", [None, 0.01])
def test_ice_keeps_both_bounds_both_atoms_and_every_sea_cell(step, monkeypatch):
    small_budget(monkeypatch, steps=60)
    field = ice(40, 0, height=18, width=18)
    field = (field.round(2) if step else field).where(is_sea(field))
    model = sf.fit(field[:18], operator=Coarsen(3))
    test = field[18:]
    observed = model.observe(test)
    xr.testing.assert_allclose(observed, means(test, 3))
    members = model.reconstruct(observed, n=4, seed=0)
    assert (members.notnull() == test.notnull()).all()
    assert abs(means(members, 3) - observed).max() < 1e-12
    assert (members.min(), members.max()) == (0, 1)
    for atom in (0, 1):
        assert (members == atom).mean() == pytest.approx(float((test == atom).mean()), abs=0.06)
    assert roughness(members) == pytest.approx(roughness(test), rel=0.25)
    assert np.isfinite(model.log_prob(test)).all()
    samples = model.sample(3, seed=0)
    assert (samples.notnull() == is_sea(test)).all() and 0 <= samples.min() <= samples.max() <= 1

    with pytest.raises(sf.SurflowError, match=r"upper bound is 1.*clip\(max=1\)"):
        model.reconstruct(observed + 0.1)
    # An inferred bound is soft in a score.
    over = test.where(test < 1, 1.05)
    assert np.isfinite(model.log_prob(over)).all()
    assert model.log_prob(over).sum() < model.log_prob(test).sum() - 6 * (test == 1).sum()


def steps(n, seed):
    """Plateaus of constant value, which do not line up with the blocks."""
    plateaus = np.random.default_rng(seed).uniform(2, 8, (n, 6, 6))
    return gaussian(n, 0, 32, 32).copy(data=plateaus.repeat(7, 1).repeat(7, 2)[:, 2:34, 3:35])


@pytest.mark.parametrize(
    "make",
    [
        steps,
        lambda n, seed: (gaussian(n, seed, 32, 32, rho=0.97) * 6).clip(-1, 1).round(2),
        lambda n, seed: gaussian(n, seed, 32, 32).where(lambda x: x["lon"] < 12, 0.5).round(2),
    ],
    ids=["piecewise constant", "saturated", "mostly flat"],
)
def test_flat_regions_stay_flat(make, monkeypatch):
    small_budget(monkeypatch, steps=60)
    training = make(6, 0)
    columns = {"t": sf.Column("continuous", atoms=())} if make is steps else {}
    model = sf.fit(training, operator=Coarsen(4), columns=columns)
    test = make(2, 1)
    members = model.reconstruct(model.observe(test), n=3, seed=0)
    assert roughness(members) < 1.5 * roughness(test)

    # The longest chain of draws that a flat map allows.
    level = float(np.median(abs(training)))
    flat = xr.DataArray(np.full((40, 40), level), dims=("lat", "lon"), name="t")
    assert (model.reconstruct(flat, n=1, seed=0) - level).std() < 0.5 * roughness(training)


def test_declared_bounds_hold_through_rounding_and_with_observations_alone():
    field = 0.5 + 0.49 * np.tanh(2 * gaussian(10, 0))
    columns = {"t": sf.Column("continuous", bounds=(0, 1))}
    model = sf.fit(field, operator=Coarsen(2) >> Quantize(0.25), columns=columns)
    observed = model.observe(field)
    members = model.reconstruct(observed, n=3, seed=0)
    assert 0 <= members.min() <= members.max() <= 1
    assert (model.observe(members) == observed).all()
    assert np.isneginf(model.log_prob(field + 0.5)).all()

    coarse = means(ice(30, 0), 2)
    members = sf.fit(coarse, operator=Coarsen(2), observed=True).reconstruct(coarse, n=2, seed=0)
    assert (members.min(), members.max()) == (0, 1)
    assert abs(means(members, 2) - coarse).max() < 1e-12


def test_another_region_has_its_own_coasts_if_its_mask_is_given():
    field = gaussian(4, 0)
    model = sf.fit(field.where(is_sea(field), 0), operator=Coarsen(2), mask=is_sea(field))
    assert (model.reconstruct(model.observe(field), n=1).notnull() == is_sea(field)).all()
    other = gaussian(2, 1, 16, 10)
    sea = is_sea(other)
    observed = model.observe(other.where(sea))
    xr.testing.assert_allclose(observed, means(other.where(sea), 2))
    xr.testing.assert_allclose(model.observe(other, mask=sea), observed)
    members = model.reconstruct(observed, n=2, mask=sea)
    assert (members.notnull() == sea).all() and abs(means(members, 2) - observed).max() < 1e-12
    with pytest.warns(sf.SurflowWarning, match="its coasts are unknown"):
        model.reconstruct(observed, n=1)


def test_each_level_keeps_its_own_coast():
    deep = gaussian(6, 1).where(is_sea(gaussian(1, 0)))
    levels = xr.concat([gaussian(6, 0), deep], "depth").transpose("time", ...)
    model = sf.fit(levels, operator=Coarsen(2), event_dims=["depth", "lat", "lon"])
    assert (model.reconstruct(model.observe(levels), n=1).notnull() == levels.notnull()).all()


def test_members_that_leave_the_training_data_draw_a_warning(few_pictures):
    field = gaussian(12, 0)
    model = sf.fit(field, operator=Coarsen(2))
    observed = model.observe(field)
    with pytest.warns(sf.SurflowWarning, match="and the training data from"):
        model.reconstruct(observed + 5, n=1)
    checkerboard = 2.0 * (-1) ** np.add.outer(range(6), range(6))
    with pytest.warns(sf.SurflowWarning, match="times as rough"):
        model.reconstruct(observed * 0 + checkerboard, n=1)
    assert "bicubic" in model.report(gaussian(1, 1)[0])


def test_an_old_file_takes_no_mask():
    model = sf.load(Path(__file__).parents[2] / "fixtures/format-1/coarsened.surflow")
    fine = model.sample(1, seed=0)[0]
    with pytest.raises(sf.SurflowError, match="keeps no coasts"):
        model.observe(fine, mask=fine.notnull())
