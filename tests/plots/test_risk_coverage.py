import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import binomtest

from calib_bnn import TemperatureScaling
from calib_bnn.datasets import make_scores
from calib_bnn.decisions import risk_threshold
from calib_bnn.plots import RiskCoverageDisplay
from tests.plots.test_displays import ax, drawn_text  # noqa: F401


def test_the_curve_steps_from_tie_to_tie_under_the_exact_bound(ax):  # noqa: F811
    y, proba, counts = [1, 0, 0, 1], [0.75, 0.75, 0.125, 0.125], [30, 10, 58, 2]
    display = RiskCoverageDisplay.from_predictions(y, proba, sample_weight=counts, ax=ax)
    assert_allclose(display.lines_[0].get_data(), [[0.6, 1], [2 / 60, 0.12]])
    bound = binomtest(12, 100, alternative="less").proportion_ci(0.95).high
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(bound)
    assert ax.get_ylim()[1] > bound
    assert display.thresholds_ == {}


def test_the_dot_is_at_the_risk_threshold(ax):  # noqa: F811
    logits, codes, _ = make_scores(3000, n_classes=3, random_state=0)
    y, groups, name = np.array(["a", "b", "c"])[codes], np.arange(3000) // 2, "_$5 or $6"
    model = TemperatureScaling().fit(logits, y)
    options = {"max_error": 0.1, "confidence": 0.9, "groups": groups}
    display = RiskCoverageDisplay.from_estimator(model, logits, y, name=name, ax=ax, **options)
    found = risk_threshold(y, model.predict_proba(logits), **options)
    assert display.thresholds_ == {name: found}
    assert 0 < found.coverage < 1
    assert_allclose(ax.lines[-1].get_xydata(), [[found.coverage, found.error]])
    assert display.lines_[0].get_ydata()[-1] == pytest.approx(1 - model.score(logits, y))
    assert name in drawn_text(ax)


def test_a_percentage_is_refused_before_anything_is_drawn(ax):  # noqa: F811
    with pytest.raises(ValueError, match=r"0\.02 for 2%"):
        RiskCoverageDisplay.from_predictions([0, 1], [0.2, 0.9], max_error=2, ax=ax)
    assert not ax.lines
