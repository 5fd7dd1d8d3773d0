import copy
import threading

import numpy as np
import pandas as pd
import pytest
from stations import autoregression

import surflow as sf
from surflow.conditionals.autoregressive.factors import OutcomeFactors
from surflow.conditionals.column.outcomes import NUMERIC
from surflow.conditionals.temporal import simulation
from surflow.conditionals.temporal.likelihood import PAST
from surflow.conditionals.temporal.stability import match_frequencies
from surflow.kernels.dispatch import references_only
from surflow.series import ensembles


@pytest.fixture(scope="module")
def simulated(generator):
    return generator.simulate("2301-01-01", "2340-12-31", seed=0)


def anomalies_of(frame):
    wide = frame.pivot(index="date", columns="station", values=["rain", "tmin", "tmax"])
    return wide - wide.groupby(wide.index.month).transform("mean")


def test_a_simulation_keeps_steps_zeros_and_rules(simulated, daily):
    assert list(simulated) == ["sample", "date", "station", "rain", "tmin", "tmax"]
    assert (simulated.dtypes[1:] == daily.dtypes).all()
    assert len(simulated) == 2 * 14_610 and str(simulated.date.iloc[-1].date()) == "2340-12-31"
    values = simulated[["rain", "tmin", "tmax"]]
    pd.testing.assert_frame_equal(values, values.round(1), check_exact=True)
    assert values.rain.min() == 0 and (values.tmin <= values.tmax).all()
    assert (values.rain == 0).mean() == pytest.approx((daily.rain == 0).mean(), abs=0.03)
    assert values.rain.max() < 3 * daily.rain.max()


def test_a_simulation_has_the_records_season_memory_and_neighbours(simulated, daily):
    means = [
        own.groupby(["station", own.date.dt.quarter]).tmin.mean() for own in (simulated, daily)
    ]
    np.testing.assert_allclose(*means, atol=0.9)
    drawn, real = anomalies_of(simulated), anomalies_of(daily)
    np.testing.assert_allclose(drawn.std(), real.std(), rtol=0.15)
    np.testing.assert_allclose(
        drawn.corrwith(drawn.shift()), real.corrwith(real.shift()), atol=0.08
    )
    for name in ("rain", "tmin"):
        assert drawn[name].corr().iloc[0, 1] == pytest.approx(
            real[name].corr().iloc[0, 1], abs=0.08
        )


def test_a_forecast_follows_the_last_anomaly(generator, later):
    history = later[later.station == "hill"][:400]
    warm = history.copy()
    warm.iloc[-3:, -2:] += 4
    usual, raised = (generator.forecast(own, steps=30, n=400, seed=0) for own in (history, warm))
    assert usual.date.min() == history.date.max() + pd.Timedelta(days=1)
    assert usual["sample"].tolist() == np.arange(400).repeat(30).tolist()
    gains = (raised.tmin - usual.tmin).groupby(usual.date).mean().to_numpy()
    np.testing.assert_allclose(gains[[0, 2, 29]], 4 * 0.8 ** np.array([1, 3, 30]), atol=0.5)
    spreads = usual.groupby("date").tmin.std().to_numpy()
    np.testing.assert_allclose(spreads[[0, 29]], [1.62, 1.62 / 0.6], rtol=0.15)


def test_each_series_is_forecast_from_its_own_end(generator, later):
    history = later.drop(later.index[-5:])
    history.loc[799, "tmin"] = np.nan
    drawn = generator.forecast(history, steps=2, n=3, seed=0)
    firsts = drawn.groupby("station").date.min()
    assert (firsts - history.groupby("station").date.max() == pd.Timedelta(days=1)).all()
    assert len(drawn) == 12 and drawn.notna().all(axis=None)


def test_the_kernel_draws_what_its_reference_implementation_does(mixed, hourly, monkeypatch):
    monkeypatch.setattr(simulation, "UNDAMPED", 20)  # so that both ways of reading are compared
    mixed = copy.deepcopy(mixed)
    mixed._likelihood.damping *= 0.5

    def draw():
        return mixed.forecast(hourly[:500], steps=10, n=30, given=hourly, seed=0)

    with references_only():
        expected = draw()
    monkeypatch.setattr(simulation.Simulator, "_by_reference", None)
    found = draw()
    pd.testing.assert_frame_equal(found, expected, atol=1e-3)
    assert (found.traffic == found.cars + found.vans).all()
    assert found.share.between(0, 1).all() and set(found.wind) <= set(range(0, 361, 10))
    np.testing.assert_array_equal(found.sun[:10], hourly.sun[500:510])


def test_they_agree_far_into_the_tails(generator, later, monkeypatch):
    noise = ensembles.Ensemble._noise
    monkeypatch.setattr(ensembles.Ensemble, "_noise", lambda *own: (2 * noise(*own)).clip(-5, 5))
    history = later[:50]
    found = generator.forecast(history, steps=2, n=300, seed=0)
    with references_only():
        expected = generator.forecast(history, steps=2, n=300, seed=0)
    assert (found != expected).any(axis=1).mean() < 0.01  # a value may lie on a cell's edge


