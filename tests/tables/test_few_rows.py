"""The model for small tables: folds, selected products, embeddings, and a lone target's stack."""

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import cut_short

import surflow as sf
from surflow.conditionals.autoregressive import stepwise
from surflow.conditionals.autoregressive.neighbours import Neighbours
from surflow.conditionals.autoregressive.regression import RidgePath
from surflow.tables import fit as fitting
from surflow.tables.methods import autoregressive as recipes
from surflow.training import Rows, Settings, Task, optimize
from surflow.training.folds import cross_validated
from surflow.training.holdout import draw_folds


@pytest.fixture
def problems(monkeypatch):
    """The problem of each fit."""
    built = []
    build = fitting.build_problem
    monkeypatch.setattr(fitting, "build_problem", lambda *a: built.append(build(*a)) or built[-1])
    return built


def normal_entropy(deviation):
    return np.log(2 * np.pi * np.e * deviation**2) / 2


def test_each_part_learns_from_every_fold_but_its_own():
    means = torch.nn.Linear(1, 5, bias=False)
    torch.nn.init.zeros_(means.weight)

    def score(module, parts, y):
        return -(module.weight[slice(None) if parts is None else parts] - y).square()

    folds = torch.arange(100) % 5
    y = 10.0 - folds.float().square()
    rows = Rows((y,), torch.ones(100))
    task = cross_validated(Task(means, score, rows, rows, list("abcde")), folds, torch.arange(5))
    optimize([task], Settings(100, 0.1, steps=600, name=None))
    # A part rises to the mean of the other folds, unless it passes its own fold's value on the way.
    expected = [2.5, 2.75, 3.5, 1, 0]
    assert means.weight[:, 0].tolist() == pytest.approx(expected, abs=0.3)


