"""The report's skill of each column, and its odd rows."""

import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import surflow as sf
from surflow.core.ledger import Ledger
from surflow.report.exhibits import Exhibits, Skill, Skills
from surflow.report.verdicts import judge
from surflow.series.skill import measure_skill as series_skill
from surflow.tables.skill import measure_skill


def test_skill_is_that_of_the_predictions_beside_the_marginal(model, fresh_records):
    rows = fresh_records[:400]
    skills = {s.column: s for s in measure_skill(model._cells, model._matrix(rows)).columns}
    assert list(skills) == list(rows)
    level = skills["level"]
    assert level.loss == pytest.approx(model.predict(rows, "level").crps(rows).mean(), rel=1e-4)
    x = fresh_records.level.to_numpy()
    of_ensemble = np.abs(x[:400, None] - x).mean() - np.abs(x[:, None] - x).mean() / 2
    assert level.baseline_loss == pytest.approx(of_ensemble, rel=0.02)
    assert skills["temp"].rows == rows.temp.count()
    assert all(0.84 < s.coverage < 0.96 for s in skills.values())


def test_a_series_is_set_beside_a_straight_line(generator, later):
    rows = later.groupby("station").head(300).sample(frac=1, random_state=0)
    skills = series_skill(generator._gaps, generator._reader.read(rows))
    tmax = next(skill for skill in skills.columns if skill.column == "tmax")
    by_station = rows.sort_values("date").groupby("station")["tmax"]
    errors = (rows["tmax"] - (by_station.shift(1) + by_station.shift(-1)) / 2).dropna()
    assert tmax.rows == len(errors)
    crps = pd.Series(generator.predict(rows, "tmax").crps(rows), rows.index)
    assert tmax.loss == pytest.approx(crps[errors.index].mean(), rel=0.01)
    # The CRPS of a normal with the errors' own deviation.
    assert tmax.baseline_loss == pytest.approx(errors.std() / np.sqrt(np.pi), rel=0.03)


def test_a_model_that_is_behind_the_plain_method_is_flagged():
    behind = Skills([Skill("rain", False, 500, 1.2, 1.0, 0.9)], 0, "guess", "the mean")
    ledger = Ledger(500, -3.0, 0.01, "exact", "mass", (), baseline=-2.5)
    predictions, score = judge(ledger, Exhibits([], skills=behind))
    assert not predictions.passed and "against 1 for the mean: 20% more" in predictions.finding
    assert not score.passed and "worse than the baseline" in score.finding


def test_a_field_has_its_units_in_the_skill_and_the_odd_rows(rng, one_step, few_pictures):
    values = rng.gamma(2, 3, (20, 4, 5))
    rain = xr.DataArray(values, dims=("time", "y", "x"), name="rain", attrs={"units": "mm"})
    model = sf.fit(rain, patch=1, progress=False)
    rain[3, 1, 2] = 117
    text = " ".join(re.sub("<[^>]+>", " ", model.report(rain)).split())
    low, high = re.search(r"observed 117 mm, expected ([\d.]+) to ([\d.]+)", text).groups()
    assert 0 <= float(low) < 1 and 15 < float(high) < 40
    assert re.search(r"rain\S* [\d.]+ mm [\d.]+ mm", text)
