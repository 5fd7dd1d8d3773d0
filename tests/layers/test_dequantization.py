"""Dequantized lattices and labels: bounds against enumeration, in ledgers and in `compare`."""

import itertools
import math
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import surflow as sf
from surflow import Flow, densities, layers, maps, spaces, splits


def rounded_normal(sigma, q=None):
    return Flow(spaces.Lattice(1), [layers.Dequantize(q)], densities.Normal(scale=sigma))


def cell_masses(x, sigma):
    return np.log(stats.norm.cdf(x + 0.5, 0, sigma) - stats.norm.cdf(x - 0.5, 0, sigma)).sum(-1)


@pytest.mark.parametrize(("sigma", "gap"), [(1, 0.043), (2, 0.0105)])
def test_the_gap_of_uniform_noise_under_a_gaussian_and_the_ledgers_estimate_of_it(sigma, gap):
    flow = rounded_normal(sigma)
    x = flow.sample(400_000)
    ledger = flow.ledger(x, seed=0)
    assert cell_masses(x, sigma).mean() - ledger.mean_log_likelihood == pytest.approx(
        gap, abs=0.0015
    )
    assert ledger.noise_cost == pytest.approx(gap, rel=0.2)
    assert ledger.bits_per_dimension == pytest.approx(-ledger.mean_log_likelihood / math.log(2))
    printed = " ".join(repr(ledger).split())
    assert "(step 1, origin 0). The flow adds noise within each step: uniform; k = 1" in printed


def test_a_density_has_no_bits_per_dimension():
    ledger = Flow(spaces.Real(1), [], densities.Normal()).ledger(torch.zeros(2, 1))
    assert (
        ledger.bits_per_dimension is ledger.lattice is ledger.scheme is None
        and "bits" not in repr(ledger)
    )


def test_the_bound_stays_under_the_enumerated_probability_and_reaches_it():
    flow, x = rounded_normal(0.6), torch.arange(-2.0, 3)[:, None]
    truth, gaps = cell_masses(x, 0.6), []
    for k in (1, 4, 256):
        gaps.append(truth - flow.log_prob(x.expand(2000, 5, 1), k=k).mean(0).numpy())
    assert (gaps[0] > gaps[1]).all() and (gaps[1] > 0).all() and np.abs(gaps[2]).max() < 0.01


def test_variational_noise_closes_most_of_the_gap():
    q = Flow(
        None, [layers.Unbound(), layers.Marginal(maps.Affine(), (16,))], densities.Normal(scale=1.7)
    )
    learned, uniform = rounded_normal(0.5, q), rounded_normal(0.5)
    x = uniform.sample(20_000)
    sf.train(learned, x, steps=200, learning_rate=0.02)
    gaps = [
        cell_masses(x, 0.5).mean() - flow.ledger(x).mean_log_likelihood
        for flow in (learned, uniform)
    ]
    assert 0 < gaps[0] < gaps[1] / 3 and learned.ledger(x[:9]).scheme == "variational"


@pytest.mark.parametrize(
    ("space", "value"),
    [
        (spaces.Lattice(1), 60_000),
        (spaces.Lattice(1), 2**23 + 1),
        (spaces.Lattice(1, 0.01, 0.005), 123456.785),
        (spaces.Lattice(1, cells=2**16), 2**16 - 1),
        (spaces.Lattice(1, cells=2**26), 2**25 + 1),
    ],
)
def test_noise_is_fresh_and_never_leaves_its_cell_in_a_float32_flow(space, value):
    flow = Flow(
        space, [layers.Dequantize(), *[layers.Unbound()] * bool(space.cells)], densities.Normal()
    )
    x = torch.full((20_000, 1), value, dtype=torch.float64)
    z = flow.encode(x)[0]
    torch.testing.assert_close(flow.decode(z), x, atol=1e-9, rtol=0)
    assert len(z.unique()) > 19_000 and not torch.equal(flow.encode(x)[0], z)


def test_initialize_centres_large_values_before_a_float32_layer_sees_them():
    flow = Flow(
        spaces.Lattice(1), [layers.Dequantize(), layers.Marginal(maps.Affine())], densities.Normal()
    )
    flow.initialize(x := 2**30 + (3 * torch.randn(5000, 1)).round().long())
    assert flow.ledger(x, k=8).mean_log_likelihood == pytest.approx(
        -stats.norm.entropy(0, 3), abs=0.03
    )
    assert (flow.sample(5000) - 2**30).std().item() == pytest.approx(3, abs=0.15)


def test_end_cells_of_three_bit_data_are_scored_as_they_are_sampled():
    flow = Flow(
        spaces.Lattice(1, cells=8),
        [layers.Dequantize(), layers.Unbound()],
        densities.Normal(scale=1.6),
    )
    wanted = np.diff(stats.norm.cdf(torch.linspace(0, 1, 9).logit(), 0, 1.6))
    np.testing.assert_allclose(
        flow.log_prob(torch.arange(8)[:, None], k=20_000).exp(), wanted, atol=0.002
    )
    np.testing.assert_allclose(
        flow.sample(100_000).long().flatten().bincount() / 1e5, wanted, atol=0.004
    )


