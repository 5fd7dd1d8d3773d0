"""The constants that shape a table model come from its file, and not from the code."""

from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pytest
import torch
from fixtures.replay import data_sets

import surflow as sf
from surflow import densities, spaces
from surflow.conditionals.autoregressive.constants import TableConstants
from surflow.conditionals.autoregressive.density import AutoregressiveTable
from surflow.conditionals.column.constants import ColumnConstants
from surflow.schema.columns import ColumnInfo
from surflow.tables.dequantized import Marginals

RELEASED = Path(__file__).parents[1] / "fixtures/format-1"
OTHER_COLUMN = ColumnConstants(0.01, 2.0, 0.5, 2.0, 1, 0.1, 0.0, 0.0)
OTHER_TABLE = TableConstants(OTHER_COLUMN, 4, 3, 2, 8, 64, 2, 2, 32)

pytestmark = pytest.mark.filterwarnings("ignore::surflow.SurflowWarning")


def change_defaults(monkeypatch):
    """Do what a release with other defaults would do."""
    for other in (OTHER_COLUMN, OTHER_TABLE):
        values = tuple(getattr(other, field.name) for field in fields(other))
        monkeypatch.setattr(type(other).__init__.__wrapped__, "__defaults__", values)
    for model in (AutoregressiveTable, Marginals):
        construct = model.__init__.__wrapped__
        monkeypatch.setattr(construct, "__defaults__", (*construct.__defaults__[:-1], OTHER_TABLE))
    keywords = densities.Table.__init__.__wrapped__.__kwdefaults__
    monkeypatch.setitem(keywords, "_constants", OTHER_TABLE)
    assert TableConstants() == AutoregressiveTable().constants == OTHER_TABLE
    assert Marginals([]).constants == densities.Table().model.constants == OTHER_TABLE


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("table-kinds", "unseen"),
        ("table-labels", "many labels"),
        ("table-wide", "wide"),
        ("rbig-kinds", "unseen"),
    ],
)
def test_other_defaults_leave_a_released_model_alone(name, data, monkeypatch):
    rows = data_sets()[data][:8]
    expected = sf.load(RELEASED / f"{name}.surflow").log_prob(rows, seed=0)
    change_defaults(monkeypatch)
    found = sf.load(RELEASED / f"{name}.surflow").log_prob(rows, seed=0)
    np.testing.assert_array_equal(found, expected)


def test_other_defaults_leave_a_released_flow_and_a_new_one_alone(monkeypatch, tmp_path):
    sf.Flow(spaces.Positive(3), [], densities.Table()).save(tmp_path / "new.surflow")
    paths = [RELEASED / "flows/layer-mixed.surflow", tmp_path / "new.surflow"]

    def results(path):
        flow = sf.load(path)
        assert any(isinstance(part, densities.Table) for part in flow.modules())
        context = None if flow.context is None else torch.ones(flow.context.shape)
        torch.manual_seed(0)
        return flow.log_prob(flow.sample(4, context), context).tolist()

    expected = [results(path) for path in paths]
    change_defaults(monkeypatch)
    assert [results(path) for path in paths] == expected


def fingerprint(constants):
    """The shapes and scores of an untrained model that has every kind of column."""
    columns = (
        ColumnInfo("label", "categorical", labels=tuple(range(70))),
        ColumnInfo("month", "rounded", 1.0, 0.0, bounds=(1, 12)),
        ColumnInfo("amount", "continuous", bounds=(0.0, None)),
        ColumnInfo("angle", "circular", origin=0.0, period=1.0),
    )
    table = AutoregressiveTable(outcome_members=2, constants=constants)
    flow = sf.Flow(spaces.Record(columns), [], table)
    x = torch.tensor([[3, 2, 0.1, 0.3], [69, 12, 30, 0.9]], dtype=torch.float64)
    shapes = [tensor.shape for tensor in flow.state_dict().values()]
    return shapes, table.terms(x).tolist()


def test_every_constant_takes_effect():
    usual = TableConstants()
    changed = [
        replace(usual, column=replace(usual.column, **{name: getattr(OTHER_COLUMN, name)}))
        for name in (field.name for field in fields(ColumnConstants))
    ]
    other_table = replace(OTHER_TABLE, outcome_hidden=16)
    changed += [
        replace(usual, **{name: getattr(other_table, name)})
        for name in (field.name for field in fields(TableConstants))
    ]
    expected = fingerprint(usual)
    assert fingerprint(usual) == expected
    for constants in changed:
        assert fingerprint(constants) != expected, constants


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ColumnConstants(reserve=0.5), "between 0 and 1/3"),
        (lambda: ColumnConstants(softness=0), "softness must be a positive"),
        (lambda: ColumnConstants(windings=0), "windings"),
        (lambda: TableConstants(max_inputs=0), "max_inputs"),
        (lambda: TableConstants(padding=8), "padding must be a multiple"),
        (lambda: TableConstants(circular_components=3), "multiple of 2"),
        (lambda: TableConstants(column=None), "must be a ColumnConstants"),
        (lambda: densities.Table(_constants={}), "must be a TableConstants"),
    ],
)
def test_constants_that_give_no_model_are_refused(make, message):
    with pytest.raises(sf.SurflowError, match=message):
        make()
