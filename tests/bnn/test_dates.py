"""A date as a covariate, against generators that stay, walk and jump."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logit, softmax
from scipy.stats import multivariate_normal

import calib_bnn as cb
from calib_bnn._covariates import drift
from tests.common import assert_is_distribution, make
from tests.export.common import EXPORTS

pytestmark = pytest.mark.usefixtures("no_networks")

END = pd.Timestamp("2025-12-31")
DAYS = np.linspace(-730, 0, 12_000)  # with times of day


def table(days, logits):
    return pd.DataFrame(logits).add_prefix("s").assign(date=END + pd.to_timedelta(days, "D"))


def fit(days, shift=0.0, slope=1.0, n_classes=2, **params):
    """``shift`` moves the last class's true logit, and ``slope`` scales them all."""
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(len(days), n_classes))
    truth = logits * np.reshape(slope, (-1, 1))
    truth[:, -1] += shift
    y = (truth + rng.gumbel(size=truth.shape)).argmax(axis=1)
    model = make(cb.BNNCalibrator, covariates=["date"], device="cpu", **params)
    return model.fit(table(days, logits), y)


def answers(model, days, lead=0.0):
    """The last class's lower end, probability and upper end, where it leads by so much."""
    logits = np.zeros((len(days), len(model.classes_)))
    logits[:, -1] = lead
    lower, upper = model.predict_interval(X := table(days, logits))
    return lower[:, -1], model.predict_proba(X)[:, -1], upper[:, -1]


@pytest.fixture(scope="module")
def jumped():
    return fit(DAYS, 1.5 * (DAYS > -7) - 1.0 * (DAYS < -400), mc_samples=8)


def test_a_calm_history_widens_the_intervals_of_far_dates_alone():
    model = fit(DAYS.round())
    lower, proba, upper = answers(model, [-365, 1, 365, 3650, -4380], lead=1.0)
    middle, tomorrow, year, decade, earlier = upper - lower
    assert tomorrow < 1.5 * middle
    assert 1.2 * tomorrow < year < decade / 1.5
    assert earlier > 2 * tomorrow
    assert_allclose(proba, softmax([0, 1])[1], atol=0.02)


def test_intervals_grow_at_the_rate_of_the_walk_that_was_seen():
    days, daily = DAYS.round(), 0.04
    walk = np.random.default_rng(1).normal(0, daily, 731).cumsum()
    model = fit(days, (walk - walk.mean())[days.astype(int) + 730])
    odds = logit(model.sample_proba(table([0, 32, 128], np.zeros((3, 2))), 200)[..., 1])
    ratios = (odds[:, 1:] - odds[:, :1]).std(axis=0) / (daily * np.sqrt([32, 128]))
    assert np.all((ratios > 0.6) & (ratios < 1.6))


def test_a_jump_of_last_week_is_followed_after_an_older_one(jumped):
    lower, proba, upper = answers(jumped, [-600, -20, 0, 1, 30])
    truth = softmax(np.outer([-1, 0, 1.5, 1.5, 1.5], [0, 1]), axis=1)[:, 1]
    assert_allclose(proba, truth, atol=0.07)
    assert np.all((lower < truth) & (truth < upper) & (upper - lower < 0.25))


def test_one_class_of_several_can_jump():
    days = DAYS[6000:].round()
    lower, proba, upper = answers(fit(days, 2.0 * (days > -7), n_classes=3), [1])
    truth = softmax([0, 0, 2])[-1]
    assert lower < truth < upper
    assert proba == pytest.approx(truth, abs=0.1)


def test_a_large_jump_is_as_sudden_as_it_was():
    days = DAYS.round()
    before, after = answers(fit(days, 4.0 * (days > -7) - 2), [-7, -6])[1]
    assert before < 0.3 < 0.7 < after


@pytest.mark.parametrize("constraint", ["monotone", "preserve_accuracy"])
def test_constraints_hold_while_the_slope_falls_and_long_after(constraint):
    days = np.repeat(np.arange(-59, 1), 80)
    model = fit(days, slope=np.where(days > -7, 0.25, 1.5), **{constraint: True})
    assert answers(model, [1], lead=2.0)[1] == pytest.approx(softmax([0, 0.5])[1], abs=0.08)
    margins = np.linspace(-8, 8, 20)
    draws = model.sample_proba(table(np.full(20, 3650), np.outer(margins, [0, 1])))[..., 1]
    if constraint == "monotone":
        assert np.all(np.diff(draws) >= -1e-15)
    else:
        assert np.all((draws > 0.5) == (margins > 0))