@pytest.mark.parametrize("scheme", ["uniform", "variational"])
def test_each_scheme_of_a_table_flow_is_normalised_with_its_end_cells(
    scheme, rng, monkeypatch, briefly
):
    monkeypatch.setattr("surflow.tables.methods.flows.NOISE_STEPS", 60)
    frame = pd.DataFrame({"a": rng.binomial(4, 0.3, 600)})
    frame["b"] = np.minimum(frame["a"] + rng.integers(2, size=600), 4) / 2
    columns = {
        "a": sf.Column("rounded", 1, bounds=(0, 4), atoms=()),
        "b": sf.Column("rounded", 0.5, bounds=(0, 2), atoms=()),
    }
    model = sf.fit(frame, columns=columns, method="rbig", dequantization=scheme)
    cells = pd.MultiIndex.from_product([range(5), np.arange(5) / 2], names=list("ab"))
    masses = np.exp(model.log_prob(cells.to_frame(), k=4000, seed=0))
    shares = model.sample(40_000, seed=0).value_counts(normalize=True).reindex(cells, fill_value=0)
    np.testing.assert_allclose(masses, shares, atol=0.012)
    assert model.ledger(frame).scheme.startswith(scheme)


def test_a_table_flow_puts_no_noise_on_labels_so_their_names_do_not_matter(rng):
    group = rng.integers(4, size=500)
    x = rng.normal(size=500) + np.array([0, 5, -4, 1])[group]
    scores = []
    for names in ("abcd", "cadb"):
        frame = pd.DataFrame({"group": np.array(list(names))[group], "x": x})
        model = sf.fit(frame, method="rbig")
        assert model.ledger(frame).status == "exact"
        scores.append(model.log_prob(frame).mean())
    assert scores[0] == pytest.approx(scores[1], abs=0.01)
    assert scores[0] == pytest.approx(-math.log(4) - stats.norm.entropy(), abs=0.08)


def test_an_argmax_flow_gives_every_class_its_probability_whatever_their_order():
    means = torch.tensor([0.8, 0, -0.5])
    wins = (means + torch.randn(400_000, 3)).argmax(1).bincount() / 400_000
    for order in ([0, 1, 2], [2, 0, 1]):
        flow = Flow(
            spaces.Labels(1, 3),
            [layers.Draw(splits.Argmax(), densities.Normal(scale=1.5))],
            densities.Normal(learn=True),
        )
        flow.base.centre += means[order]
        found = flow.log_prob(torch.arange(3)[:, None], k=100_000, seed=0).exp()
        torch.testing.assert_close(found, wins[order], atol=0.01, rtol=0)


def test_spare_codes_of_digits_lose_no_mass():
    flow = Flow(spaces.Labels(1, 7), [layers.Digits(2)], densities.Uniform())
    wanted = torch.tensor([2, 2, 1, 1, 1, 1, 1]) / 9
    torch.testing.assert_close(flow.log_prob(torch.arange(7)[:, None]).exp(), wanted)
    torch.testing.assert_close(
        flow.sample(50_000).long().flatten().bincount() / 50_000, wanted, atol=0.008, rtol=0
    )


def test_the_diffusion_bound_lies_under_the_enumerated_likelihood():
    flow = Flow(
        spaces.Labels(2, 3), [], diffusion := densities.Diffusion((16,), steps=3)
    ).requires_grad_(False)
    for parameter in flow.parameters():
        parameter += 0.3 * torch.randn_like(parameter)
    states, masses = (
        torch.tensor(list(itertools.product(range(3), repeat=2))),
        torch.full((9,), 1 / 9),
    )
    for t in torch.tensor([3, 2, 1]):
        each = diffusion._denoising_step(states.float(), t, None)
        masses = masses @ (each[:, 0, states[:, 0]] * each[:, 1, states[:, 1]])
    many = states.expand(20_000, 9, 2)
    bound, objective = flow.log_prob(many).mean(0), flow.objective(many).mean(0)
    assert masses.sum().item() == pytest.approx(1) and (bound < masses.log() - 0.02).all()
    torch.testing.assert_close(objective, bound, atol=0.04, rtol=0)
    torch.testing.assert_close(flow.log_prob(states, k=20_000), masses.log(), atol=0.04, rtol=0)


def test_lattice_data_declared_continuous_draws_a_warning(rng):
    with pytest.warns(
        sf.SurflowWarning, match=r"steps of 0\.5\. A density can grow a spike.*rounded:0\.5"
    ):
        sf.fit(rng.poisson(9, 300) / 2, columns={0: "continuous"}, method="rbig")