def test_held_out_rows_train_only_if_the_user_did_not_choose_them(rng, problems, one_step):
    frame = pd.DataFrame({"x": rng.normal(size=200), "site": np.arange(200) // 10})
    pooled = sf.fit(frame)
    assert np.bincount(problems[0].folds).tolist() == [40] * 5
    assert not problems[0].folds[problems[0].training :].any()
    assert any("only the fifth scores them" in note for note in pooled.validation_ledger.notes)

    for validation in (0.3, np.arange(200) < 50, frame[:20], "site"):
        model = sf.fit(frame, given="site", validation=validation)
        problem = problems[-1]
        assert len(problem.folds) == problem.training
        held_out = problem.held_out()
        score = model._flow.log_prob(held_out.x, held_out.context).mean().item()
        assert model.validation_ledger.mean_log_likelihood == pytest.approx(score)
    sites = problem.training_rows().context[:, 0]
    assert pd.Series(problem.folds).groupby(sites.numpy()).nunique().eq(1).all()


def test_the_validation_ledger_is_not_flattered_by_rows_that_trained(rng, monkeypatch):
    """Columns of noise, and networks that are made to learn their training rows by heart."""

    def overfit(tasks, settings, refill):
        for task in tasks:
            task.judge = None
        return optimize(tasks, Settings(100, 0.02, steps=150, name=None))

    monkeypatch.setattr("surflow.tables.methods.problem.optimize", overfit)
    monkeypatch.setattr(recipes.FoldTask, "fit_marginal_weights", lambda task: None)
    cut_short(monkeypatch, 1)
    frame, fresh = (pd.DataFrame(rng.normal(size=(n, 6))) for n in (100, 500))
    model = sf.fit(frame)
    on_fresh = model.log_prob(fresh).mean()
    assert model.log_prob(frame).mean() > on_fresh + 3
    assert model.validation_ledger.mean_log_likelihood < on_fresh + 0.5


def test_leave_one_out_errors_are_those_of_refitting():
    x = torch.randn(20, 6, dtype=torch.float64)
    y = x[:, 0] + torch.randn(20, dtype=torch.float64)
    share = torch.rand(20, dtype=torch.float64).softmax(0)
    design = torch.cat([x, torch.ones(20, 1)], 1)
    penalty = torch.tensor([0.3] * 6 + [0], dtype=torch.float64).diag()
    expected = []
    for row in range(20):
        weighted = design.T * share * (torch.arange(20) != row)
        solution = torch.linalg.solve(weighted @ design + penalty, weighted @ y)
        expected.append(y[row] - design[row] @ solution)
    found = RidgePath(x, y, share, [0.3]).leave_one_out_errors()[:, 0]
    torch.testing.assert_close(found, torch.stack(expected))


def test_a_regression_that_passes_through_every_row_does_not_look_exact():
    x = torch.randn(15, 60, dtype=torch.float64)
    y = torch.randn(15, dtype=torch.float64)
    path = RidgePath(x, y, torch.full_like(y, 1 / 15), [1e-10, 1e-8, 1e-6, 1e-4])
    assert (path.leave_one_out_errors().abs().mean(0) > y.abs().mean() / 2).all()


def test_selection_seldom_takes_a_term_from_noise(rng):
    shares = np.full(200, 1 / 200)
    selections = [
        stepwise.select(rng.normal(size=(30, 200)), rng.normal(size=200), shares, range(30), [0], 4)
        for _ in range(100)
    ]
    assert sum(bool(selection.terms) for selection in selections) <= 12


def test_a_product_is_approached_from_few_rows_despite_wrong_ones(rng, briefly):
    def boxes(n):
        frame = pd.DataFrame(rng.uniform(1, 3, (n, 6)), columns=[*"abc", *"uvw"])
        return frame.assign(volume=frame.a * frame.b * frame.c + 0.02 * rng.normal(size=n))

    frame = boxes(200)
    frame.loc[:3, "volume"] += 5
    drawn = sf.fit(frame).sample(500, seed=0)
    errors = drawn.volume - drawn.a * drawn.b * drawn.c
    design = frame[4:].drop(columns="volume").assign(one=1)
    plane, *_ = np.linalg.lstsq(design, frame.volume[4:])
    assert errors.abs().median() < (design @ plane - frame.volume[4:]).abs().median() / 2


def test_a_vector_is_learnt_for_each_of_many_labels(rng, monkeypatch):
    cut_short(monkeypatch, 0.03)
    kinds = rng.choice(["x", "y", "z"], 400)

    def visits(n):
        station = rng.integers(400, size=n)
        kind = np.where(rng.random(n) < 0.9, kinds[station], rng.choice(["x", "y", "z"], n))
        return pd.DataFrame({"station": [f"s{k}" for k in station], "kind": kind})

    model = sf.fit(visits(4000), given="station")
    assert model.log_prob(visits(2000)).mean() > -0.55  # at best -0.29, and -1.1 by chance
    unseen = pd.DataFrame({"station": ["new"] * 3, "kind": ["x", "y", "z"]})
    assert np.exp(model.log_prob(unseen)).max() < 0.6


def test_a_target_gets_a_sharp_calibrated_distribution_that_survives_a_file(rng, tmp_path):
    def waves(n):
        frame = pd.DataFrame(rng.uniform(-2, 2, (n, 3)), columns=["a", "b", "c"])
        return frame.assign(y=np.sin(4 * frame.a) * frame.b + 0.1 * rng.normal(size=n))

    model = sf.fit(waves(400), target="y")
    fresh = waves(1000)
    scores = model.log_prob(fresh)
    assert scores.mean() > -normal_entropy(0.1) - 0.35
    assert scores.mean() - 0.5 < model.validation_ledger.mean_log_likelihood < scores.mean() + 0.2
    low, high = model.predict(fresh).quantile([0.05, 0.95]).T
    assert fresh.y.between(low, high).mean() == pytest.approx(0.9, abs=0.05)
    model.save(tmp_path / "target.surflow")
    np.testing.assert_array_equal(sf.load(tmp_path / "target.surflow").log_prob(fresh), scores)


def test_a_target_follows_its_trend_beyond_the_data(rng, monkeypatch):
    cut_short(monkeypatch, 0.2)
    x = rng.uniform(-50, 50, 300)
    model = sf.fit(pd.DataFrame({"x": x, "y": 3 * x + rng.normal(size=300)}), target="y")
    median = model.predict(pd.DataFrame({"x": [-60.0, 60.0]})).median()
    assert median == pytest.approx([-180, 180], abs=3)


@pytest.mark.parametrize("case", ["shuffled", "noise", "sorted"])
def test_neighbours_are_kept_only_if_rows_from_elsewhere_in_the_table_gain(case, rng):
    batch = np.arange(1200) // 6 if case == "sorted" else rng.integers(200, size=1200)
    effects = rng.normal(size=200) * (case != "noise")
    settings = rng.normal(size=200)
    x = torch.tensor(np.column_stack([settings[batch], rng.normal(size=1200)]))
    errors = torch.tensor(effects[batch] + 0.3 * rng.normal(size=1200))
    folds = torch.tensor(draw_folds(1200, rng))
    neighbours = Neighbours()
    corrections, _ = neighbours.fit(x, errors, torch.ones(1200), folds, in_order=1200)
    if case != "shuffled":
        assert not len(neighbours.points) and not corrections.any()
        return
    assert 0.3 < (errors - corrections).std() < 0.55  # a row's own error would bring it under 0.3
    found, _ = neighbours.correct(torch.tensor(np.column_stack([settings, np.zeros(200)])))
    assert np.corrcoef(found, effects)[0, 1] > 0.9
