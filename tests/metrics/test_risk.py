import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit, logit
from scipy.stats import binomtest, chi2, norm
from sklearn.metrics import roc_auc_score

from calib_bnn.exceptions import WeakEvidenceWarning
from calib_bnn.metrics import hosmer_lemeshow_test, risk_summary
from tests.metrics.common import draw_risks, sample_by_label

sm = pytest.importorskip("statsmodels.api")


def logistic_fits(y, risk, cov_type="nonrobust", **weights):
    """The intercept's and the slope's estimate, low and high, by statsmodels."""
    x, options = logit(risk), {"family": sm.families.Binomial(), **weights}
    models = sm.GLM(y, np.ones(len(y)), offset=x, **options), sm.GLM(y, np.c_[x**0, x], **options)
    fits = [model.fit(cov_type=cov_type, tol=1e-12) for model in models]
    return np.array([[fit.params[-1], *fit.conf_int()[-1]] for fit in fits])


@pytest.mark.parametrize(("centre", "slope"), [(-5, 1.0), (-2, 0.5), (0, 1.6)])
def test_the_figures_are_those_of_statsmodels_and_scikit_learn(centre, slope):
    y, risk, _ = draw_risks(3000, centre, slope, shift=0.3)
    summary = risk_summary(y, risk)
    plain, robust = logistic_fits(y, risk), logistic_fits(y, risk, "HC0")
    wider = np.where(plain[:, 2:] > robust[:, 2:], plain, robust)
    assert_allclose([summary.intercept, summary.slope], wider, atol=1e-7)
    assert summary.auc.estimate == pytest.approx(roc_auc_score(y, risk), abs=1e-12)
    assert summary.observed_expected.estimate == pytest.approx(y.sum() / risk.sum())


@pytest.mark.filterwarnings("ignore:cov_type not fully supported")
def test_sampling_weights_give_the_sandwich_at_any_scale():
    y, risk, weights = sample_by_label(*draw_risks(8000, -4)[:2])
    summary = risk_summary(y, risk, sample_weight=weights, weight_type="sampling")
    expected = logistic_fits(y, risk, "HC0", var_weights=weights)
    assert_allclose([summary.intercept, summary.slope], expected, atol=1e-7)
    assert summary.auc.estimate == pytest.approx(roc_auc_score(y, risk, sample_weight=weights))
    scaled = risk_summary(y, risk, sample_weight=1e-5 * weights, weight_type="sampling")
    assert_allclose(scaled, summary, atol=1e-8)


def test_the_auc_interval_is_delongs_with_ties():
    y, risk, _ = draw_risks(300, -1)
    risk = risk.round(1)
    wins = (1 + np.sign(risk[y == 1, None] - risk[y == 0])) / 2
    auc = wins.mean()
    variance = sum(side.var(ddof=1) / len(side) for side in (wins.mean(0), wins.mean(1)))
    ends = expit(norm.interval(0.9, logit(auc), variance**0.5 / auc / (1 - auc)))
    assert_allclose(risk_summary(y, risk, level=0.9).auc, [auc, *ends])


def test_the_gaps_are_those_of_the_true_curve():
    y, risk, truth = draw_risks(60_000, -2, slope=0.6)
    gaps = np.abs(truth - risk)
    estimates, low, high = np.array(risk_summary(y, risk, level=0.99)[4:]).T
    expected = np.array([gaps.mean(), *np.quantile(gaps, [0.5, 0.9])])
    assert_allclose(estimates, expected, rtol=0.1)
    assert np.all((low < expected) & (expected < high) & (high - low < 0.4 * expected))


def test_a_calibrated_model_mostly_has_zero_gaps_in_its_intervals():
    lows = [risk_summary(*draw_risks(500, -2, seed=seed)[:2]).ici.low for seed in range(20)]
    assert lows.count(0) >= 17


