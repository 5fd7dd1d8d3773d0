import math
import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from seas import small_budget
from stations import daily_weather, every_kind

import surflow as sf
from surflow import api
from surflow.cli import main
from surflow.conditionals.masked import fitting as masked_fitting
from surflow.kernels import dispatch
from surflow.report import figures
from surflow.tables.methods import autoregressive as table
from surflow.tables.methods import masked
from surflow.training import loop
from surflow.training import run as runs

# Programs that tests run in processes of their own. Collecting their doctests would run them here.
collect_ignore = ["simulated_device.py", "on_device.py", "in_parallel.py"]


# The tests' jobs are small and short, but many, so they repay compiling.
dispatch.SMALL_JOB = 0
runs.COMPILING_SECONDS = -math.inf


def cut_short(monkeypatch, share):
    """Ends each training after this share of its steps, and tries only one order of the columns."""
    monkeypatch.setattr(loop, "STAGES", [(1, share)])
    monkeypatch.setattr(table, "_orders", lambda problem: [tuple(range(problem.space.size))])
    # These refine the networks for any known cells, and would take longer than so short a training.
    monkeypatch.setattr(masked_fitting, "MIXTURE_WIDTH", 0)
    monkeypatch.setattr(masked_fitting, "REFITTED", (0, 0))
    monkeypatch.setattr(masked_fitting, "MAX_REPEATS", 1)
    monkeypatch.setattr(masked, "COMPARED_COLUMNS", 0)


@pytest.fixture(autouse=True)
def only_the_likelihood(request, monkeypatch):
    """The tests of these folders ask no questions, so their fits skip the networks for those."""
    if request.path.parent.name in ("io", "schema", "training"):
        monkeypatch.setattr(api, "Options", partial(api.Options, any_cell=False))


@pytest.fixture
def briefly(monkeypatch):
    """For tests of what must hold however well a model fits."""
    cut_short(monkeypatch, 0.01)


@pytest.fixture
def one_step(monkeypatch):
    """For tests of an interface."""
    cut_short(monkeypatch, 1e-9)
    small_budget(monkeypatch, steps=1, examples=1000)


@pytest.fixture
def few_pictures(monkeypatch):
    """Drawing takes most of a report's time."""
    monkeypatch.setattr(figures, "MAX_MARGINALS", 2)
    monkeypatch.setattr(figures, "MAX_PAIRS", 1)


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def surflow(capsys, monkeypatch, tmp_path):
    """Runs the command in a new folder, checks its exit status, and returns what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(command, status=0):
        monkeypatch.setattr(sys, "argv", ["surflow", *command.split()])
        with pytest.raises(SystemExit) as stopped:
            main()
        captured = capsys.readouterr()
        assert stopped.value.code == status, captured.err
        return captured

    return run


def station_records(n, seed):
    """A table with every kind of column, each related to another."""
    rng = np.random.default_rng(seed)
    site = rng.choice(["coast", "hill", "town"], n, p=[0.5, 0.3, 0.2])
    warmth = rng.normal(size=n) + (site == "town")
    frame = pd.DataFrame(
        {
            "site": site,
            "temp": (np.round((50 + 9 * warmth) / 0.18) * 0.18).round(2),
            "level": 2 * warmth + 0.3 * rng.standard_t(5, n),
            "rain": np.where(
                rng.random(n) < 0.3 + 0.3 * (site == "hill"), rng.lognormal(size=n), 0.0
            ),
            "count": rng.poisson(np.exp(0.5 + 0.4 * warmth)),
            "wind": (np.rad2deg(rng.vonmises(0.5 * warmth, 3)) / 10).round() % 36 * 10,
        }
    )
    frame.loc[rng.random(n) < 0.1, "temp"] = np.nan
    return frame


@pytest.fixture(scope="session")
def records():
    return station_records(3000, seed=1)


@pytest.fixture(scope="session")
def fresh_records():
    return station_records(2000, seed=2)


def fit_once(factory, worker_id, name, fit):
    """Parallel workers share a model, once one has fitted it."""
    folder = factory.getbasetemp()
    path = (folder if worker_id == "master" else folder.parent) / f"{name}.surflow"
    if not path.exists():
        with warnings.catch_warnings(action="ignore", category=sf.SurflowWarning):
            fit().save(path)
    return sf.load(path)


@pytest.fixture(scope="session")
def model(records, tmp_path_factory, worker_id):
    columns = {"wind": "circular:360"}
    return fit_once(
        tmp_path_factory, worker_id, "records", lambda: sf.fit(records, columns=columns)
    )


@pytest.fixture(scope="session")
def weather():
    return sf.example_weather()


@pytest.fixture(scope="session")
def daily():
    return daily_weather(0, 2200)


@pytest.fixture(scope="session")
def later():
    return daily_weather(1, 800, start="2011-01-01")


@pytest.fixture(scope="session")
def generator(daily, tmp_path_factory, worker_id):
    return fit_once(
        tmp_path_factory, worker_id, "daily", lambda: sf.fit(daily, time="date", series="station")
    )


@pytest.fixture(scope="session")
def hourly():
    return every_kind(0, 600)


@pytest.fixture(scope="session")
def mixed(hourly, tmp_path_factory, worker_id):
    options = {"time": "time", "given": "sun", "columns": {"wind": "circular:360"}}
    return fit_once(tmp_path_factory, worker_id, "hourly", lambda: sf.fit(hourly, **options))
