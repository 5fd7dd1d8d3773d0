import numpy as np
import pandas as pd
import pytest
import torch

import surflow as sf
from surflow.conditionals.anomalies.calibration import Calibration
from surflow.conditionals.temporal.shifts import find_shifts, measure_spreads

VALUES = ["rain", "tmin", "tmax"]


def test_a_gap_is_a_bridge_between_its_ends(generator, later):
    truth = later[later.station == "coast"]
    place = np.arange(len(truth)) % 16
    gapped = truth.assign(**truth[VALUES].mask(place[:, None] >= [7] * 3))
    paths = np.array([own.tmin for own in generator.impute(gapped, n=40, seed=0)])
    np.testing.assert_array_equal(paths[0, place < 7], truth.tmin[place < 7])

    # An AR(1) that is known 1 step before and 9 after, or 5 on each side.
    for step, before in [(7, 1), (11, 5), (15, 9)]:
        ends = 1 - 0.64 ** np.array([before, 10 - before])
        expected = 1.62 / 0.6 * np.sqrt(ends.prod() / (1 - 0.64**10))
        assert paths[:, place == step].std(0).mean() == pytest.approx(expected, rel=0.15)
    assert np.diff(paths).std() == pytest.approx(truth.tmin.diff().std(), rel=0.1)
    low, high = np.quantile(paths, [0.05, 0.95], axis=0, method="weibull")
    assert 0.84 < truth.tmin.between(low, high)[place >= 7].mean() < 0.96


def test_other_stations_help_to_fill_a_long_gap(generator, later):
    gapped = later.copy()
    gapped.loc[100:299, VALUES] = np.nan
    errors = []
    for rows in (gapped, gapped[gapped.station == "coast"]):
        median = generator.predict(rows, "tmin").median()
        errors.append(np.abs(median[100:300] - later.tmin[100:300]).mean())
    assert errors[0] < 0.7 * errors[1]


def test_a_prediction_ignores_its_own_cell_and_is_calibrated(generator, later):
    prediction = generator.predict(later, "tmin")
    low, high = prediction.quantile([0.05, 0.95]).T
    assert 0.86 < later.tmin.between(low, high).mean() < 0.95
    changed = later.copy()
    changed.loc[200, "tmin"] -= 6
    shift = generator.predict(changed, "tmin").mean() - prediction.mean()
    assert abs(shift[200]) < 1e-3 and shift[199] < -0.5 and shift[201] < -0.5


def test_imputed_cells_keep_their_kinds_and_rules(mixed, hourly, rng):
    names = list(hourly)[2:]
    gapped = hourly.assign(**hourly[names].mask(rng.random((len(hourly), len(names))) < 0.3))
    filled = mixed.impute(gapped, seed=0)
    pd.testing.assert_frame_equal(filled.mask(gapped.isna()), gapped)
    assert filled.notna().all(axis=None)
    assert (filled.traffic == filled.cars + filled.vans).all()
    assert set(filled.wind) <= set(range(0, 361, 10)) and filled.share.between(0, 1).all()
    turned = (filled.wind - hourly.wind + 180) % 360 - 180
    assert turned[gapped.wind.isna() & (hourly.wind > 0) & (filled.wind > 0)].abs().median() < 50


@pytest.mark.parametrize(
    "arranged",
    [
        lambda frame: frame,
        lambda frame: frame.sort_values("date", kind="stable"),
        lambda frame: frame.set_index("date"),
        lambda frame: frame.set_index(["station", "date"]),
        lambda frame: frame.assign(date=frame.date.dt.strftime("%d.%m.%Y")),
        lambda frame: frame.assign(date=frame.date.dt.strftime("%Y%m%d").astype(int)),
        lambda frame: frame.assign(date=frame.date.dt.date),
        lambda frame: frame.assign(date=frame.date.dt.to_period("D")),
        lambda frame: frame.astype({"station": "category"}),
    ],
)
def test_absent_rows_come_back_filled_and_in_their_places(generator, later, arranged):
    whole = arranged(later)
    lacking = arranged(later.drop([*range(10, 14), 900]))
    filled = generator.impute(lacking, seed=0)
    assert filled.notna().all(axis=None) and (filled.dtypes == whole.dtypes).all()
    if whole.index.dtype.kind == "i":
        pd.testing.assert_frame_equal(filled.loc[lacking.index], lacking)
        filled = (
            filled.sort_values(["station", "date"], kind="stable")
            if whole.date.is_monotonic_increasing
            else filled
        )
        whole = whole.sort_index()
        filled.index = whole.index
    pd.testing.assert_frame_equal(filled.drop(columns=VALUES), whole.drop(columns=VALUES))


