"""The sentences that open a report: whether the model is any good, and against what."""

import math

import numpy as np

from surflow.core.ledger import Ledger, verdict

from .checks import Check
from .exhibits import Exhibits, Skills, Verification

# A model is flagged if its errors exceed the plain method's by this share, on so many rows.
SKILL_LIMIT = 0.05
SKILL_ROWS = 100
SCORE_LIMIT = 0.05  # nats a row under the baseline


def judge(ledger: Ledger, exhibits: Exhibits) -> list[Check]:
    """Errors in the data's own units come first, and the score last."""
    named = len(exhibits.verifications) > 1
    verdicts = [_judge_maps(found, named) for found in exhibits.verifications]
    if exhibits.skills and exhibits.skills.columns:
        verdicts.append(_judge_skill(exhibits.skills, exhibits.units))
    if ledger.baseline is not None:
        verdicts.append(_judge_score(ledger, ledger.baseline))
    return verdicts


def _judge_maps(found: Verification, named: bool) -> Check:
    units = f" {found.units}" if found.units else ""
    (_, own), *peers = found.errors.items()
    rivals = " and ".join(f"{errors.crps:.3g} for {name}" for name, errors in peers)
    finding = f"{found.task} The model's mean error is {own.crps:.3g}{units}, against {rivals}."
    is_ahead = all(own.crps <= errors.crps for _, errors in peers)
    title = f"Maps of {found.name}" if named else "Maps"
    return Check(is_ahead, title, finding, "verification")


def _judge_skill(skills: Skills, units: dict[str, str]) -> Check:
    ranked = sorted(skills.columns, key=lambda skill: skill.saving)
    middle = ranked[(len(ranked) - 1) // 2]
    unit = f" {units[middle.column]}" if middle.column in units else ""
    finding = (
        f"Asked to {skills.task}, the model has a mean error of {middle.loss:.3g}{unit} in "
        f"{middle.column}, against {middle.baseline_loss:.3g} for {skills.baseline}: "
        f"{_format_saving(middle.saving)}."
    )
    if len(ranked) > 1:
        worst, best = ranked[0], ranked[-1]
        finding += (
            f" Over {len(ranked)} columns, that runs from {_format_saving(worst.saving)} "
            f"({worst.column}) to {_format_saving(best.saving)} ({best.column})."
        )
    coverage = np.mean([skill.coverage for skill in ranked])
    finding += f" Its 90% ranges hold {coverage:.0%} of the values."
    passed = middle.saving > -SKILL_LIMIT or middle.rows < SKILL_ROWS
    return Check(passed, "Predictions", finding, "skill")


def _format_saving(saving: float) -> str:
    if abs(saving) < 0.005:
        return "the same"
    return f"{abs(saving):.0%} {'less' if saving > 0 else 'more'}"


def _judge_score(ledger: Ledger, baseline: float) -> Check:
    score = ledger.mean_log_likelihood
    is_behind = baseline - score > max(SCORE_LIMIT, ledger.standard_error)
    return Check(math.isfinite(score) and not is_behind, "Score", verdict(ledger), "ledger")
