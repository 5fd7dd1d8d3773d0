"""What changed between the formats of the model file, so that the code need not remember it.

A file holds each object's registered name, its constructor's arguments, and its tensors by their
attribute paths. Loading takes an older file through `UPGRADES`, one format at a time.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from surflow.common.types import Json

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class Change:
    """How one registered class differs in the next format.

    Attributes:
        name: its new registered name, if it has one.
        arguments: new arguments, with the values that older files relied on.
        renamed_arguments: new names by old ones.
        renamed_tensors: for a regular expression that matches the start of an attribute path
            below the object, what replaces that start.
    """

    name: str | None = None
    arguments: Mapping[str, Json] = field(default_factory=dict)
    renamed_arguments: Mapping[str, str] = field(default_factory=dict)
    renamed_tensors: Mapping[str, str] = field(default_factory=dict)


# What the code of format 1 fixed for every table model. These values must never change.
_TABLE_CONSTANTS_1: Json = {
    "class": "TableConstants",
    "settings": {
        "column": {
            "class": "ColumnConstants",
            "settings": {
                "reserve": 1e-4,
                "ease": 4.0,
                "softness": 0.25,
                "tail_slope": 4.0,
                "windings": 3,
                "widest_on_a_circle": 0.2,
                "tail_share": 0.0,
                "wild_reserve": 0.0,
            },
        },
        "one_hot_limit": 64,
        "code_length": 16,
        "small_lattice": 32,
        "max_inputs": 320,
        "outcome_hidden": 32,
        "many_outcomes": 500,
        "circular_components": 8,
        "padding": 16,
    },
}
_ENCODER = r"((?:encoders|given)\.\d+)"
_TABLE_TENSORS_1 = {
    r"(factors\.\d+)\.doubt": r"\1.marginal_weight",
    rf"{_ENCODER}\.(axis|log_frequencies)": r"\1.coding.\2",
    rf"{_ENCODER}\.curve": r"\1.coding.marginal",
    rf"{_ENCODER}\.(slopes|spreads)": r"\1.regression.\2",
    rf"{_ENCODER}\.levels": r"\1.regression.intercepts",
    rf"{_ENCODER}\.reach": r"\1.regression.limits",
}

# The same for every model with a forward operator.
_INVERSE_CONSTANTS_1: Json = {
    "class": "fields.InverseConstants",
    "settings": {
        "reach": 2,
        "site_features": 5,
        "components": 4,
        "hidden": [64, 64],
        "profile_components": 4,
        "profile_coupling_hidden": [64],
        "profile_affine_hidden": [32],
        "kriged": False,
    },
}

# From each format to the next, by the class's registered name in the older of the two.
UPGRADES: dict[int, dict[str, Change]] = {
    1: {
        "Bridge": Change("DequantizedTable"),
        "densities.Table": Change(arguments={"_constants": _TABLE_CONSTANTS_1}),
        "fields.Observed": Change(
            "fields.InverseModel",
            arguments={"constants": _INVERSE_CONSTANTS_1},
            renamed_arguments={
                "amounts": "zero_inflated",
                "local": "by_place",
                "unidentified": "observed_only",
            },
            renamed_tensors={
                r"_places\.level": "_problem.climatology.overall_mean",
                r"_places\.mean": "_problem.climatology.mean",
                r"_places\.site": "_problem.climatology.site_features",
                r"_places\.gaps": "_problem.climatology.missing",
                r"(_models\.\d+)\.readout": r"\1.denoiser",
                r"(_models\..*)\.soft": r"\1.log_offset",
                r"(_models\..*)\.own": r"\1.value_scaler",
                r"(_models\..*)\.given": r"\1.condition_scaler",
                r"_models": "_problem.densities",
            },
        ),
        "Marginals": Change(
            arguments={"constants": _TABLE_CONSTANTS_1}, renamed_tensors=_TABLE_TENSORS_1
        ),
        "Reserve": Change(arguments={"probability": 1e-4}),
        "TableModel": Change(
            "AutoregressiveTable",
            arguments={
                "frequencies": 0,
                "embeddings": False,
                "products": 0,
                "stack_hidden": 0,
                "constants": _TABLE_CONSTANTS_1,
            },
            renamed_tensors=_TABLE_TENSORS_1,
        ),
    },
}
FORMAT = max(UPGRADES) + 1  # the one that is written


def upgrade_description(description: Json, version: int) -> Json:
    """A description from a file of this format, as the current format would have it."""
    for older in range(version, FORMAT):
        description = _apply_changes(description, UPGRADES[older])
    return description


def _apply_changes(node: Json, changes: Mapping[str, Change]) -> Json:
    if isinstance(node, list):
        return [_apply_changes(item, changes) for item in node]
    if not isinstance(node, dict):
        return node
    name = node.get("class")
    settings = node.get("settings")
    if not isinstance(name, str) or not isinstance(settings, dict):
        return {key: _apply_changes(value, changes) for key, value in node.items()}
    change = changes.get(name, Change())
    upgraded = dict(change.arguments)
    for key, value in settings.items():
        upgraded[change.renamed_arguments.get(key, key)] = _apply_changes(value, changes)
    return {"class": change.name or name, "settings": upgraded}


def upgrade_paths(paths: list[str], model: "nn.Module", version: int) -> list[str]:
    """The attribute paths in `model` of the tensors that a file of this format names so."""
    # Outer modules come first, so each path has its new start by the time an inner one is met.
    for prefix, module in model.named_modules(remove_duplicate=False):
        start = re.escape(f"{prefix}.") if prefix else ""
        for change in _changes_since(version, getattr(module, "_registered_as", "")):
            for old, new in change.renamed_tensors.items():
                pattern = re.compile(rf"(?<=^{start}){old}\b")
                paths = [pattern.sub(new, path) for path in paths]
    return paths


def _changes_since(version: int, name: str) -> list[Change]:
    """Those of the class that has this registered name today, the oldest first."""
    found: list[Change] = []
    for older in reversed(range(version, FORMAT)):
        for old_name, change in UPGRADES[older].items():
            if (change.name or old_name) == name:
                found.insert(0, change)
                name = old_name
                break
    return found
