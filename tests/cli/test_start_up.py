"""What needs no model must not wait for PyTorch, nor a small or hurried job for Numba."""

import os
import subprocess
import sys

import numpy as np
import pytest
from seas import gaussian

from surflow.arrays.methods import IMAGE_METHODS, SEQUENCE_METHODS
from surflow.kernels import dispatch
from surflow.model.options import METHODS, TOKEN_METHODS
from surflow.tables.methods.choice import RECIPES

PROGRAM = """
import sys
from surflow.cli import main
try:
    main()
except SystemExit as stop:
    print(stop.code, sorted({"torch", "numba"} & set(sys.modules)))
"""


@pytest.fixture
def files(records, model, tmp_path):
    records[:200].to_csv(tmp_path / "rows.csv", index=False)
    records[:200].drop(columns="rain").to_csv(tmp_path / "short.csv", index=False)
    (tmp_path / "empty.csv").touch()
    gaussian(2, 0).to_netcdf(tmp_path / "field.nc")
    np.savez(tmp_path / "images.npz", np.arange(640, dtype="uint8").reshape(10, 8, 8))
    model.save(tmp_path / "model")
    return tmp_path


def run(folder, *arguments, **environment):
    done = subprocess.run(
        [sys.executable, "-c", *arguments],
        cwd=folder,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert not done.returncode, done.stderr
    return done.stdout.splitlines()[-1], done.stderr


@pytest.mark.parametrize(
    ("command", "error"),
    [
        ("inspect rows.csv", ""),
        ("inspect field.nc", ""),
        ("inspect images.npz", ""),
        ("score absent.surflow rows.csv", "does not exist"),
        ("sample rows.csv -n 1 -o out.csv", "not a model file"),
        ("score model short.csv", "no column 'rain'"),
        ("anomalies model empty.csv", "empty.csv"),
        ("fit rows.csv -o rows.csv", "also an input"),
        ("fit empty.csv -o m", "empty.csv"),
        ("fit rows.csv -o m --method best", "no method"),
        ("fit rows.csv -o m --target snow", "no column 'snow'"),
    ],
)
def test_neither_is_imported(command, error, files):
    imported, told = run(files, PROGRAM, *command.split())
    assert imported == f"{2 if error else 0} []"
    assert error in told


SMALL_JOBS = """
import sys
import pandas as pd
import surflow as sf
from surflow.training import loop
loop.STAGES = [(1, 0.01)]
rows = pd.read_csv("rows.csv")[["site", "temp", "rain"]]
model = sf.fit(rows)
model.ledger(rows), model.sample(50), model.impute(rows), model.anomalies(rows)
model.degaussianize(model.gaussianize(rows)), model.predict(rows, "temp").median()
print("numba" in sys.modules)
"""


def test_small_jobs_need_no_numba(files):
    assert run(files, SMALL_JOBS)[0] == "False"


def test_a_small_job_scores_as_the_kernels_do(model, fresh_records, monkeypatch):
    fused = model.log_prob(fresh_records), model.gaussianize(fresh_records, seed=0)
    monkeypatch.setattr(dispatch, "SMALL_JOB", 10**6)
    plain = model.log_prob(fresh_records), model.gaussianize(fresh_records, seed=0)
    assert (plain[0] != fused[0]).any()
    np.testing.assert_allclose(plain[0], fused[0], atol=1e-4)
    np.testing.assert_allclose(plain[1], fused[1], atol=1e-10)


SHORT_LIMIT = """
import pathlib
import numpy as np
import surflow as sf
model = sf.fit(np.random.default_rng(0).normal(size=(9000, 2)), time_limit=3)
print(len(list(pathlib.Path("cache").rglob("*.nbc"))))
"""


def test_a_short_time_limit_compiles_nothing(tmp_path):
    compiled, told = run(tmp_path, SHORT_LIMIT, NUMBA_CACHE_DIR=str(tmp_path / "cache"))
    assert compiled == "0"
    assert "no time to compile" in told


def test_every_method_has_its_name_checked():
    assert set(METHODS) == {*RECIPES, *IMAGE_METHODS, *SEQUENCE_METHODS}
    assert set(TOKEN_METHODS) == set(SEQUENCE_METHODS)