def test_spikes_stuck_runs_and_shifts_are_found_and_named(generator, later):
    clean = generator.anomalies(later)
    assert list(clean) == ["score", "p_value", "column", "value", "low", "high", "fault"]
    assert 0.03 < (clean.p_value < 0.1).mean() < 0.17 and (clean.p_value < 0.01).mean() < 0.03

    faulty = later.copy()
    faulty.loc[50, "tmin"] -= 8
    faulty.loc[300:305, "tmin"] = faulty.tmin[299]
    faulty.loc[1000:1049, ["tmin"]] -= 5
    faulty.loc[1300, "rain"] = -3
    faulty.loc[1400, VALUES] = np.nan
    found = generator.anomalies(faulty)
    for rows, column, fault in [
        (slice(50, 50), "tmin", "spike"),
        (slice(300, 305), "tmin", "stuck"),
        (slice(1002, 1047), "tmin", "shift"),
        (slice(1300, 1300), "rain", "spike"),
    ]:
        assert found.loc[rows].p_value.max() < 0.005
        assert set(found.loc[rows].column) == {column} and set(found.loc[rows].fault) == {fault}
    assert found.low[50] <= later.tmin[50] <= found.high[50]
    assert found.p_value[[49, 51, 990, 1060]].min() > 0.01
    assert found.p_value[1400] == 1 and found.column[1400] is None


def test_a_shift_in_white_noise_is_measured_in_standard_errors(rng):
    spreads = measure_spreads([rng.normal(size=50_000)], response=0)
    pulls = rng.normal(size=1000) / 100
    pulls[400:464] += 1
    sizes = find_shifts(pulls, spreads)
    assert np.flatnonzero(sizes).tolist() == list(range(400, 464))
    assert sizes[400] == pytest.approx(64 / np.sqrt(64), rel=0.1)


def test_the_report_sets_the_record_beside_simulations(generator, later, few_pictures, monkeypatch):
    monkeypatch.setattr("surflow.series.exhibits.SHOWN_COLUMNS", 1)
    monkeypatch.setattr("surflow.series.exhibits.MEMBERS", (5, 5))
    faulty = later.copy()
    faulty.loc[300:305, "tmin"] = faulty.tmin[299]
    page = generator.report(faulty)
    for title in ("Seasonal cycle", "Autocorrelation", "Spells at 0", "A forecast", "tmin (stuck)"):
        assert title in page
    assert page.count("tmin (stuck)") < 4
    assert "too few" not in page


def test_a_question_about_one_row_is_sent_to_a_table_model(generator):
    with pytest.raises(sf.SurflowError, match="fit a table, without `time`"):
        generator.predict({"tmin": 3.0}, "tmax")


def test_a_spike_during_another_columns_shift_is_blamed_itself(generator, later):
    faulty = later.copy()
    faulty.loc[1000:1049, "tmin"] -= 5
    faulty.loc[1025, "rain"] = 60.0
    found = generator.anomalies(faulty)
    assert found.loc[1020, ["column", "fault"]].tolist() == ["tmin", "shift"]
    assert found.loc[1025, ["column", "fault"]].tolist() == ["rain", "spike"]


def test_a_lasting_fault_in_the_record_does_not_set_the_scale_of_the_tail(rng):
    statistics = torch.tensor(rng.exponential(size=30_000))
    statistics[:15] = 20.0
    calibration = Calibration(least_scale=0.1, least_p=1e-3)
    calibration.fit(statistics, torch.ones_like(statistics))
    assert calibration.surprise(statistics[:1]).item() > 12  # it is 20 for the clean record


def test_the_expected_range_keeps_the_rules(generator, later):
    faulty = later.copy()
    row = (later.tmax - later.tmin).idxmin()
    faulty.loc[row, "tmin"] = later.tmax[row] + 0.2
    found = generator.anomalies(faulty).loc[row]
    assert found.p_value < 0.01 and not found.low <= found.value <= found.high


def test_the_one_wild_value_of_a_short_record_is_not_taken_as_usual(rng):
    statistics = torch.tensor(rng.exponential(size=700))
    statistics[0] = 30.0
    calibration = Calibration(least_scale=1, least_p=1e-3)
    calibration.fit(statistics, torch.ones_like(statistics))
    assert calibration.surprise(statistics[:1]).item() > 15  # its rank alone gives 6.6


def test_two_wrong_cells_in_a_row_are_a_spike_and_bound_nothing(generator, later):
    faulty = later.copy()
    faulty.loc[200, ["tmin", "tmax"]] = [-9.0, -8.5]  # in July
    found = generator.anomalies(faulty)
    assert found.fault[200] == "spike" and found.low[200] > 0
    assert (found.fault[195:206] != "shift").all()
