"""A date as a covariate, against generators that stay, walk, jump and have odd days."""

from itertools import islice
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, logit, softmax
from scipy.stats import norm

import calib_bnn as cb
from calib_bnn._covariates import daily, drift
from calib_bnn.bnn._members import CrossFit
from tests.common import assert_is_distribution, make
from tests.export.common import EXPORTS

pytestmark = pytest.mark.usefixtures("no_networks")

END = pd.Timestamp("2025-12-31")
DAYS = np.linspace(-730, 0, 12_000)  # with times of day


def table(days, logits):
    return pd.DataFrame(logits).add_prefix("s").assign(date=END + pd.to_timedelta(days, "D"))


def fit(days, shift=0.0, slope=1.0, n_classes=2, **params):
    """``shift`` moves the last class's true logit, and ``slope`` scales them all.

    To save time, the common curve's candidates end with the first last layer.
    """
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(len(days), n_classes))
    truth = logits * np.reshape(slope, (-1, 1))
    truth[:, -1] += shift
    y = (truth + rng.gumbel(size=truth.shape)).argmax(axis=1)
    model = make(cb.BNNCalibrator, covariates=["date"], device="cpu", **params)
    candidates = CrossFit.candidates
    with patch.object(CrossFit, "candidates", lambda *fit: islice(candidates(*fit), 3)):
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


def test_an_odd_last_day_may_last_or_pass():
    days = np.linspace(-19, 0.99, 3000)
    lower, proba, upper = answers(fit(days, 1.5 * (days >= 0)), [0.5, 3])
    assert proba[0] > 0.7
    assert lower[1] < 0.5 < 0.75 < upper[1]


def test_an_odd_day_before_an_ordinary_one_is_over():
    days = np.repeat(np.arange(-19, 1), 150)
    lower, proba, upper = answers(fit(days, 1.5 * (days == -1)), [-1, 3])
    assert_allclose(proba, expit([1.5, 0]), atol=0.06)
    assert upper[1] - lower[1] < 0.15


def test_an_odd_last_day_passes_where_the_earlier_ones_did():
    days = np.repeat(np.arange(-179, 1), 50)
    assert answers(fit(days, 1.5 * (days % 15 == 0)), [3])[1] == pytest.approx(0.5, abs=0.08)


def test_intervals_allow_for_the_noise_of_each_day_in_a_long_history():
    days, noise = np.repeat(np.arange(-299, 1), 25), np.random.default_rng(1).normal(0, 0.5, 300)
    lower, _, upper = answers(fit(days, noise[days]), np.arange(-299, 2))
    truth = expit(noise[np.arange(-299, 1)])
    assert np.mean((lower[:-1] < truth) & (truth < upper[:-1])) > 0.8
    assert_allclose(logit([lower[-1], upper[-1]]), norm.interval(0.9, scale=0.5), rtol=0.3)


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
    days = np.r_[np.linspace(-9, -5, 30), -3 - 1e-4, -5000, 0, 4000, np.nan]
    X = table(days, np.zeros((len(days), 2)))
    rows = X.assign(date=(X["date"] - pd.Timestamp(0)) / pd.Timedelta(days=1)).to_numpy(np.float32)
    cb.save(jumped, tmp_path / "model.calib")
    loaded, expected = cb.load(tmp_path / "model.calib"), jumped.predict_proba(X)
    assert_array_equal(loaded.predict_proba(X), expected)
    for export in EXPORTS:
        assert_allclose(export(loaded)(np.ascontiguousarray(rows)), expected, atol=2e-6)


@pytest.mark.parametrize("breaks", [[], [2], [8]], ids=["none", "lasting", "passing"])
def test_the_posterior_is_the_average_of_gaussian_processes(breaks):
    days, seen, noise = np.array([0.0, 2, 5, 9, 12]), np.array([0.3, 0.1, -0.6, -0.4, 0.9]), 0.04
    line = drift.Timeline(0, days, np.full(5, 0.2), knots=days, span=100.0, is_rounded=False)
    rows = seen[None] / noise, np.full((1, 5), 1 / noise)
    posterior = daily.DatedPosterior(line, breaks, np.zeros((10, 1)), *rows, 1.0)
    own = posterior.variance
    assert own > noise / 4  # so that it tells below

    centring, steps = np.eye(5) - 1 / 5, np.vstack([days[:, None] <= days, np.eye(5)])
    odd = own / np.mean(drift._JUMP_SIZES**2) + (breaks == [8]) / 5
    odds = np.r_[0, [1 / 12] * 4, [1 / 12 + odd] * 5]
    jumps = np.vstack([np.zeros(5), np.kron(steps, drift._JUMP_SIZES[:, None])])
    jump_odds = np.append(1, np.repeat(odds / 4, 4))
    of_jumps = (
        jumps[:, None] * jumps[..., None] + drift._LARGEST**2 * steps[breaks].T @ steps[breaks]
    )
    weights, kernels = [], []
    for memory, share in drift._MEMORIES.items():
        shape = np.exp(-np.abs(days[:, None] - days) / (memory * line.span))
        shape = 6 * np.minimum.outer(days, days) / line.span if np.isinf(memory) else shape
        for size, chance in zip(*line.sizes(), strict=True):
            kernels.extend(centring @ (size**2 * shape + of_jumps) @ centring)
            weights.extend(share * chance * jump_odds)
    inverses = np.linalg.inv(kernels + (noise + own) * np.eye(5))
    weights *= np.sqrt(np.linalg.det(inverses)) * np.exp(-inverses @ seen @ seen / 2)
    gains = kernels @ inverses
    squares = (gains @ seen) ** 2 + (noise + own) * np.diagonal(gains, axis1=1, axis2=2)
    mean, square, departures = (
        np.average(x, axis=0, weights=weights) for x in (gains @ seen, squares, inverses @ seen)
    )
    assert_allclose(posterior.mean[:, 0], np.r_[mean, own * departures], atol=1e-9)
    paths = np.concatenate([posterior.drift.paths(np.random.RandomState(i)) for i in range(4)])
    at_knots = paths[:, len(line.horizons()) :][:, :5, 0]
    assert_allclose(at_knots.mean(axis=0), mean, atol=0.02)
    assert_allclose(at_knots.std(axis=0), np.sqrt(square - mean**2), rtol=0.12)
