"""Intervals of a right model, and of rows without an event."""

import numpy as np
import pytest
from scipy.stats import binomtest

from calib_bnn import decisions, metrics
from calib_bnn.exceptions import WeakEvidenceWarning

FEW = {"n_resamples": 39, "random_state": 0}


def rows(seed, gap=0.0, n_rows=300):
    """The confidence is too high by ``gap`` throughout, which is then the true ECE."""
    rng = np.random.default_rng(seed)
    proba = rng.uniform(0.5, 1, n_rows)
    return (rng.random(n_rows) < proba - gap) * 1, proba


@pytest.mark.parametrize(
    ("metric", "gap"), [("ece", 0), ("ece", 0.02), ("ece", 0.2), ("mce", 0), ("ks", 0)]
)
def test_the_interval_holds_the_true_error(metric, gap):
    found = [metrics.bootstrap_interval(*rows(s, gap), metric=metric, **FEW) for s in range(15)]
    assert sum(each.low <= gap <= each.high for each in found) >= 12
    assert gap < 0.1 or min(each.low for each in found) > 0.05


def test_no_event_leaves_room_for_as_many_as_could_be_missed():
    most = binomtest(0, 200).proportion_ci(method="exact").high
    y, low, lower = np.zeros(200, int), np.full(200, 0.01), np.full(200, 0.0001)
    with pytest.warns(WeakEvidenceWarning, match="up to 1.8%"):
        loss = metrics.bootstrap_interval(y, low, metric="log_loss", **FEW)
    assert loss.high == pytest.approx(-most * np.log(0.01) - (1 - most) * np.log(0.99))
    # At a true rate of 1%, one sample in seven has no event, and flatters the lower risk.
    with pytest.warns(WeakEvidenceWarning):
        change = metrics.compare_predictions(y, lower, low, **FEW)
    assert change.difference < 0 < change.high
    assert change.pvalue > 0.05


def test_without_an_event_a_group_counts_once():
    y, risk, groups = np.zeros(1000, int), np.full(1000, 0.1), np.arange(1000) // 50
    most = binomtest(0, 20).proportion_ci(method="wilson").high
    [segment] = metrics.segment_table(y, risk, ["all"] * 1000, groups=groups)
    assert segment.high == pytest.approx(most)
    with pytest.warns(WeakEvidenceWarning):
        summary = metrics.risk_summary(y, risk, groups=groups)
    assert summary.observed_expected.high == pytest.approx(most / 0.1)
    assert decisions.net_benefit(y, risk, thresholds=0.05, groups=groups).high > most / 2