@pytest.mark.parametrize(
    "days",
    [np.zeros(200), np.linspace(0, 1e-6, 200), np.r_[[np.nan] * 199, 0], np.r_[-4e4, 4e4, -199:0]],
    ids=["one day", "a moment", "one known", "placeholders"],
)
def test_a_history_that_shows_little_still_widens(days):
    lower, proba, upper = answers(fit(days), [0, 3650, np.nan])
    assert upper[1] - lower[1] > 1.1 * (upper[0] - lower[0])
    assert_allclose(proba, 0.5, atol=0.15)


@given(st.datetimes().map(np.datetime64) | st.just(np.datetime64("NaT", "us")), st.floats(-4, 4))
def test_any_date_gets_a_distribution_that_is_neither_sure_nor_turned_round(jumped, date, margin):
    X = pd.DataFrame({"s0": 0.0, "s1": margin, "date": np.array([date])})
    assert_is_distribution(proba := jumped.predict_proba(X), (1, 2))
    assert 0.001 < proba[0, 1] < 0.999
    assert abs(margin) < 3 or (proba[0, 1] > 0.5) == (margin > 0)


def test_float32_exports_and_files_agree_on_the_slope_of_a_jump(jumped, tmp_path):
    days = np.r_[np.linspace(-9, -5, 30), -5000, 0, 4000, np.nan]
    X = table(days, np.zeros((len(days), 2)))
    rows = X.assign(date=(X["date"] - pd.Timestamp(0)) / pd.Timedelta(days=1)).to_numpy(np.float32)
    cb.save(jumped, tmp_path / "model.calib")
    loaded, expected = cb.load(tmp_path / "model.calib"), jumped.predict_proba(X)
    assert_array_equal(loaded.predict_proba(X), expected)
    for export in EXPORTS:
        assert_allclose(export(loaded)(np.ascontiguousarray(rows)), expected, atol=2e-6)


@pytest.mark.parametrize("breaks", [[], [2]])
def test_the_posterior_is_the_average_of_gaussian_processes(breaks):
    days, seen, noise = np.array([0.0, 2, 5, 9, 12]), np.array([0.3, 0.1, -0.6, -0.4, 0.9]), 0.04
    line = drift.Timeline(0, days, np.full(5, 0.2), knots=days, span=100.0, is_rounded=False)
    posterior = drift.Drift(line, breaks, np.eye(5)[None] / noise, seen[None] / noise, 1.0)

    centring, since = np.eye(5) - 1 / 5, days[:, None] >= days
    jumps = [(1 - drift._JUMP_CHANCE, np.zeros(5))]
    jumps += [(drift._JUMP_CHANCE / 16, s * at) for at in since.T[1:] for s in drift._JUMP_SIZES]
    sure = drift._LARGEST**2 * since[:, breaks] @ since[:, breaks].T
    weights, means, squares = [], [], []
    for memory, share in drift._MEMORIES.items():
        shape = np.exp(-np.abs(days[:, None] - days) / (memory * line.span))
        shape = 6 * np.minimum.outer(days, days) / line.span if np.isinf(memory) else shape
        for size, odds in zip(*line.sizes(), strict=True):
            for chance, step in jumps:
                kernel = centring @ (size**2 * shape + np.outer(step, step) + sure) @ centring
                gain = kernel @ np.linalg.inv(whole := kernel + noise * np.eye(5))
                weights.append(share * odds * chance * multivariate_normal.pdf(seen, cov=whole))
                means.append(gain @ seen)
                squares.append(means[-1] ** 2 + noise * np.diag(gain))
    mean, square = (np.average(x, axis=0, weights=weights) for x in (means, squares))
    assert_allclose(posterior.mean()[:, 0], mean, atol=1e-9)
    paths = np.concatenate([posterior.paths(np.random.RandomState(seed)) for seed in range(5)])
    at_knots = paths[:, len(line.horizons()) :][:, :5, 0]
    assert_allclose(at_knots.mean(axis=0), mean, atol=0.02)
    assert_allclose(at_knots.std(axis=0), np.sqrt(square - mean**2), rtol=0.12)
