"""The monitor's guarantee, its findings and its state."""

import itertools
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from calib_bnn.exceptions import WeakEvidenceWarning
from calib_bnn.monitoring import CalibrationMonitor
from calib_bnn.persistence._tree import Decoder, Encoder
from tests.monitoring.common import stream


def watch(y, proba, cuts=(), **columns):
    monitor = CalibrationMonitor()
    for rows in np.split(np.arange(len(y)), cuts):
        monitor.update(y[rows], proba[rows], **{k: v[rows] for k, v in columns.items()})
    return monitor


def last_evidence(monitor):
    return np.exp(monitor.history_.log_evidence[-1])


def assert_same(one, other):
    assert (one.alarm_row_, one.n_observations_) == (other.alarm_row_, other.n_observations_)
    assert one.evidence_ == pytest.approx(other.evidence_, rel=1e-8)
    np.testing.assert_allclose(one.history_.log_evidence, other.history_.log_evidence, atol=1e-8)
    assert one.summary_ == other.summary_


FORECASTS = np.array([0.1, 0.45, 0.8, 0.97])


@pytest.mark.parametrize("options", [{}, {"segments": ["a", "b", "a", "c"]}])
def test_the_mean_evidence_is_at_most_one_only_within_the_tolerance(options):
    outcomes = np.array(list(itertools.product([0, 1], repeat=4)))
    evidence = [
        last_evidence(CalibrationMonitor().update(y, FORECASTS, **options)) for y in outcomes
    ]

    def mean(shifts):
        truth = expit(logit(FORECASTS) + shifts)
        return np.where(outcomes, truth, 1 - truth).prod(axis=1) @ evidence

    assert 0.9995 < max(map(mean, itertools.product([-0.2, 0, 0.2], repeat=4))) <= 1
    assert mean(2.0) > 1


def test_the_mean_evidence_is_at_most_one_where_a_group_shares_its_luck():
    truth = expit(logit(FORECASTS) + 0.2)
    lucks = np.r_[0, truth]
    monitors = [CalibrationMonitor().update(truth > u, FORECASTS, groups=[7] * 4) for u in lucks]
    assert np.diff(lucks, append=1) @ list(map(last_evidence, monitors)) <= 1


@pytest.mark.parametrize(("n_classes", "shift"), [(2, 0.7), (2, -0.7), (4, 0.7)])
def test_a_late_shift_is_found_within_a_week_and_described(n_classes, shift):
    y, proba = stream(22_000, n_classes, shift=shift, moved=slice(18_000, None))
    monitor = watch(y, proba)
    assert 18_000 < monitor.alarm_row_ < 18_000 + 7 * 200
    change = monitor.changes_[0]
    assert change[:3] == (None, "up" if shift > 0 else "down", 1)
    assert change.size == pytest.approx(shift, abs=0.12)
    assert change.since_row == pytest.approx(18_000, abs=400)
    assert change.observed == pytest.approx(np.mean(y[18_000:] == 1), abs=0.02)
    assert change.expected == pytest.approx(proba[18_000:, 1].mean(), abs=0.02)


@pytest.mark.parametrize(
    ("n_classes", "temperature", "kind"), [(2, 1.6, "over"), (2, 0.6, "under"), (4, 1.6, "over")]
)
def test_a_temperature_is_found(n_classes, temperature, kind):
    monitor = watch(*stream(5000, n_classes, temperature=temperature))
    assert monitor.changes_[0].kind == f"{kind}confident"
    assert monitor.changes_[0].size == pytest.approx(1 / temperature, rel=0.1)
    assert f"{kind}confident" in monitor.summary_


def test_a_segment_that_appears_later_is_named_with_its_date():
    rows = np.arange(10_000)
    is_new = (rows >= 6000) & (rows % 8 == 0)
    regions, days = np.where(is_new, "$new", "old"), np.datetime64("2025-01-01") + rows // 200
    y, proba = stream(len(rows), shift=1.2, moved=is_new)
    monitor = watch(y, proba, [3000, 7000], segments=regions, time=days)
    table = pd.DataFrame(monitor.changes_)
    assert set(table.segment) == {"$new"}
    assert abs(monitor.changes_[0].since - days[6000]) <= np.timedelta64(2, "D")
    assert monitor.alarm_time_ == days[monitor.alarm_row_]
    assert "in segment '$new', class 1 is more common" in monitor.summary_


def test_the_alarm_and_its_finding_outlast_the_change():
    monitor = watch(*stream(12_000, shift=1.0, moved=slice(1000, 2000)), cuts=[1500, 6000])
    assert last_evidence(monitor) < 2 < 20 < monitor.evidence_
    assert monitor.alarm_
    assert monitor.changes_[0].size == pytest.approx(1.0, abs=0.2)


def test_the_tolerance_is_respected():
    y, proba = stream(10_000, shift=0.6)
    assert CalibrationMonitor().update(y, proba).alarm_
    assert not CalibrationMonitor(tolerance=0.6).update(y, proba).alarm_


