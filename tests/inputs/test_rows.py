"""Merging, sampling and dealing the rows of a calibration set, which no estimator shows."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.special import expit

from calib_bnn._core.folds import deal_folds
from calib_bnn._core.rows import CalibrationSet
from tests.common import events


@given(arrays(float, (8, 2), elements=st.sampled_from([-1.0, 1.0, 2.0, 0.5])), st.randoms())
def test_distinct_rows_are_the_unique_rows_in_any_order(logits, random):
    labels = np.arange(8) % 2
    data = CalibrationSet(logits, labels, np.ones(8))
    shuffled = data.take(np.array(random.sample(range(8), 8)))
    tables = [np.column_stack(part.merged()[:3]) for part in (data, shuffled)]
    np.testing.assert_array_equal(*tables)
    unique, counts = np.unique(np.column_stack([logits, labels]), axis=0, return_counts=True)
    assert sorted(tables[0].tolist()) == np.column_stack([unique, counts]).tolist()


def test_a_sample_is_fair_even_where_the_rows_are_sorted():
    scores = np.sort(events(10_000)[0])
    data = CalibrationSet(np.c_[0 * scores, scores], 1 * (scores > 0), np.ones(10_000))
    merged = data.merged()
    for rows in (data, merged, merged.take(np.argsort(merged.labels))):
        labels = rows.take(rows.sample_rows(400)).labels
        assert len(labels) == 400
        assert abs(labels.mean() - 0.5) < 0.1  # four standard errors
        assert len(rows.take(rows.sample_rows(20_000)).labels) == 10_000


def dealt(scores, labels, weights, **options):
    logits = np.outer(scores, [-0.5, 0.5])
    return deal_folds(CalibrationSet(logits, labels, weights.astype(float), **options), 5, 0)


@given(st.integers(0, 1000), st.booleans(), st.integers(100, 400))
def test_no_weighted_row_is_tested_on_itself(seed, is_sampled, n_rows):
    scores, labels = events(n_rows, level=-1, seed=seed)
    folds = dealt(scores, labels, np.where(labels, 1, 50), is_sampled=is_sampled)
    train, test = np.transpose(folds.weights, (1, 0, 2))
    assert not np.any(train * test)
    np.testing.assert_array_equal(test.sum(axis=0), folds.data.weights)
    assert np.ptp((test > 0) @ folds.data.labels) <= 1


def test_equal_rows_stay_together_but_a_grade_is_dealt_out():
    scores, labels = events(300)
    folds = dealt(np.tile(scores, 2), np.tile(labels, 2), np.ones(600))
    assert not any(np.any(train * test) for train, test in folds.weights)
    rates = expit(np.arange(1, 11) / 2 - 6)
    counts = np.rint(1000 * np.append(1 - rates, rates))
    folds = dealt(np.tile(np.arange(1, 11), 2), np.repeat([0, 1], 10), counts)
    for _, test in folds.weights:
        np.testing.assert_allclose(test, folds.data.weights / 5, atol=1)
