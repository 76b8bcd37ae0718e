"""Against generators whose true probabilities are known."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

from calib_bnn import (
    BNNCalibrator,
    OnlineCalibrator,
    PlattScaling,
    TemperatureScaling,
    VectorScaling,
)
from tests.common import events, loss_over_truth, overconfident
from tests.online.common import GRID, daily, date, error, frozen, online, rows, width


@pytest.fixture(scope="module")
def _month():
    return daily(30)


@pytest.fixture
def month(_month):
    return copy.copy(_month)


def test_a_calm_stream_ends_as_good_as_one_fit_to_all_of_it(month):
    margins, labels = map(np.concatenate, zip(*(rows(200, 0, d) for d in range(30)), strict=True))
    new, _ = rows(5000, seed=99)
    ours, whole = (
        loss_over_truth(each.predict_proba(new), new / 2)
        for each in (month, PlattScaling().fit(margins, labels))
    )
    assert ours < 1.003 * whole
    assert month.n_observations_ == pytest.approx(6000)


def test_a_jump_is_followed_within_a_week_and_covered(month):
    assert error(month, 1.0) > 0.2
    daily(7, 1.0, 30, month)
    lower, upper = month.predict_interval(GRID)
    assert error(month, 1.0) < 0.07
    assert np.mean((lower[:, 1] < expit(GRID / 2 + 1)) & (expit(GRID / 2 + 1) < upper[:, 1])) > 0.9


@pytest.mark.parametrize("has_times", [False, True])
def test_a_jump_inside_one_large_batch_is_followed(has_times):
    margins, labels = map(np.concatenate, zip(rows(6000), rows(2000, 1.5, 1), strict=True))
    times, order = np.arange(8000), np.random.default_rng(0).permutation(8000)
    calibrator = online().fit(*rows(1000, seed=2))
    if has_times:
        calibrator.partial_fit(margins[order], labels[order], time=times[order])
    else:
        calibrator.partial_fit(margins, labels)
    assert error(calibrator, 1.5) < 0.08


@pytest.mark.parametrize("key", ["label", "label in halves", "error"])
def test_a_sorted_batch_is_no_run_of_one_outcome(key):
    margins, labels = rows(2000, seed=1)
    outcomes = labels == (margins > 0) if key == "error" else labels
    order = np.lexsort([outcomes, (np.arange(2000) > 999) * ("halves" in key)])
    calibrator = online().fit(*rows(500)).partial_fit(margins[order], labels[order])
    assert error(calibrator) < 0.04


def test_the_first_rows_do_not_magnify_what_the_calibrator_has_overfitted():
    logits, labels, truth = overconfident(3000, 30, temperature=1.0)
    calibrator = OnlineCalibrator(VectorScaling(penalty=None), random_state=0)
    calibrator.partial_fit(logits[:1000], labels[:1000])
    ours, its = (
        -np.sum(truth[1000:] * np.log(each.predict_proba(logits[1000:])))
        for each in (calibrator, calibrator.calibrator_)
    )
    assert ours < 1.005 * its


def test_one_row_at_a_time_from_cold():
    calibrator, (margins, labels) = online(input_type="logits"), rows(200, 1.0)
    for margin, label in zip(margins, np.array(["no", "yes"])[labels], strict=True):
        calibrator.partial_fit([margin], [label], classes=["no", "yes"])
    new = rows(2000, seed=1)[0]
    assert loss_over_truth(calibrator.predict_proba(new), new / 2 + 1) < 1.03


def test_a_first_batch_of_one_class_is_ordinary_and_is_outgrown():
    calibrator = OnlineCalibrator(random_state=0).partial_fit(rows(50)[0], [0] * 50)
    for seed in range(1, 9):
        calibrator.partial_fit(*rows(200, seed=seed))
    assert error(calibrator) < 0.08


@pytest.mark.parametrize("n_classes", [5, 150])
def test_a_class_that_becomes_common_is_followed(n_classes):
    logits, labels, truth = overconfident(3000, n_classes)
    calibrator = OnlineCalibrator(TemperatureScaling(), random_state=0)
    calibrator.fit(logits[:1000], labels[:1000])
    moved = logits / 2 + 2.0 * (np.arange(n_classes) == 3)
    labels = (moved + np.random.default_rng(1).gumbel(size=moved.shape)).argmax(axis=1)
    for batch in np.split(np.arange(1000, 3000), 4):
        calibrator.partial_fit(logits[batch], labels[batch])
    proba, expected = calibrator.predict_proba(logits[:500]), softmax(moved[:500], axis=1)
    before, found, after = (np.log(each[:, 3].mean()) for each in (truth[:500], proba, expected))
    assert abs(found - after) < (after - before) / 3


def test_rare_events_keep_their_rate():
    log_odds, labels = events(30_000, level=-6.5)
    calibrator = online().fit(log_odds[:5000], labels[:5000])
    for batch in np.split(np.arange(5000, 30_000), 25):
        calibrator.partial_fit(log_odds[batch], labels[batch])
    assert calibrator.predict_proba(log_odds)[:, 1].sum() == pytest.approx(labels.sum(), rel=0.15)


def test_a_rare_rate_is_not_inflated_by_the_time_ahead():
    log_odds, labels = events(5000, level=-5)
    calibrator = online().fit(log_odds, labels, time=np.arange(5000))
    found = calibrator.predict_proba(log_odds, time=1e6)[:, 1].sum()
    assert found == pytest.approx(labels.sum(), rel=0.1)


def test_one_mistyped_date_does_not_move_the_clock(month):
    times = np.full(200, date(30))
    right = copy.copy(month).partial_fit(*rows(200), time=times)
    times[7] = date(3000)
    month.partial_fit(*rows(200), time=times)
    np.testing.assert_array_equal(month.predict_proba(GRID), right.predict_proba(GRID))


def test_intervals_widen_while_no_labels_come(month):
    widths = [width(month, time=date(day)) for day in (30, 60, 400, 4000)]
    assert widths == sorted(widths)
    assert widths[0] == pytest.approx(width(month), rel=0.05)
    assert widths[2] > 2 * widths[0]
    assert error(month, time=date(40_000)) < 0.04
    assert width(month.partial_fit([], [], time=date(400))) == pytest.approx(widths[2], rel=0.05)


def test_each_row_may_have_its_own_time(month):
    times = date(np.array([30, 300] * 7)[:13])
    for predict in (month.predict_proba, lambda *a, **k: month.predict_interval(*a, **k)[0]):
        each = [predict([x], time=time)[0] for x, time in zip(GRID, times, strict=True)]
        np.testing.assert_allclose(predict(GRID, time=times), each, atol=1e-12)


def test_old_news_is_believed_sooner_after_a_gap(month):
    soon, later = (daily(1, 1.0, day, copy.copy(month)) for day in (30, 300))
    assert error(later, 1.0) < 0.7 * error(soon, 1.0)


def test_late_labels_from_before_a_jump_do_not_undo_it(month):
    daily(7, 1.5, 30, month)
    late, fresh = (
        copy.copy(month).partial_fit(*rows(1000, 0.0, 99), time=date(day)) for day in (5, 37)
    )
    assert error(late, 1.5) < 0.08 < error(fresh, 1.5) / 2


def test_late_labels_count_where_nothing_drifts():
    calibrator = daily(12, n_rows=20)
    before = error(calibrator)
    assert error(calibrator.partial_fit(*rows(5000), time=date(9))) < 0.04 < before


@pytest.mark.parametrize(
    "spell",
    [
        lambda day: day,
        lambda day: 1.7e9 + 86400 * day,
        lambda day: str(date(day)),
        lambda day: int(str(date(day)).replace("-", "")),
        lambda day: pd.Timestamp(date(day)).strftime("%d/%m/%Y"),
        lambda day: pd.Series([pd.Timestamp(date(day), tz="Asia/Tokyo")] * 100),
        lambda day: date(day).item(),
    ],
)
def test_times_may_be_written_in_any_way(spell):
    expected, found = online(), online()
    for day in (29, 30, 31, 40):
        expected.partial_fit(*rows(100, seed=day), time=date(day))
        found.partial_fit(*rows(100, seed=day), time=spell(day))
    np.testing.assert_allclose(found.predict_proba(GRID), expected.predict_proba(GRID), atol=1e-9)


def test_copies_and_groups_count_once():
    margins, labels = rows(300, 1.0, 1)
    near = margins.repeat(10) + np.random.default_rng(0).normal(0, 0.01, 3000)
    once, copied, grouped = (online().fit(*rows(300)) for _ in range(3))
    once.partial_fit(margins, labels)
    copied.partial_fit(margins.repeat(10), labels.repeat(10))
    for batch in np.split(np.arange(3000), 3):
        grouped.partial_fit(near[batch], labels.repeat(10)[batch], groups=batch // 10)
    np.testing.assert_allclose(copied.predict_proba(GRID), once.predict_proba(GRID), atol=2e-3)
    assert grouped.n_observations_ == pytest.approx(600, rel=0.01)


def test_groups_of_independent_rows_count_in_full():
    calibrator = online().fit(*rows(1000))
    calibrator.partial_fit(*rows(3000, seed=1), groups=np.arange(3000) // 10)
    assert calibrator.n_observations_ > 3400


def test_small_batches_keep_their_sampling_weights():
    margins, labels = rows(4000, -2.0)
    kept = (labels == 1) | (np.arange(4000) % 5 == 0)
    margins, labels, weights = margins[kept], labels[kept], np.where(labels[kept], 1, 5)
    calibrator = online(weight_type="sampling").fit(margins[:100], labels[:100], weights[:100])
    for batch in np.array_split(np.arange(100, 500), 130):
        calibrator.partial_fit(margins[batch], labels[batch], sample_weight=weights[batch])
    assert error(calibrator, -2.0) < 0.08


def test_a_frozen_calibrator_is_the_start_and_stays_as_it_was():
    fitted = PlattScaling().fit(*rows(3000))
    before = pickle.dumps(fitted)
    calibrator = frozen(fitted).partial_fit([1.0], [0])
    np.testing.assert_allclose(
        calibrator.predict_proba(GRID), fitted.predict_proba(GRID), atol=0.02
    )
    assert error(calibrator.partial_fit(*rows(2000, 1.0, 1)), 1.0) < 0.06
    assert pickle.dumps(fitted) == before


def test_covariates_reach_the_calibrator():
    def table(seed, shift):
        places = np.array(["east", "west"])[np.arange(1000) % 2]
        margins, labels = rows(1000, shift + (places == "west") * 2, seed)
        return pd.DataFrame({"place": places, "margin": margins}), labels

    calibrator = OnlineCalibrator(BNNCalibrator(covariates=["place"]), random_state=0)
    calibrator.fit(*table(0, -1)).partial_fit(*table(1, -2)).partial_fit(*table(2, -2))
    proba = calibrator.predict_proba(pd.DataFrame({"margin": 0.0, "place": ["east", "west"]}))
    np.testing.assert_allclose(proba[:, 1], expit([-2, 0]), atol=0.08)


def test_a_mask_rules_out_until_a_label_lies_under_one():
    logits, labels, _ = overconfident()
    calibrator = OnlineCalibrator(TemperatureScaling(), random_state=0).fit(logits, labels)
    masked = [[0.0, 1.0, -np.inf]]
    assert calibrator.partial_fit(masked, [0]).predict_proba(masked)[0, 2] == 0
    assert 0 < calibrator.partial_fit(masked, [2]).predict_proba(masked)[0, 2] < 0.1