@given(
    st.lists(st.integers(1, 299), max_size=4, unique=True).map(sorted),
    st.sampled_from([2, 3]),
    st.sampled_from([1, 12]),
    st.integers(0, 99),
)
def test_cuts_between_batches_change_nothing(cuts, n_classes, decimals, seed):
    y, proba = stream(300, n_classes, shift=2.0, moved=slice(100, 220), seed=seed)
    proba = proba.round(decimals) / proba.round(decimals).sum(axis=1, keepdims=True)
    rng = np.random.default_rng(seed)
    columns = {"segments": rng.integers(3, size=300), "time": np.arange(300)}
    assert_same(watch(y, proba, cuts, **columns), watch(y, proba, **columns))


def test_copies_count_once_however_they_come():
    y, proba = stream(400, shift=1.0)
    once, rows = watch(y, proba), np.arange(400).repeat(10)
    for monitor in (
        watch(y[rows], proba[rows], np.arange(7, 4000, 333)),
        watch(np.tile(y, 3), np.tile(proba, (3, 1)), [400, 800]),
        watch(y, proba, sample_weight=np.full(400, 25)),
        watch(y[rows], proba[rows] + np.outer(np.arange(4000), [1e-13, 0]), [1005], groups=rows),
    ):
        assert monitor.n_observations_ == 400
        assert monitor.evidence_ == pytest.approx(once.evidence_, rel=1e-5)


def test_grades_count_in_full_and_their_copies_do_not():
    rng = np.random.default_rng(0)
    proba = rng.choice([0.1, 0.3, 0.6], 2000)
    y = rng.random(2000) < proba
    assert watch(y, proba).n_observations_ > 1950
    assert watch(np.zeros(2000), rng.integers(1, 10, 2000) / 50).alarm_
    copied = watch(y.repeat(10), proba.repeat(10))
    assert not copied.alarm_
    assert 1500 < copied.n_observations_ < 2600


def test_weights_undo_the_sampling_of_one_class():
    for shift in 0.0, 1.0:
        y, proba = stream(20_000, shift=shift)
        kept = (y == 1) | (np.arange(len(y)) % 5 == 0)
        y, proba = y[kept], proba[kept]
        weighted = watch(y, proba, [1, 500], sample_weight=np.where(y, 1, 5))
        assert watch(y, proba).alarm_
        sizes = [change.size for change in weighted.changes_[:1]]
        assert sizes == pytest.approx([shift] if shift else [], abs=0.15)


def test_a_table_of_counts_stands_for_its_rows():
    y, proba = np.array([0, 1, 0, 1]), np.array([0.1, 0.1, 0.5, 0.5])
    calm = watch(y, proba, sample_weight=np.array([900, 100, 500, 500]))
    assert (calm.alarm_, calm.n_observations_) == (False, 2000)
    moved = watch(y, proba, sample_weight=np.array([800, 200, 308, 692]))
    assert moved.changes_[0].size == pytest.approx(np.log(9 / 4), abs=0.1)


@pytest.mark.parametrize("by", [None, "time", "segments"])
def test_rows_sorted_by_label_raise_no_alarm(by):
    y, proba = stream(1000, 3)
    parts = np.arange(1000) // 200
    order = np.lexsort([y, parts if by else 0 * y])
    assert not watch(y[order], proba[order], **({by: parts} if by else {})).alarm_


def test_rows_sorted_in_parts_or_by_their_errors_raise_no_alarm():
    y, proba = stream(1000)
    by_region = np.lexsort([y, np.arange(1000) % 5])
    for order in by_region, np.roll(np.argsort(y), 1), np.argsort(y == proba.argmax(axis=1)):
        assert not watch(y[order], proba[order]).alarm_
    assert not CalibrationMonitor().update([1] * 3 + [0] * 197, np.linspace(0.01, 0.02, 200)).alarm_


