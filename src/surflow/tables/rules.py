"""A table's rules, at the two ends of a fit: taking them on, and naming them in a ledger."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch

from surflow.common.errors import SurflowError
from surflow.conditionals.rules import RuleSet
from surflow.schema.columns import ColumnInfo, Name
from surflow.schema.frames import to_matrix
from surflow.schema.inspection import Schema
from surflow.schema.rule import Rule
from surflow.schema.rules.check import breaks
from surflow.schema.rules.collect import with_rules
from surflow.schema.rules.declared import describe_row, read_rules, remedy
from surflow.schema.rules.syntax import quote, quote_rules

VALUES_AT_ONCE = 2**21
NAMED_IN_LEDGER = 40


def add_rules(
    frame: pd.DataFrame, columns: Sequence[ColumnInfo], texts: Sequence[str], find: bool
) -> list[ColumnInfo]:
    """Give the frame's columns the declared rules, and with `find` those that its rows show."""
    schema = Schema(columns)
    declared = read_rules(texts, frame, schema)
    _require_consistent(declared, frame, schema)
    _require_each_kept(declared, frame, schema, "")
    described = with_rules(frame, columns, declared, find)
    _require_kept_together(Schema(described), frame, "")
    return described


def require_rules_kept(schema: Schema, frame: pd.DataFrame, where: str) -> None:
    """Refuse a plain frame with a row that breaks a declared rule. Absent columns are unknown.

    Args:
        where: names the frame in the message, as in "the validation data".
    """
    declared = [rule for rule in schema.rules if rule.declared]
    _require_each_kept(declared, frame, schema, f"{where}, in ")
    _require_kept_together(schema, frame, f"{where}, in ")


def _require_each_kept(
    rules: Sequence[Rule], frame: pd.DataFrame, schema: Schema, where: str
) -> None:
    broken = [(breaks(rule, frame, schema), rule) for rule in rules]
    broken = [(rows, rule) for rows, rule in broken if rows.any()]
    if broken:
        rows, rule = min(broken, key=lambda pair: int(pair[0].argmax()))
        row = describe_row(frame, int(rows.argmax()), rule.columns)
        raise SurflowError(
            f"The rule {quote(rule.text)} is broken in {where}{row}. {remedy(int(rows.sum()))}"
        )


def _require_kept_together(schema: Schema, frame: pd.DataFrame, where: str) -> None:
    """Refuse a row in which declared rules leave no value for a gap, as in 5 <= ? <= 3."""
    declared = [rule for rule in schema.rules if rule.declared and rule.relation != "copy"]
    names = {name for rule in declared for name in rule.columns}
    columns = [column for column in schema.values() if column.name in names]
    if not columns:
        return
    labels = set(map(str, frame.columns))
    has = np.array([str(column.name) in labels for column in columns])
    present = [column for column in columns if str(column.name) in labels]
    x = np.full((len(frame), len(columns)), np.nan)
    x[:, has] = to_matrix(frame, present)

    rules = RuleSet(columns)
    incomplete = np.flatnonzero(np.isnan(x).any(1))
    at_once = max(1, VALUES_AT_ONCE // max(len(columns), rules.longest_list))
    for start in range(0, len(incomplete), at_once):
        rows = incomplete[start : start + at_once]
        found = rules.first_broken(torch.from_numpy(x[rows]))
        if found:
            position, culprits = found
            involved = {name for rule in culprits for name in rule.columns}
            shown = [column.name for column in present if column.name in involved]
            row = describe_row(frame, rows[position], shown or [c.name for c in present])
            raise SurflowError(
                f"No value for a gap can keep {quote_rules(culprits)} in {where}{row}. Correct "
                "the data, or drop a rule."
            )


def _require_consistent(rules: Sequence[Rule], frame: pd.DataFrame, schema: Schema) -> None:
    """Refuse orders and sums that no row at all could keep."""
    linear = [rule for rule in rules if rule.linear]
    if len(linear) < 2:
        return
    # A complete row that keeps them all shows that they can be kept.
    broken = np.any([breaks(rule, frame, schema) for rule in linear], axis=0)
    names = list(dict.fromkeys(name for rule in linear for name in rule.columns))
    is_complete = ~np.isnan(to_matrix(frame, [schema[name] for name in names])).any(1)
    if (is_complete & ~broken).any() or _are_feasible(linear, names):
        return

    for rule in list(linear):  # leave out each that has no part in the contradiction
        others = [other for other in linear if other is not rule]
        if others and not _are_feasible(others, names):
            linear = others
    message = f"No row can keep {quote_rules(linear)}: they contradict each other."
    broken = np.any([breaks(rule, frame, schema) for rule in linear], axis=0)
    if broken.any():
        involved = list(dict.fromkeys(name for rule in linear for name in rule.columns))
        row = describe_row(frame, int(broken.argmax()), involved)
        message += f" The first to break one is {row}."
    raise SurflowError(f"{message} Correct or drop one of them.")


def _are_feasible(rules: Sequence[Rule], names: Sequence[Name]) -> bool:
    """Whether some numbers keep all the rules. The program widens the strict ones' margin."""
    from scipy.optimize import linprog  # slow to import, and needed only for a refusal

    matrix = []
    limits = []
    for rule in rules:
        terms = dict(zip(rule.columns, rule.coefficients, strict=True))
        for sign in (1, -1) if rule.relation == "=" else (1,):
            matrix.append([*(sign * terms.get(name, 0) for name in names), rule.relation == "<"])
            limits.append(sign * rule.constant)
    bounds = [*[(None, None)] * len(names), (0, 1)]
    result = linprog([0] * len(names) + [-1], matrix, limits, bounds=bounds)
    return bool(result.status != 2 and (not result.success or result.x[-1] > 0))


def name_rules(schema: Schema, is_flow: bool) -> list[str]:
    """Name the rules for a ledger."""
    notes = []
    for declared, title in [(True, "Declared rules"), (False, "Rules found in the data")]:
        texts = [rule.text for rule in schema.rules if rule.declared == declared]
        if len(texts) > NAMED_IN_LEDGER:
            texts[NAMED_IN_LEDGER:] = [f"and {len(texts) - NAMED_IN_LEDGER:,} more"]
        if texts:
            notes.append(f"{title}: {'; '.join(texts)}.")
    if is_flow and any(rule.relation != "copy" for rule in schema.rules):
        notes.append("A flow's samples keep the rules, but its score gains nothing by them.")
    return notes


def notes_on_rules(schema: Schema, frame: pd.DataFrame) -> list[str]:
    """Count for a ledger the rows of a plain frame that break each rule."""
    notes = []
    for rule in schema.rules:
        count = int(breaks(rule, frame, schema).sum())
        if count:
            fate = "which has probability zero" if rule.declared else "scored as very unlikely"
            noun = "value" if count == 1 else "values"
            notes.append(f"{rule.text}: {count:,} {noun} against this rule, {fate}.")
    return notes