def test_values_that_cluster_near_a_grid_draw_a_warning(rng):
    with pytest.warns(sf.SurflowWarning, match=r"clusters around a grid of about 2\.[45]"):
        sf.fit(2.5 * rng.normal(0, 4, 2000).round() + rng.normal(0, 0.2, 2000), method="rbig")
    blurred = (
        (8 * rng.integers(1, 31, (50, 8, 8)) + rng.normal(0, 0.8, (50, 8, 8)))
        .round()
        .astype(np.uint8)
    )
    with pytest.warns(
        sf.SurflowWarning, match=r"Channel 0 clusters around a grid of about (8|7\.9)"
    ):
        sf.inspect(blurred)


def test_smooth_skewed_and_two_peaked_values_draw_none(rng):
    x = np.c_[
        rng.random(400),
        rng.lognormal(0, 2, 400),
        rng.normal(0, 0.02, 400) + rng.integers(3, size=400),
    ]
    mostly_black = (rng.random((50, 8, 8)) < 0.2) * rng.integers(256, size=(50, 8, 8))
    with warnings.catch_warnings(action="error", category=sf.SurflowWarning):
        sf.fit(x, method="rbig")
        sf.inspect(mostly_black.astype(np.uint8))


def exact_logistic(space):
    return Flow(space, [], densities.DiscretizedLogistic(1))


def test_compare_gives_the_paired_difference_and_what_follows_from_it():
    x = (3 * torch.randn(500, 1)).round()
    near, far = (Flow(spaces.Real(1), [], densities.Normal(scale=scale)) for scale in (3, 6))
    differences = stats.norm.logpdf(x, 0, 3) - stats.norm.logpdf(x, 0, 6)
    found = sf.compare(far, near, x)
    assert (found.difference, found.standard_error) == pytest.approx(
        (-differences.mean(), stats.sem(differences)[0])
    )
    assert found.better == "second" and sf.compare(near, near, x).better is None

    poor, good = exact_logistic(spaces.Lattice(1)), exact_logistic(spaces.Lattice(1))
    good.initialize(x)
    assert "at least this much" in sf.compare(rounded_normal(3), poor, x).conclusion
    unproven = sf.compare(good, rounded_normal(1), x)
    assert (
        unproven.difference > 1
        and unproven.better is None
        and "second is only a lower bound" in repr(unproven)
    )


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (
            lambda: Flow(spaces.Real(1), [], densities.Normal()),
            "a probability in one model and a density in",
        ),
        (lambda: exact_logistic(spaces.Lattice(1, 2)), "steps of 1 from 0 in one model and of 2"),
        (lambda: exact_logistic(spaces.Lattice(1, 1, 0.5)), "from 0.5"),
        (lambda: exact_logistic(spaces.Lattice(2)), "Only one of the models scores"),
    ],
)
def test_compare_refuses_scores_of_different_things(other, cause):
    with pytest.raises(sf.SurflowError, match=cause):
        sf.compare(rounded_normal(1), other(), torch.zeros(5, 1))


def test_compare_on_tables(rng):
    frame = pd.DataFrame({"a": 2 * rng.poisson(20, 300), "b": rng.normal(size=300)})
    two, one = (sf.fit(frame, columns={"a": f"rounded:{step}"}, method="rbig") for step in (2, 1))
    with pytest.raises(sf.SurflowError, match="'a' lies on steps of 2"):
        sf.compare(two, one, frame)
    reordered = sf.fit(frame[["b", "a"]], method="rbig")
    found = sf.compare(two, reordered, frame, k=64, seed=0)
    assert found.statuses == ("bound", "bound") and found.better is None
    wanted = two.log_prob(frame, k=64).mean() - reordered.log_prob(frame, k=64).mean()
    assert found.difference == pytest.approx(wanted, abs=0.01)


def test_a_flow_is_compared_with_a_fitted_table_model(rng, one_step):
    frame = pd.DataFrame(rng.normal(size=(300, 2)), columns=["a", "b"])
    model, flow = sf.fit(frame), Flow(spaces.Real(2), [], densities.Normal(scale=3.0))
    wanted = stats.norm.logpdf(frame, 0, 3).sum(1) - model.log_prob(frame)
    assert sf.compare(flow, model, frame[["b", "a"]]).difference == pytest.approx(wanted.mean())
    with pytest.raises(sf.SurflowError, match="table has 3 columns"):
        sf.compare(model, flow, frame.assign(c=1.0))
    with pytest.raises(sf.SurflowError, match="'b' has a probability in one model"):
        sf.compare(flow, sf.fit(frame, columns={"b": "rounded:0.1"}), frame)


def test_dequantizing_keeps_a_symmetry_about_zero_for_a_fold():
    x = torch.tensor([[-5.0], [5.0], [5.0]]).repeat(100, 1)
    stack = [layers.Dequantize(), layers.Fold(), layers.Unbound(), layers.Linear()]
    flow = Flow(spaces.Lattice(1), stack, densities.Normal())
    flow.initialize(x)
    assert flow.sample(1000).abs().median() == 5
    torch.testing.assert_close(flow.log_prob(x, k=64), flow.log_prob(-x, k=64), atol=0.3, rtol=0)
