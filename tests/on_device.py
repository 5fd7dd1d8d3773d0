"""Fits and uses each family of models on a device.

It is a program of its own, since a simulated device stays.
"""

import contextlib
import sys
import warnings
from functools import partial

import numpy as np
import pytest
import torch
import xarray as xr
from conftest import station_records
from seas import small_budget

import surflow as sf
from surflow import densities, layers, maps, spaces, splits
from surflow.tables.methods import autoregressive as table
from surflow.tables.methods import flows
from surflow.training import loop


def check(device, name, data, uses, **options):
    model = sf.fit(data, device=device, **options)
    assert all(tensor.device.type == device.type for tensor in model.state_dict().values())
    for use in uses.split():
        result = (
            model.sample(2, given=data[:2] if "given" in options else None)
            if use == "sample"
            else None
        )
        result = getattr(model, use)(data) if result is None else result
        if use in ("gaussianize", "observe"):
            back = model.reconstruct if use == "observe" else model.degaussianize
            back(result, **{"given": data} if "given" in options else {})
    model.save("m.surflow")
    there, here = (
        sf.load("m.surflow", device=place).log_prob(data, seed=0) for place in (device, "cpu")
    )
    if model.validation_ledger.status == "exact":
        np.testing.assert_allclose(here, model.log_prob(data), atol=2e-3, rtol=1e-4)
    np.testing.assert_allclose(there, model.log_prob(data, seed=0), atol=1e-4)
    print(name, flush=True)


def questions(device, rows):
    model = sf.fit(rows, columns={"wind": "circular:360"}, device=device)
    model.predict(rows[:3], "site").probabilities()
    assert np.isfinite(model.anomalies(rows[:3]).score).all()
    for name in ("rain", "wind"):
        prediction = model.predict(rows[:3], name)
        assert np.isfinite(prediction.crps(prediction.median())).all()
        assert (prediction.above(prediction.sample(1)) < 1).all()
    print("questions", flush=True)


def series(device, rows):
    rows = rows.assign(step=range(len(rows)))
    model = sf.fit(rows, time="step", device=device)
    assert np.isfinite(model.ledger(rows).mean_log_likelihood)
    assert model.impute(rows).notna().all(axis=None)
    assert model.forecast(rows, steps=2, n=2).notna().all(axis=None)
    assert np.isfinite(model.anomalies(rows[:9]).score).all()
    print("series", flush=True)


def hand_built(device, rng):
    q = sf.Flow(None, [layers.Unbound(), layers.Coupling(maps.Affine(), (8,))], densities.Normal())
    code = layers.Stochastic(densities.Normal(hidden=(8,)), densities.Normal(hidden=(8,)), 2)
    stacks = [
        (
            spaces.Circle(2),
            [layers.Unwrap(), layers.Planar(), layers.Radial()],
            densities.GaussianMixture(2),
        ),
        (
            spaces.Lattice(2),
            [layers.Dequantize(q), code, layers.Fold()],
            densities.HalfNormal(learn=True),
        ),
        (
            spaces.Positive(2),
            [layers.Draw(splits.Abs()), layers.Quantize()],
            densities.DiscretizedLogistic(),
        ),
        (
            spaces.Real(2),
            [layers.Autoregressive(maps.Spline(), (8,)), layers.Augment()],
            densities.Normal(),
        ),
        (spaces.Labels(2, 6), [], densities.Diffusion((8,), steps=2)),
    ]
    for stack in stacks:
        flow, x = sf.Flow(*stack).to(device), rng.integers(1, 6, (40, 2))
        sf.train(flow, x, steps=2)
        assert flow.sample(3).device.type == device.type and np.isfinite(
            flow.ledger(x, k=2).mean_log_likelihood
        )
    print("hand-built", flush=True)


def cases(device):
    rng, rows, run = np.random.default_rng(0), station_records(60, seed=1), partial(check, device)
    images, tokens = (
        rng.integers(256, size=(20, 4, 4), dtype=np.uint8),
        rng.integers(20, size=(20, 3)),
    )
    rain = xr.DataArray(rng.normal(size=(20, 4, 4)).clip(0), dims=("time", "y", "x"), name="rain")
    every, angle = "ledger terms sample gaussianize", {"wind": "circular:360"}
    yield partial(
        run,
        "table",
        rows[["site", "wind"]].mask(rows[["temp"]].isna().to_numpy().repeat(2, 1)),
        f"{every} impute",
        columns=angle,
        given="site",
    )
    yield partial(
        run, "spline", rows[["site", "temp"]], every, method="spline", dequantization="variational"
    )
    yield partial(run, "gaussianization", rng.normal(size=(60, 2)), every, method="gaussianization")
    yield partial(run, "images", images, every)
    yield partial(run, "tokens", tokens, "sample", method="argmax")
    yield partial(run, "rain", rain, "ledger sample observe", operator=sf.operators.Coarsen(2))
    maps = rain.where(rain < 2) + np.arange(4)[:, None]
    yield partial(run, "maps", maps, "sample impute anomalies", grid=("y", "x"), time="time")
    column = sf.operators.Column([0.25] * 4, noise=0.1)
    yield partial(
        run,
        "profiles",
        rain + rng.normal(size=rain.shape),
        "observe",
        operator=column,
        event_dims="x",
    )
    yield partial(questions, device, rows[["site", "rain", "wind"]])
    yield partial(series, device, rows[["temp", "rain"]])
    yield partial(hand_built, device, rng)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    loop.STAGES[:], flows.MAX_TRAINED, flows.COUPLINGS = (
        [(1, 1e-9)],
        1,
        2,
    )  # one step of each training
    small_budget(pytest.MonkeyPatch(), steps=1, examples=300)
    table._orders = lambda problem: [tuple(range(problem.space.size))]
    if sys.argv[1] == "simulated":
        from simulated_device import DEVICE, Simulation

        with Simulation(), pytest.raises(RuntimeError, match="two devices"):
            torch.ones(2, device=DEVICE) + torch.ones(2)
    with Simulation() if sys.argv[1] == "simulated" else contextlib.nullcontext():
        for case in cases(DEVICE if sys.argv[1] == "simulated" else torch.device(sys.argv[1])):
            case()
