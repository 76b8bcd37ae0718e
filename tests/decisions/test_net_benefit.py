import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import binomtest, norm

from calib_bnn.decisions import net_benefit
from tests.metrics.common import draw_risks, sample_by_label


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 10), st.integers(1, 3)), min_size=1))
def test_the_curve_is_the_mean_gain_of_the_treated(rows):
    y, tenths, counts = np.array(rows).T
    cuts = np.array([0.5, 0, 0.2, 0.95])
    curve = net_benefit(y, tenths / 10, thresholds=cuts, sample_weight=counts, labels=[0, 1])
    gains = np.where(y, 1, -(cuts / (1 - cuts))[:, None])
    treated = tenths / 10 >= cuts[:, None]
    assert_allclose(curve.net_benefit, np.average(gains * treated, 1, counts), atol=1e-12)
    assert_allclose(curve.treat_all, np.average(gains, 1, counts), atol=1e-12)
    assert not curve.treat_none.any()
    assert np.all((curve.low <= curve.net_benefit) & (curve.net_benefit <= curve.high))


@pytest.mark.parametrize("is_sampled", [False, True])
def test_on_many_rows_the_interval_is_that_of_a_mean(is_sampled):
    y, risk, _ = draw_risks(40_000, -1)
    y, risk, weights = sample_by_label(y, risk) if is_sampled else (y, risk, np.ones(len(y)))
    curve = net_benefit(y, risk, thresholds=0.2, sample_weight=weights, weight_type="sampling")
    gains = (risk >= 0.2) * np.where(y, 1, -0.25)
    error = np.linalg.norm(weights * (gains - curve.net_benefit)) / weights.sum()
    assert curve.high - curve.low == pytest.approx(2 * norm.ppf(0.975) * error, rel=0.01)


def test_at_a_threshold_of_zero_the_interval_is_wilsons():
    curve = net_benefit([1, 0], [0.1, 0.1], thresholds=0, sample_weight=[2, 98])
    assert_allclose(np.r_[curve.low, curve.high], binomtest(2, 100).proportion_ci(method="wilson"))


def test_rare_events_get_smaller_thresholds():
    assert net_benefit([0, 1], [0.1, 0.2]).thresholds[[0, -1]].tolist() == [0.01, 0.99]
    assert net_benefit([0, 1], [0.1, 0.2], sample_weight=[99, 1]).thresholds[0] == 0.001


@pytest.mark.parametrize("bad", [1, 20, -0.1, np.nan])
def test_a_threshold_is_a_risk(bad):
    with pytest.raises(ValueError, match="thresholds has the value"):
        net_benefit([0, 1], [0.1, 0.2], thresholds=[0.1, bad])
