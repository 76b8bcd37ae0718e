"""What is refused, saved and kept."""

import io
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

from calib_bnn import BNNCalibrator, OnlineCalibrator, PlattScaling, load, save
from calib_bnn.monitoring import CalibrationMonitor
from calib_bnn.report import calibration_report
from tests.common import assert_is_distribution
from tests.online.common import GRID, daily, date, frozen, online, rows


def reopened(estimator):
    save(estimator, file := io.BytesIO())
    return load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": [0, 2]}, "label 2 in row 1, which is not one of the classes"),
        ({"y": [0, np.nan]}, "NaN"),
        ({"X": [0.5, np.nan]}, "NaN"),
        ({"X": [[0.5, 1, 2]] * 2}, "3 features"),
        ({"classes": [0, 1, 2]}, "A new class needs"),
        ({"sample_weight": [1, np.nan]}, "sample_weight is nan"),
        ({"groups": [1, np.nan]}, "missing value"),
        ({"time": [date(3), date(-400)]}, "row 1 has 2023-11-28.*reached 2025-01-02.*max_delay"),
        ({"time": [date(3), np.datetime64("NaT")]}, "missing.* row 1"),
        ({"time": [date(3), date(9000)]}, "leaps ahead: row 1"),
        ({"classes": [1, 0]}, "Keep that order"),
        ({"time": 3}, "numbers, but the earlier times were dates"),
        ({"time": "soon"}, "'soon'"),
        ({"time": [date(3)] * 3}, "there are 2 rows"),
        ({"time": None}, "this one has none"),
    ],
)
def test_a_refused_batch_changes_nothing(change, message):
    calibrator = daily(2)
    before = pickle.dumps(calibrator)
    with pytest.raises(ValueError, match=message):
        calibrator.partial_fit(**{"X": [0.5, -2.0], "y": [0, 1], "time": date(3)} | change)
    assert pickle.dumps(calibrator) == before


def test_max_delay_is_the_limit():
    calibrator = daily(2, calibrator=online(max_delay=7))
    calibrator.partial_fit(*rows(5), time=date(-6))
    with pytest.raises(ValueError, match="7 days late at most"):
        calibrator.partial_fit(*rows(5), time=date(-7))


def test_the_order_of_day_and_month_is_never_guessed():
    calibrator = online().partial_fit(*rows(9), time="01/01/2025")
    with pytest.raises(ValueError, match=r"day or the month first.* 2025-01-31\.$"):
        calibrator.partial_fit(*rows(9), time="01/02/2025")
    calibrator.partial_fit(*rows(9), time="01/13/2025")
    with pytest.raises(ValueError, match="another order than earlier dates"):
        calibrator.partial_fit(*rows(9), time="14/01/2025")


def test_a_count_may_pass_through_what_looks_like_a_date():
    calibrator = online().partial_fit(*rows(9), time=20000100).partial_fit(*rows(9), time=20000101)
    assert calibrator.n_observations_ == 18


def test_a_report_cross_validates_it():
    report = calibration_report(*rows(400), online(), compare=False, random_state=0)
    assert "OnlineCalibrator" in str(report)


def test_a_refused_first_batch_leaves_it_cold():
    calibrator = online()
    with pytest.raises(ValueError, match="missing"):
        calibrator.partial_fit(*rows(2), time=[1, np.nan])
    assert vars(calibrator).keys() == vars(online()).keys()


def test_a_time_cannot_be_placed_among_rows_without_one():
    with pytest.raises(ValueError, match="no labelled row has had one"):
        online().fit(*rows(50)).predict_proba(GRID, time=date(0))


@pytest.mark.parametrize(
    ("calibrator", "kind", "message"),
    [
        (BNNCalibrator(preserve_accuracy=True), ValueError, "preserve_accuracy=True"),
        (BNNCalibrator(monotone=True), ValueError, "monotone=True"),
        (LogisticRegression(), TypeError, "LogisticRegression"),
    ],
)
def test_what_cannot_be_followed(calibrator, kind, message):
    with pytest.raises(kind, match=message):
        OnlineCalibrator(calibrator).fit(*rows(50))


@pytest.mark.parametrize("reopen", [reopened, lambda each: pickle.loads(pickle.dumps(each))])
@pytest.mark.parametrize("start", [online, lambda: frozen(PlattScaling().fit(*rows(99)))])
def test_resuming_changes_no_prediction(start, reopen):
    straight = daily(4, calibrator=start())
    resumed = daily(2, start=2, calibrator=reopen(daily(2, calibrator=start())))
    np.testing.assert_array_equal(resumed.predict_proba(GRID), straight.predict_proba(GRID))
    np.testing.assert_array_equal(resumed.sample_proba(GRID), straight.sample_proba(GRID))


def test_the_state_does_not_grow_and_holds_no_row():
    calibrator, (margins, labels) = daily(1), rows(20_000, seed=5)
    before = pickle.dumps(calibrator)
    after = pickle.dumps(calibrator.partial_fit(margins, labels, time=date(1)))
    assert len(after) < 1.01 * len(before)
    assert not any(margin.tobytes() in after for margin in margins[-100:])


def test_a_monitor_is_saved_in_mid_stream():
    proba, labels = np.linspace(0.1, 0.5, 400), np.arange(400) % 3 > 0
    first = CalibrationMonitor().update(labels[:20], proba[:20])
    resumed = reopened(first).update(labels[20:], proba[20:])
    assert resumed.alarm_
    assert resumed.changes_ == first.update(labels[20:], proba[20:]).changes_


ROW = st.tuples(st.floats(-1e4, 1e4), st.integers(0, 1), st.floats(1e-3, 1e3), st.integers(0, 80))


@settings(max_examples=20)
@given(st.lists(st.lists(ROW, min_size=1, max_size=6), min_size=1, max_size=4))
def test_any_stream_gives_probabilities(batches):
    calibrator = online(input_type="logits", weight_type="sampling").fit(*rows(40))
    for batch in batches:
        margins, labels, weights, times = zip(*batch, strict=True)
        calibrator.partial_fit(margins, labels, sample_weight=weights, time=times)
    proba = calibrator.predict_proba(GRID, time=1000)
    assert_is_distribution(proba, (13, 2))
    assert proba.min() > 0
