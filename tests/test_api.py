"""The public names, signatures and flags.

Run this file to add new ones to api.txt; no line there may go.
"""

import dataclasses
import importlib
import inspect
import re
from pathlib import Path

import typer.main

import surflow as sf
from surflow.cli import app

PINNED = Path(__file__).with_name("api.txt")
MANUAL = (Path(__file__).parents[1] / "docs/api.md").read_text("utf-8")
# Programs read the fields of these, and do not build them.
RESULTS = [
    "ColumnInfo",
    "Comparison",
    "Copies",
    "Estimate",
    "LearningCurve",
    "Ledger",
    "Normalizer",
    "Term",
    "TwoSampleTest",
]
INTERNAL = [
    f"ColumnInfo.{field}" for field in ("decimals", "tolerance", "dtype", "categories", "rules")
]


def public():
    for name in [*sf.__all__, "sklearn"]:
        value = (
            importlib.import_module("surflow.sklearn") if name == "sklearn" else getattr(sf, name)
        )
        yield from (
            ((f"{name}.{n}", getattr(value, n)) for n in value.__all__)
            if inspect.ismodule(value)
            else [(name, value)]
        )


def arguments(name, value):
    """One line for each, so that a new argument only adds a line."""
    yield name
    if name in RESULTS:
        yield from (
            f"{name}.{f.name}"
            for f in dataclasses.fields(value)
            if f"{name}.{f.name}" not in INTERNAL
        )
    elif callable(value) and not (
        inspect.isclass(value)
        and issubclass(value, Exception | str | sf.Model | sf.Prediction | sf.Schema)
    ):
        for position, p in enumerate(inspect.signature(value).parameters.values()):
            is_named = p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
            if is_named and p.name != "self" and not p.name.startswith("_"):
                default = "" if p.default is p.empty else f"={p.default!r}"
                yield f"{name} {'*' if p.kind == p.KEYWORD_ONLY else position} {p.name}{default}"


def surface():
    methods = dict(re.findall(r"::: surflow\.(\S+)\n +options: \{.*members: \[(.*)\]", MANUAL))
    for name, value in public():
        yield from arguments(name, value)
        for method in re.findall(r"\w+", methods.get(name, "")):
            yield from arguments(f"{name}.{method}", getattr(value, method))
    for name, command in typer.main.get_command(app).commands.items():
        for position, option in enumerate(command.params):
            flags = [*option.opts, *option.secondary_opts]
            yield from (
                f"surflow {name} {flag if flag[0] == '-' else f'{position} {flag}'}"
                for flag in flags
            )


def test_the_public_interface_is_the_pinned_one():
    pinned, found = set(PINNED.read_text().splitlines()), set(surface())
    assert not pinned - found, "released programs rely on these"
    assert not found - pinned, "run this file to pin these"


def test_results_keep_their_documented_attributes(model):
    prediction = model.predict({"site": "hill"}, "temp")
    assert prediction.column.name == "temp" and len(prediction.index) == 1
    assert "networks" in prediction.source
    low = [day * 7 % 23 for day in range(200)]
    table = {"tmin": low, "tmax": [value + day % 5 for day, value in enumerate(low)]}
    (rule,) = sf.inspect(table).rules
    assert (str(rule), rule.declared) == ("tmin <= tmax", False) and "200" in rule.evidence


def test_the_manual_lists_every_public_name():
    assert set(re.findall(r"::: surflow\.(\S+)", MANUAL)) == {name for name, _ in public()}


if __name__ == "__main__":
    PINNED.write_text("\n".join(sorted({*surface(), *PINNED.read_text().splitlines()})) + "\n")
