import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import surflow as sf
from surflow.cli import tour
from surflow.series import exhibits as series_exhibits


@pytest.fixture
def run(surflow, model, fresh_records):
    model.save("m.surflow")
    fresh_records.head(300).to_csv("data.csv", index=False)
    return surflow


def test_help_does_not_import_torch():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "surflow", "--help"],
        capture_output=True,
        text=True,
    )
    assert "gaussianize" in done.stdout
    assert "torch" not in done.stderr and "pandas" not in done.stderr


def test_score_agrees_with_the_library(run, model, fresh_records):
    found, scores = (
        json.loads(run("score m.surflow data.csv --json -o s.csv").out),
        model.log_prob(fresh_records.head(300)),
    )
    assert (found["rows"], found["status"], found["measure"]) == (300, "exact", "mixed")
    assert found["mean_log_likelihood"] == pytest.approx(scores.mean())
    assert sum(term["value"] for term in found["terms"]) == pytest.approx(scores.mean())
    np.testing.assert_allclose(pd.read_csv("s.csv")["log_likelihood"], scores)
    printed = run("score m.surflow data.csv").out
    for part in [
        "beats the baseline",
        "standard error",
        "nats",
        f"{scores.mean():.3f}",
        *fresh_records,
    ]:
        assert part in printed


def test_fit_sample_gaussianize_and_impute(run, briefly):
    assert json.loads(run("inspect data.csv --json").out)["temp"]["step"] == 0.18
    assert (
        "circular:360:10"
        in run(
            "fit data.csv -o c.surflow --column wind=Circular:360 --given site --ignore level"
        ).out
    )
    run("sample c.surflow -n 2 --given data.csv -o new.csv.gz")
    new = pd.read_csv("new.csv.gz")
    assert list(new) == ["site", "temp", "rain", "count", "wind"]
    assert new["site"].tolist() == pd.read_csv("data.csv")["site"].repeat(2).tolist()
    run("gaussianize m.surflow data.csv -o z.npy")
    assert np.load("z.npy").std() == pytest.approx(1, abs=0.08)
    assert "effective" in run("impute m.surflow data.csv -o filled.csv").err
    data, filled = pd.read_csv("data.csv"), pd.read_csv("filled.csv")
    assert filled.notna().all().all()
    pd.testing.assert_frame_equal(filled.where(data.notna()), data)


def test_impute_leaves_other_columns_as_they_are_spelled(run):
    pd.read_csv("data.csv").assign(code="01234", key="12345678901234567").to_csv(
        "more.csv", index=False
    )
    run("impute m.surflow more.csv -o filled.csv -k 2")
    assert pd.read_csv("filled.csv", dtype=str).loc[0, ["code", "key"]].tolist() == [
        "01234",
        "12345678901234567",
    ]


def test_an_array_goes_through_npy_and_csv(run, rng, briefly):
    np.save("x.npy", rng.normal(size=(200, 2)))
    run("fit x.npy -o x.surflow")
    run("sample x.surflow -n 9 -o a.npy")
    run("sample x.surflow -n 9 -o a.csv")
    first, second = (
        json.loads(run(f"score x.surflow {name} --json").out) for name in ("a.npy", "a.csv")
    )
    assert first == second and first["rows"] == 9


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("fit absent.csv -o out", "absent.csv does not exist"),
        ("fit empty.csv -o out", "empty.csv is empty"),
        ("fit header.csv -o out", "no rows"),
        ("fit short.csv -o out", "too few rows"),
        ("fit infinite.csv -o out", "'x' holds inf in line 22"),
        ("fit data.csv -o out --column wind", "NAME=KIND"),
        ("fit data.csv -o out --column snow=continuous", "no column 'snow'"),
        ("fit data.csv -o nowhere/out", "folder does not exist"),
        ("fit data.csv -o data.csv", "also an input"),
        ("score m.surflow short.csv -o out.csv", "no column 'site'"),
        ("score data.csv data.csv", "not a model file"),
        ("score m.surflow data.csv -k 0", "k must be"),
        ("sample m.surflow -n -1 -o out.csv", "0 or more"),
        ("sample m.surflow -n 1 -o out.npy", "cannot hold this table's labels"),
        ("sample m.surflow -n 1 -o out", "must end in"),
    ],
)
def test_bad_input_is_one_message_and_loses_nothing(run, tmp_path, command, cause):
    files = {
        "empty.csv": "",
        "header.csv": "x,y\n",
        "short.csv": "x\n1\n2\n",
        "infinite.csv": "x\n" + "1.5\n" * 20 + "inf\n",
    }
    for name, text in (files | dict.fromkeys(["out", "out.csv", "out.npy"], "earlier")).items():
        (tmp_path / name).write_text(text)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    captured = run(command, status=2)
    assert cause in captured.err and captured.err.count("\n") == 1 and not captured.out
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_users_text_stays_text(run, rng, briefly):
    labels = rng.choice(["=1+1", "\x1b[2J", "[/red]"], 100)
    pd.DataFrame({"[red]x": labels, "y": rng.normal(size=100)}).to_csv("odd.csv", index=False)
    printed = run("fit odd.csv -o odd.surflow").out
    assert "[red]x" in printed and "\x1b" not in printed
    run("sample odd.surflow -n 50 -o new.csv")
    assert set(pd.read_csv("new.csv")["[red]x"]) == {"'=1+1", "\x1b[2J", "[/red]"}
    assert json.loads(run("score odd.surflow new.csv --json").out)["notes"] == []


def test_the_demo_finds_the_impossible_wind(run, monkeypatch, weather, briefly, few_pictures):
    is_near = weather["day"].between(10, 17) & weather["month"].isin([2, 12])
    is_near |= weather["time_hour"].between("2013-11-25", "2013-12-03")
    monkeypatch.setattr(tour, "example_weather", weather[is_near].copy)
    monkeypatch.setattr(series_exhibits, "SHOWN_COLUMNS", 1)
    printed = run("demo folder").out
    assert any("wind_speed" in line and "1048.36" in line for line in printed.splitlines())
    assert "chance of frost" in printed and "a straight line" in printed
    assert "Is the model any good?" in Path("folder/report.html").read_text("utf-8")
    assert Path("folder/answers.png").stat().st_size > 10_000
    run(printed.splitlines()[-1].strip().removeprefix("surflow "))
    assert np.isfinite(
        sf.load("folder/weather.surflow").log_prob(pd.read_csv("folder/samples.csv"))
    ).all()
