"""What a printed ledger says, and what it leaves out."""

import math

import numpy as np
import pytest
from scipy import stats

from surflow.arrays.baseline import with_baseline
from surflow.core.ledger import Ledger, Term


def printed(score, baseline, status="exact", measure="mass", **more):
    terms = (Term("rain", score, status, "a value in steps of 0.1", baseline),)
    ledger = Ledger(200, score, 0.1, status, measure, terms, baseline=baseline, **more)
    return " ".join(repr(ledger).split())


@pytest.mark.parametrize(
    ("score", "baseline", "status", "words"),
    [
        (-2, -2 - math.log(4), "exact", "by 1.39 nats a row: it finds a typical row 4 times as"),
        (-2, -2.1, "exact", "1.11 times as probable"),
        (-2, -2 - math.log(6290), "exact", "6,300 times as probable"),
        (-2, -2000, "exact", "over a million times"),
        (-2, -3, "bound", "by at least 1.00 nats"),
        (-2, -2, "exact", "is level with the baseline"),
        (-3, -2, "exact", "is worse than the baseline"),
        (-3, -2, "bound", "is not shown to beat the baseline"),
        (-3, None, "bound", "the score is at least -3.00 nats a row. It has no baseline"),
        (-math.inf, -math.inf, "exact", "holds at least one of them impossible"),
    ],
)
def test_it_opens_with_a_verdict(score, baseline, status, words):
    assert words in printed(score, baseline, status).partition("A score is")[0]


def test_an_exact_table_is_spared_the_terms_of_flows():
    text = printed(-2, -3, bits_per_dimension=2.9, lattice="step 0.1")
    for word in ("exact", "bound", "k = ", "oise", "lattice", "density"):
        assert word not in text
    assert "density depends on the data's units" in printed(-2, -3, measure="mixed")
    assert "true score may be higher" in printed(-2, -3, "bound")


def test_a_layer_that_adds_nothing_is_not_printed():
    terms = (Term("1 Rotation", 0.0, "exact", ""), Term("Normal", -1.4, "exact", ""))
    ledger = Ledger(9, -1.4, 0.1, "exact", "density", terms)
    assert "Normal" in repr(ledger) and "Rotation" not in repr(ledger)
    assert len(ledger.to_frame()) == 2


def test_the_baseline_of_images_is_each_channels_histogram_or_normal(rng):
    def baseline(x, measure):
        return with_baseline(Ledger(len(x), 0, 0, "exact", measure, ()), x).baseline

    coins = rng.random((2000, 2, 3, 3)) < np.array([0.5, 0.1])[:, None, None]
    entropy = stats.bernoulli(0.5).entropy() + stats.bernoulli(0.1).entropy()
    assert baseline(coins, "mass") == pytest.approx(-9 * entropy, rel=0.01)
    x = rng.normal(5, 3, (2000, 1, 3, 3))
    assert baseline(x, "density") == pytest.approx(-9 * stats.norm(5, 3).entropy(), rel=0.01)