def test_a_lookup_takes_the_slow_way_and_is_kept(rng, one_step):
    code = np.digitize(autoregression(rng, 300, 0.8), [-1, 0, 1])
    frame = pd.DataFrame(
        {"step": range(300), "code": np.array(list("abcd"))[code], "wet": code > 1}
    )
    model = sf.fit(frame, time="step", rules="code -> wet")
    drawn = model.forecast(frame, steps=3, n=20, seed=0)
    assert (drawn.wet == drawn.code.isin(["c", "d"])).all()


def test_pieces_join_into_the_same_path_in_any_thread(generator, monkeypatch):
    whole = generator.simulate("2031", "2032-12-31", seed=1)
    monkeypatch.setattr(ensembles, "CELLS_AT_ONCE", 1)
    results = []

    def draw():
        results.append(generator.simulate("2031", "2032-12-31", seed=1))

    threads = [threading.Thread(target=draw) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for result in results:
        pd.testing.assert_frame_equal(result, whole)


def test_given_rows_must_cover_every_step(mixed, hourly):
    with pytest.raises(sf.SurflowError, match="needs given rows with 'sun'"):
        mixed.forecast(hourly, steps=3)
    with pytest.raises(sf.SurflowError, match="no row for 2020-01-26 00:00"):
        mixed.forecast(hourly[:598], steps=3, given=hourly)
    low, high = (mixed.forecast(hourly, steps=3, given={"sun": x}, seed=0) for x in (-2, 2))
    assert high.share.mean() > low.share.mean() + 0.2


def test_a_short_record_says_that_it_knows_no_other_season(mixed):
    with pytest.warns(sf.SurflowWarning, match="too short for their season"):
        mixed.simulate("2020-07-01", "2020-07-02", given={"sun": 0})
    assert "too short for its season" in " ".join(mixed.validation_ledger.notes)


def test_a_trend_is_named_and_a_long_simulation_does_not_run_away(rng):
    days = pd.date_range("1980", periods=6000)
    values = np.linspace(0, 5, len(days)) + autoregression(rng, len(days), 0.6)
    model = sf.fit(pd.DataFrame({"level": values.round(1)}, days), time=True)
    with pytest.warns(sf.SurflowWarning, match=r"trend: it changed 'level' by \+[45]"):
        drawn = model.simulate("2001", "2200-12-31", seed=0)
    assert drawn.level.mean() == pytest.approx(2.5, abs=1)
    assert drawn.level.groupby(drawn.time.dt.year).mean().between(-1, 6).all()
    # A forecast stays at the level that the record has reached.
    ahead = model.forecast(pd.DataFrame({"level": values.round(1)}, days), steps=30, seed=0)
    assert ahead.level[29::30].mean() == pytest.approx(5, abs=0.7)


def test_a_column_that_is_known_only_in_a_gale_does_not_blow_up_the_wind(rng):
    wind = (5 * np.exp(0.2 * autoregression(rng, 2500, 0.8))).round(1)
    gust = np.where(wind > 6.5, (1.4 * wind + rng.gamma(2, 1, len(wind))).round(1), np.nan)
    model = sf.fit(
        pd.DataFrame({"step": range(len(wind)), "gust": gust, "wind": wind}), time="step"
    )
    assert model.sample(10_000, seed=0).wind.mean() == pytest.approx(wind.mean(), rel=0.05)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda m, d: m.simulate("2031-01-01", "2030-01-01"), "No step of 1 day lies between"),
        (lambda m, d: m.simulate("2031-02-30", "2032-01-01"), "is no time"),
        (lambda m, d: m.simulate("soon", "later"), "cannot be read as a time"),
        (lambda m, d: m.simulate("2031", "9000", n=1000), "one call returns fewer"),
        (lambda m, d: m.forecast(d, steps=0), "steps"),
        (lambda m, d: m.forecast(d[:0], steps=1), "no rows"),
        (lambda m, d: m.forecast(d, steps=1, given=d), "no given columns"),
    ],
)
def test_a_bad_request_is_refused(generator, later, call, cause):
    with pytest.raises(sf.SurflowError, match=cause):
        call(generator, later)


def test_long_paths_that_are_too_dry_get_the_records_wet_days_back(generator, daily, rng):
    model = copy.deepcopy(generator)
    likelihood = model._likelihood
    likelihood.offsets.zero_()
    for factors in likelihood.heads[PAST].networks.factors:
        if isinstance(factors, OutcomeFactors):
            factors.prior[:, NUMERIC] -= 0.4

    def wet_share():
        return (model.simulate("2031-01-01", "2038-12-31", seed=0).rain > 0).mean()

    wanted = (daily.rain > 0).mean()
    assert wet_share() < 0.85 * wanted
    forecast = model.forecast(daily, steps=5, n=20, seed=0)
    departures = likelihood.climate.read(model._reader.read(daily).timeline)
    match_frequencies(likelihood, departures, 40_000, rng)
    assert wet_share() == pytest.approx(wanted, rel=0.07)
    pd.testing.assert_frame_equal(model.forecast(daily, steps=5, n=20, seed=0), forecast)