def test_times_order_a_batch_and_keep_their_spelling():
    y, proba = stream(3000, shift=1.5, moved=slice(2000, None))
    monitor = watch(y[::-1], proba[::-1], time=np.arange(3000)[::-1] // 100)
    assert monitor.changes_[0].since == 20 == monitor.alarm_time_
    daily = CalibrationMonitor().update([0], [0.5], time="31/01/2025").update([], [])
    assert daily.update([1], [0.4], time="01/02/2025").n_rows_ == 2


@pytest.mark.parametrize("cuts", [(), range(1, 40)])
def test_light_rows_before_the_first_heavy_one_raise_no_alarm(cuts):
    rng = np.random.default_rng(0)
    proba = expit(rng.normal(-4, 1.5, 20_000))
    y = 1 * (rng.random(20_000) < proba)
    kept = (y == 1) | (np.arange(20_000) % 1000 == 999)
    assert y[kept][:15].all()
    assert not watch(y[kept], proba[kept], cuts, sample_weight=np.where(y[kept], 1, 1000)).alarm_


def test_a_batch_of_counted_groups_draws_a_warning():
    y, proba = stream(200)
    with pytest.warns(WeakEvidenceWarning, match="counted in an earlier"):
        monitor = watch(y, proba, [100], groups=np.arange(200) % 10)
    assert monitor.n_observations_ == 10


def test_certainty_and_one_class():
    y = np.arange(500) % 2
    assert watch(y, 1.0 * y).evidence_ == 1
    for proba in 0.0, 0.1:
        monitor = CalibrationMonitor().update([1] * 1000, [proba] * 1000)
        assert 20 < monitor.evidence_ < np.inf
        assert np.isfinite([change[3:7] for change in monitor.changes_]).all()


def test_one_of_a_thousand_classes():
    y, proba = stream(100, 1000)
    y[::4] = 617
    assert watch(y, proba).changes_[0][1:3] == ("up", 617)


def test_named_classes_and_either_shape():
    y, proba = stream(600, shift=1.5)
    names = np.array(["stay", "churn"])
    monitor = CalibrationMonitor().update(names[y[:1]], proba[:1, 1], labels=names)
    monitor.update(names[y[1:]], proba[1:])
    assert monitor.evidence_ == pytest.approx(watch(y, proba).evidence_)
    assert "class 'churn' is more common" in monitor.summary_


def test_reversed_probabilities_are_a_finding():
    y, proba = stream(1000)
    assert watch(1 - y, proba).changes_[0].size == pytest.approx(-1, abs=0.5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y_true": [0, 2]}, "not one of the classes"),
        ({"y_true": [0, np.nan]}, "NaN"),
        ({"y_proba": [0.5, np.nan]}, "NaN"),
        ({"y_proba": np.full((2, 3), 1 / 3)}, "earlier batches had 2"),
        ({"y_proba": pd.DataFrame({"b": [0.5] * 2, "a": [0.5] * 2})}, "in that order"),
        ({"labels": [1, 0]}, "earlier batches had"),
        ({"time": None}, "no times, but earlier ones had numbers"),
        ({"time": "2025-01-31"}, "dates, but earlier ones had numbers"),
        ({"time": [3, np.nan]}, "missing"),
        ({"time": "soon"}, "Pass numbers in any one unit, or dates"),
        ({"segments": ["a"]}, "has 1 rows"),
        ({"groups": [1, None]}, "missing"),
        ({"weight_type": "count"}, "weight_type must be"),
        ({"y_true": [0] * 1001, "y_proba": [0.1] * 1001, "segments": range(1001)}, "at most 1,000"),
    ],
)
def test_a_refused_batch_changes_nothing(change, message):
    first = pd.DataFrame({"a": [0.8, 0.3], "b": [0.2, 0.7]})
    monitor = CalibrationMonitor().update([0, 1], first, time=1)
    before, batch = pickle.dumps(monitor), {"y_true": [0, 1], "y_proba": [0.4, 0.6], "time": 2}
    with pytest.raises(ValueError, match=message):
        monitor.update(**batch | {"segments": "x"} | change)
    assert pickle.dumps(monitor) == before


def test_settings():
    with pytest.raises(ValueError, match="level must be"):
        CalibrationMonitor(level=95).update([1], [0.5])
    monitor = CalibrationMonitor().update([1], [0.5]).set_params(tolerance=0.1)
    with pytest.raises(ValueError, match="start a new monitor"):
        monitor.update([1], [0.5])
    with pytest.raises(NotFittedError, match="Call update first"):
        _ = clone(monitor).summary_


def through_a_file(monitor):
    encoder, restored = Encoder(), CalibrationMonitor()
    tree = json.loads(json.dumps(encoder.encode(vars(monitor), "monitor"), allow_nan=False))
    vars(restored).update(Decoder(encoder.arrays).decode(tree))
    return restored


@pytest.mark.parametrize("copy", [lambda m: pickle.loads(pickle.dumps(m)), through_a_file])
def test_resuming_changes_nothing(copy):
    y, proba = stream(1500, shift=1.2)
    rows = np.arange(1500)
    columns = {"segments": rows % 2, "groups": rows // 2, "time": np.datetime64("2025-01") + rows}
    resumed = copy(watch(y[:1000], proba[:1000], **{k: v[:1000] for k, v in columns.items()}))
    assert resumed.alarm_
    assert not [name for name in vars(resumed) if name.startswith("_")]
    resumed.update(y[1000:], proba[1000:], **{k: v[1000:] for k, v in columns.items()})
    assert_same(resumed, watch(y, proba, **columns))


def test_the_state_does_not_grow():
    short, long = (watch(*stream(n_rows)) for n_rows in (1024, 50_000))
    assert len(pickle.dumps(long)) < 1.01 * len(pickle.dumps(short))
    assert long.history_.rows[-1] == 49_999
    assert (long.alarm_, long.changes_) == (False, [])
    assert long.summary_.startswith("No alarm in 50,000 rows.")