@settings(max_examples=6)
@given(st.lists(st.integers(0, 3), min_size=40, max_size=40), st.randoms())
def test_counts_are_repeated_rows_in_any_order(counts, random):
    y, risk, _ = draw_risks(80, 0)
    counts = np.r_[counts, [1] * 40]
    rows = np.repeat(np.arange(80), counts)
    random.shuffle(rows)
    weighted = np.array(risk_summary(y, risk, sample_weight=counts))
    assert_allclose(weighted, risk_summary(y[rows], risk[rows]), rtol=1e-5, atol=1e-7)
    assert np.all((weighted[:, 1] <= weighted[:, 0]) & (weighted[:, 0] <= weighted[:, 2]))


def test_extreme_probabilities_give_finite_figures():
    y, risk, _ = draw_risks(1000, -2)
    for extreme in risk.round(1), risk.round(), expit(100 * logit(risk)):
        assert np.isfinite(risk_summary(y, extreme)).all()


def test_labels_choose_the_event():
    y, risk, _ = draw_risks(300, -1)
    named = risk_summary(np.where(y, "ill", "well"), risk, labels=["well", "ill"])
    assert named == risk_summary(y, risk)


def test_what_the_rows_cannot_define_is_nan():
    with pytest.warns(WeakEvidenceWarning, match="Every label is 0"):
        summary = risk_summary([0] * 100, [0.1] * 100)
    wilson = binomtest(0, 100).proportion_ci(method="wilson")
    assert_allclose(summary.observed_expected, [0, 0, wilson.high / 0.1], atol=1e-12)
    assert np.isnan(summary[1:]).all()
    with pytest.warns(WeakEvidenceWarning, match="slope is NaN"):
        summary = risk_summary([0, 0, 1, 1], [0.1, 0.2, 0.6, 0.7])
    assert np.isnan(summary.slope).all()
    assert summary.auc.low < summary.auc.estimate == 1


@pytest.mark.parametrize("function", [risk_summary, hosmer_lemeshow_test])
def test_more_classes_are_refused(function):
    with pytest.raises(ValueError, match="needs two classes"):
        function([0, 1, 2], np.eye(3))


@pytest.mark.parametrize("ddof", [0, 2])
def test_hosmer_lemeshow_is_pearsons_sum_over_deciles(ddof):
    y, risk, _ = draw_risks(1000, -1, slope=0.8)
    observed, expected = (values[risk.argsort()].reshape(10, 100).sum(1) for values in (y, risk))
    statistic = np.sum((observed - expected) ** 2 * (1 / expected + 1 / (100 - expected)))
    result = hosmer_lemeshow_test(y, risk, ddof=ddof)
    assert_allclose(result, [statistic, chi2.sf(statistic, 10 - ddof)])


def test_hosmer_lemeshow_keeps_its_level_on_rows_sampled_by_label():
    statistics = []
    for seed in range(40):
        y, risk, weights = sample_by_label(*draw_risks(5000, -3, seed=seed)[:2])
        result = hosmer_lemeshow_test(y, risk, sample_weight=weights, weight_type="sampling")
        statistics.append(result.statistic)
    assert np.mean(statistics) == pytest.approx(10, abs=2)


def test_hosmer_lemeshow_at_its_limits():
    assert hosmer_lemeshow_test([1, 0, 1, 0], [0, 0, 0.5, 0.5]) == (np.inf, 0)
    # One event where a tenth is expected is no rarity, though chi-squared gives it 0.004.
    lone = hosmer_lemeshow_test([1] + [0] * 99, [0.001] * 100)
    assert lone.pvalue == pytest.approx(1 - 0.999**100, abs=0.01)
    with pytest.raises(ValueError, match="no degree of freedom"):
        hosmer_lemeshow_test([0, 1], [0.5, 0.5], ddof=2)


def test_hosmer_lemeshow_gives_each_rating_grade_its_bin():
    risk, rows, seen = np.array([[0.01, 0.1, 0.3], [20_000, 500, 100], [200, 90, 10]])
    counts = np.r_[seen, rows - seen]
    result = hosmer_lemeshow_test(np.repeat([1, 0], 3), np.tile(risk, 2), sample_weight=counts)
    statistic = np.sum((seen - rows * risk) ** 2 / (rows * risk * (1 - risk)))
    assert_allclose(result, [statistic, chi2.sf(statistic, 3)])
