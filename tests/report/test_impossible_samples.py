"""The report's check for impossible samples, and the columns by which samples are told apart."""

import numpy as np
import pandas as pd
import pytest

import surflow as sf
from surflow.report.checks import check_plausibility
from surflow.report.two_sample import tell_apart
from surflow.schema.inspection import Schema, describe_columns
from surflow.tables.impossible import judge_samples


def weather_rows(rng, rows):
    tmin = rng.normal(5, 5, rows).round(1)
    return pd.DataFrame(
        {
            "tmin": tmin,
            "tmax": (tmin + rng.gamma(2, 2, rows)).round(1),
            "wind": (6 * rng.weibull(2, rows)).round(1),
            "humidity": (100 * rng.beta(5, 2, rows)).round(),
            "loss": rng.pareto(1.5, rows),
            "note": rng.choice([5, 10, 20, 50], rows),
        }
    )


def check(data, samples):
    """Judge as for an older model, whose schema has no limits and no rules."""
    free = sf.Column("rounded", bounds=(None, None), atoms=())
    declared = dict.fromkeys(["wind", "humidity", "note"], free)
    schema = Schema(describe_columns(data, declared, left_out={}, given=[]))
    return check_plausibility(judge_samples(schema, list(schema.values()), data, samples))


@pytest.mark.parametrize("rows", [25, 100, 600])
def test_samples_from_the_truth_pass(rows, rng):
    for _ in range(2):
        outcome = check(weather_rows(rng, rows), weather_rows(rng, 20_000))
        assert outcome.passed, outcome.finding


@pytest.mark.parametrize(
    ("name", "value", "count", "finding"),
    [
        ("humidity", 151, 1, "in 1, humidity is outside 0 to 100, such as 151"),
        ("wind", -6, 1, "in 1, wind is under 0, such as -6"),
        ("wind", -0.1, 400, "in 400, wind is under 0, such as -0.1"),
        ("tmax", 236, 2, "in 2, tmax is far outside the data's"),
        ("loss", 4.5e13, 1, "in 1, loss is far outside the data's"),
        ("note", 15, 400, "in 400, note is off the data's list, such as 15"),
        ("tmax", -15, 400, "the rule tmin <= tmax is broken"),
    ],
)
def test_each_kind_of_impossible_sample_is_named(name, value, count, finding, rng):
    samples = weather_rows(rng, 20_000)
    samples.loc[: count - 1, name] = value
    outcome = check(weather_rows(rng, 600), samples)
    assert not outcome.passed and finding in outcome.finding


def test_a_report_flags_a_model_that_lacks_the_datas_limits(rng, briefly, few_pictures):
    data = weather_rows(rng, 1300)[["wind", "humidity", "tmin"]]
    wrong = data[:300].assign(humidity=data["humidity"] + 25)
    page = sf.fit(wrong, given=["tmin"]).report(data[300:])
    assert "humidity is outside 0 to 100" in page
    assert "It goes by <b>humidity</b>" in page


def test_a_limit_that_training_passed_is_no_limit(rng, briefly, few_pictures):
    year = pd.DataFrame({"balance": rng.normal(5, 5, 1200).round(1)})
    mild = year[year["balance"] > 0]
    assert sf.inspect(mild)["balance"].bounds[0] is not None
    assert "balance is under" not in sf.fit(year).report(mild)


def test_the_classifier_ignores_the_last_digit_of_a_float(rng):
    real, samples = (pd.DataFrame({"wind": 1.15078 * rng.poisson(8, 2000)}) for _ in "12")
    real["wind"] = np.nextafter(real["wind"], 0)
    assert sf.two_sample_test(real[:1200], samples).accuracy < 0.55
    assert sf.two_sample_test(real, samples + rng.normal(0, 1e-4, (2000, 1))).accuracy > 0.9


def test_the_classifier_names_a_shifted_column_and_a_broken_pair(rng):
    real, samples = (pd.DataFrame(rng.normal(size=(1500, 5)), columns=[*"abcde"]) for _ in "12")
    assert tell_apart(real, samples.assign(d=samples["d"] + 1), seed=0)[1] == ["d"]
    linked = real.assign(e=0.9 * real["b"] + np.sqrt(0.19) * real["e"])
    assert sorted(tell_apart(linked, samples, seed=0)[1]) == ["b", "e"]
