"""Intervals and tests on groups, copies and uneven weights."""

from functools import cache, partial

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats
from scipy.special import expit, logit, ndtr

from calib_bnn import metrics
from calib_bnn.decisions import net_benefit
from calib_bnn.plots import ReliabilityDisplay
from calib_bnn.regression import QuantileReliabilityDisplay
from tests.common import events, near_copies

Z, Y = events(400, level=-1)
VISITS, OUTCOMES, PATIENTS = near_copies(Z, Y)
FEW = {"n_resamples": 39, "random_state": 0}
TESTS = {
    "consistency": partial(metrics.consistency_test, **FEW),
    "skce": partial(metrics.skce_test, **FEW),
    "block": partial(metrics.skce_test, estimator="block", **FEW),
    "spiegelhalter": metrics.spiegelhalter_test,
    "hosmer": partial(metrics.hosmer_lemeshow_test, n_bins=5),
    "segments": lambda y, p, **options: metrics.segment_table(y, p, 0 * p, **options)[0],
}


def patients(rng, shift):
    z = rng.normal(-0.5, 1, 80)
    z, y, groups = near_copies(z, rng.logistic(size=80) < z + shift, 3)
    return y, expit(z), {"groups": groups}


def images(rng, shift):
    z, groups = rng.normal(-0.5, 1, 300), np.arange(300) // 15
    uniform = ndtr(0.5 * rng.normal(size=20)[groups] + 0.75**0.5 * rng.normal(size=300))
    return uniform < expit(z + shift), expit(z), {"groups": groups}


def copies(rng, shift):
    z, rows = rng.normal(-0.5, 1, 100), np.repeat(np.arange(100), rng.integers(1, 9, 100))
    return (rng.logistic(size=100) < z + shift)[rows], expit(z[rows]), {}


def by_label(rng, shift):
    z = rng.normal(-3, 1, 1500)
    y = rng.logistic(size=1500) < z + shift
    kept = y | (rng.random(1500) < 1 / 25)
    return y[kept], expit(z[kept]), {"sample_weight": np.where(y[kept], 1, 25)}


def uneven(rng, shift):
    z = rng.normal(-1.5, 1, 250)
    return rng.logistic(size=250) < z + shift, expit(z), {"sample_weight": rng.lognormal(0, 2, 250)}


@cache
def sample(design, shift, seed):
    return design(np.random.default_rng(seed), shift)


@pytest.mark.filterwarnings("ignore::calib_bnn.exceptions.WeakEvidenceWarning")
@pytest.mark.parametrize("design", [patients, images, copies, by_label, uneven])
@pytest.mark.parametrize("name", TESTS)
def test_a_right_model_is_seldom_rejected_and_a_wrong_one_mostly(name, design):
    def rejected(shift, n_trials):
        samples = (sample(design, shift, seed) for seed in range(n_trials))
        return sum(TESTS[name](y, p, **options).pvalue <= 0.05 for y, p, options in samples)

    assert rejected(0, 60) <= stats.binom.isf(0.002, 60, 0.05)
    assert rejected(2.5, 6) >= 3


def widths(y, risk, **options):
    summary = np.array(metrics.risk_summary(y, risk, **options))
    benefit = net_benefit(y, risk, thresholds=0.3, **options)
    (segment,) = metrics.segment_table(y, risk, 0 * risk, **options)
    drawn = options | {"n_resamples": 999, "random_state": 0}
    loss = metrics.bootstrap_interval(y, risk, metric="brier", **drawn)
    change = metrics.compare_predictions(y, risk, risk**2, **drawn)
    bands = (
        ReliabilityDisplay.from_predictions(y, risk, ax=Figure().subplots(), **style, **options)
        for style in ({"n_bins": 4}, {"method": "smooth", "scale": "logit"})
    )
    return [
        *(summary[:5, 2] - summary[:5, 1]),
        *(benefit.high - benefit.low),
        *(each.high - each.low for each in (segment, loss, change)),
        segment.noise_floor,
        metrics.noise_floor(risk, **drawn).mean,
        *(np.ptp(display.curves[0].band, axis=0).mean() for display in bands),
    ]


def test_visits_and_copies_give_the_intervals_of_their_patients():
    expected = widths(Y, expit(Z))
    np.testing.assert_allclose(
        widths(OUTCOMES, expit(VISITS), groups=PATIENTS), expected, rtol=0.15
    )
    np.testing.assert_allclose(widths(OUTCOMES, expit(Z[PATIENTS])), expected, rtol=0.15)


def test_the_intercept_has_the_clustered_error_of_statsmodels():
    api = pytest.importorskip("statsmodels.api")
    y, risk, options = images(np.random.default_rng(0), 0.3)
    model = api.GLM(1.0 * y, np.ones(300), api.families.Binomial(), offset=logit(risk))
    fit = model.fit(cov_type="cluster", cov_kwds=options, use_t=True)
    _, low, high = metrics.risk_summary(y, risk, **options).intercept
    assert high - low == pytest.approx(np.ptp(fit.conf_int()), rel=0.06)


def test_a_function_without_weights_is_given_the_copies_again():
    y, risk, _ = copies(np.random.default_rng(0), 0)
    plain = metrics.bootstrap_interval(
        y, risk, metric=lambda y, p: 2 * np.mean((y - p) ** 2), **FEW
    )
    assert plain == pytest.approx(metrics.bootstrap_interval(y, risk, metric="brier", **FEW))


def test_a_label_matrix_is_resampled_by_group():
    def width(y, z, **options):
        risks = expit(np.c_[z, z])
        drawn = {"metric": "brier", "n_resamples": 199, "random_state": 0}
        return metrics.bootstrap_interval(np.c_[y, y], risks, **drawn, **options).standard_error

    assert width(OUTCOMES, VISITS, groups=PATIENTS) == pytest.approx(width(Y, Z), rel=0.1)


def test_the_band_of_a_regression_counts_patients():
    moments = np.c_[0 * VISITS, np.ones(2000)]
    display = QuantileReliabilityDisplay.from_predictions(
        VISITS, moments, groups=PATIENTS, ax=Figure().subplots()
    )
    assert display.n_rows == pytest.approx(400, rel=0.05)


def test_a_segment_of_one_patient_is_one_observation():
    by, groups = np.r_[np.zeros(400), np.ones(30)], np.r_[np.arange(400), np.full(30, 400)]
    rows = np.r_[Y, np.ones(30)], np.r_[expit(Z), np.linspace(0.29, 0.31, 30)], by
    assert metrics.segment_table(*rows)[1].flagged
    assert not metrics.segment_table(*rows, groups=groups)[1].flagged


def test_one_group_is_refused():
    with pytest.raises(ValueError, match=r"one group.*leave out groups"):
        metrics.risk_summary(Y, expit(Z), groups=["a"] * 400)
