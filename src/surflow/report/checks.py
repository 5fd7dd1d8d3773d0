"""The checks at the top of a report.

A check fails only if what it finds is both beyond chance and large enough to matter, since with
many rows even the slightest fault is significant.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from surflow.core.ledger import Ledger
from surflow.plots.residuals import miscalibration

from .exhibits import Breach, Plausibility
from .two_sample import TwoSampleTest

SIGNIFICANCE = 0.01

# What is large enough to matter.
CALIBRATION_LIMIT = 0.03  # between a quantile's level and the share of the values under it
CORRELATION_LIMIT = 0.1  # between two columns of normal scores
ACCURACY_LIMIT = 0.6  # of the classifier that tells samples from data
FAR = 4.0  # a normal score beyond ± this is in the far tail
BREACHES_NAMED = 3


class Check(NamedTuple):
    """The outcome of one check, as the page shows it."""

    passed: bool
    title: str
    finding: str
    section: str  # the id of the page's section that has the details


def check_ledger(ledger: Ledger, validation: Ledger | None, scores: np.ndarray) -> list[Check]:
    """Check the score against that of the rows held out in training.

    Args:
        ledger: that of the report's data.
        validation: that of the held-out rows, if it can be compared.
        scores: the log-likelihood of each row of the report's data.
    """
    impossible = int(np.isneginf(scores).sum())
    if impossible:
        finding = f"{impossible:,} have no probability, as beyond a declared bound."
        return [Check(False, "Impossible rows", finding, "unlikely")]
    if validation is None:
        return []
    error = math.hypot(ledger.standard_error, validation.standard_error)
    if not math.isfinite(error):
        return []
    one_draw_score = ledger.mean_log_likelihood - ledger.gain  # as the held-out rows were scored
    shift = one_draw_score - validation.mean_log_likelihood
    passed = abs(shift) <= max(3 * error, 0.1 * np.nanstd(scores))
    side = "under" if shift < 0 else "over"
    finding = (
        f"These rows score {abs(shift):,.2f} ± {error:,.2f} nats {side} those that the fit set "
        "aside to test itself."
    )
    if not passed:
        if shift < 0:
            finding += " The data has changed, or the model overfits."
        else:
            finding += " Are they easier, or did the model train on them?"
    return [Check(passed, "Like the training data", finding, "ledger")]


def check_normal_scores(z: pd.DataFrame) -> list[Check]:
    """Check that the columns of z are standard normal, also in their tails, and uncorrelated."""
    return [_check_calibration(z), _check_tails(z), *_check_correlations(z)]


def _check_calibration(z: pd.DataFrame) -> Check:
    errors = miscalibration(z).abs().max()  # for each column
    # The Dvoretzky-Kiefer-Wolfowitz inequality, with a union bound over the columns.
    by_chance = math.sqrt(math.log(2 * len(errors) / SIGNIFICANCE) / (2 * len(z)))
    limit = max(by_chance, CALIBRATION_LIMIT)
    points = 100 * errors.max()
    finding = f"Stated chances miss the real frequencies by up to {points:.1f} percentage points"
    if len(errors) > 1:
        finding += f" (in {errors.idxmax()})"
    finding += f"; the limit is {100 * limit:.1f}."
    return Check(errors.max() <= limit, "Calibration", finding, "calibration")


def _check_tails(z: pd.DataFrame) -> Check:
    far = int((z.abs() > FAR).sum().sum())
    expected = z.count().sum() * math.erfc(FAR / math.sqrt(2))
    finding = (
        f"The model expects {expected:.1f} values to lie over {FAR:g} standard deviations from its "
        f"predictions, and finds {far:,}."
    )
    return Check(far <= 3 + 5 * expected, "Extremes", finding, "calibration")


def _check_correlations(z: pd.DataFrame) -> list[Check]:
    correlations = np.triu(z.corr().fillna(0).abs(), 1)
    if not correlations.any():
        return []
    largest = correlations.max()
    i, j = np.unravel_index(correlations.argmax(), correlations.shape)
    # A normal tail bound, with a union bound over the pairs.
    by_chance = math.sqrt(2 * math.log(len(correlations) ** 2 / SIGNIFICANCE) / len(z))
    passed = largest <= max(by_chance, CORRELATION_LIMIT)
    pair = f"{z.columns[i]} and {z.columns[j]}"
    finding = f"The largest correlation that the model misses is {largest:.2f}, between {pair}."
    return [Check(passed, "Relations", finding, "calibration")]


def check_samples(test: TwoSampleTest, columns: Sequence[str] = ()) -> Check:
    """Check that a classifier can hardly tell the samples from the data.

    Args:
        test: the classifier's result.
        columns: those that it relies on, the chief one first.
    """
    passed = test.accuracy < ACCURACY_LIMIT or test.p_value > SIGNIFICANCE
    finding = (
        f"A classifier tells the model's samples from the data {test.accuracy:.0%} of the time; "
        "50% is guessing."
    )
    if columns and not passed:
        finding += f" It goes by {', '.join(columns)}."
    return Check(passed, "Realistic samples", finding, "two-sample")


def check_plausibility(plausibility: Plausibility) -> Check:
    """Check that no sample breaks a limit or a rule, or lies far beyond the data."""
    faults = [breach for breach in plausibility.breaches if is_fault(breach, plausibility)]
    if not faults:
        finding = f"The data's limits and rules hold in {plausibility.samples:,} samples"
        if plausibility.breaches:
            finding += ", but for some that the data may keep by chance"
        return Check(True, "Possible samples", f"{finding}.", "impossible")

    faults.sort(key=lambda breach: -breach.in_samples)
    named = [f"in {fault.in_samples:,}, {fault.what}" for fault in faults[:BREACHES_NAMED]]
    if len(faults) > BREACHES_NAMED:
        named.append(f"and {len(faults) - BREACHES_NAMED} more")
    finding = f"Of {plausibility.samples:,} samples: {'; '.join(named)}."
    return Check(False, "Possible samples", finding, "impossible")


def is_fault(breach: Breach, plausibility: Plausibility) -> bool:
    """Whether a breach is sure, or commoner in the samples than chance allows.

    Were both from one distribution, the data's share of the breaching rows would be binomial.
    """
    if breach.sure:
        return True
    total = breach.in_samples + breach.in_data
    share = breach.rows / (breach.rows + breach.samples)
    log_terms = [
        math.log(math.comb(total, k)) + k * math.log(share) + (total - k) * math.log1p(-share)
        for k in range(breach.in_data + 1)
    ]
    return sum(map(math.exp, log_terms)) < SIGNIFICANCE / len(plausibility.breaches)
