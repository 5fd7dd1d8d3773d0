"""Tables that are read, drawn from and written in pieces, made small so that there are many."""

import json

import numpy as np
import pandas as pd
import pyarrow
import pytest
from scipy import stats

import surflow as sf
from surflow import api
from surflow.cli import inputs
from surflow.io import tables as files
from surflow.model.options import Options
from surflow.tables import fit as tables
from surflow.tables import sizes
from surflow.tables.methods.problem import Problem


@pytest.fixture
def sorted_file(rng, tmp_path, monkeypatch):
    monkeypatch.setattr(sizes, "SAMPLE_ROWS", (1500, 1500))
    x = np.sort(rng.normal(size=20_000))
    frame = pd.DataFrame(
        {"id": range(len(x)), "x": x, "y": x**2 + 0.3 * rng.normal(size=len(x)), "kind": "usual"}
    )
    frame["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(40, size=len(x)), "D")
    frame.loc[::2, "kind"], frame.loc[12_345, "kind"], frame.loc[777, "y"] = "other", "rare", np.nan
    frame.to_parquet(tmp_path / "t.parquet", row_group_size=1000)
    return frame, tmp_path / "t.parquet"


def test_a_sample_of_a_file_misses_no_label_and_no_missing_value(sorted_file):
    schema = sf.inspect(sorted_file[1])
    assert [column.kind for column in schema.values()] == [
        c.kind for c in sf.inspect(sorted_file[0]).values()
    ]
    assert (
        schema["id"].kind == "row number"
        and "rare" in schema["kind"].labels
        and schema["y"].missing > 0
    )


def test_a_sorted_file_that_is_never_held_whole_gives_the_true_density(sorted_file, rng):
    model = sf.fit(sorted_file[1], given="x", ignore="kind")
    x = rng.normal(size=4000)
    noise = 0.3 * rng.normal(size=4000)
    truth = -((noise / 0.3) ** 2) / 2 - np.log(0.3 * np.sqrt(2 * np.pi))
    assert model.log_prob(pd.DataFrame({"x": x, "y": x**2 + noise})).mean() == pytest.approx(
        truth.mean(), abs=0.04
    )


@pytest.mark.parametrize("validation", [None, "day"])
@pytest.mark.parametrize("source", [0, 1], ids=["frame", "file"])
def test_draws_reach_the_whole_table_but_no_held_out_row(
    sorted_file, monkeypatch, source, validation
):
    def stop(problem: Problem):
        raise StopIteration(problem)

    monkeypatch.setattr(tables, "recipe", lambda method: stop)
    with pytest.raises(StopIteration) as stopped:
        sf.fit(sorted_file[source], validation=validation)
    problem, days = stopped.value.value, sorted_file[0].set_index("x")["day"]
    drawn, held = (
        np.concatenate([problem.draw().x[:, 0] for _ in range(12)]),
        problem.held_out().x[:, 0].numpy(),
    )
    assert len(drawn) == 12 * problem.training and len(set(drawn)) > 6 * problem.training
    assert abs(drawn[: problem.training].mean()) < 0.1 and not set(drawn) & set(held)
    assert not (validation and set(days[drawn]) & set(days[held]))


@pytest.mark.parametrize("ending", ["csv", "parquet", "xlsx"])
def test_commands_in_pieces_agree_with_the_library(surflow, model, monkeypatch, ending):
    monkeypatch.setattr(inputs, "PIECE_VALUES", 4000)
    monkeypatch.setattr(files, "PIECE_VALUES", 1)
    model.save("m")
    surflow(f"sample m -n 2100 -o new.{ending}")
    new = getattr(pd, {"xlsx": "read_excel"}.get(ending, f"read_{ending}"))(f"new.{ending}")
    assert len(new) == 2100 and new["level"].is_unique
    found, wanted = (
        json.loads(surflow(f"score m new.{ending} --json -o s.npy").out),
        model.ledger(new),
    )
    assert (
        found["mean_log_likelihood"],
        found["standard_error"],
        found["baseline"],
    ) == pytest.approx((wanted.mean_log_likelihood, wanted.standard_error, wanted.baseline))
    np.testing.assert_allclose(np.load("s.npy"), model.log_prob(new), atol=1e-5)
    assert "at most 1,048,575" in surflow("sample m -n 2000000 -o many.xlsx", status=2).err


def test_another_librarys_table_is_not_matched_by_position(model, records):
    backwards = pyarrow.Table.from_pandas(records.iloc[:, ::-1])
    np.testing.assert_array_equal(model.log_prob(backwards), model.log_prob(records))


def test_a_wide_table_finds_its_far_apart_pairs(rng):
    x = rng.normal(size=(1500, 72))
    x[:, -1] = x[:, 3] + 0.1 * rng.normal(size=1500)
    model = sf.fit(x[:1000], given=range(71))
    assert model._table.factors[0].chosen.shape[1] > 0
    assert model.log_prob(x[1000:]).mean() == pytest.approx(
        -np.log(0.1 * np.sqrt(2 * np.pi * np.e)), abs=0.15
    )
    drawn = model.sample(1, given=x[1000:], seed=0)
    assert (drawn[:, -1] - drawn[:, 3]).std() == pytest.approx(0.1, abs=0.04)


def test_a_wide_table_out_of_time_leaves_out_what_it_can(rng):
    x = rng.normal(size=(600, 40)).cumsum(1) / np.arange(1, 41) ** 0.5  # each is standard normal
    with (
        pytest.warns(sf.SurflowWarning, match="passed before training"),
        pytest.warns(sf.SurflowWarning, match="too short to prepare predict"),
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr(api, "Options", Options)  # this folder's fits skip those networks anyway
        model = sf.fit(x[:400], time_limit=1e-3)
    independent = stats.norm.logpdf(x[400:]).sum(1).mean()
    assert model.log_prob(x[400:]).mean() == pytest.approx(independent, abs=1.5)
    assert model.sample(1000, seed=0).std() == pytest.approx(1, abs=0.1)
